"""The general-purpose baseline: gradient-boosted trees on the features and the levels."""

import math
from dataclasses import dataclass, replace
from itertools import product
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Logistic, Squared
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.parameters import (
    Count,
    Parameters,
    Positive,
)
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop, WarmState, warm_state
from mlmtl_cli.validation.splits import Holdout
from mlmtl_cli.validation.tuning import (
    WORTHWHILE,
    Params,
    Search,
    held_out_error,
)

DEFAULTS = {"leaves": 8, "learning_rate": 0.1, "bins": 255}
LEAVES = {8: 0, 31: 0, 127: 20_000}  # tried in turn while they gain, each from this many rows on
UNTUNED_ROUNDS, MAX_ROUNDS = 100, 300
# The numbers of rounds that are scored: about a tenth apart, since a criterion such as AUC is dear.
CHECKPOINTS = frozenset(np.geomspace(1, MAX_ROUNDS, 60).round().astype(int).tolist())


class BoostingParameters(Parameters):
    rounds: Count = Field(description="the number of trees")
    leaves: Annotated[Count, Field(ge=2)] = Field(description="the most leaves in a tree")
    learning_rate: Positive = Field(description="shrinks each tree (default 0.1, or 0.2 if rounds run out)")
    bins: Annotated[Count, Field(ge=2, le=255)] = Field(
        description="the most values a feature is cut into (default 255); fewer are quicker"
    )


@dataclass(frozen=True, eq=False)
class _Grown(WarmState):
    rows: Dataset
    settings: Params
    ensemble: Any


class Boosting(Method):
    name = "boosting"
    summary = "scikit-learn's histogram gradient boosting, with the levels as categories"
    family = Family.BASELINE
    parameter_model = BoostingParameters
    likelihoods = Squared, Logistic
    takes_views = transfers = True
    iterative = False

    def search(self, search: Search) -> None:
        search.default(rounds=UNTUNED_ROUNDS, **DEFAULTS)
        search.unvisited.clear()
        options = {name: search.grids.get(name, [search.params[name]]) for name in DEFAULTS}
        if search.is_open("leaves"):
            options["leaves"] = [leaves for leaves, rows in LEAVES.items() if len(search.data) >= rows]
        for leaves in options["leaves"]:
            before = search.error
            for rate, bins in product(options["learning_rate"], options["bins"]):
                self._try_rounds(search, {"leaves": leaves, "learning_rate": rate, "bins": bins})
            if search.is_open("leaves") and search.error >= before - WORTHWHILE * abs(before):
                break
            if search.is_open("learning_rate") and search.params["rounds"] > 0.9 * MAX_ROUNDS:
                options["learning_rate"] = [0.2]  # it ran out of rounds while still gaining

    def _try_rounds(self, search: Search, settings: Params) -> None:
        """Grow one ensemble for each holdout, and offer the search its best beginning."""
        holdouts: list[Any] = list(search.plan.holdouts)
        if not holdouts or any(np.ptp(holdout.train.y) == 0 for holdout in holdouts):
            return
        if not search.is_open("rounds"):
            counts = search.grids.get("rounds", [search.params["rounds"]])
            grown = [
                self._grow(h.train, {**settings, "rounds": max(counts)}, search.context) for h in holdouts
            ]
        else:
            grown = [
                self._grow(h.train, {**settings, "rounds": MAX_ROUNDS}, search.context, h.valid)
                for h in holdouts
            ]
            counts = [_best_rounds(grown, holdouts, search.context)]
        for rounds in counts:
            search.attempt({**settings, "rounds": rounds}, grown)

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        data = problem.rows
        if warm and (state := warm_state(warm, _Grown)):
            rows, settings, ensemble = state.rows, state.settings, state.ensemble
            same = rows is data and all(settings[name] == params[name] for name in DEFAULTS)
            # In a search, a fold that stopped early stands as it is, as it did when the rounds were chosen.
            if same and (context.rough or params["rounds"] <= ensemble.rounds):
                return replace(
                    warm, predictor=replace(ensemble, rounds=min(params["rounds"], ensemble.rounds))
                )
        return self._grow(data, params, context)

    def _grow(self, data: Dataset, params: Params, context: Context, valid: Dataset | None = None) -> Fit:
        from mlmtl_cli.solvers.additive.pooled import constant
        from mlmtl_cli.solvers.trees import fit_boosting

        if np.ptp(data.y) == 0:
            return Fit(constant(data, context.likelihood), Stop.EXACT)
        ensemble = fit_boosting(data, context.likelihood, seed=context.seed, valid=valid, **params)
        return Fit(ensemble, Stop.EXACT, state=_Grown(data, params, ensemble))


@dataclass(frozen=True, eq=False)
class _Stage(Predictor):
    """Scores that are already computed."""

    scores: Floats

    def predict(self, data: Dataset) -> Floats:
        return self.scores


def _best_rounds(grown: list[Fit], holdouts: list[Holdout], context: Context) -> int:
    ensembles: list[Any] = [fit.predictor for fit in grown]
    totals = np.zeros(max(ensemble.rounds for ensemble in ensembles))
    for ensemble, holdout in zip(ensembles, holdouts, strict=True):
        assert isinstance(holdout.valid, Dataset)
        errors, error = np.empty_like(totals), math.inf
        for done, scores in enumerate(ensemble.stages(holdout.valid), 1):
            if done in CHECKPOINTS or done == ensemble.rounds:
                error = held_out_error(_Stage(scores), holdout.valid, context)
            errors[done - 1 :] = error
        totals += len(holdout.valid) * errors
    return int(totals.argmin()) + 1


METHODS = (Boosting(),)
