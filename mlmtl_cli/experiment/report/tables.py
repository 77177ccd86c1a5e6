"""What a run's table holds: methods down, sizes across, the best of each column marked."""

from itertools import product

import numpy as np
import pandas as pd

from mlmtl_cli.experiment.report.layout import Best, Grid, number
from mlmtl_cli.experiment.report.results import Results, metric_name, sign

SIZES_ACROSS = 5  # what fits a page or a terminal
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
    if results.is_timing:
        return _timing_grids(results)
    labels = list(results.methods)
    grids = []
    for variant, metric in product(results.variants, results.metrics):
        block = summary[(summary["variant"] == variant) & (summary["metric"] == metric)].set_index("label")
        caption = f"Test {metric_name(metric)}" + (f", {variant}" if variant else "")
        for sizes in _across(results.sizes):
            columns = [score_cells(block[block["size"] == size].reindex(labels), metric) for size in sizes]
            header = ["method", *map(results.size_text, sizes)]
            grids.append(Grid(caption, header, list(zip(labels, *columns, strict=True))))
            caption = ""
    return grids


def table_notes(results: Results, summary: pd.DataFrame) -> list[str]:
    if results.is_timing:
        processor = results.manifest.get("hardware", {}).get("processor") or "an unknown processor"
        ours = f"Ours were measured on one thread of {processor}."
        return [ours, *caveats(results), *([OTHER_HARDWARE] if has_paper_seconds(results) else [])]
    trials = results.trials["trial"].nunique()
    counted = f"Mean ± standard error over {trials} trials" if trials > 1 else "One trial"
    across = f" Columns: {_uncapitalised(results.size_label)}." * (results.sizes != [1])
    notes = [f"{counted}; the best of each column is marked.{across}"]
    stopped = (
        summary[summary["metric"] == results.metrics[0]].groupby("label", sort=False)["unconverged"].sum()
    )
    if stopped.any():
        counts = ", ".join(f"{label} {count}" for label, count in stopped[stopped > 0].items())
        notes.append(f"Fits that stopped before converging: {counts}.")
    return [*notes, *caveats(results)]


def caveats(results: Results) -> list[str]:
    """What must accompany every figure and table of a run."""
    return list(filter(None, [results.note, "A quick run: a small version of the spec." * results.quick]))


def has_paper_seconds(results: Results) -> bool:
    return "paper_seconds" in results.trials and bool(results.trials["paper_seconds"].notna().any())


def _timing_grids(results: Results) -> list[Grid]:
    grids = []
    for sizes in _across(results.sizes):
        header, columns = ["method"], []
        for size in sizes:
            header.append(results.size_text(size))
            ours = results.scores("seconds", "", size).mean()
            columns.append(
                [Best(f"{value:.3g}") if value == ours.min() else _seconds(value) for value in ours]
            )
            if (
                has_paper_seconds(results)
                and (paper := results.scores("paper_seconds", "", size).mean()).any()
            ):
                header.append("paper")
                columns.append([_seconds(value) for value in paper])
        grids.append(Grid("Seconds for one fit", header, list(zip(results.methods, *columns, strict=True))))
    return grids


def _seconds(value: float) -> str:
    return f"{value:.3g}" if np.isfinite(value) else "–"


def _across(sizes: list[float]) -> list[list[float]]:
    return [part.tolist() for part in np.array_split(sizes, -(-len(sizes) // SIZES_ACROSS))]


def _uncapitalised(text: str) -> str:
    return text[:1].lower() + text[1:]
