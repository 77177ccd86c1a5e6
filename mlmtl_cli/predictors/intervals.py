"""Prediction intervals: a model of each row's scale of error, times quantiles of scaled held-out errors."""

from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.dataset import Dataset, Status
from mlmtl_cli.predictors.additive import Additive, Term
from mlmtl_cli.predictors.base import Stored
from mlmtl_cli.predictors.pooled import look_up

FEW_ROWS = 6  # a level with fewer is known less well


@dataclass(frozen=True, eq=False)
class ScaleInputs(Stored):
    """What the size of a row's error may depend on, besides its task and its case."""

    kind = "scale_inputs"

    origin: float  # the prediction enters as arcsinh((prediction − origin) / unit)
    unit: float
    features: Ints  # columns of x
    level_rows: tuple[Ints, ...]  # (p_m,) the training rows of each level

    def rows(self, data: Dataset, means: Floats, cases: Ints, counts: Ints | None = None) -> Dataset:
        """`counts` (n, modes) are the training rows of each row's levels, if they are not `level_rows`."""
        known = [
            look_up(1.0 * rows, codes) for rows, codes in zip(self.level_rows, data.tasks.T, strict=False)
        ]
        exposure = np.ones(len(data)) if data.exposure is None else np.maximum(data.exposure, 1e-9)
        columns = [
            self.position(means),
            np.log(exposure),
            np.log(np.maximum(data.row_weights / exposure**2, 1e-9)),
            *(
                np.maximum(1 / np.maximum(each, 1) - 1 / FEW_ROWS, 0) * (each > 0)
                for each in (known if counts is None else counts.T)
            ),
            data.x[:, self.features],
        ]
        return Dataset(np.column_stack(columns), data.y, data.tasks, data.shape, categories=cases[:, None])

    def position(self, means: Floats) -> Floats:
        return np.arcsinh((means - self.origin) / self.unit)


@dataclass(frozen=True, eq=False)
class Intervals(Stored):
    """There is a case for seen tasks, one for new combinations, and one for a new level of each mode."""

    kind = "intervals"

    inputs: ScaleInputs
    scale: Additive  # gives the logarithm of a row's scale
    tails: Floats  # (Q,) −log(1 − level), rising from 0
    positions: Floats  # (B,) of predictions, between which the shape of the errors changes gradually
    widths: Floats  # (cases, B, 2, Q) below and above the prediction, in units of the scale
    has_rows: tuple[Mask | Floats, ...]  # (p_m,); between 0 and 1 for a level that was added with few rows
    nested: Mask  # (modes, modes) whether each level of the second mode lies within one of the first

    def bounds(self, data: Dataset, means: Floats, status: Ints, level: float) -> tuple[Floats, Floats]:
        tail = -np.log1p(-level)
        table = np.apply_along_axis(lambda row: np.interp(tail, self.tails, row), -1, self.widths)
        table *= max(tail / self.tails[-1], 1.0)

        def sides(rows: Dataset, means: Floats, cases: Ints) -> Floats:
            place = np.interp(self.inputs.position(means), self.positions, np.arange(len(self.positions)))
            left, right = np.floor(place).astype(int), np.ceil(place).astype(int)
            shape = table[cases, left].T + (place - left) * (table[cases, right] - table[cases, left]).T
            return shape * np.exp(self.scale.predict(self.inputs.rows(rows, means, cases)))

        widths = sides(data, means, np.where(status == Status.NEW_LEVEL, Status.SEEN, status))
        # With new levels in several modes, what each adds to the variance adds up.
        pairs = zip(self.has_rows, data.tasks.T, strict=True)
        novelty = np.array([1 - look_up(1.0 * known, codes) for known, codes in pairs])
        novelty *= 1 - (self.nested[:, :, None] * novelty[:, None]).max(axis=0)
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

    def widened(self, data: Dataset, means: Floats, known: tuple[int, ...]) -> "Intervals":
        """Wider for each level beyond the shape `known` whose rows in `data` err more than is allowed for."""
        intervals = self
        for mode, (codes, first) in enumerate(zip(data.tasks.T, known, strict=True)):
            lower, upper = intervals.bounds(data, means, np.full(len(data), Status.SEEN), 0.5)
            ratios = 2 * np.abs(data.y - means) / (upper - lower + 1e-300)
            added = np.unique(codes[codes >= first])
            parts = np.split(ratios[np.argsort(codes)], np.sort(codes).searchsorted(added))[1:]
            logs = [np.log(max(np.median(np.append(part, [1.0, 1.0])), 1.0)) for part in parts]
            if any(logs):
                term = Term(
                    (mode,), np.zeros(1, dtype=int), np.ones(1), added[:, None], np.append(logs, 0.0)[:, None]
                )
                scale, limits = (
                    intervals.scale,
                    (known, -np.inf, max(logs) + (intervals.scale.limits or (0, np.inf))[1]),
                )
                scale = replace(scale, terms=(*scale.terms, term), added_limits=(*scale.added_limits, limits))
                intervals = replace(intervals, scale=scale)
        return intervals

    def extended(self, data: Dataset, earlier_rows: int) -> "Intervals":
        """A level that `data` adds counts as new as far as it has fewer rows than the average one."""
        has_rows, level_rows = [], []
        for mode, (known, counts) in enumerate(zip(self.has_rows, data.level_rows(), strict=True)):
            added = counts[len(known) :]
            has_rows.append(np.append(known, np.minimum(added * known.sum() / earlier_rows, 1.0)))
            level_rows += [np.append(each, added) for each in self.inputs.level_rows[mode : mode + 1]]
        return replace(
            self, has_rows=tuple(has_rows), inputs=replace(self.inputs, level_rows=tuple(level_rows))
        )
