"""One sheet of an Excel or OpenDocument workbook."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import TEXT, cell_text
from mlmtl_cli.tables.reading.layout import HEAD_ROWS, column_names, find_header


def read_sheet(path: Path, name: str, expect: Sequence[str]) -> tuple[pa.Table, Ints, list[str]]:
    """The cells of the first sheet with most of the expected names, their row numbers, and notes."""
    found = []
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        for title in book.sheet_names:
            sheet = book.get_sheet_by_name(title)
            head = [list(map(cell_text, row)) for row in sheet.to_python(nrows=HEAD_ROWS)]
            if any(cell.strip() for row in head for cell in row):
                at, hits = find_header(head, expect)
                found.append((hits, sheet, at, head[at]))
    except CalamineError as error:
        raise InputError(
            f"{name}: not a workbook that can be read ({error}). "
            "Unpack it if it is a zip archive, or save the table as CSV."
        ) from None
    if not found:
        raise InputError(f"{name}: the workbook is empty. It needs a header row and rows.")
    _, sheet, at, header = max(found, key=lambda candidate: candidate[0])
    header_row = (sheet.start or (0, 0))[0] + at + 1
    names = column_names(header, f"{name}:{header_row}")
    rows = sheet.to_python()[at + 1 :]
    columns = [_typed([row[position] for row in rows]) for position in range(len(names))]
    notes = [f"{name}: read the sheet {sheet.name!r}, and no other."] if len(found) > 1 else []
    return pa.table(columns, names), header_row + 1 + np.arange(len(rows)), notes


def _typed(cells: list[Any]) -> pa.Array:
    """A column of numbers stays numbers; any other becomes text."""
    values = [None if cell == "" else cell for cell in cells]
    if not set(map(type, values)) <= {int, float, type(None)}:
        return pa.array(map(cell_text, values), TEXT)
    numbers = pa.array(values, pa.float64())
    try:
        return numbers.cast(pa.int64())
    except pa.ArrowInvalid:
        return numbers
