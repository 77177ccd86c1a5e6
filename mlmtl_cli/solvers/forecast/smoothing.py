"""Paths for series without seasons: by a level and a damped trend, and by a regression across the panel."""

from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, compress
from mlmtl_cli.core.caching import cached_property
from mlmtl_cli.predictors.series import KNOTS
from mlmtl_cli.solvers.forecast.kernels import filter_trends, running_means
from mlmtl_cli.solvers.forecast.panel import Panel

RATES = 0.02, 0.08, 0.18, 0.33, 0.55, 0.8, 1.0  # how much of a surprise the level takes
# The variances of the trend's step and of its start, over those of the level's step and of a surprise, and
# the damping. They run from no trend to a straight line and a smooth curve.
TRENDS = (0, 0, 0), (0.02, 0.1, 0.9), (0.5, 1, 0.85), (0.001, 0.1, 0.99), (0, 100, 1), (3, 10, 0.95)
OWN_SAY, PANEL_SAY = 0.5, 10.0  # what a series' own error counts, and the most that the panel's all count
KEPT = np.array([0.0, 0.5, 0.75, 0.88, 0.95, 0.99])  # of the running means that the regression weighs
RIDGE = 15.0  # rows
FEWEST_PAIRS, BACKFITS = 20, 4


def memory(horizon: int) -> int:
    """Periods; half-lives are multiples of it."""
    return max(horizon, 6)


@dataclass(frozen=True, eq=False)
class Adjusted:
    """A panel's cells (C,) without the features' effects and the seasons."""

    panel: Panel
    values: Floats
    weights: Floats  # about 1
    units: Floats  # (S,) in which the series' drifts are alike
    horizon: int

    @cached_property
    def ago(self) -> Floats:
        return (self.panel.period - self.panel.last[self.panel.series]).astype(float)

    @cached_property
    def recency(self) -> Floats:
        return self.panel.recency(8 * memory(self.horizon))

    @cached_property
    def lines(self) -> tuple[Floats, Floats, Floats]:
        """(S,) each series' least-squares slope, the variance of its periods, and that of its residuals."""
        panel, weights = self.panel, self.weights * self.recency
        centred = self.ago - panel.series_means(self.ago, weights)[panel.series]
        spread = panel.series_means(centred**2, weights)
        slopes = panel.series_means(centred * self.values, weights) / np.maximum(spread, 1e-9)
        left = self.values - slopes[panel.series] * centred
        left = (left - panel.series_means(left, weights)[panel.series]) / self.units[panel.series]
        return slopes, spread, panel.variances(left**2, weights) * self.units**2

    @cached_property
    def drifts(self) -> tuple[Floats, Floats]:
        """(S,) each series' own slope, and its part of the panel's median slope."""
        slopes, spread, noise = self.lines
        trust = spread * self.units / np.sqrt(noise) + 1e-300
        shared = np.quantile(slopes / self.units, 0.5, weights=trust, method="inverted_cdf")
        return slopes * spread / (spread + 1), shared * self.units

    @cached_property
    def smearing(self) -> Floats:
        """(S,) for logs, what a unit of variance adds to the log of the mean: 1/2 for normal errors."""
        panel, weights = self.panel, self.weights * self.recency
        left = self.values - self.fitted_levels(4 * memory(self.horizon))
        left -= panel.series_means(left, weights)[panel.series]
        gain = np.log1p(panel.series_means(np.expm1(left), weights))
        return (gain + 1e-9) / (panel.series_means(left**2, weights) + 2e-9)

    @cached_property
    def roughness(self) -> Floats:
        """(S,) the recent mean distance from a short moving mean."""
        weights = self.weights * self.panel.recency(2 * memory(self.horizon))
        return self.panel.series_means(np.abs(self.values - self.fitted_levels()), weights)

    def fitted_levels(self, window: int = 5) -> Floats:
        line = self.drifts[0][self.panel.series] * self.ago
        return self.panel.moving_mean(self.values - line, self.weights, window) + line

    def smoothed(self, own_drift: float, shared_drift: float, trends: bool = True) -> tuple[Floats, Floats]:
        """Paths (S, KNOTS) with those shares of the drifts, and the variances of their errors in the past.

        Each series averages a grid of filters, by its own and the panel's errors at several horizons.
        """
        panel, kinds = self.panel, TRENDS if trends else TRENDS[:1]
        grid = np.array(
            [(1 - r, r * r, step * r * r, *rest) for r in RATES for step, *rest in kinds]
        ).T.copy()
        drift = own_drift * self.drifts[0] + shared_drift * self.drifts[1]
        lags = np.unique([1, (self.horizon + 1) // 2, self.horizon])
        values = self.values - drift[panel.series] * self.ago
        levels, slopes, errors = filter_trends(
            panel.starts, panel.period, values, self.weights, self.recency, grid, lags
        )
        # Errors several periods ahead overlap, so they are worth fewer observations.
        evidence = (np.add.reduceat(self.recency, panel.starts[:-1])[:, None] - lags / 2).clip(0) / np.sqrt(
            lags
        )
        mean = errors.mean(axis=2, keepdims=True)
        evidence *= (mean[:, :, 0] > 0) / len(lags)
        own = np.einsum("sl,slg->sg", evidence, np.log((errors + 1e-300) / (mean + 1e-300) + 1e-9))
        scores = OWN_SAY * own + own.sum(axis=0) / max(evidence.sum() / PANEL_SAY, 1)
        shares = np.exp(scores.min(axis=1, keepdims=True) - scores)
        shares /= shares.sum(axis=1, keepdims=True)
        # The panel vouches for trends that are learned from as many periods as its series usually have.
        counts = np.diff(panel.starts)
        slopes *= np.minimum(counts / min(np.median(counts), 2 * memory(self.horizon)), 1)[:, None] ** 2
        reach = np.cumsum(grid[4] ** np.arange(KNOTS[-1] + 1)[:, None], axis=0)[KNOTS] - 1
        paths = (shares * levels).sum(axis=1)[:, None] + (shares * slopes) @ reach.T + np.outer(drift, KNOTS)
        seen = np.maximum.accumulate(np.einsum("slg,sg->sl", errors, shares), axis=1)
        return paths, seen @ np.array([np.interp(KNOTS, lags, each) for each in np.eye(len(lags))])

    def smoothed_apart(self, trends: bool = True) -> tuple[Floats, Floats]:
        """As `smoothed`, for logs. What all series share has less noise, so it gets filters of its own."""
        panel, values = self.panel, self.values
        periods, at = compress(panel.period - panel.period.min(), panel.length)
        changes = np.diff(values, prepend=0) * (np.diff(panel.series, prepend=-1) == 0)
        noise = panel.variances(changes**2, self.weights)
        weights = self.weights / (noise + np.median(noise))[panel.series]
        totals, index = np.bincount(at, weights), np.zeros(len(periods))
        for _ in range(BACKFITS):  # series come and go
            levels = panel.series_means(values - index[at], weights * self.recency)
            index = np.bincount(at, weights * (values - levels[panel.series])) / totals
        one = replace(panel, tasks=panel.tasks[:1], series=0 * periods, period=periods + panel.period.min())
        parts = (
            Adjusted(one, index, totals / totals.mean(), np.ones(1), self.horizon),
            replace(self, values=values - index[at]),
        )
        shared, own = (each.smoothed(0, 0, trends) for each in parts)
        return shared[0] + own[0], shared[1] + own[1]

    def regressed(self, smoothed: Floats, drifts: bool) -> Floats:
        """Paths from one regression for each horizon, over all series, on running means of their past.

        It learns what single series are too short to show, such as a return to the long-run level. Beyond
        the horizon it follows `smoothed`. With `drifts`, it also learns the panel's drift.
        """
        panel, values = self.panel, self.values
        is_later = np.diff(panel.series, prepend=-1) == 0
        changes = np.diff(values, prepend=0) * is_later
        means = running_means(panel.starts, values, self.weights, KEPT)
        slopes = running_means(panel.starts, changes, is_later + 1e-9, KEPT[[3, 5]])
        noise = panel.variances(changes**2, self.weights * panel.recency(2 * memory(self.horizon)))
        shared = [self.units[panel.series]] * drifts
        columns = np.column_stack([np.diff(means), slopes, *shared])
        recency = np.exp2(np.maximum((panel.period - panel.end) / (2 * memory(self.horizon)), -60))
        recent, recency = np.flatnonzero(recency > 0.01), recency * self.weights
        last, paths = panel.starts[1:] - 1, smoothed.copy()
        for knot, lag in enumerate(KNOTS[1:], 1):
            earlier, later = panel.pairs(lag, recent if KNOTS[knot - 1] < self.horizon else recent[:0])
            if len(earlier) < FEWEST_PAIRS:
                paths[:, knot] += paths[:, knot - 1] - smoothed[:, knot - 1]
                continue
            x, y, series = columns[earlier], values[later] - means[earlier, 1], panel.series[earlier]
            trust, variances = recency[later], noise
            for _ in range(2):  # the second time, a series that was missed by far counts less
                weighted = x.T * (trust / variances[series])
                gram = weighted @ x
                ridge = np.diag(gram) * RIDGE * lag / trust.sum()
                weights = np.linalg.solve(gram + np.diag(np.where(ridge > 0, ridge, 1.0)), weighted @ y)
                squares, totals = (
                    np.bincount(series, trust * each, len(noise)) for each in ((y - x @ weights) ** 2, 1)
                )
                variances = np.sqrt(noise) * np.sqrt(squares / (totals + 1e-300) + noise / 2)
            paths[:, knot] = means[last, 1] + columns[last] @ weights
        return paths
