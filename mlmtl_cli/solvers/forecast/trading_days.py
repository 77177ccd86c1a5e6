"""Months differ from year to year in their weekdays and in Easter, which a season cannot know."""

from functools import lru_cache

import numpy as np
from dateutil.easter import easter
from scipy.ndimage import uniform_filter1d

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.predictors.calendar import YEARS_AHEAD, Calendar
from mlmtl_cli.predictors.series import LEAST_FACTOR, Holidays, Scale
from mlmtl_cli.solvers.forecast.holidays import MONTHS_AROUND, departures, with_strengths
from mlmtl_cli.solvers.forecast.panel import Panel

# Columns that are shrunk together: working days against weekends, one weekday against another, and Easter.
GROUPS = [0], [1, 2, 3, 4, 5], [6]
CHANCE = 2.0  # times what noise alone would explain, which a group must exceed
FEWEST_MONTHS, RIDGE = 30, 0.1


def has_trading_days(calendar: Calendar, cycles: tuple[float, ...]) -> bool:
    return calendar.unit == "month" and calendar.step == 1 and cycles == (12,)


def fit_trading_days(panel: Panel, values: Floats, weights: Floats, scale: Scale) -> Holidays:
    """From values (C,) without their season. Each series feels the panel's effects more or less strongly."""
    first, at = int(panel.period.min()), panel.period - panel.period.min()
    periods = np.arange(first, panel.end + 12 * YEARS_AHEAD + 1)
    left, trust, _ = departures(panel, values, weights, scale, at < 0)
    totals, effects = np.bincount(at, trust, len(periods)), np.zeros(len(periods))
    if (is_seen := totals > 0).sum() >= FEWEST_MONTHS:
        columns = _days(round(panel.calendar.start) + first, len(periods)).copy()
        for month in range(12):  # the season holds each month's usual days
            columns[month::12] -= np.average(columns[month::12], 0, totals[month::12] + 1e-300)
        root = np.sqrt(totals[is_seen] / totals[is_seen].mean())
        y = np.bincount(at, trust * left, len(periods))[is_seen] / totals[is_seen] * root
        x = (columns - uniform_filter1d(columns, MONTHS_AROUND, axis=0))[is_seen] * root[:, None]
        noise = np.sum((y - x @ _slopes(x, y)) ** 2) / (len(y) - 12 - x.shape[1])
        for group in GROUPS:
            slopes = _slopes(x[:, group], y)
            explained = np.sum((x[:, group] @ slopes) ** 2) + 1e-300
            slopes *= 1 - min(CHANCE * len(group) * noise, explained) / explained
            y, effects = y - x[:, group] @ slopes, effects + columns[:, group] @ slopes
    found = Holidays(periods, effects, np.ones((1, 1)), LEAST_FACTOR - 1 if scale == "ratio" else None)
    return with_strengths(found, panel, values, weights, scale)


def _slopes(x: Floats, y: Floats) -> Floats:
    """The ridge is for a column that has not varied, as when every Easter so far fell in April."""
    return np.linalg.solve(x.T @ x + RIDGE * np.eye(x.shape[1]), y @ x)


@lru_cache(maxsize=4)
def _days(first: int, count: int) -> Floats:
    """(months, 7) the columns of GROUPS, for months counted from 1970."""
    months = np.arange(first, first + count + 1)
    edges = months.astype("datetime64[M]").astype("datetime64[D]")
    begin, end = edges[:-1], edges[1:]
    days = np.column_stack([np.busday_count(begin, end, np.arange(7) == each) for each in range(7)])
    working = days[:, :5].mean(axis=1)
    sundays = np.array([easter(year) for year in (1970 + months[:-1] // 12).clip(1, 9999)], "datetime64[D]")
    feast = sundays + np.arange(-2, 2)[:, None]  # Good Friday to Easter Monday
    contrasts = working - days[:, 5:].mean(axis=1), days[:, :4] - working[:, None], days[:, 5] - days[:, 6]
    return np.column_stack([*contrasts, ((begin <= feast) & (feast < end)).mean(axis=0)])
