"""The trace norms of one problem: which unfoldings bear one, and at what penalty."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.blocks import Solve
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.tensor.linalg import shrink_singular_values, singular_values


class Norms:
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
        sizes = np.array(self.shape)[list(self.axes)]
        self.sides = np.minimum(sizes, math.prod(self.shape) // sizes)  # each unfolding's shorter one
        self.penalty_term = partial(_penalty_term, self.axes, self.penalties)  # it must not hold the rows
        cells = np.ravel_multi_index(tuple(stats.tasks.T), stats.shape)
        self.cells = None if np.array_equal(cells, np.arange(math.prod(stats.shape))) else cells

    def observed(self, tensor: Floats) -> Floats:
        rows = tensor.reshape(-1, self.shape[-1])
        return rows if self.cells is None else rows[self.cells]

    def fitted(self, fit_tasks: Solve, centre: Floats) -> Floats:
        """`centre`, with its observed tasks moved by `fit_tasks`."""
        weights = fit_tasks(self.observed(centre))
        if self.cells is None:
            return weights.reshape(self.shape)
        tensor = centre.copy()
        tensor.reshape(-1, self.shape[-1])[self.cells] = weights
        return tensor

    def vanishing_multiple(self) -> float:
        """A multiple of the penalties at and above which the optimum is zero."""
        return self._multiple_above(self.problem.once(_gradient_norms, self.axes))

    def vanishes(self) -> bool:
        """Whether the optimum is sure to be zero. The gradient's mean singular value may rule it out."""
        means = 2 * np.linalg.norm(self.stats.moment) / np.sqrt(self.sides)
        return self._multiple_above(means) <= 1 and self.vanishing_multiple() <= 1

    def _multiple_above(self, gradient_norms: Floats) -> float:
        ratios = gradient_norms / self.penalties
        return float(ratios.max() if self.latent or not ratios.all() else 1 / np.sum(1 / ratios))

    def shrink(self, points: Floats, beta: float, out: Floats) -> list[int]:
        return [
            shrink_singular_values(point, axis, penalty / beta, copy)
            for point, copy, axis, penalty in zip(points, out, self.axes, self.penalties, strict=True)
        ]


def _penalty_term(axes: Sequence[int], penalties: Floats, tensors: Sequence[Floats] | Floats) -> float:
    """Of one tensor for each norm."""
    return float(penalties @ [values.sum() for values in map(singular_values, tensors, axes)])


def _gradient_norms(problem: Problem, axes: tuple[int, ...]) -> Floats:
    """The spectral norms of the unfoldings of the loss's gradient at zero."""
    stats = problem.stats
    gradient = np.zeros((*stats.shape, stats.n_features))
    gradient[tuple(stats.tasks.T)] = 2 * stats.moment
    return np.array([singular_values(gradient, axis)[-1] for axis in axes])
