"""Days that stand out of their weeks year after year. An *event* is a rule that gives such days."""

from dataclasses import replace
from datetime import date
from functools import lru_cache

import numpy as np
from dateutil.easter import easter
from scipy.ndimage import median_filter

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.context import HolidayDates
from mlmtl_cli.predictors.calendar import YEAR, YEARS_AHEAD, Calendar, months_and_days
from mlmtl_cli.predictors.series import LEAST_FACTOR, Holidays, Scale
from mlmtl_cli.solvers.forecast.panel import Panel

AROUND = np.array(sorted(range(-7, 8), key=abs))  # days from a holiday
FROM_EASTER = np.append(AROUND, [-48, -47, -46, 39, 49, 50, 60])  # with Carnival, Ascension and Whitsun
# Standard errors by which an event must stand out: one of the user's, and one of the many that are tried.
NAMED, SEARCHED = 2.0, 3.7
MOST_EVENTS = 100
MONTHS_AROUND = 5


def fit_holidays(
    panel: Panel, values: Floats, weights: Floats, scale: Scale, named: HolidayDates, searches: bool
) -> Holidays:
    """Each event has one effect for the panel, and each series feels all events more or less strongly."""
    slots = panel.calendar.days_or_periods(panel.period)
    year = int(panel.calendar.times(np.array([panel.end]))[0] // YEAR)
    events, occasions, bars = _events(panel.calendar, int(slots.min()), year + YEARS_AHEAD, named, searches)
    place, span = slots - slots.min(), int(np.ptp(slots)) + 1
    places, is_event = occasions.clip(-1, span), np.zeros(len(place), dtype=bool)
    for _ in range(2):  # the second time, the level is known without the events
        left, trust, _ = departures(panel, values, weights, scale, is_event)
        totals = np.bincount(place, trust)
        shared = np.bincount(place, trust * left) / np.where(totals > 0, totals, np.nan)
        if not is_event.any():
            shared[totals > 0] -= median_filter(shared[totals > 0], _window(panel.calendar), mode="mirror")
        effects = _chosen(np.append(shared, np.nan), events, places, bars)[events]
        if not (is_event := np.isin(place, places[effects != 0])).any():
            break
    kept, position = np.unique(occasions[effects != 0] + slots.min(), return_inverse=True)
    least = LEAST_FACTOR - 1 if scale == "ratio" else None
    found = Holidays(kept, 1.0 * np.bincount(position, effects[effects != 0]), np.ones((1, 1)), least)
    return with_strengths(found, panel, values, weights, scale)


def with_strengths(known: Holidays, panel: Panel, values: Floats, weights: Floats, scale: Scale) -> Holidays:
    """The same effects, for the series of `panel`."""
    own = replace(known, table=np.ones((1, 1)), least=None).at(panel.calendar, panel.series, panel.period)
    if not own.any():
        return replace(known, table=np.full((len(panel.tasks), 1), 1.0 * (scale != "plain")))
    is_event = (own != 0) & (
        np.count_nonzero(own) < len(own) / 2
    )  # or too few periods are left for the level
    left, trust, unit = departures(panel, values, weights, scale, is_event)
    own = own - _level(panel, own, weights, is_event)
    agreement, power = (np.bincount(panel.series, trust * own * each) for each in (left, own))
    # What the series' strengths differ by, beyond their noise, says how far each may leave the panel's.
    excess = float(np.sum((agreement - power) ** 2 - power) / (power @ power + 1e-300))
    strengths = 1 + (agreement - power) / (power + 1 / max(excess, 1e-9))
    return replace(known, table=(strengths * unit)[:, None])


def _window(calendar: Calendar) -> int:
    """The days or periods around an event that show the level."""
    return 29 if calendar.is_daily else MONTHS_AROUND if calendar.unit == "month" else 9


def _level(panel: Panel, values: Floats, weights: Floats, is_event: Mask) -> Floats:
    length = round(_window(panel.calendar) / (panel.calendar.step if panel.calendar.is_daily else 1))
    return panel.moving_mean(values, weights * np.where(is_event, 1e-3, 1), length)


def departures(
    panel: Panel, values: Floats, weights: Floats, scale: Scale, is_event: Mask
) -> tuple[Floats, Floats, Floats]:
    """(C,) from the level, in units that suit all series; their precisions; and (S,) those units."""
    level = _level(panel, values, weights, is_event)
    left = values - level
    if scale == "ratio":
        left = np.divide(left, level, out=np.zeros(len(left)), where=level > 0)
    noise = panel.variances(left**2, weights)
    unit = np.sqrt(noise) if scale == "plain" else np.ones(len(noise))
    precision = unit**2 / (noise + np.median(noise) * (scale != "plain"))
    return left / unit[panel.series], weights * precision[panel.series], unit


def _chosen(shared: Floats, events: Ints, places: Ints, bars: Floats) -> Floats:
    """(events,) effects. Of the events that stand out, the one that explains most of `shared` goes first."""
    is_seen = ~np.isnan(shared[places])
    events, places = events[is_seen], places[is_seen]
    noise = 1.48 * np.nanmedian(np.abs(shared)) + 1e-9 * np.nanmax(np.abs(shared)) + 1e-300
    counts, effects = np.bincount(events, minlength=len(bars)), np.zeros(len(bars))
    for _ in range(MOST_EVENTS):
        sums, squares = (np.bincount(events, shared[places] ** power, len(bars)) for power in (1, 2))
        explained = sums**2 / np.maximum(counts, 1)
        # An event that nobody named must be about as large every time.
        recurs = (bars == NAMED) | (explained * (counts - 1) > 6 * (squares - explained)) & (counts > 1)
        gains = (np.sqrt(explained) / noise - bars) * recurs * (effects == 0)
        if gains[best := int(gains.round(9).argmax())] <= 0:
            break
        effects[best] = sums[best] / counts[best] * (1 - noise**2 / explained[best])
        shared[places[events == best]] -= effects[best]
    return effects


@lru_cache(maxsize=4)
def _events(
    calendar: Calendar, first: int, last_year: int, named: HolidayDates, searches: bool
) -> tuple[Ints, Ints, Floats]:
    """The event and the day or period, from the `first`, of each occasion; and the bar for each event.

    Years count from 1970. The history often fits several rules alike, and then the earlier one wins.
    """
    rules = [np.array(dates) + shift for shift in AROUND for dates in named]
    count = len(rules)
    if searches:
        start = first if calendar.is_daily else calendar.times(np.array([first]))[0]
        days = np.arange(int(start) - 70, int((last_year + 1) * YEAR))
        (months, day), weekday = months_and_days(1.0 * days), days % 7  # 0 is a Thursday
        years = range(1970 + months[0] // 12, min(1971 + months[-1] // 12, 10_000))
        easters = np.array([(easter(year) - date(1970, 1, 1)).days for year in years])
        month, is_last = months % 12, months_and_days(days + 7.0)[0] > months
        thanksgivings = days[(month == 10) & (weekday == 0) & (day // 7 == 3)]
        rules += _grouped(days, 31 * month + day)
        rules += [*(easters + FROM_EASTER[:, None]), *(thanksgivings + AROUND[:, None])]
        rules += _grouped(days[is_last], (7 * month + weekday)[is_last])
        rules += _grouped(days[day < 28], (28 * month + day // 7 * 7 + weekday)[day < 28])
    events, days = np.repeat(np.arange(len(rules)), list(map(len, rules))), np.concatenate(rules)
    occasions = days if calendar.is_daily else calendar.periods(1.0 * days)
    return events, occasions - first, np.where(np.arange(len(rules)) < count, NAMED, SEARCHED)


def _grouped(days: Ints, codes: Ints) -> list[Ints]:
    order = np.argsort(codes, kind="stable")
    return np.split(days[order], np.flatnonzero(np.diff(codes[order])) + 1)
