"""The one table reader: every format, from a file, a folder or standard input."""

import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.files import partial_path
from mlmtl_cli.tables.cells.column import TEXT
from mlmtl_cli.tables.cells.dates import shown_order
from mlmtl_cli.tables.cells.numbers import decimal_marks
from mlmtl_cli.tables.grids import unpivoted
from mlmtl_cli.tables.reading.archives import unpacked, zipped_table
from mlmtl_cli.tables.reading.columnar import ARROW_FORMATS, plain_frame, read_columnar
from mlmtl_cli.tables.reading.formats import format_of
from mlmtl_cli.tables.reading.layout import HEAD_ROWS, UNNAMED
from mlmtl_cli.tables.reading.margins import (
    blank_rows,
    ends_with_footnote,
    further_headers,
    is_blank,
    is_totals,
    second_header,
    starts_with_units,
)
from mlmtl_cli.tables.reading.text import Block, TextFile
from mlmtl_cli.tables.roles import Roles
from mlmtl_cli.tables.table import Places, Table

WHOLE_ROWS, WHOLE_CELLS = 500_000, 25_000_000  # the most that `fit` takes as one chunk


def chunk_rows(width: int, share: float = 1.0) -> int:
    return max(int(share * min(WHOLE_ROWS, WHOLE_CELLS // max(width, 1))), 1)


def read_table(source: Path | str, **options: Any) -> Table:
    """Read a whole table, with the options of Chunks."""
    return next(iter(Chunks(source, **options, share=None)))


class _Chunk(NamedTuple):
    cells: pa.Table
    lines: Ints
    is_first: bool = True
    is_last: bool = True


class Chunks:
    """A table as one or more Tables that can be gone through again and again.

    The source "-" is standard input. `expect` names columns that help to find the header, and `columns`
    names all those of a file without one. A table longer than `share` of the usual limit comes in several
    chunks; with None, none does. If `roles` unpivot a grid, its empty cells get rows only where no target
    is expected.
    """

    def __init__(
        self,
        source: Path | str,
        *,
        encoding: str | None = None,
        sheet: str | None = None,
        columns: Sequence[str] = (),
        missing: Sequence[str] = (),
        expect: Sequence[str] = (),
        roles: Roles | None = None,
        share: float | None = 1.0,
    ) -> None:
        self.name = "standard input" if str(source) == "-" else str(source)
        self._encoding, self._expect, self._share = encoding, tuple(expect), share
        self._sheet_name, self._columns, self._missing = sheet, tuple(columns), tuple(filter(None, missing))
        self._roles = roles
        self._only: Table | None = None
        self._day_orders: dict[str, str] = {}
        with self._reading():
            self._path = Path(source)
            if str(source) == "-":
                self._path = self._spool(sys.stdin.buffer)
            elif not (self._path.is_file() or self._path.is_dir()):
                with self._path.open("rb") as pipe:
                    self._path = self._spool(pipe)
            self._format = format_of(self._path, self.name, encoding)
            if self._format == "zip":
                with zipped_table(self._path, self.name) as member:
                    self._path = self._spool(member)
                self._format = format_of(self._path, self.name, encoding)
        if self._format == "zip":
            raise InputError(f"{self.name}: this zip archive holds another. Unpack it, and give the table.")
        if sheet is not None and self._format not in ("workbook", "SQLite", "R", "JSON"):
            raise InputError(f"{self.name}: this is no workbook, so it has no sheets. Leave out --sheet.")
        if columns and self._format not in ("workbook", "text"):
            raise InputError(
                f"{self.name}: a {self._format} file names its own columns. Leave out --columns."
            )

    def __iter__(self) -> Iterator[Table]:
        if self._only is not None:
            yield self._only
            return
        with self._reading():
            for table, is_all in self._tables():
                table = replace(table, missing=self._missing)
                if self._roles:
                    table = unpivoted(
                        table, self._roles, keep_empty=self._roles.targets[0] not in self._expect
                    )
                self._only = table if is_all else None
                yield table

    def _day_order(self, name: str) -> str:
        if name not in self._day_orders:
            orders = (shown_order(table.column(name)) for table in self)
            self._day_orders[name] = next(filter(None, orders), "")
        return self._day_orders[name]

    def _spool(self, stream: IO[bytes]) -> Path:
        """Copy a stream that can be read only once to a file that lives as long as these chunks."""
        path = partial_path(Path(tempfile.gettempdir(), "input"), mode=0o600)
        weakref.finalize(self, path.unlink, missing_ok=True)
        with path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        return path

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError) as error:
            cause = getattr(error, "strerror", None) or str(error).splitlines()[0]
            raise InputError(
                f"{self.name}: cannot be read ({cause.rstrip('.')}). Check the path and the file."
            ) from None

    def _chunk_rows(self, width: int) -> int:
        return sys.maxsize if self._share is None else chunk_rows(width, self._share)

    def _tables(self) -> Iterator[tuple[Table, bool]]:
        """Each chunk, and whether it is the only one."""
        if self._format == "text":
            return self._text_tables()
        return iter([(self._workbook_table(), True)]) if self._format == "workbook" else self._typed_tables()

    def _text_tables(self) -> Iterator[tuple[Table, bool]]:
        text = TextFile(self._path, self.name, self._encoding, self._expect, self._columns)
        for chunk in _gather(text.blocks(), text.names, self._chunk_rows(len(text.names))):
            if chunk.is_first:
                decimal = _decimal_mark(chunk.cells, text.layout.separator)
            is_all = chunk.is_first and chunk.is_last
            every_row = [chunk.cells] if is_all else (cells for cells, _ in text.blocks())
            yield self._sheet(chunk, decimal, every_row), is_all

    def _workbook_table(self) -> Table:
        from mlmtl_cli.tables.reading.excel import read_sheet

        sheet = read_sheet(self._path, self.name, self._expect, self._sheet_name, self._columns)
        cells, lines = _without_blank_rows((sheet.cells, sheet.lines))
        decimal = _decimal_mark(cells.drop_columns(list(sheet.mixed)) if sheet.mixed else cells, "")
        table = self._sheet(_Chunk(cells, lines), decimal, [cells])
        kept = np.searchsorted(sheet.lines, table.place.numbers)
        for name in sheet.mixed.keys() & set(table.frame.columns):
            table.frame[name] = sheet.mixed[name].iloc[kept].reset_index(drop=True)
        return replace(table, notes=(*sheet.notes, *table.notes))

    def _typed_tables(self) -> Iterator[tuple[Table, bool]]:
        if self._format not in ARROW_FORMATS:
            whole = self._whole_table()
            pieces = whole.pieces(self._chunk_rows(whole.frame.shape[1]))
            for at, piece in enumerate(pieces):
                day_order = self._day_order if len(pieces) > 1 else None
                yield replace(piece, day_order=day_order, notes=() if at else whole.notes), len(pieces) == 1
            return
        first = 1
        for frame, is_all in read_columnar(self._path, self.name, self._format, self._chunk_rows):
            table = Table.from_frame(frame.reset_index(drop=True), self.name, first)
            first += len(table)
            yield replace(table, day_order=None if is_all else self._day_order), is_all

    def _whole_table(self) -> Table:
        """Of a format whose library reads a file at once, and is loaded only for such a file."""
        from mlmtl_cli.tables.reading.records import settled

        choice = self._expect, self._sheet_name
        if self._format == "JSON":
            from mlmtl_cli.tables.reading.json_records import read_json

            found = read_json(unpacked(self._path, self.name), self.name, self._encoding, *choice)
        elif self._format == "R":
            from mlmtl_cli.tables.reading.r_data import read_r

            found = read_r(unpacked(self._path, self.name), self.name, self._encoding, *choice)
        elif self._format == "SQLite":
            from mlmtl_cli.tables.reading.sqlite import read_sqlite

            found = read_sqlite(self._path, self.name, *choice)
        else:
            from mlmtl_cli.tables.reading.statistical import read_statistical

            found = read_statistical(self._path, self.name, self._format, self._encoding)
        table = Table.from_frame(settled(found.frame), self.name)
        texts = [cell for cell in table.frame[:HEAD_ROWS].to_numpy(object).ravel() if isinstance(cell, str)]
        decimal = _decimal_mark(pa.table({"": pa.array(texts, TEXT)}), "")
        table = replace(table, decimal=decimal, notes=found.notes, value_labels=found.value_labels)
        return table.labelled(lambda name, labels: labels.cover(table.frame[name]))

    def _sheet(self, chunk: _Chunk, decimal: str, every_row: Iterable[pa.Table]) -> Table:
        """A chunk without the table's margins. `every_row` is read only to check a row headed Total."""
        cells, lines, is_first, is_last = chunk
        notes = []
        if is_first and not starts_with_units(cells) and (count := further_headers(cells)):
            which = f"lines {lines[0]} to {lines[count - 1]}" if count > 1 else f"line {lines[0]}"
            notes.append(f"{self.name}: passed over {which}, as more of the header.")
            cells, lines = cells.slice(count), lines[count:]
        if is_first and starts_with_units(cells):
            notes.append(f"{self.name}:{lines[0]}: passed over a row of units.")
            cells, lines = cells.slice(1), lines[1:]
        while is_last and len(cells) and ends_with_footnote(cells):
            cells, lines = cells.slice(0, len(cells) - 1), lines[:-1]
        if is_last and len(cells) and is_totals(cells.slice(len(cells) - 1), every_row, decimal):
            notes.append(f"{self.name}:{lines[-1]}: passed over a row of totals.")
            cells, lines = cells.slice(0, len(cells) - 1), lines[:-1]
        if (row := second_header(cells, lines)) is not None:
            raise InputError(
                f"{self.name}:{lines[row]}: a second table starts here, with a header of its own. Give each "
                "table a file or a sheet, or delete this line if its rows go on from those above."
            )
        if is_all := is_first and is_last:  # the chunks of a longer table must all have the same columns
            unnamed = [name for name in cells.column_names if name.startswith(UNNAMED)]
            cells = cells.drop_columns([name for name in unnamed if is_blank(cells[name]).all()])
        place, day_order = Places(f"{self.name}:", lines), None if is_all else self._day_order
        return Table(plain_frame(cells), self.name, place, decimal, tuple(notes), day_order)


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
    head = cells.slice(0, max(20, 20_000 // max(cells.num_columns, 1)))
    text = [chunk for column in head.columns if column.type == TEXT for chunk in column.chunks]
    marks = decimal_marks(pa.chunked_array(text, TEXT).combine_chunks())
    return min(marks) if len(marks) == 1 else {",": ".", ";": "?"}.get(separator, "")
