"""Prediction intervals, read from tables of held-out errors."""

from dataclasses import dataclass

import numpy as np

from mlmtl_cli.arrays import Floats, Ints, Mask
from mlmtl_cli.dataset import UNSEEN, Status


@dataclass(frozen=True, eq=False)
class Intervals:
    """There is a case for seen tasks, one for new combinations, and one for a new level of each mode."""

    tails: Floats  # (Q,) −log(1 − level), rising from 0
    widths: Floats  # (cases, Q) half widths
    scales: Floats  # (cases, p + 1) a multiplier for each level of the last mode, then for any other
    has_rows: tuple[Mask, ...]  # (p_m,)

    def bounds(self, scores: Floats, status: Ints, tasks: Ints, level: float) -> tuple[Floats, Floats]:
        tail = -np.log1p(-level)
        widths = np.array([np.interp(tail, self.tails, row) for row in self.widths])
        table = (widths * max(tail / self.tails[-1], 1.0))[:, None] * self.scales
        last = np.minimum(tasks[:, -1], self.scales.shape[1] - 1)
        half = table[np.minimum(status, Status.NEW_COMBINATION), last]

        # With new levels in several modes, what each adds to the variance adds up.
        new = np.flatnonzero(status == Status.NEW_LEVEL)
        unknown = np.array(
            [
                (codes == UNSEEN) | np.isin(codes, np.flatnonzero(~known))
                for codes, known in zip(tasks[new].T, self.has_rows, strict=True)
            ]
        )
        variances, seen = table[Status.NEW_LEVEL :, last[new]] ** 2 * unknown, table[0, last[new]] ** 2
        summed = variances.sum(axis=0) - (unknown.sum(axis=0) - 1) * seen
        half[new] = np.sqrt(np.maximum(summed, variances.max(axis=0)))
        return scores - half, scores + half
