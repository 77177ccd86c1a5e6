"""Run a spec: find what is not yet stored, compute it, and write the run's records."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from mlmtl_cli.experiment import environment, records, workers
from mlmtl_cli.experiment.convergence import trace_methods, traced_source
from mlmtl_cli.experiment.datasets.sources.base import Source
from mlmtl_cli.experiment.progress import progress
from mlmtl_cli.experiment.spec import Spec
from mlmtl_cli.experiment.store import Store, check_ours, digest, open_store
from mlmtl_cli.experiment.timing import time_methods, timed_sources
from mlmtl_cli.experiment.trial import Result, Rules
from mlmtl_cli.experiment.workload import Contender, Job, Setup, TrialId, Workload
from mlmtl_cli.methods.foreign import Plugin, find_method, read_plugins

Keys = Mapping[tuple[TrialId, str], str]  # (trial, label) → the key of its stored result


@dataclass(frozen=True)
class Outcome:
    computed: int
    reused: int = 0
    failures: Sequence[str] = ()


def run_experiment(
    spec: Spec,
    out: Path,
    *,
    jobs: int | None = None,
    data_dir: Path | None = None,
    scheduler: str | None = None,
    plugins: Sequence[Path] = (),
    quick: bool = False,
    changes: Sequence[str] = (),
    while_locked: Callable[[Path], None] | None = None,
) -> Outcome:
    """Write the scores and manifest.json to `out`, then call `while_locked` with it.

    `changes` say how the trials of `spec` differ from those of its file.
    """
    check_ours(out)
    loaded = read_plugins(plugins)
    workload = None if spec.timing or spec.convergence else _workload(spec, data_dir, loaded)
    facts: dict[str, Any] = {"quick": quick, "changes": list(changes)}
    with open_store(out) as store:
        if workload is not None:
            digests = {place: setup.data.digest for place, setup in workload.setups.items()}
            keys = _keys(spec, workload, digests)
            computed = _compute(spec.name, workload, keys, store, jobs, scheduler)
            outcome = _record(out, spec, workload, {cell: store.results[key] for cell, key in keys.items()})
            outcome = replace(outcome, computed=computed, reused=len(keys) - computed)
            limits = (getattr(setup.data, "independent_trials", None) for setup in workload.setups.values())
            facts["independent_trials"] = min(filter(None, limits), default=None)
            data = list(digests.values())
        elif spec.timing:
            records.write_rows(out, "timing", rows := time_methods(spec, loaded))
            outcome, data = Outcome(len(rows)), [source.digest for source in timed_sources(spec).values()]
        else:
            records.write_rows(out, "convergence", trace_methods(spec))
            outcome, data = Outcome(2 * spec.trials * len(spec.methods)), [traced_source(spec).digest]
        records.write_manifest(
            out, spec, loaded, facts | {"data_digest": data[0] if len(data) == 1 else digest(data)}
        )
        if while_locked is not None:
            while_locked(out)
    return outcome


def _record(
    out: Path, spec: Spec, workload: Workload, results: Mapping[tuple[TrialId, str], Result]
) -> Outcome:
    records.write_trials(out, spec, results)
    if any("predictions" in result for result in results.values()):
        from mlmtl_cli.experiment.predictions import write_predictions

        write_predictions(out / records.PREDICTIONS, spec, workload, results)
    failures = [
        f"{label} at size {trial.size}, trial {trial.number}: {result['error']}"
        for (trial, label), result in results.items()
        if "error" in result
    ]
    return Outcome(len(results), 0, failures)


def _workload(spec: Spec, data_dir: Path | None, plugins: tuple[Plugin, ...]) -> Workload:
    if data_dir is None:
        from mlmtl_cli.experiment.datasets.catalog import default_data_dir

        data_dir = default_data_dir()
    setups, loaded = {}, {}
    for variant, (point, each) in product(spec.sources, enumerate(spec.points)):
        source = each.sources[variant]
        if (options := source.model_dump_json()) not in loaded:
            loaded[options] = source.load(data_dir)
        setups[variant, point] = Setup(
            loaded[options],
            Rules(each.seed, each.loss, each.metrics, each.average, each.refit, each.breakdown),
            {
                entry.label: Contender(entry.name, *entry.settings(find_method(entry.name, plugins)))
                for entry in each.methods
            },
        )
    return Workload(setups, plugins)


def _keys(spec: Spec, workload: Workload, data_digests: Mapping[tuple[str, int], str]) -> Keys:
    """A hash of all that determines each result. Labels, paths and the order of methods do not."""
    code = {plugin.digest: environment.plugin_version(plugin) for plugin in workload.plugins}
    keys = {}
    for (variant, point), (_, rules, contenders) in workload.setups.items():
        options = _options(spec.points[point].sources[variant])
        shared = digest([data_digests[variant, point], options, asdict(rules), environment.code_versions()])
        methods = {
            label: digest([contender, code.get(getattr(workload.method(contender), "file_digest", ""), "")])
            for label, contender in contenders.items()
        }
        for size, number, label in product(spec.sizes, range(spec.trials), methods):
            keys[TrialId(variant, point, size, number), label] = digest(
                [shared, size, number, methods[label]]
            )
    return keys


def _options(source: Source) -> object:
    paths = {name for name, value in source if isinstance(value, Path) or name == "path"}
    return source.model_dump(mode="json", exclude=paths)


def _compute(
    name: str, workload: Workload, keys: Keys, store: Store, processes: int | None, scheduler: str | None
) -> int:
    missing: dict[TrialId, list[str]] = {}
    # Cells can share a key, as those of a method do that a sweep leaves alone.
    for key, (trial, label) in {key: cell for cell, key in keys.items()}.items():
        if not store.is_done(key):
            missing.setdefault(trial, []).append(label)
    total = sum(map(len, missing.values()))
    if not total:
        return 0
    # The largest first, so that small jobs are left to even out the end.
    jobs = [Job(trial, tuple(missing[trial])) for trial in sorted(missing, key=lambda t: (-t.size, t.number))]
    _check_before_work(workload, jobs)
    stored = len(set(keys.values())) - total
    print(f"{name}: {total} results to compute, {stored} already stored.", file=sys.stderr)
    with (
        progress(name, total) as advance,
        closing(_start(workload, jobs, total, processes, scheduler)) as done,
    ):
        for job, results in done:
            store.add(
                {keys[job.trial, label]: result for label, result in zip(job.labels, results, strict=True)}
            )
            advance(len(results))
    return total


def _check_before_work(workload: Workload, jobs: Sequence[Job]) -> None:
    """Let the data and each method refuse the largest trial of each setup."""
    for job in {job.trial[:2]: job for job in reversed(jobs)}.values():
        with environment.one_thread():
            for label in job.labels:
                workload.draw(job.trial).check(workload.method(workload.setup(job.trial).contenders[label]))


def _start(
    workload: Workload, jobs: Sequence[Job], total: int, processes: int | None, scheduler: str | None
) -> workers.Finished:
    if scheduler is not None:
        from mlmtl_cli.experiment.cluster import run_on_cluster

        return run_on_cluster(workload, jobs, scheduler)
    if processes is None:
        from joblib import cpu_count

        processes = cpu_count()
    if processes == 1:
        return workers.run_here(workload, jobs)
    return workers.run_in_pool(workload, jobs, min(processes, total))
