"""The estimators on a DataFrame beside peers on bare arrays, on unlike shapes and one thread.

Our times include reading the frame, and end by our own stopping rule. Each problem is solved at the penalty
that tuning chooses for it. A tuned peer starts every penalty of the grid cold, on the same training rows,
and then fits all rows; its scoring is free.
"""

from collections.abc import Iterator
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks import races
from benchmarks.harness import best_seconds, print_table
from benchmarks.races import CLOSE, Lap, against
from benchmarks.shapes import LOGISTIC, SHAPES, Shape, as_frame
from benchmarks.solvers import GRID, RANK, optimum
from mlmtl_cli import MultilinearClassifier, MultilinearRegressor
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.validation.splits import cross_validation

ONE_FIT, TUNED_FIT = 12, 15  # a peer is stopped once it has taken this many times our seconds
LONGEST = {"mlmtl-nc": 70.0, "mlmtl-c": 20.0}  # or after this many; the search for β repeats each lap


def race(shape: Shape, method: str) -> list[object]:
    (data,) = shape.draw(seed=7)
    frame, modes = as_frame(data)
    loss = "logistic" if shape.two_classes else "squared"
    ranks = {"ranks": RANK} if method == "mlmtl-nc" else {}
    make = MultilinearClassifier if shape.two_classes else MultilinearRegressor
    records = []

    def seconds(**params: Any) -> float:
        estimator = make(tasks=modes, method=method, preprocess=False, params=params | ranks)
        elapsed = best_seconds(lambda: estimator.fit(frame, data.y))
        records.append(estimator.model_.record)
        return elapsed

    tuned_seconds = seconds(penalty=GRID)
    chosen = records[-1].params["penalty"]
    one_seconds = seconds(penalty=chosen)
    best = records[-1].objective
    assert abs(records[0].objective - best) <= 10 * CLOSE * best, records

    def peer(rows: Dataset, penalty: float, target: float, limit: float) -> Lap:
        if method == "mlmtl-c":
            return races.admm_at_best_beta(rows, penalty, target, 0.4 * penalty, limit)[0]
        return races.lbfgs_lap(
            rows, penalty, [RANK] * len(shape.dims), target, limit, logistic=shape.two_classes
        )

    laps = [peer(data, chosen, best, min(ONE_FIT * one_seconds, LONGEST[method]))]
    limit = min(TUNED_FIT * tuned_seconds, LONGEST[method])
    for holdout in cross_validation(data, 0).holdouts:
        assert isinstance(holdout.train, Dataset)
        for penalty in GRID:
            if (left := limit - races.total(laps).seconds) <= 0:
                laps.append(Lap(0.0, 0, False))
                break
            target = optimum(method, holdout.train, loss, tol=CLOSE, penalty=penalty, **ranks)
            laps.append(peer(holdout.train, penalty, target, left))
    return [*against(laps[0], one_seconds), *against(races.total(laps), tuned_seconds)]


def rows(method: str, shapes: dict[str, Shape]) -> Iterator[list[object]]:
    for name, shape in shapes.items():
        yield [name, *race(shape, method)]


def main() -> None:
    header = "shape", "one fit: peer, s", "ours, s", "ratio", "tuned: peer, s", "ours, s", "ratio"
    with threadpool_limits(1):
        print_table("mlmtl-nc against L-BFGS", header, rows("mlmtl-nc", SHAPES | {"logistic loss": LOGISTIC}))
        print_table("mlmtl-c against the plain ADMM", header, rows("mlmtl-c", SHAPES))
