"""Baselines that ignore the features."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.likelihoods import Likelihood, Logistic, LogLink, Squared
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.parameters import (
    Number,
    Parameters,
)
from mlmtl_cli.methods.pooled import START, search_penalties, tolerance
from mlmtl_cli.predictors.pooled import Offsets
from mlmtl_cli.solvers.pooled import constant, fit_pooled
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop
from mlmtl_cli.validation.tuning import (
    Params,
    Search,
)


class LevelPenalty(Parameters):
    penalty: Number = Field(
        description="shrinks each level's mean to the overall mean, as that many rows would"
    )


class TaskMeanParameters(LevelPenalty):
    task_penalty: Number = Field(
        description="shrinks each task's mean to its levels'; a given penalty serves"
    )


class LastParameters(LevelPenalty):
    confidence: Number = Field(description="under logistic loss, the log-odds that the latest class repeats")


class Average(Method):
    family = Family.BASELINE
    likelihoods: tuple[type[Likelihood], ...] = Squared, Logistic, LogLink
    takes_views = True


class Mean(Average):
    name = "mean"
    summary = "The mean of all training targets"
    iterative = False

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        return Fit(constant(problem.rows, context.likelihood), Stop.EXACT)


class TaskMean(Average):
    name = "task-mean"
    summary = "Each task's mean, shrunk to what its levels' means predict"
    parameter_model = TaskMeanParameters
    transfers = True

    def search(self, search: Search) -> None:
        if len(search.data.shape) == 1:  # a task is then a level
            search_penalties(search, "penalty")
        elif "penalty" in search.fixed and search.is_open("task_penalty"):
            search.default(task_penalty=search.fixed["penalty"])
        else:
            search_penalties(search, "task_penalty", "penalty")

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        penalties = {"levels": params["penalty"]}
        if len(problem.data.shape) > 1:
            penalties["tasks"] = params["task_penalty"]
        return fit_pooled(
            problem, context.likelihood, penalties, use_features=False, tol=tolerance(context), warm=warm
        )


class Last(Average):
    name = "last"
    summary = "Each task's latest target; for a task without rows, what its levels' means predict"
    parameter_model = LastParameters
    likelihoods = Squared, Logistic
    needs_time = True
    transfers = True

    def search(self, search: Search) -> None:
        search.default(penalty=START)
        if search.context.likelihood.classifies:
            search.default(confidence=1.0)
            search.ladder("confidence", 1.5)
        search_penalties(search, "penalty")

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        data = problem.rows
        assert data.time is not None
        penalties = {"levels": params["penalty"]}
        fit = fit_pooled(
            problem, context.likelihood, penalties, use_features=False, tol=tolerance(context), warm=warm
        )
        assert isinstance(fit.predictor, Offsets)

        tasks, task = data.task_index
        latest = np.full(len(tasks), -np.inf)
        np.maximum.at(latest, task, data.time)
        weights = data.row_weights * (data.time == latest[task])  # rows tied for the latest are averaged
        values = np.bincount(task, weights * data.y) / np.bincount(task, weights)
        if context.likelihood.classifies:
            values *= params["confidence"]
        offsets = values - fit.predictor.coefficients(tasks)[1]
        return replace(fit, predictor=replace(fit.predictor, tasks=tasks, task_offsets=offsets))


class SeasonalNaive(Average):
    name = "seasonal-naive"
    summary = "Each task's target one season earlier, or its latest if there is no season"
    likelihoods = Squared, LogLink
    needs_time = takes_categories = forecasts = True
    iterative = False

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        from mlmtl_cli.solvers.forecast.naive import fit_seasonal_naive  # loads numba

        return Fit(fit_seasonal_naive(problem.rows, context.likelihood.name), Stop.EXACT)


METHODS = (Mean(), TaskMean(), Last(), SeasonalNaive())
