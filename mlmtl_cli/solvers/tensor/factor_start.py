"""New components for a factorised fit, from the leading singular vectors of what it leaves unexplained."""

import numpy as np
from scipy import sparse

from mlmtl_cli.core.arrays import Floats, distinct_rows
from mlmtl_cli.core.stats import TaskStats
from mlmtl_cli.solvers.tensor.factors import Factors
from mlmtl_cli.solvers.tensor.linalg import svd

POWER_STEPS, SPARSE_POWER_STEPS = 3, 15
DENSE_CELLS = 2**16


def grown(stats: TaskStats, factors: Factors, ranks: tuple[int, ...]) -> Factors:
    """`factors`, which may have no columns, widened to `ranks`. New entries of the core are zero."""
    *levels, features = factors.matrices
    unexplained = stats.moment
    if all(factors.ranks):
        unexplained = unexplained - stats.apply(factors.loadings(stats.tasks) @ features.T)
    directions, estimates = _feature_directions(stats, unexplained, ranks[-1])
    rng = np.random.default_rng(0)
    matrices = []
    for axis, (matrix, rank) in enumerate(zip(factors.matrices, ranks, strict=True)):
        if (missing := rank - matrix.shape[1]) > 0:
            if axis == len(levels):
                new = directions
            elif factors.core is None and len(levels) > 1:
                new = 1 + rng.standard_normal((len(matrix), rank))  # CP's columns need not be orthogonal
            else:
                new = _level_directions(stats, axis, estimates, rank, rng)
            if factors.core is not None and matrix.size:
                basis = np.linalg.qr(matrix)[0]
                new = svd(new - basis @ (basis.T @ new))[0]
            new = new[:, np.arange(missing) % new.shape[1]]
            size = np.linalg.norm(matrix[:, -1]) if matrix.size else 1.0
            matrix = np.hstack([matrix, new * (size / np.maximum(np.linalg.norm(new, axis=0), 1e-300))])
        matrices.append(matrix)
    core = None
    if factors.core is not None:
        core = np.zeros([matrix.shape[1] for matrix in matrices])
        core[tuple(map(slice, factors.core.shape))] = factors.core
    return Factors(core, tuple(matrices), factors.free)


def _feature_directions(stats: TaskStats, moment: Floats, rank: int) -> tuple[Floats, Floats]:
    """The (d, k) directions that explain most, and each task's rough (T, k) weights along them."""
    values, vectors = stats.total_eigen
    values = np.maximum(values, 0.0)
    whiten = vectors / np.sqrt(values + 0.1 * np.median(values) + 1e-4 * values.mean() + 1e-300)
    # Tasks with few rows are shrunk, as ridge would shrink them.
    estimates = (moment / (stats.counts + np.median(stats.counts))[:, None]) @ whiten
    leading = np.linalg.eigh(estimates.T @ estimates)[1][:, ::-1][:, :rank]
    estimates = estimates @ leading
    # So that the order of features is of no account.
    signs = np.where(np.einsum("tk,tk->k", estimates**2, estimates) < 0, -1.0, 1.0)
    return whiten @ (leading * signs), estimates * signs


def _level_directions(
    stats: TaskStats, mode: int, estimates: Floats, rank: int, rng: np.random.Generator
) -> Floats:
    """The leading left singular vectors of the estimates' unfolding, which is held sparse if large."""
    size, k, levels = stats.shape[mode], estimates.shape[1], stats.tasks[:, mode]
    fibres, fibre = distinct_rows(np.delete(stats.tasks, mode, axis=1))
    # With few tasks observed, each level's own energy would swamp its products with other levels. So the
    # levels are brought to equal energy, and that diagonal is cut to the share it has in a full tensor.
    energy = np.bincount(levels, np.einsum("tk,tk->t", estimates, estimates), size)
    scales = np.sqrt(energy + 0.3 * energy.mean() + 1e-300)
    estimates = estimates / scales[levels, None]
    excess = ((1 - len(levels) / (size * len(fibres))) * energy / scales**2)[:, None]
    if size * len(fibres) * k <= max(DENSE_CELLS, 4 * estimates.size):
        dense = np.zeros((size, len(fibres), k))
        dense[levels, fibre] = estimates
        unfolding = dense.reshape(size, -1)
    else:
        cells = np.repeat(levels, k), (fibre[:, None] * k + np.arange(k)).ravel()
        unfolding = sparse.coo_array((estimates.ravel(), cells), shape=(size, len(fibres) * k))

    def apply(basis: Floats) -> Floats:
        return unfolding @ (unfolding.T @ basis) + (1 - excess) * basis

    # Where few tasks share a fibre the unfolding says little, and a start of "all levels alike" survives.
    basis = rng.standard_normal((size, min(size, rank + 3)))
    basis[:, 0] = scales
    for _ in range(POWER_STEPS if excess.max() < 0.5 else SPARSE_POWER_STEPS):
        basis = np.linalg.qr(apply(basis))[0]
    if len(levels) > 1.2 * len(fibres):
        basis = basis @ np.linalg.eigh(basis.T @ apply(basis))[1][:, ::-1]
    return np.linalg.qr(basis[:, :rank])[0]
