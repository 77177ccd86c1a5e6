"""Importance on real tables, beside what a fit without the column loses. See docs/explaining.md."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import print_table
from benchmarks.real_tables import TABLES, RealTable
from mlmtl_cli import MultilinearClassifier, MultilinearRegressor

# Those whose rows are held out singly, as they are when importance is measured.
NAMES = [name for name, table in TABLES.items() if table.hidden == "rows"]
MOST_ROWS = 3000


def fitted(table: RealTable, train: pd.DataFrame, without: str = "") -> Any:
    """Without a task column, all rows have the same level of it."""
    tasks, X = table.tasks.split(), train.drop(columns=table.target)
    estimator = MultilinearClassifier if table.kind == "binary" else MultilinearRegressor
    model = estimator(
        tasks, intervals=not without, ignore=[without] if without in table.features.split() else None
    )
    return model.fit(_hiding(table, X, without), train[table.target])


def _hiding(table: RealTable, rows: pd.DataFrame, without: str) -> pd.DataFrame:
    return rows.assign(**{without: "all"}) if without in table.tasks.split() else rows


def error(table: RealTable, model: Any, test: pd.DataFrame, without: str = "") -> float:
    X, y = _hiding(table, test.drop(columns=table.target), without), test[table.target]
    misses = model.predict_proba(X)[:, 1] - (y == "yes") if table.kind == "binary" else model.predict(X) - y
    return float(np.sqrt(np.mean(misses**2)))


def agree(stated: float, real: float) -> bool:
    return abs(stated - real) <= 0.1 or real / 2 <= stated <= 2 * real


def rises(name: str) -> Iterator[tuple[str, float, float]]:
    """Each column, its stated importance, and the rise of a refit's error on the test rows."""
    table = replace(TABLES[name], most_rows=MOST_ROWS)
    train, test = table.split()
    model = fitted(table, train)
    stated = {each["name"]: each["rise"] for each in model.model_.record.importance}
    for column in f"{table.tasks} {table.features}".split():
        without = error(table, fitted(table, train, column), test, column)
        yield column, stated.get(column, 0.0), without / error(table, model, test) - 1


def _summary(name: str) -> list[object]:
    found = list(rises(name))
    missed = [
        f"{column} {stated:+.0%} for {real:+.0%}" for column, stated, real in found if not agree(stated, real)
    ]
    return [name, len(found), len(found) - len(missed), ", ".join(missed)]


def main() -> None:
    with warnings.catch_warnings(action="ignore"):
        print_table(
            "Importance within a factor of 2, or 10 points, of a refit's",
            ["Table", "Columns", "Within", "The others"],
            map(_summary, NAMES),
        )
