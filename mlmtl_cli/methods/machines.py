"""Multilinear factorization machines (Lu et al. 2017), their Gibbs twin, and the baselines FM and TF."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.likelihoods import Logistic, Squared
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.parameters import (
    ANY_CASE,
    LIST_IS_ONE_VALUE,
    Count,
    Number,
    Parameters,
    Stopping,
)
from mlmtl_cli.predictors.machines import FactorMachine
from mlmtl_cli.solvers.machines.absent_views import with_marks, without_marks
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.validation.tuning import (
    Params,
    Search,
)

# The solvers are imported on use: they load numba, which listing the methods does not need.

RANK = 20
RATIO, RUNGS = 3.0, 9  # of the path of λ


def _one_rank(value: Any) -> Any:
    if isinstance(value, list) and any(rank != value[0] for rank in value):
        raise ValueError(f"expected one number, since all views share the rank, not {value!r}")
    return value[0] if isinstance(value, list) and value else value


class Rank(Parameters):
    ranks: Annotated[Count, BeforeValidator(_one_rank), LIST_IS_ONE_VALUE] = Field(
        description=f"the number of components (default {RANK})"
    )


class DescentParameters(Stopping, Rank):
    penalty: Number = Field(description="λ, on the factors")


class PairwiseParameters(DescentParameters):
    linear_penalty: Number = Field(description="γ, on the linear weights")


class ProductParameters(DescentParameters):
    solver: Annotated[Literal["cd", "adagrad"], ANY_CASE] = Field(
        description="cd (coordinate descent, the default) or adagrad"
    )
    intercept: bool = Field(
        description="add an offset for each level (default: if the table is preprocessed)"
    )


class MultilinearParameters(ProductParameters):
    objective: Annotated[Literal["published", "anchored"], ANY_CASE] = Field(
        description="published (the default) or anchored"
    )
    anchor: Number = Field(description="the anchored objective's pull on task factors and constants")


class WithLinearParameters(PairwiseParameters, MultilinearParameters):
    pass


class SamplerParameters(Rank):
    sweeps: Count = Field(description="Gibbs sweeps, of which the first fifth is dropped (default 100)")
    draws: Count = Field(description="the most draws to keep (default 40); fewer if they would pass 500 MB")


class Descent(Method):
    family = Family.POSTER
    likelihoods = Squared, Logistic
    takes_views = True
    transfers = True
    iterative = False  # the objective has many minima, so every fit sets out from the same start

    def __init__(
        self,
        name: str,
        summary: str,
        parameters: type[Parameters],
        form: str = "published",
        grouped: bool = False,
    ) -> None:
        self.name, self.summary, self.parameter_model = name, summary, parameters
        self.form, self.grouped = form, grouped

    def search(self, search: Search) -> None:
        start = self._first_penalties(search.problem(search.data), search.params, search.context)
        search.default(**start)
        if start.keys() <= search.fixed.keys():
            return
        if search.is_open("penalty"):
            _descend_from_above(search)
        else:
            search.ladder("penalty", RATIO)
        for name in "anchor", "linear_penalty":
            if name in start:
                search.ladder(name, 6.0, patience=1, low=start[name] / 2000)
        search.line("penalty", [search.params["penalty"] * RATIO**half for half in (-0.5, 0.5)])

    def _first_penalties(self, problem: Problem, params: Params, context: Context) -> dict[str, float]:
        """Where the search sets out: λ on the high side, and the others worth some tens of rows."""
        from mlmtl_cli.solvers.machines.design import design_of
        from mlmtl_cli.solvers.machines.start import Objective

        form = params.get("objective", self.form)
        design = self._marked(problem).once(
            design_of, Objective(form, logistic=context.likelihood.classifies).condenses
        )
        size = 1.0 if _unit_rows(form, context) else max((block.size for block in design.views), default=1.0)
        if context.likelihood.classifies:
            row, spread = 0.03, 2.0
        else:
            row, spread = 1.0, float(np.var(design.y)) or 1.0
        penalty = 90 * row
        if form in ("published", "highest"):  # each task, not each row, has the weight 1
            row *= len(design.tasks) / design.weights.sum()
            penalty = 0.015 * len(design.tasks) * spread
        start = {"penalty": float(penalty)}
        if "linear_penalty" in self.parameters:
            start["linear_penalty"] = float(
                (3 if form == "pairwise" else 18) * row * size ** (1 - self.grouped / 2)
            )
        return start | {"anchor": 300 * row} if form == "anchored" else start

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        from mlmtl_cli.solvers.machines.adagrad import fit_adagrad
        from mlmtl_cli.solvers.machines.descent import fit_descent
        from mlmtl_cli.solvers.machines.start import Objective

        penalties = self._first_penalties(problem, params, context)
        form = params.get("objective", self.form)
        chosen: dict[str, Any] = {name: params.get(name, value) for name, value in penalties.items()}
        objective = Objective(
            form,
            params.get("ranks", RANK),
            grouped=self.grouped,
            logistic=context.likelihood.classifies,
            unit_rows=_unit_rows(form, context),
            intercept=params.get("intercept", context.intercept),
            **chosen,
        )
        limits = {name: params[name] for name in ("tol", "max_iter") if name in params}
        solve = fit_adagrad if params.get("solver") == "adagrad" else fit_descent
        fit = solve(marked := self._marked(problem), objective, seed=context.seed, **limits)
        if marked is problem:
            return fit
        assert isinstance(fit.predictor, FactorMachine)
        return replace(fit, predictor=without_marks(fit.predictor, marked.rows))

    def _marked(self, problem: Problem) -> Problem:
        return problem.once(with_marks) if self.form == "highest" and problem.rows.views else problem


def _unit_rows(form: str, context: Context) -> bool:
    """Only the published objectives, on rows as they were given, let a view's scale weigh on its penalty."""
    return context.intercept or form in ("anchored", "pairwise")


def _descend_from_above(search: Search) -> None:
    """Lower λ until the error has risen twice. A level error may only mean that the factors are zero."""
    start = search.params["penalty"]
    last_level = 0  # the last rung that was about as good as any before it
    for rung in range(RUNGS):
        error, _ = search.attempt({"penalty": start / RATIO**rung})
        if error <= search.error * 1.003:
            last_level = rung
        elif rung == last_level + 2:
            break
    if search.params["penalty"] != start:
        return
    if last_level:  # a narrow optimum may lie just where the factors come alive
        search.line("penalty", [start / RATIO ** (last_level + half) for half in (-0.5, 0.5)])
    if search.params["penalty"] == start:
        search.line("penalty", (start * RATIO**rung for rung in range(1, RUNGS)), patience=1)


class Sampler(Method):
    name = "mfm-bayes"
    summary = "mfm-f as a hierarchical model, averaged over Gibbs draws; nothing to tune"
    family = Family.OURS
    parameter_model = SamplerParameters
    likelihoods = Squared, Logistic
    takes_views = True
    transfers = True
    iterative = False

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        from mlmtl_cli.solvers.machines.gibbs import fit_gibbs

        lengths = {name: params[name] for name in ("sweeps", "draws") if name in params}
        logistic = context.likelihood.classifies
        return fit_gibbs(
            problem, rank=params.get("ranks", RANK), logistic=logistic, seed=context.seed, **lengths
        )


METHODS = (
    Descent(
        "mfm-t",
        "Multilinear factorization machine: every order of interaction between views",
        MultilinearParameters,
    ),
    Descent("mfm-f", "mfm-t plus a linear model for each task", WithLinearParameters),
    Descent(
        "mfm-f-s", "mfm-f whose linear models select features jointly", WithLinearParameters, grouped=True
    ),
    Sampler(),
    Descent(
        "fm", "Factorization machine: all pairs of features and task levels", PairwiseParameters, "pairwise"
    ),
    Descent(
        "tf", "Tensor factorization: only the interaction of all views at once", ProductParameters, "highest"
    ),
)
