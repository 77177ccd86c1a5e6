"""The interaction as one more part of the sum: where it starts, and its turn in each round."""

import math

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, find_rows
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.tensor import row_products
from mlmtl_cli.predictors.additive import LowRank
from mlmtl_cli.predictors.tensors import Tucker
from mlmtl_cli.solvers.additive import kernels
from mlmtl_cli.solvers.additive.design import Design
from mlmtl_cli.solvers.additive.equations import STALE, Equations
from mlmtl_cli.solvers.additive.interaction import Curvature, Interaction
from mlmtl_cli.solvers.additive.spectra import leading, unfolding
from mlmtl_cli.solvers.additive.structure import kernel_columns
from mlmtl_cli.solvers.additive.variances import Reml
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.tensor.tucker import fit_tucker, has_gaps, natural_penalty, usable_ranks

MAX_RANK = 8
MAX_CORE = 256  # entries
SWEEP_BUDGET = 3e7  # multiplications
GRAM_CELLS = 3e7  # tasks × columns²
SWEEPS = 3  # the most in each round
FIRST_SWEEPS, TRUSTING = 4, 0.5  # these take the noise to be smaller, so that no component goes too soon
ALIGNED = 1.04  # times the leading singular value under shuffled signs
SPARSE_GRID = 0.45  # the share of tasks with rows, below which leading directions end in poor minima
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


def largest_ranks(data: Dataset, d: int) -> tuple[int, ...] | None:
    """The ranks from which pruning starts, features first; None if there is nothing to interact."""
    tasks = data.observed
    feature_rank = (
        MAX_RANK if len(data) >= 2 * len(tasks) else 2
    )  # single rows tell little of a task's slopes
    sizes = d, *(len(np.unique(codes)) for codes in tasks.T)
    if sum(size > 1 for size in sizes) < 2 or math.prod(sizes[1:]) * d <= max(sizes) or len(tasks) < 3:
        return None
    for rank in range(MAX_RANK, 0, -1):
        ranks = usable_ranks(sizes, [min(rank, feature_rank), *[rank] * tasks.shape[1]])
        entries = math.prod(ranks)
        if entries <= MAX_CORE and len(tasks) * (entries / max(ranks[1:])) ** 2 <= SWEEP_BUDGET:
            break
    return ranks


def shows_low_rank(reml: Reml, seed: int) -> bool:
    """Whether the tasks' residuals line up along some mode more than they do with their signs shuffled."""
    equations, rng = reml.equations, np.random.default_rng(seed)
    columns, tasks = choose_columns(equations), equations.rows.units(tuple(range(equations.rows.modes)))
    if not largest_ranks(equations.rows.data, len(columns)):
        return False
    curves = sum(
        np.count_nonzero(term.columns > len(equations.rows.basis.lines)) for term in equations.terms[1:]
    )
    if len(tasks) <= FEW_TASKS and curves * len(equations.rows) <= FEW_CELLS:
        return True
    z = equations.rows.columns(columns)
    values, vectors = np.linalg.eigh(z.T.astype(float) @ z)
    moments = Design([z], [tasks]).moments(reml.residuals[:1] * equations.weights).reshape(len(tasks), -1)
    moments = moments @ (vectors / np.sqrt(values + 1e-3 * values[-1]))
    sizes = np.linalg.norm(moments, axis=1, keepdims=True)
    moments /= np.maximum(sizes / (2 * np.median(sizes) + 1e-300), 1.0)  # no single task is a pattern
    shuffled = moments * rng.choice([-1.0, 1.0], moments.shape)
    for mode, size in enumerate(equations.rows.data.shape):
        real, other = (unfolding(tasks.codes, each, mode, size) for each in (moments, shuffled))
        if min(real.shape) > 1 and leading(real, 1, rng)[0][0] > ALIGNED * leading(other, 1, rng)[0][0]:
            return True
    return False


def _leading_directions(
    curvature: Curvature, moment: Floats, tasks: Ints, shape: tuple[int, ...], ranks: tuple[int, ...]
) -> Tucker:
    """Of the weights that each task would have alone."""
    width, rng = moment.shape[1], np.random.default_rng(0)
    ridge = np.eye(width) * curvature.block.traces().mean() / width / 2
    alone = np.linalg.solve(curvature.block.gram + ridge, moment[:, :, None])[:, :, 0]
    levels = [
        leading(unfolding(tasks, alone, mode, size), rank, rng)[1]
        for mode, (size, rank) in enumerate(zip(shape, ranks[1:], strict=True))
    ]
    features = np.linalg.eigh(alone.T @ alone)[1][:, -ranks[0] :]
    products = row_products(
        [factor[codes] for factor, codes in zip(levels, tasks.T, strict=True)], len(tasks)
    )
    core = np.linalg.lstsq(products.T @ products, products.T @ alone @ features, rcond=1e-6)[0]
    return Tucker(core.reshape(*ranks[1:], -1), tuple(levels), features)


class LowRankPart:
    def __init__(self, equations: Equations, columns: Ints) -> None:
        self.equations, self.columns = equations, columns
        self.z = equations.rows.columns(columns)
        self.tasks = equations.rows.units(tuple(range(equations.rows.modes)))
        self._design = Design([self.z], [self.tasks])
        self.interaction: Interaction
        self._noise: float | None = None
        self._waits = False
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
        they would keep what it knows of those. That turn fits badly, so the ranks and the noise are held."""
        self._noise, self._waits = noise, noise is not None
        self.interaction = Interaction(
            tucker, self.tasks.codes, self.equations.rows.basis.kernels, noise is None
        )

    def start_from_terms(self, reml: Reml, ranks: tuple[int, ...]) -> None:
        """A close fit of what the tasks' terms and the residuals hold."""
        equations, rows = self.equations, self.equations.rows
        # It takes a group's rows for independent, and so would never hand back what levels explain of them.
        grouped = any(term.index == (rows.group_key,) for term in equations.terms)
        crossed = np.append(self.columns, kernel_columns(rows.basis))
        given = [
            np.isin(term.columns, crossed if number else self.columns)
            & (number == self._own if grouped else max(term.index, default=0) < rows.modes)
            for number, term in enumerate(equations.terms)
        ]
        y = reml.residuals[0] + equations.scores(reml.effects[:1] * np.concatenate(given)[equations.slot])[0]
        if abs(mean := np.average(y, weights=equations.weights)) > y.std():  # then it is no part of a pattern
            y -= mean
        curvature, moment, tasks = (
            Curvature(self._grams(), np.zeros(len(self.columns))),
            self._moments(y),
            self.tasks.codes,
        )
        if has_gaps(rows.data, SPARSE_GRID) and len(tasks) <= min(FEW_TASKS, len(rows) / 2):
            problem = Problem(Dataset(self.z, y, rows.data.tasks, rows.data.shape, equations.weights))
            start = fit_tucker(
                problem, natural_penalty(problem.stats, ranks), ranks, tol=1e-3, max_iter=60, thorough=False
            ).predictor
            assert isinstance(start, Tucker)
        else:
            start = _leading_directions(curvature, moment, tasks, rows.data.shape, ranks)
        self.start_at(start)
        for _ in range(FIRST_SWEEPS):
            if self.interaction.alive:
                self.interaction.sweep(curvature, moment, reml.noise * TRUSTING)

    @property
    def uncertainty(self) -> float:
        return self.interaction.uncertainty * self.interaction.alive

    def scores(self) -> Floats:
        if self._waits or not self.interaction.alive:
            return np.zeros(len(self.z))
        return self._design.scores(self.interaction.weights().reshape(1, -1))[0]

    def update(self, reml: Reml) -> None:
        """`reml` has just been solved for what this part leaves."""
        interaction, (variance, deviations) = self.interaction, self._own_effects(reml)
        curvature = self._fresh_curvature(variance)
        current, gradient = (
            interaction.weights() * (not self._waits),
            self._moments(reml.residuals[0]),
        )
        apply = curvature.block.apply
        moment = gradient + apply(current + deviations - curvature.variance * gradient)
        loss, noise = float(np.vdot(current, apply(current) - 2 * moment)), reml.noise
        constant, self._waits = reml.objective - loss, False
        for _ in range(SWEEPS):
            before, loss = loss, interaction.sweep(curvature, moment, self._noise or noise)
            noise = reml.noise_for(constant + loss + interaction.uncertainty)
            if not interaction.alive or abs(loss - before) < noise:  # which no row would notice
                break

    def result(self, shape: tuple[int, ...]) -> LowRank | None:
        return self.interaction.result(self.columns, shape) if self.interaction.alive else None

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
        return self._design.moments(values[None] * self.equations.weights).reshape(len(self.tasks), -1)
