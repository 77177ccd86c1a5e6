"""What kind of column this is, and its cells read as that kind."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.tables.cells.column import Column, Parsed, matches
from mlmtl_cli.tables.cells.dates import numbered_style, parse_dates
from mlmtl_cli.tables.cells.numbers import parse_numbers
from mlmtl_cli.tables.roles import named_like_id

Kind = Literal["number", "boolean", "date", "labels", "words"]

MAX_MAGNITUDE = 1e100  # squares and their sums must stay finite
FEW_LABELS = 20
_DATE_NAME = re.compile(r"(?i:(^|[\W_])date($|[\W_]))|[a-z]Date$")
_PERIOD_NAME = re.compile(r"date|month|week|quarter|period|yyyy|^y(ea)?r?_?m", re.IGNORECASE)
CORRECT_IT = "Correct the cell or leave it empty."


@dataclass(frozen=True)
class Reading:
    """How a column is read, and what settles its doubtful cells in later tables."""

    name: str
    kind: Kind
    style: str = ""  # as in Parsed
    unit: str = ""

    def read(self, column: Column, fix: str = CORRECT_IT) -> tuple[Floats, "Reading"]:
        """The column's numbers (NaN if missing), and this reading with the style that they showed."""
        if self.kind == "date":
            return self.accept(column, parse_dates(column, self.style), fix)
        parsed = parse_numbers(column, self.style, self.unit, booleans=self.kind == "boolean")
        return self.accept(column, parsed, fix)

    def accept(self, column: Column, parsed: Parsed, fix: str) -> tuple[Floats, "Reading"]:
        if parsed.stray is not None:
            wanted = {"date": "a date", "boolean": "true or false"}.get(self.kind, "a number")
            unit = f" in {parsed.unit}" if parsed.unit else ""
            raise column.error(parsed.stray.argmax(), f"not {wanted}{unit}. {fix}")
        values = parsed.values
        with np.errstate(over="ignore"):
            in_range = values @ values < MAX_MAGNITUDE**2  # one fast pass clears the usual column
        if not in_range and (huge := np.abs(values) > MAX_MAGNITUDE).any():
            raise column.error(huge.argmax(), f"not a finite number within ±{MAX_MAGNITUDE:g}. {CORRECT_IT}")
        return values, replace(self, style=parsed.style or self.style, unit=parsed.unit or self.unit)


def guess_values(column: Column, *, is_time: bool = False) -> tuple[Kind, Parsed] | None:
    """The column as numbers, booleans or dates, if most of its cells are; strays are left to the caller."""
    kind = column.cells.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date", parse_dates(column)
    numbers = parse_numbers(column)
    if numbers.stray is None:
        dates = _numbered_dates(column, numbers.values, is_time)
        return ("date", dates) if dates and dates.stray is None else ("number", numbers)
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
    if pa.types.is_dictionary(column.cells.type):
        return None
    guess = guess_values(column, is_time=is_time)
    if guess is None or guess[0] != "number":
        return guess
    may_be_id = named_like_id(column.name) or (alone_in_view and guess[1].stray is None)
    if not (may_be_id or column.is_text) or not _whole(guess[1].values):
        return guess
    return None if may_be_id or matches(column.distinct[0], r"^0\d\d+$").any() else guess


def holds_words(column: Column) -> bool:
    """Whether a view's text column is free text or tags, not ids."""
    text = column.distinct[0]
    return not named_like_id(column.name) and 5 * matches(text, r"[^\s,;|][\s,;|]+[^\s,;|]").sum() > len(text)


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
        and within(19e3, 21e4)
        and (style := numbered_style(column))
    ):
        return parse_dates(column, style)
    is_serial = named_date and within(2e4, 6e4)  # a spreadsheet's days of 1954 to 2064
    return parse_dates(column) if is_serial or ((is_time or named_date) and within(19e6, 21e6)) else None
