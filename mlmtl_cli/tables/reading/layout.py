"""Where the header lies among a sheet's first rows, and what its columns are called."""

import re
from collections.abc import Sequence
from itertools import pairwise
from statistics import median_high

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import MISSING_WORDS, UNESCAPING
from mlmtl_cli.tables.roles import name_key

MAX_COLUMNS = 20_000
HEAD_ROWS = 100  # the header is looked for among these
UNNAMED = "Unnamed: "
_REPEATED = re.compile(r" \(repeated in column \d+\)$")
_PLAIN_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d+)?\s*")


def find_header(rows: Sequence[Sequence[str]], expect: Sequence[str]) -> tuple[int, int]:
    """The position of the header among `rows`, not all blank, and the number of expected names in it."""
    if wanted := set(map(name_key, expect)):
        hits = []
        for row in rows:
            hits.append(len(wanted.intersection(map(name_key, row))))
            if hits[-1] == len(wanted):
                break
        if max(hits):
            return hits.index(max(hits)), max(hits)
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = median_high([count for count in filled if count][-HEAD_ROWS // 2 :])
    for at, count in enumerate(filled):
        # A title is much shorter than a row of data, or shorter and set apart from it.
        apart = at + 1 < len(rows) and not filled[at + 1]
        if count >= usual or (2 * count > usual and not apart):
            return at, 0
    raise AssertionError("some row is as full as the median")


def first_data_row(rows: Sequence[Sequence[str]], names: Sequence[str]) -> int:
    """Where the data begins when the user gives the names: below any titles, and below those same names."""
    at, hits = find_header(rows, names)
    if hits == len(names) and any(_number(name) is None for name in names):
        return at + 1
    for at, row in enumerate(rows):
        filled = [cell for cell in row if cell.strip()]
        apart = not "".join(cell for below in rows[at + 1 : at + 2] for cell in below).strip()
        is_title = len(filled) == 1 < len(names) and _number(filled[0]) is None
        is_remark = filled and (
            row[0].split(" ")[0] == "#" or (len(row) < len(names) and (apart or row[0][:1] == "#"))
        )
        if filled and not is_title and not is_remark:
            return at
    return 0


def check_header(rows: Sequence[Sequence[str]], at: int, is_named: bool, table: str) -> None:
    """Refuse a header that is a row of data. `is_named`: whether it has a name that the user expects."""
    header = rows[at]
    below = [row for row in rows[at + 1 :] if len(row) == len(header)]
    if len(below) < 2 or all(_number(cell) is None for cell in header):
        return
    columns = [[cell.strip() for cell in cells] for cells in zip(*below, strict=True)]
    numbers = [_numbers(cells) for cells in columns]

    def is_data(row: Sequence[str], *, recurring: bool) -> bool:
        alike = []
        for cell, cells, values in zip(row, columns, numbers, strict=True):
            if (value := _number(cell)) is None:
                is_blank = cell.strip().lower() in MISSING_WORDS
                alike.append(is_blank or not (values or (recurring and cell.strip() not in cells)))
            else:
                spread = max(values) - min(values) + 1 if values else 0
                alike.append(bool(values) and min(values) - 2 * spread <= value <= max(values) + 2 * spread)
        return all(alike) and any(_number(cell) is not None for cell in row)

    counted = [value for value in map(_number, header) if value is not None]
    # pandas numbers unnamed columns 0,1,2, and years follow each other; 1,2,3 may as well be data.
    is_counting = len(counted) > 1 and counted[0] != 1 and all(b - a == 1 for a, b in pairwise(counted))
    above = [row for row in rows[:at] if len(row) == len(header)]
    if any(is_data(row, recurring=False) for row in above) or (
        not is_counting and is_data(header, recurring=is_named)
    ):
        raise InputError(
            f"{table}: there is no header, only rows of data. Name the {len(header)} columns in their order "
            "with --columns, such as --columns shop,price,units."
        )


def _number(cell: str) -> float | None:
    return float(cell.replace(",", ".")) if _PLAIN_NUMBER.fullmatch(cell) else None


def _numbers(cells: Sequence[str]) -> list[float]:
    """The column's values if it holds only numbers and blanks, and else none."""
    values = [_number(cell) for cell in cells if cell.lower() not in MISSING_WORDS]
    return [] if None in values else [value for value in values if value is not None]


def column_names(cells: Sequence[str], place: str) -> list[str]:
    if len(cells) > MAX_COLUMNS:
        raise InputError(
            f"{place}: {len(cells):,} columns are more than the limit of {MAX_COLUMNS:,}. Keep fewer columns."
        )
    names = [cell.strip().lstrip("\ufeff") or f"{UNNAMED}{at}" for at, cell in enumerate(cells)]
    names = [re.sub(*UNESCAPING, name) for name in names]
    first: dict[str, int] = {}
    return [
        name if first.setdefault(name, at) == at else f"{name} (repeated in column {at})"
        for at, name in enumerate(names, 1)
    ]


def first_name(name: str) -> str:
    """The name that a column had in its file, where an earlier one may have had it too."""
    return _REPEATED.sub("", name) if name.endswith(")") else name
