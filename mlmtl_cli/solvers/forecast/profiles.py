"""Each series' profile over a cycle: the panel's, its levels', like series' and its own, as they repeat."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Squared
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.solvers.additive.basis import choose_basis
from mlmtl_cli.solvers.additive.fit import ROUGH, Fitting, refit_additive
from mlmtl_cli.solvers.additive.rows import Rows
from mlmtl_cli.solvers.forecast.panel import Panel

PRIOR = 4.0  # degrees of freedom, with which a series' reliability leans on the panel's
# The share of a profile that is taken to repeat, until it has had the chance: of a shared one, and of an own.
SHARED_REPEATS, OWN_REPEATS = 0.7, 0.2
ROUNDS = 5

Learned = dict[int, Additive]  # by the number of phases, a model whose variances serve again


def shrunk_profiles(
    panel: Panel, sums: Floats, totals: Floats, noise: Floats, learned: Learned | None
) -> Floats:
    """(S, phases), from the weighted sums and the weights (2, S, phases) of the odd and the even cycles.

    Without `learned`, the levels get no part of their own, which is quicker.
    """
    precision = 1 / (noise + np.median(noise))[:, None]
    common = _repeating(
        (sums * precision).sum(axis=1, keepdims=True),
        (totals * precision).sum(axis=1, keepdims=True),
        SHARED_REPEATS,
    )
    table = np.repeat(common, len(noise), axis=0)
    if len(noise) == 1:
        return table
    if learned is not None and (np.ptp(panel.tasks, axis=0) > 0).sum() > 1:
        table += _of_levels(panel, sums - totals * table, totals, precision, learned)
    # A series that has seen little of the cycle has no level from which its own profile could be measured.
    seen = totals.any(axis=0).sum(axis=1, keepdims=True)
    own = (seen / max(seen.max(), 1)) ** 2
    table += _of_like_series(sums - totals * table, totals, precision) * own
    left = sums - totals * table
    return table + _repeating(left, totals, OWN_REPEATS) * own * _beyond_chance(left, totals)


def _beyond_chance(sums: Floats, totals: Floats) -> Floats:
    """(S, 1) how far to believe a series' own profile. Among many noisy ones, some repeat by chance.

    Chance gives odd and even cycles as much negative correlation as positive, so the panel shows its part.
    """
    weights = totals.prod(axis=0) / (totals.sum(axis=0) + 1e-300)
    halves = sums / (totals + 1e-300)
    rounding = 1e-9 * (weights * halves**2).sum(axis=(0, 2)) + 1e-300
    halves -= (weights * halves).sum(axis=2, keepdims=True) / (weights.sum(axis=1, keepdims=True) + 1e-300)
    sizes = np.sqrt((weights * halves**2).sum(axis=2)).prod(axis=0)
    correlations = (weights * halves.prod(axis=0)).sum(axis=1) / (sizes + rounding)
    agreement = correlations.clip(0)
    chance = min((agreement - correlations).sum() / (agreement.sum() + 1), 1)
    return 1 - chance * (1 - agreement[:, None] ** 2)


def _of_like_series(sums: Floats, totals: Floats, precision: Floats) -> Floats:
    """(S, phases) along the profiles that many series have more or less of, such as a peak at Christmas.

    These are the principal components beyond the largest that noise gives (Marchenko and Pastur, 1967).
    """
    profile, trust = _means(sums, totals), np.sqrt(totals.sum(axis=0).mean(axis=1)[:, None] * precision)
    _, sizes, directions = np.linalg.svd(profile * trust, full_matrices=False)
    noise = np.median(sizes) ** 2 / max(profile.shape) * np.sqrt(profile.shape).sum() ** 2
    gains = SHARED_REPEATS * np.maximum(sizes**2 - noise, 0) / (sizes**2 + 1e-300)
    return (profile @ directions.T * gains) @ directions


def _means(sums: Floats, totals: Floats) -> Floats:
    """(S, phases), nearer to 0 where a phase was seldom seen."""
    weights = totals.sum(axis=0)
    return sums.sum(axis=0) / np.maximum(weights, 0.2 * weights.max(axis=1, keepdims=True) + 1e-300)


def _of_levels(panel: Panel, sums: Floats, totals: Floats, precision: Floats, learned: Learned) -> Floats:
    """What a level's series share, by the additive model with the phase as one more mode."""
    _, count, phases = sums.shape
    series, phase = np.indices((count, phases)).reshape(2, -1)
    tasks, modes = np.column_stack([panel.tasks[series], phase]), panel.tasks.shape[1]
    cells = Dataset(np.empty((len(tasks), 0)), np.zeros(len(tasks)), tasks, (*panel.data.shape, phases))
    shared = np.zeros(sums.shape)
    for half, weights in enumerate((totals * precision).reshape(2, -1)):
        if not sums[half].any():
            continue
        rows = replace(
            cells, y=(sums[half] / (totals[half] + 1e-300)).ravel(), weights=weights / weights.mean()
        )
        rows = rows.take(rows.row_weights > 1e-6)
        if phases not in learned:
            fitting = Fitting.started(Rows(rows, choose_basis(rows, curved=False)), Squared())
            terms = fitting.reml.equations.terms
            fitting.use([terms[0], *(each for each in terms if modes in each.index[1:modes])])
            fitting.run(ROUNDS)
            model = learned[phases] = fitting.model(ROUGH)
        else:
            model = refit_additive(learned[phases], rows, Squared())
        shared[half] = model.predict(cells).reshape(count, phases)
    seen = np.broadcast_to(totals.sum(axis=1, keepdims=True), totals.shape)
    return _repeating(shared * seen, seen, SHARED_REPEATS)


def _repeating(sums: Floats, totals: Floats, prior: float) -> Floats:
    """(S, phases), each wave shrunk by how well odd and even cycles agree on it: a Wiener filter."""
    phases = sums.shape[2]
    weights = totals.sum(axis=0)
    typical = weights.max(axis=1, keepdims=True) + 1e-300
    both = (totals > 1e-6 * typical).all(axis=0)
    halves = sums / (totals + 1e-300)
    gap = both * (halves[0] - halves[1]) * np.sqrt(totals.prod(axis=0)) / (weights + 1e-300)
    waves = np.fft.rfft(_means(sums, totals))[:, 1:]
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
