"""A column's cells read as its kind, in later tables as in the training rows."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.tables.cells.column import Column, Parsed, floats
from mlmtl_cli.tables.cells.dates import parse_dates
from mlmtl_cli.tables.cells.format_1 import former_numbers
from mlmtl_cli.tables.cells.numbers import SECONDS, parse_numbers
from mlmtl_cli.tables.cells.zones import on_the_clock, zone_of
from mlmtl_cli.tables.table import Table

Kind = Literal["number", "boolean", "date", "labels", "words"]

MAX_MAGNITUDE = 1e100  # squares and their sums must stay finite
SLACK = 3  # by this factor, later values may leave the training range and still tell which reading is meant
CORRECT_IT = "Correct the cell or leave it empty."


@dataclass(frozen=True)
class Reading:
    """How a column is read, and what settles its doubtful cells in later tables."""

    name: str
    kind: Kind
    style: str = ""  # as in Parsed
    unit: str = ""
    low: float | None = None  # of the values read so far
    high: float | None = None
    format_1: bool = False  # of a model of that format, for which each table settles its own doubts
    zone: str = "UTC"  # on whose clock times are read; the first values settle it

    def written_into(self, table: Table, values: Floats) -> Table:
        """`table` with computed values in this column. What reads them learns how the user wrote theirs."""
        cells = np.round(values * 864e5).astype("datetime64[ms]") if self.kind == "date" else values
        name, frame = table.header.find(self.name), table.frame.copy(deep=False)
        frame[name] = cells
        notation = {"style": self.style, "unit": self.unit, "zone": self.zone}
        return replace(table, frame=frame, computed={**table.computed, name: notation})

    def read(self, column: Column, fix: str = CORRECT_IT) -> tuple[Floats, "Reading"]:
        """The column's numbers (NaN if missing), and this reading with the style that they showed."""
        if self.kind == "date":
            return self.accept(column, parse_dates(column, self.style), fix)
        if self.format_1:
            stored = former_numbers(column)
            column = replace(column, source=None)  # a column of several types was all text
            return self.accept(
                column, Parsed(floats(stored)) if stored else self._numbers(column, self.unit), fix
            )
        parsed = self._numbers(column, self.unit.strip("%"))
        if self.style and column.decimal.strip("?") not in ("", self.style) and column.is_text:
            as_before = self._numbers(replace(column, decimal=self.style), self.unit.strip("%"))
            parsed = self._with_either_mark(column, parsed, as_before)
        if self.low is not None and parsed.stray is None:
            parsed = self._in_same_unit(column, parsed)
        return self.accept(column, parsed, fix)

    def _numbers(self, column: Column, unit: str) -> Parsed:
        return parse_numbers(column, self.style, unit, booleans=self.kind == "boolean")

    def _is_usual(self, values: Floats) -> bool:
        """Whether all are within a small factor of the values read so far."""
        if self.low is None or self.high is None:
            return False
        low, high = min(self.low / SLACK, self.low * SLACK), max(self.high / SLACK, self.high * SLACK)
        return not ((values < low) | (values > high)).any()

    def _with_either_mark(self, column: Column, as_table: Parsed, as_before: Parsed) -> Parsed:
        """Where 10.000 is one number by this table's decimal mark and another by the column's own."""
        if not (differ := np.abs(as_table.values - as_before.values) > 0).any():
            return as_table._replace(style=self.style)
        usual = [parsed for parsed in (as_table, as_before) if self._is_usual(parsed.values[differ])]
        if len(usual) != 1:
            raise column.error(
                differ.argmax(),
                f"but this table's decimal mark is {column.decimal!r} and training had {self.style!r}. "
                "Write it without a thousands separator, or with one more decimal.",
            )
        return usual[0]._replace(style=self.style)

    def _in_same_unit(self, column: Column, parsed: Parsed) -> Parsed:
        """Refuse 10 after 10%, and the reverse, unless the sizes show that the plain ones are fractions."""
        values = parsed.values
        if not ({parsed.unit, self.unit} & {"%", SECONDS}) or parsed.unit == self.unit:
            return parsed
        filled = np.abs(values) > 0
        other = values[filled] * (0.01 if self.unit == "%" else 100)
        are_fractions = (
            {parsed.unit, self.unit} == {"%", ""}
            and self._is_usual(values[filled])
            and not self._is_usual(other)
        )
        if filled.any() and not are_fractions:
            before = {"": "plain numbers", "%": "percentages, such as 12%", SECONDS: "durations"}
            raise column.error(
                filled.argmax(),
                f"but the training rows hold {before.get(self.unit, f'numbers in {self.unit}')}. "
                "Write the cells as they were written there.",
            )
        return parsed._replace(unit=self.unit)

    def accept(self, column: Column, parsed: Parsed, fix: str) -> tuple[Floats, "Reading"]:
        if parsed.stray is not None:
            wanted = {"date": "a date", "boolean": "true or false"}.get(self.kind, "a number")
            unit = f" in {parsed.unit}" if parsed.unit else ""
            raise column.error(parsed.stray.argmax(), f"not {wanted}{unit}. {fix}")
        is_first = self.kind == "date" and self.low is None and not self.format_1
        zone = zone_of(parsed) if is_first else self.zone
        values = on_the_clock(parsed, zone)
        low, high, _ = column.span(values)
        if self.low is not None and self.high is not None:
            low, high = min(low, self.low), max(high, self.high)
        if max(-low, high) > MAX_MAGNITUDE:
            huge = np.abs(values) > MAX_MAGNITUDE
            raise column.error(huge.argmax(), f"not a finite number within ±{MAX_MAGNITUDE:g}. {CORRECT_IT}")
        style, unit = parsed.style or self.style, parsed.unit or self.unit
        least, most = (low, high) if low <= high else (None, None)
        if (style, unit, least, most, zone) == (self.style, self.unit, self.low, self.high, self.zone):
            return values, self
        return values, replace(self, style=style, unit=unit, low=least, high=most, zone=zone)
