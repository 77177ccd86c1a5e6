"""Where the header lies among a sheet's first rows, and what its columns are called."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_high

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.roles import name_key

MAX_COLUMNS = 20_000
HEAD_ROWS = 100  # the header is looked for among these
UNNAMED = "Unnamed: "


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


def column_names(cells: Sequence[str], place: str) -> list[str]:
    if len(cells) > MAX_COLUMNS:
        raise InputError(
            f"{place}: {len(cells):,} columns are more than the limit of {MAX_COLUMNS:,}. Keep fewer columns."
        )
    names = [cell.strip().lstrip("\ufeff") or f"{UNNAMED}{at}" for at, cell in enumerate(cells)]
    for name, count in Counter(names).items():
        if count > 1:
            first, second, *_ = (at for at, other in enumerate(names, 1) if other == name)
            raise InputError(f"{place}: columns {first} and {second} are both named {name!r}. Rename one.")
    return names
