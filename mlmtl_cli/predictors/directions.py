"""Keeping a feature's effect to one direction, in every task."""

from dataclasses import dataclass

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.predictors.base import Stored


@dataclass(frozen=True, eq=False)
class Direction(Stored):
    """A response is followed outwards from a usual value, and stays level wherever it would turn back."""

    kind = "direction"

    column: int  # of x
    sign: int
    grid: Floats  # rising values, between which the response is straight
    usual: int  # a place in the grid

    def kept(self, responses: Floats) -> Floats:
        """(…, grid)"""
        rising = self.sign * responses
        below = np.minimum.accumulate(rising[..., self.usual :: -1], axis=-1)[..., :0:-1]
        return self.sign * np.concatenate(
            [below, np.maximum.accumulate(rising[..., self.usual :], axis=-1)], axis=-1
        )

    def read(self, responses: Floats, which: Ints, values: Floats) -> Floats:
        """(n,) for each row, one of the `responses` (R, grid) at its value."""
        kept, place = (
            self.kept(responses),
            np.interp(values, self.grid, np.arange(len(self.grid), dtype=float)),
        )
        left = np.minimum(place.astype(np.intp), len(self.grid) - 2)
        return kept[which, left] + (place - left) * (kept[which, left + 1] - kept[which, left])
