"""Tuning a penalty for each mode beside tuning one, on tensors that are low-rank in one mode only."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.harness import best_seconds, print_table
from mlmtl_cli.experiment.datasets.synthetic import draw_rows, tucker_weights
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Context
from mlmtl_cli.validation.splits import Holdout, Plan

DIMS, ROWS, TRIALS = (12, 15, 10), 6, 10
LOW_RANK = {"features": (2, 15, 10), "a task mode": (12, 2, 10)}
METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "mlmtl-c": ("mlmtl-c", {}),
    "mlmtl-nc, ranks 3": ("mlmtl-nc", {"ranks": 3}),
    "mlmtl-nc, ranks tuned": ("mlmtl-nc", {}),
}


def trial(name: str, fixed: dict[str, Any], ranks: tuple[int, ...], seed: int) -> tuple[float, float]:
    """The test MSE, and the seconds."""
    rng = np.random.default_rng(seed)
    weights = tucker_weights(DIMS, ranks, rng)
    train, valid, test = (draw_rows(weights, rows, rng) for rows in (ROWS, 10, 20))
    fits = []

    def tune() -> None:
        rows = replace(train)
        fits.append(
            get_method(name).train(Plan(rows, lambda: [Holdout(rows, valid)]), fixed, {}, Context()).fit
        )

    seconds = best_seconds(tune, most=2)
    return float(np.mean((fits[0].predictor.predict(test) - test.y) ** 2)), seconds


def rows() -> Iterator[list[object]]:
    for mode, ranks in LOW_RANK.items():
        for label, (name, fixed) in METHODS.items():
            shared, each = (
                np.mean(
                    [trial(name, fixed | weights, ranks, seed) for seed in range(100, 100 + TRIALS)], axis=0
                )
                for weights in ({}, {"mode_weights": "tune"})
            )
            yield [mode, label, shared[0], each[0], f"{each[1] / shared[1]:.1f}×"]


def main() -> None:
    header = "rank 2 in", "method", "MSE, one penalty", "MSE, one for each mode", "cost of tuning"
    with threadpool_limits(1):
        print_table("A penalty for each mode", header, rows())
