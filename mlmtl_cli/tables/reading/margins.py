"""What lays out a sheet but is no data: blank rows and columns, further headers, totals, footnotes."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import TEXT, Column, among, cell_text, is_missing, mask, matches
from mlmtl_cli.tables.cells.numbers import UNIT_WORD, parse_numbers
from mlmtl_cli.tables.reading.layout import HEAD_ROWS, UNNAMED, first_name

TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?")
MOST_HEADERS = 3  # below the first
MOST_GAPS = 20  # after which a second table is looked for
_FIGURE = (
    r"^\W{0,3}\d[^a-z]*(t[^a-z]+)?([a-z]{1,3}\W*\d*\W*){0,2}$"  # a number or a date, with a unit or a zone
)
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


def further_headers(cells: pa.Table) -> int:
    """How many of the first rows go on describing the columns, as a survey's questions and ids do."""
    below = cells.slice(MOST_HEADERS, HEAD_ROWS)
    rows = range(min(MOST_HEADERS, len(cells)))
    ids = [row for row in rows if matches(_row(cells, row), r'^\{ ?"importid"').any()]
    return (
        ids[-1] + 1 if ids else next((row for row in rows if not _heads(_row(cells, row), below)), len(rows))
    )


def second_header(cells: pa.Table, lines: Ints) -> int | None:
    """The first row that repeats the header, or that is like one and follows a blank row."""
    names = [first_name(name) for name in cells.column_names]
    named = [at for at, name in enumerate(names) if not name.startswith(UNNAMED)]
    texts = [at for at in named if cells[at].type == TEXT][:1]
    again = [
        np.flatnonzero(mask(pc.equal(cells[at], names[at]).combine_chunks()))[:MOST_GAPS] for at in texts
    ]
    gaps = np.flatnonzero(np.diff(lines) > 1)[:MOST_GAPS] + 1
    for row in np.unique(np.concatenate([*again, gaps, gaps[gaps + 1 < len(cells)] + 1])).tolist():
        own = _row(cells, row)
        repeats = sum(own[at].as_py() == names[at].lower() for at in named)
        if repeats > max(len(named) / 2, 1) or (row > 1 and _heads(own, cells.slice(0, min(row, HEAD_ROWS)))):
            return row if row + 1 < len(cells) else None
    return None


def _heads(row: pa.Array, data: pa.Table) -> bool:
    """Whether a row has words over two or more of the data's columns of numbers, and is like it in none."""
    if matches(row, _FIGURE).any():
        return False
    words = 0
    for at in np.flatnonzero(~is_missing(row))[:HEAD_ROWS].tolist():
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(data[at].cast(TEXT).fill_null("").combine_chunks()))
        cells = cells.filter(~is_missing(cells))
        if among(cells, (row[at].as_py(),)).any():
            return False
        words += bool(len(cells) and matches(cells, _FIGURE).mean() > 0.8)
    return words > 1


def ends_with_footnote(cells: pa.Table) -> bool:
    """Whether the last row holds nothing but a remark such as "Source: …"."""
    filled = [cell for cell in _row(cells, len(cells) - 1).to_pylist() if cell]
    return cells.num_columns > len(filled) == 1 and FOOTNOTE.match(filled[0]) is not None


def is_totals(last: pa.Table, every_row: Iterable[pa.Table], decimal: str) -> bool:
    """Whether the row `last` is headed Total, and holds the sum of some column of the rows before it."""
    cells = _row(last, 0).to_pylist()
    if not TOTAL.fullmatch(next(filter(None, cells), "")):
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
