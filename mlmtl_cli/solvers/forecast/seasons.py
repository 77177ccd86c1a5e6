"""Tell a series' season from its level."""

import numpy as np
from scipy.ndimage import median_filter

from mlmtl_cli.core.arrays import Floats, Mask, grouped_order, sum_by
from mlmtl_cli.predictors.series import LEAST_FACTOR, Scale, Season
from mlmtl_cli.solvers.forecast.panel import Panel
from mlmtl_cli.solvers.forecast.profiles import Learned, shrunk_profiles

# In cycles. They differ, so that the members of the blend do.
HALF_LIVES = {"plain": 1.5, "log": 4.0, "ratio": 6.0}
FEWEST_TURNS = 3  # of a cycle, to tell which of them is the odd one
DISRUPTED = 5.0  # times what four periods in five depart by at most
DAYS_AND_WEEKS = 4  # times as many of those are remembered as of years


def fit_season(
    panel: Panel, values: Floats, weights: Floats, cycle: float, scale: Scale, learned: Learned
) -> Season:
    """From the deviations of the cells' values (C,) from their moving mean over one cycle."""
    calendar, length, series = panel.calendar, round(cycle), panel.series
    phase, phases, ago = (
        calendar.phases(panel.period, cycle),
        calendar.phase_count(cycle),
        panel.end - panel.period,
    )
    count = len(panel.tasks) if panel.is_dense(phases) else 1
    row = series % count
    slot = ((ago // cycle % 2).astype(np.int64) * count + row) * phases + phase
    half_life = HALF_LIVES[scale] * cycle * (DAYS_AND_WEEKS if cycle in (7, 24) else 1)
    # In less than a cycle, a season cannot be told from a trend.
    whole = np.minimum((panel.last - panel.first + 1) / length, 1) ** 8
    recency = weights * np.exp2(np.maximum(-ago / half_life, -30)) * whole[series]
    # At a series' ends the window is off centre, so the trend is taken out first.
    line = _slopes(panel, values, length)[series] * (panel.period - panel.last[series])
    table = np.zeros((count, phases))
    for is_final in False, True:  # a window with gaps holds some season, which the second pass knows
        part = table[row, phase]
        adjusted, trust = without_season(values, weights, part, scale)
        level = panel.moving_mean(adjusted - line, trust, length) + line
        left, trust = values - level, recency
        if scale == "ratio":
            size = panel.series_means(np.abs(level), recency)[series]
            trust = recency * (level / (size + 1e-300)).clip(0, 1)
            left = left / np.maximum(level, np.maximum(adjusted / length, 1e-9 * size + 1e-300))
        is_scaled = scale == "plain" and count == len(whole)
        unit = np.sqrt(panel.variances(left**2, trust)) if is_scaled else np.ones(count)
        sums, totals = (
            sum_by(slot, trust * each, 2 * table.size).reshape(2, count, phases)
            for each in (left / unit[row], 1)
        )
        noise = panel.variances(((left - part) / unit[row]) ** 2, trust)[:count]
        table = shrunk_profiles(panel, sums, totals, noise, learned if is_final else None) * unit[:, None]
        table = table.clip(LEAST_FACTOR - 1) if scale == "ratio" else table
    if (slips := calendar.slips(panel.period, cycle)) is not None:
        slips = sum_by(phase, recency * slips, phases) / (sum_by(phase, recency, phases) + 1e-300)
    return Season(cycle, table, slips=slips)


def _slopes(panel: Panel, values: Floats, length: int) -> Floats:
    """(S,) from cells a cycle apart. A rise that is no larger than a usual step needs many such pairs."""
    earlier, later = panel.pairs(length)
    rises, count = values[later] - values[earlier], len(panel.tasks)
    total, pairs = (np.bincount(panel.series[later], each, count) for each in (rises, None))
    steps = panel.series_means(
        np.diff(values, prepend=0) ** 2, 1.0 * (np.diff(panel.series, prepend=-1) == 0)
    )
    doubt = steps / np.maximum((total / (pairs + 1)) ** 2, steps + 1e-300)
    return total / (pairs + 1 + doubt * length / 2) / length


def undisturbed(panel: Panel, values: Floats, weights: Floats, cycle: float) -> tuple[Floats, Mask]:
    """(C,) about 1, but far less where the whole panel left its level and its season; and if it fell."""
    periods, at = np.unique(panel.period, return_inverse=True)
    if panel.length < FEWEST_TURNS * round(cycle):
        return np.ones(len(at)), np.zeros(len(at), dtype=bool)
    left = values - panel.series_means(values, weights)[panel.series]
    left /= np.sqrt(panel.variances(left**2, weights))[panel.series]
    index = np.bincount(at, weights * left) / np.bincount(at, weights)
    phase, season = panel.calendar.phases(periods, cycle), np.zeros(len(index))
    for _ in range(3):  # medians, so that neither the level nor the season takes up the disruption
        left = index - median_filter(index - season, round(cycle) | 1, mode="nearest")
        ranked, counts = left[grouped_order(phase, left)], np.bincount(phase)[phase]
        first = np.sort(phase).searchsorted(phase)
        season = (ranked[first + counts // 2] + ranked[first + (counts - 1) // 2]) / 2
    sizes = np.abs(left - season) * (counts >= FEWEST_TURNS)
    ratios = sizes / (DISRUPTED * np.quantile(sizes, 0.8) + 1e-6)
    return np.maximum(1 / (1 + ratios**6), 1e-4)[at], (left < season)[at]


def without_season(values: Floats, weights: Floats, part: Floats, scale: Scale) -> tuple[Floats, Floats]:
    """Values and weights. A period of little activity says little about the level that it multiplies."""
    return (values / (1 + part), weights * (1 + part)) if scale == "ratio" else (values - part, weights)
