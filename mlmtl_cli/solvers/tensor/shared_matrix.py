"""The block problem of a matrix that all tasks share, such as the feature factor or the core."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.blocks import GramBlock
from mlmtl_cli.core.stats import TaskStats

DIRECT_WORK = 4e6  # multiply-adds up to which forming the normal equations beats iterating
DIRECT_SIZE = 90
FULL_PRECONDITIONER = 64  # above this many loadings they are taken as uncorrelated, as balanced factors are
RESIDUAL_CUT = 0.1
MAX_STEPS = 12


@dataclass(frozen=True, eq=False)
class Quadratics:
    """For each task, v·G_t v − 2 m_t·v."""

    apply: Callable[[Floats], Floats]  # (T, a) → (T, a), by G_t
    moment: Floats  # (T, a)
    traces: Floats  # (T,) of G_t
    total: Callable[[], tuple[Floats, Floats]]  # the eigenvalues and eigenvectors of Σ G_t
    grams: Floats | None  # (T, a, a), if at hand

    @classmethod
    def of_stats(cls, stats: TaskStats) -> "Quadratics":
        only = stats.blocks[0]
        grams = only.gram if isinstance(only, GramBlock) else None
        return cls(stats.apply, stats.moment, stats.traces, lambda: stats.total_eigen, grams)

    @classmethod
    def of_block(cls, block: GramBlock) -> "Quadratics":
        return cls(
            block.apply, block.xy, block.traces(), lambda: np.linalg.eigh(block.total_gram()), block.gram
        )


def improve_shared(tasks: Quadratics, loadings: Floats, start: Floats, penalty: float) -> Floats:
    """Lower Σ_t quadratic_t(Xᵀ loadings[t]) + penalty·|X|² from `start` (b, a); exactly, if X is small."""
    (count, b), a = loadings.shape, start.shape[1]
    right = loadings.T @ tasks.moment
    if tasks.grams is not None and a * b <= DIRECT_SIZE and count * (a * b) ** 2 <= DIRECT_WORK:
        columns = loadings.T.copy()  # so that the products run along the tasks, which are many
        outer = (columns[:, None] * columns).reshape(-1, count)
        sums = (outer @ tasks.grams.reshape(count, -1)).reshape(b, b, a, a)
        normal = sums.transpose(0, 2, 1, 3).reshape(a * b, a * b)
        normal.flat[:: a * b + 1] += penalty
        return np.linalg.solve(normal, right.ravel()).reshape(b, a)

    def apply(matrix: Floats) -> Floats:
        return loadings.T @ tasks.apply(loadings @ matrix) + penalty * matrix

    return _conjugate_gradients(apply, right, start, _kronecker_inverse(tasks, loadings, penalty))


def _kronecker_inverse(tasks: Quadratics, loadings: Floats, penalty: float) -> Callable[[Floats], Floats]:
    """The inverse of the normal equations, were all the G_t proportional to one another."""
    values, vectors = tasks.total()
    shares = tasks.traces / (tasks.traces.sum() or 1.0)
    if loadings.shape[1] > FULL_PRECONDITIONER:
        sizes, basis = np.einsum("t,tb,tb->b", shares, loadings, loadings), None
    else:
        sizes, basis = np.linalg.eigh((loadings.T * shares) @ loadings)
    gains = 1 / (np.outer(np.maximum(sizes, 0), np.maximum(values, 0)) + penalty)
    # Where `vectors` do not reach, the penalty alone acts.
    elsewhere = 1 / penalty if vectors.shape[1] < len(vectors) else 0.0
    gains -= elsewhere

    def solve(matrix: Floats) -> Floats:
        if basis is None:
            return (gains * (matrix @ vectors)) @ vectors.T + elsewhere * matrix
        return basis @ (gains * (basis.T @ matrix @ vectors)) @ vectors.T + elsewhere * matrix

    return solve


def _conjugate_gradients(
    apply: Callable[[Floats], Floats], right: Floats, start: Floats, precondition: Callable[[Floats], Floats]
) -> Floats:
    # Written out since the cut is relative to the warm start, and SciPy's overhead exceeds a small step.
    solution = start
    residual = right - apply(start) if start.any() else right
    direction = precondition(residual)
    size = first_size = np.vdot(residual, direction)
    for _ in range(MAX_STEPS):
        if size <= RESIDUAL_CUT**2 * first_size:
            break
        image = apply(direction)
        if not (curvature := np.vdot(direction, image)) > 0:
            break
        solution, residual = solution + size / curvature * direction, residual - size / curvature * image
        preconditioned = precondition(residual)
        size, previous = np.vdot(residual, preconditioned), size
        direction = preconditioned + size / previous * direction
    return solution
