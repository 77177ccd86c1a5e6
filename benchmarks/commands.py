"""Every command, and the estimator, at a usual size, ten times the rows, and ten times the tasks."""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import print_table
from benchmarks.processes import ROOT, Cost, Workspace, workspace
from benchmarks.shapes import Shape, as_frame

SIZES = "usual", "10× rows", "10× tasks"
MODEL_SHAPES = Shape((20, 40, 25), 100), Shape((20, 40, 25), 1000), Shape((20, 125, 80), 10)
EXPERIMENT_SHAPES = Shape((10, 10, 10), 100), Shape((10, 10, 10), 1000), Shape((10, 40, 25), 10)
TASKS = ["mode0", "mode1"]
COLUMNS = "--target", "y", "--tasks", ",".join(TASKS)
METHODS = "task-mean,pooled,rr,mlmtl-c,mlmtl-nc"
SPEC = f"""
name: table
trials: 3
sizes: [0.5, 1]
data: {{kind: table, path: table.csv, target: y, tasks: [{", ".join(TASKS)}]}}
methods: [{METHODS}]
"""

Costs = dict[str, Cost]


def write_tables(shape: Shape, folder: Path) -> None:
    """table.csv, and new.csv, in which a tenth of its rows return under new levels of the first mode."""
    (data,) = shape.draw(seed=1)
    frame = as_frame(data)[0].assign(y=data.y).round(4)
    new = frame[frame.mode0 < data.shape[0] // 10].assign(mode0=lambda rows: rows.mode0 + data.shape[0])
    for name, rows in ("table", frame), ("new", new):
        csv.write_csv(pa.Table.from_pandas(rows, preserve_index=False), folder / f"{name}.csv")


def _model_costs(shape: Shape, work: Workspace) -> Costs:
    write_tables(shape, work.folder)
    costs = {
        "fit, `mlmtl-nc` tuned": work.mlmtl("fit", "table.csv", *COLUMNS, "--method", "mlmtl-nc", "-o", "m"),
        "fit, `auto`": work.mlmtl("fit", "table.csv", *COLUMNS, "-o", "auto"),
        "predict": work.mlmtl("predict", "m", "table.csv", "--interval", 0.9, "-o", "predicted.csv"),
        "extend": work.mlmtl("extend", "m", "new.csv", "-o", "extended"),
        "inspect, with weights and plot": work.mlmtl("inspect", "m", "--weights", "w.csv", "--plot", "p.png"),
    }
    for step in "fit", "predict", "extend":
        cost = work.python("-c", f"from benchmarks.commands import time_call; time_call({step!r})")
        costs[f"Python `{step}`"] = replace(cost, seconds=float(cost.output))
    return costs


def time_call(step: str) -> None:
    """Print the seconds of one call of the estimator, on a DataFrame that is already in memory."""
    from mlmtl_cli import MultilinearRegressor, load

    frame = pd.read_csv("new.csv" if step == "extend" else "table.csv")
    y = frame.pop("y")
    model = MultilinearRegressor(TASKS, "mlmtl-nc") if step == "fit" else load("m")
    start = time.perf_counter()
    getattr(model, step)(*([frame] if step == "predict" else [frame, y]))
    print(time.perf_counter() - start)


def _experiment_costs(shape: Shape, work: Workspace, out: str) -> Costs:
    write_tables(shape, work.folder)
    (work.folder / "spec.yaml").write_text(SPEC)
    run = "run", "spec.yaml", "--jobs", 1, "--out", f"{out}/run"
    compare = "compare", "table.csv", *COLUMNS, "--methods", METHODS, "--jobs", 1, "--out", f"{out}/compare"
    return {
        "compare": work.mlmtl(*compare),
        "run": work.mlmtl(*run),
        "run, with nothing left to do": work.mlmtl(*run),
        "report": work.mlmtl("report", f"{out}/run"),
    }


def print_growth(title: str, by_size: Sequence[Costs], subject: str = "command") -> None:
    def rows() -> Iterator[list[object]]:
        for name, usual in by_size[0].items():
            row: list[object] = [name, usual.seconds, usual.megabytes]
            for cost in (costs[name] for costs in by_size[1:]):
                row.append(f"{cost.seconds:.3g} ({cost.seconds / usual.seconds:.1f}×)")
                row.append(f"{cost.megabytes:,.0f} ({cost.megabytes / usual.megabytes:.1f}×)")
            yield row

    print_table(title, [subject, *(f"{size}, {unit}" for size in SIZES for unit in ("s", "MB"))], rows())


def _small_table_rows(work: Workspace) -> Iterator[list[object]]:
    def mlmtl(*arguments: object, runs: int = 5) -> Cost:
        return work.quickest("-m", "mlmtl_cli", *arguments, runs=runs)

    sales = ROOT / "data" / "sales.csv", "--target", "units", "--tasks", "shop,product"
    pandas = work.quickest("-c", "import pandas")
    costs = {
        '`python -c "import pandas"`': pandas,
        "`--help`": mlmtl("--help"),
        "fit, `auto`, 884 rows": mlmtl("fit", *sales, "-o", "sales"),
        "predict, 130 rows": mlmtl("predict", "sales", ROOT / "data" / "next_week.csv"),
        "inspect": mlmtl("inspect", "sales"),
        "compare, 2 methods, 884 rows": min(
            (
                mlmtl("compare", *sales, "--methods", "pooled,rr", "--jobs", 1, "--out", out, runs=1)
                for out in "ab"
            ),
            key=lambda cost: cost.seconds,
        ),
    }
    ratings = Path(os.environ.get("MLMTL_DATA", ROOT / "data"), "restaurant", "rating_final.csv").resolve()
    if ratings.is_file():
        columns = "--target", "rating,food_rating,service_rating", "--tasks", "userID"
        costs["fit, `auto`, restaurant ratings"] = mlmtl("fit", ratings, *columns, "-o", "ratings", runs=1)
    for name, cost in costs.items():
        yield [name, cost.seconds, cost.megabytes, cost.seconds / pandas.seconds]


def main() -> None:
    with workspace() as work:
        print_table("Small tables", ["command", "s", "MB", "× importing pandas"], _small_table_rows(work))
        print_growth(
            "Models, usually of 100,000 rows × 20 features × 1,000 tasks in CSV",
            [_model_costs(shape, work) for shape in MODEL_SHAPES],
        )
        print_growth(
            f"Experiments with one job, usually of 10,000 rows × 10 features × 100 tasks ({METHODS})",
            [_experiment_costs(shape, work, f"size{at}") for at, shape in enumerate(EXPERIMENT_SHAPES)],
        )
