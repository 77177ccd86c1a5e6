"""Where backtests stop the clock: an *origin* is the last period that a forecast may see."""

import numpy as np

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.predictors.calendar import Calendar

BACK = np.array([0.5, 1, 1.5, 2, 2.5, 3.25, 4.75, 6.5])  # horizons before the end


def default_horizon(calendar: Calendar, season: int | None, length: int) -> int:
    """About one season, or two short ones; at most a quarter of the history's `length`."""
    season = season or (round(calendar.cycles[0]) if calendar.cycles else 1)
    return int(np.clip(min(max(season * (1 + (season < 8)), 8), 26), 1, max(length // 4, 1)))


def rolling_origins(periods: Ints, horizon: int) -> list[int]:
    """Rising. Each has a third of the `periods` up to it, and one within its horizon."""
    known = np.unique(periods)
    allowed = known[min(max(len(known) // 3, 1), len(known) - 1) : -1]
    if not len(allowed):
        return []
    step = min(horizon, max((known[-1] - allowed[0]) / 4, 1))
    places = allowed.searchsorted(known[-1] - np.ceil(BACK * step), "right") - 1
    origins = np.maximum(
        allowed[places.clip(0)], known[known.searchsorted(allowed[places.clip(0)]) + 1] - horizon
    )
    return np.unique(origins).tolist()
