"""Calibrate a forecast's intervals on the errors of its backtests."""

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.predictors.forecast_intervals import TERM_SHARES, ForecastIntervals, Spreads
from mlmtl_cli.validation.backtests import Backtests

MIXING_ROUNDS = 25  # stopping this early keeps some weight on every term
TAILS = -np.log1p(-np.array([0, 0.2, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.93, 0.95, 0.975, 0.99]))
# Series share their shocks, so the backtests are worth about as many errors as they span horizons. Intervals
# widen by this share over that number.
DOUBT = 0.25


def calibrate(
    forecast: Forecast, spreads: Spreads, tests: Backtests, usual_weights: Floats
) -> ForecastIntervals:
    history, new_levels, means = forecast.history, forecast.new_levels, tests.blended
    assert new_levels is not None
    now, counts = int(history.last.max()), [len(test.rows) for test in tests.each]
    terms = np.vstack(
        [
            test.spreads.terms(test.placed.series, test.placed.horizon, own, test.rows.row_weights)
            for test, own in zip(tests.each, np.split(means, np.cumsum(counts)[:-1]), strict=True)
        ]
    )
    errors, weights = (
        tests.rows.y - means,
        np.repeat([tests.recency(test, now) for test in tests.each], counts),
    )
    mix = _mixed(terms, errors, weights + 1e-9)
    variances = terms @ mix + 1e-200
    quantiles = _quantiles(errors / np.sqrt(variances), weights + 1e-9)
    quantiles *= 1 + DOUBT / np.clip((now - tests.each[0].origin) / tests.horizon, 1, len(tests.each))
    sizes = np.maximum(means, 1e-3 * means.mean() + 1e-12) if new_levels.logged else 1.0
    return ForecastIntervals(
        calendar=forecast.calendar,
        tasks=history.tasks,
        last=history.last,
        weights=usual_weights,
        spreads=spreads,
        mix=mix,
        tails=TAILS,
        quantiles=quantiles,
        new_levels=new_levels,
        typical=float(np.median(variances / sizes**2)),
        shifts=forecast.shifts,
        limits=forecast.limits,
    )


def _mixed(terms: Floats, errors: Floats, weights: Floats) -> Floats:
    """Weights for `terms` (n, k) whose sum is a variance.

    Multiplicative updates raise a Laplace likelihood, under which no few large errors decide.
    """
    own = terms[:, :2].sum(axis=1)
    own = own + (np.median(own[own > 0]) * 1e-6 if own.any() else 1.0)
    usual = np.array([np.median(each[each > 0]) if each.any() else np.inf for each in terms.T / own])
    mix = TERM_SHARES / TERM_SHARES.sum() / usual
    for _ in range(MIXING_ROUNDS):
        variances = terms @ mix + 1e-200
        sizes = np.minimum(np.abs(errors) / np.sqrt(variances), 20)
        seen, expected = (weights * each / variances @ terms for each in (sizes, 1))
        mix *= np.maximum(seen / (expected + 1e-300), 0.1)
    return mix


def _quantiles(errors: Floats, weights: Floats) -> Floats:
    """(2, TAILS) below and above. The errors' skew will last, but their bias may turn, so it widens both."""

    def quantile(values: Floats, shares: Floats | float) -> Floats:
        return np.asarray(np.quantile(values, shares, weights=weights, method="inverted_cdf"))

    centred, beyond = errors - np.average(errors.clip(-10, 10), weights=weights), np.exp(-TAILS)
    sides = np.abs(quantile(centred, np.append(beyond / 2, 1 - beyond / 2))).reshape(2, -1) + 1e-12
    sides, quantiles = np.maximum(sides, sides.max(axis=0) / 4), np.zeros((2, len(TAILS)))
    for at, (below, above) in enumerate(sides.T[1:], 1):
        level = min((1 - beyond[at]) * (1 + 1 / len(errors)), 1.0)
        quantiles[:, at] = sides[:, at] * quantile(np.maximum(errors / above, -errors / below), level)
    return np.maximum.accumulate(quantiles, axis=1)
