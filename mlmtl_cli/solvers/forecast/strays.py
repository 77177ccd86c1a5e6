"""Times that were probably mistyped: a few rows, further from the others than their history is long."""

import numpy as np

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.solvers.forecast.panel import Panel

STRAY_GAP = 50  # periods


def stray_jumps(periods: Ints) -> Ints:
    """(jumps, 2), the earliest first: the period on the side of most rows, and the stray one beyond it."""
    periods, few = np.sort(periods), max(len(periods) // 100, 1)
    span = periods[-few - 1] - periods[few] if len(periods) > 2 * few + 1 else np.inf
    at = np.flatnonzero(np.diff(periods) > max(span, STRAY_GAP))
    return periods[np.column_stack([at + (at < few), at + (at >= few)])]


def refuse_stray_times(panel: Panel) -> None:
    """A mistyped year would become the present, from which every backtest and forecast is counted."""
    late = [jump for jump in stray_jumps(panel.period) if jump[1] > jump[0]]
    if late and panel.data.schema and (column := panel.data.schema.time):
        last, stray = (
            str(np.datetime64(int(each), "D")) if column.kind == "date" else f"{each:.12g}"
            for each in panel.calendar.times(late[0])
        )
        raise InputError(
            f"{column.name!r} jumps from {last} to {stray}, further than the whole history before it, and "
            "hardly any rows are that late. Correct the time of those rows, or delete them."
        )
