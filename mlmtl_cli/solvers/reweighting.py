"""Any likelihood, as a sequence of weighted least-squares problems."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.solvers.result import Fit, History, Stop

MAX_ROUNDS = 300
ROUNDING = 4 * float(np.finfo(float).eps)
MAX_CAUTION = 1e4  # for a loss that no parabola bounds

# Lowers Σ weights·(targets − scores)² plus a penalty: (targets, weights, the last fit, a tolerance) → the
# new fit and its scores.
LeastSquares = Callable[[Floats, Floats, Fit | None, float], tuple[Fit, Floats]]


def fit_reweighted(
    data: Dataset,
    likelihood: Likelihood,
    solve: LeastSquares,
    *,
    offset: float,
    tol: float,
    warm: Fit | None,
) -> Fit:
    """Minimise Σ loss(y, offset + scores) plus the solver's penalty. Only `warm` predicts with the offset.

    Each round fits a parabola to every row's loss. Its curvature is Newton's while that lowers the objective,
    and otherwise moves towards the bound under which the objective cannot rise.
    """
    y, row_weights, history = data.y, data.row_weights, History()
    likelihood = likelihood.of_rates(data.exposure)
    last, scores = _start(data, likelihood, offset, warm)
    best, objective, progress, caution = None, math.inf, 1.0, 1.0 if last is None else 0.25
    settled = False
    centre, strictness, most_caution = scores, 1.0, 1.0 if likelihood.bounded else MAX_CAUTION
    for _ in range(MAX_ROUNDS):
        descent, curvature = likelihood.parabola(y, centre, min(caution, 1.0))
        curvature *= max(caution, 1.0)
        working = centre + descent / curvature
        # The parabolas' sum differs from the loss by a constant, which must not loosen the tolerance.
        surrogate = float(row_weights @ (descent**2 / curvature)) / 2 + (best.penalty_term if best else 0.0)
        share = min(1.0, objective / surrogate) if surrogate else 1.0
        inner_tol = share * max(tol / 3, min(progress, 1e-1) / 10) / strictness
        fit, change = solve(working - offset, row_weights * curvature / 2, last, inner_tol)
        value = _loss(data, likelihood, offset + change) + fit.penalty_term
        # A loss cannot be computed more closely than its terms are rounded, however small their sum is.
        rounding = ROUNDING * (value + float(row_weights @ (curvature * (1 + np.abs(centre)))))
        if value > objective * (1 + tol) + rounding and caution < most_caution:
            centre, caution = scores, min(most_caution, 4 * caution + 0.1)
            history.record(objective)
            continue
        if fit.dual_scale is None:
            progress, gap = abs(objective - value) / (value or 1.0), None
        else:
            duals = fit.dual_scale * curvature * (working - offset - change)
            duals *= likelihood.feasible_share(y, duals)
            bound = float(row_weights @ (likelihood.dual(y, duals) - offset * duals))
            gap = max(value - bound + _conjugate(fit, duals @ (row_weights * change)), 0.0) / (value or 1.0)
            if gap > 0.9 * progress:  # the inner solver stops too soon for this gap to close
                strictness = min(3 * strictness, 1e3)
            progress = gap
        history.record(value)
        last = best = replace(fit, objective=value, gap=gap)
        centre = scores = offset + change
        objective, caution = value, caution / 4
        if settled := progress <= tol + rounding / (value or 1.0):
            break
        if warm is None and len(history) == 1:  # a safe first step points the right way, but is short
            centre, caution = offset + _stretched(data, likelihood, offset, change, fit.penalty_term), 0.0
    assert best is not None
    stop = Stop.MAX_ITER if not settled else Stop.STATIONARY if best.gap is None else Stop.DUALITY_GAP
    return replace(best, stop=stop, iterations=len(history), history=tuple(history))


def _start(
    data: Dataset, likelihood: Likelihood, offset: float, warm: Fit | None
) -> tuple[Fit | None, Floats]:
    flat = np.full(len(data), offset)
    if warm is None:
        return None, flat
    scores = warm.predictor.predict(data)
    if likelihood.bounded or _loss(data, likelihood, scores) <= _loss(data, likelihood, flat):
        return warm, scores
    # From one wild score, as for a row that `warm` never saw, the way back would be long.
    return warm, np.clip(scores, offset - 1, offset + 1)


def _stretched(
    data: Dataset, likelihood: Likelihood, offset: float, change: Floats, penalty: float
) -> Floats:
    """`change`, with each task's part lengthened by Newton steps, as if the `penalty` grew in proportion."""
    task = data.task_index[1]
    for _ in range(2):
        descent, curvature = likelihood.parabola(data.y, offset + change, 0.0)
        weighted = data.row_weights * change
        slopes, bends = (
            np.bincount(task, weighted * descent),
            np.bincount(task, weighted * change * curvature),
        )
        if not bends.any():
            break
        slopes -= penalty * bends / bends.sum()
        prior = bends.mean() / 10  # a task with less to go by follows the others
        change = (
            change
            * np.clip(1 + (slopes + prior * slopes.sum() / bends.sum()) / (bends + prior), 0.5, 2.0)[task]
        )
    return change


def _loss(data: Dataset, likelihood: Likelihood, scores: Floats) -> float:
    return float(data.row_weights @ likelihood.value(data.y, scores))


def _conjugate(fit: Fit, correlation: Floats) -> float:
    """The penalty's conjugate at the dual point: zero for a norm, and a parabola for ridge."""
    if fit.stop is not Stop.EXACT or not fit.penalty_term:
        return 0.0
    return float(np.square(correlation)) / (4 * fit.penalty_term)
