"""Calibrate intervals on held-out errors: model their scale, then take quantiles of error over scale."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Sample, Status
from mlmtl_cli.core.keys import assign_folds, sample_rows
from mlmtl_cli.core.likelihoods import Gamma
from mlmtl_cli.core.threads import in_parallel
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.predictors.intervals import Intervals, ScaleInputs
from mlmtl_cli.solvers.additive.basis import bent, choose_basis
from mlmtl_cli.solvers.additive.fit import Fitting, refit_additive
from mlmtl_cli.solvers.additive.rows import Rows
from mlmtl_cli.validation.held_out import HeldOut, nesting

TAILS = np.linspace(0.0, 7.0, 141)  # −log(1 − level), up to a level of 99.9%
FEWEST_ERRORS = 5  # a case with fewer borrows from a harder one
MOST_ERRORS = 60_000
LEAST_RANGE = 0.2  # predictions or counts that differ less only tell the folds apart
ERRORS_A_FEATURE = 250
FEWEST_FOR_SCALES = 80  # with fewer held-out rows, all rows have one scale
SCALE_FEATURES, SCALE_ROUNDS, SCALE_FOLDS = 8, 6, 3
GROWTH = 2.0  # the logarithm of the factor by which a scale may pass all that were seen
GROSS = 3.0  # times the root of a row's scale; a larger root of an error tells no more
SHAPE_ERRORS, MOST_SHAPES = 400, 8  # the errors that a range of predictions needs for a shape of its own
SKEW_ERRORS = 100  # with this many, the two sides are as much their own as alike


def calibrate(held: HeldOut, final: Sample, context: Context) -> Intervals:
    """`final` are the rows of the model that the intervals are for."""
    seed = context.seed
    held = held.take(sample_rows(held.rows, MOST_ERRORS, seed))
    means, weights = context.likelihood.mean(held.scores[:, 0]), np.ones(len(held.rows))
    errors = held.rows.y - means
    lowest, low = np.quantile(means[held.status == held.status.min()], [0.002, 0.1])
    unit = float(low - lowest + np.median(np.abs(errors)) / 2) or 1.0
    inputs = ScaleInputs(float(lowest), unit, _telling_features(held.rows.x, errors), final.level_rows())
    rows = inputs.rows(held.rows, means, held.cases, held.counts)
    derived = rows.x[:, : rows.n_features - len(inputs.features)]
    derived *= np.ptp(derived, axis=0) > LEAST_RANGE
    scale, scales = _scale_model(replace(rows, groups=_copies(held)), errors, seed)

    position, scaled = inputs.position(means), errors / scales
    count = int(np.clip(np.bincount(held.cases).max() // SHAPE_ERRORS, 1, MOST_SHAPES))
    positions = np.quantile(position, (np.arange(count) + 0.5) / count)
    place = np.interp(position, positions, np.arange(count))
    widths = np.zeros((Status.NEW_LEVEL + len(final.shape), count, 2, len(TAILS)))
    measured = np.bincount(held.cases, minlength=len(widths)) >= FEWEST_ERRORS
    for case in np.flatnonzero(measured):
        own = held.cases == case
        widths[case] = _shapes(scaled[own], place[own], count, held.take(own).units())
    if not measured.all():
        # An unmeasured case is taken to be as hard as any other, and no easier than guessing the mean.
        guessing = np.maximum(np.abs(held.rows.y - held.rows.y.mean()), np.abs(errors) * (not measured.any()))
        typical = np.exp(scale.predict(replace(rows, categories=np.full((len(rows), 1), -1))))
        unknown = _quantiles(guessing / typical, weights, len(guessing), -np.expm1(-TAILS))
        widths[~measured] = np.maximum(widths.max(axis=0), unknown)
        if measured[Status.NEW_COMBINATION] and not measured[Status.SEEN]:
            widths[Status.SEEN] = widths[Status.NEW_COMBINATION]
    has_rows = tuple(counts > 0 for counts in final.level_rows())
    return Intervals(inputs, scale, TAILS, positions, widths, has_rows, nesting(final.observed))


def _copies(held: HeldOut) -> Ints:
    """An id for each row of the table, which may have been asked for under several cases, or for each task
    that was hidden whole."""
    content = np.column_stack([held.tasks, held.rows.y, held.rows.x.sum(axis=1).round(9)])
    content[held.cases == Status.NEW_COMBINATION, -2:] = 0.0
    return np.unique(content, axis=0, return_inverse=True)[1].ravel()


def _telling_features(x: Floats, errors: Floats) -> Ints:
    """The columns that go most with the size of the errors, in a line or a bend."""
    varying = np.flatnonzero(np.ptp(x, axis=0) > 0)
    centred, sizes = x[:, varying] - x[:, varying].mean(axis=0), np.sqrt(np.abs(errors))
    telling = sum(
        ((sizes - sizes.mean()) @ each) ** 2 / (each.var(axis=0) + 1e-12 * centred.var(axis=0))
        for each in (centred, np.abs(centred))
    )
    return np.sort(
        varying[np.argsort(-telling, kind="stable")[: min(SCALE_FEATURES, len(x) // ERRORS_A_FEATURE)]]
    )


def _scale_model(rows: Dataset, errors: Floats, seed: int) -> tuple[Additive, Floats]:
    """The model of the log scale, and each row's scale from a fit that did not see its error.

    It is fitted to the roots of the errors' sizes, which a heavy tail hardly disturbs.
    """
    roots = np.sqrt(np.abs(errors))
    roots = np.maximum(roots, 1e-3 * np.median(roots) + 1e-6 * roots.max() + 1e-8)
    assert rows.groups is not None
    fold, is_few = assign_folds(rows, seed, SCALE_FOLDS), rows.groups.max() < FEWEST_FOR_SCALES
    rows = replace(rows, y=roots, groups=None)
    if is_few:
        rows = replace(
            rows, x=0 * rows.x, tasks=0 * rows.tasks, categories=np.zeros((len(rows), 1), dtype=int)
        )
    basis = bent(choose_basis(rows, curved=True, most_functions=9), rows.x)
    fitting = Fitting.started(Rows.ordered(rows, basis), Gamma(), seed)
    # What a task's errors are like when it is seen says nothing of a task without rows.
    case = (len(rows.shape),)
    fitting.use(
        [
            replace(term, index=term.index + case * (len(term.index) > 1))
            for term in fitting.reml.equations.terms
        ]
    )
    for _ in range(2):
        fitting.run(SCALE_ROUNDS // 2)
        fitting.cap_targets(GROSS)
    model = fitting.model(tolerance=1e-4)
    rows = replace(rows, y=np.minimum(roots, GROSS * np.exp(model.predict(rows))))
    model = refit_additive(model, rows, Gamma())  # as on the folds
    scores = model.predict(rows)
    if not is_few:
        parts = [fold == each for each in np.unique(fold)]
        fits = in_parallel(
            lambda part: refit_additive(model, rows.take(~part), Gamma()).predict(rows.take(part)), parts
        )
        for part, fitted in zip(parts, fits, strict=True):
            scores[part] = fitted
    assert model.limits is not None
    terms = tuple(replace(term, effects=2 * term.effects, rows=None) for term in model.terms)
    return replace(model, terms=terms, limits=(2 * model.limits[0], 2 * model.limits[1] + GROWTH)), np.exp(
        2 * scores
    )


def _shapes(scaled: Floats, place: Floats, count: int, units: Ints) -> Floats:
    """(count, 2, Q) widths below and above, from the errors whose `place` is near each of the positions."""
    sizes, ones = np.abs(scaled), np.ones(len(scaled))
    effective, levels = _effective_count(sizes, units), -np.expm1(-TAILS)
    alike = _quantiles(sizes, ones, effective, levels)
    # Every range also gets a little of all errors, which is what counts where it has few.
    shapes = []
    for nearness in np.maximum(1 - np.abs(place - np.arange(count)[:, None]), 0.0):
        weights = nearness + SKEW_ERRORS / 2 / len(scaled) * (count > 1)
        shapes.append([_quantiles(side * scaled, weights, effective, (1 + levels) / 2) for side in (-1, 1)])
    own = effective / (effective + SKEW_ERRORS)
    return np.maximum(own * np.array(shapes) + (1 - own) * alike, 0.0)


def _effective_count(sizes: Floats, units: Ints) -> float:
    """Errors of one unit rise and fall together, which shows in how unevenly units share the large ones."""
    large = sizes > np.quantile(sizes, 0.8)
    rate = large.mean()
    by_unit = np.bincount(units, large - rate) / len(sizes)
    variance = by_unit @ by_unit * len(by_unit) / max(len(by_unit) - 1, 1)
    return float(np.clip(rate * (1 - rate) / max(variance, 1e-300), len(by_unit), len(sizes)))


def _quantiles(errors: Floats, weights: Floats, count: float, levels: Floats) -> Floats:
    """For each of TAILS, the quantile at its one of `levels`, with the conformal correction for `count`."""
    order = np.argsort(errors)
    shares = np.cumsum(weights[order]) / weights.sum()
    # Past the largest error, the tail is taken to be normal.
    beyond = np.maximum(TAILS / np.log1p(count), 1.0)
    raised = levels + (levels - levels[0]) / count
    return np.interp(
        raised, np.append(0.0, shares), np.append(min(errors.min(), 0.0), errors[order])
    ) * np.sqrt(beyond)
