"""Dates and times in their usual spellings, as days since 1970."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlmtl_cli.core.arrays import Floats, Mask
from mlmtl_cli.tables.cells.column import Column, Parsed, among, floats, groups_of, is_missing, matches
from mlmtl_cli.tables.cells.zones import offsets_in

DAY_FIRST, MONTH_FIRST, SHORT_YEARS = "day first", "month first", "years in two digits"
# Periods that may be other things, and so are dates only under their own style: each one's form and meaning.
NUMBERED_PERIODS = {
    "YYYYMM": (r"^((?:1[89]|20)\d\d)(0[1-9]|1[0-2])(?:\.0+)?$", r"\1m\2"),
    "YYYYWW": (r"^((?:19|20)\d\d)(0[1-9]|[1-4]\d|5[0-3])(?:\.0+)?$", r"\1w\2"),
    "YYYYQ": (r"^((?:19|20)\d\d)([1-4])(?:\.0+)?$", r"\1q\2"),
    "YYYY.Q": (r"^((?:19|20)\d\d)[.:]([1-4])$", r"\1q\2"),
    "YYYY.MM": (r"^((?:1[89]|20)\d\d)[-/_.:](0[1-9]|1[0-2])$", r"\1m\2"),
    "MM.YYYY": (r"^(0?[1-9]|1[0-2])\.((?:19|20)\d\d)$", r"\2m\1"),
    "MM/YY": (r"^(0?[1-9]|1[0-2])[-/](\d\d)$", r"m\1/\2"),
    "YYYY-WW": (r"^((?:19|20)\d\d)[-/_.](0?[1-9]|[1-4]\d|5[0-3])$", r"\1w\2"),
}

_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_OF = {name: month for month, full in enumerate(_MONTHS, 1) for name in (full, full[:3])} | {"sept": 9}
_FIX = "Write dates as YYYY-MM-DD."
_MONTH_COLUMN, _WEEK_NAME = re.compile("month|quarter", re.I), re.compile("week|wk|ww", re.I)
_PAST_12 = r"(1[3-9]|2\d|3[01])"
_PAST_13 = r"^\d{4}\D?(1[4-9]|[2-5]\d)"
_SERIAL_OF_1970 = 25569
_RESPELLINGS = (
    (r"^((?:19|20)\d\d)(\d\d)(\d\d)$", r"\1-\2-\3"),
    (r"^(\d\d?)([a-z]{3})(\d{4}|\d\d)(?::(\d\d:.*))?$", r"\1 \2 \3 \4"),  # SAS and Stata
    (r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$| $", r"\1"),  # a span stands for its first day
)
_GAP = r"[-/.,:_' ]*"
_YEAR, _SHORT_YEAR = r"(?P<year>[12]\d{3})", r"(?P<year>\d\d)"
_MONTH_NAME = r"(?P<unit>[a-z]{3,9})"
_UNITS = {  # the months in each; statistical offices use the initials of their own languages
    **dict.fromkeys(("m", "mm", "month", "_"), 1),
    **dict.fromkeys(("q", "qtr", "quarter", "k", "t"), 3),
    **dict.fromkeys(("h", "s"), 6),
}
_WEEKS = "w", "wk", "week", "cw", "kw"
_COUNTED = rf"(?P<unit>{'|'.join([*_UNITS, *_WEEKS])}){_GAP}(?P<count>\d\d?)"
_PERIODS = (
    rf"^{_YEAR}{_GAP}{_COUNTED}(?:-(?P<weekday>[1-7]))?$",
    rf"^{_COUNTED}{_GAP}{_YEAR}$",
    rf"^{_YEAR}{_GAP}{_MONTH_NAME}$",
    rf"^{_MONTH_NAME}{_GAP}{_YEAR}$",
    rf"^(?P<count>[1-4])(?:st|nd|rd|th)?{_GAP}(?P<unit>q|qtr|quarter){_GAP}{_YEAR}$",
    rf"^(?P<unit>[qm])(?P<count>\d\d?)[-/' ]+{_SHORT_YEAR}$",
)
_SHORT_MONTHS = rf"^{_MONTH_NAME}{_GAP}{_SHORT_YEAR}$", rf"^{_SHORT_YEAR}{_GAP}{_MONTH_NAME}$"
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/., 年]+)"
    r"(?P<second>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/., 月]+(?P<third>\d{1,4})日?)?"
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second_of_minute>\d\d(?:\.\d+)?))?"
    r" ?(?P<half>am|pm)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<east>[+-])(?P<zone_hour>\d\d?):?(?P<zone_minute>\d\d)?)?)?$"
)


def parse_dates(column: Column, style: str = "") -> Parsed:
    """Read dates, in UTC if they have a zone; `style` settles what no cell shows, such as the order."""
    if pa.types.is_timestamp(column.cells.type) or pa.types.is_date(column.cells.type):
        days = (column.cells.to_numpy(zero_copy_only=False) - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        if column.missing:
            days = np.where(is_missing(column.plain)[column.distinct[1]], np.nan, days)
        if zone := getattr(column.cells.type, "tz", None):
            return Parsed(days, offsets=offsets_in(zone, days), zone=zone)
        return Parsed(days, **column.notation or {})
    parsed = column.parsed.get(("dates", style)) or _spelled_dates(column, style)
    column.parsed["dates", parsed.style] = parsed  # training reads it again, with what it has shown
    return parsed


def _spelled_dates(column: Column, style: str) -> Parsed:
    position = column.distinct[1]
    text = _as_written(column, style)
    for pattern, replacement in (*_RESPELLINGS, *filter(None, [NUMBERED_PERIODS.get(style)])):
        text = pc.replace_substring_regex(text, pattern, replacement)
    _, part = groups_of(text, _DATE)
    first, second, third = (_digits(part[name]) for name in ("first", "second", "third"))
    named_first, named_second = _month(part["first"]), _month(part["second"])
    year_first, no_day = matches(part["first"], r"^\d{4}$"), among(part["third"], ("",))
    year = _full_year(np.where(matches(part["third"], r"^(\d\d|\d{4})$"), third, np.nan))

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
    if style not in either and doubtful.any() and not (style := _order_of_month_starts(column.name, either)):
        raise column.error(
            doubtful.argmax(),
            f"and no cell shows whether the day or the month comes first. {_FIX}",
        )
    ahead = _minutes_ahead(part)
    days = np.where(np.isnan(days), either.get(style, day_first), days) + _time_of_day(part, ahead)
    blank = is_missing(text)
    if (np.isnan(days) & ~blank).any():
        short = _period_starts(text, _SHORT_MONTHS)
        if not np.isnan(short).all() and (style == SHORT_YEARS or not _like_days_of_one_year(short)):
            days, style = np.fmax(days, short), SHORT_YEARS
        if (matches(text, r"^[12]\d{3}$") | blank).all():
            days = _days(_digits(text), np.ones(len(text)), 1)
        days = np.where(np.isnan(days), np.fmax(_counted_days(text), _period_starts(text, _PERIODS)), days)
    stray = (np.isnan(days) & ~blank)[position]
    offsets = None if np.isnan(ahead).all() else ahead[position] / 1440
    return Parsed(days[position], stray if stray.any() else None, style, offsets=offsets)


def numbered_periods(column: Column) -> Parsed | None:
    """The column as periods such as 201901, if one style suits all its cells."""
    is_weekly = _WEEK_NAME.search(column.name) is not None
    for style in sorted(NUMBERED_PERIODS, key=lambda style: not (is_weekly and "WW" in style)):
        text = _as_written(column, style)
        if (
            "WW" in style
            and not is_weekly
            and (_MONTH_COLUMN.search(column.name) or not matches(text, _PAST_13).any())
        ):
            continue  # a thirteenth period, or a slip, does not make weeks of months
        if (found := matches(text, NUMBERED_PERIODS[style][0])).any() and (found | is_missing(text)).all():
            periods = parse_dates(column, style)
            return None if style == "MM/YY" and _like_days_of_one_year(periods.values) else periods
    return None


def spans_two_years(column: Column) -> bool:
    """Whether the cells are fiscal or school years, such as 2010-11 and 2011-12, which are no months."""
    found, part = groups_of(column.plain, r"^(?P<first>\d{4})[-/](?P<second>\d\d)$")
    follows = (_digits(part["first"]) + 1) % 100 == _digits(part["second"])
    return bool(found.sum() > 1 and (follows | is_missing(column.plain)).all())


def _as_written(column: Column, style: str) -> pa.Array:
    """The plain cells, with the last zero that 2019.10 and 1.2020 lose when they are stored as numbers."""
    lost = {"YYYY.MM": r"^(\d{4}\.1)$", "MM.YYYY": r"^(\d\d?\.\d{3})$"}.get(style)
    return pc.replace_substring_regex(column.plain, lost, r"\10") if lost else column.plain


def _order_of_month_starts(name: str, either: dict[str, Floats]) -> str:
    """The order under which every date is a month's first, unless they may well be a few days of January."""
    for order, days in either.items():
        dates = np.unique(days[~np.isnan(days)]).astype("datetime64[D]")
        if (dates == dates.astype("datetime64[M]")).all():
            years = np.unique(dates.astype("datetime64[Y]"))
            if len(years) > 1 or len(dates) == 12 or (len(dates) > 1 and _MONTH_COLUMN.search(name)):
                return order
    return ""


def _like_days_of_one_year(month_starts: Floats) -> bool:
    """Whether cells such as Jan-19 lie closer together as days without a year than they do as months."""
    months = month_starts[~np.isnan(month_starts)].astype("datetime64[D]").astype("datetime64[M]").astype(int)
    day = (1970 + months // 12) % 100
    return bool(day.min() >= 1 and day.max() <= 31 and np.ptp(months % 12 * 30 + day) < np.ptp(months))


def shown_order(column: Column) -> str:
    """The order of day and month that some cell leaves no doubt of, or ""."""
    forms = {DAY_FIRST: rf"^{_PAST_12}[-/ ]\d\d?[-/ ]\d", MONTH_FIRST: rf"^\d\d?[-/ ]{_PAST_12}[-/ ]\d"}
    return next((order for order, form in forms.items() if matches(column.plain, form).any()), "")


def _counted_days(text: pa.Array) -> Floats:
    """Spreadsheet serial numbers and Unix times, told apart by their number of digits."""
    count = floats(text, matches(text, r"^(\d{5}|\d{9,10}|\d{12,13})(\.\d+)?$"))
    return np.select([count < 1e5, count < 1e10], [count - _SERIAL_OF_1970, count / 86400], count / 86400e3)


def _period_starts(text: pa.Array, forms: tuple[str, ...]) -> Floats:
    """The first day of half-years, quarters, months and ISO weeks."""
    days = np.full(len(text), np.nan)
    for form in forms:
        found, part = groups_of(text, form)
        if not found.any():
            continue
        year, unit = _full_year(_digits(part["year"])), part["unit"]
        count, weekday = (_digits(part.get(name, unit)) for name in ("count", "weekday"))
        month = np.fmax(_month(unit), (count - 1) * _looked_up(unit, _UNITS) + 1)
        in_first_week = _days(year, np.ones(len(year)), 4)
        first_monday = in_first_week - (in_first_week + 3) % 7  # 1970 began on a Thursday
        weeks = np.where(among(unit, _WEEKS) & (count <= 53), count - 1, np.nan)
        in_week = first_monday + 7 * weeks + np.nan_to_num(weekday - 1)
        days = np.fmax(days, np.fmax(_days(year, month, 1), in_week))
    return days


def _full_year(year: Floats) -> Floats:
    return np.where(year < 100, year + np.where(year < 69, 2000, 1900), year)


def _digits(text: pa.Array) -> Floats:
    return floats(text, matches(text, r"^\d"))


def _month(text: pa.Array) -> Floats:
    return _looked_up(text, _MONTH_OF)


def _looked_up(text: pa.Array, numbers: dict[str, int]) -> Floats:
    return floats(pa.array(numbers.values()).take(pc.index_in(text, pa.array(numbers, text.type))))


def _days(year: Floats, month: Floats, day: Floats | int) -> Floats:
    """Days since 1970, or NaN where there is no such date."""
    valid = (year >= 1000) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    start, end = (edge.astype("datetime64[D]").astype(np.int64) for edge in (months, months + 1))
    return np.where(valid & (day <= end - start), start + day - 1, np.nan)


def _minutes_ahead(part: dict[str, pa.Array]) -> Floats:
    """Of UTC; NaN where no zone is given."""
    minutes = _digits(part["zone_hour"]) * 60 + np.nan_to_num(_digits(part["zone_minute"]))
    minutes = np.where(among(part["utc"], ("",)), minutes, np.nan_to_num(minutes))
    return minutes * np.where(among(part["east"], ("-",)), -1, 1)


def _time_of_day(part: dict[str, pa.Array], ahead: Floats | float = 0.0) -> Floats:
    """The share of a day, less the minutes `ahead`; NaN where there is no such time."""
    hour, minute, second = (
        np.nan_to_num(_digits(part[name])) for name in ("hour", "minute", "second_of_minute")
    )
    valid = (hour <= 24) & (minute < 60) & (second < 61)
    hour = np.where(among(part["half"], ("",)), hour, hour % 12 + 12 * among(part["half"], ("pm",)))
    return np.where(valid, ((hour * 60 + minute - np.nan_to_num(ahead)) * 60 + second) / 86400, np.nan)
