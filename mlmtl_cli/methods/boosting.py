"""The general-purpose baseline: gradient-boosted trees on the features and the levels."""

from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.parameters import (
    Count,
    Parameters,
    Positive,
)
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop, WarmState, warm_state
from mlmtl_cli.validation.tuning import (
    WORTHWHILE,
    Params,
    Search,
    held_out_error,
)

if TYPE_CHECKING:
    from mlmtl_cli.solvers.trees import Grower

DEFAULTS = {"leaves": 8, "learning_rate": 0.1, "bins": 255}
LEAVES = {8: 0, 31: 0, 127: 20_000}  # tried in turn while they gain, each from this many rows on
UNTUNED_ROUNDS, MAX_ROUNDS = 100, 500


class BoostingParameters(Parameters):
    rounds: Count = Field(description="the number of trees")
    leaves: Annotated[Count, Field(ge=2)] = Field(description="the most leaves in a tree")
    learning_rate: Positive = Field(description="shrinks each tree (default 0.1, or 0.2 if rounds run out)")
    bins: Annotated[Count, Field(ge=2, le=255)] = Field(
        description="the most values a feature is cut into (default 255); fewer are quicker"
    )


@dataclass(frozen=True, eq=False)
class _Grown(WarmState):
    settings: Params
    grower: "Grower"


class Boosting(Method):
    name = "boosting"
    summary = "LightGBM's gradient-boosted trees, with the levels as categories"
    family = Family.BASELINE
    parameter_model = BoostingParameters
    likelihoods = (Likelihood,)
    takes_views = takes_categories = transfers = True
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
        from mlmtl_cli.solvers.trees import grow_while_gaining

        holdouts: list[Any] = list(search.plan.holdouts)
        if not holdouts:
            return
        context = search.context
        growers = [_grower(holdout.train, settings, context) for holdout in holdouts]

        def error(scores: list[Floats]) -> float:
            pairs = zip(scores, holdouts, strict=True)
            return sum(
                len(each) * held_out_error(_Stage(each), holdout.valid, context) for each, holdout in pairs
            )

        if search.is_open("rounds"):
            for grower, holdout in zip(growers, holdouts, strict=True):
                grower.watch(holdout.valid)
            counts = [max(grow_while_gaining(growers, error, MAX_ROUNDS)[0], 1)]
        else:
            counts = search.grids.get("rounds", [search.params["rounds"]])
        grown = [Fit(grower.trees(0), Stop.EXACT, state=_Grown(settings, grower)) for grower in growers]
        for rounds in counts:
            search.attempt({**settings, "rounds": rounds}, grown)

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        state = warm_state(warm, _Grown)
        if not (
            state
            and state.grower.data is problem.rows
            and all(state.settings[name] == params[name] for name in DEFAULTS)
        ):
            state = _Grown(params, _grower(problem.rows, params, context))
        return Fit(state.grower.grow(params["rounds"]).trees(params["rounds"]), Stop.EXACT, state=state)


def _grower(data: Dataset, params: Params, context: Context) -> "Grower":
    from mlmtl_cli.solvers.trees import Grower, Growth

    return Grower(data, context.likelihood, Growth(**{name: params[name] for name in DEFAULTS}), context.seed)


@dataclass(frozen=True, eq=False)
class _Stage(Predictor):
    """Scores that are already computed."""

    scores: Floats

    def predict(self, data: Dataset) -> Floats:
        return self.scores


METHODS = (Boosting(),)
