"""A grid, such as shops down and months across, as a table with a row for each cell."""

from dataclasses import dataclass, replace
from difflib import get_close_matches

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import is_empty, to_arrow
from mlmtl_cli.tables.cells.numbers import parse_numbers
from mlmtl_cli.tables.reading.layout import HEAD_ROWS, UNNAMED, first_name
from mlmtl_cli.tables.reading.margins import TOTAL
from mlmtl_cli.tables.roles import Roles, listed, name_key
from mlmtl_cli.tables.table import Places, Table

FEWEST_COLUMNS = 3  # that look like a grid


@dataclass(frozen=True, eq=False)
class _Cells(Places):
    """Each of `numbers` counts the cells of the grid, row by row."""

    headers: tuple[str, ...]

    @property
    def lines(self) -> Ints:
        return self.numbers // len(self.headers)

    def __call__(self, row: int) -> str:
        line, column = divmod(int(self.numbers[row]), len(self.headers))
        return f"{self.prefix}{line}, under {self.headers[column]!r}"


def unpivoted(table: Table, roles: Roles, *, keep_empty: bool) -> Table:
    """The columns without a role hold the target. A table that has the column `roles.unpivot` is no grid."""
    if roles.unpivot is None or roles.unpivot in table.header:
        return table
    (target,), frame, notes = roles.targets, table.frame, table.notes
    if target in table.header:
        raise InputError(
            f"{table.name}: there is a column {target!r}, but none named {roles.unpivot!r}. With --unpivot, "
            "--target gives a new name to the cells of a grid."
        )
    absent = [
        name for name in roles.tasks if name not in table.header and name_key(name) != name_key(roles.unpivot)
    ]
    if len(absent) == 1 and frame.columns[0].startswith(UNNAMED):  # a grid's corner is often empty
        frame = frame.rename(columns={frame.columns[0]: absent[0]})
    named = set(map(name_key, roles.named))
    across = [name for name in frame.columns if name_key(first_name(name)) not in named]
    if totals := [name for name in across if TOTAL.fullmatch(name.lower())]:
        notes += (f"{table.name}: passed over the column {listed(totals)}.",)
    if not (grid := [name for name in across if name not in totals]):
        raise InputError(
            f"{table.name}: every column has a role, so --unpivot has none to read. Leave it out."
        )
    columns = [frame[name] for name in grid]
    if len({column.dtype for column in columns}) > 1:
        columns = [column.astype(object).where(column.notna(), None) for column in columns]
    cells = pd.concat(columns, ignore_index=True)
    row, column = np.divmod(np.arange(len(cells)), len(grid))
    if not keep_empty:
        filled = ~is_empty(to_arrow(cells))[column * len(frame) + row]
        row, column = row[filled], column[filled]
    headers = tuple(map(first_name, grid))
    long = frame.drop(columns=across).take(row).reset_index(drop=True)
    long[roles.unpivot] = pd.array(headers, pd.StringDtype("pyarrow")).take(column)
    long[target] = cells.array.take(column * len(frame) + row)
    place = _Cells(table.place.prefix, table.place.numbers[row] * len(grid) + column, headers)
    return replace(table, frame=long, place=place, notes=notes, day_order=None)


def grid_hint(table: Table, roles: Roles) -> str:
    """For an error about columns that are missing: a sentence, if the table looks like a grid."""
    names, named = list(table.header.names), set(map(name_key, roles.named))
    absent = [name for name in roles.named if name not in table.header]
    if roles.unpivot or not absent or any(get_close_matches(name, names, cutoff=0.8) for name in absent):
        return ""
    head = table.take(slice(HEAD_ROWS))
    others = [name for name in names if name_key(name) not in named]
    try:
        grid = [name for name in others[:HEAD_ROWS] if parse_numbers(head.column(name)).stray is None]
    except InputError:
        return ""
    if len(grid) < max(FEWEST_COLUMNS, len(others[:HEAD_ROWS]) * 2 / 3):
        return ""
    name = next((name for name in absent if name not in roles.targets), "NAME")
    return (
        f" If this is a grid, with the target under {listed(grid, 2)}, add --unpivot {name}: those headers "
        f"then become the column {name}."
    )
