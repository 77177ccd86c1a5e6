"""What kind of column this is, and its cells read as that kind."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from mlmtl_cli.arrays import Floats
from mlmtl_cli.data.cell_dates import parse_dates
from mlmtl_cli.data.cell_numbers import parse_numbers
from mlmtl_cli.data.cells import Column, Parsed, matches
from mlmtl_cli.data.columns import named_like_id

Kind = Literal["number", "boolean", "date", "labels", "words"]

MAX_MAGNITUDE = 1e100  # squares and their sums must stay finite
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
            raise column.error(
                huge.argmax(), f"not a finite number below {MAX_MAGNITUDE:g} (inf is none). {CORRECT_IT}"
            )
        return values, replace(self, style=parsed.style or self.style, unit=parsed.unit or self.unit)


def guess_values(column: Column) -> tuple[Kind, Parsed] | None:
    """The column as numbers, booleans or dates, if most of its cells are; strays are left to the caller."""
    kind = column.cells.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return "date", parse_dates(column)
    numbers = parse_numbers(column)
    if numbers.stray is None:
        if re.search(r"date|day", column.name, re.IGNORECASE) and _all_between(numbers.values, 19e6, 21e6):
            dates = parse_dates(column)  # such as 20240131
            return ("date", dates) if dates.stray is None else ("number", numbers)
        return "number", numbers
    booleans = parse_numbers(column, booleans=True)
    if booleans.stray is None and set(np.unique(booleans.values[~np.isnan(booleans.values)])) == {0, 1}:
        return "boolean", booleans
    if _mostly_read(numbers):
        return "number", numbers
    if (
        matches(column.plain, r"\d[-/., 年].*\d|[a-z]{3}.*\d\d")[column.distinct[1]].sum() * 2
        > numbers.stray.sum()
    ):
        dates = parse_dates(column)
        if _mostly_read(dates):
            return "date", dates
    return None


def guess_feature(column: Column, *, alone_in_view: bool = False) -> tuple[Kind, Parsed] | None:
    """Like `guess_values`, but ids and pandas categories are labels."""
    if pa.types.is_dictionary(column.cells.type):
        return None
    is_id = named_like_id(column.name)
    guess = guess_values(column)
    if guess is not None and guess[0] == "number" and (is_id or alone_in_view):
        values, stray = guess[1].values, guess[1].stray
        if not (np.abs(values - np.round(values)) > 0).any() and (is_id or stray is None):
            return None
    return guess


def holds_words(column: Column) -> bool:
    """Whether a view's text column is free text or tags, not ids."""
    text = column.distinct[0]
    return not named_like_id(column.name) and 5 * matches(text, r"[^\s,;|][\s,;|]+[^\s,;|]").sum() > len(text)


def _mostly_read(parsed: Parsed) -> bool:
    return parsed.stray is None or bool(np.count_nonzero(~np.isnan(parsed.values)) >= parsed.stray.sum())


def _all_between(values: Floats, low: float, high: float) -> bool:
    return not ((values < low) | (values > high)).any()
