"""One sheet of an Excel or OpenDocument workbook."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import TEXT, cell_text
from mlmtl_cli.tables.reading.layout import HEAD_ROWS, check_header, column_names, find_header, first_data_row
from mlmtl_cli.tables.reading.records import named_table


class Sheet(NamedTuple):
    cells: pa.Table  # numbers where a column has nothing else, and otherwise text
    lines: Ints
    mixed: dict[str, pd.Series]  # the columns of numbers beside text, each cell in its own type
    notes: list[str]


def read_sheet(
    path: Path, name: str, expect: Sequence[str], title: str | None, columns: Sequence[str]
) -> Sheet:
    """The sheet `title`, or else the first visible one with most of the expected names."""
    found = []
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        for candidate in _titles(book, name, title):
            sheet = book.get_sheet_by_name(candidate)
            head = [list(map(cell_text, row)) for row in sheet.to_python(nrows=HEAD_ROWS)]
            if any(cell.strip() for row in head for cell in row):
                at, hits = find_header(head, () if columns else expect)
                found.append((hits, sheet, at, head))
    except CalamineError as error:
        raise InputError(
            f"{name}: not a workbook that can be read ({error}). Save the table as CSV."
        ) from None
    if not found:
        what = "the workbook's visible sheets are" if title is None else f"the sheet {title!r} is"
        raise InputError(f"{name}: {what} empty. Name a sheet with a header row and rows in --sheet.")
    hits, sheet, at, head = max(found, key=lambda candidate: candidate[0])
    if not columns:
        check_header(head, at, hits > 0 or not expect, name)
    elif len(columns) != len(head[0]):
        raise InputError(
            f"{name}: the sheet has {len(head[0])} columns, but --columns names {len(columns)}. Name each."
        )
    start = first_data_row(head, columns) if columns else at + 1
    header_line = (sheet.start or (0, 0))[0] + start
    names = column_names(columns or head[at], f"{name}:{header_line}")
    rows = sheet.to_python()[start:]
    arrays, mixed = [], {}
    for position, column in enumerate(names):
        values = [None if row[position] == "" else row[position] for row in rows]
        kinds = set(map(type, values)) - {type(None)}
        arrays.append(_numbers(values) if kinds <= {int, float} else pa.array(map(cell_text, values), TEXT))
        if arrays[-1].type == TEXT and kinds & {int, float}:
            mixed[column] = pd.Series(values, dtype=object)
    notes = [f"{name}: read the sheet {sheet.name!r}, and no other. Choose one with --sheet."] * (
        len(found) > 1
    )
    return Sheet(pa.table(arrays, names), header_line + 1 + np.arange(len(rows)), mixed, notes)


def _titles(book: CalamineWorkbook, name: str, title: str | None) -> list[str]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if title is None:
        return [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    return [named_table([sheet.name for sheet in sheets], title, name, "sheet")]


def _numbers(values: list[Any]) -> pa.Array:
    numbers = pa.array(values, pa.float64())
    try:
        return numbers.cast(pa.int64())
    except pa.ArrowInvalid:
        return numbers
