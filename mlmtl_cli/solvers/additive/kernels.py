"""Compiled loops over rows, units and bundles of effects.

`z` (n, k) holds a term's columns and `unit` (n,) each row's unit, or -1.
"""

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.compiling import compiled
from mlmtl_cli.solvers.additive.lanes import LANES, gather, scatter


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
def inverse_roots(grams: Floats, precision: Floats) -> Floats:
    """For each unit, the lower triangle R for which RᵀR is the inverse of gram + diag(precision)."""
    roots, k = np.zeros(grams.shape), len(precision)
    lower = np.empty(k)  # one row of the Cholesky factor
    for u in range(len(grams)):
        gram, root = grams[u], roots[u]
        for a in range(k):
            left = gram[a, a]
            for b in range(a):
                total = 0.0
                for j in range(b + 1):
                    total += root[b, j] * gram[a, j]
                lower[b] = total
                left -= total * total
            root[a, a] = 1 / np.sqrt(max(left, 1e-7 * gram[a, a]) + precision[a])
            for b in range(a):
                factor = lower[b] * root[a, a]
                for j in range(b + 1):
                    root[a, j] -= factor * root[b, j]
    return roots


@compiled
def add_solutions(roots: Floats, right: Floats, start: int, solutions: Floats) -> None:
    """RᵀR times each unit's part of a bundle, from `start` on."""
    k = roots.shape[1]
    halves, squares = np.empty((k, LANES)), roots[:, 0, 0] * roots[:, 0, 0]
    for bundle in range(len(right)):
        given, found = right[bundle], solutions[bundle]
        if k == 1:  # most terms are intercepts
            for u in range(len(roots)):
                scatter(squares, u, 1, found, start + u, given, start + u)
            continue
        for u in range(len(roots)):
            for a in range(k):
                for lane in range(LANES):
                    halves[a, lane] = 0.0
                gather(roots, (u * k + a) * k, a + 1, given, start + u * k, halves, a)
            for a in range(k):
                scatter(roots, (u * k + a) * k, a + 1, found, start + u * k, halves, a)


@compiled
def add_runs(
    lengths: Ints, moves: Ints, places: Ints, entries: Floats, pulls: Floats, effects: Floats, back: bool
) -> None:
    """Add S·effects to `pulls`, or else Sᵀ·pulls to `effects`, for the matrix of `Shifts`."""
    for bundle in range(len(pulls)):
        many, one, at = pulls[bundle], effects[bundle], 0
        for run in range(len(lengths)):
            if lengths[run] == 1:  # most are, and a fixed length is twice as fast
                if back:
                    scatter(entries, at, 1, one, places[run], many, moves[run])
                else:
                    scatter(entries, at, 1, many, moves[run], one, places[run])
            elif back:
                gather(entries, at, lengths[run], many, moves[run], one, places[run])
            else:
                scatter(entries, at, lengths[run], many, moves[run], one, places[run])
            at += lengths[run]


@compiled
def unit_sums(
    z: Floats, columns: Ints, order: Ints, unit: Ints, values: Floats, weights: Floats
) -> tuple[Floats, ...]:
    """What tells whether units differ in some columns of z, for rows that `order` sorts by unit.

    With s = (Σ z·value)² / √rows for a unit, so that a few large ones do not decide, returns Σ s and Σ s² for
    each system; what a variance of 1 would add to Σ s; the part of Σ s that is each row's own square, for the
    first system and for the others together; and the share of z's spread that is within units.
    """
    systems, q = len(values), len(columns)
    row = np.empty(q, np.float32)
    squares, fourths = np.zeros((systems, q)), np.zeros((systems, q))
    gain, within, total = np.zeros(q), np.zeros(q), np.zeros(q)
    sums, first, second = np.zeros((systems, q), np.float32), np.zeros(q), np.zeros(q)
    own_squares, pending = np.zeros((2, q)), np.zeros((2, q), np.float32)
    mass, rows = 0.0, 0
    for at in range(len(order)):
        i = order[at]
        weight = weights[i]
        for j in range(q):
            row[j] = z[i, np.uint64(columns[j])]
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
