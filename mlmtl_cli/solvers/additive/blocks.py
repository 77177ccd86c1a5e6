"""Which level means and products of features a table's basis gets."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.predictors.basis import Basis
from mlmtl_cli.predictors.blocks import Block, LevelMeans, Products
from mlmtl_cli.solvers.additive.rows import Rows
from mlmtl_cli.solvers.additive.structure import CONSTANT, REPLICATED, task_indexes

MOST_MEANS = 12  # for each index
MOST_FACTORS = 6  # numbers whose products are offered: those that go most with the target


def with_blocks(basis: Basis, data: Dataset) -> Basis:
    directed = (
        [each.columns[0] for each in data.schema.features if each.name in data.schema.directions]
        if data.schema
        else []
    )
    blocks: list[Block] = [*_level_means(basis, data, directed)]
    numbers = [each.signal.columns[0] for each in basis.curves if not each.signal.period]
    numbers = [column for column in numbers if column not in directed][:MOST_FACTORS]
    if len(numbers) > 1:
        pairs, line = np.array(list(combinations(numbers, 2))), np.zeros(basis.n_features, dtype=int)
        line[basis.lines] = np.arange(len(basis.lines))
        blocks.append(Products(pairs, basis.centre[line[pairs]], basis.scale[line[pairs]]))
    return replace(basis, blocks=tuple(blocks))


def _level_means(basis: Basis, data: Dataset, directed: list[int]) -> Iterator[LevelMeans]:
    """For the features that vary within units, and in which units differ by more than chance."""
    rows, x = Rows(data, basis), data.x[:, basis.lines] - basis.centre
    left: Floats = x  # what the coarser indexes' means leave
    for index in sorted(task_indexes(rows), key=lambda each: len(rows.units(each))):
        units = rows.units(index)
        if len(units) < 2 or len(data) < REPLICATED * len(units):
            continue
        counts = np.bincount(units.of_row)[:, None]
        means, further = (sum_by(units.of_row, each, len(units)) / counts for each in (x, left))
        within = (x - means[units.of_row]).var(axis=0) * len(data) / (len(data) - len(units))
        reliability = 1 - within / x.var(axis=0)
        between = (counts * further**2).sum(axis=0) / (len(units) - 1)
        chance = 1 + 3 * np.sqrt(2 / (len(units) - 1) + 2 / (len(data) - len(units)))
        differs = (between > chance * within) & (within > CONSTANT * x.var(axis=0))
        chosen: Ints = np.sort(
            np.argsort(-reliability * differs, kind="stable")[: min(differs.sum(), MOST_MEANS)]
        )
        left = left - further[units.of_row] * differs
        if len(chosen):
            sources, scale = basis.lines[chosen], basis.scale[chosen]
            # Where the user fixed a direction, a new level's mean must not move with the row's own value.
            reliability = reliability[chosen].clip(0) * ~np.isin(sources, directed)
            yield LevelMeans(
                index,
                sources,
                basis.centre[chosen],
                scale,
                reliability,
                units.codes,
                means[:, chosen] / scale,
            )
