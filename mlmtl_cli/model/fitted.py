"""A fitted model of a user's table: how to read it, what predicts, and what the fit found."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset, Status, task_status
from mlmtl_cli.core.deferred import Deferred, DeferredField
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import Likelihood, probability
from mlmtl_cli.core.limits import Limit, Limits, limits_of_rows
from mlmtl_cli.model.cautions import BLANKS, LevelRanges, mark_blank, mark_negative, mark_unusual
from mlmtl_cli.model.grid import possible_tasks, reading_order
from mlmtl_cli.model.old_formats.forecasts import ForecastIntervals
from mlmtl_cli.model.old_formats.intervals import Intervals, old_bounds
from mlmtl_cli.model.overview import Overview
from mlmtl_cli.predictors import LinearPredictor, Predictor
from mlmtl_cli.predictors.blend import Link
from mlmtl_cli.predictors.distribution import Distribution
from mlmtl_cli.predictors.explanation import Explanation
from mlmtl_cli.predictors.marginals import Marginals
from mlmtl_cli.predictors.shocks import Shocks
from mlmtl_cli.tables.encoding.encoder import Encoded, Encoder
from mlmtl_cli.tables.encoding.marks import Finding, Mark
from mlmtl_cli.tables.table import Table

# Named here because asking the table of methods would import every solver into `predict`.
SOME_THAT_TRANSFER = ("auto", "mlmtl-nc", "mlmtl-c")
MAX_WEIGHT_CELLS = 20_000_000  # a larger grid lists the weights of its seen tasks only
LEAST_WIDENING = 0.2  # of the interval, for a category or an id that training did not have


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
    training_error: float = math.nan  # MSE, or log loss for classes
    validation_error: float | None = None  # the likelihood's error; None if nothing was held out
    validation_split: str = ""
    extension_rows: int = 0
    accuracy: dict[str, dict[str, Any]] = field(default_factory=dict)  # held-out errors, by target and status
    importance: DeferredField[Sequence[dict[str, Any]]] = DeferredField(())  # noqa: RUF009
    wild: str = ""  # a sentence that names the targets which the fit did not believe
    widens: bool = True  # the intervals of doubtful rows; a model of format 1 keeps its own


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise InputError(f"an interval covers a share between 0 and 1, such as 0.9, not {level:g}.")


def class_probabilities(scores: Floats) -> Floats:
    """(rows, classes) probabilities that sum to one, from each class's log-odds against the others."""
    logs = -np.logaddexp(0.0, -scores)
    chances = np.exp(logs - logs.max(axis=1, keepdims=True))
    return chances / chances.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Predictions:
    # (rows, outputs) in the target's units, or the log-odds of the second class, or of each of three or more
    scores: Floats
    status: Ints  # (rows, targets)
    bounds: tuple[Floats, Floats] | None
    marks: Sequence[Mark]  # what reading the table had to make up for, or doubts
    quantiles: Floats | None = None  # (rows, outputs, Q)
    encoded: Encoded | None = None  # the rows, from which outcomes can be drawn

    @property
    def probabilities(self) -> Floats:
        """(rows, targets, classes), for a classifier."""
        if self.scores.shape != self.status.shape:
            return class_probabilities(self.scores)[:, None]
        return np.stack([probability(-self.scores), probability(self.scores)], axis=-1)

    def cautions(self) -> tuple[list[str], Ints]:
        """The distinct reasons to doubt a row, beginning with "" for none, and that of each row."""
        texts, codes = [""], np.zeros(len(self.status), dtype=np.int64)
        for mark in self.marks:
            if mark.caution:
                earlier, position = np.unique(codes[mark.rows], return_inverse=True)
                codes[mark.rows] = len(texts) + position
                texts += ["; ".join(filter(None, [texts[code], mark.caution])) for code in earlier]
        return texts, codes

    @classmethod
    def join(cls, parts: Sequence["Predictions"]) -> "Predictions":
        bounds = (
            np.concatenate([part.bounds for part in parts if part.bounds], axis=1)
            if parts[0].bounds
            else None
        )
        starts = np.cumsum([0, *(len(part.status) for part in parts)])
        return cls(
            np.concatenate([part.scores for part in parts]),
            np.concatenate([part.status for part in parts]),
            None if bounds is None else (bounds[0], bounds[1]),
            [
                replace(mark, rows=mark.rows + start)
                for part, start in zip(parts, starts, strict=False)
                for mark in part.marks
            ],
            None
            if parts[0].quantiles is None
            else np.concatenate([np.asarray(part.quantiles) for part in parts]),
        )

    @property
    def status_counts(self) -> Ints:
        return np.bincount(self.status.ravel(), minlength=len(Status))


@dataclass(frozen=True, eq=False)
class Model:
    encoder: Encoder
    predictor: Predictor
    seen: Ints  # (T, modes) the tasks that had training rows
    intervals: Distribution | Intervals | ForecastIntervals | None  # the last two are of earlier formats
    record: Record
    limits: Limits
    shocks: Shocks | None = None
    ranges: tuple[LevelRanges, ...] = ()
    estimator: dict[str, Any] = field(default_factory=dict)  # how a Python estimator names its columns
    explaining: Explanation | Deferred[Explanation] | None = None
    history: Iterable[tuple[float, float]] = ()  # seconds and objective at each iteration; not saved
    surveying: Overview | Deferred[Overview | None] | None = None  # earlier formats have none

    @property
    def overview(self) -> Overview | None:
        return self.surveying.value if isinstance(self.surveying, Deferred) else self.surveying

    @property
    def explanation(self) -> Explanation | None:
        return self.explaining.value if isinstance(self.explaining, Deferred) else self.explaining

    @property
    def classifies(self) -> bool:
        return self.encoder.likelihood.classifies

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
        check_level(level)
        if self.classifies:
            raise InputError("a classifier has no intervals or quantiles for a row. Use its probabilities.")
        if self.intervals is None:
            raise InputError(
                "this model has no intervals: it had too few rows to hold some out, or was fitted in Python "
                "without them. Fit it again with more rows, or with intervals=True."
            )

    def check_draws(self) -> None:
        if self.shocks is None:
            raise InputError(
                "this model cannot give quantiles, totals or draws: it is from an earlier release, had too "
                "few rows to hold some out, or was fitted without intervals. Fit it again."
            )

    def check_quantiles(self, shares: Sequence[float]) -> None:
        if wrong := [each for each in shares if not 0 < each < 1]:
            raise InputError(f"a quantile is a share between 0 and 1, such as 0.95, not {wrong[0]:g}.")
        self.check_draws()

    def within_limits(self, values: Floats, data: Dataset) -> Floats:
        binding = tuple(each if each.binds else Limit() for each in self.limits)
        return np.clip(values, *limits_of_rows(binding, data.target)[:2])

    def predict(
        self,
        table: Table,
        interval: float | None = None,
        quantiles: Sequence[float] = (),
        unchanged: Floats | None = None,
    ) -> Predictions:
        """`unchanged` is the rows' x before a what-if."""
        encoded = self.encoder.encode(table, with_target=False)
        encoded = (
            encoded
            if unchanged is None
            else replace(encoded, data=replace(encoded.data, unchanged=unchanged))
        )
        data, width = encoded.data, len(self.encoder.outputs)
        if data.time is None and self.predictor.needs_time:
            self.encoder.times(table, required=True)  # raises, naming the column or the blank cell
        if (is_early := self.predictor.forgotten(data)).any():
            raise InputError(
                f"{table.place(encoded.rows[is_early.argmax()])}: this row is earlier than the periods that "
                "so large a model keeps. Give later rows, or fit fewer series to get fitted values."
            )
        tasks, position = data.task_index
        status = task_status(self.seen, tasks)[position]
        with np.errstate(over="ignore", invalid="ignore"):
            scores = self.predictor.predict(data) if len(data) else np.empty(0)
            values = scores if self.classifies else self.means(scores, data)
        if not (finite := np.isfinite(scores) & np.isfinite(values)).all():
            place = table.place(encoded.rows[finite.argmin()])
            raise InputError(f"{place}: the prediction overflows. Correct this row's huge number.")
        mark_unusual(self.ranges, self.encoder, table, encoded)
        if self.shocks and not self.predictor.needs_time:  # earlier formats keep their intervals
            mark_blank(self.encoder, table, encoded, self.predictor)
        mark_negative(self.limits, self.encoder, encoded, values)
        shares = [*quantiles]
        if interval is not None:
            self.check_interval(interval)
            shares += [0.5 - interval / 2, 0.5 + interval / 2]
        if quantiles:
            self.check_interval(0.5)
            self.check_quantiles(quantiles)
        found: Floats = np.empty((len(data), len(shares)))
        if found.size and isinstance(self.intervals, Distribution):
            found = self.marginals(encoded, values).quantiles(
                np.array(list(map(NormalDist().inv_cdf, shares)))
            )
        elif found.size and interval is not None:
            found = old_bounds(self, data, status, interval, 1 + self._doubts(encoded).sum(axis=0)).T
        found = found.reshape(len(data) // width, width, len(shares))
        return Predictions(
            values.reshape(-1, width),
            status.reshape(-1, width)[:, : len(self.encoder.roles.targets)],
            None if interval is None else (found[..., -2], found[..., -1]),
            encoded.marks,
            found[..., : len(quantiles)] if quantiles else None,
            encoded,
        )

    def actual(self, table: Table) -> Floats:
        """(rows, targets) in the user's units, or each class's position; NaN where blank."""
        return self.encoder.read_targets(table)

    def means(self, scores: Floats, data: Dataset) -> Floats:
        """(n,) the expected targets in the user's units, for the predictor's scores."""
        return self.within_limits(self.encoder.totals(self.encoder.likelihood.mean(scores), data), data)

    def marginals(self, encoded: Encoded, means: Floats) -> Marginals:
        """The distribution of each row about its expected target.

        Nothing shows whether an effect goes on beyond the training range or ends there. So a row out there
        has the errors of one at the range's edge, widened, and also the difference between the two.
        """
        assert isinstance(self.intervals, Distribution)
        data, (unknown, beyond) = encoded.data, self._doubts(encoded)
        is_far = unknown + beyond > 0
        # A forecast's features drift in its backtests too, whose errors therefore hold that already.
        widening = 1 + unknown + (0 if self.predictor.needs_time else beyond)
        at_edge, data = means.copy(), replace(data, tasks=self.predictor.own_tasks(data.tasks))
        if len(far := np.flatnonzero(is_far)):
            data = replace(data, x=np.where(is_far[:, None], self.encoder.within_range(data.x), data.x))
            at_edge[far] = self.means(self.predictor.predict(data.take(far)), data.take(far))
        (tasks, position), (centre, unit) = data.task_index, data.units
        status, y = (
            task_status(self.predictor.own_tasks(self.seen), tasks)[position],
            (at_edge - centre) / (unit + 1e-300),
        )
        places, scales = self.intervals.errors(data, y, status, self.predictor.error_clues(data, y))
        low, high, whole = limits_of_rows(self.limits, data.target)
        low, high = np.where(means < low, -np.inf, low), np.where(means > high, np.inf, high)
        scales *= (unit * widening)[:, None]
        return Marginals(
            means, low, high, whole, self.intervals.shapes, places, scales, np.abs(means - at_edge)
        )

    def _doubts(self, encoded: Encoded) -> Floats:
        """(2, n) the shares by which a row's errors grow: for unknown cells, and for numbers far out."""
        unknown, beyond = shares = np.zeros((2, encoded.rows.max(initial=0) + 1))
        for mark in encoded.marks:
            if mark.caution and mark.finding in (Finding.UNSEEN, *BLANKS):
                unknown[mark.rows] += self._worth(mark.column)
            elif mark.caution:
                beyond[mark.rows] += mark.beyond
        return shares[:, encoded.rows]

    def _worth(self, column: str) -> float:
        """The share by which the error rises without a column, or without its view."""
        names = {column, *(view for view, columns in self.encoder.roles.views.items() if column in columns)}
        return max(
            [LEAST_WIDENING, *(each["rise"] for each in self.record.importance if each["name"] in names)]
        )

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
        """Every task that can exist, or only the seen ones if the others are guesses or too many."""
        most = MAX_WEIGHT_CELLS // (len(self.encoder.feature_names) + self.seen.shape[1] + 1)
        tasks = possible_tasks(self.seen, most) if self.record.transfers else self.seen
        return tasks[reading_order(tasks, self.encoder.levels)]

    @property
    def link(self) -> Link | None:
        return self.explanation.link if self.explanation else None

    @property
    def likelihood(self) -> Likelihood:
        """The one that the fit chose, if it did. Effects and weights are on the scale of its link."""
        return self.link.likelihood if self.link else self.encoder.likelihood

    def link_scaling(self, tasks: Ints, link: Link | None) -> tuple[Floats, Floats]:
        """(T,) centres and scales from scores under `link` to the same link of the user's units.

        With an exposure, those are for one unit of it.
        """
        encoder, none = self.encoder, np.zeros(len(tasks))
        centre, scale = link.of(tasks) if link else (none, none + 1)
        unit = encoder.exposure.scale if encoder.exposure else 1.0
        centre, scale = encoder.restore(centre, tasks) / unit, scale * encoder.target_scale(tasks) / unit
        if (name := self.likelihood.link_name) == "identity":
            return centre, scale
        return np.log(np.maximum(scale, 1e-300)) if name == "log" else none, none + 1

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        """The weights (T, features) and intercepts (T,) of `tasks`, in the columns' own units."""
        if not isinstance(self.predictor, LinearPredictor):
            raise InputError(
                f"this {self.record.method} model is not linear in each task, so it has no weights. "
                "Fit one with auto or mlmtl-nc."
            )
        slopes, intercepts = self.encoder.raw_coefficients(*self.predictor.coefficients(tasks))
        # A blend has itself applied a link that is the identity.
        centre, scale = self.link_scaling(
            tasks, None if self.likelihood.link_name == "identity" else self.link
        )
        return slopes * scale[:, None], intercepts * scale + centre
