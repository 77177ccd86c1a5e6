"""`effects` and `bayes`: hierarchical models that learn their own variances and ranks."""

import math
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Sample, observed_tasks
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import Huber, Logistic, Squared
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.held_out import refit
from mlmtl_cli.methods.parameters import (
    Iterations,
)
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.predictors.hierarchical import Hierarchical
from mlmtl_cli.solvers.additive.basis import choose_basis
from mlmtl_cli.solvers.additive.hierarchical import MAX_ROUNDS, Settings, fit_hierarchical
from mlmtl_cli.solvers.additive.new_levels import extend_hierarchical
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.solvers.tensor.tucker import usable_ranks
from mlmtl_cli.validation.splits import Plan
from mlmtl_cli.validation.tuning import (
    Grids,
    Params,
    Trained,
    validation_error,
)

MAX_FEATURES = 2000
MAX_WEIGHTS = 5 * 10**7  # tasks × features; the solver holds about 15 arrays of this size
MAX_RANK = 8
MAX_CORE = 256  # entries; a sweep costs tasks × entries²
SWEEP_BUDGET = 2 * 10**8
_learned: WeakKeyDictionary[Sample, dict[Any, Fit]] = WeakKeyDictionary()


class Effects(Method):
    name = "effects"
    summary = "crossed random intercepts and slopes, with learned variances"
    family = Family.OURS
    parameter_model = Iterations
    likelihoods = Squared, Huber, Logistic
    needs_rows = False  # given rows, it also fits the groups' intercepts
    streams = True
    transfers = True
    extends = True

    def check(self, data: Sample, context: Context) -> None:
        super().check(data, context)
        tasks, d = len(observed_tasks(data)), data.n_features
        if d > MAX_FEATURES or tasks * (d + 1) > MAX_WEIGHTS:
            raise InputError(
                f"{self.name} takes at most {MAX_FEATURES:,} features and {MAX_WEIGHTS:,} weights, but "
                f"there are {tasks:,} tasks of {d:,} features. Use mlmtl-nc, or fewer features."
            )

    def train(self, plan: Plan, fixed: Params, grids: Grids, context: Context) -> Trained:
        """Nothing is tuned, so holdouts are fitted only to report an error, for which a trial has no use."""
        trained = super().train(plan, fixed, grids, context)
        if not context.assesses or trained.held_out or not plan.holdouts:
            return trained
        folds = tuple(refit(self, trained, holdout.train, context) for holdout in plan.holdouts)
        return replace(trained, validation=validation_error(folds, plan, context), held_out=folds)

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        """A rough fit keeps the variances and ranks of `warm`, and takes nothing else from it."""
        data = problem.data
        if warm and context.rough:
            return fit_hierarchical(data, replace(_settings(warm), learn=False))
        # bayes starts from this fit.
        key = (
            self.name,
            type(data),
            context.likelihood,
            context.intercept,
            context.seed,
            params.get("max_iter"),
        )
        if key not in _learned.setdefault(data, {}):
            _learned.setdefault(data, {})[key] = self._learn(data, params, context)
        return _learned.setdefault(data, {})[key]

    def _learn(self, data: Sample, params: Params, context: Context) -> Fit:
        basis = choose_basis(data, context.intercept, scale_target=not context.likelihood.classifies)
        max_iter = params.get("max_iter", MAX_ROUNDS)
        return fit_hierarchical(data, Settings(basis, context.likelihood, context.seed, max_iter=max_iter))

    def extend(self, predictor: Any, data: Dataset, params: Params, context: Context) -> Predictor:
        return extend_hierarchical(predictor, data, context.likelihood)


class Bayes(Effects):
    name = "bayes"
    summary = "effects plus a Tucker interaction, with learned variances and ranks"

    def _learn(self, data: Sample, params: Params, context: Context) -> Fit:
        effects = Effects().fit(data, params, context)
        assert isinstance(effects.predictor, Hierarchical)
        ranks = _largest_ranks(data, len(effects.predictor.shared))
        if ranks is None:
            return effects
        fit = fit_hierarchical(data, replace(_settings(effects), ranks=ranks), effects.predictor)
        return effects if _settings(fit).ranks is None else fit


def _settings(fit: Fit) -> Settings:
    assert isinstance(fit.state, Settings)
    return fit.state


def fills_its_ranks(fit: Fit, data: Sample) -> bool:
    """Whether a fit of bayes kept every component of some mode that could have had more."""
    assert isinstance(fit.predictor, Hierarchical)
    d = len(fit.predictor.shared)
    limits = zip(_settings(fit).ranks or (), _largest_ranks(data, d) or (), _sizes(data, d), strict=True)
    return any(kept == largest < size for kept, largest, size in limits)


def _sizes(data: Sample, d: int) -> tuple[int, ...]:
    return d, *(len(np.unique(codes)) for codes in observed_tasks(data).T)


def _largest_ranks(data: Sample, d: int) -> tuple[int, ...] | None:
    """The ranks from which pruning starts; None if there is nothing to interact."""
    sizes = _sizes(data, d)
    if sum(size > 1 for size in sizes) < 2:
        return None
    entries = min(MAX_CORE, math.isqrt(SWEEP_BUDGET // len(observed_tasks(data))))
    options = (usable_ranks(sizes, [rank] * len(sizes)) for rank in range(MAX_RANK, 0, -1))
    return next(ranks for ranks in options if math.prod(ranks) <= entries)


METHODS = Effects(), Bayes()
