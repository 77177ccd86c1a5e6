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
    usual: float  # where a level has no mean of its own

    def read(self, responses: Floats, usual: Floats, which: Ints, values: Floats) -> Floats:
        """(n,) for each row, one of the `responses` (R, grid) at its value. Each has a `usual` value."""
        places = np.arange(len(self.grid))
        after = places - np.interp(usual, self.grid, places).round()[:, None]
        above = np.maximum.accumulate(np.where(after >= 0, self.sign * responses, -np.inf), axis=1)
        below = np.minimum.accumulate(np.where(after <= 0, self.sign * responses, np.inf)[:, ::-1], axis=1)
        kept, place = (
            self.sign * np.where(after >= 0, above, below[:, ::-1]),
            np.interp(values, self.grid, places),
        )
        left = np.minimum(place.astype(np.intp), len(self.grid) - 2)
        return kept[which, left] + (place - left) * (kept[which, left + 1] - kept[which, left])
