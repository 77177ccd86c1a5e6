"""Fit crossed random effects, alone or with a Tucker interaction, under squared, logistic or Huber loss."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset, Sample
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.core.likelihoods import Huber, Likelihood, Logistic
from mlmtl_cli.predictors.hierarchical import Basis, Hierarchical
from mlmtl_cli.predictors.tensors import Tucker
from mlmtl_cli.solvers.additive.basis import standardised_rows
from mlmtl_cli.solvers.additive.interaction import Curvature, Interaction
from mlmtl_cli.solvers.additive.mixed_model import MixedModel, stale
from mlmtl_cli.solvers.additive.task_rows import task_rows
from mlmtl_cli.solvers.additive.variances import Components, Reml
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop, WarmState
from mlmtl_cli.solvers.tensor.tucker import fit_tucker

MAX_ROUNDS = 60
SWEEPS = 3  # of the interaction, in each round
STILL = 1e-3  # the interaction has settled once a round moves the scores by this share of the noise variance
ROUNDS_A_REWEIGHTING = 6
START_PENALTY = 0.3
FARTHEST = 3.0  # residuals, in units of Huber's delta
UNTAMED = 3  # reweightings, in which levels that are truly far from the median can be reached


@dataclass(frozen=True, eq=False)
class Settings(WarmState):
    basis: Basis
    likelihood: Likelihood
    seed: int
    components: Components | None = None  # where the variances start
    learn: bool = True  # if not, they stay there
    ranks: Sequence[int] | None = None  # the interaction's largest ranks, features first
    max_iter: int = MAX_ROUNDS


def fit_hierarchical(data: Sample, settings: Settings, start: Hierarchical | None = None) -> Fit:
    """Other losses are fitted as a series of weighted least squares, the first around the scores of `start`.

    The fit's state is the Settings with the variances and ranks that were learned.
    """
    if settings.likelihood.quadratic:
        return _fit_squared(data, settings, None, settings.max_iter)
    assert isinstance(data, Dataset)
    ranks = settings.ranks
    scores, untamed = None if start is None else start.predict(data), 0
    if scores is None and isinstance(settings.likelihood, Huber):
        scores, untamed = np.full(len(data), np.median(data.y)), UNTAMED
    for iteration in range(1, settings.max_iter + 1):
        working = working_rows(data, scores, settings.likelihood, tame=iteration > untamed)
        fit = _fit_squared(working, settings, start.interaction if start else None, ROUNDS_A_REWEIGHTING)
        assert isinstance(fit.predictor, Hierarchical) and isinstance(fit.state, Settings)
        start, settings, before, scores = fit.predictor, fit.state, scores, fit.predictor.predict(data)
        if iteration <= untamed:  # an outlier may still pass for noise, and have pruned the interaction
            start, settings = replace(start, interaction=None), replace(settings, ranks=ranks)
        elif before is not None:
            moved = np.mean(working.row_weights * (scores - before) ** 2) / settings.basis.y_scale**2
            if moved <= 2 * STILL * start.noise:
                return replace(fit, stop=Stop.STATIONARY, iterations=iteration)
    return replace(fit, stop=Stop.MAX_ITER, iterations=settings.max_iter)


def working_rows(data: Dataset, scores: Floats | None, likelihood: Likelihood, tame: bool = False) -> Dataset:
    """The weighted least-squares problem that matches the loss around `scores`.

    `tame` moves gross outliers closer. Under Huber loss they pull as before, but inflate no variance.
    """
    if likelihood.classifies:
        scores = np.zeros(len(data)) if scores is None else np.clip(scores, -12, 12)
        curvature = Logistic().curvature(data.y, scores)
        working = scores + Logistic().descent(data.y, scores) / curvature
        return replace(data, y=working, weights=data.row_weights * curvature)
    if likelihood.quadratic or scores is None or not (spread := 1.4826 * np.median(np.abs(data.y - scores))):
        return data
    delta, y = 1.345 * spread, data.y
    if tame:
        y = scores + np.clip(y - scores, -FARTHEST * delta, FARTHEST * delta)
    return replace(data, y=y, weights=data.row_weights * Huber(delta).bound(y, scores) / 2)


def _fit_squared(data: Sample, settings: Settings, start: Tucker | None, max_rounds: int) -> Fit:
    model = MixedModel(standardised_rows(data, settings.basis))
    components = settings.components or Components.initial(model, settings.basis.intercept, 0.3)
    reml = Reml(
        model, components, settings.seed, 1.0 if settings.likelihood.classifies else None, settings.learn
    )
    y, interaction = model.rows.y, None
    if settings.ranks is None:
        rounds = 0
        while not reml.settled and rounds < max_rounds:
            reml.step(y)
            rounds += 1
    else:
        interaction, y, rounds = _alternate(reml, data.shape, settings.ranks, start, max_rounds)
    predictor = _predictor(reml, y, settings.basis, data.shape, interaction)
    ranks = predictor.interaction.describe()["ranks"] if predictor.interaction else None
    state = replace(settings, components=reml.components, ranks=ranks)
    return Fit(predictor, Stop.STATIONARY if rounds < max_rounds else Stop.MAX_ITER, rounds, state=state)


def _alternate(
    reml: Reml, shape: tuple[int, ...], ranks: Sequence[int], start: Tucker | None, max_rounds: int
) -> tuple[Interaction | None, Floats, int]:
    """Update the effects and the interaction in turn: the interaction, the targets left over, the rounds."""
    model, rows = reml.model, reml.model.rows
    start = start or _least_squares(reml, shape, ranks)
    compact = task_rows(model.task_stats, np.arange(rows.x.shape[1]))  # at most d + 1 rows a task
    order = compact.tasks[:, 0]
    interaction, curvature = Interaction(start, rows.tasks[order]), None
    weights = np.empty((len(order), 1, rows.x.shape[1]))
    scores: Floats = np.zeros(len(rows.y))
    for rounds in range(1, max_rounds + 1):
        weights[order, 0] = interaction.weights() if interaction.alive else 0.0
        before, scores = scores, rows.scores(weights)[:, 0]
        moved = np.sum((scores - before) ** 2) / rows.count
        own = reml.components.variances.terms[-1]
        reml.step(rows.y - scores, interaction.uncertainty * interaction.alive)
        if rounds > 2 and reml.settled and moved <= STILL * reml.noise * reml.slack:
            break
        if not interaction.alive or rounds == max_rounds:
            continue
        # The tasks' own effects are integrated out; otherwise they would hold on to what they share.
        if curvature is None or stale(own, curvature.variance):
            curvature = Curvature(compact, own)
        current, gradient = weights[order, 0], rows.moments(reml.residuals[:, :1])[order, 0]
        deviations = reml.effects[model.units[order, -1], 0]
        moment = gradient + curvature.apply(current + deviations - curvature.variance * gradient)
        constant, noise = reml.objective + np.vdot(current, 2 * moment - curvature.apply(current)), reml.noise
        for _ in range(SWEEPS):
            if interaction.alive:
                loss = interaction.sweep(curvature, moment, noise)
                noise = reml.noise_for(constant + loss + interaction.uncertainty)
    return interaction if interaction.alive else None, rows.y - scores, rounds


def _least_squares(reml: Reml, shape: tuple[int, ...], ranks: Sequence[int]) -> Tucker:
    """Where the interaction starts. With groups, that is on what they and the levels leave unexplained.

    The interaction takes a group's rows for independent, so it would never hand back what it began with.
    """
    model, rows = reml.model, reml.model.rows
    stats = model.task_stats
    if len(rows.groups):
        reml.step(rows.y)
        own = reml.effects[model.units[:, -1], :1]
        stats = model.stats_for(reml.residuals[:, 0] + rows.scores(own)[:, 0])
    stats = replace(stats, tasks=rows.tasks[stats.tasks[:, 0]], shape=shape)
    # Once outliers are moved in, the targets may be far smaller than standardised ones.
    penalty = START_PENALTY * max(float(rows.y @ rows.y) / rows.count, 1e-12) ** (1 - 1 / (len(ranks) + 1))
    tucker = fit_tucker(Problem(stats), penalty, tuple(ranks), tol=1e-2, max_iter=8).predictor
    assert isinstance(tucker, Tucker)
    return tucker


def _predictor(
    reml: Reml, y: Floats, basis: Basis, shape: tuple[int, ...], interaction: Interaction | None
) -> Hierarchical:
    model, variances = reml.model, reml.components.variances
    rows = model.rows
    effects = reml.posterior_mean(y)
    if not np.isfinite(effects).all():
        raise FitError("the effects are not finite. Check the data for extreme values.")
    intercepts = model.group_effects(y[:, None] - model.scores(effects), variances.group)[:, 0]
    (shared,), *terms = np.split(effects[:, 0], model.starts[1:])
    levels = [np.zeros((size + 1, len(shared))) for size in shape]
    for table, codes, deviations in zip(levels, model.codes[1:], terms, strict=False):
        table[:] = deviations if len(codes) == 1 else 0.0  # an only level cannot be told from what all share
        table[codes] = deviations
    own = terms[-1] if len(shape) > 1 else np.empty((0, len(shared)))
    return Hierarchical(
        scaling=asdict(basis),
        shared=shared,
        levels=tuple(levels),
        tasks=rows.tasks[: len(own)],
        own=np.vstack([own, np.zeros(len(shared))]),
        groups=rows.groups,
        group_intercepts=intercepts,
        variances=variances.terms,
        group_variance=variances.group,
        noise=reml.noise,
        spread=np.diag(model.task_stats.total_gram) / rows.count,
        interaction=interaction.tucker(shape) if interaction else None,
        factor_covariances=tuple(interaction.prior(mode)[1] for mode in range(len(shape)))
        if interaction
        else (),
    )
