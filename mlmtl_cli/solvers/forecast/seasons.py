"""Tell a series' season from its level."""

import numpy as np

from mlmtl_cli.core.arrays import Floats, sum_by
from mlmtl_cli.predictors.calendar import months_and_days
from mlmtl_cli.predictors.series import LEAST_FACTOR, Scale, Season
from mlmtl_cli.solvers.forecast.panel import Panel
from mlmtl_cli.solvers.forecast.profiles import Learned, shrunk_profiles

# In cycles. They differ, so that the members of the blend do.
HALF_LIVES = {"plain": 1.5, "log": 4.0, "ratio": 6.0}
HOLIDAY = 4.0  # times the median day's departure from its weeks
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
    earlier, later = panel.pairs(length)
    rise, pairs = (
        np.bincount(series[later], each, len(whole)) for each in (values[later] - values[earlier], None)
    )
    line = (rise / (pairs + 1) / length)[series] * (panel.period - panel.last[series])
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
    return Season(cycle, table)


def fit_holidays(panel: Panel, values: Floats, weights: Floats, year: float, scale: Scale) -> Season:
    """The dates that stand out of their weeks in most years, such as 25 December, whatever their weekday."""
    calendar, count = panel.calendar, panel.calendar.phase_count(year)
    level = panel.moving_mean(values, weights, round(28 / calendar.step))
    left = values - level
    if scale == "ratio":
        left = np.divide(left, level, out=np.zeros(len(left)), where=level > 0)
    unit = np.sqrt(panel.variances(left**2, weights))
    years = months_and_days(calendar.times(panel.period))[0] // 12
    slot, size = (
        (years - years.min()) * count + calendar.phases(panel.period, year),
        (np.ptp(years) + 1) * count,
    )
    sums, totals = (
        np.bincount(slot, weights * each, size).reshape(-1, count) for each in (left / unit[panel.series], 1)
    )
    days = np.ma.masked_array(sums / (totals + 1e-300), totals == 0)
    # With a zero among them, the median of two years is the smaller one, and only if they agree.
    usual = np.ma.median(np.ma.vstack([days, np.zeros(count)]), axis=0).filled(0)
    stands_out = (np.abs(usual) > HOLIDAY * np.ma.median(np.abs(days))) & (days.count(axis=0) > 1)
    profile = np.where(stands_out, days.mean(axis=0).filled(0), 0)
    own = profile[calendar.phases(panel.period, year)]
    agreement, power = (np.bincount(panel.series, weights * own * each) for each in (left, own))
    sizes = (agreement + HOLIDAY * unit) / (power + HOLIDAY)
    table = np.outer(sizes if panel.is_dense(count) else np.median(sizes), profile)
    return Season(year, table.clip(LEAST_FACTOR - 1) if scale == "ratio" else table)


def without_season(values: Floats, weights: Floats, part: Floats, scale: Scale) -> tuple[Floats, Floats]:
    """Values and weights. A period of little activity says little about the level that it multiplies."""
    return (values / (1 + part), weights * (1 + part)) if scale == "ratio" else (values - part, weights)
