"""Measure what held-out errors have in common, from the products of the normal scores of pairs of rows."""

from itertools import combinations_with_replacement

import numpy as np
from scipy.special import ndtr

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows
from mlmtl_cli.core.dataset import Dataset, Sample, Status
from mlmtl_cli.core.nonnegative import nonnegative_solution
from mlmtl_cli.core.threads import in_parallel
from mlmtl_cli.predictors.shocks import LASTING, Shocks
from mlmtl_cli.validation.held_out import HeldOut

LEAST_OWN = 0.02  # of a score's variance
ROUNDS = 10
MOST_HORIZONS = 32  # farther ones are measured in bands


def measure_shocks(
    held: HeldOut, ranges: Floats, final: Sample, errors: tuple[Floats, Floats] | None = None
) -> Shocks:
    """`ranges` (2, n) are the least and the greatest normal score that give each held-out target. `errors`
    are those of the predictions, and their scales."""
    schema, modes = held.rows.schema, range(len(final.shape))
    outputs = (modes[-1],) * bool(schema and (schema.classes or len(schema.targets) > 1))
    indexes = _indexes(final.observed, outputs)
    keys = [distinct_rows(held.tasks[:, index])[1] for index in indexes]
    keys.append(
        np.arange(len(held.rows))
        if schema and schema.classes
        else np.unique(held.groups, return_inverse=True)[1]
    )
    is_timed, (scores, kept) = held.rows.time is not None, _expected_scores(*ranges)
    variances = np.zeros((Status.NEW_LEVEL + len(modes), len(keys), 3))
    measured = np.bincount(held.cases, minlength=len(variances))

    def of_case(case: int) -> Floats:
        own = held.cases == case
        # Ties hide some of what the scores share.
        own_scores = scores[own] / np.sqrt(np.mean(scores[own] ** 2) * kept[own].mean() + 1e-12)
        if is_timed and errors is not None:
            own_scores -= _false_bias(own_scores, errors[0][own], errors[1][own], held.horizons[own])
        # Only rows of one fit share its errors, but every fit misses a new level's effect alike.
        is_missed = [not is_timed and case - Status.NEW_LEVEL in index for index in (*indexes, ())]
        units = [
            distinct_rows(np.column_stack([key[own], held.fits[own] * (not missed)]))[1]
            for key, missed in zip(keys, is_missed, strict=True)
        ]
        return _variances(own_scores, units, held.horizons[own])

    variances[measured > 0] = in_parallel(of_case, np.flatnonzero(measured).tolist())
    if is_timed:
        # A shock to all rows has been seen only once by each fit, so it may well be larger.
        variances[:, 0] *= 1 + 4 / len(np.unique(held.fits[held.cases == held.cases.min()]))
        variances[measured == 0] = variances.max(axis=0)
        return Shocks(indexes, variances)

    # Held-out rows of a known level share too little to measure, so its variance is that of a new one.
    # A case counts by the share of its rows' own shocks: where that came out near 0, its ratios are wild.
    says = measured / (1 + variances.sum(axis=(1, 2)))
    for number, index in enumerate(indexes):
        is_unknown = [False, number == len(indexes) - 1, *(mode in index for mode in modes)]
        weights = says * is_unknown * (len(index) > len(outputs))
        lasting = variances[:, number, LASTING]
        lasting[weights == 0] = weights @ lasting / (weights.sum() + 1e-300)
    variances[:, -1] = variances[np.flatnonzero(measured)[0], -1]
    counts = np.bincount(final.task_index[1]) if isinstance(final, Dataset) else final.counts
    if (
        isinstance(final, Dataset) and final.groups is not None
    ):  # a group's rows tell less than as many others
        size = len(final) / len(
            distinct_rows(
                np.column_stack([np.unique(final.groups, return_inverse=True)[1], final.tasks[:, outputs]])
            )[0]
        )
        counts = counts / (1 + variances[0, -1, LASTING] * size)
    known = [distinct_rows(final.observed[:, index]) for index in indexes]
    return Shocks(
        indexes,
        variances,
        tuple(each for each, _ in known),
        tuple(1.0 * np.bincount(at, counts) for _, at in known),
    )


def _indexes(tasks: Ints, outputs: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """All rows, each mode and the task, each with the `outputs` mode, and without any that repeats a mode."""
    modes = [mode for mode in range(tasks.shape[1]) if mode not in outputs]
    sizes = {(mode, *outputs): len(distinct_rows(tasks[:, [mode, *outputs]])[0]) for mode in modes}
    whole = [tuple(range(tasks.shape[1]))] * (len(tasks) > max(sizes.values(), default=len(tasks)))
    return outputs, *sorted(sizes, key=sizes.__getitem__), *whole


def _expected_scores(low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The mean of a normal score within each range, and 1 less its variance there."""
    low, high = low.clip(-6, 6) - 1e-4, high.clip(-6, 6) + 1e-4
    chance, (at_low, at_high) = (
        ndtr(high) - ndtr(low),
        np.exp(-np.square([low, high]) / 2) / np.sqrt(2 * np.pi),
    )
    means = (at_low - at_high) / chance
    return means, (means**2 - (low * at_low - high * at_high) / chance).clip(0, 1)


def _false_bias(scores: Floats, errors: Floats, scales: Floats, horizons: Ints) -> Floats:
    """(n,) as much of each horizon's mean score as the total of its errors does not have.

    Shapes that fit a little badly move all scores. That is no shock, but in a sum it would act as one.
    """
    at = np.unique(horizons, return_inverse=True)[1]
    means = np.bincount(at, scores) / np.bincount(at)
    slope = np.mean((scores - means[at]) * errors / scales) / (np.var(scores - means[at]) + 1e-12)
    shifts = np.bincount(at, errors) / (np.bincount(at, scales) * slope + 1e-300)
    return (means - shifts.clip(np.minimum(means, 0), np.maximum(means, 0)))[at]


def _variances(scores: Floats, keys: list[Ints], horizons: Ints) -> Floats:
    """(keys, 3) over that of a row's own shock, by least squares over all pairs of rows."""
    band = max(horizons.max() / MOST_HORIZONS, 1)
    steps, step = np.unique(band * np.ceil(horizons.clip(1) / band), return_inverse=True)
    ways = np.array([np.ones((len(steps),) * 2), np.minimum.outer(steps, steps), np.eye(len(steps))])
    ways[1:] *= len(steps) > 1
    near = np.outer(steps, steps).ravel() ** -0.5  # or the many pairs of far horizons would decide

    def pair_sums(values: Floats, *shared: Ints) -> Floats:
        """(steps²,) of the products of two rows that have these keys in common."""
        unit = distinct_rows(np.column_stack(shared))[1]
        paired = np.bincount(unit)[unit] > 1
        unit, own, at = np.unique(unit[paired], return_inverse=True)[1], values[paired], step[paired]
        sums = np.bincount(unit * len(steps) + at, own, (unit.max(initial=-1) + 1) * len(steps)).reshape(
            -1, len(steps)
        )
        return (sums.T @ sums - np.diag(np.bincount(at, own**2, len(steps)))).ravel()

    pairs, products = (
        np.zeros((len(keys), len(keys), len(near))),
        np.array([pair_sums(scores, key) for key in keys]),
    )
    for first, second in combinations_with_replacement(range(len(keys)), 2):
        pairs[first, second] = pairs[second, first] = pair_sums(
            np.ones(len(scores)), keys[first], keys[second]
        )
    totals, own_parts = np.ones(len(steps)), np.einsum("whh->wh", ways)
    for _ in range(ROUNDS):  # scores have variance 1, though a walk's part of it grows with the horizon
        shapes = (ways / np.sqrt(np.outer(totals, totals))).reshape(3, -1)
        gram = np.einsum("abp,vp,wp->avbw", pairs * near, shapes, shapes).reshape(3 * len(keys), -1)
        gram += np.diag(1e-9 * np.diag(gram) + 1e-6)
        variances = nonnegative_solution(gram, (products * near @ shapes.T).ravel()).reshape(-1, 3)
        shared = variances.sum(axis=0) @ own_parts
        variances /= max(
            np.average(totals - shared, weights=1 / (steps * totals)), LEAST_OWN * shared[0], 1e-9
        )
        totals = 1 + variances.sum(axis=0) @ own_parts
    return variances
