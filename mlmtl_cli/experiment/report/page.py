"""README.md and figures/ for a folder of runs: the findings, then each figure with its verdicts and table."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.escaping import file_name, markdown
from mlmtl_cli.core.files import write_text
from mlmtl_cli.experiment.claims import Claim
from mlmtl_cli.experiment.datasets.catalog import get_entry
from mlmtl_cli.experiment.report.archive import ARCHIVE, archive, runs_in, shortfall
from mlmtl_cli.experiment.report.figures import draw_figure
from mlmtl_cli.experiment.report.layout import Grid, as_markdown, as_text, number
from mlmtl_cli.experiment.report.results import Results, metric_name, read_results, scores_file, sign
from mlmtl_cli.experiment.report.statistics import summarise
from mlmtl_cli.experiment.report.tables import caveats, measurement_notes, score_grids
from mlmtl_cli.experiment.report.verdicts import Finding, Verdict, judge
from mlmtl_cli.experiment.shipped import shipped_specs

# A page's first line. It tells our page from anyone's README.md, and a full report from a quick one.
FULL_MARK = "<!-- Written by `mlmtl report` from full runs. Edit the specs, not this page. -->"
QUICK_MARK = "<!-- Written by `mlmtl report` from quick runs. -->"
QUICK_WARNING = (
    "**This is a quick report.** Its runs are small versions of the specs, so it is no evidence for or "
    "against any claim."
)
METHOD = """## How the verdicts are reached

Each verdict is computed from the stored trials, by the check that the spec gives for the claim. A p-value is that of a
two-sided paired t-test over the trials, and is shown without correction.

- A claim **holds** if each comparison that it makes is on its side with p < 0.05.
- It **does not hold** if a comparison is against it with p < 0.05, after Holm's correction for the number of comparisons.
- It is **inconclusive** if neither is so, or if the scores are too near their ceiling to allow the lead that it claims.
- A claim that states a level of significance is held to that level. One that says "generally" needs over half of its comparisons.
"""  # noqa: E501
REBUILD = (
    f"The folder `{ARCHIVE}/` holds the score of every trial, and `mlmtl report` rebuilds this page from it."
)
OWN = "Our own questions"
PAPER_ORDER = (
    *("synthetic", "timing", "convergence", "restaurant", "shoulder_pain", "ravdess", "movielens", "digits"),
)


@dataclasses.dataclass(frozen=True)
class _Section:
    name: str
    title: str
    text: str  # Markdown, below the heading
    findings: list[tuple[Claim, Finding]] = dataclasses.field(default_factory=list)
    remark: str = ""  # why it has no scores
    leaders: str = ""

    @property
    def link(self) -> str:
        anchor = re.sub(r"[^\w -]", "", self.name.lower()).replace(" ", "-")
        return f"[{markdown(self.name)}](#{anchor})"


def write_report(folder: Path, replace: bool = False) -> str:
    """Write the page for a folder of runs, or for one run's folder; return a summary as text.

    A run takes the place of one on the page only if it has all of that one's scores, or with `replace`.
    """
    page = folder / "README.md"
    old = page.read_text(encoding="utf-8", errors="replace") if page.exists() else ""
    if old.strip() and not old.startswith((FULL_MARK, QUICK_MARK)):
        raise InputError(
            f"{page} was not written by `mlmtl report`. Move it, or name the folder that holds the runs."
        )
    is_single = scores_file(folder) is not None
    earlier = _earlier_sections(old, folder) if old.startswith(FULL_MARK) and not is_single else {}
    runs, fresh, notes = _choose_runs(folder, earlier, replace)
    by_spec = {
        results.name: results for name, results in sorted(runs.items(), key=lambda run: run[0] == run[1].name)
    }
    (folder / "figures").mkdir(exist_ok=True)
    sections, figures = [], set[str]()
    for name, results in runs.items():
        figure = f"figures/{file_name(name)}.png"
        if figure.casefold() in figures:
            figure = f"figures/{file_name(name)}-{len(figures)}.png"
        figures.add(figure.casefold())
        findings = [(claim, judge(claim, results, by_spec)) for claim in _claims(results.spec, name)]
        redraw = name in fresh or not (folder / figure).exists()
        sections.append(_shown(name, results, findings, figure, folder / figure if redraw else None))
    sections += [section for name, section in earlier.items() if name not in runs]
    if not is_single:
        present = {*by_spec, *earlier}
        sections += [_skipped(name, path) for name, path in shipped_specs().items() if name not in present]
    sections.sort(key=lambda section: (_position(section.name), section.name))
    quick = any(results.quick for results in runs.values())
    write_text(page, _page(sections, quick, (folder / ARCHIVE).is_dir()))
    return as_text([_tally(sections)], [*notes, f"Wrote {page}"])


def _position(name: str) -> int:
    return next((at for at, start in enumerate(PAPER_ORDER) if name.startswith(start)), len(PAPER_ORDER))


def _choose_runs(
    folder: Path, earlier: Mapping[str, _Section], replace: bool
) -> tuple[dict[str, Results], set[str], list[str]]:
    """The runs to report by name, the names of those that are not from the archive, and what was left out."""
    if scores_file(folder):
        results = read_results(folder)
        return {results.name: results}, {results.name}, []
    found, runs = runs_in(folder), runs_in(folder / ARCHIVE)
    full = {name: results for name, results in found.items() if not results.quick}
    if not found and not runs:
        raise InputError(f"{folder} holds no runs. Make one first, as with `mlmtl run synthetic`.")
    if found and not full:
        if runs or earlier:
            raise InputError(
                f"{folder} holds only quick runs, which never replace its full report. "
                f"To see one, use `mlmtl report {folder / next(iter(found))}`."
            )
        return found, set(found), []
    quick = [name for name in found if name not in full]
    fresh, notes = set(), [f"Quick runs left out: {', '.join(quick)}."] * bool(quick)
    for name, results in full.items():
        if name in runs:
            reason = shortfall(results, runs[name])
        else:
            reason = "it was changed with --set" if name in earlier and results.changes else None
        if reason and not replace:
            notes.append(
                f"Left out {folder / name}, since {reason}. See it with `mlmtl report {folder / name}`, or "
                "put it on the page with --replace."
            )
        else:
            runs[name] = archive(folder / name, results)
            fresh.add(name)
    return runs, fresh, notes


def _earlier_sections(page: str, folder: Path) -> dict[str, _Section]:
    """The sections of `page` whose figures still exist. One whose scores are gone is kept as it stands."""
    sections = {}
    for heading, text in re.findall(r"^## (.*)\n((?:(?!## ).*\n)*)", page, re.MULTILINE):
        figure = re.search(r"\]\((figures/[\w.-]+\.png)\)", text)
        if figure and (folder / figure[1]).exists():
            name = re.sub(r"\\(.)", r"\1", heading)
            sections[name] = _Section(
                name, "", text.strip(), remark="kept from an earlier report, and not counted"
            )
    return sections


def _claims(spec: Mapping[str, Any], name: str) -> list[Claim]:
    try:
        return [Claim.model_validate(claim) for claim in spec.get("claims") or ()]
    except ValidationError as error:
        raise InputError(f"{name}: the claims in manifest.json are damaged. Run the spec again.") from error


def _shown(
    name: str, results: Results, findings: list[tuple[Claim, Finding]], figure: str, draw_to: Path | None
) -> _Section:
    summary = summarise(results)
    if draw_to is not None:
        draw_figure(results, summary, draw_to, with_caveats=False)
    table = as_markdown(score_grids(results, summary), measurement_notes(results, summary))
    parts = [
        f"![{markdown(results.title)}]({figure})",
        *map(markdown, caveats(results)),
        _claims_table(findings),
        f"<details>\n<summary>The table of scores</summary>\n\n{table}\n</details>",
    ]
    text = "\n\n".join(filter(None, parts))
    section = _Section(name, results.spec.get("title") or "", text, findings, leaders=_leaders(results))
    if results.changes and results.name in shipped_specs():  # its claims were made of another experiment
        return dataclasses.replace(section, findings=[], remark="changed with --set, and not counted")
    return section


def _leaders(results: Results) -> str:
    """The best method of each kind in the last column, so that the strongest rival is always in view."""
    if results.kind != "trials":
        return ""
    metric, condition = results.metrics[0], next(iter(results.panels.values()))[-1]
    means = results.scores(metric, condition).dropna(how="all").mean(skipna=False).dropna()
    ranked = means.sort_values(ascending=sign(metric) > 0, kind="stable")
    kinds = {"paper": "published", "poster": "published", "related": "published", "user": "yours"}
    best: dict[str, str] = {}
    for label, mean in ranked.items():
        family = results.families.get(str(label), "user")
        best.setdefault(kinds.get(family, family), f"{label} {number(mean)}")
    where = results.position_text(condition) + (condition.variant and f", {condition.variant}")
    listed = ", ".join(f"{text} ({kind})" for kind, text in best.items())
    return listed and f"{metric_name(metric)} at {where}: {listed}"


def _skipped(name: str, path: Path) -> _Section:
    spec = yaml.safe_load(path.read_text(encoding="utf-8"))
    body = "**Skipped:** this folder has no results for it. "
    if (kind := spec["data"]["kind"]) != "synthetic":
        entry = get_entry(kind)
        fetch = (
            f"If you lack its data, use `mlmtl data fetch {entry.name}`, or get it by hand: "
            if entry.url
            else "Its data is not public. "
        )
        body += f"{markdown(entry.citation)}. {fetch}{markdown(entry.by_hand(Path('data')))} "
    body += f"Make the results with `mlmtl run {name}`."
    findings = [
        (claim, Finding(Verdict.UNTESTABLE, "There are no results.")) for claim in _claims(spec, name)
    ]
    text = f"{body}\n\n{_claims_table(findings)}".strip()
    return _Section(name, spec.get("title", ""), text, findings, "skipped")


def _tally(sections: Iterable[_Section]) -> Grid:
    """Verdicts, counted for each source."""
    counts: dict[str, Counter[Verdict]] = {}
    for section in sections:
        for claim, finding in section.findings:
            counts.setdefault(claim.source if claim.is_published else OWN, Counter())[finding.verdict] += 1
    sources = sorted(counts, key=lambda source: source == OWN)
    rows = [[source, *(str(counts[source][verdict]) for verdict in Verdict)] for source in sources]
    return Grid("", ["claims of", *Verdict], rows)


def _page(sections: list[_Section], quick: bool, has_archive: bool) -> str:
    headlines, overview, parts = [], [], []
    for section in sections:
        headlines += [
            f"- **{finding.verdict.capitalize()}:** “{markdown(claim.says)}” "
            f"({markdown(claim.source) if claim.is_published else 'our question'}; see {section.link})"
            for claim, finding in section.findings
            if claim.headline and finding.verdict is not Verdict.UNTESTABLE
        ]
        link = section.link + (section.remark and f" ({section.remark})")
        overview.append([link, markdown(section.title), markdown(section.leaders)])
        parts += [f"## {markdown(section.name)}", section.text]
    head = [QUICK_MARK, "# Quick results", QUICK_WARNING] if quick else [FULL_MARK, "# Results"]
    tally = _tally(sections)
    findings = [
        "## Findings",
        "\n".join(headlines),
        as_markdown([tally], []).strip() * bool(tally.rows),
        _table(["Spec", "Experiment", "The best method of each kind"], overview),
    ]
    return "\n\n".join(filter(None, [*head, *findings, *parts, METHOD.strip(), REBUILD * has_archive])) + "\n"


def _claims_table(findings: list[tuple[Claim, Finding]]) -> str:
    rows = [
        [
            *map(
                markdown,
                [claim.says, claim.source if claim.is_published else "our question", finding.evidence],
            ),
            f"**{finding.verdict}**",
        ]
        for claim, finding in findings
    ]
    return _table(["Claim", "Source", "Our figure", "Verdict"], rows) if rows else ""


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, [":--"] * len(header), *rows])
