"""A sum of terms, each with its index, its columns and its prior, and perhaps a low-rank interaction."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, find_rows
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.stored import Stored
from mlmtl_cli.core.threads import in_pieces
from mlmtl_cli.predictors.base import LinearPredictor
from mlmtl_cli.predictors.basis import Basis
from mlmtl_cli.predictors.blocks import Block, LevelMeans
from mlmtl_cli.predictors.directions import Direction
from mlmtl_cli.predictors.tensors import Tucker, loadings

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
    # (J, U, k) ways in which the effects may be wrong, in standard deviations of the noise. The squares of
    # what they do to any sum of effects add up to its variance. A large term has only the last few.
    doubts: Floats | None = None

    def without_units(self) -> "Term":
        """Every row then gets the effects of a new unit."""
        return Term(self.index, self.columns, self.variances, self.units[:0], self.effects[-1:])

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
    # (r, k_m) for each kernel of the Basis: a level's first r coordinates times this add to its row.
    loadings: tuple[Floats, ...] = ()
    # A level with few tasks can get a huge row that cancels in just those. So among the levels of `shape`,
    # which are those of the fit, a task's weights fade as their length passes `reach`.
    shape: tuple[int, ...] = ()
    reach: float | None = None

    def whole(self, basis: Basis) -> Tucker:
        """With what the attributes of the model's own levels add."""
        levels = list(self.tucker.levels)
        for kernel, loading in zip(basis.kernels, self.loadings, strict=True):
            levels[kernel.mode] = levels[kernel.mode] + kernel.known[:, : len(loading)] @ loading
        return replace(self.tucker, levels=tuple(levels))

    def weights(self, basis: Basis, data: Dataset) -> Floats:
        """(n, columns)"""
        if not self.loadings:
            return self.of_tasks(basis, data.task_index[0])[data.task_index[1]]
        rows = [table[codes] for table, codes in zip(self.tucker.levels, data.tasks.T, strict=True)]
        for kernel, loading in zip(basis.kernels, self.loadings, strict=True):
            rows[kernel.mode] += kernel.values(data)[:, : len(loading)] @ loading
        return self._faded(loadings(self.tucker.core, rows, len(data)) @ self.tucker.features.T, data.tasks)

    def of_tasks(self, basis: Basis, tasks: Ints) -> Floats:
        return self._faded(self.whole(basis).coefficients(tasks)[0], tasks)

    def _faded(self, weights: Floats, tasks: Ints) -> Floats:
        if not self.reach:
            return weights
        excess = np.einsum("tk,tk->t", weights, weights) / self.reach**2 * (tasks < self.shape).all(axis=1)
        return weights / np.maximum(excess, 1.0)[:, None]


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
    directions: tuple[Direction, ...] = ()
    # Of a model that explains: each level's whole effect, and (k, 3) x's columns, elasticities and errors.
    standings: tuple[Floats, ...] = ()
    elasticities: Floats | None = None

    @property
    def task_terms(self) -> list[Term]:
        return [term for term in self.terms if all(key < len(self.shape) for key in term.index)]

    @property
    def parts(self) -> list[Term | LowRank]:
        return [*self.terms, *filter(None, [self.interaction])]

    def predict(self, data: Dataset) -> Floats:
        parts = self.parts
        wanted = np.unique(np.concatenate([part.columns for part in parts]))
        step = max(PIECE_CELLS // len(wanted), 1)
        if len(data) > step:
            return np.concatenate(in_pieces(lambda rows: self.predict(data.take(rows)), len(data), step))
        columns, scores = self.basis.columns(data.x, wanted, data=data), np.zeros(len(data))
        key = cache(lambda number: self.basis.key(data, number))
        directed = [
            np.intersect1d(self.basis.response_columns(each.column), wanted) for each in self.directions
        ]
        columns[:, wanted.searchsorted(np.concatenate([[], *directed]))] = 0.0

        def effects(part: Term | LowRank, rows: Ints | slice = slice(None)) -> Floats:
            if isinstance(part, Term):
                return part.effects_for([key(each)[rows] for each in part.index], len(data.y[rows]))
            return part.weights(self.basis, data)[rows]

        for part in parts:
            own = (
                columns if len(part.columns) == len(wanted) else columns[:, wanted.searchsorted(part.columns)]
            )
            scores += np.einsum("nk,nk->n", own, effects(part))
        for direction, along in zip(self.directions, directed, strict=True):
            scores += self._directed(direction, along, data, key, effects)
        limited = scores if self.limits is None else np.clip(scores, *self.limits)
        for shape, low, high in self.added_limits:
            limited = np.where((data.tasks >= shape).any(axis=1), np.clip(scores, low, high), limited)
        return limited

    def _directed(
        self,
        direction: Direction,
        columns: Ints,
        data: Dataset,
        key: Callable[[int], Ints],
        effects: Callable[..., Floats],
    ) -> Floats:
        """(n,) the response to one feature, whose `columns` these are. Rows with equal keys share it."""
        having = [part for part in self.parts if np.isin(part.columns, columns).any()]
        keys = {each for part in having for each in getattr(part, "index", range(len(self.shape)))}
        means = [block for block, _ in self.basis.blocks_of(LevelMeans) if direction.column in block.sources]
        means = [block for block in means if keys.issuperset(block.index)]
        which = distinct_rows(np.column_stack([np.zeros(len(data), dtype=int), *map(key, sorted(keys))]))[1]
        examples = np.unique(which, return_index=True)[1]
        weights, usual = np.zeros((len(examples), len(columns))), np.full(len(examples), direction.usual)
        for part in having:
            _, here, there = np.intersect1d(columns, part.columns, return_indices=True)
            weights[:, here] += effects(part, examples)[:, there]
        for block in means:  # the finest comes last
            at, unit = (
                list(block.sources).index(direction.column),
                find_rows(block.units, data.tasks[examples][:, block.index]),
            )
            usual[unit >= 0] = block.centre[at] + block.scale[at] * block.means[unit[unit >= 0], at]
        responses = weights @ self.basis.along(direction.column, direction.grid, columns).T
        return direction.read(responses, usual, which, data.x[:, direction.column])

    def doubts(self, data: Dataset) -> Floats:
        """(n, J) what each of the terms' `doubts` does to the scores."""
        assert self.terms[0].doubts is not None
        found = np.zeros((len(data), len(self.terms[0].doubts)))
        for term in self.terms:
            if term.doubts is None or not term.doubts.size:
                continue
            columns = self.basis.columns(data.x, term.columns, data=data)
            if not term.index:
                found += columns @ term.doubts[:, 0].T
                continue
            unit = find_rows(
                term.units[: term.doubts.shape[1]],
                np.column_stack([self.basis.key(data, each) for each in term.index]),
            )
            for at, own in enumerate(term.doubts.T):
                found[:, -len(term.doubts) :] += own[unit] * (columns[:, at] * (unit >= 0))[:, None]
        return found * np.sqrt(self.noise)

    def task_weights(self, tasks: Ints) -> Floats:
        """(T, 1 + lines) each task's weights for the constant and the lines of the Basis."""
        weights = np.zeros((len(tasks), 1 + len(self.basis.lines)))
        for term in self.task_terms:
            count = term.columns.searchsorted(weights.shape[1])
            effects = term.effects_for([tasks[:, mode] for mode in term.index], len(tasks))
            weights[:, term.columns[:count]] += effects[:, :count]
            for block, columns in self.basis.blocks_of(Block):
                _, here, there = np.intersect1d(columns, term.columns, return_indices=True)
                if len(here):
                    weights[:, 0] += np.einsum("tk,tk->t", block.of_tasks(tasks)[:, here], effects[:, there])
        if self.interaction:
            weights[:, self.interaction.columns] += self.interaction.of_tasks(self.basis, tasks)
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
            for own, other in zip(factors, self.interaction.whole(self.basis).level_factors(), strict=True)
        ]

    def describe(self) -> dict[str, Any]:
        """The variance that each term adds to the scores, as a share of the total with the noise."""
        parts, kernels = {"noise": 1.0}, sum(each.width for each in self.basis.kernels)
        starts = [1, 1 + len(self.basis.lines), len(self.spread) - kernels]
        for term in self.terms[1:]:
            added = term.variances * self.spread[term.columns]
            if term.index == (self.group_key,):
                parts["group"] = added.sum()
            elif max(term.index) >= len(self.shape):
                parts["categories"] = parts.get("categories", 0.0) + added.sum()
            else:
                name = " × ".join(f"mode {mode + 1}" for mode in term.index)
                kinds = np.bincount(np.searchsorted(starts, term.columns, "right"), added, 4)
                parts |= zip(
                    (f"{name} {each}" for each in ("intercepts", "slopes", "curves", "by attributes")),
                    kinds,
                    strict=True,
                )
        total = sum(parts.values())
        shares = {name: round(float(part / total), 3) for name, part in parts.items() if part}
        return {"variance_shares": shares} | (self.interaction.tucker.describe() if self.interaction else {})
