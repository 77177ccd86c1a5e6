"""An additive model refitted for its effects and their standard errors, as a classical mixed model has them.

A predictor gains by shrinking its shared lines and by letting an interaction take over levels' effects. An
estimate that is to be quoted must do neither, and each target or class needs errors of its own.
"""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.keys import sample_rows
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.predictors.additive import Additive, Term
from mlmtl_cli.solvers.additive.fit import MAX_ROUNDS, Fitting
from mlmtl_cli.solvers.additive.rows import Filter, Rows, in_content_order

MOST_ROWS = 1_000_000  # of a longer table, a sample explains
VAGUE = 25.0  # the prior variance of a shared line: in the target's variances, or on the scale of a link
ROWS_PER_LINE = 5  # with fewer, the lines keep the prior that was learned


def explaining_models(
    model: Additive, data: Dataset, likelihood: Likelihood, seed: int, within: Filter | None = None
) -> tuple[Additive, ...]:
    """One for each output of `data`, with the terms and variances of `model`, which has no interaction."""
    schema = data.schema
    if schema is None or (len(schema.targets) == 1 and not schema.classes):
        return (_refitted(model, list(model.terms), data, likelihood, seed, within),)
    terms, mode = _within_a_level(model.terms, len(data.shape) - 1), data.tasks[:, -1]
    return tuple(
        _refitted(model, terms, data.take(mode == output), likelihood, seed, within)
        if (mode == output).any()
        else model
        for output in range(data.shape[-1])
    )


def _within_a_level(terms: tuple[Term, ...], mode: int) -> list[Term]:
    """Among the rows of one level of `mode`, terms that differ only in that mode are one."""
    merged: dict[tuple[int, ...], list[Term]] = {}
    for term in terms:
        merged.setdefault(tuple(key for key in term.index if key != mode), []).append(term)
    joined = []
    for index, parts in merged.items():
        columns, position = np.unique(np.concatenate([part.columns for part in parts]), return_inverse=True)
        joined.append(
            Term(index, columns, np.bincount(position, np.concatenate([part.variances for part in parts])))
        )
    return joined


def _refitted(
    model: Additive,
    terms: list[Term],
    data: Dataset,
    likelihood: Likelihood,
    seed: int,
    within: Filter | None,
) -> Additive:
    if within is None:  # a filter expects the rows as they are
        data = data.take(sample_rows(data, MOST_ROWS, seed)) if len(data) > MOST_ROWS else data
        data = data.take(in_content_order(data, model.basis))
    shared, lines = terms[0], model.basis.lines
    if len(data) >= ROWS_PER_LINE * len(lines):
        vague = VAGUE * (data.y.var() if likelihood.link_name == "identity" else 1.0) / model.noise
        is_line = (shared.columns > 0) & (shared.columns <= len(lines))
        variances = np.where(is_line, np.maximum(shared.variances, vague), shared.variances)
        # A feature's indicators sum to a constant, so without a prior one of them must go.
        features = data.schema.features if data.schema else ()
        firsts = [each.columns[0] for each in features if each.kind == "indicators" and len(each.columns) > 1]
        kept = ~np.isin(shared.columns, 1 + np.flatnonzero(np.isin(lines, firsts)))
        shared = Term((), shared.columns[kept], variances[kept])
    fitting = Fitting(Rows(data, model.basis, within), likelihood, seed)
    fitting.spread = model.spread
    fitting.use(
        [shared, *(term for term in terms[1:] if data.groups is not None or term.index != (model.group_key,))]
    )
    fitting.run(MAX_ROUNDS // 4)
    return replace(fitting.model(with_errors=True), group_key=model.group_key)
