"""Models in which tasks differ only by their intercepts."""

from dataclasses import dataclass

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, find_rows
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.predictors.base import LinearPredictor, Predictor


def look_up(table: Floats, codes: Ints, default: float = 0.0) -> Floats:
    """`table[codes]`, and `default` for a code that it does not cover."""
    return np.append(table, default)[np.where((codes >= 0) & (codes < len(table)), codes, len(table))]


@dataclass(frozen=True, eq=False)
class Offsets(LinearPredictor):
    """x·weights + intercept + an offset for each of the task's levels + one for the task; 0 if unknown."""

    kind = "offsets"

    weights: Floats  # (d,)
    intercept: float
    level_offsets: tuple[Floats, ...]  # (levels,) for each task mode
    tasks: Ints  # (T, modes) those with an offset of their own
    task_offsets: Floats  # (T,)

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        intercepts = np.full(len(tasks), self.intercept)
        for offsets, levels in zip(self.level_offsets, tasks.T, strict=True):
            intercepts += look_up(offsets, levels)
        if len(self.tasks):
            intercepts += look_up(self.task_offsets, find_rows(self.tasks, tasks))
        return np.tile(self.weights, (len(tasks), 1)), intercepts


@dataclass(frozen=True, eq=False)
class ByClass(Predictor):
    """A predictor for each level of the last mode, which sees only the other modes."""

    kind = "by_class"

    parts: tuple[Predictor, ...]

    def predict(self, data: Dataset) -> Floats:
        scores = np.zeros(len(data))
        for level, part in enumerate(self.parts):
            scores[data.tasks[:, -1] == level] = part.predict(of_class(data, level))
        return scores


def of_class(data: Dataset, level: int) -> Dataset:
    return data.take(data.tasks[:, -1] == level).pooled(len(data.shape) - 1)


@dataclass(frozen=True, eq=False)
class ViewOffsets(Predictor):
    """Adds a linear term in each view: for one-hot views, a bias for each user, film and so on."""

    kind = "view_offsets"

    base: Offsets
    view_weights: dict[str, Floats]

    def predict(self, data: Dataset) -> Floats:
        scores = self.base.predict(data)
        for name, weights in self.view_weights.items():
            scores += data.views[name] @ weights
        return scores
