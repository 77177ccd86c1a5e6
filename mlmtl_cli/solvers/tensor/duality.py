"""Bounds on the optimum under trace norms: a candidate's objective from above, and the dual from below.

Any residuals r give the lower bound 2·r·y − r·r, provided that 2·Xᵀr splits into one tensor for each norm
whose unfolding has no singular value above the norm's penalty.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.blocks import Solve
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.solvers.tensor.linalg import scale_singular_values, singular_values
from mlmtl_cli.solvers.tensor.norms import Norms

REPAIRS = 2  # each cuts the excess over the penalties about tenfold
LEAST_SHARE = 0.01  # a longer stride would magnify rounding


class Candidate(NamedTuple):
    weights: Floats
    objective: float
    penalty_term: float


@dataclass(frozen=True, eq=False)
class Step:
    """The weights that minimise F(W) + shift·|W − centre|². Their loss needs no pass over the rows."""

    norms: Norms
    fit_tasks: Solve
    shift: float
    centre: Floats
    weights: Floats

    @cached_property
    def gradient(self) -> Floats:
        """2·Xᵀr."""
        return 2 * self.shift * (self.weights - self.centre)

    @cached_property
    def residual_dot_y(self) -> float:
        stats = self.norms.stats
        return float(stats.energy.sum() - np.vdot(self.norms.observed(self.weights), stats.moment))

    @cached_property
    def loss(self) -> float:
        return max(self.residual_dot_y - float(np.vdot(self.weights, self.gradient)) / 2, 0.0)

    def candidate(self, terms: Sequence[Floats] | Floats) -> Candidate:
        """`terms` are the tensors that bear the norms."""
        penalty_term = self.norms.penalty_term(terms)
        if not math.isfinite(self.loss + penalty_term):
            raise FitError("the objective is not finite. Check the data for extreme values.")
        return Candidate(self.weights, self.loss + penalty_term, penalty_term)

    def objective_later(self, terms: Sequence[Floats] | Floats) -> Callable[[], float]:
        """The candidate's objective, from a function that holds only `terms`."""
        loss, penalty_term = self.loss, self.norms.penalty_term
        return lambda: loss + penalty_term(terms)


def truncated(norms: Norms, candidate: Candidate, ranks: Sequence[int]) -> Candidate:
    """The candidate cut to `ranks`, if that gains: stray singular values are an error of first order."""
    weights = candidate.weights
    for axis, rank in zip(norms.axes, ranks, strict=True):
        if rank < min(weights.shape[axis], weights.size // weights.shape[axis]):
            whole, weights = weights, np.empty(norms.shape)
            scale_singular_values(whole, axis, partial(_are_leading, rank), weights)
    if weights is candidate.weights:
        return candidate
    penalty_term = norms.penalty_term([weights] * len(ranks))
    objective = norms.stats.squared_error(norms.observed(weights)) + penalty_term
    return Candidate(weights, objective, penalty_term) if objective < candidate.objective else candidate


def scaled_dual(step: Step, splits: Sequence[Floats] | Floats) -> tuple[float, float]:
    """The bound from the step's residuals, and the factor that they needed.

    `splits` are within their penalties, and nearly add up to the gradient. Under the latent norm, each is all
    of it. The bound's error is of first order in the iterate's.
    """
    norms = step.norms
    if not norms.latent:
        splits = splits + (step.gradient - np.sum(splits, axis=0)) / len(splits)
    largest = np.array([values[-1] for values in map(singular_values, splits, norms.axes)])
    scale = 1 / max(float(np.max(largest / norms.penalties)), 1.0)
    return 2 * scale * step.residual_dot_y - scale**2 * step.loss, scale


def sharp_dual(step: Step, splits: Floats, ranks: Sequence[int]) -> float:
    """A bound whose error is of second order, as the objective's is. It overwrites `splits`.

    Each split in turn takes as much of the mismatch with the gradient as leaves its leading singular values
    at the penalty. The residuals move to take the rest.
    """
    norms = step.norms
    mismatch = step.gradient - splits.sum(axis=0)
    for _ in range(REPAIRS):
        for split, axis, penalty, rank in zip(splits, norms.axes, norms.penalties, ranks, strict=True):
            mismatch += split
            scale_singular_values(mismatch, axis, partial(_to_penalty, penalty, rank), split)
            mismatch -= split
        # Weights and gradient are affine in the centre, so one trial move gives those of any multiple.
        move = mismatch / (2 * step.shift)
        follows = norms.fitted(step.fit_tasks, step.centre + move) - step.weights
        if not (size := np.vdot(move, move)):
            break
        stride = 1 / max(1 - np.vdot(move, follows) / size, LEAST_SHARE)
        step = replace(step, centre=step.centre + stride * move, weights=step.weights + stride * follows)
        mismatch = step.gradient - splits.sum(axis=0)
    return scaled_dual(step, splits)[0]


def _are_leading(rank: int, values: Floats) -> Floats:
    return (np.arange(len(values)) >= len(values) - rank).astype(float)


def _to_penalty(penalty: float, rank: int, values: Floats) -> Floats:
    """The gains that take the leading values to the penalty, at most doubling them, and cap the others."""
    return penalty / np.maximum(values, penalty / (1 + _are_leading(rank, values)))


class GapForecast:
    """Says when the gap, which costs an iteration or two, is worth computing.

    The gap falls with the iteration's `unrest`, its squared step as a share of the objective: in proportion
    if it is sharp, and otherwise as the root.
    """

    def __init__(self, sharp: bool) -> None:
        self.power, self.ratio = (1.0, 20.0) if sharp else (0.5, 0.3)
        self.sharp, self.latest, self.unrest = sharp, 0, 0.0

    def is_due(self, iteration: int, unrest: float, tol: float) -> bool:
        # Until a gap has been seen, the repairs are taken to gain as much as the last iteration did.
        gain = unrest / self.unrest if self.sharp and not self.latest and unrest < self.unrest else 1.0
        self.unrest = unrest
        return self.ratio * gain * unrest**self.power <= tol or iteration >= 2 * self.latest + 30

    def learn(self, iteration: int, gap: float) -> None:
        # The ratio tends to grow, and a check that comes too early is wasted.
        self.ratio, self.latest = 1.3 * gap / (self.unrest**self.power or 1.0), iteration
