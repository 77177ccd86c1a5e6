"""A sum of terms, each with its index, its columns and its prior, and perhaps a low-rank interaction."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, find_rows
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.predictors.base import LinearPredictor, Stored
from mlmtl_cli.predictors.basis import Basis
from mlmtl_cli.predictors.tensors import Tucker

PIECE_CELLS = 2**21  # bounds the temporary columns


@dataclass(frozen=True, eq=False)
class Term(Stored):
    """Each *unit*, a combination of the keys in `index`, has a normal effect on each of `columns`."""

    kind = "term"

    index: tuple[int, ...]  # keys of the Basis; none for the term that all rows share
    columns: Ints  # (k,) of the Basis, rising
    variances: Floats  # (k,) in units of the noise variance
    units: Ints = field(default_factory=lambda: np.empty((0, 0), dtype=np.int64))  # (U, len(index))
    effects: Floats = field(default_factory=lambda: np.empty((0, 0)))  # (U + 1, k); last, of any other unit
    rows: Ints | None = None  # (U,) how many training rows each unit had
    errors: Floats | None = None  # (U, k) standard errors of `effects`, where they were computed

    def effects_for(self, keys: list[Ints], count: int) -> Floats:
        """(count, k), given the codes of each key in `index`."""
        if not keys:
            return np.broadcast_to(self.effects[0], (count, len(self.columns)))
        return self.effects.take(find_rows(self.units, np.column_stack(keys)), axis=0)


@dataclass(frozen=True, eq=False)
class LowRank(Stored):
    """A Tucker tensor of further weights for each task."""

    kind = "low_rank"

    columns: Ints  # of the Basis: the constant and some lines
    tucker: Tucker
    covariances: tuple[Floats, ...]  # (k_m, k_m) the prior of a level's row, for each task mode


@dataclass(frozen=True, eq=False)
class Additive(LinearPredictor):
    """Scores on the scale of the link. As a linear predictor it is the tasks' intercepts and lines alone."""

    kind = "additive"

    basis: Basis
    shape: tuple[int, ...]
    terms: tuple[Term, ...]  # the first is shared by all rows
    noise: float  # the variance of a row of weight 1, or the likelihood's dispersion
    spread: Floats  # the mean square of each column of the Basis
    interaction: LowRank | None = None
    group_key: int | None = None
    limits: tuple[float, float] | None = None  # of the scores, where a link would magnify a stray one
    # For each extension: the shape before it, and the limits for tasks with a level that it added.
    added_limits: tuple[tuple[tuple[int, ...], float, float], ...] = ()
    covariance: Floats | None = None  # of the shared term's effects, where it was computed

    @property
    def task_terms(self) -> list[Term]:
        return [term for term in self.terms if all(key < len(self.shape) for key in term.index)]

    def predict(self, data: Dataset) -> Floats:
        parts: list[Term | LowRank] = [*self.terms, *filter(None, [self.interaction])]
        wanted = np.unique(np.concatenate([part.columns for part in parts]))
        step = max(PIECE_CELLS // len(wanted), 1)
        if len(data) > step:
            pieces = np.array_split(np.arange(len(data)), -(-len(data) // step))
            return np.concatenate([self.predict(data.take(rows)) for rows in pieces])
        columns, scores = self.basis.columns(data.x, wanted), np.zeros(len(data))
        key = cache(lambda number: self.basis.key(data, number))
        for part in parts:
            if isinstance(part, Term):
                effects = part.effects_for(list(map(key, part.index)), len(data))
            else:
                effects = part.tucker.coefficients(data.task_index[0])[0][data.task_index[1]]
            own = (
                columns if len(part.columns) == len(wanted) else columns[:, wanted.searchsorted(part.columns)]
            )
            scores += np.einsum("nk,nk->n", own, effects)
        limited = scores if self.limits is None else np.clip(scores, *self.limits)
        for shape, low, high in self.added_limits:
            limited = np.where((data.tasks >= shape).any(axis=1), np.clip(scores, low, high), limited)
        return limited

    def task_weights(self, tasks: Ints) -> Floats:
        """(T, 1 + lines) each task's weights for the constant and the lines of the Basis."""
        weights = np.zeros((len(tasks), 1 + len(self.basis.lines)))
        for term in self.task_terms:
            count = term.columns.searchsorted(weights.shape[1])
            effects = term.effects_for([tasks[:, mode] for mode in term.index], len(tasks))
            weights[:, term.columns[:count]] += effects[:, :count]
        if self.interaction:
            weights[:, self.interaction.columns] += self.interaction.tucker.coefficients(tasks)[0]
        return weights

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        return self.basis.restore(self.task_weights(tasks))

    def level_factors(self) -> list[Floats]:
        factors: list[Floats] = [np.zeros((size, 1)) for size in self.shape]
        for term in self.task_terms:
            if len(term.index) == 1:
                levels = np.arange(self.shape[term.index[0]])
                effects = term.effects_for([levels], len(levels))
                factors[term.index[0]] = effects * np.sqrt(self.spread[term.columns])
        if self.interaction is None:
            return factors
        # The interaction's coordinates measure whole slices of the tensor; these are for one task.
        share = self.spread[self.interaction.columns].mean() / np.prod(self.shape, dtype=float)
        return [
            np.hstack([own, other * np.sqrt(share * len(own))])
            for own, other in zip(factors, self.interaction.tucker.level_factors(), strict=True)
        ]

    def describe(self) -> dict[str, Any]:
        """The variance that each term adds to the scores, as a share of the total with the noise."""
        parts, lines = {"noise": 1.0}, len(self.basis.lines)
        for term in self.terms[1:]:
            added = term.variances * self.spread[term.columns]
            if term.index == (self.group_key,):
                parts["group"] = added.sum()
            elif max(term.index) >= len(self.shape):
                parts["categories"] = parts.get("categories", 0.0) + added.sum()
            else:
                name = " × ".join(f"mode {mode + 1}" for mode in term.index)
                kinds = np.bincount(np.searchsorted([1, 1 + lines], term.columns, "right"), added, 3)
                parts |= zip(
                    (f"{name} {each}" for each in ("intercepts", "slopes", "curves")), kinds, strict=True
                )
        total = sum(parts.values())
        shares = {name: round(float(part / total), 3) for name, part in parts.items() if part}
        return {"variance_shares": shares} | (self.interaction.tucker.describe() if self.interaction else {})
