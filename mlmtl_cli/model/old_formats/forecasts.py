"""The forecasts of format 2: their limits, their guesses for new series, and their intervals."""

from dataclasses import dataclass, field, fields, replace
from statistics import NormalDist

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, find_rows
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.stored import Stored
from mlmtl_cli.predictors.calendar import Calendar
from mlmtl_cli.predictors.forecast import Forecast, NewLevels
from mlmtl_cli.predictors.series import KNOTS, MOST_LOG, Placed, along, series_tasks


@dataclass(frozen=True, eq=False)
class ClippedForecast(Forecast):
    kind = "forecast"

    limits: Floats = field(default_factory=lambda: np.empty((0, 2)))  # (targets, 2), for each member

    def by_member(self, rows: Placed, target: Ints) -> Floats:
        return super().by_member(rows, target).clip(*self.limits[target].T)


@dataclass(frozen=True, eq=False)
class LogNormalLevels(NewLevels):
    kind = "new_levels"

    def means(self, tasks: Ints, rows: Dataset | None = None) -> Floats:
        levels = self.additive.task_weights(tasks)[:, 0]
        return np.exp(levels + self._skew(tasks)) if self.logged else levels

    def half_widths(self, tasks: Ints, means: Floats, deviations: float) -> Floats:
        """(2, n) from the means down and up to that many standard deviations."""
        reach = np.sqrt(self._variances(tasks)) * [[-deviations], [deviations]]
        return np.abs(
            means * np.expm1(reach.clip(max=MOST_LOG) - self._skew(tasks)) if self.logged else reach
        )

    def _skew(self, tasks: Ints) -> Floats:
        """A log-normal's log mean less its mean log, unless it is so wide that a few values make its mean."""
        return np.minimum(self._variances(tasks), 1) / 2

    def _variances(self, tasks: Ints) -> Floats:
        variances = np.ones(len(tasks))
        for term in self.additive.terms[1:]:
            assert term.rows is not None
            rows = np.append(term.rows, 0)[find_rows(term.units, tasks[:, term.index])]
            variances += 1 / (1 / term.variances[0] + rows)
        return variances * self.additive.noise


@dataclass(frozen=True, eq=False)
class OldSpreads(Stored):
    """How much each series has varied."""

    kind = "spreads"

    plain: Floats  # (S, KNOTS) the mean squared error of its smoothing
    relative: Floats  # (S, KNOTS) the same for log(value + offset); 0 where values may be negative
    offsets: Floats  # (S,)
    steps: Floats  # (S,) its mean squared change over a period and over a season
    lately: Floats  # (S,) its squared departures from a straight line, over the last few periods
    moves: Floats  # (S, KNOTS) how far its trend takes it
    counts: Ints  # (S,) its periods with rows

    def least(self, series: Ints, horizons: Ints) -> Floats:
        """(n,) a floor for the standard deviation: a trend may turn, however smooth it has been.

        A trend that has lasted n periods ends within h more with a chance of about h / (n + h).
        """
        horizons = np.maximum(horizons, 1)
        return 2 * np.abs(along(self.moves, series, horizons)) * horizons / (self.counts[series] + horizons)

    def terms(self, series: Ints, horizons: Ints, values: Floats, weights: Floats) -> Floats:
        """(n, k) guesses at the variance of a forecast's error, each right for some kind of noise.

        The first two are the series' own. `weights` are the rows' over the usual one of their series.
        """
        horizons, size = np.maximum(horizons, 1), np.abs(values) * self.relative.any()
        plain = along(self.plain, series, horizons)
        relative = along(self.relative, series, horizons) * (size + self.offsets[series]) ** 2
        steady = np.column_stack(
            [plain, relative, self.steps[series], self.lately[series], size**2, size, np.ones(len(size))]
        )
        of_short = steady[:, [-3, -1]] / self.counts[series, None] ** 2
        return np.column_stack(
            [steady, steady * horizons[:, None], of_short, plain / np.sqrt(weights), plain / weights]
        )


@dataclass(frozen=True, eq=False)
class ForecastIntervals(Stored):
    """Values are the Dataset's y plus `shifts`, as in a Forecast."""

    kind = "forecast_intervals"

    calendar: Calendar
    tasks: Ints  # (S, modes)
    last: Ints  # (S,) periods
    weights: Floats  # (S,) the mean weight of a series' rows
    spreads: OldSpreads
    mix: Floats  # of the spreads' terms, whose weighted sum is a variance
    tails: Floats  # (Q,) −log(1 − level), rising from 0
    quantiles: Floats  # (2, Q) the lower and the upper bound's distance, in standard deviations
    new_levels: LogNormalLevels
    typical: float  # a row's variance in a series without history; relative, if `new_levels` are logs
    shifts: Floats
    limits: Floats

    def bounds(self, data: Dataset, predictions: Floats, status: Ints, level: float) -> tuple[Floats, Floats]:
        """`predictions` are means, in the units of y."""
        assert data.time is not None
        tasks, target = series_tasks(data), data.target
        series, values, tail = (
            find_rows(self.tasks, tasks),
            predictions + self.shifts[target],
            -np.log1p(-level),
        )
        reach = np.array([[np.interp(tail, self.tails, side)] for side in self.quantiles])
        reach *= max(tail / self.tails[-1], 1.0)
        weights = np.ones(len(data)) if data.weights is None else data.weights / self.weights[series]
        horizons = self.calendar.periods(data.time) - self.last[series]
        halves = reach * np.sqrt(self.spreads.terms(series, horizons, values, weights) @ self.mix)
        deviations = NormalDist().inv_cdf(0.5 + level / 2)
        halves = np.maximum(halves, deviations * self.spreads.least(series, horizons))
        if (new := series < 0).any():
            of_level = self.new_levels.half_widths(tasks[new], values[new], deviations)
            of_rows = reach * np.sqrt(self.typical) * (values[new] if self.new_levels.logged else 1.0)
            halves[:, new] = np.hypot(of_level, of_rows)
        lower, upper = (values + halves * [[-1], [1]]).clip(*self.limits[target].T) - self.shifts[target]
        return lower, upper

    def extended(self, data: Dataset, *_: object) -> "ForecastIntervals":
        """A new series' spread is that of its rows about their mean, and the panel's relative one."""
        assert data.time is not None
        data = data.take(find_rows(self.tasks, series_tasks(data)) < 0)
        tasks, series = distinct_rows(series_tasks(data))
        counts, last = np.bincount(series), np.full(len(tasks), np.iinfo(np.int64).min)
        np.maximum.at(last, series, self.calendar.periods(data.time))  # type: ignore[arg-type]
        variances = (
            np.bincount(series, (data.y - (np.bincount(series, data.y) / counts)[series]) ** 2) / counts
        )
        typical = np.median(self.spreads.relative, axis=0)
        flat = np.ones((len(tasks), len(KNOTS)))
        added = OldSpreads(
            plain=flat * variances[:, None],
            relative=flat * typical,
            offsets=0 * variances,
            steps=2 * variances,
            lately=variances,
            moves=0 * flat,
            counts=counts,
        )
        spreads = {
            each.name: np.concatenate([getattr(self.spreads, each.name), getattr(added, each.name)])
            for each in fields(added)
        }
        return replace(
            self,
            tasks=np.vstack([self.tasks, tasks]),
            last=np.append(self.last, last),
            weights=np.append(self.weights, np.bincount(series, data.row_weights) / counts),
            spreads=OldSpreads(**spreads),
        )
