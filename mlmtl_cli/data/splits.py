"""Held-out rows that mimic a model's use. They depend on the rows' content, never on their order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mlmtl_cli.arrays import Floats, Ints, Mask, scramble
from mlmtl_cli.dataset import Dataset, Sample

FOLDS = 5
RARELY_EQUAL = 0.002
ENOUGH_HELD_OUT = 5000  # rows; further folds cost more than they tell


@dataclass(frozen=True, eq=False)
class Holdout:
    train: Sample
    valid: Sample


@dataclass(frozen=True, eq=False)
class Plan:
    """Settings are chosen on the holdouts; the model is then fitted on `final`.

    Where validation rows must not reach the weights, `final` is the only holdout's `train`.
    """

    final: Sample
    make_holdouts: Callable[[], Sequence[Holdout]] = field(repr=False)  # not called if nothing is tuned

    @cached_property
    def holdouts(self) -> Sequence[Holdout]:
        return self.make_holdouts()


def cross_validation(data: Dataset, seed: int, reduced: bool = False) -> Plan:
    """Tune on folds of rows or groups, or on the latest rows, then fit on all rows.

    If statistics will do for training, as `reduced` says, the training rows are not copied.
    """

    def holdouts() -> list[Holdout]:
        return [
            Holdout(data.stats_without(held) if reduced else data.take(~held), data.take(held))
            for held in held_out_rows(data, seed)
        ]

    return Plan(data, holdouts)


def held_out_rows(data: Dataset, seed: int) -> list[Mask]:
    """The validation rows of each fold; none if the rows cannot be split."""
    if data.time is not None:
        masks = [latest_rows(data, 1 / FOLDS)]
    else:
        fold = assign_folds(data, seed, FOLDS)
        masks = [fold == index for index in range(min(FOLDS, -(-ENOUGH_HELD_OUT * FOLDS // len(data))))]
    return [held for held in masks if held.any() and not held.all()]


def latest_rows(data: Dataset, share: float) -> Mask:
    """About the latest `share` of the rows. Equal times stay together, and a group goes by its last time."""
    assert data.time is not None
    time = data.time
    if data.groups is not None:
        groups, position = np.unique(data.groups, return_inverse=True)
        last = np.full(len(groups), -np.inf)
        np.maximum.at(last, position, time)
        time = last[position]
    cut = np.quantile(time, 1 - share, method="lower")
    return time > cut if cut < time.max() else time == cut


def assign_folds(data: Dataset, seed: int, folds: int) -> Ints:
    """Deal groups, or else rows, into equal folds, spreading those of each task evenly."""
    task, keys, unit = data.task_index[1], row_keys(data, seed), None
    if data.groups is not None or _has_repeats(keys):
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
    if not _has_repeats(keys):
        return scramble(keys)
    tie_breaks = [np.asarray(block @ np.arange(1.0, block.shape[1] + 1)).ravel().round(6) for block in blocks]
    order = np.lexsort([*tie_breaks, keys])
    ranked = keys[order]
    differs = np.any([np.diff(column[order]) != 0 for column in (keys, *tie_breaks)], axis=0)
    is_first = np.append(True, differs)
    are_copies = _chance_of_equal(np.column_stack(tie_breaks)[order[is_first]]) < RARELY_EQUAL
    position = np.cumsum(is_first) if are_copies else np.arange(len(keys))
    repeat = np.empty_like(keys)
    repeat[order] = position - position[np.searchsorted(ranked, ranked)]
    return scramble(keys ^ repeat)


def _has_repeats(keys: Ints) -> bool:
    return bool((np.diff(np.sort(keys)) == 0).any())


def _chance_of_equal(rows: Floats) -> float:
    """That two of `rows` agree, counting one pair more than was seen, so that a few rows prove nothing."""
    counts = np.unique(rows, axis=0, return_counts=True)[1].astype(float)
    return float(counts @ (counts - 1) + 2) / max(len(rows) * (len(rows) - 1), 2)


def _seeded(keys: Ints, seed: int) -> Ints:
    return scramble(keys ^ scramble(np.array([seed % 2**63])))
