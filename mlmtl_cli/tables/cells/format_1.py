"""Typed cells as models of format 1 learned them, so that those models keep their levels and trends."""

from collections.abc import Iterator
from datetime import timedelta
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlmtl_cli.tables.cells.column import TEXT, Column, as_text, matches, to_arrow
from mlmtl_cli.tables.cells.numbers import durations

_UUID = r"^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$"


def former_numbers(column: Column) -> pa.Array | None:
    """The numbers under which Parquet stores a column of periods, if it is one."""
    if column.source is None or not isinstance(column.source.dtype, pd.PeriodDtype):
        return None
    return pa.array(column.source.array.asi8, mask=column.source.isna().to_numpy())


def former_spellings(column: Column) -> Iterator[pa.Array]:
    """Each other text that the column's distinct cells may have had as labels."""
    text, position = column.distinct
    rows = np.zeros(len(text), dtype=np.int64)
    rows[position] = np.arange(len(position))
    cells = column.cells.take(rows if len(position) else rows[:0])
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    if len(cells) < len(text):
        return
    if (ordinals := former_numbers(column)) is not None and column.source is not None:
        yield as_text(ordinals.take(rows))
        yield as_text(to_arrow(column.source.iloc[rows].dt.to_timestamp()))
    elif pa.types.is_temporal(cells.type):
        yield pc.replace_substring_regex(cells.cast(TEXT), r"( 00:00:00)?(\.0+)?$", "").fill_null("")
        yield cells.cast(TEXT).fill_null("")
    elif matches(text, f"{_UUID}|^$").all():
        yield pa.array([cell and str(UUID(cell).bytes) for cell in text.to_pylist()], TEXT)
    elif not np.isnan(seconds := durations(column.plain)).all():  # a workbook's
        yield pa.array(["" if np.isnan(each) else str(timedelta(seconds=each)) for each in seconds], TEXT)
