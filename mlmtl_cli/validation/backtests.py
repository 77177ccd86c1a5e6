"""Forecasts from past origins: how a panel's rows are held out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, scramble
from mlmtl_cli.core.dataset import Dataset, concatenate
from mlmtl_cli.core.likelihoods import Squared
from mlmtl_cli.predictors.forecast import SLIGHT, Forecast
from mlmtl_cli.predictors.series import Placed
from mlmtl_cli.solvers.forecast.members import TREES
from mlmtl_cli.solvers.forecast.naive import repeating
from mlmtl_cli.solvers.forecast.panel import Panel
from mlmtl_cli.validation.origins import rolling_origins
from mlmtl_cli.validation.stacking import stack

ALIKE_SHARPNESS, UNLIKE_SHARPNESS = 16, 4  # members that err alike gain little from each other
MIXING_ROUNDS = 60
# Of the variance, shared equally among the terms. Backtests cannot tell some apart that later part ways, such
# as noise that stays and noise that shrinks with a falling series.
EVEN_SHARE = 0.25
FAR_SAY = 0.3  # of a row beyond the horizon
GROSS = 5.0  # times its scale; a larger error tells no more
TESTED_CELLS = 100_000  # of a larger panel, a sample of the series is tested


@dataclass(frozen=True, eq=False)
class Backtest:
    """From one origin, for the series that it knew. It looks two horizons ahead, to show how errors grow."""

    origin: int
    forecast: Forecast
    later: Panel
    placed: Placed  # the later rows, as `forecast` numbers the series
    forecasts: Floats  # (members, n)
    naive: Floats  # (n,) the seasonal naive forecast

    @cached_property
    def is_near(self) -> Mask:
        return self.placed.period <= self.origin + self.forecast.horizon

    def scaled_weights(self) -> Floats:
        """(n,) of the near rows, so that neither a large series nor a shock decides."""
        assert self.forecast.spreads is not None
        weights, series = self.later.data.row_weights * self.is_near, self.placed.series
        squares = np.bincount(series, weights * ((self.forecasts - self.later.data.y) ** 2).mean(axis=0))
        usual = (squares / np.maximum(np.bincount(series, weights), 1e-300))[series]
        return weights / (usual + SLIGHT * self.forecast.spreads.steps[series] + 1e-24)


@dataclass(frozen=True, eq=False)
class Backtests:
    each: list[Backtest]  # the earliest first
    horizon: int

    @classmethod
    def run(cls, panel: Panel, actual: Panel, horizon: int, fit: Callable[[Panel], Forecast]) -> "Backtests":
        """`fit` gets only the rows up to an origin. `actual` is the panel with the targets to judge by."""
        every, tests = len(panel.series) // TESTED_CELLS, []
        sampled = scramble(panel.series) % (every if 1 < every < len(panel.tasks) / 10 else 1) == 0
        year = max(panel.calendar.cycles, default=0.0)
        for origin in rolling_origins(panel.period[sampled], horizon, year):
            ahead = panel.period - origin
            is_later = sampled & (panel.first[panel.series] <= origin) & (ahead > 0) & (ahead <= 2 * horizon)
            if is_later.any():
                history, later = panel.take(sampled & (ahead <= 0)), actual.take(is_later)
                placed = (forecast := fit(history)).place(later.data)
                naive = repeating(history, forecast.season).means(panel.calendar, placed)
                forecasts = forecast.by_member(placed, later.data.target)
                tests.append(Backtest(origin, forecast, later, placed, forecasts, naive))
        return cls(tests, horizon)

    @cached_property
    def rows(self) -> Dataset:
        """Weighted as they count in the blend."""
        weights = np.concatenate([test.scaled_weights() * self._recency(test) for test in self.each])
        return replace(concatenate([test.later.data for test in self.each]), weights=weights)

    @cached_property
    def forecasts(self) -> Floats:
        """(n, members) for `rows`."""
        return np.hstack([test.forecasts for test in self.each]).T

    @cached_property
    def periods(self) -> Ints:
        return np.concatenate([test.placed.period for test in self.each])

    @cached_property
    def shares(self) -> Floats:
        """(members,). Series share shocks, so the units of evidence are spans of time."""
        near = self.rows.row_weights > 0
        spans = np.unique((self.periods.max() - self.periods[near]) // self.horizon, return_inverse=True)[1]
        rows, forecasts = self.rows.take(near), self.forecasts[near]
        is_alike = np.array([name != TREES for name in self.each[0].forecast.members])
        shares = stack(
            rows, forecasts[:, is_alike], spans, Squared(), np.ones(is_alike.sum()), ALIKE_SHARPNESS
        )
        if is_alike.all():
            return shares
        # The trees' errors are unlike the others', so they help even where they are somewhat larger.
        both = np.column_stack([forecasts[:, is_alike] @ shares, forecasts[:, ~is_alike]])
        others, trees = stack(rows, both, spans, Squared(), np.ones(2), UNLIKE_SHARPNESS)
        return np.append(others * shares, trees)

    def _recency(self, test: Backtest) -> float:
        """An earlier fit is less like the final one."""
        return float(0.5 ** min((self.each[-1].origin - test.origin) / (2 * self.horizon), 4))

    def variance_mixes(self) -> tuple[Floats, Floats]:
        """Weights for `Spreads.terms`, by which they add up to the variance of the blend's errors.

        The first are learned from all tests. Then each test has a row that saw neither it nor its twin in a
        pair of neighbours, since errors look smaller to weights that were fitted to them.
        """
        parts = []
        for test in self.each:
            forecast, rows = test.forecast.blended(self.shares), test.placed
            assert forecast.spreads is not None
            means = np.einsum("mn,nm->n", test.forecasts, forecast.shares[rows.series])
            paths = forecast.members[forecast.main].paths
            terms = forecast.spreads.terms(rows.series, rows.horizon, means, paths)
            counts = (rows.is_open & (forecast.spreads.steps[rows.series] > 0)) + 1e-9
            weights = counts * self._recency(test) * np.where(test.is_near, 1, FAR_SAY)
            parts.append((terms, test.later.data.y - means, weights))
        terms, errors, weights = map(np.concatenate, zip(*parts, strict=True))
        folds = np.arange(len(parts)) // 2
        fold_of_row = np.repeat(folds, [len(each[1]) for each in parts])
        kept = (fold_of_row != np.arange(folds[-1] + 2)[:, None]) | (not folds.any())
        mixes = mix_variances(terms, errors, weights * kept)
        return mixes[-1], mixes[folds]


def mix_variances(terms: Floats, errors: Floats, weights: Floats) -> Floats:
    """From equal parts, multiplicative updates lower σ + error² / σ in units of the series' steps.

    An interval's score is much the same. A likelihood would care most for series that hardly move. Each row
    of the `weights` (F, n) gives a row of the result (F, terms).
    """
    own, steps = terms[:, :2].sum(axis=1) + 1e-6 * terms[:, 2], np.sqrt(terms[:, 2])
    mix = np.array([1 / np.median(each[each > 0]) if each.any() else 0.0 for each in terms.T / own])
    mix = np.tile(mix / len(mix), (len(weights), 1))
    for _ in range(MIXING_ROUNDS):
        variances = mix @ terms.T
        says = weights * np.minimum(np.sqrt(variances) / steps, GROSS) / variances
        seen, expected = says * np.minimum(errors**2 / variances, GROSS**2) @ terms, says @ terms
        mix *= np.maximum(seen / (expected + 1e-300), 0.1)
    each = np.sum(mix * expected, axis=1, keepdims=True) / np.count_nonzero(terms.any(axis=0))
    even = np.divide(each, expected, out=np.zeros(mix.shape), where=expected > 0)
    return (1 - EVEN_SHARE) * mix + EVEN_SHARE * even
