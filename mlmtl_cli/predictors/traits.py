"""Features that describe a level, such as a shop's size, so that a blank one can be filled from its level."""

from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.stored import Stored


@dataclass(frozen=True, eq=False)
class Trait(Stored):
    kind = "level_values"

    mode: int
    columns: Ints  # of x
    values: Floats  # (levels, columns)

    def lacking(self, data: Dataset) -> Mask:
        return _blank(data, self.columns)


def filled(data: Dataset, traits: tuple[Trait, ...]) -> Dataset:
    x = data.x
    for trait in traits:
        level = data.tasks[:, trait.mode]
        blank = trait.lacking(data) & (level >= 0) & (level < len(trait.values))
        if blank.any():
            x = x.copy() if x is data.x else x
            x[np.ix_(blank, trait.columns)] = trait.values[level[blank]]
    return data if x is data.x else replace(data, x=x)


def find_traits(data: Dataset) -> tuple[Trait, ...]:
    """Each feature that has one value in each level of some mode, blanks aside."""
    features = [each.columns for each in data.schema.features if each.kind != "codes"] if data.schema else []
    traits = []
    for columns in map(np.array, features):
        given = np.flatnonzero(~_blank(data, columns))
        for mode in np.argsort(data.shape, kind="stable").tolist():
            if (
                len(given) > 1.5 * data.shape[mode] > 1.5
                and (values := by_level(data, mode, given, columns)) is not None
            ):
                traits.append(Trait(mode, columns, values))
                break
    return tuple(traits)


def _blank(data: Dataset, columns: Ints) -> Mask:
    return np.zeros(len(data), dtype=bool) if data.blank is None else data.blank[:, columns[0]]


def by_level(data: Dataset, mode: int, rows: Ints, columns: Ints) -> Floats | None:
    """(levels, columns) the value that all `rows` of each level have, or None if they differ."""
    values = np.zeros((data.shape[mode], len(columns)))
    for part in rows[:2000], rows:  # most features fail at once
        level, cells = data.tasks[part, mode], data.x[np.ix_(part, columns)]
        values[level] = cells
        if (values[level] != cells).any():
            return None
    return values
