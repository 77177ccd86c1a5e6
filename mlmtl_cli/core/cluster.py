"""Independent pieces of work, on this machine's cores or on a dask scheduler's workers."""

import ctypes
import logging
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from mlmtl_cli import __version__
from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.core.memory import keep_freed
from mlmtl_cli.core.starting import collect_rarely, load_trees
from mlmtl_cli.core.threads import cores, using_cores

Item = TypeVar("Item")
Result = TypeVar("Result")

CONNECT_SECONDS = 10
ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "BLIS_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
    ),
    "1",
)
_PR_SET_PDEATHSIG = 1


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


@contextmanager
def process_pool(workers: int, prepare: Callable[..., object], *arguments: object) -> Iterator[Any]:
    """joblib's executor. Its processes use one thread, run `prepare` first, and never outlive this one."""
    from joblib.externals.loky import ProcessPoolExecutor

    arguments = os.getpid(), prepare, *arguments
    pool = ProcessPoolExecutor(workers, initializer=_start_worker, initargs=arguments, env=ONE_THREAD)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _start_worker(parent: int, prepare: Callable[..., object], *arguments: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent acts on it
    if sys.platform == "linux":  # this works even while compiled code holds the interpreter's lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    prepare(*arguments)


def _exit_with(parent: int) -> None:
    import psutil

    while psutil.pid_exists(parent):
        time.sleep(1)
    os._exit(1)


@dataclass(frozen=True)
class Workers:
    """A scheduler's, or else this process and a helper for each further core. Threads would spend much of
    their time waiting for each other's Python."""

    scheduler: str | None = None
    helpers: int = 0
    pool: Any = None

    @classmethod
    @contextmanager
    def started(cls, scheduler: str | None, most: int, warm_up: Callable[[], object]) -> Iterator["Workers"]:
        """The helpers run `warm_up` at once, so that they are ready when the work comes."""
        keep_freed()
        helpers = min(cores(), most) - 1
        if scheduler is not None or helpers < 1 or multiprocessing.current_process().daemon:  # may start none
            yield cls(scheduler)
            return
        try:
            with process_pool(helpers, _prepare_helper) as pool:
                for _ in range(helpers):
                    pool.submit(warm_up)
                yield cls(None, helpers, pool)
        except BrokenExecutor as error:
            raise FitError("a worker process died, perhaps for lack of memory. Give fewer --jobs.") from error

    def map(self, work: Callable[[bytes], Result], files: Iterable[Path]) -> Iterator[Result]:
        """`work` on what each file holds. It returns while the helpers finish their last."""
        if self.scheduler is not None:
            jobs = (pickle.dumps((work, path.read_bytes())) for path in files)
            return iter(_on_workers(jobs, self.scheduler))
        futures, running = list[Future[Result]](), set[Future[Result]]()
        for path in files:
            done, running = wait(running, timeout=0)
            for each in done:
                each.result()  # an error need not wait for the other files
            if len(running) < 2 * self.helpers:  # each has a further file for when this process is busy
                running.add(future := self.pool.submit(_on_file, work, path))
            else:
                (future := Future[Result]()).set_result(_on_file(work, path))
            futures.append(future)
        return (each.result() for each in futures)


def _on_file(work: Callable[[bytes], Result], path: Path) -> Result:
    return _on_one_core(work, path.read_bytes())


def _prepare_helper() -> None:
    from joblib.externals.loky import process_executor

    # It would take the memory that the first real job leaves for a leak, and replace this process.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    collect_rarely()
    keep_freed()
    load_trees()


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


def _run(job: bytes, version: str) -> Any:
    if version != __version__:
        raise FitError(
            f"a dask worker has mlmtl {__version__}, not {version}. Install the same version there."
        )
    return _on_one_core(*pickle.loads(job))


def _on_one_core(work: Callable[[Item], Result], item: Item) -> Result:
    with using_cores(1):
        return work(item)
