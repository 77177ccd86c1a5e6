"""Pseudo-random keys and folds that follow a row's content, and never its position."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, scramble
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.threads import in_pieces

FOLDS = 5
PIECE_ROWS = 500_000
RARELY_EQUAL = 0.002


def assign_folds(data: Dataset, seed: int, folds: int) -> Ints:
    """Deal groups, or else rows, into equal folds, spreading those of each task evenly."""
    task, keys, unit = data.task_index[1], row_keys(data, seed), None
    if data.groups is not None or len(_repeated(keys)):
        keys, unit = np.unique(keys, return_inverse=True)
        first_task = np.full(len(keys), task.max())
        np.minimum.at(first_task, unit, task)
        task = first_task
    task_bits = int(task.max()).bit_length()
    # Tasks are shuffled too: in grid order, tasks of one row would put a whole level into one fold.
    task_rank = np.argsort(np.argsort(_seeded(np.arange(task.max() + 1), seed)))
    fold = np.empty(len(keys), dtype=np.int64)
    fold[np.argsort((task_rank[task] << (63 - task_bits)) | (keys >> task_bits))] = (
        np.arange(len(keys)) % folds
    )
    return fold if unit is None else fold[unit]


def sample_rows(data: Dataset, count: int, seed: int) -> Ints:
    """The rising positions of `count` rows, or of all if they are no more."""
    if len(data) <= count:
        return np.arange(len(data))
    data = replace(data, groups=None)
    keys = np.concatenate(in_pieces(lambda rows: row_keys(data.take(rows), seed), len(data), PIECE_ROWS))
    return np.sort(np.argpartition(keys, count)[:count])


def row_keys(data: Dataset, seed: int) -> Ints:
    """A pseudo-random key for each row, shared by a group or by copies. Modulo FOLDS, a stream's folds."""
    if data.groups is not None:
        return _seeded(data.groups, seed)
    return _seeded(content_keys([data.x, data.y[:, None], *data.views.values()], data.tasks), seed)


def content_keys(blocks: Sequence[Floats], tasks: Ints) -> Ints:
    """Keys for rows of standardised (n, width) blocks; rounding and column order move none.

    Equal rows are copies, and share a key, unless the values are so coarse that rows agree by chance.
    """
    keys: Ints = np.zeros(len(tasks), dtype=np.int64)
    for column in tasks.T:
        keys = scramble(keys ^ column)
    for block in blocks:
        total = np.asarray(block @ np.ones(block.shape[1])).ravel()
        keys = scramble(keys ^ np.floor(np.arcsinh(total) * 31415.9265 + 0.37).astype(np.int64))
    if not len(repeated := _repeated(keys)):
        return scramble(keys)
    tie_breaks = [np.asarray(block @ np.arange(1.0, block.shape[1] + 1)).ravel().round(6) for block in blocks]
    tied = np.flatnonzero(repeated.take(repeated.searchsorted(keys), mode="clip") == keys)
    order = tied[np.lexsort([column[tied] for column in (*tie_breaks, keys)])]
    ranked = keys[order]
    differs = np.any([np.diff(column[order]) != 0 for column in (keys, *tie_breaks)], axis=0)
    is_first = np.append(True, differs)
    is_counted = keys % -(-len(keys) // PIECE_ROWS) == 0  # a sample of a long table
    is_counted[order[~is_first]] = False
    are_copies = _chance_of_equal(np.column_stack([each[is_counted] for each in tie_breaks])) < RARELY_EQUAL
    position = np.cumsum(is_first) if are_copies else np.arange(len(order))
    keys[order] ^= position - position[np.searchsorted(ranked, ranked)]
    return scramble(keys)


def _repeated(keys: Ints) -> Ints:
    """Rising."""
    ranked = np.sort(keys)
    return ranked[1:][ranked[1:] == ranked[:-1]]


def _chance_of_equal(rows: Floats) -> float:
    """That two of `rows` agree, counting one pair more than was seen, so that a few rows prove nothing."""
    ranked = rows[np.lexsort(rows.T)]
    counts = np.diff(np.flatnonzero(np.r_[True, (ranked[1:] != ranked[:-1]).any(axis=1), True])).astype(float)
    return float(counts @ (counts - 1) + 2) / max(len(rows) * (len(rows) - 1), 2)


def _seeded(keys: Ints, seed: int) -> Ints:
    return scramble(keys ^ scramble(np.array([seed % 2**63])))


def merged_copies(data: Dataset) -> tuple[Dataset, Ints | None]:
    """Each row's copies as one row of their weight together, and where each row went.

    A copy says nothing new about the noise. Rows that may agree by chance are no copies.
    """
    if data.groups is not None or not len(_repeated(keys := row_keys(data, 0))):
        return data, None
    _, first, position = np.unique(keys, return_index=True, return_inverse=True)
    others = [
        each for each in (data.categories, data.exposure, data.time, data.x, data.y) if each is not None
    ]
    if any((each[first][position] != each).any() for each in others):
        return data, None
    weights = np.bincount(position, data.row_weights) * len(first) / len(data)
    return replace(data.take(first), weights=weights), position
