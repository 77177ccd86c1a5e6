"""Extend a hierarchical model: the posterior of new levels and their tasks, with all else held as it is."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.predictors.hierarchical import Hierarchical
from mlmtl_cli.predictors.tensors import Tucker
from mlmtl_cli.solvers.additive.basis import standardised_rows
from mlmtl_cli.solvers.additive.hierarchical import working_rows
from mlmtl_cli.solvers.additive.mixed_model import MixedModel, Variances

REWEIGHTINGS = 12


def extend_hierarchical(old: Hierarchical, data: Dataset, likelihood: Likelihood) -> Hierarchical:
    """Rows of known tasks are ignored, and the new rows' groups leave no intercept behind."""
    known = np.array([len(table) - 1 for table in old.levels])
    interaction = old.interaction and replace(
        old.interaction, levels=_widened(old.interaction.levels, data.shape)
    )
    start = extended = replace(old, levels=_widened(old.levels, data.shape), interaction=interaction)
    data = data.take((data.tasks - known).max(axis=1) >= 0)
    if not len(data):
        return start
    if not len(old.groups):  # the variance of a group was not learned
        data = replace(data, groups=None)
    for _ in range(1 if likelihood.quadratic else REWEIGHTINGS):
        extended = _learn(start, working_rows(data, extended.predict(data), likelihood), known)
    return extended


def _widened(tables: tuple[Floats, ...], shape: tuple[int, ...]) -> tuple[Floats, ...]:
    """New levels start as UNSEEN, which is each table's last row."""
    return tuple(
        table.take(np.arange(size + 1), axis=0, mode="clip")
        for table, size in zip(tables, shape, strict=True)
    )


def _learn(start: Hierarchical, data: Dataset, known: Ints) -> Hierarchical:
    model = MixedModel(standardised_rows(data, start.basis))
    rows, variances = model.rows, Variances(start.variances, start.group_variance)
    is_old = [codes < size for codes, size in zip(model.codes[1:], known, strict=False)]
    held = np.concatenate([[True], *is_old])
    model.held[: len(held)] = held

    def solve(targets: Floats) -> Floats:
        zeros = np.zeros((len(model.held), targets.shape[1], rows.x.shape[1]))
        enough = 1e-14 * np.square(targets).sum(axis=0)
        return model.solve(
            targets, variances, zeros, lambda steps, excess: steps >= 300 or (excess <= enough).all()
        )

    def residuals(predictor: Hierarchical) -> Floats:
        return rows.y[:, None] - rows.scores(predictor.model_weights(rows.tasks)[:, None])

    extended, growing = start, [mode for mode, old in enumerate(is_old) if not old.all()]
    for mode in growing * len(growing) if start.interaction else ():
        # A new level's row of the interaction, by generalised least squares with its effects integrated out.
        tucker = extended.interaction
        assert tucker is not None
        table, level = tucker.levels[mode], rows.tasks[rows.owner, mode]
        prior = np.where((np.arange(len(table)) >= known[mode])[:, None], table[-1], table)
        extended = replace(extended, interaction=_with_factor(tucker, mode, prior))
        slopes = [
            _with_factor(tucker, mode, np.tile(unit, (len(table), 1))) for unit in np.eye(table.shape[1])
        ]
        design = rows.scores(np.stack([slope.coefficients(rows.tasks)[0] for slope in slopes], axis=1))
        design *= (level >= known[mode])[:, None]
        targets = np.hstack([design, residuals(extended)])
        left = model.without_groups(targets - model.scores(solve(targets)), variances.group)
        normal = sum_by(level, design[:, :, None] * left[:, None, :], len(table))
        precision = start.noise * np.linalg.inv(start.factor_covariances[mode])
        moves = np.linalg.solve(normal[:, :, :-1] + precision, normal[:, :, -1:])[:, :, 0]
        extended = replace(extended, interaction=_with_factor(tucker, mode, prior + moves))

    _, *terms = np.split(solve(residuals(extended))[:, 0], model.starts[1:])
    levels = [table.copy() for table in start.levels]
    for table, codes, deviations in zip(levels, model.codes[1:], terms, strict=False):
        table[codes] += deviations
    if len(levels) > 1:
        own = np.vstack([terms[-1], start.own])
        extended = replace(extended, tasks=np.vstack([rows.tasks, start.tasks]), own=own)
    return replace(extended, levels=tuple(levels))


def _with_factor(tucker: Tucker, mode: int, table: Floats) -> Tucker:
    return replace(tucker, levels=(*tucker.levels[:mode], table, *tucker.levels[mode + 1 :]))
