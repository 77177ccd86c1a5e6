"""Find the period of a time column from its values alone."""

from typing import Literal

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.predictors.calendar import LAST_DAY, Calendar, is_month_end, months_and_days

ON_GRID = 0.95  # the share of rows that must lie at the periods; the rest join the nearest
SLACK = 0.1  # of a period, for rounded decimals and late readings
SPARSEST = 100  # the most periods from one row of a series to its next, for a typical gap
FEWEST_STEPS = 10  # from a row to its series' next, to show a period that the times together do not
CLOCK = np.array([1 / 1440, 1 / 288, 1 / 96, 1 / 48, 1 / 24, 1, 7, 30.4, 91.3, 365.25])  # days


def read_calendar(times: Floats, series: Ints, dated: bool) -> Calendar:
    """The grid that the times lie on. Visits at any time get the usual gap between a series' rows."""
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) == 1:
        return Calendar("day" if dated else "number", float(distinct[0]), 1.0)
    earlier, later = _successive(times, series)
    if dated and (parts := _parts_of_months(distinct, counts, later - earlier)):
        return parts
    if dated and np.median(steps := np.diff(distinct)) == 7 and (steps % 7).any():
        weeks = Calendar("day", 0.0, 7.0, restarts=True)  # as Stata counts them
        if (weeks.times(weeks.periods(distinct)) == distinct).all():
            return weeks
    shared = _shared_calendar(distinct, counts, _usual_gap(later - earlier), dated)
    return _staggered(shared, earlier, later, distinct[-1]) or shared


def months_apart(earlier: Floats, later: Floats) -> Ints:
    """The months between dates that have the same day of the month, as far as it has that day; else 0."""
    (first, day), (second, other) = months_and_days(earlier), months_and_days(later)
    is_same = (day == other) | np.where(day < other, is_month_end(earlier), is_month_end(later))
    return (second - first) * is_same


def _staggered(shared: Calendar, earlier: Floats, later: Floats, end: float) -> Calendar | None:
    """A longer period that each series keeps on a day of its own, as when shops report on different days."""
    if len(gaps := later - earlier) < FEWEST_STEPS:
        return None
    usual = float(np.quantile(gaps, 0.25, method="lower"))
    if (
        shared.unit != "number"
        and usual >= 28
        and np.mean((months := months_apart(earlier, later)) > 0) >= ON_GRID
    ):
        step = int(np.bincount(months[months > 0]).argmax())
        if np.mean(months % step == 0) < ON_GRID or (shared.unit == "month" and shared.step >= step):
            return None
        last, day = months_and_days(np.array([end]))
        return Calendar("month", float(last[0] - (step - 1) // 2), float(step), int(day[0]))
    usual = round(usual * 86400) / 86400 if shared.unit == "day" else float(f"{usual:.9g}")
    if shared.unit == "month" or usual < 1.5 * shared.step:
        return None
    if np.mean(np.abs(gaps / usual - np.round(gaps / usual)) < 1e-4) < ON_GRID:
        return None
    # The last period ends with the table.
    return Calendar(shared.unit, float(end - (usual - shared.step) / 2), usual)


def _parts_of_months(distinct: Floats, counts: Ints, gaps: Floats) -> Calendar | None:
    """Two to four fixed days of every month, which the series have in common."""
    if not len(gaps) or not 5 < np.median(gaps) < 20:
        return None
    months, days = months_and_days(distinct)
    for named in np.where(is_month_end(distinct), LAST_DAY, days), days:
        usual = np.flatnonzero(np.bincount(named) > max(len(np.unique(months)) / 2, 2))
        if 2 <= len(usual) <= 4:
            calendar = Calendar("month", float(months[-1]), 1 / len(usual), days=tuple(usual.tolist()))
            if (
                counts @ (calendar.times(calendar.periods(distinct)) == np.floor(distinct))
                >= ON_GRID * counts.sum()
            ):
                return calendar
    return None


def _shared_calendar(distinct: Floats, counts: Ints, usual_gap: float, dated: bool) -> Calendar:
    unit: Literal["day", "number"] = "day" if dated else "number"
    visits = usual_gap or float(np.median(np.diff(distinct)))
    if dated and _weighted_median(np.diff(distinct), np.minimum(counts[1:], counts[:-1])) >= 28:
        if monthly := _months(distinct, counts, None):
            return monthly
    elif (grid := _grid(distinct, counts, dated)) and visits <= SPARSEST * grid[1]:
        return Calendar(unit, *grid)
    if not dated:
        return Calendar(unit, float(distinct[-1]), float(f"{visits:.2g}"))
    step = float(CLOCK[np.argmin(np.abs(np.log(CLOCK / visits)))])
    if step > 7 and (monthly := _months(distinct, counts, round(step / 30.4))):
        return monthly
    # Each period is dated by its middle, so that a day's rows from midnight to midnight stay together.
    whole = min(step, 1.0)
    return Calendar(unit, float((np.floor(distinct[-1] / whole) + 0.5) * whole - (step - whole) / 2), step)


def _months(distinct: Floats, counts: Ints, step: int | None) -> Calendar | None:
    months, days = months_and_days(distinct)
    if step is None:
        if np.mean(np.diff(distinct) == 28) > 0.5 or np.diff(months).min() == 0:
            grid = _grid(distinct, counts, True)
            if grid and grid[1] >= 28:  # periods of four weeks, say
                return Calendar("day", *grid)
        step = max(int(_weighted_mode(np.diff(months), np.minimum(counts[1:], counts[:-1]))), 1)
    at_end = np.mean(is_month_end(distinct)) > 0.5
    return Calendar("month", float(months[-1]), float(step), LAST_DAY if at_end else int(np.median(days)))


def _grid(distinct: Floats, counts: Ints, dated: bool) -> tuple[float, float] | None:
    """The start and the longest step of a grid that holds nearly all rows."""
    gaps = np.diff(distinct)
    usual = _weighted_median(gaps, np.minimum(counts[1:], counts[:-1]))
    exact = np.round(usual * 86400) / 86400 if dated else float(f"{usual:.9g}")
    # Months as decimal years are rounded, so their step is only known on average.
    average = gaps[np.abs(gaps - usual) <= 2 * SLACK * usual].mean()
    start = float(distinct[len(distinct) - 1 - np.argmax(counts[::-1])])
    for step in exact, average, *(exact / part for part in range(2, 8)):
        places = (distinct - start) / (step or 1.0)
        near = np.abs(places - np.round(places)) <= (SLACK if step in (exact, average) else 1e-6)
        if step > 0 and counts @ near >= ON_GRID * counts.sum():
            return start, float(step)
    return None


def _successive(times: Floats, series: Ints) -> tuple[Floats, Floats]:
    """Each time that its series has a later one, and that one."""
    order = np.lexsort([times, series])
    times = times[order]
    follows = (np.diff(series[order]) == 0) & (np.diff(times) > 0)
    return times[:-1][follows], times[1:][follows]


def _usual_gap(gaps: Floats) -> float:
    """Between a series' rows. Gaps count by their length, so that several readings at a visit are one."""
    return _weighted_median(gaps, np.minimum(gaps, np.quantile(gaps, 0.95))) if len(gaps) else 0.0


def _weighted_median(values: Floats, weights: Floats | Ints) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _weighted_mode(values: Ints, weights: Ints) -> int:
    return int(np.bincount(values, weights).argmax())
