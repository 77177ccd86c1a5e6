"""Each series' season: the panel's, plus its levels', plus its own as far as that repeats."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Squared
from mlmtl_cli.predictors.series import LEAST_FACTOR, Scale, Season
from mlmtl_cli.solvers.additive.basis import choose_basis
from mlmtl_cli.solvers.additive.fit import Fitting, refit_additive
from mlmtl_cli.solvers.additive.rows import Rows
from mlmtl_cli.solvers.forecast.panel import Panel

HALF_LIVES = {
    "plain": 2.5,
    "log": 4.0,
    "ratio": 6.0,
}  # years or other cycles; they differ, for the blend's sake
DAYS_AND_WEEKS = 4  # times as many of those are remembered
PRIOR = 4.0  # degrees of freedom, with which a series' reliability leans on the panel's
ROUNDS = 5
USUAL = 4, 7, 12, 24, 48, 52, 168, 365  # lengths of a season
ENOUGH_CELLS = 4000  # to find it


def cycles_of(panel: Panel) -> tuple[float, ...]:
    """The user's season, or else the calendar's cycles, or else what the history shows. Shortest first."""
    calendar, season = panel.calendar, panel.data.schema.season if panel.data.schema else None
    are_years = calendar.step == 1 and 1800 < calendar.start < 2200
    if season is None and calendar.unit == "number" and not are_years:
        season = _found_season(panel)
    if season is None:
        return calendar.cycles
    # A year of weeks is not quite 52 of them.
    return tuple(each for each in calendar.cycles if round(each) == season) or (float(season),) * (season > 1)


def season_of(cycles: tuple[float, ...]) -> int:
    return round(cycles[0]) if cycles else 1


def fit_season(panel: Panel, values: Floats, weights: Floats, cycle: float, scale: Scale) -> Season:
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
            np.bincount(slot, trust * each, 2 * table.size).reshape(2, count, phases)
            for each in (left / unit[row], 1)
        )
        noise = panel.variances(((left - part) / unit[row]) ** 2, trust)[:count]
        table = _shrunk(panel, sums, totals, noise, is_final) * unit[:, None]
        table = table.clip(LEAST_FACTOR - 1) if scale == "ratio" else table
    return Season(cycle, table)


def without_season(values: Floats, weights: Floats, part: Floats, scale: Scale) -> tuple[Floats, Floats]:
    """Values and weights. A period of little activity says little about the level that it multiplies."""
    return (values / (1 + part), weights * (1 + part)) if scale == "ratio" else (values - part, weights)


def _shrunk(panel: Panel, sums: Floats, totals: Floats, noise: Floats, final: bool) -> Floats:
    """(S, phases), from the weighted sums and the weights (2, S, phases) of the odd and the even cycles."""
    precision = 1 / (noise + np.median(noise))[:, None]
    common = _repeating(
        (sums * precision).sum(axis=1, keepdims=True), (totals * precision).sum(axis=1, keepdims=True), 0.7
    )
    table = np.repeat(common, len(noise), axis=0)
    if len(noise) == 1:
        return table
    if final and (np.ptp(panel.tasks, axis=0) > 0).sum() > 1:
        table += _of_levels(panel, sums - totals * table, totals, precision)
    return table + _repeating(sums - totals * table, totals, 0.2)


def _of_levels(panel: Panel, sums: Floats, totals: Floats, precision: Floats) -> Floats:
    """What a level's series share, by the additive model with the phase as one more mode."""
    _, count, phases = sums.shape
    series, phase = np.indices((count, phases)).reshape(2, -1)
    tasks, modes = np.column_stack([panel.tasks[series], phase]), panel.tasks.shape[1]
    cells = Dataset(np.empty((len(tasks), 0)), np.zeros(len(tasks)), tasks, (*panel.data.shape, phases))
    shared, model = np.zeros(sums.shape), None
    for half, weights in enumerate((totals * precision).reshape(2, -1)):
        if not sums[half].any():
            continue
        rows = replace(
            cells, y=(sums[half] / (totals[half] + 1e-300)).ravel(), weights=weights / weights.mean()
        )
        rows = rows.take(rows.row_weights > 1e-6)
        if model is None:
            fitting = Fitting.started(Rows(rows, choose_basis(rows, curved=False)), Squared())
            terms = fitting.reml.equations.terms
            fitting.use([terms[0], *(each for each in terms if modes in each.index[1:modes])])
            fitting.run(ROUNDS)
            model = fitting.model(1e-4)
        else:
            model = refit_additive(model, rows, Squared())
        shared[half] = model.predict(cells).reshape(count, phases)
    seen = np.broadcast_to(totals.sum(axis=1, keepdims=True), totals.shape)
    return _repeating(shared * seen, seen, 0.7)


def _repeating(sums: Floats, totals: Floats, prior: float) -> Floats:
    """(S, phases), each wave shrunk by how well odd and even cycles agree on it: a Wiener filter."""
    phases = sums.shape[2]
    weights = totals.sum(axis=0)
    typical = weights.max(axis=1, keepdims=True) + 1e-300
    profile = sums.sum(axis=0) / np.maximum(weights, 0.2 * typical)
    both = (totals > 1e-6 * typical).all(axis=0)
    halves = sums / (totals + 1e-300)
    gap = both * (halves[0] - halves[1]) * np.sqrt(totals.prod(axis=0)) / (weights + 1e-300)
    waves = np.fft.rfft(profile)[:, 1:]
    power, noise = np.abs(waves) ** 2, np.abs(np.fft.rfft(gap)[:, 1:]) ** 2
    band = np.unique(np.round(2 * np.log2(np.arange(1, waves.shape[1] + 1))), return_inverse=True)[1]
    member = np.eye(band.max() + 1)[band]
    freedom = 2 * member.sum(axis=0)
    overlap, seen = both.sum(axis=1, keepdims=True), (weights > 0).sum(axis=1, keepdims=True)
    # A series that has not yet repeated is taken to be as reliable as those that have, or else as `prior`.
    measured = noise.mean(axis=1, keepdims=True) * seen / np.maximum(overlap, 1)
    mean_power = power.mean(axis=1, keepdims=True) + 1e-300
    share = ((overlap * np.minimum(measured / mean_power, 2)).sum() + 2 * (1 - prior)) / (overlap.sum() + 2)
    level = (overlap * measured + 2 * share * mean_power) / (overlap + 2) + 1e-300
    trust = overlap / phases
    shape = (
        2 * (trust * noise / (noise.mean(axis=1, keepdims=True) + 1e-300)).sum(axis=0) @ member + PRIOR
    ) / (trust.sum() * freedom + PRIOR)
    ratio = 2 * power @ member / freedom / (level * shape)
    typical_ratio = np.minimum(ratio, 20).mean(axis=0)
    ratio = (freedom * ratio + PRIOR * typical_ratio) / (freedom + PRIOR) if len(ratio) > 1 else ratio
    gain = np.maximum(1 - 1 / np.maximum(ratio, 1e-9), 0)
    return np.fft.irfft(np.column_stack([np.zeros(len(waves)), waves * gain[:, band]]), phases)


def _found_season(panel: Panel) -> int:
    """For plain period numbers: the length after which deviations from a moving mean repeat best, or 1."""
    panel = panel.take(panel.series % -(-len(panel.series) // ENOUGH_CELLS) == 0)
    values, best, most = panel.cell_means(panel.data.y), 1, 0.0
    for length in sorted({*range(2, 32), *USUAL}):
        if (repeats := panel.length - length) < max(4, length / 2):
            break
        left = values - panel.moving_mean(values, panel.weights, length)
        left -= panel.series_means(left, panel.weights)[panel.series]
        left /= np.sqrt(panel.variances(left**2, panel.weights))[panel.series]
        earlier, later = (left[cells] for cells in panel.pairs(length))
        agreement = earlier @ later / ((earlier @ earlier + later @ later) / 2 + 1e-9)
        # Series may share their noise, so only periods count as evidence. A multiple must do clearly better.
        is_clear = agreement * np.sqrt(repeats) > (2.0 if length in USUAL else 3.5)
        if is_clear and agreement > most * (1.15 if length % best == 0 else 1.0):
            best, most = length, agreement
    return best
