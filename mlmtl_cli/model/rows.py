"""A table's chunks as one Dataset, and the place in the table of each of its rows."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Ints, Mask
from mlmtl_cli.core.dataset import Dataset, concatenate
from mlmtl_cli.core.threads import overlapped
from mlmtl_cli.tables.encoding.encoder import Encoded, Encoder
from mlmtl_cli.tables.encoding.marks import Notes
from mlmtl_cli.tables.table import Places, Table


@dataclass(frozen=True, eq=False)
class LoadedRows:
    data: Dataset
    notes: Notes
    origins: Sequence[tuple[Places, Ints]]  # for each chunk, its places and its row behind each row of `data`

    def take(self, kept: Mask) -> "LoadedRows":
        parts = np.split(kept, np.cumsum([len(rows) for _, rows in self.origins])[:-1])
        origins = [(places, rows[own]) for (places, rows), own in zip(self.origins, parts, strict=True)]
        return LoadedRows(self.data.take(kept), self.notes, origins)

    def place(self, position: int) -> str:
        for places, rows in self.origins:
            if position < len(rows):
                return places(rows[position])
            position -= len(rows)
        raise IndexError(position)


def load_table(table: Table, encoder: Encoder) -> LoadedRows:
    encoded = encoder.encode(table, with_target=True)
    return LoadedRows(encoded.data, encoded.notes, [(table.place, encoded.rows)])


def load_chunks(chunks: Iterable[Table], encoder: Encoder, n_rows: int) -> LoadedRows:
    """Each array is allocated once, for all `n_rows` of the table, so that no second copy is ever held."""

    def encode(chunk: Table) -> tuple[Encoded, Places]:
        return encoder.encode(chunk, with_target=True), chunk.place

    capacity = n_rows * len(encoder.outputs)
    encoder.check_size(capacity, "the table")
    arrays: dict[str, Any] = {}
    views, notes, origins, end = [], Notes(), [], 0
    for encoded, places in overlapped(encode, chunks):
        part = encoded.data
        for each in fields(part):
            if isinstance(values := getattr(part, each.name), np.ndarray):
                if each.name not in arrays:
                    arrays[each.name] = np.zeros((capacity, *values.shape[1:]), values.dtype)
                if values.dtype != bool or values.any():  # pages that are never written take no memory
                    arrays[each.name][end : end + len(part)] = values
        end += len(part)
        views.append(replace(part.take(np.arange(0)), views=part.views))
        notes.add(encoded.marks)
        origins.append((places, encoded.rows.astype(np.int32)))
    data = replace(concatenate(views), **{name: values[:end] for name, values in arrays.items()})
    return LoadedRows(data, notes, origins)
