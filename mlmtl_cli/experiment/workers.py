"""Jobs on this machine: in this process, or in joblib's pool of worker processes."""

import os
import pickle
import sys
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import redirect_stdout
from itertools import islice

from mlmtl_cli.core.cluster import process_pool
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.experiment.environment import one_thread
from mlmtl_cli.experiment.trial import Result
from mlmtl_cli.experiment.workload import Job, Workload

Finished = Generator[tuple[Job, list[Result]], None, None]

TAIL = 3  # for each worker, this many of the last jobs are divided
_workload: Workload  # in a worker process


def divided(jobs: Sequence[Job]) -> list[Job]:
    return [Job(job.trial, (label,)) for job in jobs for label in job.labels]


def balanced(jobs: Sequence[Job], workers: int) -> list[Job]:
    """Whole trials, whose methods share a split, then single methods, so that the workers end together."""
    whole = max(len(jobs) - TAIL * workers, 0)
    return [*jobs[:whole], *divided(jobs[whole:])]


def run_here(workload: Workload, jobs: Sequence[Job]) -> Finished:
    with one_thread(), redirect_stdout(sys.stderr):
        for job in divided(jobs):
            yield job, workload.run(job)


def run_in_pool(workload: Workload, jobs: Sequence[Job], workers: int) -> Finished:
    # As bytes, so that starting one worker does not wait for the imports of the one before.
    pickled = pickle.dumps(workload, pickle.HIGHEST_PROTOCOL)
    waiting = iter(balanced(jobs, workers))
    running: dict[Future[list[Result]], Job] = {}
    try:
        with process_pool(workers, _start_worker, pickled) as pool:
            while True:
                for job in islice(waiting, 4 * workers - len(running)):
                    running[pool.submit(_run_job, job)] = job
                if not running:
                    return
                done = wait(running, return_when=FIRST_COMPLETED).done
                # Keep what finished.
                for future in sorted(done, key=lambda future: future.exception() is not None):
                    yield running.pop(future), future.result()
    except BrokenExecutor as error:
        raise FitError(
            "a worker died, perhaps for lack of memory. Finished trials are kept: run the same command "
            "again, with fewer --jobs, to do the rest."
        ) from error


def _start_worker(pickled: bytes) -> None:
    global _workload
    os.dup2(2, 1)  # what a method prints is not a result
    _workload = pickle.loads(pickled)


def _run_job(job: Job) -> list[Result]:
    return _workload.run(job)
