"""When each series has rows: its closures, its own dates, and whether it has stopped.

Cells are given as `series` and `periods`, distinct and sorted by series and then by period.
"""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, find_rows
from mlmtl_cli.predictors.calendar import LAST_DAY, Calendar, is_month_end, months_and_days
from mlmtl_cli.tables.timing import Timing

CHANCE = 0.01  # below which a pattern of missing periods is no accident
REGULAR_ROWS = 6  # that show a series to have a longer period than the others
LEAST_SILENCE = 3  # periods, and at least a week, before a series has stopped
RECENT = 28  # periods that show how many series usually report


def series_starts(series: Ints) -> Ints:
    """(S + 1,) each series' first cell."""
    return series.searchsorted(np.arange(series[-1] + 2))


def open_phases(calendar: Calendar, series: Ints, periods: Ints) -> Mask:
    """(S, L) whether a series has rows in the periods p % L, which are the days or the hours of a week."""
    starts = series_starts(series)
    weeks = [each for each in calendar.cycles if calendar.unit == "day" and not calendar.is_year(each)]
    length = max((round(each) for each in weeks if 2 * each <= np.ptp(periods) + 3), default=1)
    seen = np.zeros((len(starts) - 1, length), dtype=bool)
    seen[series, periods % length] = True
    turns = (periods[starts[1:] - 1] - periods[starts[:-1]] + 1) / length
    # A phase's first row says nothing of how often it has one.
    filled = (np.diff(starts) / seen.sum(axis=1) - 1) / np.maximum(turns - 1, 1)
    by_chance = length * (1 - filled.clip(0, 1)) ** np.floor(turns)
    return np.where(((by_chance < CHANCE) & (turns >= 3))[:, None], seen, seen.any(axis=0))


def strides(series: Ints, periods: Ints) -> Ints:
    """(S,) 3 for a quarterly series among monthly ones, and 1 for most."""
    starts = series_starts(series)
    gaps = np.diff(periods, prepend=0)
    gaps[starts[:-1]] = 0
    common = np.gcd.reduceat(gaps, starts[:-1])
    exact = np.bincount(series, gaps == common[series])
    return np.where((exact >= REGULAR_ROWS - 1) & (2 * exact >= np.diff(starts)), common, 1)


def have_stopped(calendar: Calendar, series: Ints, periods: Ints, fitted: int) -> Mask:
    """(S,) those that were silent for twice their longest gap, while the `fitted` first series went on.

    Going on is counted in rows, so that a few late ones do not make all the other series look silent.
    """
    starts = series_starts(series)
    gaps = np.diff(periods, prepend=0)
    gaps[starts[:-1]] = 1
    week = 7 / calendar.step if calendar.unit == "day" else 0
    patience = np.maximum(2 * np.maximum.reduceat(gaps, starts[:-1]), max(LEAST_SILENCE, round(week)))
    last, reported = periods[starts[1:] - 1], np.sort(periods[: starts[fitted]])
    until = reported.searchsorted(last, "right")
    before = until - reported.searchsorted(last - patience, "right")
    return (reported[-1] - last > patience) & (len(reported) - until > before)


def present(periods: Ints) -> int:
    """The last period in which about as many series had rows as usual."""
    seen, counts = np.unique(periods, return_counts=True)
    return int(seen[2 * counts >= counts[-RECENT:].mean()][-1])


def next_periods(calendar: Calendar, series: Ints, periods: Ints, asked: Ints, now: int, count: int) -> Ints:
    """(asked, count) after `now` and after the series' own rows, without those that it never has."""
    last = periods[series_starts(series)[1:] - 1][asked]
    is_open, stride = open_phases(calendar, series, periods)[asked], strides(series, periods)[asked, None]
    after, length = np.maximum(last, now)[:, None], is_open.shape[1]
    coming = np.take_along_axis(is_open, (after + 1 + np.arange(length)) % length, axis=1)
    turn, place = np.divmod(np.arange(count), coming.sum(axis=1, keepdims=True))
    steps = np.take_along_axis(np.argsort(~coming, axis=1, kind="stable"), place, axis=1)
    strided = after - (after - last[:, None]) % stride + stride * np.arange(1, count + 1)
    return np.where(stride > 1, strided, after + 1 + turn * length + steps)


def own_dates(calendar: Calendar, tasks: Ints, series: Ints, times: Floats) -> tuple[tuple[float, ...], ...]:
    """As in Timing: the series whose latest times are regular, but on another day than the calendar's."""
    starts = series_starts(series)
    latest = times[np.maximum(starts[1:, None] - [1, 2, 3], starts[:-1, None])]
    periods, days = calendar.periods(latest), np.zeros(len(latest))
    if calendar.days or calendar.restarts:
        return ()
    if calendar.unit == "month":
        months, day = months_and_days(latest)
        at_end = is_month_end(latest)
        days = np.where(at_end.all(axis=1), LAST_DAY, day.max(axis=1))
        origins = months - periods * calendar.step
        is_regular = ((day == days[:, None]) | at_end).all(axis=1)
    else:
        whole = calendar.unit == "day" and calendar.step >= 1
        origins, is_regular = (np.floor(latest) if whole else latest) - periods * calendar.step, True
        calendar = replace(calendar, start=np.floor(calendar.start)) if whole else calendar
    is_regular &= (np.ptp(origins, axis=1) < 1e-6 * calendar.step) & (np.diff(starts) > 1)
    differs = (np.abs(origins[:, 0] - calendar.start) > 1e-6 * calendar.step) | (days != calendar.day)
    return tuple(map(tuple, np.column_stack([tasks, origins[:, 0], days])[is_regular & differs].tolist()))


def times_of(calendar: Calendar, timing: Timing, tasks: Ints, periods: Ints) -> Floats:
    """(n,) the date that each row's series gives to its period."""
    times = calendar.times(periods)
    if timing.own_dates:
        stored = np.array(timing.own_dates)
        calendars, which = np.unique(stored[:, -2:], axis=0, return_inverse=True)
        which = np.append(which, -1)[find_rows(stored[:, :-2].astype(np.int64), tasks)]
        for at, (start, day) in enumerate(calendars):
            times[which == at] = replace(calendar, start=start, day=int(day)).times(periods[which == at])
    return times
