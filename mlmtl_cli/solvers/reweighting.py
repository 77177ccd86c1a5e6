"""Any smooth loss, as a sequence of weighted least-squares problems for a squared-loss solver."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.core.stats import TaskStats, reduce_rows
from mlmtl_cli.solvers.result import Fit, Stop

MAX_ROUNDS = 300
SquaredSolver = Callable[[TaskStats, Any, float], Fit]  # (statistics, warm state, tolerance)


def fit_reweighted(
    data: Dataset,
    loss: Likelihood,
    solve: SquaredSolver,
    *,
    offset: float,
    tol: float,
    warm: Fit | None,
) -> Fit:
    """Minimise Σ loss(y, offset + x·w) plus the solver's penalty. The predictor does not include `offset`.

    Each round fits a parabola to every row's loss. Its curvature is Newton's while that lowers the objective,
    and otherwise moves towards the bound under which the objective cannot rise.
    """
    y, row_weights = data.y, data.row_weights
    state, scores = None, np.full(len(y), offset)
    if warm is not None:
        state, scores = warm.state, warm.predictor.predict(data)
    best, objective, progress, caution = None, math.inf, 1.0, 1.0 if warm is None else 0.25
    strictness = 1.0
    for round_number in range(1, MAX_ROUNDS + 1):
        descent = loss.descent(y, scores)
        curvature = loss.curvature(y, scores)
        curvature += caution * (loss.bound(y, scores) - curvature)
        working = scores + descent / curvature
        stats = reduce_rows(data.x, working - offset, data.tasks, data.shape, row_weights * curvature / 2)
        # The parabolas' sum differs from the loss by a constant, which must not loosen the tolerance.
        surrogate = float(row_weights @ (descent**2 / curvature)) / 2 + (best.penalty_term if best else 0.0)
        share = min(1.0, objective / surrogate) if surrogate else 1.0
        fit = solve(stats, state, share * max(tol / 3, min(progress, 1e-1) / 10) / strictness)
        new_scores = fit.predictor.predict(data) + offset
        value = float(row_weights @ loss.value(y, new_scores)) + fit.penalty_term
        if value > objective * (1 + tol) and caution < 1:
            caution = min(1.0, 4 * caution + 0.1)
            continue
        if fit.dual_scale is None:
            progress, gap = abs(objective - value) / (value or 1.0), None
        else:
            duals = fit.dual_scale * curvature * (working - new_scores)
            duals *= loss.feasible_share(y, duals)
            bound = float(row_weights @ (loss.dual(y, duals) - offset * duals)) - _conjugate(
                fit, duals @ (row_weights * (new_scores - offset))
            )
            gap = max(value - bound, 0.0) / (value or 1.0)
            if gap > 0.9 * progress:  # the inner solver stops too soon for this gap to close
                strictness = min(3 * strictness, 1e3)
            progress = gap
        best = replace(fit, stop=Stop.MAX_ITER, iterations=round_number, objective=value, gap=gap)
        state, scores, objective, caution = fit.state, new_scores, value, caution / 4
        if progress <= tol:
            return replace(best, stop=Stop.STATIONARY if gap is None else Stop.DUALITY_GAP)
    assert best is not None
    return best


def _conjugate(fit: Fit, correlation: float) -> float:
    """The penalty's conjugate at the dual point: zero for a norm, and a parabola for ridge."""
    if fit.stop is not Stop.EXACT or not fit.penalty_term:
        return 0.0
    return float(np.square(correlation)) / (4 * fit.penalty_term)
