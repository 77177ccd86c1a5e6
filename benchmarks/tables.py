"""The default beside LightGBM, CatBoost and GPBoost on real tables, all on one thread. See docs/auto.md."""

import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.metrics import log_loss, mean_poisson_deviance, mean_squared_error
from threadpoolctl import threadpool_limits

from benchmarks import table_peers as peers
from benchmarks.harness import print_table
from benchmarks.real_tables import TABLES, RealTable
from mlmtl_cli import MultilinearClassifier, MultilinearRegressor
from mlmtl_cli.core.figures import BLUE, GREEN, GREY, ORANGE, figure_style, save_figure

PEERS = {"LightGBM": peers.lightgbm, "CatBoost": peers.catboost, "GPBoost": peers.gpboost}
UNFINISHED = {"home runs", "citations"}  # GPBoost needs minutes for these, where the others need seconds
PICTURE = Path(__file__).parent.parent / "docs" / "images" / "tables.png"


def ours(train: pd.DataFrame, new: pd.DataFrame, table: RealTable, **options: Any) -> np.ndarray:
    """(1, rows) predictions, or (3, rows) with the bounds of 90% intervals."""
    x, y, tasks = train.drop(columns=table.target), train[table.target], table.tasks.split()
    if table.kind == "binary":
        return MultilinearClassifier(tasks=tasks, **options).fit(x, y).predict_proba(new)[None, :, 1]
    model = MultilinearRegressor(tasks=tasks, **options).fit(x, y)
    return np.array([model.predict(new), *(model.predict_interval(new) if model.model_.intervals else ())])


def measured(
    method: Callable[..., np.ndarray], train: pd.DataFrame, test: pd.DataFrame, table: RealTable
) -> tuple[float, float, float]:
    """The test error, the CPU seconds, and the intervals' coverage if there are any."""
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        means, *bounds = np.atleast_2d(method(train, test.assign(**{table.target: np.nan}), table))
        seconds = time.process_time() - start
    y = peers.targets(test, table)
    score = {"number": mean_squared_error, "binary": log_loss, "count": mean_poisson_deviance}[table.kind]
    error = score(y, np.maximum(means, y.mean() / 1000) if table.kind == "count" else means)
    return error, seconds, np.mean((bounds[0] <= y) & (y <= bounds[1])) if bounds else np.nan


def warm_up() -> None:
    """Imports and compiling are paid once, and count for nobody."""
    table = TABLES["soups"]
    for method in ours, *PEERS.values():
        measured(method, *table.split(), table)


def _rows(ratios: dict[str, np.ndarray]) -> Iterator[list[str]]:
    found = []
    for name, table in TABLES.items():
        train, test = table.split()
        own, *others = (
            (np.nan,) * 3
            if method is peers.gpboost and name in UNFINISHED
            else measured(method, train, test, table)
            for method in (ours, *PEERS.values())
        )
        ratios[name] = np.array([own[0] / other[0] for other in others])
        found.append(
            [*ratios[name], np.nanmax(ratios[name]), own[2], own[1], *(other[1] for other in others)]
        )
        yield [name, table.kind, f"{len(train):,}", *_cells(found[-1])]
    values = np.array(found)
    summary = [
        *np.exp(np.nanmean(np.log(values[:, :4]), axis=0)),
        np.nanmean(values[:, 4]),
        *np.nansum(values[:, 5:], axis=0),
    ]
    yield ["geometric mean, mean coverage, total time", "", "", *_cells(summary)]


def _cells(row: list[float]) -> list[str]:
    formats = [".2f"] * 4 + [".0%"] + [".1f"] * 4
    return ["" if np.isnan(value) else format(value, each) for value, each in zip(row, formats, strict=True)]


def draw(ratios: dict[str, np.ndarray]) -> None:
    names = sorted(ratios, key=lambda name: np.nanmax(ratios[name]))
    with figure_style():
        figure = Figure(figsize=(6.4, 4.8), layout="constrained")
        axes = figure.subplots()
        axes.axvline(1, color="black", linewidth=1.2)
        for at, (peer, colour, marker) in enumerate(zip(PEERS, (GREEN, ORANGE, BLUE), "osD", strict=True)):
            axes.plot(
                [1 / ratios[name][at] for name in names],
                names,
                marker,
                color=colour,
                markersize=5,
                label=peer,
            )
        axes.set_xscale("log")
        low, high = axes.get_xlim()
        ticks = [tick for tick in (0.8, 0.9, 1, 1.25, 1.5, 2, 3, 5, 10, 20, 50) if low <= tick <= high]
        axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
        axes.minorticks_off()
        axes.set_xlabel(
            "The peer's test error over mlmtl's. Right of the line, mlmtl is more accurate.", color=GREY
        )
        axes.legend(loc="upper right")
        save_figure(figure, PICTURE)


def main() -> None:
    warm_up()
    ratios: dict[str, np.ndarray] = {}
    header = ["Table", "Target", "Rows", *(f"Error over {name}'s" for name in (*PEERS, "the best peer"))]
    print_table(
        "Real tables", [*header, "Coverage", "CPU s", *(f"{name} CPU s" for name in PEERS)], _rows(ratios)
    )
    draw(ratios)
