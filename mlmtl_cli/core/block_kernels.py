"""Products with each of many small matrices, on which BLAS would spend most of its time on overhead.

`matrices` (T, r, d) are the tasks' rows X_t or, if `are_grams`, their G_t = X_tᵀX_t.
"""

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.compiling import compiled, inlined
from mlmtl_cli.core.vectors import WIDTH, load, prefetch, spread, store, total

GATHERED = 64  # rows of a task that are held side by side in the cache
AHEAD = 16  # rows are asked for so long before they are read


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
        _row_dots(basis, matrices[task], half, False)
        if are_grams:  # a choice between the two arrays would cost a reference count for each task
            _row_dots(half, basis, projected[task], True)
        else:
            _row_dots(half, half, projected[task], True)
    return projected


@compiled
def row_grams(rows: Floats) -> Floats:
    """(T, r, d) → (T, r, r): X_t X_tᵀ."""
    products = np.empty((len(rows), rows.shape[1], rows.shape[1]))
    for task in range(len(rows)):
        _row_dots(rows[task], rows[task], products[task], True)
    return products


@inlined
def _row_dots(left: Floats, right: Floats, out: Floats, is_symmetric: bool) -> None:
    """left @ right.T, three rows by three so that each number loaded is used thrice. Edges repeat a row."""
    for i in range(0, len(left), 3):
        i1, i2 = min(i + 1, len(left) - 1), min(i + 2, len(left) - 1)
        for j in range(0, i + 1 if is_symmetric else len(right), 3):
            j1, j2 = min(j + 1, len(right) - 1), min(j + 2, len(right) - 1)
            a0 = a1 = a2 = b0 = b1 = b2 = c0 = c1 = c2 = spread(0.0)
            for k in range(0, left.shape[1], WIDTH):
                a, b, c = load(left, (i, k)), load(left, (i1, k)), load(left, (i2, k))
                u, v, w = load(right, (j, k)), load(right, (j1, k)), load(right, (j2, k))
                a0, a1, a2 = a0 + a * u, a1 + a * v, a2 + a * w
                b0, b1, b2 = b0 + b * u, b1 + b * v, b2 + b * w
                c0, c1, c2 = c0 + c * u, c1 + c * v, c2 + c * w
            out[i, j], out[i, j1], out[i, j2] = total(a0), total(a1), total(a2)
            out[i1, j], out[i1, j1], out[i1, j2] = total(b0), total(b1), total(b2)
            out[i2, j], out[i2, j1], out[i2, j2] = total(c0), total(c1), total(c2)
    if is_symmetric:
        _mirror(out)


@compiled
def reduce_tasks(
    x: Floats, y: Floats, roots: Floats | None, rows: Ints, spans: Ints, grams: Floats, moments: Floats
) -> None:
    """Write each task's XᵀX and Xᵀy. Its X is x · roots, in its span (start, end) of the `rows`."""
    features = x.shape[1]
    width = -(-features // WIDTH) * WIDTH
    gathered, gram, moment = np.empty((GATHERED, width)), np.empty((features, width)), np.empty(width)
    for task in range(len(spans)):
        start, end = spans[task]
        gram[:] = moment[:] = 0.0
        for first in range(start, end, GATHERED):
            count = min(GATHERED, end - first)
            for at in range(count):
                row, upcoming = rows[first + at], rows[min(first + at + AHEAD, len(rows) - 1)]
                root, target = spread(1.0 if roots is None else roots[row]), spread(y[row])
                prefetch(y, (upcoming,))
                prefetch(x, (upcoming, features - 1))
                for j in range(0, features, WIDTH):
                    prefetch(x, (upcoming, j))
                    values = root * load(x, (row, j))
                    store(gathered, (at, j), values)
                    store(moment, (j,), load(moment, (j,)) + target * values)
            _add_lower_gram(gathered[:count], gram)
        _mirror(gram)
        for j in range(0, features, WIDTH):
            store(moments, (task, j), load(moment, (j,)))
        for i in range(features):
            for j in range(0, features, WIDTH):
                store(grams, (task, i, j), load(gram, (i, j)))


@inlined
def _add_lower_gram(x: Floats, out: Floats) -> None:
    """out += XᵀX, at least up to the diagonal, four rows by two vectors at a time. Edges repeat a row."""
    last = len(out) - 1
    for i in range(0, last + 1, 4):
        i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
        for j in range(0, i3 + 1, 2 * WIDTH):
            j1 = j + WIDTH
            a0, b0, c0, d0 = load(out, (i, j)), load(out, (i1, j)), load(out, (i2, j)), load(out, (i3, j))
            a1, b1, c1, d1 = load(out, (i, j1)), load(out, (i1, j1)), load(out, (i2, j1)), load(out, (i3, j1))
            for k in range(len(x)):
                u, v = load(x, (k, j)), load(x, (k, j1))
                a, b, c, d = spread(x[k, i]), spread(x[k, i1]), spread(x[k, i2]), spread(x[k, i3])
                a0, a1, b0, b1 = a0 + a * u, a1 + a * v, b0 + b * u, b1 + b * v
                c0, c1, d0, d1 = c0 + c * u, c1 + c * v, d0 + d * u, d1 + d * v
            for row, first, second in (i, a0, a1), (i1, b0, b1), (i2, c0, c1), (i3, d0, d1):
                store(out, (row, j), first)
                store(out, (row, j1), second)


@inlined
def _mirror(matrix: Floats) -> None:
    for i in range(len(matrix)):
        for j in range(i):
            matrix[j, i] = matrix[i, j]
