"""An additive model refitted for its effects and their standard errors, as a classical mixed model has them.

A predictor gains by shrinking its shared lines and by letting an interaction take over levels' effects. An
estimate that is to be quoted must do neither, and each target or class needs errors of its own.
"""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.keys import sample_rows
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.predictors.additive import Additive, Term
from mlmtl_cli.solvers.additive.fit import MAX_ROUNDS, ROUGH, Fitting
from mlmtl_cli.solvers.additive.rows import Filter, Rows, in_content_order
from mlmtl_cli.solvers.additive.structure import grouping_of
from mlmtl_cli.solvers.additive.variances import Grouping

MOST_ROWS = 200_000  # of a longer table, a sample explains
LIGHT_CELLS, ROWS_PER_UNIT = 1.5e5, 8
VAGUE = 25.0  # the prior variance of a shared line: in the target's variances, or on the scale of a link
ROWS_PER_LINE = 5  # with fewer, the lines keep the prior that was learned


def explaining_models(
    model: Additive, data: Dataset, likelihood: Likelihood, seed: int, within: Filter | None = None
) -> tuple[Additive, ...]:
    """One for each output of `data`, with the terms and variances of `model`, which has no interaction."""
    schema = data.schema
    if schema is None or (len(schema.targets) == 1 and not schema.classes):
        rows, terms = _rows(model, data, seed, within), _lighter(model, len(data))
        if len(terms) < len(model.terms) or any(a is not b for a, b in zip(terms, model.terms, strict=True)):
            fitting = _fitted(model, terms, rows, likelihood, seed, grouping_of(rows))
            model = replace(model, noise=fitting.reml.noise, terms=fitting.model(ROUGH).terms)
        return (_refitted(model, rows, likelihood, seed),)
    terms, models = _within_a_level(model.terms, len(data.shape) - 1), []
    for output in range(data.shape[-1]):
        rows = _rows(model, data.take(data.tasks[:, -1] == output), seed, within)
        # Outputs differ in how much their levels differ, so each learns its variances anew.
        fitting = _fitted(model, terms, rows, likelihood, seed, grouping_of(rows))
        own = replace(model, noise=fitting.reml.noise, terms=tuple(fitting.model().terms))
        models.append(_refitted(own, rows, likelihood, seed))
    return tuple(models)


def _lighter(model: Additive, rows: int) -> list[Term]:
    """The terms of a large model, without parts that are not quoted and would take most of the time: the
    levels' own curves, the slopes of small units, and what features do together."""
    if rows * sum(len(term.columns) for term in model.terms[1:]) <= LIGHT_CELLS:
        return list(model.terms)
    terms = [model.terms[0]]
    for term in model.terms[1:]:
        of_tasks = max(term.index) < len(model.shape)
        has_slopes = of_tasks and rows >= ROWS_PER_UNIT * len(term.units)
        if (kept := term.columns <= len(model.basis.lines) * has_slopes).any() and (
            of_tasks or len(term.index) == 1
        ):
            terms.append(Term(term.index, term.columns[kept], term.variances[kept]))
    return terms


def _rows(model: Additive, data: Dataset, seed: int, within: Filter | None) -> Rows:
    if within is None:  # a filter expects the rows as they are
        data = data.take(sample_rows(data, MOST_ROWS, seed)) if len(data) > MOST_ROWS else data
        data = data.take(in_content_order(data, model.basis))
    return Rows(data, model.basis, within)


def _fitted(
    model: Additive,
    terms: list[Term],
    rows: Rows,
    likelihood: Likelihood,
    seed: int,
    grouping: Grouping | None = None,
) -> Fitting:
    """With a `grouping`, the variances are learned."""
    fitting, groups = Fitting(rows, likelihood, seed), rows.data.groups
    fitting.spread, fitting.grouping = np.asarray(model.spread), grouping
    # Among one output's rows, groups that only tied a row's outputs together are single rows.
    is_grouped = groups is not None and len(rows.units((rows.group_key,))) < len(rows)
    fitting.use([term for term in terms if is_grouped or term.index != (model.group_key,)])
    fitting.run(MAX_ROUNDS // 4)
    return fitting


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
    shared, lines, data = model.terms[0], model.basis.lines, rows.data
    if len(data) >= ROWS_PER_LINE * len(lines):
        vague = VAGUE * (data.y.var() if likelihood.link_name == "identity" else 1.0) / model.noise
        is_line = (shared.columns > 0) & (shared.columns <= len(lines))
        variances = np.where(is_line, np.maximum(shared.variances, vague), shared.variances)
        # A feature's indicators sum to a constant, so without a prior one of them must go.
        features = data.schema.features if data.schema else ()
        firsts = [each.columns[0] for each in features if each.kind == "indicators" and len(each.columns) > 1]
        kept = ~np.isin(shared.columns, 1 + np.flatnonzero(np.isin(lines, firsts)))
        shared = Term((), shared.columns[kept], variances[kept])
    fitted = _fitted(model, [shared, *model.terms[1:]], rows, likelihood, seed).model(
        ROUGH / 1000, with_errors=True
    )
    return replace(fitted, group_key=model.group_key, covariance=_with_correlations(fitted))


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
