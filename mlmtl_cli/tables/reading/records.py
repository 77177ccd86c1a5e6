"""What the readers of files that are taken in whole have in common."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import to_arrow, typed_numbers
from mlmtl_cli.tables.cells.value_labels import ValueLabels
from mlmtl_cli.tables.reading.columnar import plain_frame
from mlmtl_cli.tables.reading.layout import column_names
from mlmtl_cli.tables.roles import listed, name_key

_FIRST, _LAST = (np.datetime64(day, "s").astype(float) for day in ("0001-01-01", "10000-01-01"))


@dataclass(frozen=True, eq=False)
class Found:
    frame: pd.DataFrame
    value_labels: Mapping[str, ValueLabels] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


def named_table(titles: Collection[str], title: str, name: str, what: str = "table") -> str:
    """The one of a file's `titles` that --sheet names."""
    alike = [title] if title in titles else [each for each in titles if name_key(each) == name_key(title)]
    if len(alike) != 1:
        raise InputError(f"{name}: there is no {what} {title!r}. The {what}s are {listed(list(titles), 20)}.")
    return alike[0]


def chosen_table(
    columns: Mapping[str, Collection[str]], name: str, expect: Sequence[str], title: str | None
) -> tuple[str, tuple[str, ...]]:
    """The table `title`, or else the one with most of the expected columns, and a note of any others."""
    if not columns:
        raise InputError(f"{name}: the file holds no table. Give one with rows and named columns.")
    if title is not None:
        return named_table(columns, title, name), ()
    wanted = set(map(name_key, expect))
    hits = {each: len(wanted.intersection(map(name_key, own))) for each, own in columns.items()}
    if len(best := [each for each in hits if hits[each] == max(hits.values())]) > 1:
        raise InputError(f"{name}: the tables {listed(best)} suit equally well. Name one with --sheet.")
    note = f"{name}: read the table {best[0]!r}, and no other. Choose one with --sheet."
    return best[0], (note,) * (len(columns) > 1)


def frame_of(rows: Sequence[Sequence[Any]], names: Sequence[str], name: str) -> pd.DataFrame:
    """Each cell keeps its own type, so that a long id beside a blank is not rounded."""
    return pd.DataFrame(rows, columns=column_names(names, name), dtype=object)


def settled(frame: pd.DataFrame) -> pd.DataFrame:
    """Each column in one type, which all its chunks then share. Numbers beside text keep their own."""
    for name in frame.columns[frame.dtypes == "object"]:
        cells = to_arrow(frame[name])
        if not pa.types.is_large_string(cells.type) or typed_numbers(frame[name]) is None:
            frame[name] = plain_frame(pa.table([cells], ["cells"]))["cells"].array
    return frame


def as_dates(seconds: Floats, name: str, column: str) -> Any:
    """Of seconds since 1970."""
    _refuse((seconds < _FIRST) | (seconds >= _LAST), name, column, "a date outside the years 1 to 9999")
    return np.round(seconds * 1000).astype("datetime64[ms]")


def as_durations(seconds: Floats, name: str, column: str) -> Any:
    _refuse(np.abs(seconds) > 9e9, name, column, "a duration of centuries")
    return np.round(seconds * 1000).astype("timedelta64[ms]")


def _refuse(cells: Any, name: str, column: str, what: str) -> None:
    if cells.any():
        raise InputError(
            f"{name}, row {cells.argmax() + 1}: column {column!r} holds {what}. Correct the cell, or the "
            "column's format."
        )
