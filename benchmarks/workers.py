"""How a run scales from one worker to two, and the wall time of the main job."""

import os
import subprocess
import sys
import tempfile
import time

from benchmarks.harness import print_table


def seconds(spec: str, jobs: int) -> float | None:
    """None if the spec's data is absent. A benchmark downloads nothing."""
    with tempfile.TemporaryDirectory() as out:
        command = [
            sys.executable,
            "-m",
            "mlmtl_cli",
            "run",
            spec,
            "--skip-missing",
            f"--jobs={jobs}",
            "--out",
            out,
        ]
        start = time.perf_counter()
        done = subprocess.run(
            command, check=True, capture_output=True, text=True, env=os.environ | {"MLMTL_OFFLINE": "1"}
        )
        return None if done.stdout.startswith("Skipped") else time.perf_counter() - start


def row(spec: str) -> list[object]:
    one, two = seconds(spec, 1), seconds(spec, 2)
    return [spec, one, two, f"{one / two:.2f}×"] if one and two else [spec, "no data", "", ""]


def main() -> None:
    header = "spec", "one worker, s", "two workers, s", "ratio"
    print_table("Whole runs", header, map(row, ("synthetic", "restaurant")))
