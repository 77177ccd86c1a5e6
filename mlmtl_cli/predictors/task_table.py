"""Weights that are stored task by task, with no use of the tasks' modes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, find_rows, sum_by
from mlmtl_cli.core.dataset import UNSEEN
from mlmtl_cli.predictors.base import LinearPredictor


@dataclass(frozen=True, eq=False)
class TaskTable(LinearPredictor):
    """A task without rows has zero weights, as the objectives have it, or else backs off to its levels."""

    kind = "task_table"

    tasks: Ints  # (T, modes)
    weights: Floats  # (T, d)
    shape: tuple[int, ...]
    rank: int | None = None
    offset: float = 0.0
    fills_empty: bool = False

    def filled(self, observed: Ints) -> "TaskTable":
        return replace(self, fills_empty=True)

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        intercepts = np.full(len(tasks), self.offset)
        if np.array_equal(tasks, self.tasks):
            return self.weights, intercepts
        row = find_rows(self.tasks, tasks)
        weights = self.weights[row]
        weights[row < 0] = 0.0
        if (backs_off := (row < 0) & (self.fills_empty | (tasks == UNSEEN).any(axis=1))).any():
            weights[backs_off] = self.weights.mean(axis=0)
            for deviations, levels in zip(self.level_factors(), tasks[backs_off].T, strict=True):
                weights[backs_off] += np.where((levels == UNSEEN)[:, None], 0.0, deviations[levels])
        return weights, intercepts

    def level_factors(self) -> list[Floats]:
        """How each level's tasks deviate from all tasks, shrunk as if by one more average task."""
        deviations = self.weights - self.weights.mean(axis=0)
        return [
            sum_by(levels, deviations, size) / (np.bincount(levels, minlength=size) + 1)[:, None]
            for levels, size in zip(self.tasks.T, self.shape, strict=True)
        ]

    def describe(self) -> dict[str, Any]:
        return {} if self.rank is None else {"ranks": [self.rank]}


@dataclass(frozen=True, eq=False)
class Grouped(LinearPredictor):
    """A predictor that ignores task mode `drop`."""

    kind = "grouped"

    inner: LinearPredictor
    drop: int

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        return self.inner.coefficients(np.delete(tasks, self.drop, axis=1))

    def describe(self) -> dict[str, Any]:
        return self.inner.describe()
