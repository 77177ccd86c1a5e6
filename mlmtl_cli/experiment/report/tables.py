"""What a run's table holds: methods down, sizes or swept values across, the best of each column marked."""

from itertools import product

import numpy as np
import pandas as pd

from mlmtl_cli.experiment.report.layout import Best, Grid, number
from mlmtl_cli.experiment.report.results import Condition, Results, metric_name, sign
from mlmtl_cli.experiment.report.statistics import rows_at

SIZES_ACROSS = 5  # what fits a page or a terminal
NEVER = "A dash means that most fits had not come that close when they were stopped."
OTHER_HARDWARE = "The paper's seconds (Romera-Paredes et al., 2013) were measured on other hardware."


def score_cells(rows: pd.DataFrame, metric: str) -> list[str]:
    """`mean ± sem` for summary rows that compete. A mean over fewer trials than the others is never best."""
    ranked = sign(metric) * rows["mean"].where(rows["trials"] == rows["trials"].max())
    best = sign(metric) * ranked.min()
    cells = []
    for mean, sem, failed, wins in zip(
        rows["mean"], rows["sem"], rows["failed"], ranked == ranked.min(), strict=True
    ):
        cell = number(mean, best) + (f" ± {number(sem, best)}" if np.isfinite(sem) else "")
        cell += f" ({failed:.0f} failed)" if failed > 0 else ""
        cells.append(Best(cell) if wins else cell)
    return cells


def score_grids(results: Results, summary: pd.DataFrame) -> list[Grid]:
    if results.kind != "trials":
        return _seconds_grids(results)
    labels = list(results.methods)
    grids = []
    for (title, panel), metric in product(results.panels.items(), results.metrics):
        caption = f"Test {metric_name(metric)}" + (f", {title}" if title else "")
        for part in _across(panel):
            columns = [score_cells(rows_at(summary, each, metric).reindex(labels), metric) for each in part]
            header = ["method", *map(results.position_text, part)]
            grids.append(Grid(caption, header, list(zip(labels, *columns, strict=True))))
            caption = ""
    return grids


def table_notes(results: Results, summary: pd.DataFrame) -> list[str]:
    return [*measurement_notes(results, summary), *caveats(results)]


def measurement_notes(results: Results, summary: pd.DataFrame) -> list[str]:
    """What the figures in a table are."""
    trials = results.trials["trial"].nunique()
    if results.kind != "trials":
        processor = results.manifest.get("hardware", {}).get("processor") or "an unknown processor"
        notes = [f"Medians of {trials} fits, " * (trials > 1) + f"measured on one thread of {processor}."]
        notes += [NEVER] * bool(results.trials["seconds"].isna().any())
        return [note[0].upper() + note[1:] for note in notes] + [OTHER_HARDWARE] * has_paper_seconds(results)
    counted = f"Mean ± standard error over {trials} trials" if trials > 1 else "One trial"
    across = f" Columns: {_uncapitalised(results.size_label)}." * (results.sizes != [1] and not results.sweep)
    notes = [f"{counted}; the best of each column is marked.{across}"]
    stopped = (
        summary[summary["metric"] == results.metrics[0]].groupby("label", sort=False)["unconverged"].sum()
    )
    if stopped.any():
        counts = ", ".join(f"{label} {count}" for label, count in stopped[stopped > 0].items())
        notes.append(f"Fits that stopped before converging: {counts}.")
    return notes


def caveats(results: Results) -> list[str]:
    """What must accompany a run's figure and table."""
    changed = f"This is not the spec as written: it was run with {', '.join(results.changes)}."
    quick = "A quick run: a small version of the spec."
    return list(filter(None, [results.note, quick * results.quick, changed * bool(results.changes)]))


def has_paper_seconds(results: Results) -> bool:
    return "paper_seconds" in results.trials and bool(results.trials["paper_seconds"].notna().any())


def median_seconds(results: Results, condition: Condition, column: str = "seconds") -> pd.Series:
    """For each label. A fit that never arrived counts as slower than any other."""
    return results.scores(column, condition).astype(float).fillna(np.inf).median()


def _seconds_grids(results: Results) -> list[Grid]:
    grids = []
    caption = (
        "Seconds for one fit"
        if results.kind == "timing"
        else "Seconds to come this close to the best objective"
    )
    for part in _across(results.conditions):
        header, columns = ["method"], []
        for condition in part:
            header.append(results.position_text(condition))
            ours = median_seconds(results, condition)
            # Convergence is towards each method's own objective, so only rows of one method compete.
            rivals = results.methods if results.kind == "convergence" else dict.fromkeys(results.methods, "")
            best = (ours == ours.groupby(rivals).transform("min")) & np.isfinite(ours)
            columns.append([(Best if best[label] else str)(_seconds(ours[label])) for label in ours.index])
            if has_paper_seconds(results):
                paper = median_seconds(results, condition, "paper_seconds")
                if np.isfinite(paper).any():
                    header.append("paper")
                    columns.append([_seconds(value) for value in paper])
        grids.append(Grid(caption, header, list(zip(results.methods, *columns, strict=True))))
    return grids


def _seconds(value: float) -> str:
    return f"{value:.3g}" if np.isfinite(value) else "–"


def _across(conditions: list[Condition]) -> list[list[Condition]]:
    parts = np.array_split(range(len(conditions)), -(-len(conditions) // SIZES_ACROSS))
    return [[conditions[at] for at in part] for part in parts]


def _uncapitalised(text: str) -> str:
    return text[:1].lower() + text[1:]
