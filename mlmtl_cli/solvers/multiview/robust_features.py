"""rMTFL (Gong, Ye and Zhang 2012): features that all tasks share, plus a few outlying tasks.

    Σ w·(y − x·(P + Q)[t] − c[t])² + penalty·Σ_j |P[:, j]| + outlier_penalty·Σ_t |Q[t]| + Σ_t (c[t] − ȳ)²

x is all views side by side. The intercepts c are an addition, and are eliminated in closed form.
"""

from dataclasses import dataclass

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.predictors.views import TaskWeights, ViewLinear
from mlmtl_cli.solvers.multiview.view_products import finite, training_rows
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop, WarmState


@dataclass(frozen=True, eq=False)
class SplitWeights(WarmState):
    shared: Floats  # (T, features) P
    outlying: Floats  # likewise, Q


class _Loss:
    def __init__(self, problem: Problem) -> None:
        rows = problem.once(training_rows)
        self.rows, self.mean = rows, float(np.average(rows.y, weights=rows.weights))
        self.target = rows.y - self.mean
        self.at_zero = self.gradient(self.target)
        # A step for each feature, inverse to its curvature, copes with ids both common and rare.
        squares = np.hstack([product.sums(rows.weights, squared=True) for product in rows.products]).max(
            axis=0
        )
        scale = np.divide(1, squares, out=np.zeros_like(squares), where=squares > 0)
        # P and Q move together, so each may take half of what either could take alone.
        self.feature_steps = scale / (2 * self._top_curvature(np.sqrt(scale)))
        self.task_step = 1 / (2 * self._top_curvature(np.ones_like(scale)))

    def scores(self, weights: Floats) -> Floats:
        parts = zip(self.rows.products, self.rows.split(weights), strict=True)
        return sum((product.scores(part) for product, part in parts), np.zeros(len(self.target)))

    def gradient(self, residual: Floats) -> Floats:
        rows = self.rows
        slopes = -2 * rows.weights * (residual - rows.task_means(residual)[rows.task])
        return np.hstack([product.sums(slopes) for product in rows.products])

    def value(self, residual: Floats) -> float:
        rows = self.rows
        return float((rows.weights * residual) @ (residual - rows.task_means(residual)[rows.task]))

    def _top_curvature(self, scale: Floats) -> float:
        """The largest eigenvalue of the scaled Hessian, by power iteration, with a margin."""
        vector, size = np.random.default_rng(0).random(self.at_zero.shape), 1.0
        for _ in range(20):
            vector = scale * self.gradient(-self.scores(scale * vector / size))
            size = float(np.linalg.norm(finite(vector))) or 1.0
        return 1.2 * size


def largest_penalties(problem: Problem) -> tuple[float, float]:
    """The `penalty` and `outlier_penalty` from which all weights are zero."""
    gradient = problem.once(_Loss).at_zero
    return float(_norms(gradient, 0).max()) or 1.0, float(_norms(gradient, 1).max()) or 1.0


def fit_robust_features(
    problem: Problem,
    penalty: float,
    outlier_penalty: float,
    *,
    tol: float = 1e-6,
    max_iter: int = 2000,
    warm: SplitWeights | None = None,
) -> Fit:
    """Accelerated proximal gradient, until ten passes lower the objective by less than the share 10·tol."""
    loss = problem.once(_Loss)
    if warm is None or warm.shared.shape != loss.at_zero.shape:
        warm = SplitWeights(np.zeros_like(loss.at_zero), np.zeros_like(loss.at_zero))
    # Scores are linear in the weights, so the residual is extrapolated along with them.
    point = ahead = (warm.shared, warm.outlying, loss.target - loss.scores(warm.shared + warm.outlying))
    values, momentum, stop = [np.inf], 1.0, Stop.MAX_ITER
    while len(values) <= max_iter and stop is Stop.MAX_ITER:
        gradient = loss.gradient(ahead[2])
        shared, shared_norm = _shrink(
            ahead[0] - loss.feature_steps * gradient, penalty * loss.feature_steps, 0
        )
        outlying, outlying_norm = _shrink(
            ahead[1] - loss.task_step * gradient, outlier_penalty * loss.task_step, 1
        )
        moved = shared, outlying, loss.target - loss.scores(shared + outlying)
        values.append(loss.value(finite(moved[2])) + penalty * shared_norm + outlier_penalty * outlying_norm)
        before = 1.0 if values[-1] > values[-2] else momentum  # an overshoot restarts the acceleration
        momentum = (1 + np.sqrt(1 + 4 * before**2)) / 2
        ahead = tuple(
            new + (before - 1) / momentum * (new - old) for new, old in zip(moved, point, strict=True)
        )
        point = moved
        if len(values) > 11 and max(values[-11:]) - values[-1] <= 10 * tol * values[-1]:
            stop = Stop.STATIONARY
    rows, (shared, outlying, residual) = loss.rows, point
    intercepts = loss.mean + rows.task_means(residual)
    weights = tuple(map(TaskWeights.from_table, rows.split(shared + outlying)))
    predictor = ViewLinear(rows.columns, rows.tasks, weights, np.append(intercepts, intercepts.mean()))
    return Fit(predictor, stop, len(values) - 1, values[-1], state=SplitWeights(shared, outlying))


def _norms(weights: Floats, axis: int) -> Floats:
    return np.sqrt(np.einsum("tj,tj->t" if axis else "tj,tj->j", weights, weights))


def _shrink(weights: Floats, amount: Floats | float, axis: int) -> tuple[Floats, float]:
    """Shorten each vector along `axis` by `amount`, in place; also give the sum of the new lengths."""
    norms = _norms(weights, axis)
    kept = np.maximum(norms - amount, 0.0)
    weights *= np.expand_dims(kept / np.maximum(norms, 1e-300), axis)
    return weights, float(kept.sum())
