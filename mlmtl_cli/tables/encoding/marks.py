"""Cells that encoding had to make up for or has doubts about, and what to tell the user of them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.tables.cells.column import Column
from mlmtl_cli.tables.roles import listed, quoted


class Finding(StrEnum):
    SKIPPED = "blank target(s) skipped"
    WEIGHTLESS = "row(s) of no weight or exposure skipped"
    FILLED = "blank feature cell(s) filled from the training rows"
    BLANK = "blank cell(s) taken for the average category, since training had none"
    UNSEEN = "cell(s) with a category that training did not have"
    NEGATIVE = "prediction(s) below 0, where no training row was"
    FAR = "cell(s) far outside the training range"


@dataclass(frozen=True, eq=False)
class Mark:
    """The cells of one column that share a finding."""

    finding: Finding
    column: str
    rows: Ints
    example: str  # the place and the content of the first
    caution: str = ""  # why a prediction for these rows is doubtful
    beyond: Floats | float = 0.0  # how far outside the training range, in widths of that range


class Marks(list[Mark]):
    def add(
        self, finding: Finding, column: Column, cells: Mask, caution: str = "", beyond: Floats | float = 0.0
    ) -> None:
        if len(rows := np.flatnonzero(cells)):
            cell = column.cells[int(rows[0])].as_py()
            example = f"{quoted(str(cell))} at " * bool(caution) + column.place(int(rows[0]))
            self.append(Mark(finding, column.name, rows, example, caution, beyond))


@dataclass(frozen=True)
class _Note:
    count: int
    columns: tuple[str, ...]
    example: str


class Notes:
    """Marks added up over a table's chunks."""

    def __init__(self, marks: Iterable[Mark] = ()) -> None:
        self._notes: dict[Finding, _Note] = {}
        self.add(marks)

    def add(self, marks: Iterable[Mark]) -> None:
        for mark in marks:
            note = self._notes.get(mark.finding, _Note(0, (), mark.example))
            columns = note.columns + (mark.column,) * (mark.column not in note.columns)
            self._notes[mark.finding] = replace(note, count=note.count + len(mark.rows), columns=columns)

    def count(self, finding: Finding) -> int:
        return self._notes[finding].count if finding in self._notes else 0

    def lines(self, but: Finding | None = None) -> list[str]:
        return [
            f"{note.count:,} {finding}, in {listed(note.columns, 4)}; the first is {note.example}"
            + f", in {quoted(note.columns[0])}" * (len(note.columns) > 1)
            for finding, note in self._notes.items()
            if finding is not but
        ]
