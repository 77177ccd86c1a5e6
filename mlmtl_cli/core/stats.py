"""All that squared loss needs from the rows, for observed tasks only, in O(min(rows·d, tasks·d²)) memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, distinct_rows, stable_order
from mlmtl_cli.core.blocks import Block, GramBlock, RowBlock, times

BUCKET_RATIO = 1.3  # tasks this close in size share a batch, which bounds the padding
GATHER_CELLS = 2**18  # rows are gathered in pieces that stay in the processor's cache
COMPILED_CELLS = 2**17  # in all blocks; below, the compiled loops would not repay their loading


@dataclass(frozen=True, eq=False)
class TaskStats:
    tasks: Ints  # (T, modes), in the order of the blocks
    shape: tuple[int, ...]
    counts: Ints  # (T,) rows
    energy: Floats  # (T,) yᵀy
    blocks: tuple[Block, ...]

    rows = None

    def __len__(self) -> int:
        return int(self.counts.sum())

    @property
    def stats(self) -> "TaskStats":
        return self

    @property
    def observed(self) -> Ints:
        return self.tasks

    @property
    def n_features(self) -> int:
        return self.moment.shape[1]

    @cached_property
    def moment(self) -> Floats:
        """(T, d) Xᵀy."""
        return _join([block.moment() for block in self.blocks])

    @cached_property
    def total_gram(self) -> Floats:
        """(d, d) XᵀX over all tasks."""
        return np.sum([block.total_gram() for block in self.blocks], axis=0)

    @cached_property
    def total_eigen(self) -> tuple[Floats, Floats]:
        """Eigenvalues of `total_gram`, and their vectors. With few rows, the null space is left out."""
        rows = [block.x.reshape(block.y.size, -1) for block in self.blocks if isinstance(block, RowBlock)]
        if len(rows) == len(self.blocks) and 2 * len(self) < self.n_features:
            stacked = np.concatenate(rows)
            vectors, values, _ = np.linalg.svd(stacked[stacked.any(axis=1)].T, full_matrices=False)
            if len(values):
                return values**2, vectors
        return np.linalg.eigh(self.total_gram)

    @cached_property
    def traces(self) -> Floats:
        """(T,) the trace of XᵀX."""
        return _join([block.traces() for block in self.blocks])

    def spans(self) -> Iterator[tuple[Block, slice]]:
        """Each block, with the positions of its tasks."""
        start = 0
        for block in self.blocks:
            yield block, slice(start, start + len(block))
            start += len(block)

    def apply(self, weights: Floats) -> Floats:
        """(T, d) → (T, d): XᵀX w for each task."""
        return _join([block.apply(weights[span]) for block, span in self.spans()])

    def project(self, basis: Floats) -> GramBlock:
        """The tasks with XA for X, where A is `basis` (d, k)."""
        grams = _join([block.project(basis) for block in self.blocks])
        return GramBlock(grams, self.moment @ basis, self.blocks[0].is_compiled)

    def grams(self) -> Floats:
        """(T, d, d) XᵀX. For tasks with few rows this is larger than the rows."""
        return _join([block.grams() for block in self.blocks])

    def squared_error(self, weights: Floats) -> float:
        explained = np.vdot(weights, 2 * self.moment - self.apply(weights))
        return max(float(self.energy.sum() - explained), 0.0)

    def level_rows(self) -> tuple[Ints, ...]:
        pairs = zip(self.tasks.T, self.shape, strict=True)
        return tuple(np.bincount(codes, self.counts, size).astype(np.int64) for codes, size in pairs)

    def of_tasks(self, keep: Mask) -> "TaskStats":
        """The tasks where `keep` (T,) holds."""
        blocks = tuple(block.select(keep[span]) for block, span in self.spans() if keep[span].any())
        return TaskStats(self.tasks[keep], self.shape, self.counts[keep], self.energy[keep], blocks)

    def at_last_level(self, level: int) -> "TaskStats":
        """The tasks at `level` of the last mode, without that mode."""
        part = self.of_tasks(self.tasks[:, -1] == level)
        return replace(part, tasks=part.tasks[:, :-1], shape=part.shape[:-1])

    def flattened(self) -> "TaskStats":
        """One task mode, with a level for each observed task."""
        return replace(self, tasks=np.arange(len(self.tasks))[:, None], shape=(len(self.tasks),))

    def pooled(self, mode: int) -> "TaskStats":
        """Task mode `mode` dropped, and its rows pooled."""
        shape = self.shape[:mode] + self.shape[mode + 1 :]
        return merge([replace(self, tasks=np.delete(self.tasks, mode, 1), shape=shape)])


def _join(parts: Sequence[Floats]) -> Floats:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def reduce_rows(
    x: Floats, y: Floats, tasks: Ints, shape: tuple[int, ...], weights: Floats | None = None
) -> TaskStats:
    return RowsByTask(x, tasks, shape).reduce(y, weights)


class RowsByTask:
    """Rows in batches of tasks, to be reduced for any targets and weights. `keep` holds a sorted copy."""

    def __init__(self, x: Floats, tasks: Ints, shape: tuple[int, ...], keep: bool = False) -> None:
        observed, self.task_of_row = distinct_rows(tasks)
        counts = np.bincount(self.task_of_row)
        self.batches = _Batches(x, self.task_of_row, counts, _prefers_gram(counts, x.shape[1]), keep)
        self.tasks, self.counts, self.shape = observed[self.batches.order], counts[self.batches.order], shape

    def reduce(self, y: Floats, weights: Floats | None = None) -> TaskStats:
        roots = None if weights is None else np.sqrt(weights)
        y = y if roots is None else y * roots
        energy = np.bincount(self.task_of_row, y * y).astype(float, copy=False)[self.batches.order]
        return TaskStats(self.tasks, self.shape, self.counts, energy, self.batches.blocks(y, roots))

    def scores(self, weights: Floats) -> Floats:
        """(n,) x·w, for the weights (T, d) of `tasks`."""
        by_task, scores = np.empty_like(weights), np.empty(len(self.task_of_row) + 1)
        by_task[self.batches.order] = weights
        for members, picked, x in self.batches:
            scores[picked] = times(x, by_task[members])
        return scores[:-1]


def _prefers_gram(counts: Ints, n_features: int) -> Mask:
    # One batch is quicker than many, and up to twice the rows' memory is a fair price for it.
    if len(counts) * n_features <= 1.5 * counts.sum() or len(counts) * n_features**2 <= 2**15:
        return np.ones(len(counts), dtype=bool)
    return counts >= n_features


class _Batches:
    """Buckets of the tasks that stay rows, then cache-sized pieces of those that become Gram matrices."""

    def __init__(self, x: Floats, task_of_row: Ints, counts: Ints, as_gram: Mask, keep: bool = False) -> None:
        self.x, self.counts, self.starts, self.large = (
            x,
            counts,
            np.cumsum(counts) - counts,
            np.flatnonzero(as_gram),
        )
        self.in_order = bool((task_of_row[1:] >= task_of_row[:-1]).all())
        self.rows = np.arange(len(x)) if self.in_order else stable_order(task_of_row, len(counts))
        self.members = _buckets(counts, np.flatnonzero(~as_gram))
        self.order, self.row_batches = np.concatenate([*self.members, self.large]), len(self.members)
        for bucket in _buckets(counts, self.large):
            pieces = min(len(bucket), 1 + counts[bucket].sum() * x.shape[1] // GATHER_CELLS)
            self.members += np.array_split(bucket, pieces)
        self.kept = list(map(self._gather, self.members)) if keep else None

    def __iter__(self) -> Iterator[tuple[Ints, Ints, Floats]]:
        return map(self._gather, self.members) if self.kept is None else iter(self.kept)

    def _gather(self, members: Ints) -> tuple[Ints, Ints, Floats]:
        """The tasks (T,), their rows' positions (T, r), and those rows. Padding is zero, at position −1."""
        steps = np.arange(self.counts[members].max())
        padding = steps >= self.counts[members, None]
        picked = self.rows.take(self.starts[members, None] + steps, mode="clip")
        if (
            self.in_order
            and picked.size
            and not padding.any()
            and members[-1] - members[0] == len(members) - 1
        ):
            x = np.ascontiguousarray(self.x[picked[0, 0] : picked[-1, -1] + 1])
            return members, picked, x.reshape(*picked.shape, x.shape[1])
        x = self.x.take(picked, axis=0)
        x[padding], picked[padding] = 0.0, -1
        return members, picked, x

    def blocks(self, y: Floats, roots: Floats | None = None) -> tuple[Block, ...]:
        """Rows are multiplied by `roots` a batch at a time, which saves a copy of all of them."""
        blocks: list[Block] = []
        d, y = self.x.shape[1], np.append(y, 0.0)
        gram, xy = np.empty((len(self.large), d, d)), np.empty((len(self.large), d))
        is_compiled = bool(gram.size + d * (len(self.x) - self.counts[self.large].sum()) >= COMPILED_CELLS)
        for members, picked, x in self:
            x = x if roots is None else np.einsum("trd,tr->trd", x, roots.take(picked))
            block = RowBlock(x, y.take(picked), is_compiled)
            if len(blocks) < self.row_batches:
                blocks.append(block)
            else:
                position = np.searchsorted(self.large, members)
                gram[position], xy[position] = block.grams(), block.moment()
        return (*blocks, GramBlock(gram, xy, is_compiled)) if len(self.large) else tuple(blocks)


def _buckets(counts: Ints, members: Ints) -> list[Ints]:
    size_class = (np.log(np.maximum(counts[members], 1)) / np.log(BUCKET_RATIO)).astype(int)
    return [members[size_class == value] for value in np.unique(size_class)]


def merge(parts: Sequence[TaskStats]) -> TaskStats:
    """The statistics of all the parts' rows together."""
    parts = [part for part in parts if part.blocks]
    observed, position = distinct_rows(np.concatenate([part.tasks for part in parts]))
    counts = np.bincount(position, np.concatenate([part.counts for part in parts])).astype(np.int64)
    energy = np.bincount(position, np.concatenate([part.energy for part in parts])).astype(float)
    d = parts[0].n_features
    as_gram = _prefers_gram(counts, d)

    located = []  # each block, with its tasks' positions in `observed` and their rows
    for part, positions in zip(
        parts, np.split(position, np.cumsum([len(p.tasks) for p in parts])), strict=False
    ):
        located += [(block, positions[span], part.counts[span]) for block, span in part.spans()]
    xs: list[Floats] = [np.empty((0, d))]
    ys: list[Floats] = [np.empty(0)]
    owners = [np.empty(0, dtype=np.intp)]
    for block, positions, rows in located:
        if isinstance(block, GramBlock):
            as_gram[positions] = True
        else:
            real = np.arange(block.y.shape[1]) < rows[:, None]
            xs.append(block.x[real])
            ys.append(block.y[real])
            owners.append(np.repeat(positions, rows))
    owner = np.concatenate(owners)
    kept_rows = np.bincount(owner, minlength=len(observed))
    batches = _Batches(np.concatenate(xs), owner, kept_rows, as_gram)
    order, blocks = batches.order, batches.blocks(np.concatenate(ys))

    slot = np.cumsum(as_gram) - 1
    for block, positions, _ in located:
        if isinstance(block, GramBlock) and isinstance(total := blocks[-1], GramBlock):
            _add_at(total.gram, slot[positions], block.gram)
            _add_at(total.xy, slot[positions], block.xy)
    return TaskStats(observed[order], parts[0].shape, counts[order], energy[order], blocks)


def _add_at(total: Floats, positions: Ints, values: Floats) -> None:
    if np.array_equal(positions, np.arange(len(total))):
        total += values
    elif np.bincount(positions).max() == 1:
        total[positions] += values
    else:
        np.add.at(total, positions, values)
