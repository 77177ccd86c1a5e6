"""Time the solvers alone, one at a time, on ever larger tensors."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.experiment.datasets.sources.synthetic import SyntheticSource
from mlmtl_cli.experiment.environment import one_thread
from mlmtl_cli.experiment.progress import progress
from mlmtl_cli.experiment.spec import MethodEntry, Spec
from mlmtl_cli.experiment.trial import trial_seeds
from mlmtl_cli.methods.base import Context, Method
from mlmtl_cli.methods.foreign import Plugin, find_method
from mlmtl_cli.validation.splits import Plan


def timed_sources(spec: Spec) -> dict[int, SyntheticSource]:
    """The data for each P. Raises ValueError if the spec cannot be timed."""
    assert spec.timing is not None
    if not isinstance(spec.data, SyntheticSource) or spec.variants or spec.sweep or len(spec.sizes) > 1:
        raise ValueError("this needs synthetic data, one size, and no variants or sweep")
    if any(isinstance(value, list) for entry in spec.methods for value in (entry.model_extra or {}).values()):
        raise ValueError("one fit is timed, so give each parameter one value, not a grid")
    sources = {}
    for dim in spec.timing.dims:
        unscored = {"dims": (dim,) * len(spec.data.dims), "valid_rows": 1, "test_rows": 1}
        sources[dim] = spec.data.model_copy(update=unscored)
        sources[dim].check_size(spec.sizes[0])
    return sources


def time_methods(spec: Spec, plugins: Sequence[Plugin]) -> list[dict[str, Any]]:
    """The rows of timing.csv."""
    assert spec.timing is not None
    methods = [(entry, find_method(entry.name, plugins)) for entry in spec.methods]
    published = {name.lower(): seconds for name, seconds in spec.timing.paper_seconds.items()}
    size, rows = spec.sizes[0], []
    with one_thread(), progress(spec.name, len(spec.timing.dims) * len(methods)) as advance:
        for dim, source in timed_sources(spec).items():
            data = source.draw(size, np.random.default_rng(trial_seeds(spec.seed, 0)[0])).train
            for entry, method in methods:
                paper = {"paper_seconds": published.get(entry.name, {}).get(dim), "label": entry.label}
                rows.append({"method": entry.name, "dim": dim} | _time(method, entry, data, spec) | paper)
                advance(1)
    return rows


def _time(method: Method, entry: MethodEntry, data: Dataset, spec: Spec) -> dict[str, Any]:
    fixed, context, seconds = entry.settings(method)[0], Context(get_likelihood(spec.loss), spec.seed), []
    for _ in range(1 + spec.trials):  # the first is the warm-up
        plan = Plan(replace(data), list)  # a copy without statistics, so each fit reduces the rows itself
        start = time.perf_counter()
        fit = method.train(plan, fixed, {}, context).fit
        seconds.append(time.perf_counter() - start)
    return {
        "seconds": round(statistics.median(seconds[1:]), 6),
        "repeats": " ".join(f"{each:.6f}" for each in seconds[1:]),
        "objective": None if fit.objective is None else float(fit.objective),
        "iterations": fit.iterations,
        "converged": fit.converged,
    }
