"""The cases in which our solvers lead by least, or take longest. All run on one thread."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from threadpoolctl import threadpool_limits

from benchmarks import races
from benchmarks.harness import best_seconds, print_table
from benchmarks.races import against
from benchmarks.shapes import LOGISTIC, Shape, as_frame
from benchmarks.solvers import PEER_LIMIT, RANK, fit, optimum
from mlmtl_cli import MultilinearClassifier, MultilinearRegressor
from mlmtl_cli.methods import MODULES

LOGISTIC_PENALTY = 1.0


def logistic() -> Iterator[list[object]]:
    (data,) = LOGISTIC.draw(seed=7)
    params: dict[str, Any] = {"penalty": LOGISTIC_PENALTY, "ranks": RANK}
    best = optimum("mlmtl-nc", data, "logistic", **params)
    peer = races.quickest(
        lambda: races.lbfgs_lap(data, LOGISTIC_PENALTY, [RANK] * 3, best, PEER_LIMIT, logistic=True)
    )

    def after_arrival() -> float:
        history = fit("mlmtl-nc", data, "logistic", **params).history
        close = next(seconds for seconds, objective in history if objective <= best * (1 + races.CLOSE))
        return history[-1].seconds - close

    own = best_seconds(lambda: fit("mlmtl-nc", data, "logistic", **params))
    frame, modes = as_frame(data)
    estimator = MultilinearClassifier(modes, "mlmtl-nc", preprocess=False, **params)
    for label, seconds in {
        "stopped as the peer is": own - min(after_arrival() for _ in range(7)),
        "own stop": own,
        "own stop, from a DataFrame": best_seconds(lambda: estimator.fit(frame, data.y)),
    }.items():
        yield [f"logistic `mlmtl-nc`, {label}", "L-BFGS", *against(peer, seconds)]


def machines() -> Iterator[list[object]]:
    (data,) = Shape((10, 10, 10), 1000).draw(seed=1)
    frame, modes = as_frame(data)
    for name in MODULES["machines"]:
        train = MultilinearRegressor(modes, name, n_jobs=1).fit
        MultilinearRegressor(modes, name, ranks=1, intervals=False).fit(frame[:100], data.y[:100])  # compiles
        yield [f"`{name}`", best_seconds(partial(train, frame, data.y))]


def main() -> None:
    with threadpool_limits(1):
        print_table("One fit", ["", "peer", "peer, s", "ours, s", "ratio"], logistic())
        print_table(
            "Tuned, with intervals, on 100,000 rows × 10 features × 100 tasks", ["method", "s"], machines()
        )
