"""Holdouts that mimic predicting for a task with no rows: whole tasks hidden, or whole levels."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlmtl_cli.core.arrays import Ints, Mask, distinct_rows, find_rows, scramble
from mlmtl_cli.core.dataset import Dataset, Sample, Status, task_status
from mlmtl_cli.validation.splits import Holdout, Plan

COMBINATION_FOLDS = 8  # hiding more tasks at once would make the rest look harder than it is
MOST_FOLDS = 5
ENOUGH_UNITS = 120  # hidden tasks or levels; further folds cost more than they tell


@dataclass(frozen=True, eq=False)
class StatusSplits:
    """Hides tasks of `source`, and scores their rows in `rows`. Those rows carry no group, as new rows do."""

    source: Sample
    rows: Dataset
    seed: int
    reduced: bool  # statistics will do for training

    @classmethod
    def of(cls, plan: Plan, seed: int, reduced: bool, sample: Dataset | None = None) -> "StatusSplits":
        """With a time column or a stream, the rows scored are the validation rows (or their `sample`)."""
        if (rows := plan.final.rows) is not None and rows.time is None:
            return cls(rows, rows, seed, reduced)
        first = plan.holdouts[0]
        rows = first.valid.rows if sample is None else sample
        assert rows is not None
        return cls(first.train, rows, seed, reduced)

    def combinations(self) -> Iterator[Holdout]:
        """Whole tasks, whose levels keep other rows. A wide table's targets are hidden together."""
        tasks = self._tasks
        if tasks.shape[1] < 2:
            return
        unit = distinct_rows(tasks[:, :-1] if self._is_wide and tasks.shape[1] > 2 else tasks)[1]
        for hidden in self._folds(unit, COMBINATION_FOLDS):
            hidden &= task_status(tasks[~hidden], tasks) != Status.NEW_LEVEL
            yield from self._holdout(hidden)

    def open_modes(self) -> list[int]:
        """The modes that may get new levels, and have some to hide. A wide table gets no new targets."""
        modes = range(self._tasks.shape[1] - self._is_wide)
        return [mode for mode in modes if np.ptp(self._tasks[:, mode])]

    def levels(self, mode: int) -> Iterator[Holdout]:
        """Whole levels of `mode`."""
        if mode not in self.open_modes():
            return
        levels, unit = np.unique(self._tasks[:, mode], return_inverse=True)
        # What a new level inherits from the others changes little once they are many.
        for hidden in self._folds(unit, 3 if len(levels) >= 20 else MOST_FOLDS):
            yield from self._holdout(hidden)

    @cached_property
    def _tasks(self) -> Ints:
        return distinct_rows(self.source.observed)[0]

    @cached_property
    def _is_wide(self) -> bool:
        """Whether groups, such as the targets of one row, mostly span the whole last mode."""
        groups, tasks = self.rows.groups, self.rows.tasks
        if groups is None or tasks.shape[1] < 2:
            return False
        ids, group = np.unique(groups, return_inverse=True)
        wide_rows = distinct_rows(np.column_stack([group, tasks[:, :-1]]))[0]
        cells = distinct_rows(np.column_stack([group, tasks[:, -1]]))[0]
        return len(wide_rows) == len(ids) and len(cells) > 0.75 * len(ids) * len(np.unique(tasks[:, -1]))

    def _folds(self, unit: Ints, folds: int) -> Iterator[Mask]:
        """Masks over the tasks, which deal the units into `folds` and stop once enough have been hidden."""
        count = int(unit.max()) + 1
        keys = scramble(np.arange(count) ^ scramble(np.array([self.seed % 2**63])))
        fold = np.argsort(np.argsort(keys)) % folds
        for index in range(min(count, folds, -(-ENOUGH_UNITS * folds // count))):
            yield fold[unit] == index

    def _holdout(self, hidden: Mask) -> Iterator[Holdout]:
        def is_hidden(sample: Sample) -> Mask:
            return find_rows(self._tasks[hidden], sample.observed) >= 0

        valid = replace(self.rows.of_tasks(is_hidden(self.rows)), groups=None)
        if not len(valid):
            return
        source = self.source.stats if self.reduced else self.source
        yield Holdout(source.of_tasks(~is_hidden(source)), valid)
