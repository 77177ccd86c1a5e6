"""Weighted rows laid out by task, for products with several sets of weights at once."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse

from mlmtl_cli.core.arrays import Floats, Ints, Mask, distinct_rows
from mlmtl_cli.core.blocks import GramBlock
from mlmtl_cli.core.dataset import Dataset, Sample
from mlmtl_cli.core.stats import BUCKET_RATIO, TaskStats


@dataclass(frozen=True, eq=False)
class TaskRows:
    """Tasks of like size share a bucket and are padded to one length. Input order leaves no trace."""

    tasks: Ints  # (T, modes)
    x: Floats  # (N, d), scaled by the roots of the row weights; padding is zero
    y: Floats  # (N,), likewise
    real: Mask  # (N,) not padding
    owner: Ints  # (N,) the position of each row's task
    buckets: tuple[tuple[slice, slice], ...]  # tasks, and their rows
    count: int  # the rows that these stand for
    groups: Ints  # (G,) sorted ids
    membership: sparse.csr_array  # (G, N) root weights

    @cached_property
    def group_weights(self) -> Floats:
        return self.membership.power(2).sum(axis=1)

    @cached_property
    def group_of_row(self) -> sparse.csr_array:
        return self.membership.T.tocsr()

    def scores(self, weights: Floats) -> Floats:
        """(T, K, d) → (N, K)."""
        scores = np.empty((len(self.y), weights.shape[1]))
        for tasks, rows in self.buckets:
            x, out = _by_task(self.x[rows], tasks), _by_task(scores[rows], tasks)
            np.matmul(x, weights[tasks].mT, out=out)
        return scores

    def moments(self, values: Floats) -> Floats:
        """(N, K) → (T, K, d): Xᵀv for each task."""
        moments = np.empty((len(self.tasks), values.shape[1], self.x.shape[1]))
        for tasks, rows in self.buckets:
            np.matmul(_by_task(values[rows], tasks).mT, _by_task(self.x[rows], tasks), out=moments[tasks])
        return moments

    def split(self, values: Floats) -> Iterator[tuple[slice, Floats]]:
        """(N, k) → each bucket's tasks, and a view (tasks, rows, k) of its values."""
        return ((tasks, _by_task(values[rows], tasks)) for tasks, rows in self.buckets)


def _by_task(rows: Floats, tasks: slice) -> Floats:
    count = tasks.stop - tasks.start
    return rows.reshape(count, len(rows) // count, rows.shape[1])


def has_groups(data: Sample) -> bool:
    """Whether some group has several rows; otherwise its intercept cannot be told from noise."""
    if not isinstance(data, Dataset) or data.groups is None:
        return False
    ranked = np.sort(data.groups)
    return bool((ranked[1:] == ranked[:-1]).any())


def task_rows(data: Sample, columns: Ints) -> TaskRows:
    """The rows of `data` with the features `columns`. Without groups, a large task shrinks to d + 1 rows."""
    grouped = has_groups(data)
    if isinstance(data, TaskStats) or (
        not grouped and len(data) > 2 * len(data.task_index[0]) * (len(columns) + 1)
    ):
        x, y, tasks, keys = _equivalent_rows(data.stats, columns)
        return _lay_out(x, y, np.ones(len(y)), tasks, keys, None, len(data))
    root = np.sqrt(data.row_weights)
    x, y = data.x[:, columns] * root[:, None], data.y * root
    return _lay_out(x, y, root, data.tasks, _sort_keys(x, y), data.groups if grouped else None, len(data))


def _sort_keys(x: Floats, y: Floats) -> Floats:
    return y + x @ np.sqrt(np.arange(2.0, x.shape[1] + 2)) / np.pi


def _equivalent_rows(stats: TaskStats, columns: Ints) -> tuple[Floats, Floats, Ints, Floats]:
    """Rows with the same XᵀX, Xᵀy and yᵀy in each task: x, y, tasks, and keys that order them."""
    parts = []
    for block, span in stats.spans():
        if isinstance(block, GramBlock):
            size = len(columns) + 1
            joint = np.empty((len(block), size, size))
            joint[:, :-1, :-1] = block.gram[:, columns[:, None], columns]
            joint[:, -1, :-1] = joint[:, :-1, -1] = block.xy[:, columns]
            joint[:, -1, -1] = stats.energy[span]
            diagonal = np.einsum("tii->ti", joint)
            diagonal += 1e-10 * diagonal + 1e-30  # features may be collinear
            rows = np.linalg.cholesky(joint).mT.reshape(-1, size)
            x, y, keys = rows[:, :-1], rows[:, -1], np.arange(len(rows), dtype=float)
            tasks = np.repeat(stats.tasks[span], size, axis=0)
        else:
            real = np.arange(block.y.shape[1]) < stats.counts[span, None]
            x, y = block.x[real][:, columns], block.y[real]
            tasks, keys = np.repeat(stats.tasks[span], stats.counts[span], axis=0), _sort_keys(x, y)
        parts.append((x, y, tasks, keys))
    x, y, tasks, keys = map(np.concatenate, zip(*parts, strict=True))
    return x, y, tasks, keys


def _lay_out(
    x: Floats, y: Floats, root: Floats, tasks: Ints, keys: Floats, groups: Ints | None, count: int
) -> TaskRows:
    observed, task = distinct_rows(tasks)
    counts = np.bincount(task)
    ratio = BUCKET_RATIO if x.size > 2**18 else 3.0  # in small problems, calls cost more than padding
    size_class = (np.log(counts.max() / counts) / np.log(ratio)).astype(int)
    order = np.argsort(size_class, kind="stable")
    task, counts = np.argsort(order)[task], counts[order]
    firsts = np.flatnonzero(np.diff(size_class[order], prepend=-1))
    edges = np.append(firsts, len(counts))
    lengths = np.repeat(np.maximum.reduceat(counts, firsts), np.diff(edges))
    starts = np.append(0, np.cumsum(lengths))

    ranked = np.lexsort((keys, task) if groups is None else (keys, groups, task))
    place = np.empty(len(y), dtype=np.intp)
    place[ranked] = np.arange(len(y)) + np.repeat(starts[:-1] - np.cumsum(counts) + counts, counts)
    total = int(starts[-1])
    padded_x, padded_y, real = np.zeros((total, x.shape[1])), np.zeros(total), np.zeros(total, dtype=bool)
    padded_x[place], padded_y[place], real[place] = x, y, True
    if groups is None:
        ids, membership = np.empty(0, dtype=np.int64), sparse.csr_array((0, total))
    else:
        ids, group = np.unique(groups, return_inverse=True)
        membership = sparse.csr_array((root, (group, place)), shape=(len(ids), total))
    buckets = tuple(
        (slice(first, last), slice(starts[first], starts[last])) for first, last in pairwise(edges.tolist())
    )
    owner = np.repeat(np.arange(len(counts)), lengths)
    return TaskRows(observed[order], padded_x, padded_y, real, owner, buckets, count, ids, membership)
