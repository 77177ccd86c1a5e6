"""The default on three long real tables, and how its time grows. See docs/performance.md."""

import time
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import table_peers as peers
from benchmarks.harness import print_table
from benchmarks.real_tables import LARGE, RealTable
from benchmarks.tables import measured, ours, warm_up
from mlmtl_cli import MultilinearRegressor

GROWN = RealTable("", "number", "y", "shop product", "")


def _real() -> Iterator[list[object]]:
    for name, table in LARGE.items():
        train, test = table.split()
        own, rival = (measured(method, train, test, table) for method in (ours, peers.catboost))
        yield [name, f"{len(train):,}", f"{own[0]:.4g}", f"{rival[0]:.4g}", own[1], rival[1]]


def _two_cores() -> Iterator[list[object]]:
    flights = LARGE["all flights"]
    for name, table, train in (
        ("all flights", flights, flights.split()[0]),
        ("generated, 250,000 rows", GROWN, _generated(250_000, 1000, 1000)),
    ):
        seconds = []
        for jobs in 1, 2:
            model, start = MultilinearRegressor(tasks=table.tasks.split(), n_jobs=jobs), time.perf_counter()
            with warnings.catch_warnings(action="ignore"):
                model.fit(train.drop(columns=table.target), train[table.target])
            seconds.append(time.perf_counter() - start)
        yield [name, *seconds, seconds[0] / seconds[1]]


def _generated(rows: int, shops: int, brands: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    shop, product, brand = rng.integers([shops, 20, brands], size=(rows, 3)).T
    price, heat = rng.normal(size=(2, rows))
    y = rng.normal(size=shops)[shop] + rng.normal(size=brands)[brand] + rng.normal(size=20)[product] * price
    y += np.sin(2 * heat) + rng.normal(size=rows)
    return pd.DataFrame(
        {
            "shop": shop,
            "product": product,
            "brand": pd.Categorical(brand),
            "price": price,
            "heat": heat,
            "y": y,
        }
    )


def _growth() -> Iterator[list[object]]:
    def seconds(*sizes: int) -> float:
        rows = _generated(*sizes)
        return measured(ours, rows, rows[:1000], GROWN)[1]

    base = seconds(100_000, 1000, 1000)
    yield ["100,000 rows, 1,000 levels, 1,000 categories", base, 1.0]
    for at, name in enumerate(["rows", "levels", "categories"]):
        took = seconds(
            *(size * (10 if at == which else 1) for which, size in enumerate([100_000, 1000, 1000]))
        )
        yield [f"ten times the {name}", took, took / base]


def main() -> None:
    warm_up()
    header = ["Table", "Rows", "MSE", "CatBoost's", "CPU s", "CatBoost's"]
    print_table("Long real tables", header, _real())
    table = LARGE["all lecturers"]
    methods = {
        "`effects`": partial(ours, method="effects", intervals=False),
        "GPBoost": peers.linear_mixed_model,
    }
    results = ((name, measured(method, *table.split(), table)) for name, method in methods.items())
    print_table(
        "A linear mixed model of InstEval",
        ["", "MSE", "CPU s"],
        ([name, f"{each[0]:.4f}", each[1]] for name, each in results),
    )
    print_table("How the default's time grows", ["", "CPU s", "× the first"], _growth())
    print_table("Wall time of a default fit", ["Table", "One core, s", "Two cores, s", "Ratio"], _two_cores())
