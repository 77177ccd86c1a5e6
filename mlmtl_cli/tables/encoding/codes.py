"""How one column's cells become columns of numbers, once the training rows have been seen."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.tables.cells.column import Column
from mlmtl_cli.tables.cells.labels import Labels, split_words
from mlmtl_cli.tables.encoding.marks import Finding, Marks
from mlmtl_cli.tables.encoding.readings import Reading
from mlmtl_cli.tables.roles import listed

FAR = 0.5  # a value is far out if it lies beyond the training range by this share of that range
AS_TREND = ", as a trend in days"


@dataclass(frozen=True)
class Numbers:
    """(value - centre) / scale, and an indicator of missing values if the training rows had some."""

    reading: Reading
    mean: float  # fills missing cells
    centre: float = 0.0
    scale: float = 1.0
    varies: bool = True  # if not, only the indicator is left
    missing_centre: float | None = None  # None: no indicator
    low: float | None = None  # of the training rows; format 1 does not hold the range
    high: float | None = None

    @property
    def names(self) -> list[str]:
        name = self.reading.name
        return [name] * self.varies + [f"{name} (missing)"] * (self.missing_centre is not None)

    @property
    def scaling(self) -> list[tuple[float, float]]:
        """The centre and scale of each encoded column."""
        indicator = [] if self.missing_centre is None else [(self.missing_centre, 1.0)]
        return [(self.centre, self.scale)] * self.varies + indicator

    def read(self, column: Column, marks: Marks) -> list[Any]:
        """The values before scaling, unless they never varied, and then which are missing."""
        values = self.reading.read(column)[0]
        missing = np.zeros(len(values), dtype=bool)
        if column.span(values).has_blanks:
            missing = np.isnan(values)
            values = np.where(missing, self.mean, values)
            marks.add(Finding.FILLED, column, missing)
        self._mark_far(column, values, missing, marks)
        return [values] * self.varies + [missing]

    def blanks(self, cells: list[Any]) -> tuple[Mask, int]:
        """The rows of what `read` gave that hold a stand-in, and in how many of the encoded columns."""
        return cells[-1], int(self.varies)

    def _mark_far(self, column: Column, values: Floats, missing: Mask, marks: Marks) -> None:
        if self.low is None or self.high is None or not self.varies or not len(values):
            return
        width = self.high - self.low
        low, high, _ = column.span(values)
        if max(self.low - low, high - self.high) > FAR * width:
            beyond = np.maximum(self.low - values, values - self.high) / width
            far = (beyond > FAR) & ~missing
            span = f"{self.shown(self.low)} to {self.shown(self.high)}"
            caution = f"{self.reading.name} is far outside the training range of {span}"
            marks.add(Finding.FAR, column, far, caution, beyond[far])

    def shown(self, value: float) -> str:
        return str(np.datetime64(int(value), "D")) if self.reading.kind == "date" else f"{value:.6g}"

    def write(self, cells: list[Any], rows: slice, out: Floats) -> None:
        """Put `rows` of what `read` gave into `out` (width, rows)."""
        for at, values in enumerate(cells[: len(out)]):
            out[at] = values[rows]

    def describe(self) -> str:
        reading = self.reading
        kind = reading.kind + AS_TREND * (reading.kind == "date")
        details = [kind, {",": "decimal comma", ".": ""}.get(reading.style, reading.style)]
        details.append(
            "percentages as fractions" if reading.unit == "%" else reading.unit and f"in {reading.unit}"
        )
        if self.missing_centre is not None:
            details.append("blanks filled and marked")
        return ", ".join(filter(None, details))


@dataclass(frozen=True)
class Categories:
    """An indicator for each label, less its centre; a label not seen in training gives zeros."""

    reading: Reading
    labels: Labels
    centres: tuple[float, ...]  # of the last labels: the first of two needs no indicator

    @property
    def names(self) -> list[str]:
        name, labels = self.reading.name, self.labels.names[-len(self.centres) :]
        return [f"{name}={label}" if label else f"{name} (missing)" for label in labels]

    @property
    def scaling(self) -> list[tuple[float, float]]:
        return [(centre, 1.0) for centre in self.centres]

    def read(self, column: Column, marks: Marks) -> Ints:
        codes, blank, position = self.labels.find_distinct(column), column.blank, column.distinct[1]
        if blank.any() and "" not in self.labels.names:  # otherwise a blank is a category like any other
            marks.add(Finding.BLANK, column, blank[position])
        if (unseen := (codes < 0) & ~blank).any():
            caution = f"{self.reading.name} holds a category that training did not have"
            marks.add(Finding.UNSEEN, column, unseen[position], caution)
        return codes[position]

    def blanks(self, cells: Ints) -> tuple[Mask, int]:
        return cells < 0, len(self.centres)

    @cached_property
    def _centres(self) -> Floats:
        return np.array(self.centres)[:, None]

    def write(self, cells: Ints, rows: slice, out: Floats) -> None:
        codes = cells[rows]
        np.multiply(self._centres, codes < 0, out=out)
        indicator = codes - (len(self.labels) - len(self.centres))
        marked = np.flatnonzero(indicator >= 0)
        out[indicator[marked], marked] = 1

    def describe(self) -> str:
        return f"{len(self.labels):,} categories ({listed(self.labels.names, 4)})"


@dataclass(frozen=True)
class CategoryCodes(Categories):
    """Too many labels for indicators. What `read` gives is a column of `Dataset.categories`, and not of x."""

    centres: tuple[float, ...] = ()

    @property
    def names(self) -> list[str]:
        return []

    def write(self, cells: Ints, rows: slice, out: Floats) -> None:
        pass


@dataclass(frozen=True)
class Tokens:
    """A view's ids or words as sparse columns; a blank or unseen cell gives a zero row."""

    reading: Reading
    labels: Labels
    unit_length: bool = False

    def encode(self, column: Column, marks: Marks) -> Any:
        from scipy import sparse

        text, position = column.distinct
        tokens, source = split_words(text) if self.reading.kind == "words" else (text, np.arange(len(text)))
        codes = (
            self.labels.find(tokens) if self.reading.kind == "words" else self.labels.find_distinct(column)
        )
        known = codes >= 0
        cells = sparse.csr_matrix(
            (np.ones(known.sum()), (source[known], codes[known])), shape=(len(text), len(self.labels))
        )
        lengths = np.diff(cells.indptr)
        cells.data = (
            np.repeat(1 / np.sqrt(np.maximum(lengths, 1)), lengths)
            if self.unit_length
            else np.ones(cells.nnz)
        )
        what = "only words" if self.reading.kind == "words" else "an id"
        caution = f"{self.reading.name} holds {what} that training did not have"
        marks.add(Finding.UNSEEN, column, ((lengths == 0) & ~column.blank)[position], caution)
        return cells[position]

    def describe(self) -> str:
        return (
            f"a bag of {len(self.labels):,} words"
            if self.reading.kind == "words"
            else f"{len(self.labels):,} ids"
        )


Code = Numbers | Categories | Tokens


def code_from_json(fields: dict[str, Any]) -> Code:
    reading = Reading(**fields["reading"])
    if "labels" not in fields:
        return replace(Numbers(**fields), reading=reading)
    labels = labels_from_json(fields["labels"])
    if "centres" in fields:
        return (Categories if fields["centres"] else CategoryCodes)(reading, labels, tuple(fields["centres"]))
    return Tokens(reading, labels, fields["unit_length"])


def labels_from_json(fields: dict[str, Any]) -> Labels:
    return replace(Labels(**fields), names=tuple(fields["names"]))
