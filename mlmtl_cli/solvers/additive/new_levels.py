"""Extend an additive model: the posterior of new levels and their units, with all else held as it is."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.predictors.additive import Additive, Term
from mlmtl_cli.solvers.additive.equations import Equations
from mlmtl_cli.solvers.additive.fit import MARGIN
from mlmtl_cli.solvers.additive.rows import Rows
from mlmtl_cli.solvers.additive.working import working_rows

ROUNDS = 12  # of reweighting, and of taking the interaction to be linear in the new levels' rows


class _WithSlopes(Rows):
    """Has further columns after those of the Basis: the scores' slopes in a new level's row of factors."""

    slopes: Floats

    def columns(self, wanted: Ints) -> Floats:
        first = self.basis.curve_starts[-1]
        further = self.slopes[:, wanted[wanted >= first] - first]
        return np.ascontiguousarray(np.hstack([super().columns(wanted[wanted < first]), further]), np.float32)


def extend_additive(old: Additive, data: Dataset, likelihood: Likelihood) -> Additive:
    """Rows of known tasks are ignored, and the new rows' groups leave no intercept behind."""
    basis = old.basis.with_units_of(data.take((data.tasks - old.shape).max(axis=1) >= 0))
    start = replace(old, basis=basis, shape=data.shape, limits=None, added_limits=())
    if old.interaction:  # new levels start as UNSEEN, which is each table's last row
        tables = zip(old.interaction.tucker.levels, data.shape, strict=True)
        start = _with_levels(
            start, [table.take(np.arange(size + 1), 0, mode="clip") for table, size in tables]
        )
    data = data.take((data.tasks - old.shape).max(axis=1) >= 0)
    growing = np.flatnonzero((data.tasks >= old.shape).any(axis=0)).tolist()
    extended, rows = start, _WithSlopes(data, basis)
    is_linear = likelihood.quadratic and (len(growing) == 1 or not old.interaction)
    for _ in range(min(len(data), 1) * (1 if is_linear else ROUNDS)):
        extended = _learn(start, extended, rows, likelihood, old.shape, growing)
    limits = old.added_limits
    if old.limits and len(data):
        scores = np.append(extended.predict(data)[:, None] + [-MARGIN, MARGIN], old.limits)
        limits += ((old.shape, float(scores.min()), float(scores.max())),)
    return replace(extended, limits=old.limits, added_limits=limits)


def _learn(
    start: Additive,
    latest: Additive,
    rows: _WithSlopes,
    likelihood: Likelihood,
    known: tuple[int, ...],
    growing: list[int],
) -> Additive:
    data = rows.data
    scores = latest.predict(data)
    targets, weights = working_rows(data, scores, likelihood)
    held = replace(start, interaction=latest.interaction).predict(data)
    learned = [at for at, term in enumerate(start.terms) if set(term.index) & set(growing)]
    groups = [term for term in start.terms if term.index == (start.group_key,) and data.groups is not None]
    terms = [Term((), np.zeros(1, dtype=int), np.ones(1)), *(start.terms[at] for at in learned), *groups]

    rows.slopes, roots = np.empty((len(data), 0)), {}
    for mode in growing if start.interaction and latest.interaction else ():
        assert start.interaction and latest.interaction
        roots[mode] = np.linalg.cholesky(start.interaction.covariances[mode] / start.noise)
        slopes = _slopes(latest, data, mode)
        moved = latest.interaction.tucker.levels[mode] - start.interaction.tucker.levels[mode]
        held -= np.einsum("nk,nk->n", slopes, moved[data.tasks[:, mode]])
        columns = start.basis.curve_starts[-1] + rows.slopes.shape[1] + np.arange(slopes.shape[1])
        terms.append(Term((mode,), columns, np.ones(len(columns))))
        rows.slopes = np.hstack([rows.slopes, slopes @ roots[mode]])

    equations = Equations(rows, terms)
    equations.weights, equations.free = weights, np.zeros(equations.starts[-1])
    is_new = [_is_new(term, units.codes, known) for term, units in zip(terms, equations.units, strict=True)]
    for at, term in enumerate(terms):
        equations.of_term(equations.free, at)[is_new[at] | (term.index == (start.group_key,))] = 1.0
    effects, residuals = equations.zeros(1), (targets - held)[None]
    enough = 1e-14 * weights @ residuals[0] ** 2
    equations.solve(residuals, effects, lambda steps, excess, _: steps >= 300 or excess[0] <= enough)

    def new_units(at: int) -> tuple[Ints, Floats]:
        return equations.units[at].codes[is_new[at]], equations.of_term(effects[0], at)[is_new[at]]

    extended = list(start.terms)
    for at, number in enumerate(learned, 1):
        term, (units, values) = start.terms[number], new_units(at)
        counts = np.bincount(equations.units[at].of_row + 1, minlength=len(is_new[at]) + 1)[1:][is_new[at]]
        extended[number] = replace(
            term,
            units=np.vstack([term.units, units]),
            effects=np.vstack([term.effects[:-1], term.effects[-1] + values, term.effects[-1:]]),
            rows=None if term.rows is None else np.append(term.rows, counts),
            errors=None
            if term.errors is None
            else np.vstack([term.errors, _errors(equations, at, start)[is_new[at]]]),
        )
    start = replace(start, terms=tuple(extended))
    if not start.interaction:
        return start
    levels = [table.copy() for table in start.interaction.tucker.levels]
    for at, (mode, root) in enumerate(roots.items(), len(terms) - len(roots)):
        units, values = new_units(at)
        levels[mode][units[:, 0]] += values @ root.T
    return _with_levels(start, levels)


def _errors(equations: Equations, term: int, model: Additive) -> Floats:
    return np.sqrt(model.noise * equations.block_variances(term))


def _is_new(term: Term, codes: Ints, known: tuple[int, ...]) -> Mask:
    sizes = [known[key] if key < len(known) else np.inf for key in term.index]
    return np.sum(codes >= np.array(sizes), axis=1) > 0


def _slopes(model: Additive, data: Dataset, mode: int) -> Floats:
    """(n, k) of the scores in each entry of their level's row."""
    assert model.interaction
    levels = list(model.interaction.whole(model.basis).levels)
    columns, slopes = model.basis.columns(data.x, model.interaction.columns), []
    for unit in np.eye(levels[mode].shape[1]):
        levels[mode] = np.tile(unit, (len(levels[mode]), 1))
        weights = replace(model.interaction.tucker, levels=tuple(levels)).coefficients(data.tasks)[0]
        slopes.append(np.einsum("nd,nd->n", columns, weights))
    return np.column_stack(slopes)


def _with_levels(model: Additive, levels: list[Floats]) -> Additive:
    assert model.interaction
    tucker = replace(model.interaction.tucker, levels=tuple(levels))
    return replace(model, interaction=replace(model.interaction, tucker=tucker))
