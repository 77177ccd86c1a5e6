"""Coordinate descent: the objective never rises."""

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.likelihoods import Logistic
from mlmtl_cli.solvers.machines.design import design_of
from mlmtl_cli.solvers.machines.model import Machine, diverged
from mlmtl_cli.solvers.machines.start import Objective, start
from mlmtl_cli.solvers.machines.sweep import Sweep
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, History, Stop

MIN_CAUTION = 0.05  # the least share of the logistic loss's safe curvature that a pass assumes
WARM_UP, EASE = 3, 10.0  # passes, and the divisor of the highest-order machine's penalty during them
WINDOW = 3  # passes over which progress is judged
LOGISTIC_FLOOR = 0.1  # nats a row. Separable classes let the objective fall by a steady share, to no use


@np.errstate(over="ignore", invalid="ignore")  # reported as divergence
def fit_descent(
    problem: Problem, objective: Objective, *, seed: int = 0, tol: float = 3e-3, max_iter: int = 200
) -> Fit:
    """Minimise `objective` until passes lower it by less than the share `tol` each."""
    history = History()
    machine = start(problem.once(design_of, objective.condenses), objective, np.random.default_rng(seed))
    descent, warm_up = Descent(machine, objective), 0
    if objective.form in ("published", "highest"):
        warm_up = min(WARM_UP, max_iter - 1)
        descent.warm_up(warm_up)
    values, stop = [descent.value], Stop.MAX_ITER
    floor = LOGISTIC_FLOOR * descent.weights.sum() * objective.logistic
    while warm_up + len(values) <= max_iter and stop is Stop.MAX_ITER:
        descent.step()
        values.append(descent.value)
        history.record(descent.value)
        if len(values) > WINDOW and values[-1 - WINDOW] - values[-1] <= WINDOW * tol * max(values[-1], floor):
            stop = Stop.STATIONARY
    del descent  # its projections make room for the predictor
    return Fit(machine.predictor(), stop, warm_up + len(values) - 1, values[-1], history=tuple(history))


class Descent:
    def __init__(self, machine: Machine, objective: Objective) -> None:
        self.machine, self.objective, self.sweep = machine, objective, Sweep(machine)
        self.weights, self.caution = objective.row_weights(machine.design), 1.0
        self.balanced = objective.form in ("published", "highest") and objective.penalty > 0
        self.value = self._evaluate()

    def step(self) -> None:
        """One pass."""
        machine, sweep, y, loss = self.machine, self.sweep, self.machine.design.y, Logistic()
        saved = [term.values.copy() for term in machine.terms] if self.caution < 1 else []
        if self.objective.logistic:
            # A parabola above the loss is safe, but far too curved for rows that are well classified.
            curvature = np.maximum(
                loss.curvature(y, sweep.scores), self.caution * loss.bound(y, sweep.scores)
            )
            sweep.run(self.weights * curvature / 2, loss.descent(y, sweep.scores) / curvature)
        else:
            sweep.run(self.weights, y - sweep.scores)
        if self.balanced:
            _balance(machine, sweep.projections)
        value = self._evaluate()
        if saved and value > self.value:  # too bold: take the pass back
            for term, values in zip(machine.terms, saved, strict=True):
                term.values[:] = values
            self.sweep, self.caution = Sweep(machine), min(8 * self.caution, 1.0)
        else:
            self.value = value
            self.caution = max(self.caution * 0.6, MIN_CAUTION) if self.objective.logistic else 1.0

    def warm_up(self, passes: int) -> None:
        """Let the components grow. Zero is a local minimum of each, into which the first passes would fall.

        The constants are held still or, where there are none, the penalty is eased.
        """
        highest = self.objective.form == "highest"
        terms = self.machine.factors if highest else self.machine.constants
        strengths, balanced = [term.strength for term in terms], self.balanced
        for term in terms:
            term.strength = term.strength / EASE if highest else np.full_like(term.strength, np.inf)
        self.value, self.balanced = self._evaluate(), False
        for _ in range(passes):
            self.step()
        for term, strength in zip(terms, strengths, strict=True):
            term.strength = strength
        self.value, self.balanced = self._evaluate(), balanced

    def _evaluate(self) -> float:
        return objective_value(self.machine, self.objective, self.weights, self.sweep.scores)


def objective_value(machine: Machine, objective: Objective, weights: Floats, scores: Floats) -> float:
    y = machine.design.y
    value = weights @ (Logistic().value(y, scores) if objective.logistic else (y - scores) ** 2)
    value += machine.penalty()
    if not np.isfinite(value):
        raise diverged()
    return float(value)


def _balance(machine: Machine, projections: list[Floats]) -> None:
    """Give a component's factors equal norms: the same product for the least penalty.

    Single coordinates make this move only over hundreds of passes.
    """
    pairs = list(zip(machine.factors, machine.constants, strict=True))
    norms = np.sqrt([factor.penalties() + constant.penalties() for factor, constant in pairs])
    logs = np.log(np.maximum(norms, 1e-100))
    # A vanishing component is set to zero before it reaches the subnormal numbers, which are slow.
    scales = np.exp(logs.mean(axis=0) - logs) * (logs.min(axis=0) > -50)
    for (factor, constant), projection, scale in zip(pairs, projections, scales, strict=True):
        for array in factor.values, constant.values, projection:
            array *= scale[:, None]
