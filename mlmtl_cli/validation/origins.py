"""Where backtests stop the clock: an *origin* is the last period that a forecast may see."""

import numpy as np

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.predictors.calendar import Calendar

BACK = np.array([0.5, 1, 1.5, 2, 2.5, 3.25, 4.75, 6.5])  # horizons before the end


def default_horizon(calendar: Calendar, season: int | None, length: int) -> int:
    """About one season, or two short ones; at most a quarter of the history's `length`."""
    season = season or (round(calendar.cycles[0]) if calendar.cycles else 1)
    return int(np.clip(min(max(season * (1 + (season < 8)), 8), 26), 1, max(length // 4, 1)))


def rolling_origins(periods: Ints, horizon: int, year: float = 0.0) -> list[int]:
    """Rising. Each has a third of the `periods` up to it, and one within its horizon.

    Where the others span less than the `year`, one more tests the same time of year as the forecast.
    """
    known = np.unique(periods)
    allowed = known[min(max(len(known) // 3, 1), len(known) - 1) : -1]
    if not len(allowed):
        return []
    span = known[-1] - allowed[0]
    back = BACK * min(horizon, max(span / 4, 1))
    back = np.append(back[:-1], year) if back[-1] < year <= span else back
    origins = allowed[(allowed.searchsorted(known[-1] - np.ceil(back), "right") - 1).clip(0)]
    return np.unique(np.maximum(origins, known[known.searchsorted(origins) + 1] - horizon)).tolist()
