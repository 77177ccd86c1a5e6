"""The interaction as one more part of the sum: where it starts, and its turn in each round."""

import math

import numpy as np
from scipy import sparse

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, find_rows
from mlmtl_cli.core.blocks import GramBlock
from mlmtl_cli.core.stats import TaskStats
from mlmtl_cli.predictors.additive import LowRank
from mlmtl_cli.predictors.tensors import Tucker
from mlmtl_cli.solvers.additive import kernels
from mlmtl_cli.solvers.additive.equations import STALE, Equations
from mlmtl_cli.solvers.additive.interaction import Curvature, Interaction
from mlmtl_cli.solvers.additive.variances import Reml
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.tensor.tucker import fit_tucker, usable_ranks

MAX_RANK = 8
MAX_CORE = 256  # entries
SWEEP_BUDGET = 3e7  # multiplications
GRAM_CELLS = 3e7  # tasks × columns²
SWEEPS = 3  # in each round
START_PENALTY = 0.3
ALIGNED = 1.1
FEW_TASKS, FEW_CELLS = 1000, 3e5  # with these a pattern is hard to see, and cheap to fit


def choose_columns(equations: Equations) -> Ints:
    """The constant, and the lines in which tasks differ most, as far as memory allows."""
    rows = equations.rows
    differences = np.zeros(1 + len(rows.basis.lines))
    for number, term in enumerate(equations.terms[1:], 1):
        if max(term.index) < rows.modes:
            lines = term.columns < len(differences)
            differences[term.columns[lines]] += equations.variances[equations.slots(number)][lines]
    differences += 1e-30 * (2 * np.count_nonzero(differences[1:]) >= len(differences) - 1)  # most, so all
    differences[0] = np.inf
    count = min(np.count_nonzero(differences), math.isqrt(int(GRAM_CELLS) // len(rows.data.task_index[0])))
    return np.sort(np.argsort(-differences, kind="stable")[: max(count, 1)])


def largest_ranks(tasks: Ints, d: int) -> tuple[int, ...] | None:
    """The ranks from which pruning starts, features first; None if there is nothing to interact."""
    sizes = d, *(len(np.unique(codes)) for codes in tasks.T)
    if sum(size > 1 for size in sizes) < 2 or math.prod(sizes[1:]) * d <= max(sizes) or len(tasks) < 3:
        return None
    for rank in range(MAX_RANK, 0, -1):
        ranks = usable_ranks(sizes, [rank] * len(sizes))
        entries = math.prod(ranks)
        if entries <= MAX_CORE and len(tasks) * (entries / max(ranks[1:])) ** 2 <= SWEEP_BUDGET:
            break
    return ranks


def shows_low_rank(reml: Reml, seed: int) -> bool:
    """Whether the tasks' residuals line up along some mode more than they do with their signs shuffled."""
    equations, rng = reml.equations, np.random.default_rng(seed)
    columns, tasks = choose_columns(equations), equations.rows.units(tuple(range(equations.rows.modes)))
    if not largest_ranks(tasks.codes, len(columns)):
        return False
    curves = sum(
        np.count_nonzero(term.columns > len(equations.rows.basis.lines)) for term in equations.terms[1:]
    )
    if len(tasks) <= FEW_TASKS and curves * len(equations.rows) <= FEW_CELLS:
        return True
    z = equations.rows.columns(columns)
    weighted = (reml.residuals[:1] * equations.weights).astype(np.float32)
    values, vectors = np.linalg.eigh(z.T.astype(float) @ z)
    moments = kernels.moments(z, tasks.of_row, weighted, len(tasks))[0] @ (
        vectors / np.sqrt(values + 1e-3 * values[-1])
    )
    sizes = np.linalg.norm(moments, axis=1, keepdims=True)
    moments /= np.maximum(sizes / (2 * np.median(sizes) + 1e-300), 1.0)  # no single task is a pattern
    for mode, levels in enumerate(tasks.codes.T):
        others = distinct_rows(np.delete(tasks.codes, mode, axis=1))[1]
        places = (
            np.repeat(levels, len(columns)),
            (others[:, None] * len(columns) + np.arange(len(columns))).ravel(),
        )
        if min(len(np.unique(each)) for each in places) > 1:
            real, shuffled = (
                _largest_singular_value(sparse.csr_array(((moments * signs).ravel(), places)), rng)
                for signs in (1.0, rng.choice([-1.0, 1.0], moments.shape))
            )
            if real > ALIGNED * shuffled:
                return True
    return False


def _largest_singular_value(matrix: sparse.csr_array, rng: np.random.Generator) -> float:
    """Roughly, by a few steps of the power method."""
    vectors = rng.standard_normal((matrix.shape[0], 3))
    for _ in range(10):
        vectors = np.linalg.qr(matrix @ (matrix.T @ vectors))[0]
    return float(np.linalg.norm(matrix.T @ vectors, 2))


class LowRankPart:
    def __init__(self, equations: Equations, columns: Ints) -> None:
        self.equations, self.columns = equations, columns
        self.z = equations.rows.columns(columns)
        self.tasks = equations.rows.units(tuple(range(equations.rows.modes)))
        self.interaction: Interaction
        self._borrowed_noise: float | None = None
        self._curvature: tuple[Floats, Curvature] | None = None
        # The tasks' own effects are integrated out; otherwise they would hold on to what they share.
        self._own = next(
            (
                number
                for number, (term, units) in enumerate(zip(equations.terms, equations.units, strict=True))
                if number and max(term.index) < equations.rows.modes and len(units) == len(self.tasks)
            ),
            None,
        )

    def start_at(self, tucker: Tucker, noise: float | None = None) -> None:
        """With a `noise`, `tucker` has seen other rows. The terms then have their first turn without it, or
        they would keep what it knows of those."""
        self._borrowed_noise = noise
        self.interaction = Interaction(tucker, self.tasks.codes)

    def start_from_terms(self, reml: Reml, ranks: tuple[int, ...]) -> None:
        """A least-squares fit of what the tasks' terms and the residuals hold."""
        equations, rows = self.equations, self.equations.rows
        # It takes a group's rows for independent, and so would never hand back what levels explain of them.
        grouped = any(term.index == (rows.group_key,) for term in equations.terms)
        given = [
            np.isin(term.columns, self.columns)
            & (number == self._own if grouped else max(term.index, default=0) < rows.modes)
            for number, term in enumerate(equations.terms)
        ]
        y = reml.residuals[0] + equations.scores(reml.effects[:1] * np.concatenate(given)[equations.slot])[0]
        if abs(mean := np.average(y, weights=equations.weights)) > y.std():  # then it is no part of a pattern
            y -= mean
        energy = np.bincount(self.tasks.of_row, equations.weights * y**2)
        block = GramBlock(self._grams(), self._moments(y))
        stats = TaskStats(self.tasks.codes, rows.data.shape, np.bincount(self.tasks.of_row), energy, (block,))
        size = max(energy.sum() / equations.weights.sum(), 1e-12)
        penalty = START_PENALTY * equations.weights.mean() * size ** (1 - 1 / (len(ranks) + 1))
        tucker = fit_tucker(Problem(stats), penalty, ranks, tol=1e-2, max_iter=8).predictor
        assert isinstance(tucker, Tucker)
        self.start_at(tucker)

    @property
    def uncertainty(self) -> float:
        return self.interaction.uncertainty * self.interaction.alive

    def scores(self) -> Floats:
        scores = np.zeros((1, len(self.z)), dtype=np.float32)
        if self.interaction.alive and self._borrowed_noise is None:
            weights = self.interaction.weights()[None].astype(np.float32)
            kernels.add_scores(self.z, self.tasks.of_row, weights, scores)
        return scores[0]

    def update(self, reml: Reml) -> None:
        """`reml` has just been solved for what this part leaves."""
        interaction, (variance, deviations) = self.interaction, self._own_effects(reml)
        curvature = self._fresh_curvature(variance)
        current, gradient = (
            interaction.weights() * (self._borrowed_noise is None),
            self._moments(reml.residuals[0]),
        )
        apply = curvature.block.apply
        moment = gradient + apply(current + deviations - curvature.variance * gradient)
        constant, noise = reml.objective + np.vdot(current, 2 * moment - apply(current)), reml.noise
        noise, self._borrowed_noise = self._borrowed_noise or noise, None
        for _ in range(SWEEPS):
            if interaction.alive:
                loss = interaction.sweep(curvature, moment, noise)
                noise = reml.noise_for(constant + loss + interaction.uncertainty)

    def result(self, shape: tuple[int, ...]) -> LowRank | None:
        if not self.interaction.alive:
            return None
        covariances = tuple(self.interaction.prior(mode)[1] for mode in range(len(shape)))
        return LowRank(self.columns, self.interaction.tucker(shape), covariances)

    def _own_effects(self, reml: Reml) -> tuple[Floats, Floats]:
        """The variances (d,) and the values (T, d) of the tasks' own effects."""
        equations = self.equations
        variance, deviations = np.zeros(len(self.columns)), np.zeros((len(self.tasks), len(self.columns)))
        if self._own is not None:
            term = equations.terms[self._own]
            _, here, there = np.intersect1d(self.columns, term.columns, True, True)
            unit = find_rows(equations.units[self._own].codes, self.tasks.codes[:, term.index])
            variance[here] = equations.variances[equations.slots(self._own)][there]
            deviations[:, here] = equations.of_term(reml.effects[0], self._own)[unit][:, there]
        return variance, deviations

    def _fresh_curvature(self, variance: Floats) -> Curvature:
        if self._curvature is not None:
            weights, old = self._curvature
            steady = (np.maximum(variance, old.variance) <= STALE * np.minimum(variance, old.variance)).all()
            if steady and np.array_equal(weights, self.equations.weights):
                return old
        self._curvature = self.equations.weights, Curvature(self._grams(), variance)
        return self._curvature[1]

    def _grams(self) -> Floats:
        return kernels.unit_grams(self.z, self.tasks.of_row, self.equations.weights, len(self.tasks))

    def _moments(self, values: Floats) -> Floats:
        weighted = (values * self.equations.weights)[None].astype(np.float32)
        return kernels.moments(self.z, self.tasks.of_row, weighted, len(self.tasks))[0].astype(float)
