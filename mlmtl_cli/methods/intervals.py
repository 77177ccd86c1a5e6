"""Conformal intervals: quantiles of held-out absolute errors, apart for each task status."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Status, observed_tasks
from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.methods.base import Method
from mlmtl_cli.methods.held_out import refit, trains_on_stats
from mlmtl_cli.predictors.intervals import Intervals
from mlmtl_cli.validation.held_out import HeldOut, further_holdouts
from mlmtl_cli.validation.splits import Holdout, Plan
from mlmtl_cli.validation.status_splits import StatusSplits
from mlmtl_cli.validation.tuning import (
    Trained,
)

TAILS = np.linspace(0.0, 7.0, 141)  # −log(1 − level), up to a level of 99.9%
FEWEST_ERRORS = 5  # a case with fewer borrows from a harder one
OWN_SCALE = (30, 10)  # the errors, and the units, that a level of the last mode needs for a width of its own


def calibrate(
    method: Method, trained: Trained, plan: Plan, context: Context, rows: Dataset | None = None
) -> Intervals | None:
    """None if no rows can be held out. For a stream, `rows` samples the validation rows."""
    if not plan.holdouts:
        return None
    held = with_held_out(method, trained, plan, context, rows).predictions
    assert held is not None
    shape, errors = held.rows.shape, np.abs(held.rows.y - context.likelihood.mean(held.scores[:, 0]))
    cases = Status.NEW_LEVEL + len(shape)
    widths, scales = np.zeros((cases, len(TAILS))), np.ones((cases, shape[-1] + 1))
    measured = np.bincount(held.cases, minlength=cases) >= FEWEST_ERRORS
    for case in np.flatnonzero(measured):
        part = held.take(held.cases == case)
        units = part.units()
        scales[case], scaled = _level_scales(errors[held.cases == case], part.rows, units)
        widths[case] = _quantiles(scaled, part.rows.row_weights, units)
    if not measured.all():
        # An unmeasured case is taken to be as hard as any other, and no easier than guessing the mean.
        guessing = np.maximum(np.abs(held.rows.y - held.rows.y.mean()), errors * (not measured.any()))
        unknown = _quantiles(guessing, held.rows.row_weights, np.arange(len(guessing)))
        widths[~measured] = np.maximum(widths.max(axis=0), unknown)
        if measured[Status.NEW_COMBINATION] and not measured[Status.SEEN]:
            widths[0], scales[0] = widths[Status.NEW_COMBINATION], scales[Status.NEW_COMBINATION]
    seen = observed_tasks(plan.final)
    has_rows = tuple(
        np.bincount(codes, minlength=size) > 0 for codes, size in zip(seen.T, shape, strict=True)
    )
    return Intervals(TAILS, widths, scales, has_rows)


def with_held_out(
    method: Method, trained: Trained, plan: Plan, context: Context, rows: Dataset | None
) -> Trained:
    """`trained`, with a fit for each holdout and with held-out predictions for each status."""
    if trained.predictions is not None or not plan.holdouts:
        return trained
    fits = trained.held_out or tuple(refit(method, trained, each.train, context) for each in plan.holdouts)
    parts = [
        HeldOut.of(holdout if rows is None else Holdout(holdout.train, rows), [fit.predictor])
        for fit, holdout in zip(fits, plan.holdouts, strict=True)
    ]
    splits = StatusSplits.of(plan, context.seed, trains_on_stats([method], plan.final, context), rows)
    known = HeldOut.join(parts)
    for status in Status.NEW_COMBINATION, Status.NEW_LEVEL:
        for holdout in further_holdouts(splits, known, status):
            with suppress(FitError, InputError):  # what is left may be too little for the method
                parts.append(HeldOut.of(holdout, [refit(method, trained, holdout.train, context).predictor]))
    return replace(trained, held_out=fits, predictions=HeldOut.join(parts))


def _level_scales(errors: Floats, rows: Dataset, units: Ints) -> tuple[Floats, Floats]:
    """A multiplier for each level of the last mode (a wide table's targets), and the errors without it."""
    level, size = rows.tasks[:, -1], rows.shape[-1]
    pairs, pair = distinct_rows(np.column_stack([level, units]))
    counts = np.bincount(level, minlength=size)
    # Each level's largest tenth is capped, or one outlier would set its width.
    ninetieth = np.cumsum(counts) - 1 - counts // 10
    capped = np.minimum(errors, errors[np.lexsort((errors, level))][ninetieth[level]])
    sums = np.bincount(level, capped, size)
    own = (counts >= OWN_SCALE[0]) & (np.bincount(pairs[:, 0], minlength=size) >= OWN_SCALE[1]) & (sums > 0)
    if not own.any():
        return np.ones(size + 1), errors
    scales = np.where(own, sums / np.maximum(counts, 1) / capped.mean(), 1.0)
    # Each error is judged by a scale that its own unit had no part in, as a future error will be.
    others = (sums[level] - np.bincount(pair, capped)[pair]) / np.maximum(
        counts[level] - np.bincount(pair)[pair], 1
    )
    return np.append(scales, 1.0), errors / np.where(
        own[level], np.maximum(others / capped.mean(), 1e-6), 1.0
    )


def _quantiles(errors: Floats, weights: Floats, units: Ints) -> Floats:
    """The half width for each of TAILS, with the conformal correction for the errors' effective number."""
    order = np.argsort(errors)
    shares = np.cumsum(weights[order]) / weights.sum()
    # Errors of one unit rise and fall together, which shows in how unevenly the units share the large ones.
    large = errors > np.interp(0.8, shares, errors[order])
    rate = np.average(large, weights=weights)
    by_unit = np.bincount(units, weights * (large - rate)) / weights.sum()
    variance = by_unit @ by_unit * len(by_unit) / max(len(by_unit) - 1, 1)
    count = np.clip(rate * (1 - rate) / max(variance, 1e-300), len(by_unit), len(errors))
    levels = -np.expm1(-TAILS) * (1 + 1 / count)
    # Past the largest error, the tail is taken to be normal.
    beyond = np.maximum(TAILS / np.log1p(count), 1.0)
    return np.interp(levels, np.append(0.0, shares), np.append(0.0, errors[order])) * np.sqrt(beyond)
