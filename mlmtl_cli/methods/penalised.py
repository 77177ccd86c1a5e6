"""What the paper's methods share: a squared-loss solver with one penalty, used for every loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
from pydantic import Field, WrapValidator

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Sample
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import Huber, Likelihood
from mlmtl_cli.core.memory import available_memory
from mlmtl_cli.core.stats import RowsByTask, TaskStats
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.parameters import (
    EACH_MODE,
    LIST_IS_ONE_VALUE,
    Number,
    Parameters,
    Positive,
)
from mlmtl_cli.predictors import LinearPredictor
from mlmtl_cli.predictors.task_table import TaskTable
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, WarmState, warm_state
from mlmtl_cli.solvers.reweighting import fit_reweighted
from mlmtl_cli.validation.splits import Holdout, Plan
from mlmtl_cli.validation.tuning import (
    Grids,
    Params,
    Search,
    Trained,
    hidden_tasks,
    validation_error,
)

KEPT_CELLS = 2**24  # up to so many, reweighting keeps a copy of the features that is sorted by task
MEMORY_SHARE = 0.7  # of the available memory, the most that one fit may plan to use


class Penalty(Parameters):
    penalty: Number = Field(description="weight of the penalty; tuned if not given")
    delta: Positive = Field(description="residual at which Huber's loss turns linear; tuned with the penalty")


def _or_tune(value: Any, parse: Callable[[Any], Any]) -> Any:
    return "tune" if isinstance(value, str) and value.lower() == "tune" else parse(value)


class ModeWeights(Parameters):
    mode_weights: Annotated[Number, EACH_MODE, WrapValidator(_or_tune), LIST_IS_ONE_VALUE] = Field(
        description="the penalty's multiplier for each mode, feature mode first, or `tune`"
    )


class Penalised(Method):
    family = Family.PAPER
    parameter_model: type[Parameters] = Penalty
    likelihoods = (Likelihood,)
    needs_rows = False
    tolerances = (1e-3, 1e-5)  # in a search, and for the final fit

    def least_squares(
        self, problem: Problem, params: Params, context: Context, warm: Fit | None, tol: float
    ) -> Fit:
        """Fit under squared loss. The predictor has `offset` and `filled`."""
        raise NotImplementedError

    def search_penalty(self, search: Search, problem: Problem) -> None:
        """Tune the penalty, and the ranks if any, starting from values that suit `problem`."""
        raise NotImplementedError

    def may_guess_wildly(self, fixed: Params) -> bool:
        """Whether some setting of the search could fit the seen tasks well, and the empty ones very badly."""
        return fixed.get("mode_weights") == "tune"

    def train(self, plan: Plan, fixed: Params, grids: Grids, context: Context) -> Trained:
        """Held-out rows of seen tasks cannot expose wild guesses for empty ones, so tasks are hidden too."""
        if not self.may_guess_wildly(fixed):
            return super().train(plan, fixed, grids, context)

        def holdouts() -> list[Holdout]:
            is_ours = plan.holdouts and plan.holdouts[0].train is not plan.final  # and not a protocol's
            return [*plan.holdouts, *(hidden_tasks(plan.final, context.seed) if is_ours else ())]

        guarded = Plan(plan.final, holdouts)
        trained = super().train(guarded, fixed, grids, context)
        if not trained.held_out or len(trained.held_out) == len(plan.holdouts):
            return trained
        fits = trained.held_out[: len(plan.holdouts)]
        return replace(trained, validation=validation_error(fits, plan, context), held_out=fits)

    def search(self, search: Search) -> None:
        tunable = {"penalty", "ranks"} & self.parameters.keys()
        if tunable <= search.fixed.keys() and search.params.get("mode_weights") != "tune":
            return
        tunes_delta = search.context.likelihood.robust and "penalty" not in search.fixed
        if tunes_delta:
            spread = _robust_spread(search.problem(search.data).rows.y)
            search.default(delta=Huber().delta * spread / 2)
        self.search_penalty(search, _typical_problem(search))
        search.refine("penalty")
        if tunes_delta:
            search.ladder("delta", 3.0, patience=1, low=spread / 50)

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        tol = params.get("tol", self.tolerances[not context.rough])
        if context.likelihood.quadratic:
            fit = self.least_squares(problem, params, context, warm, tol)
            offset = _mean_residual(problem.stats, fit) if context.intercept and not context.rough else 0.0
        else:
            rows, likelihood = problem.rows, likelihood_of(params, context)

            by_task, untraced = problem.once(_rows_by_task), replace(context, traces=False)

            def solve(targets: Floats, weights: Floats, last: Fit | None, tol: float) -> tuple[Fit, Floats]:
                fit = self.least_squares(
                    Problem(by_task.reduce(targets, weights)), params, untraced, last, tol
                )
                assert isinstance(fit.predictor, LinearPredictor)
                return fit, by_task.scores(fit.predictor.coefficients(by_task.tasks)[0])

            offset = likelihood.best_constant(rows.y, rows.row_weights) if context.intercept else 0.0
            fit = fit_reweighted(rows, likelihood, solve, offset=offset, tol=tol, warm=warm)
        if not context.intercept:
            return fit
        predictor: Any = fit.predictor
        return replace(fit, predictor=replace(predictor.filled(problem.data.observed), offset=offset))

    def check(self, data: Sample, context: Context) -> None:
        super().check(data, context)
        if not data.n_features:
            raise InputError(
                f"{self.name} has nothing to fit: no features, and no intercept without preprocessing."
            )

    def check_memory(self, cells: float, what: str, remedy: str) -> None:
        """Refuse to allocate `cells` numbers if they would not fit."""
        if cells < 2**22:
            return
        if 8 * cells > (allowed := MEMORY_SHARE * available_memory()):
            raise InputError(
                f"{self.name} would need about {8 * cells / 1e9:,.1f} GB for {what}, and can have "
                f"{allowed / 1e9:,.1f} GB here. {remedy}"
            )


def _rows_by_task(problem: Problem) -> RowsByTask:
    rows = problem.rows
    return RowsByTask(rows.x, rows.tasks, rows.shape, keep=rows.x.size <= KEPT_CELLS)


def likelihood_of(params: Params, context: Context) -> Likelihood:
    """The context's likelihood, with those of `params` that are its own, such as Huber's delta."""
    own: Any = context.likelihood
    return replace(own, **{name: params[name] for name in vars(own) if name in params})


def each_mode(value: Any, modes: int) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,) * modes


@dataclass(frozen=True, eq=False)
class _Flat(WarmState):
    tasks: Ints  # the only ones for which `fit` holds
    fit: Fit


def flattened(problem: Problem) -> Problem:
    """With one task mode, which has a level for each observed task."""
    return Problem(problem.stats.flattened())


def fit_as_matrix(problem: Problem, warm: Fit | None, solve: Callable[[Problem, Fit | None], Fit]) -> Fit:
    """Fit the features × tasks matrix, and give its weights to the original tasks."""
    stats, flat, state = problem.stats, problem.once(flattened), warm_state(warm, _Flat)
    fit = solve(flat, state.fit if state and np.array_equal(state.tasks, stats.tasks) else None)
    predictor: Any = fit.predictor
    weights, _ = predictor.coefficients(flat.stats.tasks)
    table = TaskTable(stats.tasks, weights, stats.shape, predictor.describe()["ranks"][0])
    return replace(fit, predictor=table, state=_Flat(stats.tasks, fit))


def _typical_problem(search: Search) -> Problem:
    """A least-squares problem to scale a grid by; a holdout's, if the search will reduce one anyway."""
    likelihood, final = likelihood_of(search.params, search.context), search.problem(search.data)
    if likelihood.quadratic or likelihood.classifies:  # the targets are on the scale of the scores
        tunes = "penalty" not in search.fixed and search.plan.holdouts
        return search.problem(search.plan.holdouts[0].train) if tunes else final
    rows = final.rows
    if likelihood.robust:  # an outlier pulls no harder than a residual of delta does
        centre = np.full(len(rows), np.median(rows.y) if search.context.intercept else 0.0)
        return Problem(replace(rows, y=likelihood.descent(rows.y, centre) / 2))
    centre = np.full(len(rows), likelihood.best_constant(rows.y, rows.row_weights))
    curvature = likelihood.information(rows.y, centre)
    targets = likelihood.descent(rows.y, centre) / curvature + centre * (not search.context.intercept)
    return Problem(replace(rows, y=targets, weights=rows.row_weights * curvature / 2))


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
