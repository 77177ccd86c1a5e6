"""The wall time and peak memory of a Python process of its own. Needs Linux or macOS."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parent.parent

# A child's peak memory starts at its parent's, so a small process stands between this one and the work.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # the peak resident size of the largest process
    output: str = ""


@dataclass(frozen=True)
class Workspace:
    """A scratch folder in which processes run as for a user: with every core, and with cached bytecode."""

    folder: Path

    def python(self, *arguments: object) -> Cost:
        unset = "PYTHONDONTWRITEBYTECODE", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"
        environment = {name: value for name, value in os.environ.items() if name not in unset}
        environment |= {"PYTHONPATH": str(ROOT)}
        environment.setdefault("PYTHONPYCACHEPREFIX", str(self.folder / "bytecode"))
        command = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"python {' '.join(map(str, arguments))} failed:\n{done.stderr}")
        output, _, last = done.stdout.rstrip().rpartition("\n")
        seconds, peak = map(float, last.split())
        return Cost(seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6, output)

    def mlmtl(self, *arguments: object) -> Cost:
        return self.python("-m", "mlmtl_cli", *arguments)

    def quickest(self, *arguments: object, runs: int = 5) -> Cost:
        """Of several runs of Python, the first of which may compile bytecode."""
        return min((self.python(*arguments) for _ in range(runs)), key=lambda cost: cost.seconds)


@contextmanager
def workspace() -> Iterator[Workspace]:
    with TemporaryDirectory(prefix="mlmtl-benchmark-") as folder:
        yield Workspace(Path(folder))
