"""Tame the rare target that is wildly unlike its neighbours, such as a mistyped one."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.solvers.forecast.panel import Panel

WILD = 4.0  # times the series' next largest jump
RARE = 50  # rows, for each further wild one that a series may have


def tamed(panel: Panel, rare: int = RARE) -> Panel:
    """The wilder a target, the nearer to its neighbours it is moved, and the less its row weighs."""
    y, weights, (usual, limit) = (
        panel.data.y.copy(),
        panel.data.row_weights.copy(),
        _usual_and_limit(panel, rare),
    )
    wild = np.flatnonzero(np.abs(y - usual) > limit)
    kept = (limit[wild] / (y - usual)[wild]) ** 2
    y[wild], weights[wild] = usual[wild] + kept * (y - usual)[wild], weights[wild] * np.maximum(kept, 0.01)
    return replace(panel, data=replace(panel.data, y=y, weights=weights))


def wild_rows(panel: Panel) -> Ints:
    """The positions of the rows that are so far out that the user should look at them."""
    usual, limit = _usual_and_limit(panel, RARE)
    return np.sort(panel.positions[np.abs(panel.data.y - usual) > WILD * limit])


def _usual_and_limit(panel: Panel, rare: int) -> tuple[Floats, Floats]:
    """(n,) the median of five neighbouring rows, and the largest jump from it that is believed.

    A peak is believed if its own series repeats it, or if many series have one like it.
    """
    y, series = panel.data.y, panel.series[panel.cell]
    starts = series.searchsorted(np.arange(len(panel.tasks) + 1))
    first, last, counts = starts[:-1][series], starts[1:][series] - 1, np.diff(starts)
    places = np.arange(len(y)) + np.arange(-2, 3)[:, None]
    places = np.where((places < first) | (places > last), places[::-1], places)
    usual = np.sort(y[places.clip(first, last)], axis=0)[2]
    jumps = np.abs(y - usual)
    ranked = jumps[np.lexsort([-jumps, series])]
    # A jump is also measured against the steps between neighbours, as a steady climb has none.
    steps = np.bincount(series, np.abs(np.diff(usual, prepend=0)) * (np.arange(len(y)) > first)) / counts
    next_largest = np.maximum(ranked[starts[:-1] + np.minimum(1 + counts // rare, counts - 1)], steps)
    next_largest[(next_largest == 0) | (counts < 5)] = np.inf
    peaks = ranked[starts[:-1]] / next_largest
    common = 2 * np.quantile(peaks, 0.75, method="lower") if len(peaks) > 3 else 0.0
    limit = max(WILD, common) * next_largest[series]
    return usual, np.maximum(limit, 2 * _a_year_apart(panel, jumps)) if (jumps > limit).any() else limit


def _a_year_apart(panel: Panel, jumps: Floats) -> Floats:
    """(n,) the series' largest jump about a year before or after each row, as on a holiday."""
    own, others = np.zeros((2, len(panel.series)))
    np.maximum.at(own, panel.cell, jumps)
    year = round(max(panel.calendar.cycles, default=0))
    for lag in range(year - 1, year + 2) if year > 12 else [year] * (year > 0):
        earlier, later = panel.pairs(lag)
        others[earlier] = np.maximum(others[earlier], own[later])
        others[later] = np.maximum(others[later], own[earlier])
    return others[panel.cell]
