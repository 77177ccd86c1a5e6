"""Jobs on this machine: in this process, or in joblib's pool of worker processes."""

import ctypes
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import redirect_stdout
from itertools import islice

from mlmtl_cli.core.errors import FitError
from mlmtl_cli.experiment.environment import ONE_THREAD, one_thread
from mlmtl_cli.experiment.trial import Result
from mlmtl_cli.experiment.workload import Job, Workload

Finished = Generator[tuple[Job, list[Result]], None, None]

TAIL = 3  # for each worker, this many of the last jobs are divided
_PR_SET_PDEATHSIG = 1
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
    from joblib.externals.loky import ProcessPoolExecutor

    # As bytes, so that starting one worker does not wait for the imports of the one before.
    arguments = pickle.dumps(workload, pickle.HIGHEST_PROTOCOL), os.getpid()
    pool = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=arguments, env=ONE_THREAD)
    waiting = iter(balanced(jobs, workers))
    running: dict[Future[list[Result]], Job] = {}
    try:
        while True:
            for job in islice(waiting, 4 * workers - len(running)):
                running[pool.submit(_run_job, job)] = job
            if not running:
                return
            done = wait(running, return_when=FIRST_COMPLETED).done
            for future in sorted(
                done, key=lambda future: future.exception() is not None
            ):  # keep what finished
                yield running.pop(future), future.result()
    except BrokenExecutor as error:
        raise FitError(
            "a worker died, perhaps for lack of memory. Finished trials are kept: run the same command "
            "again, with fewer --jobs, to do the rest."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _start_worker(pickled: bytes, parent: int) -> None:
    global _workload
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent acts on it
    if sys.platform == "linux":  # this works even while compiled code holds the interpreter's lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    os.dup2(2, 1)  # what a method prints is not a result
    _workload = pickle.loads(pickled)


def _exit_with(parent: int) -> None:
    import psutil

    while psutil.pid_exists(parent):
        time.sleep(1)
    os._exit(1)


def _run_job(job: Job) -> list[Result]:
    return _workload.run(job)
