"""Predictors that are linear in each view, and the choice of views that all multi-view models share."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, find_rows, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.predictors.base import Predictor

PIECE_CELLS = 2**18  # temporaries of this many numbers stay in the cache


def pieces(rows: int, cells_a_row: int) -> list[slice]:
    step = max(PIECE_CELLS // max(cells_a_row, 1), 1)
    return [slice(start, start + step) for start in range(0, rows, step)]


def varying_columns(data: Dataset) -> Ints:
    return np.flatnonzero(np.ptp(data.x, axis=0) != 0)


def views_of(data: Dataset, columns: Ints) -> list[Any]:
    """The views in order of name, then the `columns` of x as one more."""
    views = [data.views[name] for name in sorted(data.views)]
    return [*views, data.x[:, columns]] if len(columns) else views


def is_dense(view: Any) -> bool:
    return isinstance(view, np.ndarray)


def present_rows(view: Any) -> Mask:
    return view.any(axis=1) if is_dense(view) else row_sums(abs(view)) > 0


def row_sums(view: Any) -> Floats:
    return view @ np.ones(view.shape[1])


def split_signs(view: Any) -> Any:
    """The positive parts of the features, then the negative parts."""
    parts = [(abs(view) + view) / 2, (abs(view) - view) / 2]
    if is_dense(view):
        return np.hstack(parts)
    from scipy import sparse

    return sparse.hstack(parts, format="csr")


def task_positions(seen: Ints, data: Dataset) -> Ints:
    """Each row's task among `seen`, or len(seen) for any other task."""
    tasks, position = data.task_index
    return (find_rows(seen, tasks) % (len(seen) + 1))[position]


@dataclass(frozen=True, eq=False)
class TaskWeights(Predictor):
    """One view's weights for each training task. One further task, their mean, serves all others."""

    kind = "task_weights"

    keys: Ints | None  # sorted task·width + feature of the stored weights; None if all are stored
    values: Floats  # (keys, draws)

    @classmethod
    def from_table(cls, table: Floats) -> "TaskWeights":
        """From weights (tasks, width)."""
        return cls(None, np.vstack([table, table.mean(axis=0)]).reshape(-1, 1))

    @classmethod
    def from_pairs(cls, tasks: Ints, features: Ints, values: Floats, shape: tuple[int, int]) -> "TaskWeights":
        """From the non-zero `values` (pairs, draws) of a table of `shape` (tasks, width)."""
        count, width = shape
        used, position = np.unique(features, return_inverse=True)
        keys = np.concatenate([tasks * width + features, count * width + used])
        values = np.concatenate([values, (sum_by(position, values, len(used)) / count).astype(values.dtype)])
        if 2 * len(keys) < (count + 1) * width:
            order = np.argsort(keys)
            return cls(keys[order], values[order])
        table = np.zeros(((count + 1) * width, values.shape[1]), dtype=values.dtype)
        table[keys] = values
        return cls(None, table)

    def scores(self, view: Any, position: Ints) -> Floats:
        """(n, draws) products of each row with the weights of its task."""
        (rows, width), draws = view.shape, self.values.shape[1]
        scores = np.zeros((rows, draws))
        if not len(self.values):
            return scores
        if is_dense(view) and self.keys is None:
            table = self.values.reshape(-1, width, draws)
            for piece in pieces(rows, width * draws):
                scores[piece] = np.einsum("ni,nid->nd", view[piece], table[position[piece]])
            return scores
        for piece in pieces(rows, draws * (1 + view.size // max(rows, 1))):
            row, feature, value = _entries(view[piece])
            slot = position[piece][row] * width + feature
            if self.keys is not None:
                wanted, slot = slot, np.searchsorted(self.keys[:-1], slot)
                value = value * (self.keys[slot] == wanted)
            scores[piece] = sum_by(row, value[:, None] * self.values[slot], len(scores[piece]))
        return scores


def _entries(view: Any) -> tuple[Ints, Ints, Floats]:
    if is_dense(view):
        row, feature = np.nonzero(view)
        return row, feature, view[row, feature]
    return np.repeat(np.arange(view.shape[0]), np.diff(view.indptr)), view.indices, view.data


@dataclass(frozen=True, eq=False)
class ViewLinear(Predictor):
    """A linear model for each task and view."""

    kind = "view_linear"

    columns: Ints  # of x, the last view
    tasks: Ints  # (T, modes)
    weights: tuple[TaskWeights, ...]
    intercepts: Floats  # (T + 1,)
    # "sum" of the views' scores; "mean" over the views that a row has; or "graph", the sum
    # after dividing each row by the root of its total
    combine: str = "sum"
    signs_split: bool = False
    slope: float = 1.0  # turns a least-squares score for ±1 into log-odds

    def predict(self, data: Dataset) -> Floats:
        position = task_positions(self.tasks, data)
        total, count = np.zeros(len(data)), np.zeros(len(data))
        for view, weights in zip(views_of(data, self.columns), self.weights, strict=True):
            view = split_signs(view) if self.signs_split else view
            scores = weights.scores(view, position)[:, 0]
            if self.combine == "graph":
                scores /= np.sqrt(np.maximum(row_sums(abs(view)), 1e-300))
            elif self.combine == "mean":
                count += scores != 0  # a view with nothing but unknown features is missing too
            total += scores
        return self.slope * (total / np.maximum(count, 1) + self.intercepts[position])
