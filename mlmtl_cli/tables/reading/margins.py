"""What lays out a sheet but is no data: blank rows and columns, rows of units or totals, footnotes."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlmtl_cli.core.arrays import Floats, Mask
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import TEXT, Column, among, cell_text, mask, matches
from mlmtl_cli.tables.cells.numbers import UNIT_WORD, parse_numbers

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?")
FOOTNOTE = re.compile(
    r'"?((sources?|notes?|quelle) ?:|(exported|generated|downloaded) |©|\(\d+ rows?( affected)?\))',
    re.IGNORECASE,
)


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


def ends_with_footnote(cells: pa.Table) -> bool:
    """Whether the last row holds nothing but a remark such as "Source: …"."""
    filled = [cell for cell in _row(cells, len(cells) - 1).to_pylist() if cell]
    return cells.num_columns > len(filled) == 1 and FOOTNOTE.match(filled[0]) is not None


def is_totals(last: pa.Table, every_row: Iterable[pa.Table], decimal: str) -> bool:
    """Whether the row `last` is headed Total, and holds the sum of some column of the rows before it."""
    cells = _row(last, 0).to_pylist()
    if not _TOTAL.fullmatch(next(filter(None, cells), "")):
        return False

    def numbers(rows: pa.Table, name: str) -> Floats:
        try:
            return parse_numbers(Column(name, rows[name].combine_chunks(), str, decimal)).values
        except InputError:
            return np.full(len(rows), np.nan)

    names = [name for name, cell in zip(last.column_names, cells, strict=True) if re.search("[1-9]", cell)]
    sums, terms = np.zeros((2, len(names)))
    for rows in every_row:
        for at, name in enumerate(names):
            values = np.nan_to_num(numbers(rows, name))
            sums[at], terms[at] = sums[at] + values.sum(), terms[at] + np.count_nonzero(values)
    totals = np.array([numbers(last, name)[0] for name in names])
    return bool(((terms > 2) & np.isclose(sums - totals, totals, 1e-3, 0)).any())


def _row(cells: pa.Table, row: int) -> pa.Array:
    return pa.array([cell_text(column[row].as_py()).strip().lower() for column in cells.columns], TEXT)
