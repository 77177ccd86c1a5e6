"""What a dask worker runs. It imports and unpickles nothing more until it knows that its libraries match."""

import pickle
from functools import lru_cache
from importlib.metadata import version
from typing import Any

from mlmtl_cli.core.errors import FitError


def other_installation(differences: str) -> FitError:
    return FitError(
        f"a dask worker's installation differs from this one ({differences}), so its scores might too. "
        "Install the same versions there, and restart the workers."
    )


def run_job(workload: bytes, job: bytes, libraries: dict[str, str], code: dict[str, str]) -> bytes:
    _check_libraries(tuple(libraries.items()))
    from mlmtl_cli.experiment.environment import code_versions, limit_threads

    if differing := [name for name, found in code_versions().items() if found != code.get(name)]:
        raise other_installation(f"in {', '.join(differing)}")
    limit_threads()
    return pickle.dumps(_unpickled(workload).run(pickle.loads(job)))


@lru_cache(maxsize=1)
def _check_libraries(expected: tuple[tuple[str, str], ...]) -> None:
    if differing := [
        f"{name} {version(name)} for {ours}" for name, ours in expected if version(name) != ours
    ]:
        raise other_installation(f"it has {', '.join(differing)}")


@lru_cache(maxsize=1)
def _unpickled(workload: bytes) -> Any:
    return pickle.loads(workload)
