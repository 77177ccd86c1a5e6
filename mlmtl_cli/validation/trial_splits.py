"""Training, validation and test rows for the trials on a user's table. Row order plays no part."""

from dataclasses import replace
from typing import Literal

import numpy as np

from mlmtl_cli.core.arrays import Ints, scramble
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.keys import FOLDS, assign_folds, row_keys
from mlmtl_cli.validation.splits import latest_rows

SplitKind = Literal["rows", "group", "task", "level", "time"]


def with_units(rows: Dataset, kind: SplitKind) -> Dataset:
    """`rows`, with `groups` naming what a split of this kind keeps together."""
    units = {"rows": None, "task": rows.task_index[1], "level": rows.tasks[:, 0]}
    return replace(rows, groups=units.get(kind, rows.groups))


def count_units(rows: Dataset) -> int:
    return len(rows) if rows.groups is None else len(np.unique(rows.groups))


def split_rows(rows: Dataset, kind: SplitKind, folds: int, trial: int, seed: int) -> tuple[Ints, Ints, Ints]:
    """Positions in `rows`, which come from `with_units`. Trials beyond `folds` deal the folds afresh."""
    repeat, fold = divmod(trial, folds)
    seed = int(scramble(np.array([seed % 2**62]))[0]) + repeat * (folds + 1)
    if kind == "time":
        latest = latest_rows(rows, 1 / FOLDS)
        test, rest = np.flatnonzero(latest), np.flatnonzero(~latest)
        test = test[_shares(rows.take(test), folds, seed) == fold]
        held = latest_rows(rows.take(rest), 1 / FOLDS) if len(rest) else latest[rest]
    else:
        tested = assign_folds(rows, seed, folds) == fold
        test, rest = np.flatnonzero(tested), np.flatnonzero(~tested)
        held = assign_folds(rows.take(rest), seed + 1 + fold, FOLDS) == 0
    return rest[~held], rest[held], test


def _shares(latest: Dataset, folds: int, seed: int) -> Ints:
    # A task's latest rows err alike. Spread over all trials, they would make the standard errors too small.
    by_task = len(latest.task_index[0]) >= 2 * folds
    return assign_folds(with_units(latest, "task" if by_task else "rows"), seed, folds)


def subsample(rows: Dataset, among: Ints, count: int, seed: int) -> Ints:
    """`count` of the positions `among`; a larger count keeps those of a smaller one."""
    keys = row_keys(replace(rows.take(among), groups=None), seed)
    return among[np.sort(np.argsort(keys)[:count])]
