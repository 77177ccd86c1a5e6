"""Squared loss plus trace norms of the weight tensor's unfoldings, by ADMM.

Each norm has a copy B_n of the tensor and a scaled multiplier U_n. The iteration runs on Z_n = B_n + U_n
alone: shrinking Z_n's singular values gives B_n, and the rest is U_n.
"""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.predictors.tensors import DenseTensor
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, History, Stop, WarmState
from mlmtl_cli.solvers.tensor.anderson import Anderson
from mlmtl_cli.solvers.tensor.linalg import shrink_singular_values, singular_values, unfolding
from mlmtl_cli.solvers.tensor.ridge import proximal

RELAXATION = 1.8
# β is kept near a multiple of |multipliers| / |copies|. Easy problems like a larger one than hard ones do.
EASY_BALANCE, HARD_BALANCE = 4.0, 1.5
# A problem counts as easy for these iterations, and then for as long as each leaves this share of the gap.
EASY_ITERATIONS, EASY_SHARE = 12, 0.8
# A new β costs a factorisation, and what the acceleration has learned, so smaller changes are not made.
SLACK = 1.5
ANDERSON_DEPTH = 5


@dataclass(frozen=True, eq=False)
class State(WarmState):
    copies: Floats  # (N, p₁, …, p_M, d)
    subgradients: Floats  # likewise: the multipliers over their penalties, of spectral norm ≤ 1
    axes: tuple[int, ...]


class _Norms:
    """The norms in use, and the moves between observed tasks (T, d) and whole tensors."""

    def __init__(self, problem: Problem, penalties: Sequence[float], latent: bool) -> None:
        stats = problem.stats
        self.problem, self.stats, self.latent = problem, stats, latent
        self.shape = (*stats.shape, stats.n_features)
        by_axis = np.roll(np.asarray(penalties, dtype=float), -1)
        if len(by_axis) == 2:  # a matrix and its transpose have one trace norm
            by_axis = np.array([0.0, min(filter(None, by_axis)) if latent else by_axis.sum()])
        self.axes = tuple(np.flatnonzero(by_axis).tolist())
        self.penalties = by_axis[list(self.axes)]
        cells = np.ravel_multi_index(tuple(stats.tasks.T), stats.shape)
        self.cells = None if np.array_equal(cells, np.arange(math.prod(stats.shape))) else cells

    def observed(self, tensor: Floats) -> Floats:
        rows = tensor.reshape(-1, self.shape[-1])
        return rows if self.cells is None else rows[self.cells]

    def overwritten(self, tensor: Floats, observed: Floats) -> Floats:
        if self.cells is None:
            return observed.reshape(self.shape)
        tensor = tensor.copy()
        tensor.reshape(-1, self.shape[-1])[self.cells] = observed
        return tensor

    def singular_values(self, tensors: Sequence[Floats] | Floats) -> list[Floats]:
        """Of the unfolding that each norm takes, one tensor a norm."""
        return [
            singular_values(unfolding(tensor, axis)) for tensor, axis in zip(tensors, self.axes, strict=True)
        ]

    def vanishing_multiple(self) -> float:
        """A multiple of the penalties at and above which the optimum is zero."""
        ratios = self.problem.once(_gradient_norms, self.axes) / self.penalties
        return float(ratios.max() if self.latent or not ratios.all() else 1 / np.sum(1 / ratios))

    def shrink(self, points: Floats, beta: float, out: Floats) -> list[int]:
        return [
            shrink_singular_values(point, axis, penalty / beta, copy)
            for point, copy, axis, penalty in zip(points, out, self.axes, self.penalties, strict=True)
        ]


def _gradient_norms(problem: Problem, axes: tuple[int, ...]) -> Floats:
    """The spectral norms of the unfoldings of the loss's gradient at zero."""
    stats = problem.stats
    gradient = np.zeros((*stats.shape, stats.n_features))
    gradient[tuple(stats.tasks.T)] = 2 * stats.moment
    return np.array([singular_values(unfolding(gradient, axis))[-1] for axis in axes])


def vanishing_penalty(problem: Problem, mode_weights: Sequence[float], latent: bool = False) -> float:
    """A γ at and above which `fit_trace_norm` with penalties γ·mode_weights returns zero."""
    return _Norms(problem, mode_weights, latent).vanishing_multiple()


def fit_trace_norm(
    problem: Problem,
    penalties: Sequence[float],
    *,
    latent: bool = False,
    tol: float = 1e-5,
    max_iter: int = 5000,
    warm: State | None = None,
    traced: bool = False,
) -> Fit:
    """Minimise F(W) + Σₙ penalties[n]·|W₍ₙ₎|*, with the feature mode first in `penalties`.

    If `latent`, W is a sum of tensors and each bears one of the norms. A norm whose penalty is 0 is left out.
    The fit stops when the duality gap is at most `tol` times the objective. Unless it is `traced`, its
    history has only the iterations at which that gap was computed.
    """
    history = History()
    stats, norms = problem.stats, _Norms(problem, penalties, latent)
    count, energy = len(norms.axes), float(stats.energy.sum())
    if norms.vanishing_multiple() <= 1:
        zero = DenseTensor.of(np.zeros(norms.shape), stats.tasks, (0,) * len(norms.shape))
        return Fit(zero, Stop.DUALITY_GAP, 0, energy, 0.0, dual_scale=1.0)

    stacked, residuals = np.empty((2, count, *norms.shape)), np.empty((count, *norms.shape))
    points, copies = stacked
    beta, points[...] = _start(norms, warm)
    reflection = np.repeat([-1.0, 2.0], count) / (1 if latent else count)  # the sum or mean of 2·B_n − Z_n
    anderson = Anderson(points.size, ANDERSON_DEPTH)
    fit_tasks, next_check, next_rebalance, previous, easy = None, 1 if warm else 8, 4, None, True
    for iteration in range(1, max_iter + 1):
        ranks = norms.shrink(points, beta, out=copies)
        if iteration == next_rebalance:
            next_rebalance *= 2
            balance = EASY_BALANCE if easy and not latent else HARD_BALANCE
            multipliers: Any = points - copies
            balanced = beta * balance * _size_ratio(multipliers, copies)
            if not 1 / SLACK < balanced / beta < SLACK:
                points[...] = copies + multipliers * (beta / balanced)
                beta, fit_tasks, anderson.count = balanced, None, 0
        shift = beta / (2 * count) if latent else beta * count / 2
        fit_tasks = fit_tasks or proximal(problem, shift)
        centre = (reflection @ stacked.reshape(2 * count, -1)).reshape(norms.shape)
        weights = norms.overwritten(centre, fit_tasks(norms.observed(centre)))
        # What each copy should equal: W itself, or its own term of the latent sum.
        if latent:
            residuals = copies - points + (weights - centre) / count
        else:
            np.subtract(weights, copies, out=residuals)

        checks = iteration >= next_check or iteration == max_iter
        if checks or traced:
            with nullcontext() if checks else history.paused():
                terms = copies + residuals if latent else [weights] * count
                parts = _objective(norms, weights, shift * (centre - weights), terms)
            history.record(parts.value)
        if checks:
            if latent:
                multipliers = [(weights - centre) / count] * count
            else:
                multipliers = copies - points
                multipliers -= residuals.mean(axis=0)
            gap, dual_scale = _certify(norms, parts, multipliers, beta)
            if gap <= tol:
                break
            next_check = iteration + _wait(previous, iteration, gap, tol)
            if easy and previous and iteration >= EASY_ITERATIONS:
                easy = gap <= previous[1] * EASY_SHARE ** (iteration - previous[0])
                next_rebalance = next_rebalance if easy else iteration + 1
            previous = iteration, gap
        anderson.advance(points, residuals, RELAXATION)

    subgradients = (points - copies) * (beta / norms.penalties).reshape(-1, *[1] * len(norms.shape))
    return Fit(
        DenseTensor.of(weights, stats.tasks, _mode_ranks(norms, ranks)),
        Stop.DUALITY_GAP if gap <= tol else Stop.MAX_ITER,
        iteration,
        parts.value,
        gap,
        State(copies.copy(), subgradients, norms.axes),
        parts.penalty_term,
        dual_scale,
        tuple(history),
    )


def _start(norms: _Norms, warm: State | None) -> tuple[float, Floats]:
    """The first β and Z."""
    stats = norms.stats
    if warm is not None and warm.axes == norms.axes and warm.copies.shape[1:] == norms.shape:
        multipliers = warm.subgradients * norms.penalties.reshape(-1, *[1] * len(norms.shape))
        if warm.copies.any():
            beta = EASY_BALANCE * _size_ratio(multipliers, warm.copies)
            return beta, warm.copies + multipliers / beta
    # Guess the sizes of both: every singular value of a multiplier is near its penalty, and w ≈ Xᵀy / (XᵀX).
    sides = [min(norms.shape[axis], math.prod(norms.shape) // norms.shape[axis]) for axis in norms.axes]
    multiplier_size = math.sqrt(np.mean(norms.penalties**2 * sides) / 2)
    weight_size = math.sqrt(stats.energy.sum() * math.prod(norms.shape) / stats.traces.sum())
    return EASY_BALANCE * multiplier_size / weight_size, np.zeros((len(norms.axes), *norms.shape))


def _size_ratio(multipliers: Floats, copies: Floats) -> float:
    above, below = float(np.vdot(multipliers, multipliers)), float(np.vdot(copies, copies))
    return math.sqrt(above / below) if above and below else 1.0


class _Objective(NamedTuple):
    value: float
    penalty_term: float
    residual_dot_y: float


def _objective(
    norms: _Norms, weights: Floats, correlation: Floats, terms: Sequence[Floats] | Floats
) -> _Objective:
    """The W step is exact, so Xᵀr = −`correlation` is known without a pass over the rows."""
    residual_dot_y = float(norms.stats.energy.sum() - np.vdot(norms.observed(weights), norms.stats.moment))
    loss = max(residual_dot_y + float(np.vdot(weights, correlation)), 0.0)
    penalty_term = float(norms.penalties @ [values.sum() for values in norms.singular_values(terms)])
    if not math.isfinite(loss + penalty_term):
        raise FitError("the objective is not finite. Check the data for extreme values.")
    return _Objective(loss + penalty_term, penalty_term, residual_dot_y)


def _certify(
    norms: _Norms, objective: _Objective, multipliers: Sequence[Floats] | Floats, beta: float
) -> tuple[float, float]:
    """The relative duality gap, and the dual scale.

    β·`multipliers` split the loss's gradient among the norms. Scaled to within their penalties, they are dual
    feasible.
    """
    excess = max(
        beta * values[-1] / p
        for values, p in zip(norms.singular_values(multipliers), norms.penalties, strict=True)
    )
    scale = 1 / max(excess, 1.0)
    dual = 2 * scale * objective.residual_dot_y - scale**2 * (objective.value - objective.penalty_term)
    rounding = 1e-13 * float(norms.stats.energy.sum())
    return max(objective.value - dual - rounding, 0.0) / objective.value, scale


def _wait(previous: tuple[int, float] | None, iteration: int, gap: float, tol: float) -> int:
    """Iterations until the gap, which costs about one of them, is worth computing again."""
    if previous is None or gap >= previous[1]:
        return 1 + iteration // 4 if gap < 10 * tol else 3 + iteration // 4
    rate = math.log(previous[1] / gap) / (iteration - previous[0])
    return max(1, min(math.ceil(math.log(gap / max(tol, 1e-300)) / rate), 3 + iteration // 2))


def _mode_ranks(norms: _Norms, ranks: Sequence[int]) -> tuple[int, ...]:
    """Feature mode first. A mode without a norm has full rank, or in a latent sum no term."""
    if len(norms.shape) == 2:
        return ranks[0], ranks[0]
    by_axis = dict(zip(norms.axes, ranks, strict=True))
    found = [by_axis.get(axis, 0 if norms.latent else size) for axis, size in enumerate(norms.shape)]
    return found[-1], *found[:-1]
