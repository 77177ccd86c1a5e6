"""What is known of the levels of one task column, whether they have training rows or not."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from mlmtl_cli.core.arrays import Floats, Ints, scramble
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.schema import LevelAttributes
from mlmtl_cli.core.similarity import Coordinates, smooth_kernel
from mlmtl_cli.core.stored import Stored
from mlmtl_cli.tables.attributes.descriptors import Descriptors, learn_descriptors
from mlmtl_cli.tables.cells.column import TEXT, Column
from mlmtl_cli.tables.cells.labels import Labels, label_hashes, label_keys
from mlmtl_cli.tables.encoding.readings import Reading
from mlmtl_cli.tables.roles import by_name, listed
from mlmtl_cli.tables.table import Table

LANDMARKS = 1000  # levels with which all others are compared
MOST_CELLS = 200_000_000
PLAIN_COLUMNS, TREE_COORDINATES = 100, 16  # trees see up to so many attributes, or else so many coordinates
UNLIKE = 2.0  # times the distance from its nearest neighbour that one in ten of the levels with rows exceeds


@dataclass(frozen=True, eq=False)
class Kernel(Stored):
    kind = "kernel"

    descriptors: Descriptors | None  # None: the table holds the similarities themselves
    landmarks: Floats | list[str]  # their vectors, or else the names of their columns
    coordinates: Coordinates
    usual_gap: float  # 1 less a landmark's similarity to its nearest neighbour

    def similarities(self, table: Table) -> tuple[Floats, Floats | None]:
        """(levels, landmarks), and the levels' own vectors."""
        if self.descriptors is None:
            return _matrix(table, list(self.landmarks)), None
        return smooth_kernel(vectors := self.descriptors.vectors(table), np.asarray(self.landmarks)), vectors


@dataclass(frozen=True, eq=False)
class Attributes(Stored):
    kind = "attributes"

    name: str
    column: str
    mode: int
    exact: bool  # as in the column's Labels
    is_joined: bool  # they were columns of the table itself, and are read from it for a new level
    kernels: tuple[Kernel, ...]
    levels: list[str]
    coordinates: tuple[Floats, ...]  # (levels, r) for each kernel
    plain: Floats  # (levels, q) what trees may split on
    oddness: Floats  # (levels,) above 1 for a level that is unlike all that had rows

    @cached_property
    def labels(self) -> Labels:
        return Labels(tuple(self.levels), self.exact)

    @property
    def names(self) -> list[str]:
        """Of the columns that it reads."""
        return [
            *dict.fromkeys(
                name for each in self.kernels if each.descriptors for name in each.descriptors.names
            )
        ]

    @cached_property
    def for_schema(self) -> LevelAttributes:
        *coordinates, plain = (np.pad(each, [(0, 1), (0, 0)]) for each in (*self.coordinates, self.plain))
        return LevelAttributes(self.name, self.mode, tuple(coordinates), plain)

    def with_levels(self, table: Table) -> "Attributes":
        """With the further levels that `table` describes. One that is known keeps what it has."""
        column = table.column(self.column)
        table = table.take(np.flatnonzero(self.labels.codes(column) < 0))
        if not len(table):
            return self
        coordinates, plain, oddness = [], [], np.zeros(len(table))
        for kernel, known in zip(self.kernels, self.coordinates, strict=True):
            similarities, vectors = kernel.similarities(table)
            coordinates.append(np.vstack([known, own := kernel.coordinates.of(similarities)]))
            is_plain = vectors is not None and vectors.shape[1] <= PLAIN_COLUMNS
            plain.append(vectors if vectors is not None and is_plain else own[:, :TREE_COORDINATES])
            if vectors is not None:
                gaps = -np.log(similarities.max(axis=1).clip(1e-300))
                oddness = np.maximum(oddness, np.sqrt(gaps / kernel.usual_gap) / UNLIKE)
        text, position = table.column(self.column).distinct
        added = np.hstack(plain)
        return replace(
            self,
            levels=self.levels + text.take(position).to_pylist(),
            coordinates=tuple(coordinates),
            plain=np.vstack([self.plain.reshape(-1, added.shape[1]), added]),
            oddness=np.append(self.oddness, oddness),
        )

    def describe(self, known: Labels) -> str:
        count = int(np.sum(self.labels.find(pa.array(known.names, TEXT)) < 0))
        what = f"{listed(self.names, 2)}: attributes" if self.names else "similarities"
        lacking = f"; {count:,} level(s) with rows have none" * bool(count)
        return (
            f"{self.name}: " * (not self.is_joined)
            + f"{what} of {self.column}, for {len(self.levels):,} levels{lacking}"
        )


def level_column(table: Table, tasks: tuple[str, ...]) -> int:
    """The mode whose levels a file of attributes lists, each of them once."""
    modes = [mode for mode, name in enumerate(tasks) if name in table.header]
    if not modes:
        raise InputError(
            f"{table.name}: attributes need a column named like a task column ({listed(tasks)}), but the "
            f"columns are {listed(list(table.header.names))}. Rename the one that holds the levels."
        )
    if len(table) * len(table.header.names) > MOST_CELLS:
        raise InputError(f"{table.name}: attributes may have {MOST_CELLS:,} cells. Leave out some columns.")
    # A product's row may name its brand, which is a task column too.
    return max(modes, key=lambda mode: len(table.column(tasks[mode]).distinct[0]))


def check_levels(column: Column, exact: bool) -> None:
    text, position = column.distinct
    keys = np.array(label_keys(text, exact).to_pylist(), dtype=object)[position]
    if (keys == "").any():
        raise column.error(
            int(np.argmax(keys == "")), "but every row needs a level. Fill the cell or delete the row."
        )
    if len(first := np.unique(keys, return_index=True)[1]) < len(keys):
        row = int(np.setdiff1d(np.arange(len(keys)), first)[0])
        earlier = column.place(int(np.argmax(keys == keys[row])))
        raise column.error(row, f"which is listed at {earlier} too. Keep one row for each level.")


def learn_attributes(
    table: Table, name: str, column: str, mode: int, known: Labels, names: list[str] | None = None
) -> Attributes:
    """`known` are the levels with rows. `names` are given for columns of the training table itself."""
    check_levels(cells := table.column(column), known.exact)
    used = np.flatnonzero(known.codes(cells) >= 0)
    if len(used) < 2:
        raise InputError(
            f"{table.name}: fewer than two of its levels of {column!r} have training rows, which have "
            f"{listed(known.names, 3)}. Check how the levels are spelt."
        )
    landmarks = used[np.argsort(scramble(label_hashes(cells)[used]))[:LANDMARKS]]
    others = list(by_name(each for each in names or table.header.names if each != cells.name))
    headers = Labels(tuple(cells.distinct[0].take(cells.distinct[1]).to_pylist()), known.exact).find(
        pa.array(others, TEXT)
    )
    kernels = []
    if len(others) > 1 and np.mean(headers >= 0) > 0.5:
        kernels.append(_given_kernel(table, others, headers, landmarks))
    for descriptors in () if kernels else learn_descriptors(table, others, used):
        vectors = descriptors.vectors(table.take(landmarks))
        kernel = smooth_kernel(vectors, vectors)
        gaps = -np.log((kernel - np.eye(len(kernel))).max(axis=1).clip(1e-300))
        kernels.append(
            Kernel(descriptors, vectors, Coordinates.learn(kernel), max(float(np.quantile(gaps, 0.9)), 0.25))
        )
    if not (kernels := [each for each in kernels if each.coordinates.transform.size]):
        raise InputError(
            f"{table.name}: no column tells the levels of {column!r} apart. Add attributes that vary."
        )
    empty = tuple(each.coordinates.transform[:0] for each in kernels)
    return Attributes(
        name,
        column,
        mode,
        known.exact,
        bool(names),
        tuple(kernels),
        [],
        empty,
        np.empty(0, np.float32),
        np.empty(0),
    ).with_levels(table)


def _given_kernel(table: Table, names: list[str], rows: Ints, landmarks: Ints) -> Kernel:
    """The column `names[j]` is of the level in row `rows[j]`."""
    if sorted(rows.tolist()) != list(range(len(table))):
        raise InputError(
            f"{table.name}: a matrix of similarities needs one column for each of its rows, and no other."
        )
    names = [names[at] for at in np.argsort(rows)]
    matrix = _matrix(table, names)
    if len(wrong := np.argwhere(np.abs(matrix - matrix.T) > 1e-3 * np.abs(matrix).max())):
        row, other = wrong[0]
        raise table.column(names[other]).error(
            row,
            f"but {table.place(other)} has {matrix[other, row]:g} for the same pair. Make it symmetric.",
        )
    if np.diag(matrix).mean() <= matrix.mean():
        raise InputError(
            f"{table.name}: levels are more like others than themselves. Give similarities, not distances."
        )
    return Kernel(
        None, [names[at] for at in landmarks], Coordinates.learn(matrix[np.ix_(landmarks, landmarks)]), 1.0
    )


def _matrix(table: Table, names: list[str]) -> Floats:
    matrix = np.array([Reading(name, "number").read(table.column(name))[0] for name in names]).T
    if len(blank := np.argwhere(np.isnan(matrix))):
        raise table.column(names[blank[0, 1]]).error(
            blank[0, 0], "but every pair needs a similarity. Fill the cell."
        )
    return matrix
