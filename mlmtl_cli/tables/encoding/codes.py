"""How one column's cells become columns of numbers, once the training rows have been seen."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.tables.cells.column import Column, among
from mlmtl_cli.tables.cells.labels import Labels, split_words
from mlmtl_cli.tables.encoding.readings import Reading
from mlmtl_cli.tables.roles import listed


@dataclass(frozen=True)
class Numbers:
    """(value - centre) / scale, and an indicator of missing values if the training rows had some."""

    reading: Reading
    mean: float  # fills missing cells
    centre: float = 0.0
    scale: float = 1.0
    varies: bool = True  # if not, only the indicator is left
    missing_centre: float | None = None  # None: no indicator

    @property
    def names(self) -> list[str]:
        name = self.reading.name
        return [name] * self.varies + [f"{name} (missing)"] * (self.missing_centre is not None)

    @property
    def scaling(self) -> list[tuple[float, float]]:
        """The centre and scale of each encoded column."""
        indicator = [] if self.missing_centre is None else [(self.missing_centre, 1.0)]
        return [(self.centre, self.scale)] * self.varies + indicator

    def read(self, column: Column, counts: Counter[str]) -> list[Any]:
        """The values of each encoded column, before scaling."""
        values = self.reading.read(column)[0]
        missing = np.broadcast_to(False, len(values))
        if np.isnan(values @ values):
            missing = np.isnan(values)
            values = np.where(missing, self.mean, values)
            counts["filled"] += int(missing.sum())
        return [values] * self.varies + [missing] * (self.missing_centre is not None)

    def write(self, cells: list[Any], rows: slice, out: Floats) -> None:
        """Put `rows` of what `read` gave into `out` (width, rows)."""
        for at, values in enumerate(cells):
            out[at] = values[rows]

    def describe(self) -> str:
        reading = self.reading
        kind = "date, as a trend in days" if reading.kind == "date" else reading.kind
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

    def read(self, column: Column, counts: Counter[str]) -> Ints:
        text, position = column.distinct
        codes, blank = self.labels.find(text), among(text, ("",))
        for what, cells in ("filled", blank), ("unseen", (codes < 0) & ~blank):
            if cells.any():
                counts[what] += int(cells[position].sum())
        return codes[position]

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
class Tokens:
    """A view's ids or words as sparse columns; a blank or unseen cell gives a zero row."""

    reading: Reading
    labels: Labels
    unit_length: bool = False

    def encode(self, column: Column, counts: Counter[str]) -> Any:
        from scipy import sparse

        text, position = column.distinct
        tokens, source = split_words(text) if self.reading.kind == "words" else (text, np.arange(len(text)))
        codes = self.labels.find(tokens)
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
        counts["unseen"] += int(((lengths == 0) & ~among(text, ("",)))[position].sum())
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
        return Categories(reading, labels, tuple(fields["centres"]))
    return Tokens(reading, labels, fields["unit_length"])


def labels_from_json(fields: dict[str, Any]) -> Labels:
    return Labels(tuple(fields["names"]), fields["exact"])
