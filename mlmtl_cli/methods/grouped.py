"""The paper's grouped methods: a matrix method with one task mode dropped and its rows pooled."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mlmtl_cli.core.dataset import Dataset, Sample
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Context, Family, Method, Parameter, Params, Trained, whole
from mlmtl_cli.predictors.task_table import Grouped
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.validation.splits import Holdout, Plan


class GroupedMethod(Method):
    family = Family.PAPER
    needs_rows = False

    def __init__(self, inner: Method) -> None:
        self.inner, self.likelihoods = inner, inner.likelihoods
        self.name, self.summary = (
            f"g{inner.name}",
            f"{inner.name}, ignoring the first task mode (the subject)",
        )
        self.parameters = {**inner.parameters, "drop": Parameter("the task mode to ignore, from 0", whole(0))}

    def check_params(self, params: Params, modes: int) -> None:
        self.inner.check_params({name: value for name, value in params.items() if name != "drop"}, modes)
        if params.get("drop", 0) >= modes:
            raise ValueError(f"drop must be below {modes}, the number of task modes")

    def check(self, data: Sample, context: Context) -> None:
        super().check(data, context)
        self.inner.check(_without(data, 0), context)

    def fit(self, data: Sample, params: Params, context: Context, warm: Fit | None = None) -> Fit:
        drop = params.get("drop", 0)
        if warm is not None and isinstance(warm.predictor, Grouped):
            warm = replace(warm, predictor=warm.predictor.inner) if warm.predictor.drop == drop else None
        return _regrouped(self.inner.fit(_without(data, drop), params, context, warm), drop)

    def train(self, plan: Plan, fixed: Params, grids: Mapping[str, list[Any]], context: Context) -> Trained:
        super().check(plan.final, context)
        others = {name: values for name, values in grids.items() if name != "drop"}
        drops = grids.get("drop", [fixed.get("drop", 0)])
        return min(
            (self._train_without(drop, plan, {**fixed, "drop": drop}, others, context) for drop in drops),
            key=lambda trained: trained.validation or 0.0,
        )

    def _train_without(
        self, drop: int, plan: Plan, fixed: Params, grids: Mapping[str, list[Any]], context: Context
    ) -> Trained:
        final = _without(plan.final, drop)

        def holdouts() -> list[Holdout]:
            return [
                Holdout(
                    final if part.train is plan.final else _without(part.train, drop),
                    _without(part.valid, drop),
                )
                for part in plan.holdouts
            ]

        trained = self.inner.train(Plan(final, holdouts), fixed, grids, context)
        held_out = tuple(_regrouped(fit, drop) for fit in trained.held_out)
        return replace(trained, fit=_regrouped(trained.fit, drop), held_out=held_out)


def _without(data: Sample, mode: int) -> Sample:
    if not isinstance(data, Dataset):
        return data.pooled(mode)
    return replace(
        data, tasks=np.delete(data.tasks, mode, axis=1), shape=data.shape[:mode] + data.shape[mode + 1 :]
    )


def _regrouped(fit: Fit, drop: int) -> Fit:
    inner: Any = fit.predictor
    return replace(fit, predictor=Grouped(inner, drop))


METHODS = tuple(GroupedMethod(get_method(name)) for name in ("rr", "mtl-c", "mtl-nc"))
