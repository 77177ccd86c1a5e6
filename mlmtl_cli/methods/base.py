"""What a named method is: its parameters, how it searches them, and how it fits."""

from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Sample
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import LIKELIHOODS, Likelihood, Squared
from mlmtl_cli.core.schema import Schema
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.validation.held_out import for_every_status
from mlmtl_cli.validation.splits import Plan
from mlmtl_cli.validation.status_splits import StatusSplits
from mlmtl_cli.validation.tuning import Grids, Params, Search, Trained

if TYPE_CHECKING:  # pydantic is slow to import, and a fit with no parameters has nothing to check
    from pydantic.fields import FieldInfo

    from mlmtl_cli.methods.parameters import Parameters


class Family(StrEnum):
    PAPER = "paper"  # Romera-Paredes et al. (2013)
    POSTER = "poster"  # Lu et al. (2017), with its baselines
    BASELINE = "baseline"
    RELATED = "related"  # other published tensor methods
    OURS = "ours"
    USER = "user"


class Method:
    """A subclass declares itself and writes `solve`. To tune, it adds `search` or replaces `train`."""

    name: str
    summary: str
    family: Family
    likelihoods: tuple[type[Likelihood], ...] = (Squared,)  # with their subclasses
    needs_rows: bool = True  # if not, under a quadratic loss `solve` reads only the statistics
    needs_time: bool = False
    forecasts: bool = False  # with a time column, it follows each task as a series over periods
    transductive: bool = False  # needs the rows to predict while it fits, so it leaves no model
    takes_views: bool = False
    takes_categories: bool = False  # a feature of many categories comes as codes, and not as indicators
    transfers: bool = False  # predicts a task without rows from what its levels learned elsewhere
    extends: bool = False
    takes_attributes: bool = False
    takes_directions: bool = False  # it obeys --rising and --falling
    iterative: bool = True  # a rough fit differs from a full one

    @cached_property
    def parameter_model(self) -> "type[Parameters]":
        from mlmtl_cli.methods.parameters import Parameters

        return Parameters

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        """`warm` is a fit of the same shape, but maybe of other rows."""
        raise NotImplementedError

    def likelihood_for(self, data: Dataset, context: Context) -> Likelihood:
        """The context's, with its own parameters learned from `data`."""
        if not context.likelihood.learned or not self.takes(context.likelihood):
            return context.likelihood
        from mlmtl_cli.solvers.additive.fit import with_learned_parameters  # loads numba

        return with_learned_parameters(context.likelihood, data, context.seed)

    def search(self, search: Search) -> None:
        """Steer the search through the parameters that the caller left open."""

    def train(self, plan: Plan, fixed: Params, grids: Grids, context: Context) -> Trained:
        """Tune what is not `fixed`, over `grids` where given, and fit `plan.final`."""
        self.check(plan.final, context)
        search = Search(self.solve, plan, fixed, grids, context)
        self.search(search)
        return search.conclude(self.name, self.iterative)

    def fit(self, data: Sample, params: Params, context: Context, warm: Fit | None = None) -> Fit:
        """One fit, with nothing tuned."""
        return self.solve(Problem(data), params, context, warm)

    def refit(self, trained: Trained, data: Sample, context: Context) -> Fit:
        """A rough fit of the trained settings. It starts cold, since the trained weights have seen the rows
        that `data` leaves out."""
        return self.fit(data, trained.params, replace(context, rough=True))

    def assessed(
        self, trained: Trained, plan: Plan, context: Context, sample: Dataset | None = None
    ) -> Trained:
        """With held-out fits, and scores for every status. A stream's `sample` has validation rows."""
        if trained.predictions is not None or not plan.holdouts:
            return trained
        holdouts = [each if sample is None else replace(each, valid=sample) for each in plan.holdouts]
        folds = trained.held_out or tuple(self.refit(trained, each.train, context) for each in holdouts)
        grouped = plan.final.rows is not None and plan.final.rows.groups is not None
        reduced = self.takes_stats(context.likelihood) and context.intercept and not grouped
        predictions = for_every_status(
            holdouts,
            [fit.predictor.predict for fit in folds],
            StatusSplits.of(plan, context.seed, reduced, sample),
            lambda data: self.refit(trained, data, context).predictor.predict,
        )
        return replace(trained, held_out=folds, predictions=predictions)

    def extend(self, predictor: Any, data: Dataset, params: Params, context: Context) -> Predictor:
        """Learn the levels that `data.shape` adds at the end of each mode; change no other prediction."""
        raise NotImplementedError

    @property
    def losses(self) -> tuple[str, ...]:
        """The names of the likelihoods that it takes."""
        return tuple(name for name, likelihood in LIKELIHOODS.items() if self.takes(likelihood))

    def takes(self, likelihood: Likelihood) -> bool:
        return isinstance(likelihood, self.likelihoods)

    def takes_stats(self, likelihood: Likelihood) -> bool:
        """Whether the tasks' statistics may stand in for the rows."""
        return likelihood.quadratic and not self.needs_rows

    def check(self, data: Sample, context: Context) -> None:
        """Raise InputError, before any work, if this method cannot fit `data`."""
        if not self.takes(context.likelihood):
            raise InputError(
                f"{self.name} has no {context.likelihood.name} loss. Use {' or '.join(self.losses)} loss, "
                "or another method; `mlmtl methods` lists the losses of each."
            )
        if data.rows is not None and data.rows.views and not self.takes_views:
            raise InputError(
                f"{self.name} does not take views. Use mfm-bayes, or give the columns as features."
            )
        if self.needs_time and (data.rows is None or data.rows.time is None):
            raise InputError(
                f"{self.name} needs the time of each row. Name that column with --time, or use task-mean."
            )
        if data.rows is not None and data.rows.schema and data.rows.schema.directions:
            self._check_directions(data.rows.schema)
        if context.unlabelled is None:
            self.refuse_if_transductive()

    def _check_directions(self, schema: Schema) -> None:
        numbers = {each.name for each in schema.features if each.kind == "number"}
        if others := [name for name in schema.directions if name not in numbers]:
            raise InputError(
                f"{others[0]!r} is no feature of numbers. Leave it out of --rising and --falling."
            )
        if schema.classes:
            raise InputError("three or more classes have no order. Leave out --rising and --falling.")

    def refuse_if_transductive(self) -> None:
        if self.transductive:
            raise InputError(
                f"{self.name} is transductive: it needs the rows to predict while it fits, so it leaves no "
                "model. Use it in `mlmtl compare` or `mlmtl run`, or fit mfm-bayes."
            )

    @property
    def parameters(self) -> Mapping[str, "FieldInfo"]:
        return self.parameter_model.model_fields

    def list_is_one_value(self, name: str) -> bool:
        from mlmtl_cli.methods.parameters import LIST_IS_ONE_VALUE

        return name in self.parameters and LIST_IS_ONE_VALUE in self.parameters[name].metadata

    def parse(self, name: str, value: Any, modes: int) -> Any:
        """A parameter's checked value, or a list of them for a grid. A ValueError says what is wrong."""
        value = _plain(value)
        if not isinstance(value, list):
            return self.parse_one(name, value, modes)
        if not value:
            raise ValueError("the list is empty. Give at least one value")
        if self.list_is_one_value(name) and not any(isinstance(each, list) for each in value):
            return self.parse_one(name, value, modes)
        return [self.parse_one(name, each, modes) for each in value]

    def parse_one(self, name: str, value: Any, modes: int) -> Any:
        from pydantic import ValidationError

        blank = self.parameter_model.model_construct()
        try:
            blank.__pydantic_validator__.validate_assignment(blank, name, value, context={"modes": modes})
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] == "value_error":
                raise first["ctx"]["error"] from None
            wanted = (
                first["msg"].removeprefix("Input should be ").replace("greater than or equal to", "at least")
            )
            raise ValueError(f"expected {wanted}, not {first['input']!r}") from None
        return getattr(blank, name)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
