"""One trial: draw a split, then tune, fit and score each method on it. This is all that a worker runs."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mlmtl_cli.core.arrays import Floats, Mask
from mlmtl_cli.core.dataset import Dataset, Status, concatenate, observed_tasks, task_status
from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.experiment.datasets.sources.base import DrawsTrials, Loaded, Split
from mlmtl_cli.experiment.metrics import CLASS_METRICS, Scorer
from mlmtl_cli.methods.base import Context, Method, Params
from mlmtl_cli.methods.foreign import Plugin, find_method
from mlmtl_cli.validation.splits import Holdout, Plan

Result = dict[str, Any]  # JSON: scores, params, seconds, converged, iterations; or else an error


class TrialId(NamedTuple):
    variant: str
    size: float
    number: int


class Job(NamedTuple):
    trial: TrialId
    labels: tuple[str, ...]


class Contender(NamedTuple):
    name: str
    fixed: Params
    grids: Mapping[str, list[Any]]


@dataclass(frozen=True)
class Rules:
    """What the spec says about every trial."""

    seed: int
    loss: str
    metrics: tuple[str, ...]
    average: str
    refit: bool
    breakdown: bool


@dataclass(frozen=True, eq=False)
class Trial:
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
    def blind_test(self) -> Dataset:
        return _without_targets(self.split.test)

    @cached_property
    def context(self) -> Context:
        return Context(
            likelihood=get_likelihood(self.rules.loss),
            seed=self.seed,
            intercept=self.split.intercept,
            criterion=self.scorer.criterion(self.rules.metrics[0]),
            unlabelled=concatenate([_without_targets(self.split.valid), self.blind_test]),
            assesses=False,
        )

    def check_targets(self) -> None:
        wanted = ["logistic loss"] if self.rules.loss == "logistic" else []
        wanted += [metric for metric in self.rules.metrics if metric in CLASS_METRICS]
        if wanted and (np.abs(self.split.train.y) != 1).any():
            raise InputError(f"{wanted[0]} needs targets of two classes, but this data has numeric targets.")

    def plan(self, method: Method) -> Plan:
        train, valid, final = self.split.train, self.split.valid, self.final
        takes_stats = method.takes_stats(self.context.likelihood)
        for rows in (train, valid, final) if takes_stats else ():
            _ = rows.stats  # outside the timing, since all methods share them
        if not len(valid):
            return Plan(final, list)
        # Statistics score a setting without a pass over the validation rows.
        by_stats = takes_stats and self.context.criterion is None and valid.weights is None
        return Plan(final, lambda: [Holdout(train, valid.stats if by_stats else valid)])

    def run(self, method: Method, fixed: Params, grids: Mapping[str, list[Any]]) -> Result:
        context, plan = self.context, self.plan(method)
        start = time.perf_counter()
        trained = method.train(plan, fixed, grids, context)
        seconds = time.perf_counter() - start
        predictor = trained.fit.predictor
        used = {name: value for name, value in predictor.describe().items() if name == "ranks"}
        return {
            "scores": self._scores(predictor.predict(self.blind_test)),
            "params": {name: _as_json(value) for name, value in (dict(trained.params) | used).items()},
            "seconds": round(seconds, 6),
            "converged": trained.fit.converged,
            "iterations": int(trained.fit.iterations),
        }

    def _scores(self, predicted: Floats) -> dict[str, float]:
        if not np.isfinite(predicted).all():
            raise FitError("its predictions are not all finite")
        test, first = self.split.test, self.rules.metrics[0]
        scores = {metric: self.scorer.score(metric, test, predicted) for metric in self.rules.metrics}
        for metric, value in scores.items():
            if not np.isfinite(value):
                raise FitError(f"{metric} is undefined on this trial's {len(test)} test rows")
        for name, rows in self._parts() if self.rules.breakdown else ():
            if rows.any() and np.isfinite(
                value := self.scorer.score(first, test.take(rows), predicted[rows])
            ):
                scores[f"{first}:{name}"] = value
        return scores

    def _parts(self) -> Iterator[tuple[str, Mask]]:
        tasks = self.split.test.tasks
        status = task_status(observed_tasks(self.final), tasks)
        yield from ((kind.label, status == kind) for kind in Status)
        yield from ((f"target={name}", tasks[:, -1] == at) for at, name in enumerate(self.split.target_names))


@dataclass(eq=False)
class Workload:
    """All that jobs share. Each worker receives it once."""

    data: Mapping[str, Loaded]  # by variant
    rules: Rules
    contenders: Mapping[str, Contender]  # by label
    plugins: tuple[Plugin, ...]
    _latest: tuple[TrialId, Trial] | None = field(default=None, init=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    def method(self, label: str) -> Method:
        return find_method(self.contenders[label].name, self.plugins)

    def draw(self, identity: TrialId) -> Trial:
        latest = self._latest
        if latest is None or latest[0] != identity:
            latest = self._latest = None  # frees its rows first
            data, size, seed = self.data[identity.variant], identity.size, self.rules.seed
            for_rows, for_methods = trial_seeds(seed, size, identity.number)
            if isinstance(data, DrawsTrials):
                split = data.draw_trial(size, identity.number, seed)
            else:
                split = data.draw(size, np.random.default_rng(for_rows))
            latest = self._latest = (
                identity,
                Trial(split, self.rules, int(for_methods.generate_state(1)[0] >> 1)),
            )
        return latest[1]

    def run(self, job: Job) -> list[Result]:
        return [self._attempt(job.trial, label) for label in job.labels]

    def _attempt(self, identity: TrialId, label: str) -> Result:
        _, fixed, grids = self.contenders[label]
        try:
            return self.draw(identity).run(self.method(label), fixed, grids)
        except (Exception, SystemExit) as error:  # a user's method may raise anything; the others go on
            kind = "" if isinstance(error, FitError | InputError) else f"{type(error).__name__}: "
            return {"error": " ".join(f"{kind}{error}".split())[:1000] or "failed"}


def trial_seeds(seed: int, size: float, trial: int) -> list[np.random.SeedSequence]:
    """Seeds for the rows and for the methods. Variants share them, so they are paired too."""
    return np.random.SeedSequence(seed, spawn_key=(trial, *float(size).as_integer_ratio())).spawn(2)


def _without_targets(data: Dataset) -> Dataset:
    return replace(data, y=np.zeros(len(data)))


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)
