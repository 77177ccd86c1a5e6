"""Zeros that a feature foretells, as those of a closed shop. They say nothing of demand."""

import numpy as np

from mlmtl_cli.core.limits import SLIGHT
from mlmtl_cli.predictors.series import Closures
from mlmtl_cli.solvers.forecast.effects import directions_of, feature_columns
from mlmtl_cli.solvers.forecast.panel import SURPRISE, Panel


def find_closures(panel: Panel) -> Closures | None:
    """The features at one end of which the target is zero, in series that otherwise seldom are."""
    data, series, count = panel.data, panel.series[panel.cell], len(panel.tasks)
    is_zero, directions, found = data.y == 0, directions_of(data), []
    for column in feature_columns(data) if is_zero.any() else ():
        for sign in {-1, 1} - {directions[column]}:
            values = sign * data.x[:, column]
            at_edge = values >= (edge := values.max() - 1e-9 * np.ptp(values))
            rows, zeros = (np.bincount(series[~at_edge & each], minlength=count) for each in (True, is_zero))
            chances = ((zeros + 1) / (rows + 1))[series[at_edge]]
            if -np.log(chances).sum() > SURPRISE and np.sum(~is_zero[at_edge]) <= SLIGHT * np.sum(
                1 - chances
            ):
                found.append((column, sign, edge))
    return Closures(*map(np.array, zip(*found, strict=True))) if found else None


def open_cells(panel: Panel, closures: Closures | None) -> Panel:
    """A series that was never open keeps its zeros."""
    if closures is None:
        return panel
    is_open = panel.cell_means(1.0 * ~closures.hold(panel.data.x)) > 0
    return panel.take(is_open | (np.bincount(panel.series, is_open) == 0)[panel.series])
