"""Refit the tasks' terms to a table too long to hold its columns, through a few equivalent rows a task."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Likelihood, Squared
from mlmtl_cli.core.threads import overlapped
from mlmtl_cli.predictors.additive import Additive, LowRank, Term
from mlmtl_cli.solvers.additive import kernels
from mlmtl_cli.solvers.additive.fit import MARGIN, refit_additive, refit_rows
from mlmtl_cli.solvers.additive.rows import Rows
from mlmtl_cli.solvers.additive.working import working_rows

MOST_CELLS = 1e8  # rows × columns that are held at once
PIECE_ROWS = 2**17
REWEIGHTINGS = 3


class _GivenRows(Rows):
    def __init__(self, data: Dataset, model: Additive, wanted: Ints) -> None:
        super().__init__(data, model.basis)
        self._computed = wanted, data.x.astype(np.float32)


def refit_at_any_length(model: Additive, data: Dataset, likelihood: Likelihood) -> Additive:
    """If the table is long, `model` must come from a sample of it, which settles all that no task has."""
    own: list[Term | LowRank] = [*model.task_terms[1:], *filter(None, [model.interaction])]
    model = replace(model, basis=model.basis.with_units_of(data))
    wanted = np.unique(np.concatenate([[0], *(part.columns for part in own)]))
    is_short = len(data) * sum(len(term.columns) for term in model.terms) <= MOST_CELLS
    if is_short or len(data) < 2 * len(data.observed) * (len(wanted) + 1):
        return refit_additive(model, data, likelihood)
    if model.limits:  # all rows reach farther than a sample
        model = replace(model, limits=(model.limits[0] - 3 * MARGIN, model.limits[1] + 3 * MARGIN))
    for _ in range(1 if likelihood.quadratic else REWEIGHTINGS):
        model = _refitted(model, data, likelihood, wanted)
    return model


def _refitted(model: Additive, data: Dataset, likelihood: Likelihood, wanted: Ints) -> Additive:
    shared, (tasks, task) = model.terms[0], data.task_index
    free = np.isin(shared.columns, wanted)
    first = replace(
        shared,
        columns=shared.columns[free],
        variances=shared.variances[free],
        effects=shared.effects[:, free],
    )
    learned = replace(model, terms=(first, *model.task_terms[1:]), limits=None)

    def grams(start: int) -> tuple[Ints, Floats]:
        piece = data.take(slice(start, start + PIECE_ROWS))
        targets, weights = working_rows(piece, scores := model.predict(piece), likelihood)
        joint = np.column_stack(
            [model.basis.columns(piece.x, wanted, data=piece), targets - scores + learned.predict(piece)]
        )
        present, unit = np.unique(task[start : start + PIECE_ROWS], return_inverse=True)
        return present, kernels.unit_grams(
            joint.astype(np.float32), unit.astype(np.int32), weights, len(present)
        )

    size = len(wanted) + 1
    total = np.zeros((len(tasks), size, size))
    for present, part in overlapped(grams, range(0, len(data), PIECE_ROWS)):
        total[present] += part
    diagonal = np.einsum("tii->ti", total)
    diagonal += 1e-7 * diagonal + 1e-30  # columns may be collinear within a task
    rows = np.linalg.cholesky(total).mT.reshape(-1, size)
    equivalent = Dataset(rows[:, :-1], rows[:, -1], np.repeat(tasks, size, axis=0), data.shape)
    fitted = refit_rows(learned, _GivenRows(equivalent, model, wanted), Squared(), model.noise)

    effects = shared.effects.copy()
    effects[:, free] = fitted.terms[0].effects
    updated: dict[tuple[int, ...], Term] = {(): replace(shared, effects=effects)}
    for term in fitted.terms[1:]:
        term.effects[-1, 0] = likelihood.typical_score(term.effects[:-1, 0]) * (term.columns[0] == 0)
        updated[term.index] = replace(term, rows=None)
    return replace(
        model,
        terms=tuple(updated.get(term.index, term) for term in model.terms),
        interaction=fitted.interaction,
    )
