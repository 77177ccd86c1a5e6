"""The paper's grouped methods: a matrix method with one task mode dropped and its rows pooled."""

from dataclasses import replace
from typing import Any

from pydantic import (
    Field,
    ValidationInfo,
    create_model,
    field_validator,
)

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Sample
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.methods.parameters import (
    Index,
    Parameters,
)
from mlmtl_cli.predictors.task_table import Grouped
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.validation.splits import Holdout, Plan
from mlmtl_cli.validation.tuning import (
    Grids,
    Params,
    Trained,
)


class Drop(Parameters):
    drop: Index = Field(description="the task mode to ignore, from 0")

    @field_validator("drop")
    @classmethod
    def _is_a_mode(cls, drop: int, info: ValidationInfo) -> int:
        if info.context and drop >= info.context["modes"]:
            raise ValueError(f"drop must be below {info.context['modes']}, the number of task modes")
        return drop


class GroupedMethod(Method):
    family = Family.PAPER
    needs_rows = False

    def __init__(self, inner: Method) -> None:
        self.inner, self.likelihoods = inner, inner.likelihoods
        self.name, self.summary = (
            f"g{inner.name}",
            f"{inner.name}, ignoring the first task mode (the subject)",
        )
        self.parameter_model = create_model("GroupedParameters", __base__=(Drop, inner.parameter_model))

    def check(self, data: Sample, context: Context) -> None:
        super().check(data, context)
        self.inner.check(data.pooled(0), context)

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        drop = params.get("drop", 0)
        if warm is not None and isinstance(warm.predictor, Grouped):
            warm = replace(warm, predictor=warm.predictor.inner) if warm.predictor.drop == drop else None
        return _regrouped(self.inner.solve(problem.once(_pooled, drop), params, context, warm), drop)

    def train(self, plan: Plan, fixed: Params, grids: Grids, context: Context) -> Trained:
        super().check(plan.final, context)
        others = {name: values for name, values in grids.items() if name != "drop"}
        drops = grids.get("drop", [fixed.get("drop", 0)])
        return min(
            (self._train_without(drop, plan, {**fixed, "drop": drop}, others, context) for drop in drops),
            key=lambda trained: trained.validation or 0.0,
        )

    def _train_without(self, drop: int, plan: Plan, fixed: Params, grids: Grids, context: Context) -> Trained:
        final = plan.final.pooled(drop)

        def holdouts() -> list[Holdout]:
            return [
                Holdout(
                    final if part.train is plan.final else part.train.pooled(drop),
                    part.valid.pooled(drop),
                )
                for part in plan.holdouts
            ]

        trained = self.inner.train(Plan(final, holdouts), fixed, grids, context)
        held_out = tuple(_regrouped(fit, drop) for fit in trained.held_out)
        return replace(trained, fit=_regrouped(trained.fit, drop), held_out=held_out)


def _pooled(problem: Problem, mode: int) -> Problem:
    return Problem(problem.data.pooled(mode))


def _regrouped(fit: Fit, drop: int) -> Fit:
    inner: Any = fit.predictor
    return replace(fit, predictor=Grouped(inner, drop))


METHODS = tuple(GroupedMethod(get_method(name)) for name in ("rr", "mtl-c", "mtl-nc"))
