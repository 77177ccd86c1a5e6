"""One trial on a published protocol: tune on its validation rows, fit, and score its test rows."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Mask
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Status, concatenate, task_status
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.experiment.datasets.sources.base import Split
from mlmtl_cli.methods.base import Method
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.validation.metrics import CLASS_METRICS, Scorer
from mlmtl_cli.validation.splits import Holdout, Plan
from mlmtl_cli.validation.tuning import Grids, Params

Result = dict[str, Any]  # JSON: scores, params, seconds, converged, iterations; or else an error


@dataclass(frozen=True)
class Rules:
    """What the spec says about every trial."""

    seed: int
    loss: str
    metrics: tuple[str, ...]
    average: str
    refit: bool
    breakdown: bool

    def refuse_numeric_targets(self) -> None:
        wanted = [f"{self.loss} loss"] if self.loss != "auto" and get_likelihood(self.loss).classifies else []
        if wanted := wanted + [metric for metric in self.metrics if metric in CLASS_METRICS]:
            raise InputError(
                f"{wanted[0]} needs targets that are classes, but this data has numeric targets."
            )


@dataclass(frozen=True, eq=False)
class Trial:
    """A scored row has no group, as in `predict`. Only a transductive method sees the test rows early."""

    split: Split
    rules: Rules
    seed: int

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.rules.loss, self.rules.average, self.split.restore, self.split.clip)

    @cached_property
    def final(self) -> Dataset:
        return concatenate([self.split.train, self.split.valid]) if self.rules.refit else self.split.train

    @cached_property
    def valid(self) -> Dataset:
        return replace(self.split.valid, groups=None)

    @cached_property
    def blind_test(self) -> Dataset:
        return _blind(self.split.test)

    def context(self, method: Method) -> Context:
        context = Context(
            likelihood=get_likelihood(self.rules.loss),
            seed=self.seed,
            intercept=self.split.intercept,
            criterion=self.scorer.criterion(self.rules.metrics[0]),
            unlabelled=concatenate([_blind(self.valid), *[self.blind_test] * method.transductive]),
            assesses=False,
        )
        return replace(context, likelihood=method.likelihood_for(self.split.train, context))

    def check(self, method: Method) -> None:
        """Raise InputError if the rules or the method do not suit these rows."""
        y, likelihood = self.split.train.y, get_likelihood(self.rules.loss)
        if (np.abs(y) != 1).any():
            self.rules.refuse_numeric_targets()
        if not likelihood.accepts(y).all():
            raise InputError(f"the {likelihood.name} loss cannot take targets as low as {y.min():.3g}.")
        method.check(self.final, self.context(method))

    def plan(self, method: Method, context: Context) -> Plan:
        train, valid, final = self.split.train, self.valid, self.final
        takes_stats = method.takes_stats(context.likelihood)
        for rows in (train, valid, final) if takes_stats else ():
            _ = rows.stats  # outside the timing, since all methods share them
        if not len(valid):
            return Plan(final, list)
        # Statistics score a setting without a pass over the validation rows.
        by_stats = takes_stats and context.criterion is None and valid.weights is None
        return Plan(final, lambda: [Holdout(train, valid.stats if by_stats else valid)])

    def run(self, method: Method, fixed: Params, grids: Grids) -> Result:
        context = self.context(method)
        plan = self.plan(method, context)
        start = time.perf_counter()
        trained = method.train(plan, fixed, grids, context)
        fit, rules = trained.fit, self.rules
        record = fit_record(start, trained.params, fit.predictor, fit.converged, fit.iterations)
        outcomes = self.scorer.outcomes(self.split.test, fit.predictor.predict(self.blind_test))
        parts = self._parts() if rules.breakdown else ()
        return {"scores": outcomes.scores(rules.metrics, rules.average, parts)} | record

    def _parts(self) -> Iterator[tuple[str, Mask]]:
        status = task_status(self.final.observed, self.split.test.tasks)
        return ((kind.label, status == kind) for kind in Status)


def fit_record(
    start: float, params: Mapping[str, Any], predictor: Predictor, converged: bool, iterations: int
) -> Result:
    """What trials.csv says of a fit that began at `start` and has just ended."""
    seconds = time.perf_counter() - start
    used = {name: value for name, value in predictor.describe().items() if name == "ranks"}
    return {
        "params": {name: _as_json(value) for name, value in (dict(params) | used).items()},
        "seconds": round(seconds, 6),
        "converged": converged,
        "iterations": int(iterations),
    }


def trial_seeds(seed: int, trial: int) -> list[np.random.SeedSequence]:
    """Seeds for the rows and for the methods. Sizes, variants and swept values share them."""
    return np.random.SeedSequence(seed, spawn_key=(trial,)).spawn(2)


def _blind(data: Dataset) -> Dataset:
    return replace(data, y=np.zeros(len(data)), groups=None)


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)
