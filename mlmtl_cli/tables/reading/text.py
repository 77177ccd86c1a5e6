"""Delimited text as blocks of text cells, with the line on which each row starts."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import TEXT
from mlmtl_cli.tables.reading.layout import HEAD_ROWS, column_names, find_header
from mlmtl_cli.tables.reading.margins import FOOTNOTE

Block = tuple[pa.Table, Ints]  # cells, and the line of each row

SEPARATORS = "\t", ";", "|", ","
MAX_ROW_BYTES = 4 * 2**20
_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]": "bz2", rb"\x28\xb5\x2f\xfd": "zstd"}
_ENCODING_FIX = "Save it as UTF-8, or name its encoding, such as --encoding cp1252 or --encoding utf-16."


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: list[str]
    header_end: int  # the header's last line
    padded: bool  # spaces align the cells or precede quotes, which Arrow cannot read


class TextFile:
    def __init__(
        self, path: Path, name: str, magic: bytes, encoding: str | None, expect: Sequence[str]
    ) -> None:
        self.path, self.name, self.encoding = path, name, encoding or "utf-8"
        self.compression = next(
            (kind for start, kind in _COMPRESSIONS.items() if re.match(start, magic)), None
        )
        try:
            with self._open_text() as text:
                head = list(islice(iter(lambda: text.readline(MAX_ROW_BYTES), ""), HEAD_ROWS))
        except LookupError:
            raise InputError(f"--encoding {encoding} is not a text encoding. Try cp1252 or utf-16.") from None
        except UnicodeError:
            raise self._not_text() from None
        if not any(line.strip(' \t\r\n\ufeff,;|"') for line in head):
            raise InputError(f"{name}: the file is empty. It needs a header line and rows.")
        if "\0" in head[0]:
            raise self._not_text()
        head[0] = head[0].lstrip("\ufeff")
        self.layout = _find_layout(head, expect)
        self.names = column_names(self.layout.header, f"{name}:{self.layout.header_end}")

    def blocks(self) -> Iterator[Block]:
        try:
            yield from self._padded_blocks() if self.layout.padded else self._arrow_blocks()
        except UnicodeError:
            raise self._not_text() from None
        except csv.Error as error:
            raise InputError(f"{self.name}: {error}. Look for a quote that is never closed.") from None

    def _open(self) -> pa.NativeFile:
        return pa.input_stream(self.path, compression=self.compression)

    def _open_text(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self._open(), self.encoding, newline="")

    def _not_text(self) -> InputError:
        return InputError(f"{self.name}: the file is not {self.encoding.upper()} text. {_ENCODING_FIX}")

    def _is_filler(self, text: str) -> bool:
        """Whether a row of the wrong length holds no data: it is blank, a code fence or a remark."""
        return (
            not text.strip(f' \t"\x1a{self.layout.separator}')
            or text == "```"
            or FOOTNOTE.match(text) is not None
            or (text.startswith("#") and self.layout.separator not in text.strip("# ").replace(", ", ""))
        )

    def _ragged(self, line: int, cells: int) -> InputError:
        return InputError(
            f"{self.name}:{line}: the row has {cells} cell(s), but the header has {len(self.names)}. "
            f"Give it a cell for each column, and quote cells that hold {self.layout.separator!r}."
        )

    def _arrow_blocks(self) -> Iterator[Block]:
        layout = self.layout
        with self._open_text() as text:
            if not any(line.strip() for line in islice(text, layout.header_end, None)):
                return
        dropped: list[int] = []  # rows are numbered as lines, but for line breaks inside cells
        ragged: list[tuple[int, int]] = []

        def on_wrong_length(row: arrow_csv.InvalidRow) -> str:
            dropped.append(row.number)
            if not ragged and not self._is_filler(row.text):
                ragged.append((row.number, row.actual_columns))
            # Reading on to the end of the block gives the line; a file that is all wrong need not be read.
            return "error" if ragged and row.number > ragged[0][0] + 1000 and len(dropped) > 1000 else "skip"

        next_row, breaks = layout.header_end + 1, 0
        try:
            reader = arrow_csv.open_csv(
                self._open(),
                arrow_csv.ReadOptions(
                    use_threads=False,  # threads lose the rows' numbers
                    block_size=MAX_ROW_BYTES,
                    skip_rows=layout.header_end,
                    column_names=self.names,
                    encoding=self.encoding,
                ),
                arrow_csv.ParseOptions(
                    delimiter=layout.separator,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_wrong_length,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(self.names, TEXT)),
            )
            last = None
            for batch in filter(len, reader):
                skipped = np.array(dropped, dtype=np.int64)
                rows = np.arange(next_row, next_row + len(batch) + (skipped >= next_row).sum())
                rows = rows[~np.isin(rows, skipped)][: len(batch)]
                inner = _line_breaks(batch)
                if ragged and ragged[0][0] < rows[-1]:
                    breaks += int(inner[rows < ragged[0][0]].sum())
                    break
                lines = rows + breaks + np.cumsum(inner) - inner
                next_row, breaks = int(rows[-1]) + 1, breaks + int(inner.sum())
                last = batch.column(batch.num_columns - 1)[-1].as_py(), lines[-1]
                yield pa.Table.from_batches([batch]), lines
        except pa.ArrowInvalid as error:
            if ragged:
                raise self._ragged(ragged[0][0] + breaks, ragged[0][1]) from None
            if "straddl" in str(error):
                raise InputError(
                    f"{self.name}: a row after line {next_row + breaks - 1} is longer than the limit of "
                    f"{MAX_ROW_BYTES // 2**20} MB. Look for a quote that is never closed."
                ) from None
            raise self._not_text() from None
        if ragged:
            raise self._ragged(ragged[0][0] + breaks, ragged[0][1])
        if last:
            self._check_closed(*last)

    def _check_closed(self, cell: str, line: int) -> None:
        """An open quote in the last column would swallow the rest of the file as one cell."""
        if any(row.count(self.layout.separator) == len(self.names) - 1 > 0 for row in cell.splitlines()[1:]):
            raise InputError(f"{self.name}:{line}: a quote is never closed. Close it, or remove it.")

    def _padded_blocks(self) -> Iterator[Block]:
        layout = self.layout
        with self._open_text() as text:
            records = _records(islice(text, layout.header_end, None), layout.separator)
            while batch := list(islice(records, 20_000)):
                rows, lines = [], []
                for row, start, _ in batch:
                    if len(row) == len(self.names):
                        rows.append(row)
                        lines.append(layout.header_end + start)
                    elif not self._is_filler(layout.separator.join(row)):
                        raise self._ragged(layout.header_end + start, len(row))
                if rows:
                    self._check_closed(rows[-1][-1], lines[-1])
                    columns = [pa.array(cells, TEXT) for cells in zip(*rows, strict=True)]
                    yield pa.table(columns, self.names), np.array(lines)


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[list[str], int, int]]:
    """Each row's cells, first line and last line."""
    if separator == " ":
        lines = (line.strip().replace("\t", " ") + "\n" for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 1
    for row in reader:
        yield row, start, reader.line_num
        start = reader.line_num + 1


def _find_layout(head: list[str], expect: Sequence[str]) -> _Layout:
    """Choose the separator that shows the expected names, then the one that gives most rows one length."""
    separators: Sequence[str] = (*SEPARATORS, " ")
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', head[0], re.IGNORECASE):
        separators, head = [declared[1]], ["\n", *head[1:]]
    # Long cells say nothing of the layout, and the csv module refuses them.
    head = [re.sub(r'[^"\t;|,\r\n]{1000,}', "…", line) if len(line) > 1000 else line for line in head]
    scored = []
    for separator in separators:
        records = []
        with suppress(csv.Error):
            for record in _records(head, separator):
                records.append(record)
        rows = [row for row, _, _ in records]
        if not any(cell.strip() for row in rows for cell in row):
            continue
        at, hits = find_header(rows, expect)
        header, _, end = records[at]
        alike = sum(len(row) == len(header) for row in rows[at:]) if len(header) > 1 else 0
        padded = separator == " " or any(
            re.search(f'(^|{re.escape(separator)}) +"', line) for line in head[end:]
        )
        score = hits, separator != " " and 2 * alike > sum(map(bool, rows[at:])), alike
        scored.append((score, _Layout(separator, header, end, padded)))
    return max(scored, key=lambda pair: pair[0], default=((), _Layout(",", [""], 1, False)))[1]


def _line_breaks(batch: pa.RecordBatch) -> Ints:
    """The line breaks inside each row's cells."""
    breaks = np.zeros(len(batch), dtype=np.int64)
    for cells in batch.columns:
        if (data := cells.buffers()[2]) and b"\n" in data.to_pybytes():
            breaks += pc.count_substring(cells, "\n").to_numpy()
    return breaks
