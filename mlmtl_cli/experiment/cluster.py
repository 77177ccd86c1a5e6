"""Jobs on a dask.distributed cluster."""

import pickle
import sys
import uuid
import warnings
from collections.abc import Sequence
from concurrent.futures import CancelledError
from itertools import islice
from typing import Any

from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.experiment.environment import code_versions, limit_threads
from mlmtl_cli.experiment.trial import Result
from mlmtl_cli.experiment.workers import Finished, balanced
from mlmtl_cli.experiment.workload import Job, Workload

try:
    import distributed
except ImportError as error:
    raise InputError("--scheduler needs dask.distributed. Install mlmtl with its extra `cluster`.") from error

CONNECT_SECONDS = 10
IN_FLIGHT = 2000  # jobs that the scheduler holds at once


def run_on_cluster(workload: Workload, jobs: Sequence[Job], address: str) -> Finished:
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {address}: no dask scheduler answers there. Give the address that it printed, "
            "such as tcp://HOST:8786."
        ) from error
    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        threads = sum(client.nthreads().values())
        if not threads:
            print(f"Waiting for a worker to join {address}.", file=sys.stderr)
        # A task, not scattered data: if every worker that holds it dies, the scheduler can make it again.
        shared = client.submit(pickle.loads, pickle.dumps(workload), key=f"workload-{uuid.uuid4()}")
        waiting = enumerate(balanced(jobs, max(threads, 1)))
        running: dict[Any, Job] = {}
        arrivals = distributed.as_completed(loop=client.loop)
        try:
            while True:
                for position, job in islice(waiting, IN_FLIGHT - len(running)):
                    future = client.submit(
                        _run_job, shared, job, code_versions(), pure=False, priority=-position
                    )
                    running[future] = job
                    arrivals.add(future)
                if not running:
                    return
                future = next(arrivals)
                yield running.pop(future), future.result()
        except distributed.KilledWorker as error:
            raise FitError(
                "one trial killed several dask workers, perhaps for lack of memory. Finished trials are "
                "kept: give the workers more memory, then run the same command to do the rest."
            ) from error
        except (CancelledError, distributed.client.ClosedClientError) as error:
            raise FitError(
                f"the scheduler at {address} was lost. Finished trials are kept: run the same command "
                "to do the rest."
            ) from error


def _run_job(workload: Workload, job: Job, expected: dict[str, str]) -> list[Result]:
    if differing := [name for name, version in code_versions().items() if version != expected[name]]:
        raise FitError(
            f"a dask worker's installation differs from this one (in {', '.join(differing)}), so its scores "
            "might too. Install the same versions there, and restart the workers."
        )
    limit_threads()
    return workload.run(job)
