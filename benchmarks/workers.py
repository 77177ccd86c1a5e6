"""How a run scales from one worker to two, and the wall time of the main job."""

from benchmarks.harness import print_table
from benchmarks.processes import Workspace, workspace
from mlmtl_cli.experiment.datasets.catalog import default_data_dir


def row(space: Workspace, spec: str) -> list[object]:
    data = default_data_dir().resolve()
    if spec != "synthetic" and not (data / spec).is_dir():
        return [spec, f"skipped: run `mlmtl data fetch {spec}`", "", ""]
    space.mlmtl("run", spec, "--data-dir", data, "--quick")  # compiles
    one, two = (
        space.mlmtl("run", spec, "--data-dir", data, "--jobs", jobs, "--out", f"{spec}-{jobs}").seconds
        for jobs in (1, 2)
    )
    return [spec, one, two, f"{one / two:.2f}×"]


def main() -> None:
    header = "spec", "one worker, s", "two workers, s", "ratio"
    with workspace() as space:
        print_table("Whole runs", header, (row(space, spec) for spec in ("synthetic", "restaurant")))
