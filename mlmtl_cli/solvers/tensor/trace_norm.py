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
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.core.stats import TaskStats
from mlmtl_cli.core.tensor import fold, unfold
from mlmtl_cli.predictors.tensors import DenseTensor
from mlmtl_cli.solvers.result import Fit, Stop
from mlmtl_cli.solvers.tensor.anderson import Anderson
from mlmtl_cli.solvers.tensor.linalg import shrink_singular_values, singular_values

RELAXATION = 1.7
# β is kept near a multiple of |multipliers| / |copies|. Easy problems like a larger one than hard ones do.
EARLY_BALANCE, LATE_BALANCE = 5.0, 1.5
EARLY_ITERATIONS = 16
EARLY_SLACK, LATE_SLACK = 2.5, 1.5  # a new β costs a factorisation, so smaller changes are not made
ANDERSON_DEPTH = 5
CACHED_CELLS = 2**16  # with more, acceleration costs more than it saves early in a cold start


@dataclass(frozen=True, eq=False)
class State:
    copies: Floats  # (N, p₁, …, p_M, d)
    subgradients: Floats  # likewise: the multipliers over their penalties, of spectral norm ≤ 1
    axes: tuple[int, ...]


class _Problem:
    """The norms in use, and the moves between observed tasks (T, d) and whole tensors."""

    def __init__(self, stats: TaskStats, penalties: Sequence[float], latent: bool) -> None:
        self.stats, self.latent = stats, latent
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
            singular_values(_matrix(tensor, axis)) for tensor, axis in zip(tensors, self.axes, strict=True)
        ]

    def gradient_norms(self) -> Floats:
        """The spectral norms of the loss's gradient at zero."""
        if (key := ("gradient norms", self.axes)) not in self.stats.cache:
            gradient = self.overwritten(np.zeros(self.shape), 2 * self.stats.moment)
            values = self.singular_values([gradient] * len(self.axes))
            self.stats.cache[key] = np.array([value[-1] for value in values])
        return self.stats.cache[key]

    def vanishing_multiple(self) -> float:
        """A multiple of the penalties at and above which the optimum is zero."""
        ratios = self.gradient_norms() / self.penalties
        return float(ratios.max() if self.latent or not ratios.all() else 1 / np.sum(1 / ratios))

    def shrink(self, points: Floats, beta: float, out: Floats) -> list[int]:
        ranks = []
        for point, copy, axis, penalty in zip(points, out, self.axes, self.penalties, strict=True):
            matrix, rank = shrink_singular_values(_matrix(point, axis), penalty / beta)
            copy[...] = (
                matrix.reshape(self.shape) if axis == len(self.shape) - 1 else fold(matrix, axis, self.shape)
            )
            ranks.append(rank)
        return ranks


def _matrix(tensor: Floats, axis: int) -> Floats:
    """An unfolding; that of the last axis is left transposed, which saves a copy."""
    return tensor.reshape(-1, tensor.shape[-1]) if axis == tensor.ndim - 1 else unfold(tensor, axis)


def vanishing_penalty(stats: TaskStats, mode_weights: Sequence[float], latent: bool = False) -> float:
    """A γ at and above which `fit_trace_norm` with penalties γ·mode_weights returns zero."""
    return _Problem(stats, mode_weights, latent).vanishing_multiple()


def fit_trace_norm(
    stats: TaskStats,
    penalties: Sequence[float],
    *,
    latent: bool = False,
    tol: float = 1e-5,
    max_iter: int = 5000,
    warm: State | None = None,
) -> Fit:
    """Minimise F(W) + Σₙ penalties[n]·|W₍ₙ₎|*, with the feature mode first in `penalties`.

    If `latent`, W is a sum of tensors and each bears one of the norms. A norm whose penalty is 0 is left out.
    The fit stops when the duality gap is at most `tol` times the objective.
    """
    problem = _Problem(stats, penalties, latent)
    count, energy = len(problem.axes), float(stats.energy.sum())
    if problem.vanishing_multiple() <= 1:
        zero = DenseTensor.of(np.zeros(problem.shape), stats.tasks, (0,) * len(problem.shape))
        return Fit(zero, Stop.DUALITY_GAP, 0, energy, 0.0, dual_scale=1.0)

    beta, points = _start(problem, warm)
    copies, anderson = np.empty_like(points), Anderson(points.size, ANDERSON_DEPTH)
    proximal, next_check, next_rebalance, previous = None, 1 if warm else 8, 4, None
    for iteration in range(1, max_iter + 1):
        ranks = problem.shrink(points, beta, out=copies)
        early = iteration < EARLY_ITERATIONS
        if iteration == next_rebalance:
            next_rebalance *= 2
            balance, slack = (
                (EARLY_BALANCE, EARLY_SLACK) if early and not latent else (LATE_BALANCE, LATE_SLACK)
            )
            balanced = beta * balance * _size_ratio(points - copies, copies)
            if not 1 / slack < balanced / beta < slack:
                points = copies + (points - copies) * (beta / balanced)
                beta, proximal, anderson.count = balanced, None, 0
        shift = beta / (2 * count) if latent else beta * count / 2
        proximal = proximal or stats.proximal(shift)
        centre = 2 * copies.sum(axis=0) - points.sum(axis=0)
        if not latent:
            centre /= count
        weights = problem.overwritten(centre, proximal(problem.observed(centre)))
        # What each copy should equal: W itself, or its own term of the latent sum.
        residuals = copies - points + (weights - centre) / count if latent else weights - copies

        if iteration >= next_check or iteration == max_iter:
            terms = copies + residuals if latent else [weights] * count
            if latent:
                multipliers: Any = [(weights - centre) / count] * count
            else:
                multipliers = copies - points
                multipliers -= residuals.mean(axis=0)
            objective, penalty_term, gap, dual_scale = _certify(
                problem, weights, shift * (centre - weights), terms, multipliers, beta
            )
            if gap <= tol:
                break
            next_check = iteration + _wait(previous, iteration, gap, tol)
            previous = iteration, gap
        residuals *= RELAXATION
        if early and not warm and points.size > CACHED_CELLS:
            points += residuals
        else:
            anderson.advance(points, residuals)

    subgradients = (points - copies) * (beta / problem.penalties).reshape(-1, *[1] * len(problem.shape))
    return Fit(
        DenseTensor.of(weights, stats.tasks, _mode_ranks(problem, ranks)),
        Stop.DUALITY_GAP if gap <= tol else Stop.MAX_ITER,
        iteration,
        objective,
        gap,
        State(copies, subgradients, problem.axes),
        penalty_term,
        dual_scale,
    )


def _start(problem: _Problem, warm: State | None) -> tuple[float, Floats]:
    """The first β and Z."""
    stats = problem.stats
    if warm is not None and warm.axes == problem.axes and warm.copies.shape[1:] == problem.shape:
        multipliers = warm.subgradients * problem.penalties.reshape(-1, *[1] * len(problem.shape))
        if warm.copies.any():
            beta = EARLY_BALANCE * _size_ratio(multipliers, warm.copies)
            return beta, warm.copies + multipliers / beta
    # Guess the sizes of both: every singular value of a multiplier is near its penalty, and w ≈ Xᵀy / (XᵀX).
    sides = [
        min(problem.shape[axis], math.prod(problem.shape) // problem.shape[axis]) for axis in problem.axes
    ]
    multiplier_size = math.sqrt(np.mean(problem.penalties**2 * sides) / 2)
    weight_size = math.sqrt(stats.energy.sum() * math.prod(problem.shape) / stats.traces.sum())
    return EARLY_BALANCE * multiplier_size / weight_size, np.zeros((len(problem.axes), *problem.shape))


def _size_ratio(multipliers: Floats, copies: Floats) -> float:
    above, below = float(np.vdot(multipliers, multipliers)), float(np.vdot(copies, copies))
    return math.sqrt(above / below) if above and below else 1.0


def _certify(
    problem: _Problem,
    weights: Floats,
    correlation: Floats,
    terms: Sequence[Floats] | Floats,
    multipliers: Sequence[Floats] | Floats,
    beta: float,
) -> tuple[float, float, float, float]:
    """The objective, its penalty term, the relative duality gap and the dual scale.

    The W step is exact, so Xᵀr = −`correlation` is known without a pass over the rows, and β·`multipliers`
    split the loss's gradient among the norms. Scaled to within their penalties, they are dual feasible.
    """
    stats = problem.stats
    energy = float(stats.energy.sum())
    residual_dot_y = energy - float(np.vdot(problem.observed(weights), stats.moment))
    loss = max(residual_dot_y + float(np.vdot(weights, correlation)), 0.0)
    penalty_term = float(problem.penalties @ [values.sum() for values in problem.singular_values(terms)])
    objective = loss + penalty_term
    if not math.isfinite(objective):
        raise FitError("the objective is not finite. Check the data for extreme values.")
    excess = max(
        beta * values[-1] / p
        for values, p in zip(problem.singular_values(multipliers), problem.penalties, strict=True)
    )
    scale = 1 / max(excess, 1.0)
    dual = 2 * scale * residual_dot_y - scale**2 * loss
    rounding = 1e-13 * energy
    return objective, penalty_term, max(objective - dual - rounding, 0.0) / objective, scale


def _wait(previous: tuple[int, float] | None, iteration: int, gap: float, tol: float) -> int:
    """Iterations until the gap, which costs about one of them, is worth computing again."""
    if previous is None or gap >= previous[1]:
        return 1 + iteration // 4 if gap < 10 * tol else 3 + iteration // 4
    rate = math.log(previous[1] / gap) / (iteration - previous[0])
    return max(1, min(math.ceil(math.log(gap / max(tol, 1e-300)) / rate), 3 + iteration // 2))


def _mode_ranks(problem: _Problem, ranks: Sequence[int]) -> tuple[int, ...]:
    """Feature mode first. A mode without a norm has full rank, or in a latent sum no term."""
    if len(problem.shape) == 2:
        return ranks[0], ranks[0]
    by_axis = dict(zip(problem.axes, ranks, strict=True))
    found = [by_axis.get(axis, 0 if problem.latent else size) for axis, size in enumerate(problem.shape)]
    return found[-1], *found[:-1]
