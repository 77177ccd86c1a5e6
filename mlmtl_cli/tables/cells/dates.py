"""Dates and times in their usual spellings, as days since 1970."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlmtl_cli.core.arrays import Floats, Mask
from mlmtl_cli.tables.cells.column import MISSING_WORDS, Column, Parsed, among, floats, groups_of, matches

DAY_FIRST, MONTH_FIRST = "day first", "month first"

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_OF = {name: month for month, full in enumerate(_MONTHS, 1) for name in (full, full[:3])} | {"sept": 9}
_FIX = "Write dates as YYYY-MM-DD."
_PAST_12 = r"(1[3-9]|2\d|3[01])"
_SERIAL_OF_1970 = 25569
_RESPELLINGS = (
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3"),
    (r"^(\d\d?)([a-z]{3})(\d{4})$", r"\1 \2 \3"),
    (r"^(q[1-4])[-/ ]?(\d{4})$", r"\2\1"),
)
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/., 年]+)"
    r"(?P<second>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/., 月]+(?P<third>\d{1,4})日?)?"
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second_of_minute>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>am|pm)? ?(?:z|utc|gmt)?(?:(?P<east>[+-])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)


def parse_dates(column: Column, style: str = "") -> Parsed:
    """Read dates; `style` is the order of day and month that serves where no cell shows it."""
    if pa.types.is_timestamp(column.cells.type) or pa.types.is_date(column.cells.type):
        moments = column.cells.to_numpy(zero_copy_only=False)
        return Parsed((moments - np.datetime64(0, "D")) / np.timedelta64(1, "D"))
    position = column.distinct[1]
    text = column.plain
    for pattern, replacement in _RESPELLINGS:
        text = pc.replace_substring_regex(text, pattern, replacement)
    _, part = groups_of(text, _DATE)
    first, second, third = (_digits(part[name]) for name in ("first", "second", "third"))
    named_first, named_second = _month(part["first"]), _month(part["second"])
    year_first, no_day = matches(part["first"], r"^\d{4}$"), among(part["third"], ("",))
    year = np.where(matches(part["third"], r"^(\d\d|\d{4})$"), third, np.nan)
    year = np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)

    # Forms that can be read in one way only; a month alone stands for its first day.
    month_alone = (
        no_day & ~among(part["mark"], (".", ",", " ")) & matches(text, r"^\d{4}.\d\d$|^\d\d?.\d{4}$")
    )
    month_alone |= no_day & (named_first > 0)
    days = np.select(
        [
            month_alone & year_first,
            month_alone & (second >= 1000),
            year_first,
            named_first > 0,
            named_second > 0,
        ],
        [
            _days(first, second, 1),
            _days(second, np.fmax(first, named_first), 1),
            _days(first, np.fmax(second, named_second), third),
            _days(year, named_first, second),
            _days(year, named_second, first),
        ],
        np.nan,
    )
    either = {DAY_FIRST: _days(year, second, first), MONTH_FIRST: _days(year, first, second)}
    day_first, month_first = either.values()
    shown = {
        DAY_FIRST: np.isnan(month_first) & ~np.isnan(day_first),
        MONTH_FIRST: np.isnan(day_first) & ~np.isnan(month_first),
    }
    shown = {order: cells[position] for order, cells in shown.items() if cells[position].any()}
    if len(shown) == 2:
        early, late = sorted(int(cells.argmax()) for cells in shown.values())
        raise column.error(
            late,
            f"with day and month in the other order than at {column.place(early)}. {_FIX}",
        )
    dotted = matches(part["mark"], r"^\.") & ~np.isnan(day_first)  # nobody writes month.day.year
    doubtful: Mask = (np.abs(day_first - month_first) > 0)[position]
    if shown or dotted.any():
        style = next(iter(shown), DAY_FIRST)
    elif column.day_order is not None and doubtful.any():
        style = column.day_order(column.name) or style
    if not style and doubtful.any():
        raise column.error(
            doubtful.argmax(),
            f"and no cell shows whether the day or the month comes first. {_FIX}",
        )
    days = np.where(np.isnan(days), either[style or DAY_FIRST], days) + _time_of_day(part)
    if np.isnan(days).any():
        days = np.where(np.isnan(days), np.fmax(_counted_days(text), _period_starts(text)), days)
    stray = (np.isnan(days) & ~among(text, MISSING_WORDS))[position]
    return Parsed(days[position], stray if stray.any() else None, style)


def shown_order(column: Column) -> str:
    """The order of day and month that some cell leaves no doubt of, or ""."""
    forms = {DAY_FIRST: rf"^{_PAST_12}[-/ ]\d\d?[-/ ]\d", MONTH_FIRST: rf"^\d\d?[-/ ]{_PAST_12}[-/ ]\d"}
    return next((order for order, form in forms.items() if matches(column.plain, form).any()), "")


def _counted_days(text: pa.Array) -> Floats:
    """Spreadsheet serial numbers and Unix times, told apart by their number of digits."""
    count = floats(text, matches(text, r"^(\d{5}|\d{9,10}|\d{12,13})(\.\d+)?$"))
    return np.select([count < 1e5, count < 1e10], [count - _SERIAL_OF_1970, count / 86400], count / 86400e3)


def _period_starts(text: pa.Array) -> Floats:
    """The first day of quarters and ISO weeks."""
    _, part = groups_of(text, r"^(?P<year>\d{4})[-/ ]?(?:q(?P<quarter>[1-4])|w(?P<week>[0-4]?\d|5[0-3]))$")
    year, quarter, week = (_digits(part[name]) for name in ("year", "quarter", "week"))
    in_first_week = _days(year, np.ones(len(year)), 4)
    first_monday = in_first_week - (in_first_week + 3) % 7  # 1970 began on a Thursday
    return np.fmax(_days(year, 3 * quarter - 2, 1), first_monday + 7 * (week - 1))


def _digits(text: pa.Array) -> Floats:
    return floats(text, matches(text, r"^\d"))


def _month(text: pa.Array) -> Floats:
    found = pc.index_in(text, pa.array(_MONTH_OF, text.type))
    return floats(pa.array(_MONTH_OF.values()).take(found))


def _days(year: Floats, month: Floats, day: Floats | int) -> Floats:
    """Days since 1970, or NaN where there is no such date."""
    valid = (year >= 1000) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    start, end = (edge.astype("datetime64[D]").astype(np.int64) for edge in (months, months + 1))
    return np.where(valid & (day <= end - start), start + day - 1, np.nan)


def _time_of_day(part: dict[str, pa.Array]) -> Floats:
    """The share of a day, in UTC if a zone is given; NaN where there is no such time."""
    hour, minute, second, zone_hour, zone_minute = (
        np.nan_to_num(_digits(part[name]))
        for name in ("hour", "minute", "second_of_minute", "zone_hour", "zone_minute")
    )
    valid = (hour <= 24) & (minute < 60) & (second < 61)
    hour = np.where(among(part["half"], ("",)), hour, hour % 12 + 12 * among(part["half"], ("pm",)))
    zone = (zone_hour * 60 + zone_minute) * np.where(among(part["east"], ("-",)), -1, 1)
    return np.where(valid, ((hour * 60 + minute - zone) * 60 + second) / 86400, np.nan)
