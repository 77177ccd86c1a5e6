"""Baselines that ignore the features."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.dataset import Dataset, Sample
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import Logistic, Squared
from mlmtl_cli.methods.base import Context, Family, Method, Parameter, Params, number
from mlmtl_cli.methods.pooled import START, search_penalties, tolerance
from mlmtl_cli.methods.tuning import Search
from mlmtl_cli.predictors.pooled import Offsets
from mlmtl_cli.solvers.additive.pooled import constant, fit_pooled
from mlmtl_cli.solvers.result import Fit, Stop

LEVEL_PENALTY = Parameter("shrinks each level's mean to the overall mean, as that many rows would", number())


class Average(Method):
    family = Family.BASELINE
    likelihoods = Squared, Logistic
    takes_views = True


class Mean(Average):
    name = "mean"
    summary = "The mean of all training targets"
    iterative = False

    def fit(self, data: Dataset, params: Params, context: Context, warm: Fit | None = None) -> Fit:
        return Fit(constant(data, context.likelihood), Stop.EXACT)


class TaskMean(Average):
    name = "task-mean"
    summary = "Each task's mean, shrunk to what its levels' means predict"
    parameters = {
        "penalty": LEVEL_PENALTY,
        "task_penalty": Parameter(
            "shrinks each task's mean to its levels'; a given penalty serves", number()
        ),
    }
    transfers = True

    def search(self, search: Search) -> None:
        if len(search.data.shape) == 1:  # a task is then a level
            search_penalties(search, "penalty")
        elif "penalty" in search.fixed and search.is_open("task_penalty"):
            search.default(task_penalty=search.fixed["penalty"])
        else:
            search_penalties(search, "task_penalty", "penalty")

    def fit(self, data: Dataset, params: Params, context: Context, warm: Fit | None = None) -> Fit:
        penalties = {"levels": params["penalty"]}
        if len(data.shape) > 1:
            penalties["tasks"] = params["task_penalty"]
        return fit_pooled(
            data, context.likelihood, penalties, use_features=False, tol=tolerance(context), warm=warm
        )


class Last(Average):
    name = "last"
    summary = "Each task's latest target; for a task without rows, what its levels' means predict"
    parameters = {
        "penalty": LEVEL_PENALTY,
        "confidence": Parameter("under logistic loss, the log-odds that the latest class repeats", number()),
    }
    transfers = True

    def check(self, data: Sample, context: Context) -> None:
        super().check(data, context)
        if not isinstance(data, Dataset) or data.time is None:
            raise InputError(
                "last needs the time of each row. Name that column with --time, or use task-mean."
            )

    def search(self, search: Search) -> None:
        search.default(penalty=START)
        if search.context.likelihood.classifies:
            search.default(confidence=1.0)
            search.ladder("confidence", 1.5)
        search_penalties(search, "penalty")

    def fit(self, data: Dataset, params: Params, context: Context, warm: Fit | None = None) -> Fit:
        assert data.time is not None
        penalties = {"levels": params["penalty"]}
        fit = fit_pooled(
            data, context.likelihood, penalties, use_features=False, tol=tolerance(context), warm=warm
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


METHODS = (Mean(), TaskMean(), Last())
