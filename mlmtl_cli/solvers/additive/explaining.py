"""An additive model refitted for its effects and their standard errors, as a classical mixed model has them.

A predictor gains by shrinking its shared lines and by letting an interaction take over levels' effects. An
estimate that is to be quoted must do neither, and each target or class needs errors of its own.
"""

from dataclasses import replace
from itertools import permutations

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.keys import sample_rows
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.core.schema import Feature
from mlmtl_cli.predictors.additive import Additive, Term
from mlmtl_cli.predictors.blocks import LevelMeans, Products
from mlmtl_cli.solvers.additive.fit import MAX_ROUNDS, ROUGH, Fitting
from mlmtl_cli.solvers.additive.rows import Filter, Rows
from mlmtl_cli.solvers.additive.structure import grouping_of
from mlmtl_cli.solvers.additive.uncertainty import FEW_EFFECTS
from mlmtl_cli.solvers.additive.within import ROWS_PER_EFFECT, SWEEPS, with_means, with_slopes

MOST_ROWS = 200_000  # of a longer table, a sample explains
LIGHT_CELLS, ROWS_PER_UNIT = 1.5e5, 8
VAGUE = 25.0  # the prior variance of a shared line: in the target's variances, or on the scale of a link
ELASTICITY_ROWS, MOST_ELASTICITIES = 2000, 30


def explaining_models(
    model: Additive, data: Dataset, likelihood: Likelihood, seed: int, within: Filter | None = None
) -> tuple[Additive, ...]:
    """One for each output of `data`, with the terms and variances of `model`, which has no interaction."""
    schema = data.schema
    if schema is None or (len(schema.targets) == 1 and not schema.classes):
        parts, terms = [data], _lighter(model, len(data))
    else:
        parts = [data.take(data.tasks[:, -1] == output) for output in range(data.shape[-1])]
        terms = _within_a_level(model.terms, len(data.shape) - 1)
    model = replace(model, terms=tuple(terms))
    return tuple(_refitted(*_prepared(model, part, seed, within), likelihood, seed) for part in parts)


def _is_light(terms: tuple[Term, ...], rows: int) -> bool:
    return rows * sum(len(term.columns) for term in terms[1:]) <= LIGHT_CELLS


def _lighter(model: Additive, rows: int) -> list[Term]:
    """The terms of a large model, without parts that are not quoted and would take most of the time: the
    levels' own curves, the slopes of small units, and large pairs of categories."""
    if _is_light(model.terms, rows):
        return list(model.terms)
    terms = [model.terms[0]]
    for term in model.terms[1:]:
        of_tasks = max(term.index) < len(model.shape)
        has_slopes = rows >= ROWS_PER_UNIT * len(term.units)
        is_quoted = of_tasks or len(term.index) == 1 or len(term.units) <= FEW_EFFECTS
        if is_quoted and (kept := term.columns <= len(model.basis.lines) * has_slopes).any():
            terms.append(Term(term.index, term.columns[kept], term.variances[kept]))
    return terms


def _prepared(model: Additive, data: Dataset, seed: int, within: Filter | None) -> tuple[Additive, Rows]:
    if within is not None:  # a filter expects the rows as they are, and has taken out their levels
        return model, Rows(data, model.basis, within)
    data = data.take(sample_rows(data, MOST_ROWS, seed)) if len(data) > MOST_ROWS else data
    rows = Rows.ordered(data, model.basis)
    terms = tuple(with_slopes(term, rows) for term in model.terms)
    if _is_light(terms, len(rows)):
        model = replace(model, terms=terms)
    model = with_means(model, rows)
    return model, Rows(rows.data, model.basis)


def _within_a_level(terms: tuple[Term, ...], mode: int) -> list[Term]:
    """Among the rows of one level of `mode`, terms that differ only in that mode are one."""
    merged: dict[tuple[int, ...], list[Term]] = {}
    for term in terms:
        merged.setdefault(tuple(key for key in term.index if key != mode), []).append(term)
    joined = []
    for index, parts in merged.items():
        columns, position = np.unique(np.concatenate([part.columns for part in parts]), return_inverse=True)
        joined.append(
            Term(
                index,
                columns,
                sum_by(position, np.concatenate([part.variances for part in parts]), len(columns)),
            )
        )
    return joined


def _refitted(model: Additive, rows: Rows, likelihood: Likelihood, seed: int) -> Additive:
    """The variances are learned anew, as they are beside lines that nothing shrinks."""
    fitting, data = Fitting(rows, likelihood, seed), rows.data
    fitting.spread, fitting.grouping = np.asarray(model.spread), grouping_of(rows)
    # Among one output's rows, groups that only tied a row's outputs together are single rows.
    is_grouped = data.groups is not None and len(rows.units((rows.group_key,))) < len(rows)
    others = [term for term in model.terms[1:] if is_grouped or term.index != (model.group_key,)]
    shared, fixed = _unshrunk(model, model.terms[0], rows, likelihood)
    fitting.use([shared, *others], fixed)
    fitting.run(MAX_ROUNDS // 4)
    if likelihood.link_name != "identity":
        fitting.integrates, fitting.reml.updates = True, 0
        fitting.run(MAX_ROUNDS // 3)
    fitted = fitting.model(ROUGH / 1000, with_errors=True)
    fitted = replace(fitted, group_key=model.group_key, covariance=_with_correlations(fitted), limits=None)
    if rows.within is not None:  # the rows have lost their levels
        return fitted
    fitted = replace(fitted, standings=standings(data, fitting.scores, likelihood.link_name == "log"))
    elasticities = _elasticities(fitted, data, seed) if likelihood.link_name == "log" else None
    return replace(fitted, elasticities=elasticities, directions=model.directions)


def _unshrunk(model: Additive, shared: Term, rows: Rows, likelihood: Likelihood) -> tuple[Term, Ints]:
    """The shared term with vague priors on what is quoted, and the places of those."""
    basis, data = model.basis, rows.data
    means = [columns for _, columns in basis.blocks_of(LevelMeans)]
    found = [np.intersect1d(columns, shared.columns) for _, columns in basis.blocks_of(Products)]
    vague = np.concatenate([1 + np.arange(len(basis.lines)), *means, *found])
    if len(data) < ROWS_PER_EFFECT * len(vague):  # the lines keep the prior that was learned
        return shared, vague[:0]
    # A feature's indicators sum to a constant, so without a prior one of them must go.
    features = data.schema.features if data.schema else ()
    firsts = [each.columns[0] for each in features if each.kind == "indicators" and len(each.columns) > 1]
    columns = np.setdiff1d(
        np.union1d(shared.columns, vague), 1 + np.flatnonzero(np.isin(basis.lines, firsts))
    )
    variances = np.zeros(basis.curve_starts[-1])
    variances[shared.columns] = shared.variances
    variance = (data.y.var() if likelihood.link_name == "identity" else 1.0) / model.noise
    variances[vague] = VAGUE * np.maximum(variances[vague], max(variance, 1.0))
    return Term((), columns, variances[columns]), np.flatnonzero(np.isin(columns, vague))


def standings(data: Dataset, scores: Floats, multiplies: bool) -> tuple[Floats, ...]:
    """Each level's whole effect, with what its features bring, but without the levels that it met."""
    left, counts = scores - scores.mean(), [np.maximum(each, 1) for each in data.level_rows()]
    found = [np.zeros(size) for size in data.shape]
    for _ in range(SWEEPS):
        for mode in np.argsort(data.shape, kind="stable"):
            # The mean of logarithms would rank a shop by the few days on which it sold nothing.
            values = np.expm1(left) if multiplies else left
            step = np.bincount(data.tasks[:, mode], values, data.shape[mode]) / counts[mode]
            step = np.log1p(step.clip(1e-15 - 1)) if multiplies else step
            found[mode] += step
            left = left - step[data.tasks[:, mode]]
    found = [each - each[codes].mean() for each, codes in zip(found, data.tasks.T, strict=True)]
    whole = [each.copy() for each in found]
    for outer, inner in permutations(range(len(found)), 2):  # a pupil has the school's effect too
        pairs = distinct_rows(data.tasks[:, [inner, outer]])[0]
        if len(pairs) == len(np.unique(pairs[:, 0])):
            whole[inner][pairs[:, 0]] += found[outer][pairs[:, 1]]
    return tuple(whole)


def _elasticities(model: Additive, data: Dataset, seed: int) -> Floats:
    """(k, 3) the columns of positive numbers, their mean elasticities, and the standard errors of those."""
    features = [each for each in data.schema.features if each.kind == "number"] if data.schema else []
    features = [each for each in features if _is_a_size(data.x[:, each.columns[0]], each)]
    data, found = replace(data.take(sample_rows(data, ELASTICITY_ROWS, seed)), groups=None), []
    # As for any overall effect, the error is that for all levels like these, and not just for these.
    shared = replace(model, terms=tuple(each for each in model.terms if each not in model.task_terms[1:]))
    for feature in features[:MOST_ELASTICITIES]:
        sides, zero = [], -feature.centre / feature.scale
        for factor in 1 / 1.05, 1.05:
            x = data.x.copy()
            x[:, feature.columns] = zero + factor * (x[:, feature.columns] - zero)
            sides.append(replace(data, x=x, unchanged=data.x))
        change, doubts = (
            (each(sides[1]) - each(sides[0])).mean(axis=0) / np.log(1.05**2)
            for each in (model.predict, shared.doubts)
        )
        found.append((feature.columns[0], change, np.linalg.norm(doubts)))
    return np.array(found).reshape(-1, 3)


def _is_a_size(encoded: Floats, feature: Feature) -> bool:
    """Whether a number is positive and can rise by a tenth, which a grade from 1 to 5 cannot."""
    values = encoded * feature.scale + feature.centre
    is_grade = values.max() < 10 and np.allclose(values, values.round())
    return bool(values.min() > 1e-9 * feature.scale) and not is_grade


def _with_correlations(model: Additive) -> Floats:
    """The shared effects' covariance, allowing for levels whose intercepts and slopes go together.

    The prior has them independent. That does no harm to either, but does to an intercept far from the mean.
    """
    assert model.covariance is not None
    covariance = model.covariance.copy()
    for term in model.terms[1:]:
        if len(term.index) == 1 and (count := len(term.units)) > 1:
            _, own, shared = np.intersect1d(term.columns, model.terms[0].columns, return_indices=True)
            products = term.effects[:-1, own].T @ term.effects[:-1, own] / count**2
            covariance[np.ix_(shared, shared)] += products - np.diag(np.diag(products))
    return covariance
