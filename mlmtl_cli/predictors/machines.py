"""Fitted factorization machines. Several posterior draws sit side by side as further components."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.predictors.base import Predictor
from mlmtl_cli.predictors.views import TaskWeights, is_dense, pieces, task_positions, views_of


@dataclass(frozen=True, eq=False)
class FactorMachine(Predictor):
    """Linear terms, plus products across the views and task modes or, if `pairwise`, over all feature pairs.

    A task mode's tables end in one more row, the mean level, which the code UNSEEN selects.
    """

    kind = "factor_machine"

    columns: Ints  # of x, the last view
    tasks: Ints  # (T, modes)
    offset: Floats  # (draws,), or (1,) here and in the other linear terms if the draws are averaged
    factors: tuple[Floats, ...]  # for each view, then each task mode: (width, draws·rank)
    constants: tuple[Floats, ...]  # for each view: (draws·rank,)
    shared: tuple[Floats, ...]  # for each view: (width, draws); or none
    levels: tuple[Floats, ...]  # for each task mode: offsets (levels + 1, draws); or none
    specific: tuple[TaskWeights, ...]  # for each view, or none
    draws: int = 1
    pairwise: bool = False
    log_odds: bool = False  # draws are averaged as probabilities
    stand_ins: tuple[
        Floats, ...
    ] = ()  # for each named view, or none: its part in a row with no known feature

    def predict(self, data: Dataset) -> Floats:
        views = views_of(data, self.columns)
        scores = self._interactions(views, data.tasks) + self.offset
        for view, weights in zip(views, self.shared, strict=False):
            scores += view @ weights
        for offsets, levels in zip(self.levels, data.tasks.T, strict=False):
            scores += offsets[levels]
        position = task_positions(self.tasks, data)
        for view, specific in zip(views, self.specific, strict=False):
            scores += specific.scores(view, position)
        if not self.log_odds or self.draws == 1:
            return scores.mean(axis=1)
        positive, negative = (
            np.logaddexp.reduce(-np.logaddexp(0.0, sign * scores), axis=1) for sign in (-1, 1)
        )
        return positive - negative

    def _interactions(self, views: list[Any], tasks: Ints) -> Floats:
        """(n, draws), or their mean (n, 1) if nothing needs them apart."""
        apart = self.draws if self.log_odds else 1
        modes = self.factors[len(views) :]
        # Matching types spare each piece a converted copy of the factors.
        tables = [
            table.astype(float, copy=False) if is_dense(view) else table
            for view, table in zip(views, self.factors, strict=False)
        ]
        views = [view.astype(table.dtype, copy=False) for view, table in zip(views, tables, strict=True)]
        scores = np.empty((len(tasks), apart))
        for piece in pieces(len(tasks), modes[0].shape[1]):
            parts = [view[piece] @ table for view, table in zip(views, tables, strict=True)]
            for part, stand_in in zip(parts, self.stand_ins, strict=False):
                part[~part.any(axis=1)] = stand_in
            for part, constant in zip(parts, self.constants, strict=True):
                part += constant
            parts += [table[levels] for table, levels in zip(modes, tasks[piece].T, strict=True)]
            terms = parts[0]
            for part in parts[1:]:
                (np.add if self.pairwise else np.multiply)(terms, part, out=terms)
            if self.pairwise:
                terms *= terms / 2
            scores[piece] = terms.reshape(len(terms), apart, -1).sum(axis=2)
        if self.pairwise:  # a feature does not pair with itself
            halves = [np.square(table).sum(axis=1) / 2 for table in self.factors]
            for view, half in zip(views, halves, strict=False):
                scores[:, 0] -= (view * view if is_dense(view) else view.multiply(view)) @ half
            scores[:, 0] -= sum(map(np.ndarray.__getitem__, halves[len(views) :], tasks.T))
        return scores * (apart / self.draws)

    def describe(self) -> dict[str, Any]:
        facts = {"ranks": [self.factors[0].shape[1] // self.draws]}
        return facts | {"stored_draws": self.draws} if self.draws > 1 else facts

    def level_factors(self) -> list[Floats] | None:
        return [table[:-1] for table in self.factors[len(self.constants) :]]
