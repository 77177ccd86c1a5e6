"""Products with each of many small matrices, on which BLAS would spend most of its time on overhead.

`matrices` (T, r, d) are the tasks' rows X_t or, if `are_grams`, their G_t = X_tᵀX_t.
"""

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.compiling import compiled


@compiled
def apply(matrices: Floats, weights: Floats, are_grams: bool) -> Floats:
    """(T, d) → (T, d): G_t w_t."""
    count, rows, features = matrices.shape
    images = np.empty((count, features))
    for task in range(count):
        for j in range(features):
            images[task, j] = 0.0
        for i in range(rows):
            total = 0.0
            for j in range(features):
                total += matrices[task, i, j] * weights[task, j]
            if are_grams:
                images[task, i] = total
            else:
                for j in range(features):
                    images[task, j] += total * matrices[task, i, j]
    return images


@compiled
def project(matrices: Floats, bases: Floats, are_grams: bool) -> Floats:
    """(T or 1, k, d) → (T, k, k): A_t G_t A_tᵀ."""
    count, rank = len(matrices), bases.shape[1]
    projected, half = np.empty((count, rank, rank)), np.empty((rank, matrices.shape[1]))
    for task in range(count):
        basis = bases[min(task, len(bases) - 1)]
        _row_dots(basis, matrices[task], half, np.bool_(False))
        _row_dots(half, basis if are_grams else half, projected[task], np.bool_(True))
    return projected


@compiled
def row_grams(rows: Floats) -> Floats:
    """(T, r, d) → (T, r, r): X_t X_tᵀ."""
    products = np.empty((len(rows), rows.shape[1], rows.shape[1]))
    for task in range(len(rows)):
        _row_dots(rows[task], rows[task], products[task], np.bool_(True))
    return products


@compiled
def _row_dots(left: Floats, right: Floats, out: Floats, is_symmetric: bool) -> None:
    """left @ right.T, three rows by three so that each number loaded is used thrice. Edges repeat a row."""
    for i in range(0, len(left), 3):
        i1, i2 = min(i + 1, len(left) - 1), min(i + 2, len(left) - 1)
        for j in range(0, i + 1 if is_symmetric else len(right), 3):
            j1, j2 = min(j + 1, len(right) - 1), min(j + 2, len(right) - 1)
            a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = 0.0
            for k in range(left.shape[1]):
                a, b, c = left[i, k], left[i1, k], left[i2, k]
                u, v, w = right[j, k], right[j1, k], right[j2, k]
                a0, a1, a2 = a0 + a * u, a1 + a * v, a2 + a * w
                b0, b1, b2 = b0 + b * u, b1 + b * v, b2 + b * w
                c0, c1, c2 = c0 + c * u, c1 + c * v, c2 + c * w
            out[i, j], out[i, j1], out[i, j2] = a0, a1, a2
            out[i1, j], out[i1, j1], out[i1, j2] = b0, b1, b2
            out[i2, j], out[i2, j1], out[i2, j2] = c0, c1, c2
    if is_symmetric:
        for i in range(len(out)):
            for j in range(i):
                out[j, i] = out[i, j]
