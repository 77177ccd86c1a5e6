"""Independent pieces of work, on this machine's cores or on a dask scheduler's workers."""

import logging
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, CancelledError
from typing import Any, TypeVar

from mlmtl_cli import __version__
from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.core.memory import keep_freed
from mlmtl_cli.core.threads import cores, using_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

CONNECT_SECONDS = 10
# Threads wait for each other's Python, which in brief work costs less than starting processes.
MOST_THREADS, FEW_ITEMS = 2, 50


def connect(address: str) -> Any:
    """A dask client."""
    try:
        import distributed
    except ImportError as error:
        raise InputError(
            "--scheduler needs dask.distributed. Install mlmtl with its extra `cluster`."
        ) from error
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {address}: no dask scheduler answers there. Give the address that it printed, "
            "such as tcp://HOST:8786."
        ) from error
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # we report a lost scheduler ourselves
    return client


def in_workers(
    work: Callable[[Item], Result], items: Iterable[Item], count: int, scheduler: str | None
) -> list[Result]:
    """`map` over about `count` items, which takes only a few before it needs them."""
    jobs = (pickle.dumps((work, item)) for item in items)
    if scheduler is not None:
        return _on_workers(jobs, scheduler)
    from joblib import Parallel, delayed

    options = {"batch_size": 1, "pre_dispatch": cores() + 1}
    if cores() <= MOST_THREADS and count <= FEW_ITEMS:
        return Parallel(cores(), "threading", **options)(delayed(_on_one_core)(work, item) for item in items)
    try:
        return Parallel(cores(), "loky", **options)(delayed(_run_in_own_process)(job) for job in jobs)
    except BrokenExecutor as error:
        raise FitError("a worker process died, perhaps for lack of memory. Give fewer --jobs.") from error


def _on_workers(jobs: Iterable[bytes], address: str) -> list[Any]:
    """A job travels within its task, which dask can therefore run again if its worker is lost.

    joblib's own dask backend would pass over a cluster of one thread.
    """
    results, running = [], deque[Any]()
    with connect(address) as client, warnings.catch_warnings():
        from distributed import KilledWorker

        warnings.filterwarnings("ignore", "Sending large graph")
        if not (threads := sum(client.nthreads().values())):
            raise InputError(
                f"--scheduler {address}: it has no workers. Start one with `dask worker {address}`."
            )
        try:
            for job in jobs:
                running.append(client.submit(_run, job, __version__, pure=False))
                if len(running) > 2 * threads:
                    results.append(running.popleft().result())
            return results + [each.result() for each in running]
        except KilledWorker as error:
            raise FitError("one block killed several dask workers. Give them more memory.") from error
        except Exception as error:  # dask's versions differ in what a closed client raises
            if client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise FitError(f"the scheduler at {address} was lost. Run the same command again.") from error


def _run_in_own_process(job: bytes) -> Any:
    keep_freed()
    return _run(job, __version__)


def _run(job: bytes, version: str) -> Any:
    if version != __version__:
        raise FitError(
            f"a dask worker has mlmtl {__version__}, not {version}. Install the same version there."
        )
    return _on_one_core(*pickle.loads(job))


def _on_one_core(work: Callable[[Item], Result], item: Item) -> Result:
    with using_cores(1):
        return work(item)
