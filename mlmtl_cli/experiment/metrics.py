"""Test scores, over all rows or as the mean over tasks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Logistic, probability

Metric = Literal["mse", "rmse", "mae", "acc", "f1", "auc", "log_loss"]
HIGHER_IS_BETTER = frozenset({"acc", "f1", "auc"})
CLASS_METRICS = HIGHER_IS_BETTER | {"log_loss"}


@dataclass(frozen=True)
class Scorer:
    loss: str = "squared"
    average: str = "rows"
    restore: Callable[[Floats, Ints], Floats] | None = None
    clip: tuple[float, float] | None = None

    def score(self, metric: str, data: Dataset, scores: Floats) -> float:
        """NaN where the metric is undefined, as AUC is on one class. Such tasks are left out of a mean."""
        y = data.y
        if metric not in CLASS_METRICS:
            y, scores = self._in_users_units(data, scores)
        group = data.task_index[1] if self.average == "tasks" else np.zeros(len(y), dtype=np.intp)
        with np.errstate(invalid="ignore", divide="ignore"):
            values = _by_group(metric, y, scores, group)
        if not np.isfinite(scores).all() or np.isnan(values).all():
            return np.nan
        return float(np.nanmean(values))

    def criterion(self, metric: str) -> Callable[[Dataset, Floats], float] | None:
        """What tuning minimises; None if that is the plain mean squared error, which has a faster path."""
        if (metric, self.loss, self.average) == ("mse", "squared", "rows"):
            return None
        if metric in HIGHER_IS_BETTER:
            return lambda data, scores: 1 - self.score(metric, data, scores)
        return lambda data, scores: self.score(metric, data, scores)

    def _in_users_units(self, data: Dataset, scores: Floats) -> tuple[Floats, Floats]:
        y = data.y
        if self.loss == "logistic":  # so mse is the Brier score
            return (y + 1) / 2, probability(scores)
        if self.restore is not None:
            y, scores = self.restore(y, data.tasks), self.restore(scores, data.tasks)
        return y, scores if self.clip is None else np.clip(scores, *self.clip)


def _by_group(metric: str, y: Floats, f: Floats, group: Ints) -> Floats:
    def total(values: np.ndarray) -> Floats:
        return np.bincount(group, values).astype(float)

    rows = np.bincount(group)
    match metric:
        case "mse":
            return total((y - f) ** 2) / rows
        case "rmse":
            return np.sqrt(total((y - f) ** 2) / rows)
        case "mae":
            return total(np.abs(y - f)) / rows
        case "log_loss":
            return total(Logistic().value(y, f)) / rows
        case "acc":
            return total((f > 0) == (y > 0)) / rows
        case "f1":
            return 2 * total((f > 0) & (y > 0)) / (total(f > 0) + total(y > 0))
    # AUC is the Mann-Whitney statistic, from ranks within each group; ties share their mean rank.
    key = group * len(f) + np.unique(f, return_inverse=True)[1]
    _, position, ties = np.unique(key, return_inverse=True, return_counts=True)
    rank = (np.cumsum(ties) - (ties - 1) / 2)[position] - (np.cumsum(rows) - rows)[group]
    positives = total(y > 0)
    return (total(rank * (y > 0)) - positives * (positives + 1) / 2) / (positives * (rows - positives))
