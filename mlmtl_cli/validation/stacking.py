"""Blend weights from held-out scores: non-negative, summing to one, and following the evidence."""

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.core.nonnegative import nonnegative_solution
from mlmtl_cli.solvers.additive.working import working_rows

SMALLEST_SHARE = 0.03  # a member with less is not worth keeping
FEWEST_UNITS = 4  # fewer agree too often by chance to count as evidence
GROSS = 4.0  # a level whose errors are larger than the usual ones by this factor counts no more
LEAST_COUNT = 0.05  # of the mean
SHARPNESS = 4  # before any evidence on how members combine, a share falls as this power of the error


def stack(
    rows: Dataset,
    scores: Floats,
    units: Ints,
    likelihood: Likelihood,
    prior: Floats,
    sharpness: float = SHARPNESS,
) -> Floats:
    """Weights for the columns of `scores`. They leave `prior` as far as independent `units` agree."""
    alone = (rows.row_weights @ likelihood.errors(rows.y[:, None], scores)).clip(0)
    prior = prior * ((alone[prior > 0].min() + 1e-100) / (alone + 1e-100)).clip(0, 1) ** sharpness
    best = prior = prior / prior.sum()
    for _ in range(1 if likelihood.quadratic else 4):
        targets, weights = working_rows(rows, scores @ best, likelihood)
        errors = (scores - targets[:, None]) * np.sqrt(weights)[:, None]
        best = minimise_on_simplex(errors.T @ errors)
    evidence = max(lead(rows, scores @ best, scores @ prior, units, likelihood), 0.0) ** 2
    return without_slight(prior + evidence / (evidence + 1) * (best - prior))


def without_slight(shares: Floats) -> Floats:
    shares = shares * (shares >= SMALLEST_SHARE)
    return shares / shares.sum()


def lead(rows: Dataset, scores: Floats, rival: Floats, units: Ints, likelihood: Likelihood) -> float:
    """By how many standard errors, over independent `units`, `scores` err less than `rival`."""
    count = int(units.max(initial=0)) + 1
    if count < FEWEST_UNITS:
        return 0.0
    own, other = (
        np.bincount(units, rows.row_weights * likelihood.errors(rows.y, each).clip(0))
        for each in (scores, rival)
    )
    sizes, both = np.bincount(units, rows.row_weights), own + other
    # One unit with huge errors would swamp the standard error, however well the others agree with it.
    typical = sizes * (np.sqrt(sizes * both).sum() / sizes.sum()) ** 2
    gains = (other - own) / (1 + both / np.maximum(2 * typical, 1e-300))
    gain = gains.sum()
    deviations = gains - gain * sizes / sizes.sum()
    # The last factor allows for a variance that was itself estimated from few units.
    variance = deviations @ deviations * count / (count - 1) * (1 + 8 / (count - 1))
    return float(gain / np.sqrt(variance + 1e-12 * gain**2 + 1e-300))


def trust(
    rows: Dataset, scores: Floats, rival: Floats, units: Ints, likelihood: Likelihood, bar: float
) -> float:
    """From 0 to 1, how surely independent `units` follow `scores` where those leave `rival`. It is a half
    at `bar` standard errors."""
    targets, weights = working_rows(rows, scores, likelihood)
    change, left = scores - rival, targets - rival
    sizes, pulls, errors, counts = (
        np.bincount(units, weights * each) for each in (change**2, change * left, left**2, 1.0)
    )
    # Units count about alike, so that a few large ones that agree by chance cannot carry the rest.
    both = (sizes + errors) / (counts + 1e-300)
    sizes, pulls = (each / (both + np.median(both) / 3 + 1e-300) for each in (sizes, pulls))
    # The slope of the targets on the change, and its standard error by the jackknife.
    slopes = (pulls.sum() - pulls) / (sizes.sum() - sizes + 1e-300)
    slope, variance = pulls.sum() / (sizes.sum() + 1e-300), slopes.var() * (len(slopes) - 1)
    evidence = max(slope, 0.0) ** 4
    return float(evidence / (evidence + (bar**2 * variance) ** 2 + 1e-300))


def minimise_on_simplex(gram: Floats) -> Floats:
    """argmin wᵀ·gram·w over w ≥ 0 with Σw = 1: a multiple of the w ≥ 0 that minimise it plus (Σw − 1)²."""
    gram = gram / (np.diag(gram).min() or 1.0)
    gram += np.diag(1e-7 * np.diag(gram) + 1e-12)  # equal columns share their weight
    weights = nonnegative_solution(gram + 1, np.ones(len(gram)))
    return weights / weights.sum()


def fair_weights(rows: Dataset, scores: Floats, likelihood: Likelihood, zero: float | None) -> Floats:
    """Row weights under which no level with grossly larger errors decides between the columns of `scores`.

    For counts, whose y is `zero` at none, a squared error is also taken over the expected count.
    """
    weights = rows.row_weights
    if zero is not None:
        expected = np.maximum(scores - zero, 0.0).mean(axis=1)
        weights = weights / (expected + LEAST_COUNT * np.mean(rows.y - zero) + 1e-300)
        weights = weights if rows.exposure is None else weights / rows.exposure
    errors = weights * likelihood.errors(rows.y[:, None], scores).min(axis=1).clip(0)
    sizes = np.zeros(len(rows))
    for codes in rows.tasks.T + 1:
        sizes = np.maximum(
            sizes, (np.bincount(codes, np.sqrt(errors)) / np.maximum(np.bincount(codes), 1))[codes]
        )
    return weights / np.maximum(sizes / (GROSS * np.median(sizes) or 1.0), 1.0) ** 2


def error_ratios(
    rows: Dataset, scores: Floats, blended: Floats, names: list[str], likelihood: Likelihood
) -> dict[str, float]:
    """The error of each column of `scores` over that of their blend."""
    own, *others = (
        rows.row_weights @ likelihood.errors(rows.y[:, None], np.column_stack([blended, scores])) + 1e-12
    )
    return {name: float(f"{error / own:.4g}") for name, error in zip(names, others, strict=True)}
