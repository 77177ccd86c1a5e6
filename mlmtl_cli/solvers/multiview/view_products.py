"""Products of a view with one weight vector for each task: what rMTFL, IteM² and CSL-MTMV iterate on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mlmtl_cli.core.arrays import Floats, Ints, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.predictors.views import is_dense, present_rows, task_positions, varying_columns, views_of
from mlmtl_cli.solvers.multiview.distinct_rows import number_rows, split_by_task
from mlmtl_cli.solvers.problem import Problem


class ViewProduct:
    """The map from weights (tasks, width) to each row's score under its own task, and its transpose."""

    def __init__(self, view: Any, task: Ints, tasks: int) -> None:
        self.shape = tasks, view.shape[1]
        rows = number_rows(view)
        self.present = present_rows(view[rows.example])[rows.index]
        # Where the tasks share their dense rows, one matrix product scores every row for every task.
        self.shared = is_dense(view) and len(rows.example) * tasks <= 12 * len(task)
        self.index: Ints
        if self.shared:
            self.matrix, self.index = view[rows.example].astype(float), task * len(rows.example) + rows.index
            self.cells = tasks * len(rows.example)
        else:
            pairs, owner = split_by_task(rows, task)
            table = sparse.csr_array(view[pairs.example], dtype=float)
            columns = table.indices + np.repeat(owner, np.diff(table.indptr)) * view.shape[1]
            self.cells, self.index = len(owner), pairs.index
            self.matrix = sparse.csr_array(
                (table.data, columns, table.indptr), (self.cells, tasks * view.shape[1])
            )
        self._transposed = self.matrix.T

    def scores(self, weights: Floats) -> Floats:
        cells = weights @ self._transposed if self.shared else self.matrix @ weights.ravel()
        return cells.take(self.index)

    def sums(self, values: Floats, squared: bool = False) -> Floats:
        """(tasks, width) sums of the rows, or of their squares, times `values` (n,)."""
        cells = np.bincount(self.index, values, self.cells)
        if self.shared:
            return cells.reshape(self.shape[0], -1) @ (self.matrix**2 if squared else self.matrix)
        return ((self._transposed.power(2) if squared else self._transposed) @ cells).reshape(self.shape)


@dataclass(frozen=True, eq=False)
class ViewRows:
    """Rows of the training tasks, with a product for each view."""

    columns: Ints  # of x, the last view
    tasks: Ints  # (T, modes)
    task: Ints  # (n,) position among `tasks`
    y: Floats
    weights: Floats
    products: tuple[ViewProduct, ...]

    @classmethod
    def build(
        cls, data: Dataset, columns: Ints, tasks: Ints, change: Callable[[Any], Any] | None = None
    ) -> "ViewRows":
        """Rows of other tasks are left out. `change` is applied to each view."""
        task = task_positions(tasks, data)
        if task.max() == len(tasks):
            data, task = data.take(task < len(tasks)), task[task < len(tasks)]
        views = views_of(data, columns)
        products = tuple(ViewProduct(change(view) if change else view, task, len(tasks)) for view in views)
        return cls(columns, tasks, task, data.y, data.row_weights, products)

    @cached_property
    def task_weight(self) -> Floats:
        return np.maximum(self.task_sums(self.weights), 1e-300)

    def task_sums(self, values: Floats) -> Floats:
        return sum_by(self.task, values, len(self.tasks))

    def task_means(self, values: Floats) -> Floats:
        """(T,) weighted means, as if each task had one more row of 0, which steadies the small ones."""
        return self.task_sums(self.weights * values) / (self.task_weight + 1)

    def split(self, weights: Floats) -> list[Floats]:
        """The part of `weights` (T, all widths) that belongs to each view."""
        return np.split(weights, np.cumsum([product.shape[1] for product in self.products])[:-1], axis=1)


def training_rows(problem: Problem) -> ViewRows:
    return ViewRows.build(problem.rows, varying_columns(problem.rows), problem.rows.observed)


def conjugate_gradients(
    apply: Callable[[Floats], Floats],
    right: Floats,
    start: Floats,
    diagonal: Floats,
    tol: float,
    max_iter: int,
) -> tuple[Floats, bool]:
    """Solve apply(x) = right, for arrays of any shape, and say whether `tol` was reached."""
    from scipy.sparse.linalg import LinearOperator, cg

    size = right.size
    operator = LinearOperator((size, size), lambda x: apply(x.reshape(right.shape)).ravel(), dtype=float)
    scaling = LinearOperator((size, size), lambda x: x / diagonal.ravel(), dtype=float)
    solution, unfinished = cg(operator, right.ravel(), start.ravel(), rtol=tol, maxiter=max_iter, M=scaling)
    return finite(solution).reshape(right.shape), not unfinished


def finite(values: Floats) -> Floats:
    if not np.isfinite(values).all():
        raise FitError("the fit reached values that are not finite. Scale the features or raise the penalty")
    return values
