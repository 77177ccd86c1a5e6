"""A tuned fit and streamed predictions on ten million rows, beside the least that any fit must do."""

import math
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from benchmarks.harness import print_table
from benchmarks.processes import workspace
from mlmtl_cli.experiment.datasets.synthetic import draw_rows, tucker_weights

DIMS = 20, 125, 80  # features, then 10,000 tasks
ROWS, GROUP_ROWS = 10_000_000, 500_000
FEATURES = [f"x{index:02}" for index in range(DIMS[0])]
TASKS = math.prod(DIMS[1:])


def write_table(path: Path) -> None:
    """Every row group holds rows of every task, shuffled."""
    rng = np.random.default_rng(1)
    weights = tucker_weights(DIMS, 3, rng)
    schema = pa.schema([*((name, pa.float64()) for name in [*FEATURES, "y"]), ("a", "int64"), ("b", "int64")])
    with parquet.ParquetWriter(path, schema, use_dictionary=["a", "b"]) as writer:
        for _ in range(ROWS // GROUP_ROWS):
            data = draw_rows(weights, GROUP_ROWS // TASKS, rng)
            data = data.take(rng.permutation(len(data)))
            writer.write_table(pa.table([*data.x.T, data.y, *data.tasks.T], schema=schema))


def form_grams(path: str) -> None:
    """Each task's [X y]ᵀ[X y]: read a row group with Arrow's threads, sort it by task, and call BLAS."""
    grams = np.zeros((TASKS, len(FEATURES) + 1, len(FEATURES) + 1))
    file = parquet.ParquetFile(path)
    for group in range(file.num_row_groups):
        table = file.read_row_group(group)
        task = (table["a"].to_numpy() * DIMS[2] + table["b"].to_numpy()).astype(np.uint16)
        order = np.argsort(task, kind="stable")
        rows = table.select([*FEATURES, "y"]).combine_chunks().to_batches()[0].to_tensor().to_numpy()
        ends = np.cumsum(np.bincount(task, minlength=TASKS))
        for gram, block in zip(grams, np.split(rows.take(order, axis=0), ends[:-1]), strict=True):
            gram += block.T @ block


def main() -> None:
    with workspace() as work:
        write_table(work.folder / "large.parquet")
        floor = work.quickest(
            "-c", "from benchmarks.large import form_grams; form_grams('large.parquet')", runs=2
        )
        columns = "--target", "y", "--tasks", "a,b"
        costs = {
            "read the file and form each task's XᵀX": floor,
            "fit, `mlmtl-nc` tuned": work.mlmtl(
                "fit", "large.parquet", *columns, "--method", "mlmtl-nc", "-o", "m"
            ),
            "predict, to Parquet": work.mlmtl("predict", "m", "large.parquet", "-o", "predicted.parquet"),
            "predict, to CSV that is thrown away": work.mlmtl(
                "predict", "m", "large.parquet", "-o", os.devnull
            ),
            "fit, the default": work.mlmtl("fit", "large.parquet", *columns, "-o", "m"),
        }
        print_table(
            f"{ROWS:,} rows × {len(FEATURES)} features × {TASKS:,} tasks in Parquet",
            ["", "s", "MB", "× the first time"],
            (
                [name, cost.seconds, cost.megabytes, cost.seconds / floor.seconds]
                for name, cost in costs.items()
            ),
        )
