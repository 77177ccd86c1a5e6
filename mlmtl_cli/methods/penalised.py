"""What the paper's methods share: a squared-loss solver with one penalty, used for every loss."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from mlmtl_cli.core.dataset import Dataset, Sample, observed_share, observed_tasks
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import Huber, Likelihood, Logistic, Squared
from mlmtl_cli.core.stats import TaskStats
from mlmtl_cli.methods.base import (
    Context,
    Family,
    Method,
    Parameter,
    Params,
    Trained,
    choice,
    for_each_mode,
    number,
    whole,
)
from mlmtl_cli.methods.tuning import Search, validation_error
from mlmtl_cli.predictors.task_table import TaskTable
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.solvers.reweighting import fit_reweighted
from mlmtl_cli.validation.splits import Holdout, Plan
from mlmtl_cli.validation.status_splits import StatusSplits

HUBER_DELTA = 1.345
MOSTLY_OBSERVED = 0.7  # of the grid of tasks
MEMORY_SHARE = 0.7  # of the machine's memory, the most that one fit may plan to use

PENALTY = {
    "penalty": Parameter("weight of the penalty; tuned if not given", number()),
    "delta": Parameter("residual at which Huber's loss turns linear; tuned with the penalty", number(1e-12)),
}
STOPPING = {
    "tol": Parameter("relative duality gap, or relative gain of a sweep, at which to stop", number()),
    "max_iter": Parameter("most iterations", whole()),
}
MODE_WEIGHTS = {
    "mode_weights": Parameter(
        "the penalty's multiplier for each mode, feature mode first, or `tune`",
        lambda value: choice("tune")(value) if isinstance(value, str) else for_each_mode(number())(value),
        per_mode=True,
    )
}


class Penalised(Method):
    family = Family.PAPER
    likelihoods = Squared, Huber, Logistic
    needs_rows = False
    tolerances = (1e-3, 1e-5)  # in a search, and for the final fit

    def solve(self, stats: TaskStats, params: Params, state: Any, tol: float) -> Fit:
        """Fit under squared loss. The predictor has `offset` and `filled`."""
        raise NotImplementedError

    def search_penalty(self, search: Search, stats: TaskStats) -> None:
        """Tune the penalty, and the ranks if any, starting from values that suit `stats`."""
        raise NotImplementedError

    def may_guess_wildly(self, fixed: Params) -> bool:
        """Whether some setting of the search could fit the seen tasks well, and the empty ones very badly."""
        return fixed.get("mode_weights") == "tune"

    def train(self, plan: Plan, fixed: Params, grids: Mapping[str, list[Any]], context: Context) -> Trained:
        """Held-out rows of seen tasks cannot expose wild guesses for empty ones, so tasks are hidden too."""
        if not self.may_guess_wildly(fixed):
            return super().train(plan, fixed, grids, context)
        guarded = Plan(plan.final, lambda: [*plan.holdouts, *_hidden_tasks(plan, context)])
        trained = super().train(guarded, fixed, grids, context)
        if not trained.held_out or len(trained.held_out) == len(plan.holdouts):
            return trained
        fits = trained.held_out[:-1]
        return replace(trained, validation=validation_error(fits, plan, context), held_out=fits)

    def search(self, search: Search) -> None:
        tunable = {"penalty", "ranks"} & self.parameters.keys()
        if tunable <= search.fixed.keys() and search.params.get("mode_weights") != "tune":
            return
        tunes_delta = isinstance(search.context.likelihood, Huber) and "penalty" not in search.fixed
        if tunes_delta:
            spread = _robust_spread(search.data.y)
            search.default(delta=HUBER_DELTA * spread / 2)
        self.search_penalty(search, _scale_stats(search))
        if tunes_delta:
            search.ladder("delta", 3.0, patience=1, low=spread / 50)

    def fit(self, data: Sample, params: Params, context: Context, warm: Fit | None = None) -> Fit:
        tol = params.get("tol", self.tolerances[not context.rough])
        offset = 0.0
        if context.likelihood.quadratic:
            fit = self.solve(data.stats, params, warm and warm.state, tol)
            if context.intercept and not context.rough:
                offset = _mean_residual(data.stats, fit)
        else:
            assert isinstance(data, Dataset)
            loss = likelihood_of(params, context)
            offset = loss.best_constant(data.y, data.row_weights) if context.intercept else 0.0
            fit = fit_reweighted(
                data,
                loss,
                lambda stats, state, inner: self.solve(stats, params, state, inner),
                offset=offset,
                tol=tol,
                warm=warm,
            )
        if not context.intercept:
            return fit
        predictor: Any = fit.predictor
        return replace(fit, predictor=replace(predictor.filled(observed_tasks(data)), offset=offset))

    def check(self, data: Sample, context: Context) -> None:
        super().check(data, context)
        if not n_features(data):
            raise InputError(
                f"{self.name} has nothing to fit: no features, and no intercept without preprocessing."
            )

    def check_memory(self, cells: float, what: str, remedy: str) -> None:
        """Refuse to allocate `cells` numbers if they would not fit."""
        if cells < 2**26:
            return
        import psutil

        if 8 * cells > (allowed := MEMORY_SHARE * psutil.virtual_memory().total):
            raise InputError(
                f"{self.name} would need about {8 * cells / 1e9:,.0f} GB for {what}, and can have "
                f"{allowed / 1e9:,.0f} GB here. {remedy}"
            )


def _hidden_tasks(plan: Plan, context: Context) -> list[Holdout]:
    """One holdout of whole tasks, if many tasks are empty and the folds are ours to choose."""
    first = plan.holdouts[0] if plan.holdouts else None
    if first is None or first.train is plan.final or not isinstance(first.valid, Dataset):
        return []
    if observed_share(observed_tasks(plan.final)) > MOSTLY_OBSERVED:
        return []
    return list(islice(StatusSplits.of(plan, context.seed, reduced=False).combinations(), 1))


def likelihood_of(params: Params, context: Context) -> Likelihood:
    """The context's likelihood, with those of `params` that are its own, such as Huber's delta."""
    own: Any = context.likelihood
    return replace(own, **{name: params[name] for name in vars(own) if name in params})


def n_features(data: Sample) -> int:
    return data.x.shape[1] if isinstance(data, Dataset) else data.n_features


def each_mode(value: Any, modes: int) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,) * modes


def as_task_table(fit: Fit, stats: TaskStats) -> Fit:
    """A fit of `stats.flattened()`, for the original tasks. Its warm state holds only for these tasks."""
    predictor: Any = fit.predictor
    weights, _ = predictor.coefficients(stats.flattened().tasks)
    table = TaskTable(stats.tasks, weights, stats.shape, predictor.describe()["ranks"][0])
    return replace(fit, predictor=table, state=(stats.tasks, fit.state))


def flat_state(state: Any, stats: TaskStats) -> Any:
    return state[1] if state and np.array_equal(state[0], stats.tasks) else None


def _scale_stats(search: Search) -> TaskStats:
    """Statistics to scale a grid by; a holdout's, if the search will reduce one anyway."""
    if isinstance(
        search.context.likelihood, Huber
    ):  # an outlier pulls no harder than a residual of delta does
        data, loss = search.data, Huber(search.params.get("delta", HUBER_DELTA))
        centre = np.full(len(data), np.median(data.y) if search.context.intercept else 0.0)
        return replace(data, y=loss.descent(data.y, centre) / 2).stats
    if "penalty" not in search.fixed and search.plan.holdouts:
        return search.plan.holdouts[0].train.stats
    return search.data.stats


def _robust_spread(y: np.ndarray) -> float:
    return float(np.median(np.abs(y - np.median(y))) / 0.6745 or y.std() or 1.0)


def _mean_residual(stats: TaskStats, fit: Fit) -> float:
    predictor: Any = fit.predictor
    weights, _ = predictor.coefficients(stats.tasks)
    # The last feature is constant, so its entry of Xᵀr is the residuals' sum.
    total = (stats.moment - stats.apply(weights))[:, -1].sum()
    constant = np.zeros_like(weights)
    constant[:, -1] = 1.0
    return float(total / stats.apply(constant)[:, -1].sum()) if math.isfinite(total) else 0.0
