"""Calibrate a distribution on held-out errors: model their scale, then take quantiles of error over scale."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from mlmtl_cli.core.arrays import Floats, Ints, Mask, distinct_rows, telling_columns
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Sample, Status
from mlmtl_cli.core.keys import assign_folds, sample_rows
from mlmtl_cli.core.likelihoods import Gamma, probability
from mlmtl_cli.core.limits import Limits, limits_of_rows
from mlmtl_cli.core.threads import in_parallel
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.predictors.distribution import Distribution, ScaleInputs, with_clues
from mlmtl_cli.predictors.marginals import SCORES, Marginals
from mlmtl_cli.predictors.shocks import Shocks
from mlmtl_cli.solvers.additive.basis import bent, choose_basis
from mlmtl_cli.solvers.additive.fit import Fitting, refit_additive
from mlmtl_cli.solvers.additive.rows import Rows
from mlmtl_cli.validation.held_out import HeldOut, nesting
from mlmtl_cli.validation.shocks import measure_shocks

LUMP = 0.25  # of a small step away from a limit: the least error that a row on it counts for
FEWEST_ERRORS = 5  # a case with fewer borrows from a harder one
SCALE_ERRORS, ERRORS_A_LEVEL, MOST_ERRORS = 6000, 20, 60_000  # from which the scales are learned
LEAST_RANGE = 0.2  # predictions or counts that differ less only tell the folds apart
ERRORS_A_FEATURE = 250
FEWEST_FOR_SCALES = 80  # with fewer held-out rows, all rows have one scale
SCALE_FEATURES, SCALE_ROUNDS, SCALE_FOLDS = 8, 6, 3
GROWTH = 2.0  # the logarithm of the factor by which a scale may pass all that were seen
SUREST = 0.3  # the share of backtests' rows whose scale is the least that any forecast gets
GROSS = 3.0  # times the root of a row's scale; a larger root of an error tells no more
SHAPE_ERRORS, MOST_SHAPES = 400, 8  # the errors that a range of predictions needs for a shape of its own
SKEW_ERRORS = 50  # with this many, the two sides are as much their own as alike


def calibrate(held: HeldOut, final: Sample, limits: Limits, context: Context) -> tuple[Distribution, Shocks]:
    """`final` are the rows of the model that the distribution is for."""
    held = held.take(held.clues[:, 0] > 0) if held.clues.size else held
    low, high, whole = limits_of_rows(limits, held.rows.target)
    (centre, unit), actual = held.rows.units, held.rows.actual
    means = context.likelihood.mean(held.scores[:, 0]).clip((low - centre) / unit, (high - centre) / unit)
    # A row on a limit shows only that its error would have gone at least so far.
    stopped = 1 * (actual >= high) - (actual <= low)
    data, sizes, guesses = with_clues(held.rows, means, held.clues)
    errors, has_clues = (held.rows.y - means) / guesses, bool(held.clues.size)

    lowest, small = np.quantile(sizes[held.status == held.status.min()], [0.002, 0.1])
    most = min(SCALE_FEATURES, len(data) // ERRORS_A_FEATURE)
    features = (
        np.arange(data.n_features) if has_clues else telling_columns(data.x, np.sqrt(np.abs(errors)), most)
    )
    step = float(small - lowest + np.median(np.abs(errors)) / 2) or 1.0
    inputs = ScaleInputs(float(lowest), step, features, final.level_rows())
    rows = inputs.rows(data, sizes, held.cases, held.counts)
    derived = rows.x[:, : rows.n_features - len(features)]
    derived *= np.ptp(derived, axis=0) > LEAST_RANGE
    # Clues hold what a task's own errors say. Those of backtests overlap, and would seem to say far more.
    rows = replace(rows, groups=_copies(held), tasks=rows.tasks * (not has_clues))
    # The error of a stopped row is tiny where the prediction is, but what it missed is a whole lump.
    lumps = np.minimum(actual - low, high - actual)[stopped == 0]
    lump = LUMP * np.quantile(lumps, 0.1) / unit / guesses if stopped.any() and len(lumps) else 0.0
    scale, scales = _scale_model(
        replace(rows, y=np.hypot(errors, stopped * lump)), not has_clues, context.seed
    )

    position, scaled = inputs.position(sizes), errors / scales
    count = int(np.clip(np.bincount(held.cases).max() // SHAPE_ERRORS, 1, MOST_SHAPES))
    positions = np.quantile(position, (np.arange(count) + 0.5) / count)
    place = np.interp(position, positions, np.arange(count))
    nearness = np.maximum(1 - np.abs(place - np.arange(count)[:, None]), 0.0)
    shapes = np.zeros((Status.NEW_LEVEL + len(final.shape), count, len(SCORES)))
    measured = np.bincount(held.cases, minlength=len(shapes)) >= FEWEST_ERRORS

    def shapes_of(case: int) -> Floats:
        own = held.cases == case
        effective = _effective_count(np.abs(scaled[own]), held.take(own).units())
        # A robust fit aims at the middle of the errors, so only a shape without skew has its mean there.
        mirrored = 1.0 if context.likelihood.robust else SKEW_ERRORS / (SKEW_ERRORS + effective)
        if held.horizons[own].any() and case == Status.SEEN:  # series share shocks, so a period is one error
            effective = min(effective, len(np.unique(np.asarray(held.rows.time)[own])))
        # Every range also gets a little of all errors, which is what counts where it has few.
        weights = nearness[:, own] + SKEW_ERRORS / own.sum()
        return _shapes(scaled[own], stopped[own], weights, mirrored, effective)

    cases = np.flatnonzero(measured).tolist()
    shapes[cases] = np.reshape(in_parallel(shapes_of, cases), (-1, *shapes.shape[1:]))
    if not measured.all():
        # An unmeasured case is taken to be as hard as any other, and no easier than guessing the mean.
        guessing = np.maximum(
            np.abs(held.rows.y - held.rows.y.mean()) / guesses, np.abs(errors) * (not measured.any())
        )
        typical = np.exp(scale.predict(replace(rows, categories=np.full((len(rows), 1), -1))))
        unknown = _shapes(guessing / typical, 0 * stopped, np.ones((1, len(rows))), 1.0, len(rows))
        shapes[~measured] = np.sign(SCORES) * np.maximum(
            (np.sign(SCORES) * shapes).max(axis=0), np.abs(unknown)
        )
        if measured[Status.NEW_COMBINATION] and not measured[Status.SEEN]:
            shapes[Status.SEEN] = shapes[Status.NEW_COMBINATION]
    has_rows = tuple(counts > 0 for counts in final.level_rows())
    sizes = np.eye(len(shapes))[held.cases] * (scales * guesses * unit)[:, None]
    marginals = Marginals(means * unit + centre, low, high, whole, shapes, place, sizes, 0 * means)
    shocks = measure_shocks(held, marginals.score_ranges(actual), final, (errors * guesses, scales * guesses))
    return Distribution(inputs, scale, positions, has_rows, nesting(final.observed), shapes), shocks


def class_shocks(held: HeldOut, final: Sample) -> Shocks:
    """A class is drawn where the score is among the highest, by the share that is its probability."""
    edge, is_own = -ndtri(probability(held.scores[:, 0])), held.rows.y > 0
    return measure_shocks(
        held, np.array([np.where(is_own, edge, -np.inf), np.where(is_own, np.inf, edge)]), final
    )


def _copies(held: HeldOut) -> Ints:
    """An id for each row of the table, which may have been asked for under several cases, or for each task
    that was hidden whole."""
    content = np.column_stack([held.tasks, held.rows.y, held.rows.x.sum(axis=1).round(9)])
    content[held.cases == Status.NEW_COMBINATION, -2:] = 0.0
    return distinct_rows(np.column_stack([np.unique(each, return_inverse=True)[1] for each in content.T]))[1]


def _scale_model(asked: Dataset, curved: bool, seed: int) -> tuple[Additive, Floats]:
    """The model of the log scale of the errors y, and each row's scale from a fit that did not see its error.

    It is fitted to the roots of the errors' sizes, which a heavy tail hardly disturbs.
    """
    roots = np.sqrt(np.abs(asked.y))
    asked = replace(asked, y=np.maximum(roots, 1e-3 * np.median(roots) + 1e-6 * roots.max() + 1e-8))
    levels = sum(len(np.unique(codes)) for codes in asked.tasks.T)
    used = sample_rows(asked, min(SCALE_ERRORS + ERRORS_A_LEVEL * levels, MOST_ERRORS), seed)
    rows = asked.take(used)
    assert rows.groups is not None
    fold, is_few = assign_folds(rows, seed, SCALE_FOLDS), len(np.unique(rows.groups)) <= FEWEST_FOR_SCALES
    rows = replace(rows, groups=None)
    if is_few:
        rows = replace(
            rows, x=0 * rows.x, tasks=0 * rows.tasks, categories=np.zeros((len(rows), 1), dtype=int)
        )
    basis = bent(choose_basis(rows, curved, most_functions=9), rows.x)
    fitting = Fitting.started(Rows.ordered(rows, basis), Gamma(), seed)
    # What a task's errors are like in one case says nothing of another. For a level, the errors decide.
    case, (shared, *others) = (len(rows.shape),), fitting.reml.equations.terms
    by_case = [replace(term, index=term.index + case) for term in others if term.index != case]
    fitting.use([shared, *(term for term in others if len(term.index) == 1), *by_case])
    for _ in range(2):
        fitting.run(SCALE_ROUNDS // 2)
        fitting.cap_targets(GROSS)
    model = fitting.model(tolerance=1e-4)
    rows = replace(rows, y=np.minimum(rows.y, GROSS * np.exp(model.predict(rows))))

    def refitted(sides: tuple[Dataset, Dataset]) -> tuple[Additive, Floats]:
        return (own := refit_additive(model, sides[0], Gamma())), own.predict(sides[1])

    parts = [fold == each for each in np.unique(fold)] if curved and not is_few else []
    (model, scores), *on_folds = in_parallel(
        refitted, [(rows, asked), *((rows.take(~part), rows.take(part)) for part in parts)]
    )
    for part, (_, fitted) in zip(parts, on_folds, strict=True):
        scores[used[part]] = fitted
    assert model.limits is not None
    terms = tuple(replace(term, effects=2 * term.effects, rows=None) for term in model.terms)
    # Clues drift together from one backtest to the next, so a line through them is no reason to be surer.
    least = model.limits[0] if curved else float(np.quantile(scores, SUREST))
    limits = 2 * least, 2 * model.limits[1] + GROWTH
    return replace(model, terms=terms, limits=limits), np.exp(2 * (scores if curved else scores.clip(least)))


def _shapes(errors: Floats, stopped: Ints, weights: Floats, mirrored: float, count: float) -> Floats:
    """(B, SCORES) quantiles of `errors` under each row of `weights`, as if from `count` independent ones.

    Each error that no limit `stopped` also counts with the other sign, by the share `mirrored`.
    """
    free, size = stopped == 0, len(errors)
    errors = np.append(errors, -errors[free])
    # What went beyond a limit at both ends is put well outside all that was seen.
    errors = np.append(errors, [2 * min(errors.min(), 0) - 1, 2 * max(errors.max(), 0) + 1])
    weights = np.hstack(
        [
            weights * (1 - free * mirrored / 2),
            weights[:, free] * mirrored / 2,
            0 * weights[:, :1].repeat(2, 1),
        ]
    )
    order = np.argsort(errors, kind="stable")
    errors, weights, stopped = (
        errors[order],
        weights[:, order],
        np.pad(stopped, (0, len(order) - size))[order],
    )
    weights = _passed_down(_passed_down(weights, stopped < 0)[:, ::-1], stopped[::-1] > 0)[:, ::-1]
    shapes = []
    for own in weights:
        kept, own = own > 1e-12 * own.max(), own / own.sum()
        ends = (errors[kept] == errors[0]) | (errors[kept] == errors[-1])
        # A lump beyond a limit is placed by its inner edge, and a single error by its middle.
        shares = np.cumsum(own[kept]) - own[kept] * np.where(ends, errors[kept] > 0, 0.5)
        scores, values = ndtri((shares * size + 0.5) / (size + 1)), errors[kept]
        slope = np.ptp(np.interp([-1, 1], scores, values)) / 2  # past the last error, the tail is normal
        shapes.append(
            np.interp(SCORES, scores, values) + slope * (SCORES - SCORES.clip(scores[0], scores[-1]))
        )
    # As with Student's t, quantiles from few errors must lie farther out.
    return np.maximum.accumulate(np.array(shapes) * (1 + (SCORES**2 + 3) / (4 * count)), axis=1)


def _passed_down(weights: Floats, stopped: Mask) -> Floats:
    """Each stopped error hands its weight to those before it, and the first takes what is left (Kaplan and
    Meier, 1958)."""
    if not stopped.any():
        return weights
    hazards = weights * ~stopped / (np.cumsum(weights, axis=1) + 1e-300)
    hazards[:, 0] = 1.0
    remaining = np.cumprod(1 - hazards[:, :0:-1], axis=1)[:, ::-1]
    return hazards * np.hstack([remaining, np.ones((len(weights), 1))])


def _effective_count(sizes: Floats, units: Ints) -> float:
    """Errors of one unit rise and fall together, which shows in how unevenly units share the large ones."""
    large = sizes > np.quantile(sizes, 0.8)
    rate = large.mean()
    by_unit = np.bincount(units, large - rate) / len(sizes)
    variance = by_unit @ by_unit * len(by_unit) / max(len(by_unit) - 1, 1)
    return float(np.clip(rate * (1 - rate) / max(variance, 1e-300), len(by_unit), len(sizes)))
