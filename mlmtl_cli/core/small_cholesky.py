"""Cholesky solves for many small matrices. LAPACK spends most of such a solve on overhead.

Tasks are interleaved in groups, with one in each lane of a vector.
"""

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.compiling import compiled, inlined
from mlmtl_cli.core.vectors import WIDTH, load, prefetch, store


@compiled
def factorise(matrices: Floats, shift: float) -> Floats:
    """(T, n, n) → (groups, n(n + 1)/2, WIDTH): L of S + shift·I, row by row, with its diagonal inverted."""
    count, size, _ = matrices.shape
    packed = np.empty((-(-count // WIDTH), _start(size), WIDTH))
    for group in range(len(packed)):
        lower = packed[group]
        for lane in range(WIDTH):
            task = min(group * WIDTH + lane, count - 1)
            for i in range(size):
                row = _start(i)
                for j in range(i + 1):
                    lower[row + j, lane] = matrices[task, i, j]
        for j in range(size):
            own = _start(j)
            for task in range((group + 1) * WIDTH, (group + 2) * WIDTH):
                for k in range(0, j + 1, WIDTH):
                    prefetch(matrices, (task, j, k))
            for i in range(j, size, 4):  # four rows share each load of row j; the last may be repeated
                p, q = _start(i), _start(min(i + 1, size - 1))
                r, s = _start(min(i + 2, size - 1)), _start(min(i + 3, size - 1))
                a, b = load(lower, (p + j, 0)), load(lower, (q + j, 0))
                c, d = load(lower, (r + j, 0)), load(lower, (s + j, 0))
                for k in range(j):
                    u = load(lower, (own + k, 0))
                    a, b = a - u * load(lower, (p + k, 0)), b - u * load(lower, (q + k, 0))
                    c, d = c - u * load(lower, (r + k, 0)), d - u * load(lower, (s + k, 0))
                for row, rest in (p, a), (q, b), (r, c), (s, d):
                    store(lower, (row + j, 0), rest)
            for lane in range(WIDTH):
                lower[own + j, lane] = 1 / np.sqrt(lower[own + j, lane] + shift)
            for i in range(j + 1, size):
                store(lower, (_start(i) + j, 0), load(lower, (_start(i) + j, 0)) * load(lower, (own + j, 0)))
    return packed


@compiled
def solve(packed: Floats, right: Floats) -> Floats:
    """(T, n) → (T, n)."""
    count, size = right.shape
    solutions, work = np.empty((count, size)), np.zeros((size, WIDTH))
    for group in range(len(packed)):
        first = group * WIDTH
        lanes = min(WIDTH, count - first)
        for lane in range(lanes):
            for i in range(size):
                work[i, lane] = right[first + lane, i]
        _substitute(packed, group, work)
        for lane in range(lanes):
            for i in range(size):
                solutions[first + lane, i] = work[i, lane]
    return solutions


@compiled
def correct(packed: Floats, x: Floats, y: Floats, centres: Floats) -> Floats:
    """c + Xᵀ·solve(y − Xc) for each task. A group's rows are used twice while they are in the cache."""
    count, size, features = x.shape
    weights, work = centres.copy(), np.zeros((size, WIDTH))
    for group in range(len(packed)):
        first = group * WIDTH
        lanes = min(WIDTH, count - first)
        for lane in range(lanes):
            rows, own = x[first + lane], weights[first + lane]
            for i in range(size):
                total = 0.0
                for j in range(features):
                    total += rows[i, j] * own[j]
                work[i, lane] = y[first + lane, i] - total
        _substitute(packed, group, work)
        for lane in range(lanes):
            rows, own = x[first + lane], weights[first + lane]
            for i in range(size):
                share = work[i, lane]
                for j in range(features):
                    own[j] += share * rows[i, j]
    return weights


@inlined
def _start(row: int) -> int:
    return row * (row + 1) // 2


@inlined
def _substitute(packed: Floats, group: int, work: Floats) -> None:
    """Overwrite `work` (n, WIDTH) with the solutions of one group. The way back fetches the next group."""
    lower = packed[group]
    for i in range(len(work)):
        row, rest = _start(i), load(work, (i, 0))
        for k in range(i):
            rest -= load(lower, (row + k, 0)) * load(work, (k, 0))
        store(work, (i, 0), rest * load(lower, (row + i, 0)))
    for i in range(len(work) - 1, -1, -1):
        row = _start(i)
        found = load(work, (i, 0)) * load(lower, (row + i, 0))
        store(work, (i, 0), found)
        for k in range(i):
            prefetch(packed, (group + 1, row + k, 0))
            store(work, (k, 0), load(work, (k, 0)) - load(lower, (row + k, 0)) * found)
