"""Coordinate descent: the objective never rises."""

import numpy as np

from mlmtl_cli.arrays import Floats
from mlmtl_cli.dataset import Dataset
from mlmtl_cli.losses import Logistic
from mlmtl_cli.solvers.machines.design import design_of
from mlmtl_cli.solvers.machines.model import Machine, diverged
from mlmtl_cli.solvers.machines.start import K, Objective, resume, start
from mlmtl_cli.solvers.machines.sweep import Sweep
from mlmtl_cli.solvers.result import Fit, Stop

MIN_CAUTION = 0.05  # the least share of the logistic loss's safe curvature that a pass assumes


@np.errstate(over="ignore", invalid="ignore")  # reported below as divergence
def fit_descent(
    data: Dataset,
    objective: Objective,
    *,
    seed: int = 0,
    tol: float = 1e-4,
    max_iter: int = 500,
    warm: Machine | None = None,
) -> Fit:
    """Minimise `objective` until a pass lowers it by less than the share `tol`."""
    machine = start(design_of(data), objective, np.random.default_rng(seed))
    if warm is not None:
        resume(machine, warm)
    stop, passes, value = descend(machine, objective, tol, max_iter)
    return Fit(machine.predictor(), stop, passes, value, state=machine)


def descend(machine: Machine, objective: Objective, tol: float, max_iter: int) -> tuple[Stop, int, float]:
    sweep, y, loss = Sweep(machine), machine.design.y, Logistic()
    weights = objective.row_weights(machine.design)
    value, caution = objective_value(machine, objective, weights, sweep.scores), 1.0
    for passes in range(1, max_iter + 1):
        saved = [term.values.copy() for term in machine.terms] if caution < 1 else []
        if objective.logistic:
            # A parabola above the loss is safe, but far too curved for rows that are well classified.
            curvature = np.maximum(loss.curvature(y, sweep.scores), caution * loss.bound(y, sweep.scores))
            sweep.run(weights * curvature / 2, loss.descent(y, sweep.scores) / curvature)
        else:
            sweep.run(weights, y - sweep.scores)
        if objective.form in ("published", "highest") and objective.penalty:
            _balance(machine, sweep.projections)
        before, value = value, objective_value(machine, objective, weights, sweep.scores)
        if saved and value > before:  # too bold: take the pass back
            for term, values in zip(machine.terms, saved, strict=True):
                term.values[:] = values
            sweep, value, caution = Sweep(machine), before, min(8 * caution, 1.0)
        elif before - value <= tol * value and passes > 1:
            return Stop.STATIONARY, passes, value
        elif objective.logistic:
            caution = max(caution * 0.6, K.get("cmin", MIN_CAUTION))
    return Stop.MAX_ITER, max_iter, value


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
