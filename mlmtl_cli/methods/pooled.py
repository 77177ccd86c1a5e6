"""The baseline in which all tasks share their weights."""

from functools import partial

from pydantic import Field

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.likelihoods import Logistic, LogLink, Squared
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.parameters import (
    Number,
    Parameters,
)
from mlmtl_cli.predictors.pooled import ByClass, of_class
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop
from mlmtl_cli.validation.tuning import (
    Params,
    Search,
)

START = 4.0  # a penalty on an indicator counts as that many rows with no effect


def search_penalties(search: Search, *names: str) -> None:
    """A coarse ladder for each penalty in turn, then a fine one."""
    search.default(**dict.fromkeys(names, START))
    for ratio, patience in (4, 2), (2, 1):
        for name in names:
            search.ladder(name, ratio, patience, low=1e-4)


def tolerance(context: Context) -> float:
    return 1e-4 if context.rough else 1e-9


class PooledParameters(Parameters):
    penalty: Number = Field(description="on the weights of the scaled features and views")
    level_penalty: Number = Field(description="on the levels' offsets; a given penalty serves for both")


class Pooled(Method):
    name = "pooled"
    summary = "One ridge for all tasks, with indicators for the levels; with views, the per-view bias model"
    family = Family.BASELINE
    parameter_model = PooledParameters
    likelihoods = Squared, Logistic, LogLink
    takes_views = transfers = True

    def search(self, search: Search) -> None:
        if "penalty" in search.fixed and search.is_open("level_penalty"):
            search.default(level_penalty=search.fixed["penalty"])
        else:
            search_penalties(search, "level_penalty", "penalty")

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        from mlmtl_cli.solvers.pooled import fit_pooled

        penalties = {"features": params["penalty"], "levels": params["level_penalty"]}
        solve = partial(
            fit_pooled, likelihood=context.likelihood, penalties=penalties, tol=tolerance(context)
        )
        if not (problem.rows.schema and problem.rows.schema.classes):
            return solve(problem, warm=warm)
        # Weights that the classes shared could not tell them apart.
        fits = [solve(problem.once(_one_class, level)) for level in range(problem.data.shape[-1])]
        stop = Stop.STATIONARY if all(fit.converged for fit in fits) else Stop.MAX_ITER
        return Fit(ByClass(tuple(fit.predictor for fit in fits)), stop, max(fit.iterations for fit in fits))


def _one_class(problem: Problem, level: int) -> Problem:
    return Problem(of_class(problem.rows, level))


METHODS = (Pooled(),)
