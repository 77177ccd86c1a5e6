"""The code and the machine that produce a result."""

import ast
import hashlib
import os
import platform
import site
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from mlmtl_cli import __version__
from mlmtl_cli.core.cluster import ONE_THREAD
from mlmtl_cli.methods.foreign import Plugin

LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "numba", "lightgbm")


@cache
def code_versions() -> dict[str, str]:
    """The libraries that do the arithmetic, and a hash of this package's source."""
    package, digest = Path(__file__).parent.parent, hashlib.sha256()
    for name in sorted(path.relative_to(package).as_posix() for path in package.rglob("*.py")):
        digest.update(f"{name}\0{(package / name).read_text(encoding='utf-8')}\0".encode())
    return {"mlmtl": __version__, "source": digest.hexdigest()[:16]} | {
        name: version(name) for name in LIBRARIES
    }


def plugin_version(plugin: Plugin) -> str:
    """A hash of a plugin, and of the user's own modules that it imports, directly or through each other."""
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    digest, waiting, seen = hashlib.sha256(), [plugin.source], {"mlmtl_cli"}
    while waiting:
        digest.update(source := waiting.pop())
        for name in sorted(set(_imported_names(source)) - seen):
            seen.add(name)
            with suppress(ImportError, ValueError):
                if (found := find_spec(name)) is None:
                    continue
                places = found.submodule_search_locations or [str(found.origin)] * found.has_location
                for place in map(Path, places):
                    if not any(map(place.is_relative_to, installed)):
                        files = sorted(place.rglob("*.py")) if place.is_dir() else [place]
                        waiting += [file.read_bytes() for file in files]
    return digest.hexdigest()[:16]


def _imported_names(source: bytes) -> Iterator[str]:
    """The top-level names, those that are imported inside a function included."""
    with suppress(SyntaxError, ValueError):  # a compiled module, or one that is never run
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | code_versions()


def hardware() -> dict[str, Any]:
    import psutil

    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": next(names, None) or platform.processor(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
        "threads_in_a_trial": 1,
    }


def limit_threads() -> threadpool_limits:
    """One thread for the numerical libraries now loaded, and for those that load later."""
    os.environ.update(ONE_THREAD)
    return threadpool_limits(1)


@contextmanager
def one_thread() -> Iterator[None]:
    before = {name: os.environ[name] for name in ONE_THREAD if name in os.environ}
    try:
        with limit_threads():
            yield
    finally:
        for name in ONE_THREAD:
            os.environ.pop(name, None)
        os.environ.update(before)
