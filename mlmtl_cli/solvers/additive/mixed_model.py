"""The equations of a linear mixed model with crossed terms, solved by preconditioned conjugate gradients.

A task's weights are a sum of one *unit* from each *term*: the shared vector, one deviation for each of its
levels, and its own. Variances are in units of the noise variance. Group intercepts are integrated out.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.blocks import Block, GramBlock
from mlmtl_cli.core.stats import TaskStats, merge, reduce_rows
from mlmtl_cli.solvers.additive.task_rows import TaskRows

Operator = Callable[[Floats], Floats]
STALE = 4.0  # a term's blocks are inverted afresh once a variance has moved by this factor


@dataclass(frozen=True, eq=False)
class Variances:
    terms: Floats  # (terms, d)
    group: float


def stale(variance: Floats, used: Floats) -> bool:
    return bool(np.abs(np.log(variance / used)).max() > np.log(STALE))


def term_codes(tasks: Ints) -> list[Ints]:
    """What each term is indexed by: nothing, each mode's level and, with several modes, the task."""
    own = [np.arange(len(tasks))] if tasks.shape[1] > 1 else []
    return [np.zeros(len(tasks), dtype=np.int64), *tasks.T, *own]


class MixedModel:
    """Effects are (units, K, d) arrays: K right-hand sides are solved together."""

    def __init__(self, rows: TaskRows) -> None:
        self.rows = rows
        indexed = [np.unique(codes, return_inverse=True) for codes in term_codes(rows.tasks)]
        self.codes = [codes for codes, _ in indexed]  # for each term, the code of each unit
        self.sizes = np.array([len(codes) for codes in self.codes])
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.term_of_unit = np.repeat(np.arange(len(self.sizes)), self.sizes)
        self.units = np.column_stack([position for _, position in indexed]) + self.starts  # (T, terms)
        pointers = np.arange(len(self.units) + 1) * len(self.sizes)
        self._incidence = sparse.csr_array((np.ones(self.units.size), self.units.ravel(), pointers))
        self._tasks_of_unit = self._incidence.T.tocsr()
        self.held = np.zeros(len(self.term_of_unit), dtype=bool)  # units that `solve` leaves as they start
        self._inverses: dict[int, tuple[Floats, list[tuple[Ints, Operator]]]] = {}

    @cached_property
    def task_stats(self) -> TaskStats:
        return self.stats_for(self.rows.y)

    def stats_for(self, targets: Floats) -> TaskStats:
        """The rows' statistics, with each task's position in `rows.tasks` for its only code."""
        rows = self.rows
        real = slice(None) if rows.real.all() else rows.real
        return reduce_rows(rows.x[real], targets[real], rows.owner[real, None], (len(rows.tasks),))

    @cached_property
    def _term_stats(self) -> list[TaskStats]:
        """For each term, the statistics of its units."""
        stats = self.task_stats
        recoded = [replace(stats, tasks=units[stats.tasks]) for units in self.units.T]
        return [
            part if size == len(self.units) else merge([part])
            for part, size in zip(recoded, self.sizes, strict=True)
        ]

    @cached_property
    def _shifts(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Moves (J, units) that change no prediction, and their transpose. Only the prior resists them, so
        the blocks alone would precondition them badly."""
        terms, count = len(self.sizes), len(self.term_of_unit)
        moves = [
            (self.term_of_unit == first) - 1.0 * (self.term_of_unit == second)
            for first, second in combinations(range(terms), 2)
        ]
        shifts = sparse.csr_array(np.reshape(moves, (-1, count)))
        if terms > 2:  # from a level to its tasks
            levels = slice(1, self.starts[-1])
            identity = sparse.eye_array(count, format="csr")
            to_tasks = self._tasks_of_unit[levels] @ identity[self.units[:, -1]]
            shifts = sparse.vstack([shifts, identity[levels] - to_tasks], format="csr")
        return shifts, shifts.T.tocsr()

    def weights(self, effects: Floats) -> Floats:
        """(units, K, d) → (T, K, d)."""
        return _product(self._incidence, effects)

    def scores(self, effects: Floats) -> Floats:
        return self.rows.scores(self.weights(effects))

    def group_effects(self, residuals: Floats, variance: float) -> Floats:
        """(N, K) → (G, K): the posterior means of the groups' intercepts."""
        shrinkage = variance / (1 + variance * self.rows.group_weights)
        return shrinkage[:, None] * (self.rows.membership @ residuals)

    def without_groups(self, residuals: Floats, variance: float) -> Floats:
        if not len(self.rows.groups):
            return residuals
        return residuals - self.rows.group_of_row @ self.group_effects(residuals, variance)

    def solve(
        self, targets: Floats, variances: Variances, start: Floats, done: Callable[[int, Floats], bool]
    ) -> Floats:
        """The posterior mean effects for targets (N, K).

        `done` sees the steps taken, and for each column about how far its objective is above the minimum.
        """
        precision = (1 / variances.terms)[self.term_of_unit, None, :]
        precondition = self._preconditioner(variances.terms, precision)

        def pull(residuals: Floats) -> Floats:
            moments = self.rows.moments(self.without_groups(residuals, variances.group))
            return _product(self._tasks_of_unit, moments)

        effects = start.copy()
        gradient = pull(targets - self.scores(effects)) - precision * effects
        direction = precondition(gradient)
        excess = _inner(gradient, direction)
        steps = 0
        while not done(steps, excess):
            image = pull(self.scores(direction))
            image += precision * direction
            length = (excess / np.maximum(_inner(direction, image), 1e-300))[:, None]
            effects += length * direction
            gradient -= length * image
            steepest = precondition(gradient)
            excess, before = _inner(gradient, steepest), excess
            direction *= (excess / np.maximum(before, 1e-300))[:, None]
            direction += steepest
            steps += 1
        return effects

    def _preconditioner(self, variances: Floats, precision: Floats) -> Operator:
        for term, (stats, variance) in enumerate(zip(self._term_stats, variances, strict=True)):
            if term not in self._inverses or stale(variance, self._inverses[term][0]):
                blocks = [(stats.tasks[span, 0], _inverse(block, variance)) for block, span in stats.spans()]
                self._inverses[term] = variance, blocks
        inverses = [pair for _, blocks in self._inverses.values() for pair in blocks]
        shifts, spread = self._shifts
        held = np.flatnonzero(self.held)
        freedom = (abs(shifts) @ self.held == 0)[:, None, None] / _product(abs(shifts), precision)

        def precondition(gradient: Floats) -> Floats:
            result = _product(spread, freedom * _product(shifts, gradient))
            for units, inverse in inverses:
                result[units] += inverse(gradient[units])
            result[held] = 0.0
            return result

        return precondition


def _inverse(block: Block, variance: Floats) -> Operator:
    """Multiplication of (units, K, d) by (XᵀX + diag(1/variance))⁻¹, in the block's smaller dimension."""
    if isinstance(block, GramBlock):
        inverse = np.linalg.inv(block.gram + np.diag(1 / variance))
        return lambda values: values @ inverse
    scaled = block.x * variance
    gain = np.linalg.inv(scaled @ block.x.mT + np.eye(block.x.shape[1])) @ scaled
    return lambda values: values * variance - (values @ scaled.mT) @ gain


def _product(matrix: sparse.csr_array, values: Floats) -> Floats:
    width = values.shape[1] * values.shape[2]
    return (matrix @ values.reshape(len(values), width)).reshape(matrix.shape[0], *values.shape[1:])


def _inner(first: Floats, second: Floats) -> Floats:
    return np.einsum("ukd,ukd->k", first, second)
