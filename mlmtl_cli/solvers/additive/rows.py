"""A table as the terms see it: its columns, its keys, and the units that the keys form."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, grouped_order
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.threads import in_pieces
from mlmtl_cli.predictors.basis import Basis

PIECE_ROWS, GLANCED_ROWS = 2**15, 2**10
Filter = Callable[[Floats], Floats]


@dataclass(frozen=True, eq=False)
class Units:
    codes: Ints  # (U, keys)
    of_row: Ints  # (n,) int32; -1 where a key is unknown

    def __len__(self) -> int:
        return len(self.codes)

    def within(self, other: "Units") -> Ints | None:
        """The unit of `other` that holds each of these, if these are nested in those."""
        if len(other) > len(self):
            return None
        parent = np.full(len(self) + 1, -1)
        for rows in slice(GLANCED_ROWS), slice(None):  # the first few mostly show that they are not
            parent[self.of_row[rows]] = other.of_row[rows]
            if (parent[self.of_row[rows]] != other.of_row[rows]).any():
                return None
        return parent[:-1] if parent[:-1].min(initial=0) >= 0 else None


class Rows:
    def __init__(self, data: Dataset, basis: Basis, within: Filter | None = None) -> None:
        """`within` is a linear filter of (n, k) columns that the targets have been through, such as one that
        takes out each series' moving level. The lines and curves then go through it too."""
        self.data, self.basis, self.within = data, basis, within
        self.modes = data.tasks.shape[1]
        self.first_factor = self.modes + (0 if data.categories is None else data.categories.shape[1])
        self.group_key = self.first_factor + len(basis.factors)
        self._keys: dict[int, Ints] = {}
        self._units: dict[tuple[int, ...], Units] = {}
        self._parents: dict[tuple[tuple[int, ...], ...], Ints | None] = {}
        # Threads share this, so it is replaced in one step, and only by finished columns.
        self._computed: tuple[Ints, Floats] = np.empty(0, np.intp), np.empty((len(data), 0), np.float32)

    @classmethod
    def ordered(cls, data: Dataset, basis: Basis) -> "Rows":
        return cls(data.take(in_content_order(data, basis)), basis)

    def __len__(self) -> int:
        return len(self.data)

    def with_targets(self, data: Dataset) -> "Rows":
        """For the same rows with other targets and weights. Their columns and units are computed once."""
        self.columns(np.arange(self.basis.curve_starts[-1]))
        rows = copy.copy(self)
        rows.data = data
        return rows

    def columns(self, wanted: Ints) -> Floats:
        """(n, len(wanted)) float32. Columns that were asked for before are not computed again."""
        known, columns = self._computed
        places = known.searchsorted(wanted)
        if not np.array_equal(known[places[places < len(known)]], wanted):
            found = self._filled(len(wanted), lambda rows, out: self._compute(wanted, rows, out))
            if self.within is not None and wanted.any():
                found[:, wanted > 0] = self.within(found[:, wanted > 0])
            self._computed = wanted, found
            return found
        if len(wanted) == len(known):
            return columns
        return self._filled(len(wanted), lambda rows, out: columns[rows].take(places, 1, out, "clip"))

    def _compute(self, wanted: Ints, rows: slice, out: Floats) -> None:
        piece = self.data.take(rows)
        out[:] = self.basis.columns(piece.x, wanted, np.float32, piece)

    def _filled(self, width: int, fill: Callable[[slice, Floats], object]) -> Floats:
        found = np.empty((len(self), width), dtype=np.float32)
        in_pieces(lambda rows: fill(rows, found[rows]), len(self), PIECE_ROWS)
        return found

    def key(self, number: int) -> Ints:
        if number not in self._keys:
            groups = self.data.groups if number == self.group_key else None
            self._keys[number] = (
                self.basis.key(self.data, number)
                if groups is None
                else np.unique(groups, return_inverse=True)[1]
            )
        return self._keys[number]

    def units(self, index: tuple[int, ...], keep: bool = True) -> Units:
        if index in self._units:
            return self._units[index]
        keys = np.column_stack([self.key(number) for number in index] or [np.empty((len(self), 0), np.int64)])
        codes, position = distinct_rows(keys)
        known = (codes >= 0).all(axis=1)
        units = Units(codes[known], np.where(known, np.cumsum(known) - 1, -1).astype(np.int32)[position])
        if keep:
            self._units[index] = units
        return units

    def parents(self, inner: tuple[int, ...], outer: tuple[int, ...]) -> Ints | None:
        """See `Units.within`."""
        if (inner, outer) not in self._parents:
            self._parents[inner, outer] = self.units(inner).within(self.units(outer))
        return self._parents[inner, outer]


def in_content_order(data: Dataset, basis: Basis) -> Ints:
    """Sorts the rows by task and then by their values, so that the order they came in leaves no trace."""
    mix = np.zeros(basis.n_features)
    mix[basis.lines] = np.sqrt(np.arange(2.0, len(basis.lines) + 2)) / np.pi / basis.scale
    content = data.y / (data.y.std() or 1.0) + data.x @ mix
    ties = [] if data.categories is None else list(data.categories.T)
    ties += [] if data.groups is None else [data.groups]
    order = grouped_order(task := data.task_index[1], content := content.round(7))
    is_tied = np.diff(content[order]) == 0
    is_tied = np.append(is_tied, False) | np.append(False, is_tied)
    tied = np.sort(order[is_tied])
    order[is_tied] = tied[np.lexsort([each[tied] for each in (data.row_weights, *ties, content, task)])]
    return order
