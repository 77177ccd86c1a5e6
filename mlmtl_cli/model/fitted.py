"""A fitted model of a user's table: how to read it, what predicts, and what the fit found."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Status, task_status
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.predictors import LinearPredictor, Predictor
from mlmtl_cli.predictors.intervals import Intervals
from mlmtl_cli.tables.encoding.encoder import Encoded, Encoder
from mlmtl_cli.tables.table import Table

# Named here because asking the table of methods would import every solver into `predict`.
SOME_THAT_TRANSFER = ("auto", "mlmtl-nc", "mlmtl-c")
MAX_WEIGHT_CELLS = 20_000_000  # a larger grid lists the weights of its seen tasks only


@dataclass(frozen=True)
class Record:
    """What a fit was given and what it found, as JSON values. Errors are in the target's units."""

    method: str
    loss: str
    seed: int
    transfers: bool
    params: dict[str, Any]
    given: list[str]  # the parameters that the user set
    rows: int
    stop: str
    iterations: int
    converged: bool
    objective: float | None
    gap: float | None
    training_error: float  # MSE, or log loss for classes
    validation_error: float | None  # MSE, MAE under huber loss, or log loss; None if nothing was held out
    validation_split: str
    extension_rows: int = 0


@dataclass(frozen=True, eq=False)
class Predictions:
    """Arrays of (rows, targets)."""

    scores: Floats  # in the target's units, or the log-odds of the second class
    status: Ints
    bounds: tuple[Floats, Floats] | None
    notes: Mapping[str, int]  # what reading the table had to make up for

    @classmethod
    def join(cls, parts: Sequence["Predictions"]) -> "Predictions":
        bounds = (
            np.concatenate([part.bounds for part in parts if part.bounds], axis=1)
            if parts[0].bounds
            else None
        )
        return cls(
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.status for part in parts]),
            None if bounds is None else (bounds[0], bounds[1]),
            sum((Counter(part.notes) for part in parts), Counter()),
        )

    @property
    def status_counts(self) -> Ints:
        return np.bincount(self.status.ravel(), minlength=len(Status))


@dataclass(frozen=True, eq=False)
class Model:
    encoder: Encoder
    predictor: Predictor
    seen: Ints  # (T, modes) the tasks that had training rows
    intervals: Intervals | None
    record: Record
    estimator: dict[str, Any] = field(default_factory=dict)  # how a Python estimator names its columns

    @property
    def classifies(self) -> bool:
        return self.record.loss == "logistic"

    @property
    def fit_warnings(self) -> list[str]:
        method, warnings = self.record.method, []
        if not self.record.converged:
            steps = f"{self.record.iterations:,} iterations"
            warnings.append(f"{method} stopped after {steps}. Raise its parameter max_iter.")
        if "penalty" in self.record.params and not any(self.predictor.describe().get("ranks") or [1]):
            warnings.append(
                f"{method} kept no component, so it predicts one constant. Try the method auto, which also "
                "learns each level's own effect, or a smaller penalty."
            )
        return warnings

    def check_interval(self, level: float) -> None:
        if not 0 < level < 1:
            raise InputError(f"an interval covers a share between 0 and 1, such as 0.9, not {level:g}.")
        if self.classifies:
            raise InputError("a classifier has no intervals. Use its probabilities.")
        if self.intervals is None:
            raise InputError(
                "this model has no intervals: it had too few rows to hold some out, or was fitted in Python "
                "without them. Fit it again with more rows, or with intervals=True."
            )

    def predict(self, table: Table, interval: float | None = None) -> Predictions:
        encoded = self.encoder.encode(table, with_target=False)
        data = encoded.data
        n_targets = len(self.encoder.roles.targets)

        def restored(scores: Floats) -> Floats:
            return self.encoder.restore(scores, data.tasks).reshape(-1, n_targets)

        tasks, position = data.task_index
        status = task_status(self.seen, tasks)[position]
        with np.errstate(over="ignore", invalid="ignore"):
            scores = self.predictor.predict(data) if len(data) else np.empty(0)
            values = restored(scores)
        if not np.isfinite(values).all():
            row = int(np.argmin(np.isfinite(values).all(axis=1)))
            raise InputError(f"{table.place(row)}: the prediction overflows. Correct this row's huge number.")
        bounds = None
        if interval is not None:
            self.check_interval(interval)
            assert self.intervals is not None
            lower, upper = self.intervals.bounds(scores, status, data.tasks, interval)
            bounds = restored(lower), restored(upper)
        return Predictions(values, status.reshape(-1, n_targets), bounds, reading_notes(encoded))

    def transfer_warnings(self, status_counts: Ints) -> list[str]:
        """What to say about predictions, counted by Status, that the method can only guess."""
        unseen = int(status_counts.sum() - status_counts[Status.SEEN])
        if self.record.transfers or not unseen:
            return []
        return [
            f"{unseen:,} prediction(s) are for tasks without training rows, and {self.record.method} learns "
            f"little about such tasks. Methods such as {', '.join(SOME_THAT_TRANSFER)} predict them from "
            "their levels; see `mlmtl methods`."
        ]

    def listed_tasks(self) -> Ints:
        """Every combination of levels, or only the seen tasks if the others are guesses or too many."""
        shape = self.encoder.shape
        cells = math.prod(shape) * (len(self.encoder.feature_names) + len(shape) + 1)
        if self.record.transfers and cells <= MAX_WEIGHT_CELLS:
            return np.indices(shape).reshape(len(shape), -1).T
        return self.seen[np.lexsort(self.seen.T[::-1])]

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        """The weights (T, features) and intercepts (T,) of `tasks`, in the columns' own units."""
        if not isinstance(self.predictor, LinearPredictor):
            raise InputError(
                f"this {self.record.method} model is not linear in each task, so it has no weights. "
                "Fit one with auto or mlmtl-nc."
            )
        return self.encoder.raw_coefficients(*self.predictor.coefficients(tasks), tasks)


def reading_notes(encoded: Encoded) -> dict[str, int]:
    return {
        "blank target(s) skipped": encoded.skipped,
        "blank feature cell(s) filled from the training rows": encoded.filled,
        "cell(s) with a category that training did not have": encoded.unseen,
    }
