"""The training rows as the sweep reads them: by column, on each view's distinct rows, in a fixed order."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.predictors.views import is_dense, varying_columns, views_of
from mlmtl_cli.solvers.machines import kernels
from mlmtl_cli.solvers.machines.condensing import condensed
from mlmtl_cli.solvers.multiview.distinct_rows import DistinctRows, number_rows, one_hot, split_by_task
from mlmtl_cli.solvers.problem import Problem

SHARE_LAYOUT = 1.5  # if splitting by task multiplies the distinct rows by less, one copy serves both uses


@dataclass(frozen=True, eq=False)
class Block:
    """The columns that are not empty. Unsigned positions spare the kernels a test for negative ones."""

    index: Ints  # (n,) the distinct row of each training row
    height: int  # distinct rows
    width: int  # features, empty ones included
    features: Ints  # (k,) of each column, ascending
    starts: Ints  # (k + 1,) of each column in `entries`
    entries: Floats  # single precision
    rows: Ints | None  # of each entry; None if a column's rows are consecutive
    first: Ints  # (k,) row of each column's first entry
    size: float  # the mean squared length of a row that is present
    tasks: Ints | None = None  # (k,) the task to which each column is confined, if it is

    @property
    def columns(self) -> tuple[Ints, Ints, Floats]:
        return self.starts, self.first, self.entries

    @property
    def lanes(self) -> int:
        """Copies of each distinct row's sums. They pay only if rows recur and the copies stay in cache."""
        return kernels.LANES if kernels.LANES * self.height <= min(len(self.index), 2**16) else 1

    @cached_property
    def slots(self) -> Ints:
        """(n,) the copy to which each training row adds."""
        if self.lanes == 1:
            return self.index
        return self.index * self.lanes + np.arange(len(self.index), dtype=np.uint32) % self.lanes

    @cached_property
    def groups(self) -> Ints:
        """Where each feature's columns start."""
        return np.flatnonzero(np.diff(self.features, prepend=-1, append=self.width))

    def project(self, values: Floats) -> Floats:
        """(…, height) products of the distinct rows with `values` (…, k)."""
        out = np.zeros((*values.shape[:-1], self.height))
        for vector, result in zip(np.atleast_2d(values), np.atleast_2d(out), strict=True):
            kernels.project(self.columns, self.rows, vector, result)
        return out

    def matrix(self) -> Any:
        """The distinct rows (height, k), in CSC form."""
        starts, rows = self.starts.astype(np.int64), self.rows
        if rows is None:
            rows = np.arange(starts[-1]) + np.repeat(
                self.first.astype(np.int64) - starts[:-1], np.diff(starts)
            )
        parts = self.entries.astype(float), rows.astype(np.int64), starts
        return sparse.csc_array(parts, shape=(self.height, len(self.features)))


@dataclass(frozen=True, eq=False)
class Design:
    y: Floats
    weights: Floats  # positive
    task: Ints  # (n,) position among `tasks`
    tasks: Ints  # (T, modes)
    columns: Ints  # of x, the last view
    views: tuple[Block, ...]
    modes: tuple[Block, ...]  # one-hot levels
    by_task: tuple[Block, ...]  # the views, with a column for each pair of feature and task that occurs
    is_condensed: bool  # the rows only match the moments of the real ones

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.views + self.modes


def design_of(problem: Problem, condenses: bool = False) -> Design:
    """`condenses` suits squared loss, and a machine that multiplies no two features of one view."""
    weighted = problem.rows.row_weights > 0
    data = problem.rows if weighted.all() else problem.rows.take(weighted)
    real_rows = len(data)
    if condenses and not data.views:
        data = condensed(data)
    tasks, task = data.task_index
    columns = varying_columns(data)
    views = views_of(data, columns)
    distinct = [number_rows(view) for view in views]
    # Sorting by content makes the order of the input irrelevant. The view with most distinct rows
    # leads, because it is the one whose sums would not fit in the cache.
    by_height = sorted(distinct, key=lambda rows: len(rows.example))
    order = np.lexsort([data.row_weights, data.y, task, *(rows.index for rows in by_height)])
    whole, by_task = [], []
    for view, rows in zip(views, distinct, strict=True):
        pairs, owner = split_by_task(rows, task)
        block = _block(view, pairs, order)
        by_task.append(_confine(block, owner))
        whole.append(block if block.height < SHARE_LAYOUT * len(rows.example) else _block(view, rows, order))
    modes = [
        _block(one_hot(levels, size), DistinctRows(*np.unique(levels, True, True)[1:]), order)
        for levels, size in zip(data.tasks.T, data.shape, strict=True)
    ]
    is_condensed = len(data) < real_rows
    y, weights = data.y[order], data.row_weights[order].astype(float)
    return Design(
        y, weights, task[order], tasks, columns, tuple(whole), tuple(modes), tuple(by_task), is_condensed
    )


@np.errstate(over="ignore")
def _block(view: Any, distinct: DistinctRows, order: Ints) -> Block:
    height, rows = len(distinct.example), None
    first: Ints
    if is_dense(view):
        table = view[distinct.example].astype(np.float32)
        features = np.flatnonzero(table.any(axis=0))
        entries = table.T[features].ravel()
        starts, first = np.arange(len(features) + 1) * height, np.zeros(len(features), dtype=int)
        present = table.any(axis=1).sum()
    else:
        table = view[distinct.example].astype(np.float32, copy=False)
        table.sum_duplicates()
        table.eliminate_zeros()
        present = np.count_nonzero(np.diff(table.indptr))
        table = table.tocsc()
        features = np.flatnonzero(np.diff(table.indptr))
        entries, rows = table.data, table.indices.astype(np.int32, copy=False).view(np.uint32)
        starts = np.append(table.indptr[features], table.nnz)
        first = rows[starts[:-1]]
    size = float(np.einsum("i,i", entries, entries, dtype=float) / present) if present else 1.0
    if not np.isfinite(size):
        raise FitError("a view holds a value that is not finite in single precision. Scale it down")
    index = distinct.index[order].astype(np.uint32)
    return Block(
        index, height, view.shape[1], features, _unsigned(starts), entries, rows, _unsigned(first), size
    )


def _confine(block: Block, owner: Ints) -> Block:
    """Cut each column where the task of its rows changes. The entries are shared, not copied."""
    first: Ints
    if block.rows is None:
        tops = np.flatnonzero(np.diff(owner, prepend=-1))
        starts = (block.starts[:-1, None].astype(np.int64) + tops).ravel()
        first = np.tile(tops, len(block.features))
    else:
        entry_task = owner.astype(np.min_scalar_type(owner.max()))[block.rows]
        opens = np.ones(len(entry_task), dtype=bool)
        opens[1:] = entry_task[1:] != entry_task[:-1]
        opens[block.starts[:-1]] = True
        starts = np.flatnonzero(opens)
        first = block.rows[starts]
    features = block.features[np.searchsorted(block.starts.astype(np.int64), starts, side="right") - 1]
    ends = _unsigned(np.append(starts, len(block.entries)))
    return replace(block, features=features, starts=ends, first=_unsigned(first), tasks=owner[first])


def _unsigned(positions: Ints) -> Ints:
    return positions.astype(np.uint64)
