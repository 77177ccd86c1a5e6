"""README.md and figures/ for a folder of runs: each figure, its table, and its claims with verdicts."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.escaping import file_name, markdown
from mlmtl_cli.core.files import write_text
from mlmtl_cli.experiment.claims import Claim
from mlmtl_cli.experiment.datasets.catalog import get_entry
from mlmtl_cli.experiment.report.figures import draw_figure
from mlmtl_cli.experiment.report.layout import Grid, as_markdown, as_text
from mlmtl_cli.experiment.report.results import Results, is_run, read_results
from mlmtl_cli.experiment.report.statistics import summarise
from mlmtl_cli.experiment.report.tables import score_grids, table_notes
from mlmtl_cli.experiment.report.verdicts import Finding, Verdict, judge
from mlmtl_cli.experiment.shipped import shipped_specs

# A page's first line. It tells our page from anyone's README.md, and a full report from a quick one.
FULL_MARK = "<!-- Written by `mlmtl report` from full runs. Edit the specs, not this page. -->"
QUICK_MARK = "<!-- Written by `mlmtl report` from quick runs. -->"
INTRODUCTION = (
    "Each verdict is computed from the stored trials by the check that the spec gives for the claim. "
    "A p-value is that of a two-sided paired t-test over the trials, not corrected for the number of tests."
)
QUICK_WARNING = (
    "**This is a quick report.** Its runs are small versions of the specs, so it is no evidence for or "
    "against any claim."
)
PAPER_ORDER = "synthetic", "timing", "restaurant", "shoulder_pain", "ravdess", "movielens", "digits"


@dataclass(frozen=True)
class _Section:
    name: str
    spec: Mapping[str, Any]
    body: str  # Markdown
    findings: list[tuple[str, str, Finding]]  # what is claimed, by whom, and the outcome
    figure: str | None = None  # None if the spec was skipped

    @property
    def counts(self) -> list[str]:
        counts = Counter(finding.verdict for *_, finding in self.findings)
        return [str(counts[verdict]) for verdict in Verdict]


def write_report(folder: Path) -> str:
    """Write the page for a folder of runs, or for one run's folder; return a summary as text."""
    page = folder / "README.md"
    old = page.read_text(encoding="utf-8", errors="replace") if page.exists() else ""
    if old.strip() and not old.startswith((FULL_MARK, QUICK_MARK)):
        raise InputError(
            f"{page} was not written by `mlmtl report`. Move it, or name the folder that holds the runs."
        )
    runs, ignored = _choose_runs(folder, keep_full=old.startswith(FULL_MARK))
    by_spec = {
        results.name: results for name, results in sorted(runs.items(), key=lambda run: run[0] == run[1].name)
    }
    claims = {name: _claims(results, name) for name, results in runs.items()}
    (folder / "figures").mkdir(exist_ok=True)
    sections: list[_Section] = []
    for name, results in runs.items():
        figure = f"figures/{file_name(name)}.png"
        if any(figure.casefold() == (section.figure or "").casefold() for section in sections):
            figure = f"figures/{file_name(name)}-{len(sections)}.png"
        findings = [(claim.says, claim.source, judge(claim, results, by_spec)) for claim in claims[name]]
        sections.append(_Section(name, results.spec, _show(results, folder, figure), findings, figure))
    if not is_run(folder):
        sections += [_skipped(name, path) for name, path in shipped_specs().items() if name not in by_spec]
    sections.sort(key=lambda section: (_position(section.name), section.name))
    write_text(page, _page(sections, quick=all(results.quick for results in runs.values())))
    for stale in set(re.findall(r"\]\((figures/[\w.-]+\.png)\)", old)) - {
        section.figure for section in sections
    }:
        (folder / stale).unlink(missing_ok=True)
    rows = [
        [section.name + ("" if section.figure else " (skipped)"), *section.counts] for section in sections
    ]
    notes = [f"Quick runs left out: {', '.join(ignored)}."] if ignored else []
    return as_text([Grid("", ["claims of", *Verdict], rows)], [*notes, f"Wrote {page}"])


def _position(name: str) -> int:
    return next((at for at, start in enumerate(PAPER_ORDER) if name.startswith(start)), len(PAPER_ORDER))


def _choose_runs(folder: Path, keep_full: bool) -> tuple[dict[str, Results], list[str]]:
    """The runs to report by name, and the names of the quick runs left out."""
    if is_run(folder):
        results = read_results(folder)
        return {results.name: results}, []
    runs = {child.name: read_results(child) for child in sorted(folder.glob("*")) if is_run(child)}
    if not runs:
        raise InputError(f"{folder} holds no runs. Make one first, as with `mlmtl run synthetic`.")
    full = {name: results for name, results in runs.items() if not results.quick}
    if not full and keep_full:
        raise InputError(
            f"{folder} holds only quick runs, which never replace its full report. "
            f"To see one, use `mlmtl report {folder / next(iter(runs))}`."
        )
    return full or runs, [name for name in runs if full and name not in full]


def _claims(results: Results, name: str) -> list[Claim]:
    try:
        return [Claim.model_validate(claim) for claim in results.spec.get("claims") or ()]
    except ValidationError as error:
        raise InputError(f"{name}: the claims in manifest.json are damaged. Run the spec again.") from error


def _show(results: Results, folder: Path, figure: str) -> str:
    summary = summarise(results)
    draw_figure(results, summary, folder / figure)
    table = as_markdown(score_grids(results, summary), table_notes(results, summary))
    return f"![{markdown(results.title)}]({figure})\n\n{table}"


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
    body += f"Make the results with `mlmtl run {name}`.\n"
    missing = Finding(Verdict.UNTESTABLE, "There are no results.")
    return _Section(
        name,
        spec,
        body,
        [(claim["says"], claim.get("source", ""), missing) for claim in spec.get("claims", ())],
    )


def _page(sections: list[_Section], quick: bool) -> str:
    overview = ["| Spec | Experiment | Holds | Does not hold | Not testable here |", "|:--|:--|--:|--:|--:|"]
    parts = []
    for section in sections:
        name, title = markdown(section.name), markdown(section.spec.get("title") or "")
        anchor = re.sub(r"[^\w -]", "", section.name.lower()).replace(" ", "-")
        link = f"[{name}](#{anchor})" + ("" if section.figure else " (skipped)")
        about = " ".join(
            filter(None, [title and f"{title.rstrip('.')}.", markdown(section.spec.get("note") or "")])
        )
        overview.append(f"| {' | '.join([link, about, *section.counts])} |")
        parts += [f"## {name}", about, section.body.strip(), _claims_table(section)]
    head = [QUICK_MARK, "# Quick results", QUICK_WARNING] if quick else [FULL_MARK, "# Results"]
    return "\n\n".join(filter(None, [*head, INTRODUCTION, "\n".join(overview), *parts])) + "\n"


def _claims_table(section: _Section) -> str:
    rows = [
        f"| {markdown(says)} | {markdown(source)} | {markdown(finding.evidence)} | **{finding.verdict}** |"
        for says, source, finding in section.findings
    ]
    return (
        "\n".join(["| Claim | Source | Our figure | Verdict |", "|:--|:--|:--|:--|", *rows]) if rows else ""
    )
