"""The intervals of formats 1 and 2, which are bounds for single rows and no distribution."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.dataset import Dataset, Status
from mlmtl_cli.predictors.distribution import ErrorScales
from mlmtl_cli.predictors.traits import Trait


def old_bounds(model: Any, data: Dataset, status: Ints, level: float, widening: Floats) -> Floats:
    """(2, n) in the user's units. Those of a doubtful row also hold the interval at the edge of the training
    range, times its `widening`."""

    def bounds(rows: Dataset, status: Ints) -> tuple[Floats, Floats]:
        means = model.encoder.likelihood.mean(model.predictor.predict(rows))
        ends = model.intervals.bounds(rows, means, status, level)
        return model.encoder.totals(np.array(ends), rows), model.within_limits(
            model.encoder.totals(means, rows), rows
        )

    found = model.within_limits(bounds(data, status)[0], data)
    if model.record.widens and len(rows := np.flatnonzero(widening > 1)):
        edge = replace(data.take(rows), x=model.encoder.within_range(data.x[rows]))
        ends, centre = bounds(edge, status[rows])
        below, above = model.within_limits(
            centre + widening[rows] * (model.within_limits(ends, edge) - centre), edge
        )
        found[:, rows] = np.minimum(found[0, rows], below), np.maximum(found[1, rows], above)
    return found


@dataclass(frozen=True, eq=False)
class TraitOfZeros(Trait):
    """It takes an encoded 0 for a blank."""

    kind = "trait"

    def lacking(self, data: Dataset) -> Mask:
        return np.all(data.x[:, self.columns] == 0, axis=1)


@dataclass(frozen=True, eq=False)
class Intervals(ErrorScales):
    kind = "intervals"

    tails: Floats  # (Q,) −log(1 − level), rising from 0
    widths: Floats  # (cases, B, 2, Q) below and above the prediction, in units of the scale

    def usual_errors(self, data: Dataset, means: Floats, clues: Floats) -> Floats:
        return np.ptp(self.bounds(data, means, np.full(len(data), Status.SEEN), 0.5), axis=0) / 2

    def bounds(self, data: Dataset, means: Floats, status: Ints, level: float) -> tuple[Floats, Floats]:
        tail = -np.log1p(-level)
        table = np.apply_along_axis(lambda row: np.interp(tail, self.tails, row), -1, self.widths)
        table *= max(tail / self.tails[-1], 1.0)

        def sides(rows: Dataset, means: Floats, cases: Ints) -> Floats:
            place = self.places(means)
            left, right = np.floor(place).astype(int), np.ceil(place).astype(int)
            shape = table[cases, left].T + (place - left) * (table[cases, right] - table[cases, left]).T
            return shape * self.scales(rows, means, cases)

        widths = sides(data, means, np.where(status == Status.NEW_LEVEL, Status.SEEN, status))
        novelty = self.novelty(data.tasks)
        if len(new := np.flatnonzero(novelty.any(axis=0))):
            rows, novelty = data.take(new), novelty[:, new]
            variances = np.array(
                [
                    share * sides(rows, means[new], np.full(len(new), case)) ** 2
                    for case, share in enumerate(novelty, Status.NEW_LEVEL)
                ]
            )
            summed = variances.sum(axis=0) - (novelty.sum(axis=0) - 1) * widths[:, new] ** 2
            widths[:, new] = np.sqrt(np.maximum(summed, variances.max(axis=0)))
        return means - widths[0], means + widths[1]
