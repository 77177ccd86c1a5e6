"""Boosted trees as plain arrays, and the columns that they split on."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.stored import Stored
from mlmtl_cli.core.threads import in_pieces
from mlmtl_cli.predictors.base import Predictor
from mlmtl_cli.predictors.basis import Signal
from mlmtl_cli.predictors.pooled import look_up

PIECE_CELLS = 2**17  # (row, tree) pairs that descend together
COMPILED_CELLS = 2**21
PIECE_ROWS = 2**15


def label_codes(data: Dataset, id_views: tuple[str, ...]) -> list[Ints]:
    """The codes of each task mode, of the categories, then of the id in each one-hot view (-1 if none)."""
    views = [data.views[name] for name in id_views]
    ids = [np.rint(view @ np.arange(1.0, view.shape[1] + 1)).astype(np.int64) - 1 for view in views]
    return [*data.tasks.T, *(() if data.categories is None else data.categories.T), *ids]


@dataclass(frozen=True, eq=False)
class TreeColumns(Stored):
    """Rows as one matrix: categories, the labels' mean targets, features, views, attributes, then signals."""

    kind = "tree_columns"

    id_views: tuple[str, ...]
    categories: tuple[Floats, ...]  # for each label column: code → category; empty if it is not one
    means: tuple[Floats, ...]  # likewise code → shrunk mean of the centred target
    view_columns: dict[str, Ints]  # of the other views
    signals: tuple[Signal, ...] = ()

    @property
    def n_categorical(self) -> int:
        return sum(len(table) > 0 for table in self.categories)

    def are_attributes(self, data: Dataset, width: int) -> Mask:
        """Of a matrix with `width` columns."""
        count = sum(each.plain.shape[1] for each in data.schema.attributes) if data.schema else 0
        after = np.arange(width)[::-1] - len(self.signals)
        return (after >= 0) & (after < count)

    def matrix(self, data: Dataset) -> Floats:
        codes = label_codes(data, self.id_views)
        columns: list[Any] = [
            look_up(table, labels, unknown)
            for tables, unknown in ((self.categories, np.nan), (self.means, 0.0))
            for table, labels in zip(tables, codes, strict=True)
            if len(table)
        ]
        columns.append(data.x)
        for name, kept in self.view_columns.items():
            block = data.views[name][:, kept]
            columns.append(block if isinstance(block, np.ndarray) else block.toarray())
        for at, each in enumerate(
            data.schema.attributes if data.schema and data.described is not None else ()
        ):
            columns.append(each.plain[np.asarray(data.described)[:, at]])
        return np.column_stack([*columns, *(signal.values(data.x) for signal in self.signals)])


@dataclass(frozen=True, eq=False)
class Trees(Predictor):
    """The sum of `baseline` and one leaf of each tree. The nodes of all trees are numbered together."""

    kind = "trees"

    columns: TreeColumns
    baseline: float
    roots: Ints  # (trees,)
    children: Ints  # (nodes, 2) left and right; a leaf has 0, which is nobody's child
    feature: Ints  # (nodes,)
    threshold: Floats  # (nodes,) a number up to this goes left
    missing_left: Mask  # (nodes,) where an unknown category goes
    category_set: Ints  # (nodes,) a row of `left_categories`, or -1 for a split on a number
    left_categories: Ints  # (sets, words) a bit for each category, 32 to a word
    value: Floats  # (nodes,)

    def describe(self) -> dict[str, Any]:
        return {"trees": len(self.roots)}

    def predict(self, data: Dataset) -> Floats:
        if len(data) > PIECE_ROWS:
            pieces = in_pieces(lambda rows: self.predict(data.take(rows)), len(data), PIECE_ROWS)
            return np.concatenate(pieces)
        matrix = self.columns.matrix(data)
        if len(matrix) * len(self.roots) > COMPILED_CELLS or "numba" in sys.modules:
            from mlmtl_cli.core.tree_walk import leaves_sum

            nodes = self.children, self.feature, self.threshold, self.missing_left, self.category_set
            return self.baseline + leaves_sum(
                np.ascontiguousarray(matrix), self.roots, *nodes, self.left_categories, self.value
            )
        return self.baseline + self.walked(matrix)

    def walked(self, matrix: Floats) -> Floats:
        """The sums of the leaves, by NumPy alone."""
        pieces = np.array_split(matrix, 1 + len(matrix) * len(self.roots) // PIECE_CELLS)
        return np.concatenate([self._sum_leaves(piece) for piece in pieces])

    def _sum_leaves(self, matrix: Floats) -> Floats:
        node = np.tile(self.roots, len(matrix))
        moving = np.arange(len(node))
        while len(moving := moving[self.children[node[moving], 0] > 0]):
            at = node[moving]
            values = matrix[moving // len(self.roots), self.feature[at]]
            missing = np.isnan(values)
            left = np.where(missing, self.missing_left[at], values <= self.threshold[at])
            known = np.flatnonzero((self.category_set[at] >= 0) & ~missing)
            word, bit = np.divmod(values[known].astype(np.int64), 32)
            listed = word < self.left_categories.shape[1]
            left[known] = (self.left_categories[self.category_set[at[known]], word * listed] >> bit) & listed
            node[moving] = self.children[at, 1 - left]
        return self.value[node].reshape(len(matrix), len(self.roots)).sum(axis=1)
