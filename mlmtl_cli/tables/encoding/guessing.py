"""What kind of column this is: numbers, booleans, dates, labels or words."""

import re

import numpy as np
import pyarrow as pa

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.tables.cells.column import MISSING_WORDS, Column, Parsed, among, matches
from mlmtl_cli.tables.cells.dates import numbered_periods, parse_dates, spans_two_years
from mlmtl_cli.tables.cells.numbers import (
    FALSE_WORDS,
    SECONDS,
    TIME_OF_DAY,
    TRUE_WORDS,
    look_like_numbers,
    parse_numbers,
)
from mlmtl_cli.tables.encoding.readings import Kind
from mlmtl_cli.tables.roles import named_like_id

FEW_LABELS = 20
_DATE_NAME = re.compile(r"(?i:(^|[\W_])date($|[\W_]))|[a-z]Date$")
_PERIOD_NAME = re.compile(r"date|month|week|quarter|period|yyyy|^y(ea)?r?_?m", re.IGNORECASE)
_OPEN_CLASS = r"^(\d+ ?\+|([<>]=?|[≤≥]) ?\d+|\d+ (or|and) \w+|(over|under|more than|less than) \d+)$"
_LIKE_ID = r"^(\d+[a-z]|[a-z]\d+|\d+ ?\+|\d+ (or|and) (more|over|older))$"  # or a top class, such as 90+
_POSTAL_CODE = r"^([a-z]{1,2}[ -]?\d[a-z\d -]{2,6}|\d{2,5}[ -](\d{2,4}|[a-z]{2}))$"


def guess_values(column: Column, *, is_time: bool = False) -> tuple[Kind, Parsed] | None:
    """The column as numbers, booleans or dates, if most of its cells are; strays are left to the caller."""
    kind = column.cells.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date", parse_dates(column)
    numbers = parse_numbers(column)
    if numbers.stray is None:
        if (
            not column.is_number
            and np.isnan(numbers.values).all()
            and not among(column.plain, MISSING_WORDS).all()
        ):
            return None  # labels such as * and **, which among numbers would mark a missing one
        dates = _numbered_dates(column, numbers.values, is_time)
        return ("date", dates) if dates and dates.stray is None else ("number", numbers)
    if (clock := matches(column.plain, TIME_OF_DAY)).any() and (is_time or clock.sum() > FEW_LABELS):
        times = parse_numbers(column, unit=SECONDS)  # a few, such as shifts or the ratio 1:10, are labels
        if _mostly_read(column, times):
            return "number", times._replace(style="time of day")
    if spans_two_years(column):
        return None
    if (is_time or _PERIOD_NAME.search(column.name)) and (periods := numbered_periods(column)):
        needs_no_style = periods.style == "YYYY.MM" and matches(column.plain, r"^\d{4}[-/]").any()
        return "date", periods._replace(style="") if needs_no_style else periods
    if among(column.plain, TRUE_WORDS + FALSE_WORDS).any():
        booleans = parse_numbers(column, booleans=True)
        if booleans.stray is None and set(np.unique(booleans.values[~np.isnan(booleans.values)])) == {0, 1}:
            return "boolean", booleans
    if _mostly_read(column, numbers):
        return "number", numbers
    if matches(column.plain, r"\d[-/., 年].*\d|\d{4}|[a-z]{3}\W*\d\d|\d\W*[a-z]{3}|q\d").any():
        dates = parse_dates(column)
        if _mostly_read(column, dates):
            return "date", dates
    return None


def guess_feature(
    column: Column, *, alone_in_view: bool = False, is_time: bool = False
) -> tuple[Kind, Parsed] | None:
    """Like `guess_values`, but ids, codes such as 00501, and pandas categories are labels."""
    if pa.types.is_dictionary(column.cells.type) and not is_time:
        return None
    guess = guess_values(column, is_time=is_time)
    if guess is None or guess[0] != "number":
        return guess
    if guess[1].stray is not None and _has_real_label(column, guess[1]):
        return None
    may_be_id = named_like_id(column.name) or (alone_in_view and guess[1].stray is None)
    if not (may_be_id or column.is_text) or not _whole(guess[1].values):
        return guess
    return None if may_be_id or matches(column.distinct[0], r"^0\d\d+$").any() else guess


def holds_words(column: Column) -> bool:
    """Whether a view's text column is free text or tags, not ids."""
    text = column.distinct[0]
    return not named_like_id(column.name) and 5 * matches(text, r"[^\s,;|][\s,;|]+[^\s,;|]").sum() > len(text)


def _has_real_label(column: Column, parsed: Parsed) -> bool:
    """Whether the words among these numbers are labels like them, as in K, 1, 2, 3, and are no slips."""
    assert parsed.stray is not None
    position = column.distinct[1]
    numbers, words = (
        np.bincount(position[cells], minlength=len(column.plain))
        for cells in (~np.isnan(parsed.values), parsed.stray)
    )
    spelled, counts = column.plain.filter(words > 0), numbers[numbers > 0]
    if look_like_numbers(spelled).all():  # in a second unit
        return False
    recurs = words.max() >= min(max(2, np.median(counts) / 3), max(5, len(position) / 100))
    if len(counts) <= FEW_LABELS and counts.mean() >= 2:
        return bool(recurs or (matches(spelled, _OPEN_CLASS).all() and _whole(parsed.values)))
    if recurs and counts.mean() >= 2 and _whole(parsed.values) and matches(spelled, _LIKE_ID).all():
        return True
    are_codes = matches(column.plain.filter(numbers > 0), r"^\d{4,6}( ?[a-z]{2})?$").all()
    return bool(are_codes and matches(spelled, _POSTAL_CODE).all() and (recurs or len(spelled) > 2))


def _mostly_read(column: Column, parsed: Parsed) -> bool:
    """Whether the unread cells are slips among values, and not the labels of a column of text or codes."""
    if parsed.stray is None:
        return True
    read, position = ~np.isnan(parsed.values), column.distinct[1]
    values, words = (int(np.count_nonzero(np.bincount(position[cells]))) for cells in (read, parsed.stray))
    if words > max(FEW_LABELS, values / 10) and _whole(parsed.values):
        return False
    return bool(read.sum() >= parsed.stray.sum() or values > max(FEW_LABELS, words))


def _whole(values: Floats) -> bool:
    return not (np.floor(values) < values).any()


def _numbered_dates(column: Column, values: Floats, is_time: bool) -> Parsed | None:
    """Numbers such as 20240131 and 202401 as dates, where the column's role or name says that they are."""

    def within(low: float, high: float) -> bool:
        return not ((values < low) | (values > high)).any()

    named_date = _DATE_NAME.search(column.name)
    if (
        (is_time or _PERIOD_NAME.search(column.name))
        and (within(1800, 21e4) or (within(1, 13) and not _whole(values)))
        and (periods := numbered_periods(column))
    ):
        return periods
    is_serial = named_date and within(2e4, 6e4)  # a spreadsheet's days of 1954 to 2064
    return parse_dates(column) if is_serial or ((is_time or named_date) and within(19e6, 21e6)) else None
