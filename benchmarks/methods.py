"""`mlmtl fit` with every method, tuned and with intervals, at three sizes."""

from benchmarks.commands import COLUMNS, EXPERIMENT_SHAPES, Costs, print_growth, write_tables
from benchmarks.processes import Workspace, workspace
from benchmarks.shapes import Shape
from mlmtl_cli.methods import NAMES, get_method

FITTED = [name for name in NAMES if not get_method(name).transductive]


def costs(shape: Shape, work: Workspace, names: list[str]) -> Costs:
    write_tables(shape, work.folder)
    return {
        f"`{name}`": work.mlmtl(
            "fit",
            "table.csv",
            *COLUMNS,
            "--method",
            name,
            "-o",
            "m",
            *["--time", "x000"] * get_method(name).needs_time,
        )
        for name in names
    }


def main() -> None:
    with workspace() as work:
        costs(Shape((3, 3, 3), 10), work, ["auto", "boosting", "mfm-f", "mfm-bayes"])  # compiles
        by_size = [costs(shape, work, FITTED) for shape in EXPERIMENT_SHAPES]
    print_growth("Every method, usually on 10,000 rows × 10 features × 100 tasks", by_size, "method")
