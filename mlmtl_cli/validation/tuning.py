"""The one tuning routine: a search along warm paths, scored on held-out rows."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product, takewhile
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, distinct_rows
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Sample, Status, observed_share, task_status
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.core.limits import Limits
from mlmtl_cli.predictors import LinearPredictor, Predictor
from mlmtl_cli.predictors.task_table import TaskTable
from mlmtl_cli.predictors.tensors import DenseTensor, Tucker
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.validation.held_out import HeldOut
from mlmtl_cli.validation.splits import ENOUGH_HELD_OUT, Holdout, Plan
from mlmtl_cli.validation.status_splits import COMBINATION_FOLDS

MAX_RUNGS = 16  # steps of a ladder in one direction
WORTHWHILE = 1e-3  # for a smaller relative gain, a search of its own values does not move
TIE = 1e-9  # rounding must not break a tie
MOSTLY_OBSERVED = 0.7  # of the grid of tasks
FEWEST_HIDDEN = 12  # tasks; with fewer, the luck of one would steer the search

Params = Mapping[str, Any]
Grids = Mapping[str, list[Any]]
Solver = Callable[[Problem, Params, Context, Fit | None], Fit]  # the last argument is a warm start


@dataclass(frozen=True, eq=False)
class Trained:
    fit: Fit
    params: Params
    validation: float | None = None  # the held-out error of `params`, if anything was tuned
    held_out: tuple[Fit, ...] = field(default=(), repr=False)  # the fits of `params`, one for each holdout
    predictions: HeldOut | None = field(default=None, repr=False)  # if the method made its own held-out ones
    doubted: Floats | None = None  # (n,) what was taken off the training rows' targets
    limits: Limits | None = None  # if the method found its own, and keeps to them
    folds: tuple[tuple[Predictor, Dataset], ...] = ()  # with rows that each has not seen, if not the Plan's
    plan: Plan | None = None  # that of `held_out`, if the method made one of its own
    for_blocks: Callable[[], Any] | None = field(default=None, repr=False)  # of a forecast: its BlockFit


def held_out_error(predictor: Predictor, valid: Sample, context: Context) -> float:
    """The mean validation error of `predictor`."""
    if (rows := valid.rows) is not None and not _statistics_are_quicker(predictor, rows, context):
        scores = predictor.predict(rows)
        if context.criterion is not None:
            return context.criterion(rows, scores)
        return float(np.average(context.likelihood.errors(rows.y, scores), weights=rows.weights))
    assert isinstance(predictor, LinearPredictor)
    weights, intercepts = predictor.coefficients(valid.stats.tasks)
    if intercepts.any():
        assert context.intercept, (
            "statistics hold the sums that an intercept needs only with a constant column"
        )
        weights = np.column_stack([weights[:, :-1], weights[:, -1] + intercepts])
    return valid.stats.squared_error(weights) / len(valid)


def _statistics_are_quicker(predictor: Predictor, valid: Dataset, context: Context) -> bool:
    plain = context.likelihood.quadratic and context.criterion is None and valid.weights is None
    if not (plain and isinstance(predictor, Tucker | DenseTensor | TaskTable) and not valid.views):
        return False
    return len(valid) >= ENOUGH_HELD_OUT and len(valid) > len(valid.task_index[0]) * valid.x.shape[1]


def validation_error(fits: Sequence[Fit], plan: Plan, context: Context) -> float:
    """The mean error over all held-out rows, of one fit for each holdout."""
    pairs = zip(fits, plan.holdouts, strict=True)
    errors = [held_out_error(fit.predictor, holdout.valid, context) for fit, holdout in pairs]
    return float(np.average(errors, weights=[len(holdout.valid) for holdout in plan.holdouts]))


def hidden_tasks(data: Sample, seed: int) -> list[Holdout]:
    """Holdouts of whole tasks, if many are empty. A small grid needs several to hide enough."""
    if observed_share(data.observed) > MOSTLY_OBSERVED:
        return []
    tasks, place = distinct_rows(data.observed)  # sorted, so that rows and statistics hide the same ones
    fold = np.random.default_rng(seed).permutation(len(tasks)) % COMBINATION_FOLDS
    holdouts, count = [], 0
    for index in range(COMBINATION_FOLDS):
        hidden = (fold == index) & (task_status(tasks[fold != index], tasks) != Status.NEW_LEVEL)
        if hidden.any():
            holdouts.append(Holdout(data.of_tasks(~hidden[place]), data.of_tasks(hidden[place])))
        if (count := count + hidden.sum()) >= FEWEST_HIDDEN:
            return holdouts
    return []


def _key(params: Params) -> str:
    return repr(sorted(params.items()))


class Search:
    """Coordinate search. `params` are the best so far; each move tries other values of some of them.

    A move leaves alone what the caller fixed, and tries the caller's whole grid in place of its own values.
    """

    def __init__(self, solve: Solver, plan: Plan, fixed: Params, grids: Grids, context: Context) -> None:
        self.solve, self.plan, self.fixed, self.grids = solve, plan, fixed, grids
        self.problem = cache(Problem)  # one for each sample, which all its fits share
        self.context = replace(context, rough=True)
        self.params: dict[str, Any] = {name: values[0] for name, values in grids.items()} | dict(fixed)
        self.error = math.inf
        self.fits: Sequence[Fit] = ()  # of `params`, one for each holdout
        self.unvisited = set(grids)
        self.failure: Exception | None = None
        self._errors: dict[str, float] = {}  # by `_key`
        self._tried: list[tuple[Params, float]] = []

    @property
    def data(self) -> Sample:
        """The rows or statistics to which a grid should be scaled."""
        return self.plan.final

    def is_open(self, name: str) -> bool:
        return name not in self.fixed and name not in self.grids

    def default(self, **values: Any) -> None:
        """Set the starting value of parameters that the caller left open."""
        self.params = values | self.params

    def attempt(
        self, changes: Params, warm: Sequence[Fit] = (), gain: float = TIE
    ) -> tuple[float, Sequence[Fit]]:
        """Score the best parameters with `changes`, and keep them if they are better by the share `gain`."""
        params = self.params | dict(changes)
        warm = warm or self.fits
        key = _key(params)
        if key in self._errors or not self.plan.holdouts:
            return self._errors.get(key, math.inf), warm
        try:
            fits = [
                self.solve(self.problem(holdout.train), params, self.context, warm[index] if warm else None)
                for index, holdout in enumerate(self.plan.holdouts)
            ]
            error = validation_error(fits, self.plan, self.context)
            if not math.isfinite(error):
                raise FitError("its validation error is not finite")
        except (FitError, np.linalg.LinAlgError) as failure:
            self.failure, self._errors[key] = failure, math.inf
            return math.inf, warm
        self._errors[key] = error
        self._tried.append((params, error))
        if not self.fits or error < self.error - gain * abs(self.error):
            self.params, self.error, self.fits = params, error, fits
        return error, fits

    def line(self, name: str, values: Iterable[Any], patience: float = math.inf) -> None:
        """Try `values` in order, each starting from the last, until `patience` in a row bring no gain."""
        if name in self.fixed:
            return
        if name in self.grids:
            values, patience = self.grids[name], math.inf
        self.unvisited.discard(name)
        self.walk(name, values, patience)

    def ladder(
        self, name: str, ratio: float, patience: int = 2, low: float | Callable[[], float] = 0.0
    ) -> None:
        """Walk a positive parameter down and up from its value by `ratio`, for as long as that gains."""
        if name in self.fixed:
            return
        self.unvisited.discard(name)
        start = self.params[name]
        if name in self.grids:
            self.walk(name, sorted(self.grids[name], reverse=True), math.inf)
            return
        self.attempt({})
        for step in (1 / ratio, ratio) if self.plan.holdouts else ():
            rungs = (start * step**rung for rung in range(1, MAX_RUNGS + 1))
            self.walk(
                name,
                takewhile(lambda value: value > start or value >= (low() if callable(low) else low), rungs),
                patience,
            )
            if self.params[name] < start / ratio**1.5:
                break

    def refine(self, name: str) -> None:
        """Try the foot of a parabola through the best value and its neighbours, if it promises a gain."""
        if not (self.is_open(name) and self.fits):
            return
        others = {name: None}
        line = sorted(
            (each[name], error) for each, error in self._tried if {**each, **others} == self.params | others
        )
        best = [value for value, _ in line].index(self.params[name])
        if not 0 < best < len(line) - 1:
            return
        values, errors = np.transpose(line[best - 1 : best + 2])
        bend, slope, _ = np.polyfit(np.log(values / values[1]), errors, 2)
        if bend > 0 and slope**2 / (4 * bend) > WORTHWHILE / 3 * abs(self.error):
            foot = np.exp(np.clip(np.log(values[1]) - slope / (2 * bend), *np.log(values[::2])))
            self.attempt({name: float(f"{foot:.3g}")})  # so that rounding errors leave no trace

    def outwards(self, name: str, start: float, **others: Any) -> None:
        """Walk the caller's grid both ways from the value nearest `start`."""
        self.unvisited -= {name, *others}
        values = sorted(self.grids[name])
        middle = int(np.argmin([abs(math.log(max(value, 1e-300) / start)) for value in values]))
        _, fits = self.attempt({name: values[middle]} | others)
        self.walk(name, values[:middle][::-1], math.inf, fits, **others)
        self.walk(name, values[middle + 1 :], math.inf, fits, **others)

    def walk(
        self,
        name: str,
        values: Iterable[Any],
        patience: float,
        warm: Sequence[Fit] = (),
        gain: float = WORTHWHILE,
        **others: Any,
    ) -> None:
        """As `line`, but whatever the caller fixed. With endless patience, any gain counts."""
        misses = 0
        for value in values:
            before = self.fits
            _, warm = self.attempt({name: value} | others, warm, TIE if math.isinf(patience) else gain)
            misses = misses + 1 if before and self.fits is before else 0
            if misses >= patience:
                break

    def conclude(self, name: str, iterative: bool) -> Trained:
        """Try every combination of the caller's grids that no move has visited, then fit the best in full."""
        names, plan, context = sorted(self.unvisited), self.plan, replace(self.context, rough=False)
        for values in product(*(self.grids[name] for name in names)) if names else ():
            self.attempt(dict(zip(names, values, strict=True)))
        if not self.fits:
            if self.failure is not None:
                raise FitError(f"{name} failed for every setting tried: {self.failure}")
            return Trained(self.solve(self.problem(plan.final), self.params, context, None), self.params)
        fit = self.fits[0]
        if iterative or plan.final is not plan.holdouts[0].train:
            fit = self.solve(self.problem(plan.final), self.params, context, fit)
        return Trained(fit, self.params, self.error, tuple(self.fits))
