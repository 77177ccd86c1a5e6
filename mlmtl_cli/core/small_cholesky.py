"""Cholesky solves for many small matrices. LAPACK spends most of such a solve on overhead.

Tasks are interleaved in groups of LANES, so that every inner loop runs across tasks and vectorises.
"""

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.compiling import compiled

LANES = 32


@compiled
def factorise(matrices: Floats, shift: float) -> Floats:
    """(T, n, n) → (groups, n(n + 1)/2, LANES): L of S + shift·I, row by row, with its diagonal inverted."""
    count, size, _ = matrices.shape
    packed = np.empty((-(-count // LANES), size * (size + 1) // 2, LANES))
    total = np.empty(LANES)
    for group in range(len(packed)):
        lower = packed[group]
        for lane in range(LANES):
            matrix, at = matrices[min(group * LANES + lane, count - 1)], 0
            for i in range(size):
                for j in range(i + 1):
                    lower[at + j, lane] = matrix[i, j]
                at += i + 1
        for i in range(size):
            row = i * (i + 1) // 2
            for j in range(i + 1):
                other = j * (j + 1) // 2
                for lane in range(len(total)):
                    total[lane] = lower[row + j, lane]
                _subtract_products(total, lower[row : row + j], lower[other : other + j])
                if i == j:
                    for lane in range(len(total)):
                        lower[row + j, lane] = 1 / np.sqrt(total[lane] + shift)
                else:
                    for lane in range(len(total)):
                        lower[row + j, lane] = total[lane] * lower[other + j, lane]
    return packed


@compiled
def solve(packed: Floats, right: Floats) -> Floats:
    """(T, n) → (T, n)."""
    count, size = right.shape
    width = packed.shape[2]
    solutions, work = np.empty((count, size)), np.zeros((size, width))
    for group in range(len(packed)):
        first = group * width
        lanes = min(width, count - first)
        for lane in range(lanes):
            for i in range(size):
                work[i, lane] = right[first + lane, i]
        _substitute(packed[group], work)
        for lane in range(lanes):
            for i in range(size):
                solutions[first + lane, i] = work[i, lane]
    return solutions


@compiled
def correct(packed: Floats, x: Floats, y: Floats, centres: Floats) -> Floats:
    """c + Xᵀ·solve(y − Xc) for each task. A group's rows are used twice while they are in the cache."""
    count, size, features = x.shape
    width = packed.shape[2]
    weights, work = centres.copy(), np.zeros((size, width))
    for group in range(len(packed)):
        first = group * width
        lanes = min(width, count - first)
        for lane in range(lanes):
            rows, own = x[first + lane], weights[first + lane]
            for i in range(size):
                total = 0.0
                for j in range(features):
                    total += rows[i, j] * own[j]
                work[i, lane] = y[first + lane, i] - total
        _substitute(packed[group], work)
        for lane in range(lanes):
            rows, own = x[first + lane], weights[first + lane]
            for i in range(size):
                share = work[i, lane]
                for j in range(features):
                    own[j] += share * rows[i, j]
    return weights


@compiled
def _subtract_products(total: Floats, left: Floats, right: Floats) -> None:
    """total −= Σ_k left[k]·right[k], four terms for each time that `total` is stored."""
    for k in range(len(left) // 4):
        for lane in range(len(total)):
            total[lane] -= (
                left[4 * k, lane] * right[4 * k, lane]
                + left[4 * k + 1, lane] * right[4 * k + 1, lane]
                + left[4 * k + 2, lane] * right[4 * k + 2, lane]
                + left[4 * k + 3, lane] * right[4 * k + 3, lane]
            )
    for k in range(len(left) // 4 * 4, len(left)):
        for lane in range(len(total)):
            total[lane] -= left[k, lane] * right[k, lane]


@compiled
def _substitute(lower: Floats, work: Floats) -> None:
    """Overwrite `work` (n, LANES) with the solutions of one group."""
    size, width = work.shape
    for i in range(size):
        row = i * (i + 1) // 2
        _subtract_products(work[i], lower[row : row + i], work)
        for lane in range(width):
            work[i, lane] *= lower[row + i, lane]
    for i in range(size - 1, -1, -1):
        row = i * (i + 1) // 2
        for lane in range(width):
            work[i, lane] *= lower[row + i, lane]
        for k in range(i):
            for lane in range(width):
                work[k, lane] -= lower[row + k, lane] * work[i, lane]
