"""The solver of Lu et al. (2017): in each pass, one full-batch AdaGrad step on each block of parameters."""

import numpy as np
from scipy import sparse

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.likelihoods import Logistic
from mlmtl_cli.solvers.machines.descent import objective_value
from mlmtl_cli.solvers.machines.design import Block, design_of
from mlmtl_cli.solvers.machines.model import Machine, ProductTerm, group_norms
from mlmtl_cli.solvers.machines.start import Objective, start
from mlmtl_cli.solvers.multiview.distinct_rows import one_hot
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop

STEP = 0.1
FLOOR = 1e-6  # keeps the divisors positive


@np.errstate(over="ignore", invalid="ignore")  # reported as divergence
def fit_adagrad(
    problem: Problem, objective: Objective, *, seed: int = 0, tol: float = 1e-6, max_iter: int = 200
) -> Fit:
    """Stop when a pass changes the objective by less than the share `tol`. A pass may raise it."""
    design, rng = problem.once(design_of, objective.condenses), np.random.default_rng(seed)
    machine = start(design, objective, rng)
    if objective.form != "anchored":
        _published_start(machine, rng)
    weights = objective.row_weights(design)
    steps = _Steps(machine, weights, objective.logistic)
    value, stop, passes = np.inf, Stop.MAX_ITER, 0
    while passes < max_iter and stop is Stop.MAX_ITER:
        before, passes = value, passes + 1
        value = objective_value(machine, objective, weights, steps.run())
        if abs(before - value) <= tol * value:
            stop = Stop.STATIONARY
    return Fit(machine.predictor(), stop, passes, value)


def _published_start(machine: Machine, rng: np.random.Generator) -> None:
    """Standard normal values, and unit length for each component of a view."""
    for term in *machine.factors, *machine.constants, *machine.specific:
        if not term.fixed:
            term.values[:] = rng.standard_normal(term.values.shape)
    for _, factor, constant in zip(machine.design.views, machine.factors, machine.constants, strict=False):
        lengths = np.sqrt(factor.squares() + constant.squares())[:, None]
        factor.values /= lengths
        constant.values /= np.maximum(lengths, FLOOR)


class _Steps:
    def __init__(self, machine: Machine, weights: Floats, logistic: bool) -> None:
        self.machine, self.weights, self.logistic = machine, weights, logistic
        self.parts = list(zip(machine.design.blocks, machine.factors, machine.constants, strict=True))
        used = {block for block, _ in machine.linear} | set(machine.design.blocks)
        self.matrices = {block: block.matrix() for block in used}
        self.totals = {block: sparse.csr_array(one_hot(block.index, block.height).T) for block in used}
        self.squares = {term: np.zeros_like(term.values) for term in machine.terms}
        self.projections = [self._project(block, term) + b.values.T for block, term, b in self.parts]
        self.linear = self._linear_scores()

    def run(self) -> Floats:
        """Make one pass, and return the training scores."""
        after = [np.ones_like(self.projections[0])]
        for projection in self.projections[:0:-1]:
            after.append(after[-1] * projection)
        before = after[0]
        for v, (block, factor, constant) in enumerate(self.parts):
            slopes = before * after.pop()
            slopes *= self._derivative(self.linear + np.einsum("nr,nr->n", slopes, self.projections[v]))[
                :, None
            ]
            totals = self.totals[block] @ slopes
            self._step(factor, (self.matrices[block].T @ totals).T)
            self._step(constant, totals.sum(axis=0)[:, None])
            self.projections[v] = self._project(block, factor) + constant.values.T
            before = before * self.projections[v]
        products = before.sum(axis=1)
        derivative = self._derivative(self.linear + products)
        self._step(self.machine.offset, np.full((1, 1), derivative.sum()))
        for block, term in self.machine.linear:
            gradient = self.matrices[block].T @ (self.totals[block] @ derivative)
            if self.machine.is_grouped(term):
                norms = np.repeat(group_norms(block, term.values[0]), np.diff(block.groups))
                self._step(term, gradient[None], 1 / (norms + FLOOR))
            else:
                self._step(term, gradient[None])
        self.linear = self._linear_scores()
        return self.linear + products

    def _step(self, term: ProductTerm, gradient: Floats, penalty_slope: Floats | float = 2.0) -> None:
        if not term.fixed:
            gradient = gradient + penalty_slope * term.strength[:, None] * (
                term.values - term.centre[:, None]
            )
            self.squares[term] += gradient**2
            term.values -= STEP * gradient / (np.sqrt(self.squares[term]) + FLOOR)

    def _derivative(self, scores: Floats) -> Floats:
        y = self.machine.design.y
        return -self.weights * (Logistic().descent(y, scores) if self.logistic else 2 * (y - scores))

    def _project(self, block: Block, term: ProductTerm) -> Floats:
        return (self.matrices[block] @ term.values.T).take(block.index, axis=0)

    def _linear_scores(self) -> Floats:
        offset = self.machine.offset.values[0]
        return sum((self._project(block, term)[:, 0] for block, term in self.machine.linear), offset)
