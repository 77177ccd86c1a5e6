"""Columns of an additive model that read a row's levels, or two of its features."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, find_rows, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.predictors.base import Stored

PRODUCT_REACH = 1.5  # each factor stays within three standard deviations, so that a product cannot explode


class Block(Stored):
    @property
    def width(self) -> int:
        raise NotImplementedError

    def values(self, data: Dataset) -> Floats:
        """(n, width)"""
        raise NotImplementedError

    def of_tasks(self, tasks: Ints) -> Floats:
        """(T, width) where the features are average."""
        return np.zeros((len(tasks), self.width))

    def with_units_of(self, data: Dataset) -> Self:
        """The same, but knowing the further levels of `data` too."""
        return self


@dataclass(frozen=True, eq=False)
class LevelMeans(Block):
    """Each unit's own mean of some features (Mundlak, 1978).

    Dear products differ in more than their price. With these columns beside it, a feature's slope is the one
    within units, and theirs is how far the relation between units differs from that.
    """

    kind = "level_means"

    index: tuple[int, ...]  # task modes
    sources: Ints  # (k,) columns of x
    centre: Floats
    scale: Floats
    reliability: Floats  # (k,) how much one row's value says of its unit's mean
    units: Ints  # (U, modes)
    means: Floats  # (U, k) centred and scaled

    @property
    def width(self) -> int:
        return len(self.sources)

    def values(self, data: Dataset) -> Floats:
        unit, x = (
            find_rows(self.units, data.tasks[:, self.index]),
            data.x if data.unchanged is None else data.unchanged,
        )
        values = self.means[unit]
        values[unit < 0] = self.reliability * (x[np.ix_(unit < 0, self.sources)] - self.centre) / self.scale
        return values

    def of_tasks(self, tasks: Ints) -> Floats:
        unit = find_rows(self.units, tasks[:, self.index])
        return self.means[unit] * (unit >= 0)[:, None]

    def with_units_of(self, data: Dataset) -> Self:
        rows = np.flatnonzero(find_rows(self.units, data.tasks[:, self.index]) < 0)
        units, unit = distinct_rows(data.tasks[rows][:, self.index])
        means = sum_by(unit, data.x[np.ix_(rows, self.sources)], len(units)) / np.bincount(unit)[:, None]
        return replace(
            self,
            units=np.vstack([self.units, units]),
            means=np.vstack([self.means, (means - self.centre) / self.scale]),
        )


@dataclass(frozen=True, eq=False)
class Products(Block):
    """Of two features each, so that the effect of one can grow with the other."""

    kind = "products"

    pairs: Ints  # (k, 2) columns of x
    centre: Floats  # (k, 2)
    scale: Floats  # (k, 2)

    @property
    def width(self) -> int:
        return len(self.pairs)

    def values(self, data: Dataset) -> Floats:
        factors = ((data.x[:, self.pairs] - self.centre) / self.scale).clip(-PRODUCT_REACH, PRODUCT_REACH)
        return factors[:, :, 0] * factors[:, :, 1]
