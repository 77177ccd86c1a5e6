"""Jobs on a dask.distributed cluster."""

import pickle
import sys
import uuid
import warnings
from collections.abc import Sequence
from concurrent.futures import CancelledError
from importlib.metadata import version
from itertools import islice
from typing import Any

from mlmtl_cli.core.cluster import connect
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.experiment.environment import LIBRARIES, code_versions
from mlmtl_cli.experiment.remote import other_installation, run_job
from mlmtl_cli.experiment.workers import Finished, balanced
from mlmtl_cli.experiment.workload import Job, Workload

IN_FLIGHT = 2000  # jobs that the scheduler holds at once


def run_on_cluster(workload: Workload, jobs: Sequence[Job], address: str) -> Finished:
    client = connect(address)
    import distributed

    with client, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        threads = sum(client.nthreads().values())
        if not threads:
            print(f"Waiting for a worker to join {address}.", file=sys.stderr)
        # A task, not scattered data: if every worker that holds it dies, the scheduler can make it again.
        shared = client.submit(bytes, pickle.dumps(workload), key=f"workload-{uuid.uuid4()}")
        expected = {name: version(name) for name in LIBRARIES}, code_versions()
        waiting = enumerate(balanced(jobs, max(threads, 1)))
        running: dict[Any, Job] = {}
        arrivals = distributed.as_completed(loop=client.loop)
        try:
            while True:
                for position, job in islice(waiting, IN_FLIGHT - len(running)):
                    future = client.submit(
                        run_job, shared, pickle.dumps(job), *expected, pure=False, priority=-position
                    )
                    running[future] = job
                    arrivals.add(future)
                if not running:
                    return
                future = next(arrivals)
                yield running.pop(future), pickle.loads(future.result())
        except distributed.KilledWorker as error:
            raise FitError(
                "one trial killed several dask workers, perhaps for lack of memory. Finished trials are "
                "kept: give the workers more memory, then run the same command to do the rest."
            ) from error
        except ImportError as error:
            raise other_installation(str(error)) from error
        except Exception as error:  # dask's versions differ in what a closed client raises
            if client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise FitError(
                f"the scheduler at {address} was lost. Finished trials are kept: run the same command "
                "to do the rest."
            ) from error
