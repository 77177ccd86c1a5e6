"""What lays out a sheet but is no data: blank rows and columns, a row of units, a row of totals."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlmtl_cli.arrays import Mask
from mlmtl_cli.data.cells.column import TEXT, Column, among, cell_text, mask, matches
from mlmtl_cli.data.cells.numbers import UNIT_WORD, parse_numbers
from mlmtl_cli.errors import InputError

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?")


def is_blank(cells: pa.ChunkedArray) -> Mask:
    blank = pc.equal(pc.utf8_trim_whitespace(cells), "") if cells.type == TEXT else cells.is_null()
    return mask(blank.combine_chunks())


def blank_rows(cells: pa.Table) -> Mask:
    blank = np.ones(len(cells), dtype=bool)
    for column in cells.columns:
        rows = np.flatnonzero(blank)
        if not len(rows):
            break
        blank[rows] = is_blank(column if len(rows) == len(cells) else column.take(rows))
    return blank


def starts_with_units(cells: pa.Table) -> bool:
    """Whether the first row holds only units, such as (kg) or $, one of them above a number."""
    if len(cells) < 2:
        return False
    first, second = _row(cells, 0), _row(cells, 1)
    units = matches(first, rf"^([(\[]\D.*[)\]]|{UNIT_WORD})$")
    return bool((units | among(first, ("", "-"))).all() and (units & matches(second, r"^-?\d")).any())


def ends_with_totals(cells: pa.Table, decimal: str) -> bool:
    """Whether the last row is headed Total, and holds the sum of some column."""
    last = _row(cells, len(cells) - 1).to_pylist() if len(cells) > 2 else []
    if not _TOTAL.fullmatch(next(filter(None, last), "")):
        return False
    for name, cell in zip(cells.column_names, last, strict=True):
        if re.search(r"[1-9]", cell):
            try:
                values = parse_numbers(Column(name, cells[name].combine_chunks(), str, decimal)).values
            except InputError:
                continue
            if np.count_nonzero(values[:-1]) > 1 and np.isclose(np.nansum(values[:-1]), values[-1], 1e-3, 0):
                return True
    return False


def _row(cells: pa.Table, row: int) -> pa.Array:
    return pa.array([cell_text(column[row].as_py()).strip().lower() for column in cells.columns], TEXT)
