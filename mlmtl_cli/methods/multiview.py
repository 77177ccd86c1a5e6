"""The linear multi-view baselines of Lu et al. (2017): rMTFL, IteM² and CSL-MTMV."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Sample, concatenate
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import Likelihood, Logistic, Squared
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.parameters import (
    ANY_CASE,
    Count,
    Number,
    Positive,
    Stopping,
)
from mlmtl_cli.predictors.views import ViewLinear, varying_columns, views_of
from mlmtl_cli.solvers.multiview.graph_labels import fit_graph_labels
from mlmtl_cli.solvers.multiview.robust_features import SplitWeights, fit_robust_features, largest_penalties
from mlmtl_cli.solvers.multiview.shared_subspace import ViewWeights, fit_shared_subspace, natural_penalty
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, warm_state
from mlmtl_cli.validation.splits import Plan
from mlmtl_cli.validation.tuning import (
    Grids,
    Params,
    Search,
    Trained,
)

MAX_WEIGHTS = 5 * 10**7  # tasks × features; the solvers hold about ten such arrays


def log_odds_slope(valid: Dataset, scores: Floats) -> float:
    """The positive factor that best turns `scores` into log-odds (Platt 1999, keeping the threshold at 0)."""
    from scipy.optimize import minimize_scalar

    unit, doubt = np.abs(scores).mean() or 1.0, 1 / (len(valid) + 2)  # doubt keeps a perfect split finite

    def loss(log_slope: float) -> float:
        odds = np.exp(log_slope) * scores / unit
        return np.average(Logistic().value(valid.y, odds) + doubt * valid.y * odds, weights=valid.weights)

    return float(np.exp(minimize_scalar(loss, bounds=(-8, 6), options={"xatol": 1e-3}).x) / unit)


class LeastSquares(Method):
    """These methods fit classes as the numbers ±1. Held-out rows then set the scale of the log-odds."""

    family = Family.POSTER
    likelihoods: tuple[type[Likelihood], ...] = Squared, Logistic
    takes_views = True

    def train(self, plan: Plan, fixed: Params, grids: Grids, context: Context) -> Trained:
        if not context.likelihood.classifies:
            return super().train(plan, fixed, grids, context)

        def criterion(valid: Dataset, scores: Floats) -> float:
            odds = log_odds_slope(valid, scores) * scores
            if context.criterion is not None:
                return context.criterion(valid, odds)
            return float(np.average(Logistic().value(valid.y, odds), weights=valid.weights))

        trained = super().train(plan, fixed, grids, replace(context, criterion=criterion))
        valid = [holdout.valid.rows for holdout in plan.holdouts if holdout.valid.rows is not None]
        slope = 2.0  # near 0, the log-odds of a mean m of ±1 are 2·m
        if trained.held_out:
            scores = [fit.predictor.predict(rows) for fit, rows in zip(trained.held_out, valid, strict=True)]
            slope = log_odds_slope(concatenate(valid), np.concatenate(scores))

        def scaled(fit: Fit) -> Fit:
            assert isinstance(fit.predictor, ViewLinear)
            return replace(fit, predictor=replace(fit.predictor, slope=slope))

        return replace(trained, fit=scaled(trained.fit), held_out=tuple(map(scaled, trained.held_out)))

    def search(self, search: Search) -> None:
        search.default(**self.defaults(search.problem(search.data)))
        if search.context.likelihood.classifies:
            search.attempt({})
        self.steer(search)

    def defaults(self, problem: Problem) -> dict[str, Any]:
        """Where the search sets out."""
        raise NotImplementedError

    def steer(self, search: Search) -> None:
        raise NotImplementedError

    def check(self, data: Sample, context: Context) -> None:
        super().check(data, context)
        assert data.rows is not None
        tasks, width = len(data.observed), sum(view.shape[1] for view in _views(data.rows))
        if not width:
            raise InputError(f"{self.name} needs a view or a feature that varies. Add one, or use task-mean.")
        if tasks * width > MAX_WEIGHTS:
            raise InputError(
                f"{self.name} keeps a weight for each of {tasks:,} tasks and {width:,} features, more than "
                f"its limit of {MAX_WEIGHTS:,}. Use mfm-bayes or mfm-f, whose memory follows the non-zeros."
            )


class RobustParameters(Stopping):
    penalty: Number = Field(description="on the norm of each feature's shared weights")
    outlier_penalty: Number = Field(description="on the norm of each task's own weights")


class RobustFeatures(LeastSquares):
    name = "rmtfl"
    summary = "Robust multitask feature learning: shared features, plus outlying tasks"
    parameter_model = RobustParameters

    def defaults(self, problem: Problem) -> dict[str, Any]:
        shared, outlying = largest_penalties(problem)
        return {"penalty": shared / 27, "outlier_penalty": outlying}

    def steer(self, search: Search) -> None:
        search.ladder("penalty", 3.0, patience=1)
        search.line("outlier_penalty", search.params["outlier_penalty"] / 3.0 ** np.arange(2, 9), patience=3)
        search.ladder("penalty", 3**0.5, patience=1)

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        options = {**self.defaults(problem), "tol": 3e-4 if context.rough else 3e-5, **params}
        return fit_robust_features(problem, warm=warm_state(warm, SplitWeights), **options)


class GraphParameters(Stopping):
    penalty: Positive = Field(description="μ, the weight that holds rows to their labels")
    coupling: Number = Field(description="ties each feature's scores across tasks")
    signed: Annotated[Literal["refuse", "split"], ANY_CASE] = Field(
        description="refuse negative features (the default), or split each into its two signs"
    )


class GraphLabels(LeastSquares):
    name = "item2"
    summary = "IteM²: transductive labels spread over rows and non-negative features"
    likelihoods = (Logistic,)
    iterative = False
    transductive = True
    parameter_model = GraphParameters

    def defaults(self, problem: Problem) -> dict[str, Any]:
        return {"penalty": 1.0, "coupling": 0.01}  # the graph is normalised, so these suit any scale

    def search(self, search: Search) -> None:
        if search.params.get("signed") != "split":
            self._refuse_negatives(search.problem(search.data).rows, search.context)
        super().search(search)

    def steer(self, search: Search) -> None:
        search.ladder("penalty", 4.0, patience=1)
        search.line("coupling", [0.0, 0.1, 1.0])
        search.ladder("penalty", 2.0, patience=1)

    def check(self, data: Sample, context: Context) -> None:
        if not self.takes(context.likelihood):
            raise InputError("item2 only classifies. Give a target with two classes, or use mfm-bayes.")
        super().check(data, context)

    def _refuse_negatives(self, data: Dataset, context: Context) -> None:
        assert context.unlabelled is not None
        for rows in data, context.unlabelled:
            names = [*(f"the view {name!r}" for name in sorted(rows.views)), "the ordinary features"]
            for name, view in zip(names, views_of(rows, varying_columns(data)), strict=False):
                if view.min() < 0:
                    raise InputError(
                        f"item2 needs non-negative features, but there are negative values in {name} "
                        "(centring makes them). Use id and text views, or set `signed: split` in a spec."
                    )

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        assert context.unlabelled is not None
        options = self.defaults(problem) | dict(params)
        split, label_weight = options.pop("signed", None) == "split", options.pop("penalty")
        return fit_graph_labels(problem, context.unlabelled, label_weight, signs_split=split, **options)


class SubspaceParameters(Stopping):
    penalty: Positive = Field(description="β, on the weights")
    agreement: Number = Field(description="γ, on the views' disagreement")
    subspace: Count = Field(description="h, the dimension that the tasks share in each view")
    eta: Positive = Field(description="η; the smaller, the more the tasks keep to the subspace")


class SharedSubspace(LeastSquares):
    name = "csl-mtmv"
    summary = "A linear model for each task and view; views agree, and tasks share a subspace"
    parameter_model = SubspaceParameters

    def defaults(self, problem: Problem) -> dict[str, Any]:
        return {"penalty": natural_penalty(problem), "agreement": 0.0, "subspace": 1, "eta": 1.0}

    def steer(self, search: Search) -> None:
        # From a dimension of T on the tasks share nothing, and the penalty is a plain ridge.
        tasks = len(search.data.observed)
        search.ladder("penalty", 4.0, patience=1)
        search.line("eta", [0.1, 0.01], patience=1)
        search.line("subspace", [size for size in (2, 4, 8, 16) if size < tasks], patience=1)
        search.ladder("penalty", 2.0, patience=1)
        search.line("agreement", [0.01, 0.1, 1.0], patience=1)

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        options = {**self.defaults(problem), "tol": 3e-3 if context.rough else 1e-4, **params}
        return fit_shared_subspace(
            problem, unlabelled=context.unlabelled, warm=warm_state(warm, ViewWeights), **options
        )


def _views(data: Dataset) -> list[Any]:
    return views_of(data, varying_columns(data))


METHODS = RobustFeatures(), GraphLabels(), SharedSubspace()
