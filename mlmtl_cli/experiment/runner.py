"""Run a spec: find what is not yet stored, compute it, and write the run's records."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

from mlmtl_cli.experiment import environment, records, workers
from mlmtl_cli.experiment.datasets.sources.base import Source
from mlmtl_cli.experiment.progress import progress
from mlmtl_cli.experiment.spec import Spec
from mlmtl_cli.experiment.store import Store, check_ours, digest, open_store
from mlmtl_cli.experiment.timing import time_methods, timed_sources
from mlmtl_cli.experiment.trial import Contender, Job, Rules, TrialId, Workload
from mlmtl_cli.methods.adapter import ForeignMethod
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
    while_locked: Callable[[Path], None] | None = None,
) -> Outcome:
    """Write trials.csv (or timing.csv) and manifest.json to `out`, then call `while_locked` with it."""
    check_ours(out)
    loaded = read_plugins(plugins)
    workload = None if spec.timing else _workload(spec, data_dir, loaded)
    with open_store(out) as store:
        if workload is None:
            rows = time_methods(spec, loaded)
            records.write_timing(out, rows)
            outcome, digests = Outcome(len(rows)), [source.digest for source in timed_sources(spec).values()]
        else:
            digests = [data.digest for data in workload.data.values()]
            keys = _keys(spec, workload, digests)
            computed = _compute(spec.name, workload, keys, store, jobs, scheduler)
            results = {cell: store.results[key] for cell, key in keys.items()}
            records.write_trials(out, spec, results)
            failures = [
                f"{label} at size {trial.size}, trial {trial.number}: {result['error']}"
                for (trial, label), result in results.items()
                if "error" in result
            ]
            outcome = Outcome(computed, len(keys) - computed, failures)
        records.write_manifest(out, spec, loaded, digests[0] if len(digests) == 1 else digest(digests), quick)
        if while_locked is not None:
            while_locked(out)
    return outcome


def _workload(spec: Spec, data_dir: Path | None, plugins: tuple[Plugin, ...]) -> Workload:
    if data_dir is None:
        from mlmtl_cli.experiment.datasets.catalog import default_data_dir

        data_dir = default_data_dir()
    return Workload(
        {variant: source.load(data_dir) for variant, source in spec.sources.items()},
        Rules(spec.seed, spec.loss, spec.metrics, spec.average, spec.refit, spec.breakdown),
        {
            entry.label: Contender(entry.name, *entry.settings(find_method(entry.name, plugins)))
            for entry in spec.methods
        },
        plugins,
    )


def _keys(spec: Spec, workload: Workload, data_digests: Sequence[str]) -> Keys:
    """A hash of all that determines each result. Labels, paths and the order of methods do not."""
    blocks = {
        variant: digest([data, _options(source), asdict(workload.rules), environment.code_versions()])
        for (variant, source), data in zip(spec.sources.items(), data_digests, strict=True)
    }
    methods = {}
    for label, contender in workload.contenders.items():
        method = workload.method(label)
        methods[label] = digest([contender, method.file_digest if isinstance(method, ForeignMethod) else ""])
    trials = map(TrialId._make, product(blocks, spec.sizes, range(spec.trials)))
    return {
        (trial, label): digest([blocks[trial.variant], trial.size, trial.number, method])
        for trial in trials
        for label, method in methods.items()
    }


def _options(source: Source) -> object:
    return source.model_dump(mode="json", exclude={name for name, value in source if isinstance(value, Path)})


def _compute(
    name: str, workload: Workload, keys: Keys, store: Store, processes: int | None, scheduler: str | None
) -> int:
    missing: dict[TrialId, list[str]] = {}
    for (trial, label), key in keys.items():
        if not store.is_done(key):
            missing.setdefault(trial, []).append(label)
    total = sum(map(len, missing.values()))
    if not total:
        return 0
    # The largest first, so that small jobs are left to even out the end.
    jobs = [Job(trial, tuple(missing[trial])) for trial in sorted(missing, key=lambda t: (-t.size, t.number))]
    _check_before_work(workload, jobs)
    print(f"{name}: {total} results to compute, {len(keys) - total} already stored.", file=sys.stderr)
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
    """Let the data and each method refuse the largest trial of each variant."""
    for job in {job.trial.variant: job for job in reversed(jobs)}.values():
        with environment.one_thread():
            trial = workload.draw(job.trial)
            trial.check_targets()
            for label in job.labels:
                workload.method(label).check(trial.final, trial.context)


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
