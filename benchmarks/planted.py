"""One fit through the estimator, from a DataFrame, beside peers on bare arrays and on one thread.

Ours is timed twice: stopped as the peer is, at the first iterate that is close enough, and by its own rule.
"""

from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any
from warnings import catch_warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from benchmarks import races
from benchmarks.harness import best_seconds, print_table
from benchmarks.shapes import Shape, as_frame
from benchmarks.solvers import PEER_LIMIT, RANK, check, fit, optimum
from mlmtl_cli import MultilinearRegressor

# name → the shape, the penalty of mlmtl-c, and that of mlmtl-nc
CASES = {
    "60 × 50 × 48, 20": (Shape((60, 50, 48), 20), 30.0, 0.1),
    "40 × 40 × 40, 20": (Shape((40, 40, 40), 20), 30.0, 0.1),
    "40 × 40 × 40, 40": (Shape((40, 40, 40), 40), 3.0, 1.0),
    "100 × 20 × 10, 20": (Shape((100, 20, 10), 20), 10.0, 0.1),
    "30 × 80 × 40, 6": (Shape((30, 80, 40), 6), 10.0, 0.3),
    "50 × 12 × 10 × 6, 30": (Shape((50, 12, 10, 6), 30), 100.0, 1.0),
    "25 × 45 × 35, 1 to 30": (Shape((25, 45, 35), lambda tasks, rng: rng.integers(1, 31, tasks)), 5.0, 0.1),
    "20 × 40 × 30, 20 or none": (
        Shape((20, 40, 30), lambda tasks, rng: 20 * (rng.random(tasks) < 0.5)),
        10.0,
        0.1,
    ),
    "20 × 20 × 20, 20": (Shape((20, 20, 20), 20), 10.0, 0.1),
}


def race(shape: Shape, method: str, penalty: float) -> tuple[races.Lap, list[float]]:
    """The peer's lap, and our seconds under each way to stop."""
    (data,) = shape.draw(seed=1)
    params: dict[str, Any] = {"penalty": penalty} | ({"ranks": RANK} if method == "mlmtl-nc" else {})
    best = optimum(method, data, **params)
    if method == "mlmtl-c":
        beta = races.admm_at_best_beta(data, penalty, best, 0.4 * penalty, PEER_LIMIT)[1]
        peer = races.quickest(lambda: races.admm_lap(data, penalty, best, beta, PEER_LIMIT))
    else:
        ranks = [RANK] * len(shape.dims)
        peer = races.quickest(lambda: races.lbfgs_lap(data, penalty, ranks, best, PEER_LIMIT))
    frame, modes = as_frame(data)

    def seconds(stop: dict[str, Any]) -> float:
        estimator = MultilinearRegressor(modes, method, preprocess=False, n_jobs=1, params=params | stop)
        with catch_warnings(action="ignore", category=ConvergenceWarning):
            elapsed = best_seconds(lambda: estimator.fit(frame, data.y))
        check(estimator.model_.record.objective, best)
        return elapsed

    stopped = races.just_enough(lambda **stop: fit(method, data, **params, **stop), best)
    return peer, [seconds(stopped), seconds({})]


def rows(method: str) -> Iterator[list[object]]:
    ratios = []
    for name, (shape, convex, factorised) in CASES.items():
        penalty = convex if method == "mlmtl-c" else factorised
        peer, ours = race(shape, method, penalty)
        ratios.append(peer.seconds / np.array(ours))
        stopped, own = (races.against(peer, each) for each in ours)
        yield [name, penalty, *stopped, own[-1]]
    yield ["geometric mean", "", "", "", *(f"{geometric_mean(each):.1f}×" for each in np.transpose(ratios))]


def main() -> None:
    header = "tensor, rows a task", "penalty", "peer, s", "ours, s", "ratio", "with our own stop"
    with threadpool_limits(1):
        print_table("mlmtl-c against the plain ADMM", header, rows("mlmtl-c"))
        print_table("mlmtl-nc against L-BFGS", header, rows("mlmtl-nc"))
