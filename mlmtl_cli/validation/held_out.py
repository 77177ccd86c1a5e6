"""Held-out predictions for every task status, which both weigh a blend and calibrate intervals."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from itertools import islice

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, distinct_rows
from mlmtl_cli.core.dataset import UNSEEN, Dataset, Sample, Status, concatenate, task_cases
from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.core.keys import sample_rows
from mlmtl_cli.core.threads import in_parallel
from mlmtl_cli.predictors.traits import by_level
from mlmtl_cli.validation.splits import Holdout
from mlmtl_cli.validation.status_splits import ENOUGH_UNITS, StatusSplits

Scorer = Callable[[Dataset], Floats]  # rows → (n, predictors), or (n,) for one
REFITTED_ROWS = 6000
MASKED_ROWS = 1500  # for each mode


@dataclass(frozen=True, eq=False)
class HeldOut:
    rows: Dataset  # as they were asked for, with new levels UNSEEN
    tasks: Ints  # (n, modes) their true levels
    counts: Ints  # (n, modes) the training rows of those
    cases: Ints  # (n,) see `task_cases`
    scores: Floats  # (n, predictors)
    clues: Floats  # (n, k) see `Predictor.error_clues`
    is_stated: Mask  # (n,) whether it is among the errors that a fit states
    fits: Ints  # (n,) numbers the fits that made the predictions; only rows of one fit share its errors
    horizons: Ints  # (n,) see `Predictor.horizons`
    groups: Ints  # (n,) one for each row, unless the table has groups

    @classmethod
    def plain(cls, rows: Dataset, given: Dataset, counts: Ints, cases: Ints, scores: Floats) -> "HeldOut":
        """`rows` are the `given` ones as they were asked for."""
        tasks, groups = given.tasks, np.arange(len(rows)) if given.groups is None else given.groups
        zeros = np.zeros(len(rows), dtype=np.int64)
        return cls(
            rows, tasks, counts, cases, scores, np.empty((len(rows), 0)), zeros == 0, zeros, zeros, groups
        )

    @classmethod
    def of(cls, holdout: Holdout, score: Scorer, masked: Sequence[int] = ()) -> "HeldOut":
        """The levels of the `masked` modes are withheld from `score`, as if they were new."""
        valid = holdout.valid.rows
        assert valid is not None
        pairs = zip(holdout.train.level_rows(), valid.tasks.T, strict=True)
        counts = np.column_stack(
            [each[codes] * (mode not in masked) for mode, (each, codes) in enumerate(pairs)]
        )
        asked = replace(
            valid, tasks=np.where(counts > 0, valid.tasks, UNSEEN), groups=None, weights=valid.row_weights
        )
        tasks, position = asked.task_index
        cases = task_cases(holdout.train.observed, tasks, valid.shape)
        return cls.plain(asked, valid, counts, cases[position], score(asked).reshape(len(asked), -1))

    @classmethod
    def join(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        firsts = np.cumsum([0, *(part.fits.max(initial=0) + 1 for part in parts)])
        parts = [replace(part, fits=part.fits + first) for part, first in zip(parts, firsts, strict=False)]
        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAYS)
        return cls(concatenate([part.rows for part in parts]), *arrays)

    @property
    def status(self) -> Ints:
        return np.minimum(self.cases, Status.NEW_LEVEL)

    def take(self, rows: Mask | Ints) -> "HeldOut":
        return HeldOut(self.rows.take(rows), *(getattr(self, name)[rows] for name in _ARRAYS))

    def units(self) -> Ints:
        """Numbers the rows' independent units from 0: new levels, or else tasks. Seen tasks that are too few
        to compare are judged by their rows."""
        mode = self.cases[:, None] - Status.NEW_LEVEL
        units = distinct_rows(
            np.where((mode < 0) | (mode == np.arange(self.tasks.shape[1])), self.tasks, UNSEEN)
        )[1]
        few = units.max(initial=0) < 20 and not self.cases.any()
        return np.arange(len(units)) if few else units

    def has_enough(self, case: int) -> bool:
        return self.take(self.cases == case).units().max(initial=0) >= ENOUGH_UNITS


_ARRAYS = [each.name for each in fields(HeldOut)][1:]


def for_every_status(
    holdouts: Sequence[Holdout],
    folds: Sequence[Scorer],
    splits: StatusSplits,
    refit: Callable[[Sample], Scorer],
) -> HeldOut:
    """The scores of `folds` on their `holdouts`, and further ones for each case of which those have too few.

    A fold shows how a new level fares if it is not told the level. That would flatter it where features give
    the level away, so there, and for new combinations, the model is fitted again without those tasks.
    """
    parts = [known := HeldOut.join([HeldOut.of(*pair) for pair in zip(holdouts, folds, strict=True)])]
    tasks, further = splits.source.observed, list[Holdout]()
    most = max(REFITTED_ROWS // len(splits.source), 1)  # refits for each case
    has_gaps = len(tasks) < math.prod(len(np.unique(codes)) for codes in tasks.T)
    if has_gaps and not nesting(tasks).all(axis=0, where=~np.eye(tasks.shape[1], dtype=bool)).any():
        further += [] if known.has_enough(Status.NEW_COMBINATION) else islice(splits.combinations(), most)
    for mode in splits.open_modes():
        if known.has_enough(Status.NEW_LEVEL + mode):
            continue
        if _is_given_away(splits.rows, mode):
            further += islice(splits.levels(mode), most)
        else:
            parts += [
                _masked(*pair, mode, MASKED_ROWS // len(folds)) for pair in zip(holdouts, folds, strict=True)
            ]

    def refitted(holdout: Holdout) -> HeldOut | None:
        with suppress(FitError, InputError, np.linalg.LinAlgError):  # what is left may be too little
            return HeldOut.of(holdout, refit(holdout.train))
        return None

    return HeldOut.join([*parts, *filter(None, in_parallel(refitted, further))])


def nesting(tasks: Ints) -> Mask:
    """(modes, modes) whether the second mode has more levels than the first, each within one of those."""
    sizes = [len(np.unique(codes)) for codes in tasks.T]
    modes = range(len(sizes))
    return np.array(
        [
            [sizes[b] > sizes[a] and len(distinct_rows(tasks[:, [a, b]])[0]) == sizes[b] for b in modes]
            for a in modes
        ]
    )


def _masked(holdout: Holdout, score: Scorer, mode: int, count: int) -> HeldOut:
    valid, tasks = holdout.valid.rows, holdout.train.observed
    assert valid is not None
    block = (valid.schema.classes if valid.schema else 0) or 1  # a row's classes stay together
    firsts = block * sample_rows(valid.take(np.arange(0, len(valid), block)), count // block + 1, mode)
    holdout = replace(holdout, valid=valid.take((firsts[:, None] + np.arange(block)).ravel()))
    held = HeldOut.of(holdout, score, [mode, *np.flatnonzero(nesting(tasks)[mode])])
    # The level had its part in the average that now stands in for it.
    surplus = (held.scores - HeldOut.of(holdout, score).scores) / max(len(np.unique(tasks[:, mode])) - 1, 1)
    return replace(held, scores=held.scores + surplus).take(held.cases == Status.NEW_LEVEL + mode)


def _is_given_away(rows: Dataset, mode: int) -> bool:
    """Whether attributes, or features that describe the levels of `mode`, tell most of them apart."""
    if rows.schema and any(each.mode == mode for each in rows.schema.attributes):
        return True
    everything = np.arange(len(rows))
    found = (by_level(rows, mode, everything, np.array([column])) for column in range(rows.n_features))
    traits = np.hstack([np.zeros((rows.shape[mode], 1)), *(each for each in found if each is not None)])
    present = np.unique(rows.tasks[:, mode])
    return len(np.unique(traits[present], axis=0)) > max(len(present) / 4, 1)
