"""Delimited text as blocks of text cells, with the line on which each row starts."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import MISSING_WORDS, TEXT, matches
from mlmtl_cli.tables.reading.archives import compression_of
from mlmtl_cli.tables.reading.layout import HEAD_ROWS, check_header, column_names, find_header, first_data_row
from mlmtl_cli.tables.reading.margins import FOOTNOTE

Block = tuple[pa.Table, Ints]  # cells, and the line of each row

SEPARATORS = "\t", ";", "|", ",", "::"
MAX_ROW_BYTES = 4 * 2**20
_NUMBER = r"^\s*[-+(]?\W?\d"  # how one begins
_ENCODING_FIX = "Save it as UTF-8, or name its encoding, such as --encoding cp1252 or --encoding utf-16."


@dataclass(frozen=True)
class _Layout:
    separator: str
    header: list[str]
    header_end: int  # the last line before the data
    needs_python: (
        bool  # spaces align the cells or precede quotes, or the separator is long: Arrow reads neither
    )


class TextFile:
    def __init__(
        self, path: Path, name: str, encoding: str | None, expect: Sequence[str], columns: Sequence[str] = ()
    ) -> None:
        self.path, self.name, self.encoding = path, name, encoding or "utf-8"
        self.compression = compression_of(path)
        try:
            head = list(islice(self._lines(), HEAD_ROWS))
        except LookupError:
            raise InputError(f"--encoding {encoding} is not a text encoding. Try cp1252 or utf-16.") from None
        except UnicodeError:
            raise self._not_text() from None
        if not any(line.strip(' \t\r\n\ufeff,;|"') for line in head):
            raise InputError(f"{name}: the file is empty. It needs a header line and rows.")
        if "\0" in head[0]:
            raise self._not_text()
        head[0] = head[0].lstrip("\ufeff")
        self.layout = _find_layout(head, expect, columns, name)
        self._given_names = bool(columns)
        self.names = column_names(self.layout.header, f"{name}:{self.layout.header_end}")

    def blocks(self) -> Iterator[Block]:
        try:
            yield from self._python_blocks() if self.layout.needs_python else self._arrow_blocks()
        except UnicodeError:
            raise self._not_text() from None
        except csv.Error as error:
            raise InputError(f"{self.name}: {error}. Look for a quote that is never closed.") from None

    def _open(self) -> pa.NativeFile:
        return pa.input_stream(self.path, compression=self.compression)

    def _lines(self) -> Iterator[str]:
        with io.TextIOWrapper(self._open(), self.encoding, newline="") as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_ROW_BYTES + 1), ""), 1):
                if len(line) > MAX_ROW_BYTES:
                    raise InputError(
                        f"{self.name}:{number}: the line is longer than the limit of "
                        f"{MAX_ROW_BYTES // 2**20} MB. Give each row a line of its own."
                    )
                yield line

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
        names = "--columns names" if self._given_names else "the header has"
        is_apart = not next(islice(self._lines(), max(line - 2, 0), None), "").strip(" \t\r\n,;")
        return InputError(
            f"{self.name}:{line}: the row has {cells} cell(s), but {names} {len(self.names)}. "
            f"Give it a cell for each column, quote cells that hold {self.layout.separator!r}, "
            "and close every quote."
            + " If a second table starts after the blank line above, give it a file of its own."
            * is_apart
        )

    def _arrow_blocks(self) -> Iterator[Block]:
        layout = self.layout
        if not any(line.strip() for line in islice(self._lines(), layout.header_end, None)):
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
                self._check_quotes(batch, lines, inner)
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

    def _check_quotes(self, batch: pa.RecordBatch, lines: Ints, breaks: Ints) -> None:
        """A stray quote makes one cell of all that follows it, up to the next quote or the file's end."""
        separator = self.layout.separator
        if not breaks.any():
            return
        rows = np.flatnonzero(breaks)
        has_separator = [matches(cells.take(rows), re.escape(separator)) for cells in batch.columns]
        suspects = rows[np.any(has_separator, axis=0)]
        sample = batch.filter(pa.array(breaks == 0))[:HEAD_ROWS]
        is_numeric = np.array(
            [len(cells) and matches(cells, _NUMBER).mean() > 0.8 for cells in sample.columns], bool
        )
        for line, cells in zip(lines[suspects], batch.take(suspects).to_pylist(), strict=True):
            # Without quotes, would the row's first two lines each be a row like the others?
            unquoted = separator.join(cell if cell or separator != " " else "-" for cell in cells.values())
            split = [
                text.split(separator.strip(" ") or None) for text in unquoted.splitlines() if text.strip()
            ][:2]
            if len(split) == 2 and all(
                len(row) == len(self.names)
                and all(
                    re.match(_NUMBER, cell) or cell.strip().lower() in MISSING_WORDS
                    for cell in compress(row, is_numeric)
                )
                for row in split
            ):
                raise InputError(
                    f"{self.name}:{line}: a quote is never closed on this line, and so takes in the rows "
                    "after it. Close it, or remove it."
                )

    def _python_blocks(self) -> Iterator[Block]:
        layout = self.layout
        records = _records(islice(self._lines(), layout.header_end, None), layout.separator)
        while batch := list(islice(records, 20_000)):
            rows, starts = [], []
            for row, start, _ in batch:
                if len(row) == len(self.names):
                    rows.append(row)
                    starts.append(layout.header_end + start)
                elif not self._is_filler(layout.separator.join(row)):
                    raise self._ragged(layout.header_end + start, len(row))
            if rows:
                cells = pa.record_batch(
                    [pa.array(cells, TEXT) for cells in zip(*rows, strict=True)], self.names
                )
                self._check_quotes(cells, np.array(starts), _line_breaks(cells))
                yield pa.Table.from_batches([cells]), np.array(starts)


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[list[str], int, int]]:
    """Each row's cells, first line and last line."""
    if len(separator) > 1:  # such files quote nothing
        yield from ((line.rstrip("\r\n").split(separator), at, at) for at, line in enumerate(lines, 1))
        return
    if separator == " ":
        lines = (line.strip().replace("\t", " ").replace('\\"', '""') + "\n" for line in lines)  # R's escape
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 1
    for row in reader:
        yield row, start, reader.line_num
        start = reader.line_num + 1


def _find_layout(head: list[str], expect: Sequence[str], columns: Sequence[str], name: str) -> _Layout:
    """Choose the separator that shows the expected names, then the one that gives most rows one length."""
    separators: Sequence[str] = (*SEPARATORS, " ")
    if declared := re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', head[0], re.IGNORECASE):
        separators, head = [declared[1]], ["\n", *head[1:]]
    # Long cells say nothing of the layout, and the csv module refuses them.
    head = [re.sub(r'[^"\t;|,:\r\n]{1000,}', "…", line) if len(line) > 1000 else line for line in head]
    scored = []
    for separator in separators:
        records = []
        with suppress(csv.Error):
            for record in _records(head, separator):
                records.append(record)
        rows = [row for row, _, _ in records]
        if not any(cell.strip() for row in rows for cell in row):
            continue
        if columns:
            at, hits, header = first_data_row(rows, columns), 0, list(columns)
            end = records[at - 1][2] if at else 0
        else:
            at, hits = find_header(rows, expect)
            header, _, end = records[at]
            if _has_row_names(rows[at:], separator, head[end : end + 1]):
                header = rows[at] = ["", *header]
        alike = sum(len(row) == len(header) for row in rows[at:]) if len(header) > 1 else 0
        needs_python = separator in (" ", "::") or any(
            re.search(f'(^|{re.escape(separator)}) +"', line) for line in head[end:]
        )
        is_usual = separator != " " and 2 * alike > sum(map(bool, rows[at:]))
        score = hits, is_usual, alike, len(rows[at]) if columns and at < len(rows) else 0
        scored.append((score, _Layout(separator, header, end, needs_python), rows, at))
    if not scored:
        return _Layout(",", [""], 1, False)
    score, layout, rows, at = max(scored, key=lambda candidate: candidate[0])
    if not columns:
        lines = layout.separator.join(layout.header).splitlines()[:2]
        if [len(line.split(layout.separator)) for line in lines] == [len(layout.header)] * 2:
            raise InputError(
                f"{name}: a quote in the header is never closed on its line. Close it, or remove it."
            )
        check_header(rows, at, score[0] > 0 or not expect, name)
    return layout


def _has_row_names(rows: Sequence[list[str]], separator: str, first_line: Sequence[str]) -> bool:
    """Whether each row begins with a name that the header, `rows[0]`, has no cell for, as in R's files."""
    header, *rest = rows
    rest = [row for row in rest if len(row) > 1]
    if (
        not rest
        or any(len(row) != len(header) + 1 for row in rest)
        or not any(row[-1].strip() for row in rest)
    ):
        return False
    # Between commas, one more cell may as well come from a decimal comma; R would quote the name.
    is_marked = separator != "," or first_line[0].startswith('"')
    return is_marked and len({row[0] for row in rest}) == len(rest)


def _line_breaks(batch: pa.RecordBatch) -> Ints:
    """The line breaks inside each row's cells."""
    breaks = np.zeros(len(batch), dtype=np.int64)
    for cells in batch.columns:
        content = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
        if b"\n" in content or b"\r" in content:
            breaks += pc.count_substring_regex(cells, r"\r\n?|\n").to_numpy()
    return breaks
