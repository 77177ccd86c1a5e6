"""Squared loss plus trace norms of the weight tensor's unfoldings, by ADMM.

Each norm has a copy B_n of the tensor and a scaled multiplier U_n. The iteration runs on Z_n = B_n + U_n
alone: shrinking Z_n's singular values gives B_n, and the rest is U_n. Both start in single precision. W and
the duality gap are always computed in double, so rounding in Z_n cannot make the gap too small.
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
# Single precision serves down to this step, as a share of W. The limit on iterations ends any stall above it.
SINGLE_STEP, SINGLE_ITERATIONS = 2e-5, 50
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

    beta, stacked, ranks = _start(norms, warm)
    points, copies = stacked
    residuals, anderson = np.empty_like(points), Anderson(points, ANDERSON_DEPTH)
    reflection = np.repeat([-1.0, 2.0], count) / (1 if latent else count)  # the sum or mean of 2·B_n − Z_n
    sharp = sharp and not latent
    forecast, trend = GapForecast(sharp), []
    fit_tasks, next_rebalance, easy, moved = None, 4, True, math.inf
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
        centre = reflection.astype(stacked.dtype) @ stacked.reshape(2 * count, -1)
        centre = centre.reshape(norms.shape).astype(float, copy=False)
        step = Step(norms, fit_tasks, shift, centre, norms.fitted(fit_tasks, centre))
        if stacked.dtype == np.float32 and not _single_suffices(step.weights, iteration, moved):
            points, copies = stacked = stacked.astype(float)
            residuals, anderson = np.empty_like(points), Anderson(points, ANDERSON_DEPTH)
        # What each copy should equal: W itself, or its own term of the latent sum.
        if latent:
            terms: Any = (2 * copies - points).astype(float, copy=False)
            terms += (step.weights - terms.sum(axis=0)) / count
            np.subtract(terms, copies, out=residuals)
        else:
            terms = [step.weights] * count
            np.subtract(step.weights.astype(copies.dtype, copy=False), copies, out=residuals)
        moved = float(np.vdot(residuals, residuals))
        squared_step = beta * moved
        trend.append(squared_step**forecast.power)

        unrest = squared_step / (abs(step.residual_dot_y) or energy)
        if forecast.is_due(iteration, unrest, tol) or iteration == max_iter:
            best = truncated(norms, step.candidate(terms), ranks) if sharp else step.candidate(terms)
            history.record(best.objective)
            splits: Any = (
                [step.gradient] * count if latent else beta * np.subtract(points, copies, dtype=float)
            )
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


def _single_suffices(weights: Floats, iteration: int, moved: float) -> bool:
    """Whether single precision can hold the weights' squares, and show a step whose square is `moved`."""
    size = float(np.vdot(weights, weights))
    return 1e-20 < size < 1e20 and moved > SINGLE_STEP**2 * size and iteration <= SINGLE_ITERATIONS


def _start(norms: Norms, warm: State | None) -> tuple[float, Floats, Sequence[int]]:
    """The first β, Z stacked on B, and the ranks of B."""
    stats, count = norms.stats, len(norms.axes)
    if warm is not None and warm.axes == norms.axes and warm.copies.shape[1:] == norms.shape:
        multipliers = warm.subgradients * norms.penalties.reshape(-1, *[1] * len(norms.shape))
        if warm.copies.any():
            beta = EASY_BALANCE * _size_ratio(multipliers, warm.copies)
            stacked = np.array([warm.copies + multipliers / beta, warm.copies], warm.copies.dtype)
            return beta, stacked, warm.ranks
    # Guess the sizes of both: every singular value of a multiplier is near its penalty, and w ≈ Xᵀy / (XᵀX).
    multiplier_size = math.sqrt(np.mean(norms.penalties**2 * norms.sides) / 2)
    weight_size = math.sqrt(stats.energy.sum() * math.prod(norms.shape) / stats.traces.sum())
    stacked = np.zeros((2, count, *norms.shape), np.float32)
    return EASY_BALANCE * multiplier_size / weight_size, stacked, [0] * count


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
