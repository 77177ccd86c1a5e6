"""The scores behind a results page. They are small enough to commit, and the page is built from them."""

import gzip
from pathlib import Path
from typing import Any

from mlmtl_cli.core.escaping import spreadsheet
from mlmtl_cli.core.files import atomic_path
from mlmtl_cli.experiment.report.results import Condition, Results, read_results, scores_file
from mlmtl_cli.experiment.shipped import shipped_specs
from mlmtl_cli.experiment.store import MANIFEST, RUN_KINDS

ARCHIVE = "scores"  # in a results folder; it holds a folder for each run


def runs_in(folder: Path) -> dict[str, Results]:
    return {child.name: read_results(child) for child in sorted(folder.glob("*")) if scores_file(child)}


def archive(run: Path, results: Results) -> Results:
    """Keep a copy of the scores of the run in the folder `run`, and return that copy."""
    folder = run.parent / ARCHIVE / run.name
    folder.mkdir(parents=True, exist_ok=True)
    # Seconds differ each time that a trial is run, and would make every commit of equal scores a change.
    unused = ["swept", *["seconds", "iterations"] * (results.kind == "trials")]
    rows = results.rows.drop(columns=unused, errors="ignore")
    rows = rows.assign(**{column: rows[column].map(spreadsheet) for column in ("variant", "label")})
    text = rows.to_csv(index=False, float_format="%.7g", lineterminator="\n")
    contents = {
        f"{results.kind}.csv.gz": gzip.compress(text.encode(), mtime=0),
        MANIFEST: (run / MANIFEST).read_bytes(),
    }
    for name, content in contents.items():
        with atomic_path(folder / name) as partial:
            partial.write_bytes(content)
    for kind in set(RUN_KINDS) - {results.kind}:
        (folder / f"{kind}.csv.gz").unlink(missing_ok=True)
    return read_results(folder)


def shortfall(new: Results, old: Results) -> str | None:
    """Why the run `new` cannot stand in for `old`, if it cannot."""
    if old.name in shipped_specs() and _protocol(new) != _protocol(old):
        return "its data or settings are not those of the run on the page"
    scored = _scored(old)
    if lacking := len(scored - _scored(new)):
        return f"it lacks {lacking:,} of the {len(scored):,} scores on the page"
    return None


def _protocol(results: Results) -> list[Any]:
    return [
        results.spec.get(key) or None for key in ("data", "variants", "ranks", "penalty", "loss", "refit")
    ]


def _scored(results: Results) -> set[tuple[Any, ...]]:
    # A label that is only renamed loses nothing, so results go by method, and by their order within it.
    trials = results.trials[results.trials["error"] == ""]
    keys = [*Condition._fields, "trial", "method"]
    return set(trials[keys].assign(nth=trials.groupby(keys).cumcount()).itertuples(index=False, name=None))
