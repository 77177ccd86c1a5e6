"""CSL-MTMV (Jin et al. 2013): a linear model for each task and view, averaged over the views.

    Σ_v Σ_n w·(x_nv·u_tv − y)² + agreement·Σ_{v<v'} Σ_k w·(z_kv·u_tv − z_kv'·u_tv')²
        + penalty·(1 + η)·Σ_tv u_tvᵀ (η·I + M_v)⁻¹ u_tv

The z are unlabelled rows, w gives each task the total weight 1, and a row adds only the terms whose views it
has. M_v is a soft subspace: eigenvalues in [0, 1] that sum to `subspace`. y is centred on its task's mean.
"""

from dataclasses import dataclass

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.predictors.views import TaskWeights, ViewLinear
from mlmtl_cli.solvers.multiview.view_products import ViewRows, conjugate_gradients, training_rows
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop, WarmState


@dataclass(frozen=True, eq=False)
class Subspace:
    """M = basisᵀ·diag(shares)·basis, and `rest` in every other direction. It is never formed."""

    basis: Floats  # (k, width), orthonormal rows
    shares: Floats  # (k,)
    rest: float = 0.0

    def solve(self, weights: Floats, eta: float) -> Floats:
        """weights·(η·I + M)⁻¹."""
        outside = 1 / (eta + self.rest)
        return (
            outside * weights + ((weights @ self.basis.T) * (1 / (eta + self.shares) - outside)) @ self.basis
        )


def best_subspace(weights: Floats, size: int, eta: float) -> Subspace:
    """The M of trace `size` that minimises Σ uᵀ (η·I + M)⁻¹ u over the rows u of `weights`."""
    tasks, width = weights.shape
    if tasks < width:  # the small Gram matrix spares an SVD of the wide one
        squares, vectors = np.linalg.eigh(weights @ weights.T)
        vectors = vectors.T @ weights
    else:
        squares, vectors = np.linalg.eigh(weights.T @ weights)
        vectors = vectors.T
    kept = squares > 1e-12 * squares.max(initial=0.0)
    values, basis = (
        np.sqrt(squares[kept]),
        vectors[kept] / np.linalg.norm(vectors[kept], axis=1, keepdims=True),
    )
    if len(values) <= size:  # the spare trace is spread evenly
        return Subspace(
            basis, np.ones(len(values)), min((size - len(values)) / max(width - len(values), 1), 1.0)
        )
    # The shares are clip(k·value − η, 0, 1), whose sum is piecewise linear in k.
    corners = np.sort(np.concatenate([eta / values, (1 + eta) / values]))
    factor = np.interp(size, np.clip(corners[:, None] * values - eta, 0, 1).sum(axis=1), corners)
    return Subspace(basis, np.clip(factor * values - eta, 0, 1))


@dataclass(frozen=True, eq=False)
class ViewWeights(WarmState):
    values: Floats  # (T, features)


class _System:
    def __init__(self, problem: Problem, unlabelled: Dataset | None) -> None:
        self.rows = rows = problem.once(training_rows)
        self.others = others = (
            rows if unlabelled is None else ViewRows.build(unlabelled, rows.columns, rows.tasks)
        )
        mean = np.average(rows.y, weights=rows.weights)
        self.intercepts = mean + np.append(rows.task_means(rows.y - mean), 0.0)
        self.target = rows.y - self.intercepts[rows.task]
        self.weights, self.other_weights = (
            part.weights / part.task_weight[part.task] for part in (rows, others)
        )
        self.right = np.hstack([product.sums(self.weights * self.target) for product in rows.products])
        self.constant = sum(
            float(self.weights * product.present @ self.target**2) for product in rows.products
        )
        self.views = np.sum([product.present for product in others.products], axis=0)
        self.fit_diagonal = np.hstack([product.sums(self.weights, squared=True) for product in rows.products])
        pairs = self.other_weights * np.maximum(self.views - 1, 0)
        self.agreement_diagonal = np.hstack(
            [product.sums(pairs, squared=True) for product in others.products]
        )

    def apply(
        self, weights: Floats, agreement: float, strength: float, eta: float, spaces: list[Subspace]
    ) -> Floats:
        """Half the objective's Hessian, times `weights`."""
        parts = self.rows.split(weights)
        results = [
            product.sums(self.weights * product.scores(part)) + strength * space.solve(part, eta)
            for product, part, space in zip(self.rows.products, parts, spaces, strict=True)
        ]
        if agreement:
            scores = [product.scores(part) for product, part in zip(self.others.products, parts, strict=True)]
            total, scale = sum(scores), agreement * self.other_weights
            for result, product, own in zip(results, self.others.products, scores, strict=True):
                result += product.sums(scale * (self.views * own - total))
        return np.hstack(results)


def fit_shared_subspace(
    problem: Problem,
    penalty: float,
    agreement: float,
    subspace: int,
    eta: float,
    *,
    unlabelled: Dataset | None = None,
    tol: float = 1e-5,
    max_iter: int = 100,
    warm: ViewWeights | None = None,
) -> Fit:
    """Alternate between u and M until a round lowers the objective by less than the share `tol`.

    Without `unlabelled` rows, the views are asked to agree on the training rows.
    """
    system = problem.once(_System, unlabelled)
    rows, right, strength = system.rows, system.right, penalty * (1 + eta)
    weights = warm.values if warm and warm.values.shape == right.shape else np.zeros_like(right)
    diagonal = system.fit_diagonal + agreement * system.agreement_diagonal + strength / eta
    spaces: list[Subspace] = []

    def apply(weights: Floats) -> Floats:
        return system.apply(weights, agreement, strength, eta, spaces)

    value, stop, rounds = np.inf, Stop.MAX_ITER, 0
    while rounds < max_iter and stop is Stop.MAX_ITER:
        spaces[:] = [best_subspace(part, subspace, eta) for part in rows.split(weights)]
        weights, _ = conjugate_gradients(apply, right, weights, diagonal, min(np.sqrt(tol) / 10, 1e-2), 50)
        before, value = value, system.constant + float(np.vdot(weights, apply(weights) - 2 * right))
        rounds += 1
        if before - value <= tol * value:
            stop = Stop.STATIONARY
    tables = tuple(map(TaskWeights.from_table, rows.split(weights)))
    return Fit(
        ViewLinear(rows.columns, rows.tasks, tables, system.intercepts, "mean"),
        stop,
        rounds,
        value,
        state=ViewWeights(weights),
    )


def natural_penalty(problem: Problem) -> float:
    """The curvature that one row gives a weight, in the view with the longest rows."""
    rows = problem.once(training_rows)
    lengths = [
        product.sums(rows.weights, squared=True).sum() / rows.weights.sum() for product in rows.products
    ]
    return float(max(lengths) * len(rows.tasks) / rows.weights.sum()) or 1.0
