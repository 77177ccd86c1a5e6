"""Forecasts from past origins, and the share of the blend that each member earns in them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, find_rows, scramble, sum_by
from mlmtl_cli.core.dataset import Dataset, concatenate
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.predictors.forecast_intervals import Spreads
from mlmtl_cli.predictors.series import Placed
from mlmtl_cli.solvers.forecast.panel import Panel
from mlmtl_cli.validation.origins import rolling_origins

# A share falls as these powers of the member's squared error: over the panel, and in the series itself.
PANEL_POWER, OWN_POWER = 8.0, 0.5
HALF_LIFE = 2.5  # horizons
SLIGHT = 0.02  # of a typical squared error; differences below it mean nothing
TESTED_CELLS = 100_000  # of a larger panel, a sample of the series is tested


@dataclass(frozen=True, eq=False)
class Backtest:
    """From one origin, for the series that it knew. It looks two horizons ahead, to show how errors grow."""

    origin: int
    forecast: Forecast
    spreads: Spreads
    rows: Dataset
    placed: Placed  # as `forecast` numbers the series
    series: Ints  # (n,) as the whole panel numbers them
    forecasts: Floats  # (members, n)
    is_near: Mask  # within one horizon


@dataclass(frozen=True, eq=False)
class Backtests:
    each: list[Backtest]  # the earliest first
    horizon: int
    tasks: Ints  # (S, modes) of the panel's series
    year: float  # periods, or 0

    @classmethod
    def run(
        cls, panel: Panel, actual: Panel, horizon: int, fit: Callable[[Panel], tuple[Forecast, Spreads]]
    ) -> "Backtests":
        """`fit` gets only the rows up to an origin. `actual` is the panel with the targets to judge by."""
        every, tests = len(panel.series) // TESTED_CELLS, []
        sampled = scramble(panel.series) % (every if 1 < every < len(panel.tasks) / 10 else 1) == 0
        year = max(panel.calendar.cycles, default=0.0)
        for origin in rolling_origins(panel.period[sampled], horizon, year):
            ahead = panel.period - origin
            if not (
                later := sampled
                & (panel.first[panel.series] <= origin)
                & (ahead > 0)
                & (ahead <= 2 * horizon)
            ).any():
                continue
            forecast, spreads = fit(panel.take(sampled & (ahead <= 0)))
            placed = forecast.place(rows := actual.take(later).data)
            forecasts, series = forecast.by_member(placed, rows.tasks), find_rows(panel.tasks, rows.tasks)
            tests.append(
                Backtest(
                    origin,
                    forecast,
                    spreads,
                    rows,
                    placed,
                    series,
                    forecasts,
                    placed.period <= origin + horizon,
                )
            )
        return cls(tests, horizon, panel.tasks, year)

    def joined(self, field: str) -> Any:
        return np.concatenate([getattr(test, field) for test in self.each], axis=-1)

    @cached_property
    def rows(self) -> Dataset:
        return concatenate([test.rows for test in self.each])

    @cached_property
    def blended(self) -> Floats:
        """The forecasts for `rows`, each blended by what was known at its origin."""
        return np.concatenate(
            [
                np.einsum(
                    "mn,nm->n", test.forecasts, self.shares_of(test.forecast, test.origin)[test.placed.series]
                )
                for test in self.each
            ]
        )

    def recency(self, test: Backtest, now: int) -> float:
        """The same time of last year is worth as much as the latest horizon."""
        age = max(now - test.origin, 0)
        age = self.horizon if abs(age - self.year) < 2 < age / self.horizon else age
        return 0.5 ** (age / self.horizon / HALF_LIFE)

    def shares_of(self, forecast: Forecast, now: int) -> Floats:
        """For its series. One that has yet to see a whole season leans on the member that lends it one."""
        history = forecast.history
        lengths = history.last - history.periods[history.starts[:-1]] + 1
        own = np.minimum(lengths / min(forecast.season, lengths.max()), 1)[:, None]
        is_main = np.array([name == forecast.main for name in forecast.members])
        return own * self.shares(now)[find_rows(self.tasks, history.tasks)] + (1 - own) * is_main

    def shares(self, now: int) -> Floats:
        """(S, members), from the targets up to `now`; equal where nothing is known."""
        losses = sum(self._losses(test, now) * self.recency(test, now) for test in self.each) + np.zeros(
            (1, 1)
        )
        overall = losses.sum(axis=0) + SLIGHT * (losses.mean() * len(losses) + 2)
        overall /= overall.mean()
        own = losses + SLIGHT * (losses.mean(axis=1, keepdims=True) + 2) * overall
        shares = (overall.min() / overall) ** PANEL_POWER * (overall / own) ** OWN_POWER
        return shares / shares.sum(axis=1, keepdims=True)

    def _losses(self, test: Backtest, now: int) -> Floats:
        """(S, members) squared errors over their mean, so that neither a large series nor a shock decides."""
        rows = np.flatnonzero(test.is_near & (test.placed.period <= now))
        series, weights = test.series[rows], test.rows.row_weights[rows]
        squares = sum_by(
            series, (weights * (test.forecasts[:, rows] - test.rows.y[rows]) ** 2).T, len(self.tasks)
        )
        slight = SLIGHT * np.bincount(
            series, weights * test.spreads.steps[test.placed.series[rows]], len(self.tasks)
        )
        evidence = np.minimum(np.bincount(series, minlength=len(self.tasks)) / self.horizon, 1)
        return squares * (evidence / (squares.mean(axis=1) + slight + 1e-24))[:, None]

    def error_ratios(self) -> dict[str, float]:
        """Each member's mean squared error over the blend's, with each series scaled by its own steps."""
        steps = np.concatenate([test.spreads.steps[test.placed.series] for test in self.each])
        squares = (np.vstack([self.blended, self.joined("forecasts")]) - self.rows.y) ** 2
        weights = self.joined("is_near") / (steps + SLIGHT * squares.mean(axis=0) + 1e-24)
        own, *others = squares @ weights + 1e-12
        names = self.each[0].forecast.members
        return {name: float(f"{error / own:.4g}") for name, error in zip(names, others, strict=True)}
