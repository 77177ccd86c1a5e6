"""Compiled passes along each series. Cells are sorted by series, and `starts` has each one's first."""

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.compiling import compiled


@compiled
def earlier_means(starts: Ints, values: Floats, kept: float) -> Floats:
    """(C, k) the discounted mean of the cells before each; a series' first cell gets its own values."""
    means = np.empty_like(values)
    for series in range(len(starts) - 1):
        means[starts[series]], total = values[starts[series]], 0.0
        for cell in range(starts[series] + 1, starts[series + 1]):
            total = kept * total + 1
            for column in range(values.shape[1]):
                before = means[cell - 1, column]
                means[cell, column] = before + (values[cell - 1, column] - before) / total
    return means


@compiled
def running_means(starts: Ints, values: Floats, weights: Floats, kept: Floats) -> Floats:
    """(C, len(kept)) discounted means of the cells up to and including each."""
    means = np.empty((len(values), len(kept)))
    for series in range(len(starts) - 1):
        totals, sums = np.zeros(len(kept)), np.zeros(len(kept))
        for cell in range(starts[series], starts[series + 1]):
            for rate in range(len(kept)):
                totals[rate] = kept[rate] * totals[rate] + weights[cell]
                sums[rate] = kept[rate] * sums[rate] + weights[cell] * values[cell]
                means[cell, rate] = sums[rate] / totals[rate]
    return means


@compiled
def moving_means(starts: Ints, periods: Ints, values: Floats, weights: Floats, length: int) -> Floats:
    """(C,) over `length` periods about each cell. An even length has two such windows, which count alike."""
    means, sums, totals = np.empty(len(values)), np.zeros(len(values) + 1), np.zeros(len(values) + 1)
    for series in range(len(starts) - 1):
        first, end = starts[series], starts[series + 1]
        origin = values[first]  # measuring from here keeps the digits
        sums[first], totals[first], means[first:end] = 0.0, 0.0, origin
        for cell in range(first, end):
            sums[cell + 1] = sums[cell] + weights[cell] * (values[cell] - origin)
            totals[cell + 1] = totals[cell] + weights[cell]
        for back in length // 2, (length - 1) // 2:
            low = high = first
            for cell in range(first, end):
                begin = max(min(periods[cell] - back, periods[end - 1] - length + 1), periods[first])
                while periods[low] < begin:
                    low += 1
                while high < end and periods[high] < begin + length:
                    high += 1
                means[cell] += (sums[high] - sums[low]) / max(totals[high] - totals[low], 1e-300) / 2
    return means


@compiled
def filter_trends(
    starts: Ints, periods: Ints, values: Floats, weights: Floats, recency: Floats, grid: Floats, lags: Ints
) -> tuple[Floats, Floats, Floats]:
    """Kalman filters of a level and a damped trend, one for each column of `grid`.

    Its rows are the variances of the noise, of the level's step, of the trend's step and of the first
    trend, and then the damping. Returns the last levels and trends (S, G), and the discounted mean squared
    errors (S, lags, G) of forecasts `lags` cells ahead.
    """
    count, size = len(starts) - 1, grid.shape[1]
    noise, level_step, trend_step, first_trend, damping = grid[0], grid[1], grid[2], grid[3], grid[4]
    decay, reach = np.ones((257, size)), np.zeros((257, size))
    for gap in range(1, len(decay)):
        decay[gap] = decay[gap - 1] * damping
        reach[gap] = reach[gap - 1] + decay[gap]
    levels, trends = np.empty((count, size)), np.zeros((count, size))
    errors = np.zeros((count, len(lags), size))
    for series in range(count):
        first, end = starts[series], starts[series + 1]
        level, trend, totals = levels[series], trends[series], np.zeros(len(lags))
        level[:] = values[first]
        level_var, cross, trend_var = noise / weights[first], np.zeros(size), first_trend.copy()
        for cell in range(first, end):
            if cell > first:
                gap, inverse = min(periods[cell] - periods[cell - 1], 256), 1 / weights[cell]
                for g in range(size):
                    ahead, kept = reach[gap, g], decay[gap, g]
                    a = level_var[g] + ahead * (2 * cross[g] + ahead * trend_var[g]) + gap * level_step[g]
                    b = kept * (cross[g] + ahead * trend_var[g])
                    precision = 1 / (a + noise[g] * inverse)
                    expected = level[g] + ahead * trend[g]
                    surprise = (values[cell] - expected) * precision
                    level[g], trend[g] = expected + a * surprise, kept * trend[g] + b * surprise
                    level_var[g], cross[g] = a - a * a * precision, b - a * b * precision
                    trend_var[g] = kept * kept * trend_var[g] + gap * trend_step[g] - b * b * precision
            for at in range(len(lags)):
                later = cell + lags[at]
                if later < end:
                    gap, weight = min(periods[later] - periods[cell], 256), recency[later] * weights[later]
                    totals[at] += weight
                    for g in range(size):
                        miss = values[later] - level[g] - reach[gap, g] * trend[g]
                        errors[series, at, g] += weight * miss * miss
        for at in range(len(lags)):
            errors[series, at] /= max(totals[at], 1e-300)
    return levels, trends, errors
