"""The errors to expect of a prediction: a model of their scale, times shapes from held-out errors."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.dataset import Dataset, Status
from mlmtl_cli.core.stored import Stored
from mlmtl_cli.predictors.additive import Additive, Term
from mlmtl_cli.predictors.marginals import SCORES
from mlmtl_cli.predictors.pooled import look_up

FEW_ROWS = 6  # a level with fewer is known less well
WIDTH = np.searchsorted(SCORES, [-1.61, 1.59])  # the nodes between which a shape's width is measured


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


def with_clues(data: Dataset, means: Floats, clues: Floats) -> tuple[Dataset, Floats, Floats]:
    """The rows and predictions as the scale model reads them, and the unit in which it measures errors.

    Where a predictor gives clues (see `Predictor.error_clues`), they stand in for the features.
    """
    if not clues.size:
        return data, means, np.ones(len(data))
    return replace(data, x=clues[:, 2:]), clues[:, 1], clues[:, 0]


@dataclass(frozen=True, eq=False)
class ErrorScales(Stored):
    """There is a case for seen tasks, one for new combinations, and one for a new level of each mode."""

    inputs: ScaleInputs
    scale: Additive  # gives the logarithm of a row's scale
    positions: Floats  # (B,) of predictions, between which the shape of the errors changes gradually
    has_rows: tuple[Mask | Floats, ...]  # (p_m,); between 0 and 1 for a level that was added with few rows
    nested: Mask  # (modes, modes) whether each level of the second mode lies within one of the first

    def places(self, means: Floats) -> Floats:
        return np.interp(self.inputs.position(means), self.positions, np.arange(len(self.positions)))

    def scales(self, data: Dataset, means: Floats, cases: Ints) -> Floats:
        return np.exp(self.scale.predict(self.inputs.rows(data, means, cases)))

    def novelty(self, tasks: Ints) -> Floats:
        """(modes, n) how far each level is new. One that lies within a new level adds nothing to that."""
        pairs = zip(self.has_rows, tasks.T, strict=True)
        novelty = np.array([1 - look_up(1.0 * known, codes) for known, codes in pairs])
        return novelty * (1 - (self.nested[:, :, None] * novelty[:, None]).max(axis=0))

    def usual_errors(self, data: Dataset, means: Floats, clues: Floats) -> Floats:
        """(n,) about the median size of an error, in a task that has rows."""
        raise NotImplementedError

    def extended(self, data: Dataset, means: Floats, clues: Floats, earlier_rows: int) -> Self:
        """A level that `data` adds counts as new as far as it has fewer rows than the average one. Its scale
        grows if its rows err more than is allowed for."""
        known, has_rows, level_rows = tuple(map(len, self.has_rows)), [], []
        for mode, (own, counts) in enumerate(zip(self.has_rows, data.level_rows(), strict=True)):
            added = counts[len(own) :]
            # Clues already allow for few rows, and a new level's errors are in other units of theirs.
            share = added if clues.size else added * own.sum() / earlier_rows
            has_rows.append(np.append(own, np.minimum(share, 1.0)))
            level_rows += [np.append(each, added) for each in self.inputs.level_rows[mode : mode + 1]]
        grown = replace(
            self, has_rows=tuple(has_rows), inputs=replace(self.inputs, level_rows=tuple(level_rows))
        )
        for mode, (codes, first) in enumerate(zip(data.tasks.T, known, strict=True)):
            ratios = np.abs(data.y - means) / (grown.usual_errors(data, means, clues) + 1e-300)
            added = np.unique(codes[codes >= first])
            parts = np.split(ratios[np.argsort(codes)], np.sort(codes).searchsorted(added))[1:]
            logs = [np.log(max(np.median(np.append(part, [1.0, 1.0])), 1.0)) for part in parts]
            if any(logs):
                scale, effects = grown.scale, np.append(logs, 0.0)[:, None]
                term = Term((mode,), np.zeros(1, dtype=int), np.ones(1), added[:, None], effects)
                low, high = scale.limits or (-np.inf, np.inf)
                limits = known, low, max(logs) + high
                scale = replace(scale, terms=(*scale.terms, term), added_limits=(*scale.added_limits, limits))
                grown = replace(grown, scale=scale)
        return grown


@dataclass(frozen=True, eq=False)
class Distribution(ErrorScales):
    kind = "distribution"

    shapes: Floats  # (cases, B, SCORES) quantiles of an error over its scale

    def errors(self, data: Dataset, means: Floats, status: Ints, clues: Floats) -> tuple[Floats, Floats]:
        """Each row's place among the shapes, and its scale (n, cases) for each case, in the units of y."""
        data, means, units = with_clues(data, means, clues)
        rows, places, scales = (
            np.arange(len(data)),
            self.places(means),
            np.zeros((len(data), len(self.shapes))),
        )
        known = np.where(status == Status.NEW_LEVEL, Status.SEEN, status)
        scales[rows, known] = self.scales(data, means, known)
        if len(new := np.flatnonzero((novelty := self.novelty(data.tasks)).any(axis=0))):
            # With new levels in several modes, what each adds to the variance adds up.
            shares, own, data = np.zeros((len(new), len(self.shapes))), scales[new], data.take(new)
            shares[:, Status.NEW_LEVEL :] = novelty[:, new].T
            for case in np.flatnonzero(shares.any(axis=0)):
                own[:, case] = self.scales(data, means[new], np.full(len(new), case))
            shares[np.arange(len(new)), known[new]] = 1 - shares.sum(axis=1)
            widths = own * self._widths(places[new])
            variances = np.maximum((shares * widths**2).sum(axis=1), (shares * widths**2).max(axis=1))
            shares = shares.clip(0)
            scales[new] = shares * own * (np.sqrt(variances) / (shares * widths).sum(axis=1))[:, None]
        return places, scales * units[:, None]

    def usual_errors(self, data: Dataset, means: Floats, clues: Floats) -> Floats:
        places, scales = self.errors(data, means, np.full(len(data), Status.SEEN), clues)
        return (scales * self._widths(places)).sum(axis=1) * 0.6745 / np.ptp(SCORES[WIDTH])

    def _widths(self, places: Floats) -> Floats:
        """(n, cases)"""
        widths = np.ptp(self.shapes[:, :, WIDTH], axis=2) + 1e-100
        return np.column_stack([np.interp(places, np.arange(len(each)), each) for each in widths])
