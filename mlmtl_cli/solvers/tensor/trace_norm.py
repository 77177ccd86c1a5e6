"""Squared loss plus trace norms of the weight tensor's unfoldings, by ADMM.

Each norm has a copy B_n of the tensor and a scaled multiplier U_n. The iteration runs on Z_n = B_n + U_n
alone: shrinking Z_n's singular values gives B_n, and the rest is U_n.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.predictors.tensors import DenseTensor
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, History, Stop, WarmState
from mlmtl_cli.solvers.tensor.anderson import Anderson
from mlmtl_cli.solvers.tensor.duality import GapForecast, Step, scaled_dual, sharp_dual, truncated
from mlmtl_cli.solvers.tensor.norms import Norms
from mlmtl_cli.solvers.tensor.ridge import proximal

RELAXATION = 1.8
# β is kept near a multiple of |multipliers| / |copies|. Easy problems like a larger one than hard ones do.
EASY_BALANCE, HARD_BALANCE = 4.0, 1.5
# A problem is easy for these iterations, and then while each span leaves this share of the gap.
EASY_ITERATIONS, EASY_SPAN, EASY_SHARE = 12, 5, 0.2
# A new β costs a factorisation, and what the acceleration has learned, so smaller changes are not made.
SLACK = 1.5
ANDERSON_DEPTH = 5
ROUNDING = 1e-13  # of yᵀy, from which the objective is found by subtraction


@dataclass(frozen=True, eq=False)
class State(WarmState):
    copies: Floats  # (N, p₁, …, p_M, d)
    subgradients: Floats  # likewise: the multipliers over their penalties, of spectral norm ≤ 1
    axes: tuple[int, ...]
    ranks: Sequence[int]  # of the copies


def vanishing_penalty(problem: Problem, mode_weights: Sequence[float], latent: bool = False) -> float:
    """A γ at and above which `fit_trace_norm` with penalties γ·mode_weights returns zero."""
    return Norms(problem, mode_weights, latent).vanishing_multiple()


def fit_trace_norm(
    problem: Problem,
    penalties: Sequence[float],
    *,
    latent: bool = False,
    tol: float = 1e-5,
    max_iter: int = 5000,
    warm: State | None = None,
    traced: bool = False,
    sharp: bool = False,
) -> Fit:
    """Minimise F(W) + Σₙ penalties[n]·|W₍ₙ₎|*, with the feature mode first in `penalties`.

    If `latent`, W is a sum of tensors and each bears one of the norms. A norm whose penalty is 0 is left out.
    The fit stops when the duality gap is at most `tol` times the objective. Unless it is `traced`, its
    history has only the iterations at which that gap was computed. A `sharp` gap closes in fewer iterations,
    but gives no `dual_scale`; the latent norm has none.
    """
    history = History()
    stats, norms = problem.stats, Norms(problem, penalties, latent)
    count, energy = len(norms.axes), float(stats.energy.sum())
    if norms.vanishes():
        zero = DenseTensor.of(np.zeros(norms.shape), stats.tasks, (0,) * len(norms.shape))
        return Fit(zero, Stop.DUALITY_GAP, 0, energy, 0.0, dual_scale=1.0)

    stacked, residuals = np.empty((2, count, *norms.shape)), np.empty((count, *norms.shape))
    points, copies = stacked
    beta, ranks = _start(norms, warm, points, copies)
    reflection = np.repeat([-1.0, 2.0], count) / (1 if latent else count)  # the sum or mean of 2·B_n − Z_n
    anderson = Anderson(points.size, ANDERSON_DEPTH)
    sharp = sharp and not latent
    forecast, trend = GapForecast(sharp), []
    fit_tasks, next_rebalance, easy = None, 4, True
    for iteration in range(1, max_iter + 1):
        if iteration == next_rebalance:
            next_rebalance *= 2
            balance = EASY_BALANCE if easy and not latent else HARD_BALANCE
            multipliers = np.subtract(points, copies, out=residuals)
            balanced = beta * balance * _size_ratio(multipliers, copies)
            if not 1 / SLACK < balanced / beta < SLACK:
                multipliers *= beta / balanced
                np.add(copies, multipliers, out=points)
                beta, fit_tasks, anderson.count = balanced, None, 0
        shift = beta / (2 * count) if latent else beta * count / 2
        fit_tasks = fit_tasks or proximal(problem, shift)
        centre = (reflection @ stacked.reshape(2 * count, -1)).reshape(norms.shape)
        step = Step(norms, fit_tasks, shift, centre, norms.fitted(fit_tasks, centre))
        # What each copy should equal: W itself, or its own term of the latent sum.
        if latent:
            residuals = copies - points + (step.weights - centre) / count
        else:
            np.subtract(step.weights, copies, out=residuals)
        squared_step = beta * float(np.vdot(residuals, residuals))
        trend.append(squared_step**forecast.power)

        unrest = squared_step / (abs(step.residual_dot_y) or energy)
        terms = copies + residuals if latent else [step.weights] * count
        if forecast.is_due(iteration, unrest, tol) or iteration == max_iter:
            best = truncated(norms, step.candidate(terms), ranks) if sharp else step.candidate(terms)
            history.record(best.objective)
            splits: Any = [step.gradient] * count if latent else beta * (points - copies)
            dual, dual_scale = (sharp_dual(step, splits, ranks), None) if sharp else scaled_dual(step, splits)
            gap = max(best.objective - dual - ROUNDING * energy, 0.0) / best.objective
            if gap <= tol or iteration == max_iter:
                break
            forecast.learn(iteration, gap)
        elif traced:
            history.record_later(step.objective_later(terms), points.size if latent else centre.size)
        if easy and iteration >= EASY_ITERATIONS and trend[-1] > trend[-1 - EASY_SPAN] * EASY_SHARE:
            easy, next_rebalance = False, iteration + 1
        anderson.advance(points, residuals, RELAXATION)
        ranks = norms.shrink(points, beta, out=copies)

    subgradients = (points - copies) * (beta / norms.penalties).reshape(-1, *[1] * len(norms.shape))
    return Fit(
        DenseTensor.of(best.weights, stats.tasks, _mode_ranks(norms, ranks)),
        Stop.DUALITY_GAP if gap <= tol else Stop.MAX_ITER,
        iteration,
        best.objective,
        gap,
        State(copies.copy(), subgradients, norms.axes, ranks),
        best.penalty_term,
        dual_scale,
        history,
    )


def _start(norms: Norms, warm: State | None, points: Floats, copies: Floats) -> tuple[float, Sequence[int]]:
    """Write the first Z and B, and return the first β and the ranks of B."""
    stats = norms.stats
    if warm is not None and warm.axes == norms.axes and warm.copies.shape[1:] == norms.shape:
        multipliers = warm.subgradients * norms.penalties.reshape(-1, *[1] * len(norms.shape))
        if warm.copies.any():
            beta = EASY_BALANCE * _size_ratio(multipliers, warm.copies)
            points[...], copies[...] = warm.copies + multipliers / beta, warm.copies
            return beta, warm.ranks
    points[...] = copies[...] = 0.0
    # Guess the sizes of both: every singular value of a multiplier is near its penalty, and w ≈ Xᵀy / (XᵀX).
    multiplier_size = math.sqrt(np.mean(norms.penalties**2 * norms.sides) / 2)
    weight_size = math.sqrt(stats.energy.sum() * math.prod(norms.shape) / stats.traces.sum())
    return EASY_BALANCE * multiplier_size / weight_size, [0] * len(norms.axes)


def _size_ratio(multipliers: Floats, copies: Floats) -> float:
    above, below = float(np.vdot(multipliers, multipliers)), float(np.vdot(copies, copies))
    return math.sqrt(above / below) if above and below else 1.0


def _mode_ranks(norms: Norms, ranks: Sequence[int]) -> tuple[int, ...]:
    """Feature mode first. A mode without a norm has full rank, or in a latent sum no term."""
    if len(norms.shape) == 2:
        return ranks[0], ranks[0]
    by_axis = dict(zip(norms.axes, ranks, strict=True))
    found = [by_axis.get(axis, 0 if norms.latent else size) for axis, size in enumerate(norms.shape)]
    return found[-1], *found[:-1]
