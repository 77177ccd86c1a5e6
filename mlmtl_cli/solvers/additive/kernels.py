"""Compiled passes over the rows for one term.

`z` (n, k) holds the term's columns and `unit` (n,) each row's unit, or -1. Effects are (systems, units, k).
"""

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.compiling import compiled


@compiled
def add_scores(z: Floats, unit: Ints, effects: Floats, scores: Floats) -> None:
    for system in range(len(effects)):
        own, out = effects[system], scores[system]
        if z.shape[1] == 1:  # most terms; starting a vector loop for each row would cost more than its work
            for i in range(len(unit)):
                if unit[i] >= 0:
                    out[i] += z[i, 0] * own[np.uint64(unit[i]), 0]
            continue
        for i in range(len(unit)):
            if unit[i] >= 0:
                u, total = np.uint64(unit[i]), np.float32(0.0)
                for j in range(z.shape[1]):
                    total += z[i, j] * own[u, j]
                out[i] += total


@compiled
def moments(z: Floats, unit: Ints, values: Floats, count: int) -> Floats:
    """The transpose of `add_scores`."""
    sums = np.zeros((len(values), count, z.shape[1]), np.float32)
    for system in range(len(values)):
        own, given = sums[system], values[system]
        if z.shape[1] == 1:
            for i in range(len(unit)):
                if unit[i] >= 0:
                    own[np.uint64(unit[i]), 0] += z[i, 0] * given[i]
            continue
        for i in range(len(unit)):
            if unit[i] >= 0:
                u, value = np.uint64(unit[i]), given[i]
                for j in range(z.shape[1]):
                    own[u, j] += z[i, j] * value
    return sums


@compiled
def unit_grams(z: Floats, unit: Ints, weights: Floats, count: int) -> Floats:
    """(count, k, k) ZᵀWZ of each unit."""
    k = z.shape[1]
    grams, row = np.zeros((count, k, k)), np.empty(k)
    for i in range(len(unit)):
        if unit[i] >= 0:
            u = np.uint64(unit[i])
            for j in range(k):
                row[j] = z[i, j]
            for a in range(k):
                value = weights[i] * row[a]
                for b in range(k):
                    grams[u, a, b] += value * row[b]
    return grams


@compiled
def factorise(grams: Floats, precision: Floats) -> Floats:
    """The Cholesky factor of each gram + diag(precision), with its diagonal inverted."""
    lowers, k = np.zeros_like(grams), len(precision)
    for u in range(len(grams)):
        gram, lower = grams[u], lowers[u]
        for a in range(k):
            for b in range(a + 1):
                total = gram[a, b]
                for j in range(b):
                    total -= lower[a, j] * lower[b, j]
                if a == b:
                    lower[a, a] = 1 / np.sqrt(max(total, 1e-7 * gram[a, a]) + precision[a])
                else:
                    lower[a, b] = total * lower[b, b]
    return lowers


@compiled
def add_solutions(lowers: Floats, right: Floats, start: int, solutions: Floats) -> None:
    k = lowers.shape[1]
    work = np.empty(k)
    for u in range(len(lowers)):
        lower, at = lowers[u], start + u * k
        for system in range(len(right)):
            for a in range(k):
                total = right[system, at + a]
                for j in range(a):
                    total -= lower[a, j] * work[j]
                work[a] = total * lower[a, a]
            for a in range(k - 1, -1, -1):
                value = work[a] * lower[a, a]
                solutions[system, at + a] += value
                for j in range(a):
                    work[j] -= lower[a, j] * value


@compiled
def inverse_diagonals(lowers: Floats) -> Floats:
    """(count, k) the diagonal of the inverse of each factorised matrix."""
    count, k, _ = lowers.shape
    diagonals, column = np.zeros((count, k)), np.empty(k)
    for u in range(count):
        for b in range(k):
            for a in range(b, k):
                total = 1.0 if a == b else 0.0
                for j in range(b, a):
                    total -= lowers[u, a, j] * column[j]
                column[a] = total * lowers[u, a, a]
                diagonals[u, b] += column[a] ** 2
    return diagonals


@compiled
def unit_sums(z: Floats, order: Ints, unit: Ints, values: Floats, weights: Floats) -> tuple[Floats, ...]:
    """What tells whether units differ in each column of z, for rows that `order` sorts by unit.

    With s = (Σ z·value)² / √rows for a unit, so that a few large ones do not decide, returns Σ s and Σ s² for
    each system; what a variance of 1 would add to Σ s; the part of Σ s that is each row's own square, for the
    first system and for the others together; and the share of z's spread that is within units.
    """
    systems, q = len(values), z.shape[1]
    squares, fourths = np.zeros((systems, q)), np.zeros((systems, q))
    gain, within, total = np.zeros(q), np.zeros(q), np.zeros(q)
    sums, first, second = np.zeros((systems, q), np.float32), np.zeros(q), np.zeros(q)
    own_squares, pending = np.zeros((2, q)), np.zeros((2, q), np.float32)
    mass, rows = 0.0, 0
    for at in range(len(order)):
        i = order[at]
        row, weight = z[i], weights[i]
        for system in range(systems):
            value, side = np.float32(values[system, i]), min(system, 1)
            for j in range(q):
                sums[system, j] += row[j] * value
                pending[side, j] += (row[j] * value) ** 2
        for j in range(q):
            first[j] += weight * row[j]
            second[j] += weight * row[j] * row[j]
        mass, rows = mass + weight, rows + 1
        if at + 1 == len(order) or unit[order[at + 1]] != unit[i]:
            share, inverse = 1 / np.sqrt(rows), 1 / (mass + 1e-300)
            for system in range(systems):
                for j in range(q):
                    square = share * sums[system, j] * sums[system, j]
                    squares[system, j] += square
                    fourths[system, j] += square * square
                    sums[system, j] = 0.0
            for j in range(q):
                gain[j] += share * second[j] * second[j]
                within[j] += second[j] - first[j] * first[j] * inverse
                total[j] += second[j]
                own_squares[0, j] += share * pending[0, j]
                own_squares[1, j] += share * pending[1, j]
                first[j] = second[j] = pending[0, j] = pending[1, j] = 0.0
            mass, rows = 0.0, 0
    return squares, fourths, gain, own_squares, within / (total + 1e-300)


@compiled
def sum_outer(level: Ints, count: int, left: Floats, right: Floats) -> Floats:
    """(T, a) and (T, b) → (count, a, b): the sum of the outer products of each level's tasks."""
    sums = np.zeros((count, left.shape[1], right.shape[1]))
    for t in range(len(level)):
        own, row = sums[level[t]], right[t]
        for a in range(left.shape[1]):
            value = left[t, a]
            for b in range(len(row)):
                own[a, b] += value * row[b]
    return sums


@compiled
def times_level(level: Ints, left: Floats, matrices: Floats) -> Floats:
    """(T, a) and (levels, a, b) → (T, b): each task's row times its level's matrix."""
    products = np.zeros((len(level), matrices.shape[2]))
    for t in range(len(level)):
        own, row = matrices[level[t]], products[t]
        for a in range(left.shape[1]):
            value = left[t, a]
            for b in range(len(row)):
                row[b] += value * own[a, b]
    return products
