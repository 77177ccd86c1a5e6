"""The one table reader: delimited text, Excel or Parquet, from a file or standard input."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa

from mlmtl_cli.arrays import Floats, Ints, Mask
from mlmtl_cli.data.cells.column import TEXT, Column, to_arrow
from mlmtl_cli.data.cells.dates import shown_order
from mlmtl_cli.data.cells.numbers import decimal_marks, parse_numbers
from mlmtl_cli.data.columns import Header
from mlmtl_cli.data.tables.layout import UNNAMED, column_names
from mlmtl_cli.data.tables.margins import blank_rows, ends_with_totals, is_blank, starts_with_units
from mlmtl_cli.data.tables.text import Block, TextFile
from mlmtl_cli.errors import InputError

CHUNK_ROWS = 500_000
CHUNK_CELLS = 25_000_000


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame  # cells as read: all text if the file is text, with "" for a blank
    name: str
    lines: Ints  # (n,) the line of each row in a text file or sheet; otherwise its number, from 1
    has_lines: bool = False
    decimal: str = ""  # as in Column
    notes: tuple[str, ...] = ()  # what the reader passed over
    day_order: Callable[[str], str] | None = None  # as in Column

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str = "X") -> "Table":
        names = column_names([str(label) for label in frame.columns], name)
        if names != list(frame.columns):
            frame = frame.set_axis(names, axis=1)
        return cls(frame, name, np.arange(1, len(frame) + 1))

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def header(self) -> Header:
        return Header(self.frame.columns, self.name)

    def place(self, row: int) -> str:
        return f"{self.name}{':' if self.has_lines else ', row '}{self.lines[row]}"

    def take(self, rows: Ints | Mask) -> "Table":
        return replace(self, frame=self.frame.iloc[rows].reset_index(drop=True), lines=self.lines[rows])

    def column(self, name: str) -> Column:
        name = self.header.find(name)
        return Column(name, to_arrow(self.frame[name]), self.place, self.decimal, self.day_order)

    def numbers(self, name: str) -> Floats:
        """A column as numbers, with NaN where one is missing; any other cell is an error."""
        column = self.column(name)
        parsed = parse_numbers(column)
        if parsed.stray is not None:
            raise column.error(parsed.stray.argmax(), "not a number. Correct the cell or leave it empty.")
        return parsed.values


def read_table(source: Path | str, *, encoding: str | None = None, expect: Sequence[str] = ()) -> Table:
    """Read a whole table; "-" is standard input. `expect` names columns that help to find the header."""
    return next(iter(Chunks(source, encoding, expect, whole=True)))


def read_chunks(source: Path | str, *, encoding: str | None = None, expect: Sequence[str] = ()) -> "Chunks":
    """Like `read_table`, as one or more Tables that can be gone through again and again."""
    return Chunks(source, encoding, expect, whole=False)


class Chunks:
    def __init__(
        self, source: Path | str, encoding: str | None, expect: Sequence[str], *, whole: bool
    ) -> None:
        self.name = "standard input" if source == "-" or source == Path("-") else str(source)
        self._encoding, self._expect, self._whole = encoding, tuple(expect), whole
        self._only: Table | None = None
        self._day_orders: dict[str, str] = {}
        with self._reading():
            self._path = Path(source)
            if self.name != str(source):
                self._path = self._spool(sys.stdin.buffer)
            elif not self._path.is_file():
                with self._path.open("rb") as pipe:
                    self._path = self._spool(pipe)
            with self._path.open("rb") as file:
                self._magic = file.read(4)

    def __iter__(self) -> Iterator[Table]:
        if self._only is not None:
            yield self._only
            return
        with self._reading():
            for table, is_all in self._tables():
                self._only = table if is_all else None
                yield table

    def _day_order(self, name: str) -> str:
        if name not in self._day_orders:
            orders = (shown_order(table.column(name)) for table in self)
            self._day_orders[name] = next(filter(None, orders), "")
        return self._day_orders[name]

    def _spool(self, stream: BinaryIO) -> Path:
        """Copy a stream that can be read only once to a file that lives as long as these chunks."""
        with tempfile.NamedTemporaryFile(prefix="mlmtl-", delete=False) as copy:
            weakref.finalize(self, os.unlink, copy.name)
            shutil.copyfileobj(stream, copy)
        return Path(copy.name)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
            raise InputError(
                f"{self.name}: cannot be read ({cause.rstrip('.')}). Check the path and the file."
            ) from None

    def _chunk_rows(self, width: int) -> int:
        return sys.maxsize if self._whole else min(CHUNK_ROWS, CHUNK_CELLS // max(width, 1))

    def _tables(self) -> Iterator[tuple[Table, bool]]:
        """Each chunk, and whether it is the only one."""
        if self._magic == b"PAR1":
            yield from self._parquet_tables()
        elif self._magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            from mlmtl_cli.data.tables.excel import read_sheet

            cells, lines, notes = read_sheet(self._path, self.name, self._expect)
            yield self._sheet((cells, lines), _decimal_mark(cells, ""), is_all=True, notes=notes), True
        else:
            text = TextFile(self._path, self.name, self._magic, self._encoding, self._expect)
            decimal = None
            for block, is_all in _gather(text.blocks(), text.names, self._chunk_rows(len(text.names))):
                if decimal is None:
                    decimal = _decimal_mark(block[0], text.layout.separator)
                yield self._sheet(block, decimal, is_all=is_all), is_all

    def _parquet_tables(self) -> Iterator[tuple[Table, bool]]:
        from pyarrow import parquet

        with parquet.ParquetFile(self._path, buffer_size=2**20, pre_buffer=False) as file:
            stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            names = column_names(stored, self.name)
            size = self._chunk_rows(len(names))
            is_all = file.metadata.num_rows <= size
            first = 1
            for cells in [file.read(stored)] if is_all else file.iter_batches(size // 2, columns=stored):
                lines = np.arange(first, first + len(cells))
                first += len(cells)
                frame = _to_frame(cells.rename_columns(names))
                yield Table(frame, self.name, lines, day_order=None if is_all else self._day_order), is_all

    def _sheet(self, block: Block, decimal: str, *, is_all: bool, notes: Sequence[str] = ()) -> Table:
        """A table without its margins."""
        cells, lines = block
        if (blank := blank_rows(cells)).any():
            cells, lines = cells.filter(~blank), lines[~blank]
        if not is_all:  # every chunk of a longer table must have the same columns
            return Table(_to_frame(cells), self.name, lines, True, decimal, day_order=self._day_order)
        if starts_with_units(cells):
            notes = [*notes, f"{self.name}:{lines[0]}: passed over a row of units."]
            cells, lines = cells.slice(1), lines[1:]
        if ends_with_totals(cells, decimal):
            notes = [*notes, f"{self.name}:{lines[-1]}: passed over a row of totals."]
            cells, lines = cells.slice(0, len(cells) - 1), lines[:-1]
        unnamed = [name for name in cells.column_names if name.startswith(UNNAMED)]
        cells = cells.drop_columns([name for name in unnamed if is_blank(cells[name]).all()])
        return Table(_to_frame(cells), self.name, lines, True, decimal, tuple(notes))


def _gather(blocks: Iterable[Block], names: Sequence[str], size: int) -> Iterator[tuple[Block, bool]]:
    """Join blocks into chunks of about `size` rows, each with whether it is the only one."""
    parts = [pa.schema(dict.fromkeys(names, TEXT)).empty_table()]
    lines: list[Ints] = [np.zeros(0, dtype=np.int64)]
    is_all = True
    for cells, cell_lines in blocks:
        if sum(map(len, lines)) >= size:
            is_all = False
            yield (pa.concat_tables(parts), np.concatenate(lines)), is_all
            parts, lines = [], []
        parts.append(cells)
        lines.append(cell_lines)
    yield (pa.concat_tables(parts), np.concatenate(lines)), is_all


def _decimal_mark(cells: pa.Table, separator: str) -> str:
    """The decimal mark that the first rows show, or else the one that the separator suggests."""
    head = cells.slice(0, max(20, 20_000 // cells.num_columns))
    text = [chunk for column in head.columns if column.type == TEXT for chunk in column.chunks]
    marks = decimal_marks(pa.chunked_array(text, TEXT).combine_chunks())
    return min(marks) if len(marks) == 1 else {",": ".", ";": "?"}.get(separator, "")


def _to_frame(cells: pa.Table | pa.RecordBatch) -> pd.DataFrame:
    """Arrow's buffers under pandas' columns: nothing is copied, and integers with blanks stay exact."""
    return cells.to_pandas(
        ignore_metadata=True,
        use_threads=False,
        types_mapper=lambda kind: (
            pd.StringDtype("pyarrow") if kind in (TEXT, pa.string()) else pd.ArrowDtype(kind)
        ),
    )
