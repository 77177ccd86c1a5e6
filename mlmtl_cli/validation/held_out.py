"""Held-out predictions for every task status, which both weigh a blend and calibrate intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, distinct_rows
from mlmtl_cli.core.dataset import UNSEEN, Dataset, Status, concatenate, observed_tasks, task_status
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.validation.splits import Holdout
from mlmtl_cli.validation.status_splits import ENOUGH_UNITS, StatusSplits


@dataclass(frozen=True, eq=False)
class HeldOut:
    rows: Dataset  # without features
    cases: Ints  # (n,) a Status, or NEW_LEVEL + m where the first new level is in mode m
    scores: Floats  # (n, predictors)

    @classmethod
    def of(cls, holdout: Holdout, predictors: Sequence[Predictor]) -> "HeldOut":
        valid, seen = holdout.valid, observed_tasks(holdout.train)
        assert isinstance(valid, Dataset)
        tasks, position = valid.task_index
        new = np.column_stack([~np.isin(*pair) for pair in zip(tasks.T, seen.T, strict=True)])
        cases = task_status(seen, tasks) + new.argmax(axis=1)
        asked = replace(valid, tasks=np.where(new, UNSEEN, tasks)[position]) if new.any() else valid
        scores = np.column_stack([predictor.predict(asked) for predictor in predictors])
        rows = Dataset(np.empty((len(valid), 0)), valid.y, valid.tasks, valid.shape, valid.row_weights)
        rows = replace(rows, exposure=valid.exposure)
        return cls(rows, cases[position], scores)

    @classmethod
    def join(cls, parts: Sequence["HeldOut"]) -> "HeldOut":
        return cls(
            concatenate([part.rows for part in parts]),
            np.concatenate([part.cases for part in parts]),
            np.concatenate([part.scores for part in parts]),
        )

    @property
    def status(self) -> Ints:
        return np.minimum(self.cases, Status.NEW_LEVEL)

    def take(self, rows: Mask) -> "HeldOut":
        return HeldOut(self.rows.take(rows), self.cases[rows], self.scores[rows])

    def units(self) -> Ints:
        """Numbers the rows' independent units from 0: new levels, or else tasks. Seen tasks that are too few
        to compare are judged by their rows."""
        mode, tasks = self.cases[:, None] - Status.NEW_LEVEL, self.rows.tasks
        units = distinct_rows(np.where((mode < 0) | (mode == np.arange(tasks.shape[1])), tasks, UNSEEN))[1]
        few = units.max(initial=0) < 20 and not self.cases.any()
        return np.arange(len(units)) if few else units


def further_holdouts(splits: StatusSplits, known: HeldOut, status: Status) -> Iterator[Holdout]:
    """Holdouts for each case of a status without rows of which `known` has too few units."""
    modes = range(len(known.rows.shape) if status == Status.NEW_LEVEL else 1)
    for mode in modes:
        if known.take(known.cases == status + mode).units().max(initial=0) < ENOUGH_UNITS:
            yield from splits.levels(mode) if status == Status.NEW_LEVEL else splits.combinations()
