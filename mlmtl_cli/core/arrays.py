"""Array types, and the grouping of rows by integer codes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


def compress(codes: Ints, size: int) -> tuple[Ints, Ints]:
    """The distinct values of `codes`, which lie in [0, size), and the position of each code among them."""
    if size > 8 * len(codes) + 1024:
        return np.unique(codes, return_inverse=True)
    present = np.zeros(size, dtype=bool)
    present[codes] = True
    return np.flatnonzero(present), (np.cumsum(present) - 1)[codes]


def distinct_rows(codes: Ints) -> tuple[Ints, Ints]:
    """The distinct rows of (n, modes) codes ≥ -1, sorted, and the position of each row among them."""
    key: Ints = np.zeros(len(codes), dtype=np.int64)
    size = 1
    for column in codes.T:
        width = int(column.max(initial=0)) + 2
        if size * width >= 2**62:  # the whole grid of tasks need not fit in an integer
            values, key = compress(key, size)
            size = len(values)
        key, size = key * width + (column + 1), size * width
    values, position = compress(key, size)
    example = np.empty(len(values), dtype=np.intp)
    example[position] = np.arange(len(codes))
    return codes[example], position


def find_rows(table: Ints, codes: Ints) -> Ints:
    """The row of `table` that equals each row of `codes`, or -1."""
    sizes = [int(column.max(initial=0)) + 3 for column in table.T]  # with -1, and one for all larger codes
    if math.prod(sizes) <= 8 * (len(table) + len(codes)):  # a small grid needs no sorting

        def cells(rows: Ints) -> Ints:
            cell: Ints = np.zeros(len(rows), dtype=np.int64)
            for column, size in zip(rows.T, sizes, strict=True):
                cell = cell * size + np.minimum(column + 1, size - 1)
            return cell

        grid = np.full(math.prod(sizes), -1)
        grid[cells(table)] = np.arange(len(table))
        return grid[cells(codes)]
    distinct, position = distinct_rows(np.concatenate([table, codes]))
    row = np.full(len(distinct), -1)
    row[position[: len(table)]] = np.arange(len(table))
    return row[position[len(table) :]]


def stable_order(codes: Ints, size: int) -> Ints:
    """A stable argsort of codes in [0, size); narrow codes let NumPy use its radix sort."""
    return np.argsort(codes.astype(np.min_scalar_type(size)), kind="stable")


def grouped_order(codes: Ints, values: Floats) -> Ints:
    """Sorts by codes ≥ 0 and then by values, several times as fast as `lexsort`. Ties come in any order."""
    order = np.argsort(values)
    return order[stable_order(codes[order], int(codes.max(initial=0)))]


def sum_by(codes: Ints, values: Floats, size: int) -> Floats:
    """Sums of `values` (n, …) over the rows of each code, as (size, …)."""
    width = math.prod(values.shape[1:])
    cells = (codes[:, None] * width + np.arange(width)).ravel()
    sums = np.bincount(cells, values.ravel(), size * width)
    return sums.astype(float, copy=False).reshape(size, *values.shape[1:])


def telling_columns(x: Floats, values: Floats, most: int) -> Ints:
    """The columns that go most with `values`, in a line or a bend."""
    varying = np.flatnonzero(np.ptp(x, axis=0) > 0)
    centred = x[:, varying] - x[:, varying].mean(axis=0)
    telling = sum(
        ((values - values.mean()) @ each) ** 2 / (each.var(axis=0) + 1e-12 * centred.var(axis=0))
        for each in (centred, np.abs(centred))
    )
    return np.sort(varying[np.argsort(-telling, kind="stable")[:most]])


def scramble(keys: Ints) -> Ints:
    """Spread 64-bit keys evenly over the non-negative int64 range (the SplitMix64 finaliser)."""
    mixed = keys.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, multiplier in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(multiplier)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(1)).astype(np.int64)
