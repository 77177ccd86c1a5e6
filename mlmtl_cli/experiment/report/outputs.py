"""The files that follow from a run's trials."""

from pathlib import Path

import pandas as pd

from mlmtl_cli.core import escaping
from mlmtl_cli.core.files import write_text
from mlmtl_cli.experiment.report.comparison import comparison_text
from mlmtl_cli.experiment.report.figures import draw_figure
from mlmtl_cli.experiment.report.layout import as_latex, as_markdown, as_text
from mlmtl_cli.experiment.report.results import read_results
from mlmtl_cli.experiment.report.statistics import paired_tests, summarise
from mlmtl_cli.experiment.report.tables import score_grids, table_notes


def write_outputs(folder: Path) -> str:
    """Write summary.csv, tests.csv, table.* and curve.* in a run's folder; return the table as text.

    A run of one size with a breakdown, which is what `compare` makes, gives a ranking and a conclusion.
    """
    results = read_results(folder)
    summary = summarise(results)
    _write_csv(summary, results.sweep, folder / "summary.csv")
    _write_csv(paired_tests(results), results.sweep, folder / "tests.csv")
    table = score_grids(results, summary), table_notes(results, summary)
    write_text(folder / "table.md", as_markdown(*table))
    write_text(folder / "table.tex", as_latex(*table))
    draw_figure(results, summary, folder / "curve.png", folder / "curve.pdf")
    if results.spec.get("breakdown") and len(results.conditions) == 1:
        return comparison_text(results, summary)
    return as_text(*table)


def _write_csv(frame: pd.DataFrame, sweep: str, path: Path) -> None:
    unused = [column for column in ("variant", "swept") if (frame[column] == "").all()]
    frame = frame.drop(columns=unused)
    names = [column for column in frame if column.startswith(("variant", "method", "label"))]
    frame = frame.assign(**{column: frame[column].map(escaping.spreadsheet) for column in names})
    write_text(path, frame.rename(columns={"swept": sweep}).to_csv(index=False, lineterminator="\n"))
