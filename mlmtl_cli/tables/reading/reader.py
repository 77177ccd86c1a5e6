"""The one table reader: delimited text, Excel or Parquet, from a file or standard input."""

import os
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import TEXT
from mlmtl_cli.tables.cells.dates import shown_order
from mlmtl_cli.tables.cells.numbers import decimal_marks
from mlmtl_cli.tables.reading.layout import UNNAMED, column_names
from mlmtl_cli.tables.reading.margins import (
    blank_rows,
    ends_with_footnote,
    is_blank,
    is_totals,
    starts_with_units,
)
from mlmtl_cli.tables.reading.text import Block, TextFile
from mlmtl_cli.tables.table import Places, Table

WHOLE_ROWS, WHOLE_CELLS = 500_000, 25_000_000  # the most that `fit` takes as one chunk


def chunk_rows(width: int, share: float = 1.0) -> int:
    return max(int(share * min(WHOLE_ROWS, WHOLE_CELLS // max(width, 1))), 1)


def read_table(source: Path | str, *, encoding: str | None = None, expect: Sequence[str] = ()) -> Table:
    """Read a whole table; "-" is standard input. `expect` names columns that help to find the header."""
    return next(iter(Chunks(source, encoding=encoding, expect=expect, share=None)))


class _Chunk(NamedTuple):
    cells: pa.Table
    lines: Ints
    is_first: bool = True
    is_last: bool = True


class Chunks:
    """A table as one or more Tables that can be gone through again and again.

    A table longer than `share` of the usual limit comes in several chunks; with None, none does.
    """

    def __init__(
        self,
        source: Path | str,
        *,
        encoding: str | None = None,
        expect: Sequence[str] = (),
        share: float | None = 1.0,
    ) -> None:
        self.name = "standard input" if str(source) == "-" else str(source)
        self._encoding, self._expect, self._share = encoding, tuple(expect), share
        self._only: Table | None = None
        self._day_orders: dict[str, str] = {}
        with self._reading():
            self._path = Path(source)
            if str(source) == "-":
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
        return sys.maxsize if self._share is None else chunk_rows(width, self._share)

    def _tables(self) -> Iterator[tuple[Table, bool]]:
        """Each chunk, and whether it is the only one."""
        if self._magic == b"PAR1":
            yield from self._parquet_tables()
        elif self._magic in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            from mlmtl_cli.tables.reading.excel import read_sheet

            cells, lines, notes = read_sheet(self._path, self.name, self._expect)
            cells, lines = _without_blank_rows((cells, lines))
            table = self._sheet(_Chunk(cells, lines), _decimal_mark(cells, ""), [cells])
            yield replace(table, notes=(*notes, *table.notes)), True
        else:
            text = TextFile(self._path, self.name, self._magic, self._encoding, self._expect)
            for chunk in _gather(text.blocks(), text.names, self._chunk_rows(len(text.names))):
                if chunk.is_first:
                    decimal = _decimal_mark(chunk.cells, text.layout.separator)
                is_all = chunk.is_first and chunk.is_last
                every_row = [chunk.cells] if is_all else (cells for cells, _ in text.blocks())
                yield self._sheet(chunk, decimal, every_row), is_all

    def _parquet_tables(self) -> Iterator[tuple[Table, bool]]:
        from pyarrow import parquet

        with parquet.ParquetFile(self._path, buffer_size=2**20, pre_buffer=False) as file:
            stored = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
            names = column_names(stored, self.name)
            size = self._chunk_rows(len(names))
            is_all = file.metadata.num_rows <= size
            first = 1
            for cells in [file.read(stored)] if is_all else file.iter_batches(-(-size // 2), columns=stored):
                table = Table.from_frame(_to_frame(cells.rename_columns(names)), self.name, first)
                first += len(cells)
                yield replace(table, day_order=None if is_all else self._day_order), is_all

    def _sheet(self, chunk: _Chunk, decimal: str, every_row: Iterable[pa.Table]) -> Table:
        """A chunk without the table's margins. `every_row` is read only to check a row headed Total."""
        cells, lines, is_first, is_last = chunk
        notes = []
        if is_first and starts_with_units(cells):
            notes.append(f"{self.name}:{lines[0]}: passed over a row of units.")
            cells, lines = cells.slice(1), lines[1:]
        while is_last and len(cells) and ends_with_footnote(cells):
            cells, lines = cells.slice(0, len(cells) - 1), lines[:-1]
        if is_last and len(cells) and is_totals(cells.slice(len(cells) - 1), every_row, decimal):
            notes.append(f"{self.name}:{lines[-1]}: passed over a row of totals.")
            cells, lines = cells.slice(0, len(cells) - 1), lines[:-1]
        if is_all := is_first and is_last:  # the chunks of a longer table must all have the same columns
            unnamed = [name for name in cells.column_names if name.startswith(UNNAMED)]
            cells = cells.drop_columns([name for name in unnamed if is_blank(cells[name]).all()])
        place, day_order = Places(f"{self.name}:", lines), None if is_all else self._day_order
        return Table(_to_frame(cells), self.name, place, decimal, tuple(notes), day_order)


def _without_blank_rows(block: Block) -> Block:
    cells, lines = block
    blank = blank_rows(cells)
    return (cells.filter(~blank), lines[~blank]) if blank.any() else block


def _gather(blocks: Iterable[Block], names: Sequence[str], size: int) -> Iterator[_Chunk]:
    """Join blocks into one chunk of up to about `size` rows, or else into chunks of half as many."""
    pending: list[Block] = [(pa.schema(dict.fromkeys(names, TEXT)).empty_table(), np.zeros(0, np.int64))]
    is_first = True

    def pop(rows: float, *, is_last: bool) -> _Chunk:
        count = int(np.searchsorted(np.cumsum([len(lines) for _, lines in pending]), rows)) + 1
        cells, lines = zip(*pending[:count], strict=True)
        del pending[:count]
        return _Chunk(pa.concat_tables(cells), np.concatenate(lines), is_first, is_last)

    for block in map(_without_blank_rows, blocks):
        while len(block[1]) and sum(len(lines) for _, lines in pending) >= (size if is_first else size / 2):
            yield pop(size / 2, is_last=False)
            is_first = False
        pending.append(block)
    yield pop(np.inf, is_last=True)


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
