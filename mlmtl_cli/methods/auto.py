"""`auto`: an additive model and trees, under a likelihood that suits the target, blended for each status."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Family, Method
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.validation.splits import Plan, cross_validation
from mlmtl_cli.validation.tuning import Grids, Params, Trained

# Imports wait until they are used: a list of the methods needs no solver, and a default fit no pydantic.


class Auto(Method):
    name = "auto"
    summary = "a validated blend of an additive model and trees, with nothing to tune"
    family = Family.OURS
    likelihoods = (Likelihood,)
    takes_attributes = takes_categories = takes_directions = transfers = extends = forecasts = True

    @cached_property
    def parameter_model(self) -> Any:
        from mlmtl_cli.methods.parameters import Iterations

        return Iterations

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        return self.train(cross_validation(problem.rows, context.seed), params, {}, context).fit

    def train(self, plan: Plan, fixed: Params, grids: Grids, context: Context) -> Trained:
        from mlmtl_cli.methods.blending.blend import train_blend

        self.check(plan.final, context)
        rows = plan.final.rows
        assert rows is not None
        if rows.time is not None:
            from mlmtl_cli.methods.forecasting import as_panel, train_forecast

            if (panel := as_panel(rows, context)) and (trained := train_forecast(panel, rows, context)):
                return trained
        return train_blend(plan, {name: max(values) for name, values in grids.items()} | dict(fixed), context)

    def extend(self, predictor: Any, data: Dataset, params: Params, context: Context) -> Predictor:
        from mlmtl_cli.solvers.additive.new_levels import extend_additive
        from mlmtl_cli.solvers.forecast.newcomers import with_new_series

        if predictor.needs_time:
            return with_new_series(predictor, data)
        if not predictor.shares[-1].any():
            raise InputError("no member of this blend can be extended. Fit again on all the rows.")
        members = dict(predictor.members)
        for (name, member), share in zip(predictor.members.items(), predictor.shares[-1], strict=True):
            if not share:
                continue
            if not isinstance(member.predictor, Additive):
                extended = get_method(name).extend(member.predictor, data, member.params, context)
            elif member.link:
                extended = extend_additive(
                    member.predictor, member.link.for_likelihood(data), member.link.likelihood
                )
            else:
                extended = extend_additive(member.predictor, data, context.likelihood)
            members[name] = replace(member, predictor=extended)
        return replace(predictor, members=members)


METHODS = (Auto(),)
