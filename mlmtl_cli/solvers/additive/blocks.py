"""Which level means, products of features and kernels a table's basis gets."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.threads import in_parallel
from mlmtl_cli.predictors.basis import Basis
from mlmtl_cli.predictors.blocks import Block, LevelKernel, LevelMeans, Products
from mlmtl_cli.solvers.additive.rows import Rows, Units
from mlmtl_cli.solvers.additive.structure import CONSTANT, REPLICATED, task_indexes

KERNEL_CELLS = 10_000_000  # rows × coordinates
MOST_MEANS = 12  # for each index
MOST_FACTORS = 6  # numbers whose products are offered: those that go most with the target


def with_blocks(basis: Basis, data: Dataset) -> Basis:
    directed = _directed(data)
    blocks: list[Block] = [*level_means(basis, data)]
    numbers = [each.signal.columns[0] for each in basis.curves if not each.signal.period]
    numbers = [column for column in numbers if column not in directed][:MOST_FACTORS]
    if len(numbers) > 1:
        pairs, line = np.array(list(combinations(numbers, 2))), np.zeros(basis.n_features, dtype=int)
        line[basis.lines] = np.arange(len(basis.lines))
        blocks.append(Products(pairs, basis.centre[line[pairs]], basis.scale[line[pairs]]))
    return replace(basis, blocks=(*blocks, *_kernels(data)))


def _directed(data: Dataset) -> list[int]:
    schema = data.schema
    return [each.columns[0] for each in schema.features if each.name in schema.directions] if schema else []


def _kernels(data: Dataset) -> Iterator[LevelKernel]:
    attributes = data.schema.attributes if data.schema else ()
    most = max(KERNEL_CELLS // len(data) // max(sum(len(each.coordinates) for each in attributes), 1), 8)
    for source, each in enumerate(attributes):
        for number, coordinates in enumerate(each.coordinates):
            none = np.zeros((1, min(coordinates.shape[1], most)), np.float32)
            yield LevelKernel(each.mode, source, number, none).with_units_of(data)


def level_means(basis: Basis, data: Dataset) -> Iterator[LevelMeans]:
    """For the features that vary within units, and in which units differ by more than chance."""
    rows, x = Rows(data, basis), data.x[:, basis.lines] - basis.centre
    left: Floats = x  # what the coarser indexes' means leave
    indexes = sorted(task_indexes(rows), key=lambda each: len(rows.units(each)))
    indexes = [each for each in indexes if 2 <= len(rows.units(each)) <= len(data) / REPLICATED]

    def spread(units: Units) -> tuple[Floats, Floats]:
        means = sum_by(units.of_row, x, len(units)) / np.bincount(units.of_row)[:, None]
        return means, (x - means[units.of_row]).var(axis=0) * len(data) / (len(data) - len(units))

    variances = x.var(axis=0)
    for index, (means, within) in zip(
        indexes, in_parallel(spread, list(map(rows.units, indexes))), strict=True
    ):
        units = rows.units(index)
        counts = np.bincount(units.of_row)[:, None]
        further = means if left is x else sum_by(units.of_row, left, len(units)) / counts
        reliability = 1 - within / variances
        between = (counts * further**2).sum(axis=0) / (len(units) - 1)
        chance = 1 + 3 * np.sqrt(2 / (len(units) - 1) + 2 / (len(data) - len(units)))
        differs = (between > chance * within) & (within > CONSTANT * variances)
        chosen: Ints = np.sort(
            np.argsort(-reliability * differs, kind="stable")[: min(differs.sum(), MOST_MEANS)]
        )
        if len(chosen):
            left = left - further[units.of_row] * differs
            sources, scale = basis.lines[chosen], basis.scale[chosen]
            # Where the user fixed a direction, a new level's mean must not move with the row's own value.
            reliability = reliability[chosen].clip(0) * ~np.isin(sources, _directed(data))
            yield LevelMeans(
                index,
                sources,
                basis.centre[chosen],
                scale,
                reliability,
                units.codes,
                means[:, chosen] / scale,
            )
