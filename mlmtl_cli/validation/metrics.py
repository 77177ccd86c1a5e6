"""How far predictions are from the targets: in a fit's own report, in `evaluate`, and in experiments."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.dataset import Dataset, Status
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.core.likelihoods import Logistic, get_likelihood, probability

Metric = Literal["mse", "rmse", "mae", "rmsse", "acc", "f1", "auc", "log_loss"]
HIGHER_IS_BETTER = frozenset({"acc", "f1", "auc"})
CLASS_METRICS = HIGHER_IS_BETTER | {"log_loss"}
LEAST_CHANCE = 1e-15  # so that one confident miss, or a class that training lacked, has a finite log loss
STATUS_WORDS = {"seen": "seen tasks", "new_combination": "new combinations", "new_level": "new levels"}

HORIZON_BANDS = 6
Errors = dict[str, Any]  # rows, with rmse, mae, bias and perhaps coverage, or with log_loss and accuracy


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Targets beside their predictions, both in the user's units.

    Two classes are ±1, beside log-odds. Three or more have a column each, which sets it against the rest.
    """

    actual: Floats
    predicted: Floats
    task: Ints  # (n,) numbers the tasks, a forecast's series or the targets, from 0
    are_log_odds: bool = False
    weights: Floats | None = None
    scale: Floats | None = None  # (n,) the usual change from one row of the series to the next
    status: Any = None  # (n,)
    covered: Mask | None = None  # by the interval
    horizon: Ints | None = None  # (n,) the periods ahead, in a forecast

    @classmethod
    def of(cls, actual: Floats, predicted: Floats, task: Ints, **columns: Any) -> "Outcomes":
        """From numbers, or from each class's position and the chances (n, classes)."""
        if predicted.ndim == 1:
            return cls(actual, predicted, task, **columns)
        chances = np.clip(predicted, LEAST_CHANCE, 1 - LEAST_CHANCE)
        y, f = (
            np.where(actual[:, None] == np.arange(chances.shape[1]), 1.0, -1.0),
            np.log(chances / (1 - chances)),
        )
        return cls(*((y, f) if f.shape[1] > 2 else (y[:, 1], f[:, 1])), task, True, **columns)

    @classmethod
    def join(cls, parts: list["Outcomes"]) -> "Outcomes":
        arrays = (name for name, each in vars(parts[0]).items() if np.ndim(each))
        joined: Any = {name: np.concatenate([vars(part)[name] for part in parts]) for name in arrays}
        return replace(parts[0], **joined)

    def __len__(self) -> int:
        return len(self.actual)

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def losses(self) -> Floats:
        """(n,) squared errors, or log losses."""
        if not self.are_log_odds:
            return (self.predicted - self.actual) ** 2
        losses = Logistic().value(self.actual, self.predicted)
        return losses if losses.ndim == 1 else losses[self.actual > 0]

    def mean(self, values: Any) -> float:
        return float(np.average(values, weights=self.weights))

    def errors(self) -> Errors:
        if self.are_log_odds:
            return {"rows": len(self), "log_loss": self.score("log_loss"), "accuracy": self.score("acc")}
        sizes = {name: self.score(name) for name in ("rmse", "mae", "bias")}
        return {
            "rows": len(self),
            **sizes,
            "coverage": None if self.covered is None else float(self.covered.mean()),
            **self._by_horizon(),
        }

    def _by_horizon(self) -> Errors:
        if self.horizon is None:
            return {}
        ahead, bands = self.horizon, {}
        edges = np.unique(np.linspace(ahead.min(), ahead.max() + 1, HORIZON_BANDS + 1).round().astype(int))
        for first, last in zip(edges[:-1], edges[1:] - 1, strict=True):
            if (rows := (first <= ahead) & (ahead <= last)).any():
                bands[f"{first}" + f"-{last}" * bool(last > first)] = self.take(rows)._shares_of_volume()
        return self._shares_of_volume() | {"by_horizon": bands}

    def _shares_of_volume(self) -> Errors:
        volume, names = self.mean(np.abs(self.actual)), {"wape": "mae", "relative_bias": "bias"}
        return {name: self.score(metric) / volume if volume else None for name, metric in names.items()}

    def by_status(self) -> dict[str, "Outcomes"]:
        return {each.label: self.take(rows) for each in Status if (rows := self.status == each).any()}

    def by_task(self, names: Sequence[str]) -> dict[str, "Outcomes"]:
        return {name: self.take(rows) for at, name in enumerate(names) if (rows := self.task == at).any()}

    def take(self, rows: Mask | Ints) -> "Outcomes":
        return replace(self, **{name: each[rows] for name, each in vars(self).items() if np.ndim(each)})

    def score(self, metric: str, average: str = "rows") -> float:
        """NaN where the metric is undefined, as AUC is on one class. Such tasks are left out of a mean."""
        y, f = self.actual, self.predicted
        if not np.isfinite(f).all():
            return np.nan
        if self.are_log_odds and metric not in CLASS_METRICS:  # so mse is the Brier score
            y, f = (y + 1) / 2, probability(f)
        if metric == "rmsse":
            y, f, metric, average = y / self.scale, f / self.scale, "rmse", "tasks"  # type: ignore[operator]
        if y.ndim == 2 and metric in ("acc", "f1"):  # the likeliest class is the one that is predicted
            f = np.where(np.arange(f.shape[1]) == f.argmax(axis=1)[:, None], 1.0, -1.0)
        if y.ndim == 2 and metric in ("acc", "log_loss"):  # these are about each row's own class
            y, f = np.ones(len(y)), f[y > 0]
        group = self.task if average == "tasks" else np.zeros(len(y), dtype=np.intp)
        columns = zip(np.atleast_2d(y.T), np.atleast_2d(f.T), strict=True)
        with np.errstate(invalid="ignore", divide="ignore"):
            values = np.array([_by_group(metric, *column, group, self.row_weights) for column in columns])
        return np.nan if np.isnan(values).all() else float(np.nanmean(values))

    def scores(
        self, metrics: Sequence[str], average: str, parts: Iterable[tuple[str, Mask]]
    ) -> dict[str, float]:
        """Each metric that is defined, which the first must be, and the first on each of `parts`."""
        if not np.isfinite(self.predicted).all():
            raise FitError("its predictions are not all finite")
        first = metrics[0]
        scores = {metric: self.score(metric, average) for metric in metrics}
        if not np.isfinite(scores[first]):
            raise FitError(f"{first} is undefined on this trial's {len(self.actual)} test rows")
        scores |= {
            f"{first}:{name}": self.take(rows).score(first, average) for name, rows in parts if rows.any()
        }
        return {name: value for name, value in scores.items() if np.isfinite(value)}


def typical(errors: Errors) -> float:
    """The one figure by which models are compared."""
    return errors["rmse"] if "rmse" in errors else errors["log_loss"]


@dataclass(frozen=True)
class Scorer:
    """Scores a predictor's output on encoded rows."""

    loss: str = "squared"
    average: str = "rows"
    restore: Callable[[Floats, Ints], Floats] | None = None
    clip: tuple[float, float] | None = None

    def outcomes(self, data: Dataset, scores: Floats) -> Outcomes:
        likelihood, y, task = get_likelihood(self.loss), data.y, data.task_index[1]
        if likelihood.classifies:
            return Outcomes(y, scores, task, are_log_odds=True)
        means = likelihood.mean(scores)
        if self.restore is not None:
            y, means = self.restore(y, data.tasks), self.restore(means, data.tasks)
        if self.clip is not None:
            means = np.where(np.isfinite(means), np.clip(means, *self.clip), np.nan)
        return Outcomes(y, means, task)

    def score(self, metric: str, data: Dataset, scores: Floats) -> float:
        return self.outcomes(data, scores).score(metric, self.average)

    def criterion(self, metric: str) -> Callable[[Dataset, Floats], float] | None:
        """What tuning minimises; None if that is the plain mean squared error, which has a faster path."""
        if (metric, self.loss, self.average) == ("mse", "squared", "rows"):
            return None
        if metric in HIGHER_IS_BETTER:
            return lambda data, scores: 1 - self.score(metric, data, scores)
        return lambda data, scores: self.score(metric, data, scores)


def _by_group(metric: str, y: Floats, f: Floats, group: Ints, weights: Floats) -> Floats:
    def total(values: np.ndarray) -> Floats:
        return np.bincount(group, weights * values).astype(float)

    rows = np.bincount(group, weights)
    match metric:
        case "mse":
            return total((y - f) ** 2) / rows
        case "rmse":
            return np.sqrt(total((y - f) ** 2) / rows)
        case "mae":
            return total(np.abs(y - f)) / rows
        case "bias":
            return total(f - y) / rows
        case "log_loss":
            return total(Logistic().value(y, f)) / rows
        case "acc":
            return total((f > 0) == (y > 0)) / rows
        case "f1":
            return 2 * total((f > 0) & (y > 0)) / (total(f > 0) + total(y > 0))
    # AUC is the share of a group's negatives that lie below a positive, with ties counting half.
    tie = np.unique(group * len(f) + np.unique(f, return_inverse=True)[1], return_inverse=True)[1]
    tied, negatives = np.bincount(tie, weights * (y <= 0)), total(y <= 0)
    below = (np.cumsum(tied) - tied / 2)[tie] - (np.cumsum(negatives) - negatives)[group]
    pairs = total(y > 0) * negatives
    return total(below * (y > 0)) / np.where(pairs > 0, pairs, np.nan)
