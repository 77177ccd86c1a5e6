"""The compiled loops. They are few and small, so that the first compilation is short.

The score is linear in any one parameter. With the other views held still, all that a view's parameters
need from the training rows is a few sums for each *distinct* row of that view (as in Rendle 2013):

    curvature = Σ w·h²      pull = Σ w·h·e

where e is the residual and h the slope of the score in the row's projection. A pairwise machine's slope
also depends on the row's other features, so it adds `pairs`: Σ w, Σ w·h, Σ w·e, and the change in the
row's own pair terms.
"""

from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.compiling import compiled
from mlmtl_cli.solvers.machines.prefetch import prefetch

LANES = 4  # neighbouring rows add to separate copies of a sum, so that none waits for the one before
AHEAD = np.uint64(128)  # entries; a sparse column jumps between rows, so their sums are fetched early
CACHED_ROWS = 2**17  # up to so many rows, the sums are in the cache anyway


@compiled
def multiply(out: Floats, values: Floats, table: Floats, index: Ints) -> None:
    for n in range(len(out)):
        out[n] = values[n] * table[index[n]]


@compiled
def subtract(out: Floats, table: Floats, index: Ints) -> None:
    for n in range(len(out)):
        out[n] -= table[index[n]]


@compiled
def collect(
    cells: Any,
    tally: Floats,
    projection: Floats,
    slots: Ints,
    left: Floats,
    right: Floats,
    weights: Floats,
    target: Floats,
) -> None:
    """Fill the cells for fitting `target` by left·right·projection. The sums pass through `tally`."""
    curvature, pull, current = cells
    lanes = len(tally) // (2 * len(pull))
    for k in range(len(tally)):
        tally[k] = 0.0
    for n in range(len(slots)):
        k, slope = 2 * int(slots[n]), left[n] * right[n]
        weighted = weights[n] * slope
        tally[k], tally[k + 1] = tally[k] + weighted * slope, tally[k + 1] + weighted * target[n]
    for i in range(len(pull)):
        k = 2 * lanes * i
        squares, products = tally[k], tally[k + 1]
        if lanes == LANES:
            for lane in range(1, LANES):
                squares += tally[k + 2 * lane]
                products += tally[k + 2 * lane + 1]
        curvature[i], pull[i], current[i] = squares, products - squares * projection[i], projection[i]


@compiled
def collect_pairs(
    cells: Any,
    pairs: Any,
    tally: Floats,
    projection: Floats,
    slots: Ints,
    total: Floats,
    weights: Floats,
    residual: Floats,
) -> None:
    """Fill the cells of a pairwise machine, whose slope is the `total` projection less the row's own."""
    curvature, pull, current = cells
    mass, slopes, errors, own = pairs
    lanes = len(tally) // (5 * len(pull))
    for k in range(len(tally)):
        tally[k] = 0.0
    for n in range(len(slots)):
        k, weight, whole, error = 5 * int(slots[n]), weights[n], total[n], residual[n]
        tally[k] += weight
        tally[k + 1] += weight * whole
        tally[k + 2] += weight * error
        tally[k + 3] += weight * whole * whole
        tally[k + 4] += weight * whole * error
    for i in range(len(pull)):
        count = wholes = misses = squares = products = 0.0
        for k in range(5 * lanes * i, 5 * lanes * (i + 1), 5):
            count += tally[k]
            wholes += tally[k + 1]
            misses += tally[k + 2]
            squares += tally[k + 3]
            products += tally[k + 4]
        mine = projection[i]
        curvature[i], pull[i] = squares - mine * (2 * wholes - mine * count), products - mine * misses
        current[i], mass[i], slopes[i], errors[i], own[i] = mine, count, wholes - mine * count, misses, 0.0


@compiled
def spread_pairs(
    current: Floats, own: Floats, projection: Floats, index: Ints, total: Floats, residual: Floats
) -> None:
    """Carry the move from `projection` to `current` back to the training rows."""
    for n in range(len(index)):
        i = index[n]
        change = current[i] - projection[i]
        residual[n] -= (total[n] - projection[i]) * change + own[i]
        total[n] += change


@compiled
def _step(
    value: float, curvature: float, pull: float, centre: float, strength: float, noise: float
) -> tuple[float, float]:
    """The best value of one parameter, and that value plus `noise` conditional standard deviations."""
    total = curvature + strength
    if total == 0:
        return value, value
    best = (pull + curvature * value + strength * centre) / total
    return best, best + noise / np.sqrt(total) if noise else best


@compiled
def move_constant(cells: Any, value: float, centre: float, strength: float, noise: float) -> float:
    """Update the parameter that is added to every row's projection."""
    curvature, pull, current = cells
    all_curvature = all_pull = 0.0
    for i in range(len(pull)):
        all_curvature += curvature[i]
        all_pull += pull[i]
    moved = _step(value, all_curvature, all_pull, centre, strength, noise)[1]
    for i in range(len(pull)):
        pull[i] -= (moved - value) * curvature[i]
        current[i] += moved - value
    return moved


@compiled
def sweep_columns(
    columns: Any,
    rows: Any,
    cells: Any,
    pairs: Any,
    values: Floats,
    best: Floats,
    centre: float,
    strength: float,
    noise: Floats,
) -> None:
    """Update `values`, one for each column, in turn: to the minimum, or to a draw if there is `noise`.

    `best` receives the minima, which are the conditional means. Numba compiles away the tests for None.
    """
    starts, first, entries = columns
    curvature, pull, current = cells
    if pairs is not None:
        mass, slopes, errors, own = pairs
    far = len(pull) > CACHED_ROWS
    for j in range(len(values)):
        start, top, length, value = starts[j], first[j], starts[j + 1] - starts[j], values[j]
        column_curvature = column_pull = 0.0
        for k in range(length):
            i, x = top + k if rows is None else rows[start + k], np.float64(entries[start + k])
            if rows is not None and far and start + k + AHEAD < len(rows):
                prefetch(curvature, rows[start + k + AHEAD])
                prefetch(current, rows[start + k + AHEAD])
            if pairs is None:
                column_curvature += x * x * curvature[i]
                column_pull += x * pull[i]
            else:
                rest = current[i] - value * x
                column_curvature += x * x * (curvature[i] + rest * (2 * slopes[i] + rest * mass[i]))
                column_pull += x * (pull[i] + rest * errors[i])
        shake = noise[j] if len(noise) else 0.0
        best[j], moved = _step(value, column_curvature, column_pull, centre, strength, shake)
        values[j] = moved
        for k in range(length):
            i, x = top + k if rows is None else rows[start + k], np.float64(entries[start + k])
            if rows is not None and far and start + k + AHEAD < len(rows):
                prefetch(curvature, rows[start + k + AHEAD])
                prefetch(current, rows[start + k + AHEAD])
            change = (moved - value) * x
            if pairs is None:
                pull[i] -= change * curvature[i]
            else:
                rest = current[i] - value * x
                pull[i] -= change * (curvature[i] + rest * slopes[i])
                errors[i] -= change * (slopes[i] + rest * mass[i])
                own[i] += change * rest
            current[i] += change


@compiled
def sweep_groups(columns: Any, rows: Any, cells: Any, values: Floats, groups: Ints, strength: float) -> None:
    """Minimise over each group of columns in turn, under strength·|group|. Its columns share no row."""
    starts, first, entries = columns
    curvature, pull, current = cells
    curvatures, pulls = np.empty(len(values)), np.empty(len(values))
    for g in range(len(groups) - 1):
        members, size = range(groups[g], groups[g + 1]), 0.0
        for j in members:
            start, top, column_curvature, column_pull = starts[j], first[j], 0.0, 0.0
            for k in range(starts[j + 1] - start):
                i, x = top + k if rows is None else rows[start + k], np.float64(entries[start + k])
                column_curvature += x * x * curvature[i]
                column_pull += x * pull[i]
            curvatures[j], pulls[j] = column_curvature, column_pull + column_curvature * values[j]
            size += pulls[j] ** 2
        # The group's norm s solves Σ pull²/(curvature·s + strength/2)² = 1. The left side to the power
        # −1/2 is concave in s, so Newton's method climbs to the root from 0 without overshooting.
        norm, half = 0.0, max(strength / 2, 1e-12 * np.sqrt(size))
        for _ in range(50 if size > half * half else 0):
            level = slope = 0.0
            for j in members:
                scale = 1 / (curvatures[j] * norm + half)
                level += (pulls[j] * scale) ** 2
                slope += (pulls[j] * scale) ** 2 * scale * curvatures[j]
            step = level * (np.sqrt(level) - 1) / slope
            norm += step
            if step <= 1e-10 * norm:
                break
        for j in members:
            moved = pulls[j] * norm / (curvatures[j] * norm + half) if norm else 0.0
            start, top, change = starts[j], first[j], moved - values[j]
            values[j] = moved
            for k in range(starts[j + 1] - start if change else start - start):
                i, x = top + k if rows is None else rows[start + k], np.float64(entries[start + k])
                pull[i] -= change * x * curvature[i]
                current[i] += change * x


@compiled
def project(columns: Any, rows: Any, values: Floats, out: Floats) -> None:
    """Add each column, times its value, to `out`."""
    starts, first, entries = columns
    far = len(out) > CACHED_ROWS
    for j in range(len(values)):
        start, top, value = starts[j], first[j], values[j]
        for k in range(starts[j + 1] - start):
            if rows is not None and far and start + k + AHEAD < len(rows):
                prefetch(out, rows[start + k + AHEAD])
            out[top + k if rows is None else rows[start + k]] += value * entries[start + k]
