"""Follow the objective over time, for our solvers and for the algorithms as published."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.experiment import published
from mlmtl_cli.experiment.datasets.sources.synthetic import SyntheticSource
from mlmtl_cli.experiment.environment import one_thread
from mlmtl_cli.experiment.progress import progress
from mlmtl_cli.experiment.spec import MethodEntry, Spec
from mlmtl_cli.experiment.trial import trial_seeds
from mlmtl_cli.methods import get_method
from mlmtl_cli.validation.tuning import Params

RESOLUTION = 1e-9  # of the objective; every run stops this close to the best
TUNED_FOR = 1e-4  # a published algorithm gets the setting that comes this close soonest
POINTS_A_DECADE = 4

Path = list[tuple[float, float]]  # seconds and objective, for each iteration


@dataclass(frozen=True)
class _Algorithm:
    needs: set[str]  # of the method's parameters
    tolerance: float  # at which our solver ends within RESOLUTION
    settings: Sequence[float]  # for the one that the paper leaves open
    iterates: Callable[[Dataset, Params, Any, np.random.Generator], Iterator[Any]]
    objective: Callable[[Dataset, Any, float], float]


def _alternating(data: Dataset, params: Params, steps: int, rng: np.random.Generator) -> Iterator[Any]:
    ranks = np.minimum(params["ranks"], (data.n_features, *data.shape))
    return published.alternating_descent(data, params["penalty"], np.roll(ranks, -1).tolist(), steps, rng)


ALGORITHMS = {
    "mlmtl-c": _Algorithm(
        {"penalty"},
        1e-7,
        [2.0**power for power in range(-2, 9)],
        lambda data, params, beta, _: published.admm(data, params["penalty"], beta),
        published.convex_objective,
    ),
    "mlmtl-nc": _Algorithm(
        {"penalty", "ranks"}, 1e-10, [1, 3, 10, 30], _alternating, published.tucker_objective
    ),
}


def traced_source(spec: Spec) -> SyntheticSource:
    """Raises ValueError if the spec's convergence cannot be followed."""
    if not isinstance(spec.data, SyntheticSource) or spec.variants or spec.sweep or len(spec.sizes) > 1:
        raise ValueError("this needs synthetic data, one size, and no variants or sweep")
    if spec.timing or spec.loss != "squared":
        raise ValueError("this needs the squared loss, and cannot go with `timing`")
    for entry in spec.methods:
        if entry.name not in ALGORITHMS:
            raise ValueError(f"{entry.name} has no published algorithm here. Use {' or '.join(ALGORITHMS)}")
        fixed, grids = entry.settings(get_method(entry.name))
        if grids or set(fixed) != (needs := ALGORITHMS[entry.name].needs):
            raise ValueError(
                f"give {entry.label} one value of {' and '.join(sorted(needs))}, and nothing else"
            )
    return spec.data.model_copy(update={"valid_rows": 1, "test_rows": 1})


def trace_methods(spec: Spec) -> list[dict[str, Any]]:
    """The rows of convergence.csv."""
    source, rows = traced_source(spec), []
    with one_thread(), progress(spec.name, spec.trials * len(spec.methods)) as advance:
        for entry in spec.methods:
            setting = None
            for trial in range(spec.trials):
                data = source.draw(
                    spec.sizes[0], np.random.default_rng(trial_seeds(spec.seed, trial)[0])
                ).train
                ours = _ours(entry, data, spec.seed, warm_up=not trial)
                best = min(objective for _, objective in ours)
                setting = setting or _best_setting(entry, data, spec, best)
                theirs = _published(entry, data, spec, setting, best * (1 + RESOLUTION))
                best = min(best, *(objective for _, objective in theirs))
                for suffix, path, used in ("", ours, None), (" as published", theirs, setting):
                    identity = {"method": entry.name, "label": entry.label + suffix, "trial": trial}
                    rows += [identity | point | {"setting": used} for point in _thinned(path, best)]
                advance(1)
    return rows


def _ours(entry: MethodEntry, data: Dataset, seed: int, warm_up: bool) -> Path:
    method = get_method(entry.name)
    params = dict(entry.settings(method)[0]) | {"tol": ALGORITHMS[entry.name].tolerance}
    for _ in range(1 + warm_up):
        start = time.perf_counter()
        stats = replace(data).stats  # of a copy, which has none yet
        reducing = time.perf_counter() - start
        history = method.fit(stats, params, Context(seed=seed, traces=True)).history
    return [(reducing + seconds, objective) for seconds, objective in history]


def _published(
    entry: MethodEntry, data: Dataset, spec: Spec, setting: float, goal: float, limit: float = math.inf
) -> Path:
    """The clock stops while an iterate is judged."""
    assert spec.convergence is not None
    algorithm, params = ALGORITHMS[entry.name], entry.settings(get_method(entry.name))[0]
    iterates = algorithm.iterates(data, params, setting, np.random.default_rng(spec.seed))
    path: Path = []
    seconds = 0.0
    while not path or (path[-1][1] > goal and seconds < min(limit, spec.convergence.seconds)):
        start = time.perf_counter()
        iterate = next(iterates)
        seconds += time.perf_counter() - start
        path.append((seconds, algorithm.objective(data, iterate, params["penalty"])))
    return path


def _best_setting(entry: MethodEntry, data: Dataset, spec: Spec, best: float) -> float:
    """The one that is soonest close to `best` on these rows, or else the one that ends closest."""
    settings, goal = ALGORITHMS[entry.name].settings, best * (1 + TUNED_FOR)
    ends, limit = {}, math.inf
    for setting in sorted(settings, key=lambda each: abs(settings.index(each) - len(settings) // 2)):
        seconds, objective = _published(entry, data, spec, setting, goal, limit)[-1]
        ends[setting] = max(objective, goal), seconds
        limit = min(limit, seconds) if objective <= goal else limit
    return min(ends, key=ends.__getitem__)


def _thinned(path: Path, best: float) -> Iterator[dict[str, Any]]:
    """The last iteration, and those that first pass each of several marks in a power of ten."""
    passed = math.inf
    for iteration, (seconds, objective) in enumerate(path, 1):
        gap = max(objective / best - 1, RESOLUTION / 10)
        mark = math.ceil(POINTS_A_DECADE * math.log10(gap))
        if mark < passed or iteration == len(path):
            passed = mark
            yield {"iteration": iteration, "seconds": round(seconds, 6), "objective": objective, "gap": gap}
