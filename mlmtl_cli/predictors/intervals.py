"""Prediction intervals, read from tables of held-out errors."""

from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.dataset import Dataset, Status
from mlmtl_cli.predictors.pooled import look_up


@dataclass(frozen=True, eq=False)
class Intervals:
    """There is a case for seen tasks, one for new combinations, and one for a new level of each mode."""

    tails: Floats  # (Q,) −log(1 − level), rising from 0
    widths: Floats  # (cases, Q) half widths
    scales: Floats  # (cases, p + 1) a multiplier for each level of the last mode, then for any other
    has_rows: tuple[Mask | Floats, ...]  # (p_m,); between 0 and 1 for a level that was added with few rows

    def bounds(self, scores: Floats, status: Ints, tasks: Ints, level: float) -> tuple[Floats, Floats]:
        tail = -np.log1p(-level)
        widths = np.array([np.interp(tail, self.tails, row) for row in self.widths])
        table = (widths * max(tail / self.tails[-1], 1.0))[:, None] * self.scales
        last = np.minimum(tasks[:, -1], self.scales.shape[1] - 1)
        half = table[np.where(status == Status.NEW_LEVEL, Status.SEEN, status), last]

        # With new levels in several modes, what each adds to the variance adds up.
        novelty = np.array(
            [1 - look_up(1.0 * known, codes) for known, codes in zip(self.has_rows, tasks.T, strict=True)]
        )
        new = np.flatnonzero(novelty.any(axis=0))
        variances = table[Status.NEW_LEVEL :, last[new]] ** 2 * novelty[:, new]
        summed = variances.sum(axis=0) - (novelty[:, new].sum(axis=0) - 1) * half[new] ** 2
        half[new] = np.sqrt(np.maximum(summed, variances.max(axis=0)))
        return scores - half, scores + half

    def extended(self, data: Dataset, earlier_rows: int) -> "Intervals":
        """A level that `data` adds counts as new as far as it has fewer rows than the average one."""
        has_rows = []
        for known, codes, size in zip(self.has_rows, data.tasks.T, data.shape, strict=True):
            shares = np.bincount(codes, minlength=size) * known.sum() / earlier_rows
            has_rows.append(np.append(known, np.minimum(shares[len(known) :], 1.0)))
        return replace(self, has_rows=tuple(has_rows))
