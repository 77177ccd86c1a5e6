"""Each solver beside its peers on P × P × P tensors of rank 3 with 20 rows a task, on one thread.

Every time of ours starts from the raw rows. For one fit, our solvers are timed twice: stopped as the peers
are, and by their own rule.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks import peers, races
from benchmarks.harness import best_seconds, print_table
from benchmarks.races import CLOSE, Lap, against
from benchmarks.shapes import Shape
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.experiment.published import convex_objective
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Context, Trained
from mlmtl_cli.solvers.result import Fit
from mlmtl_cli.validation.splits import Holdout, Plan

DIMS = 10, 20, 40
LARGEST_FOR_SCS = 20  # it takes minutes beyond
GAMMA, ALPHA, RANK = 30.0, 0.1, 3
GRID = [10.0**power for power in range(-3, 7)]
PEER_LIMIT = 5.0  # seconds for one fit
HEADER = "method", "peer", "P", "peer, s", "ours, s", "ratio"


def fit(name: str, data: Dataset, loss: str = "squared", **params: Any) -> Fit:
    return get_method(name).fit(
        replace(data), params, Context(get_likelihood(loss))
    )  # a copy has no statistics yet


def optimum(name: str, data: Dataset, loss: str = "squared", tol: float = 1e-7, **params: Any) -> float:
    objective = fit(name, data, loss, tol=tol, **params).objective
    assert objective is not None
    return objective


def check(objective: float | None, best: float) -> None:
    assert objective is not None and abs(objective - best) <= CLOSE * best, (objective, best)


def one_fit(data: Dataset) -> Iterator[tuple[str, str, Lap, float]]:
    weights = peers.ridge_loop(data, GAMMA)
    check(
        fit("rr", data, penalty=GAMMA).objective,
        peers.squared_error(data, weights) + GAMMA * np.sum(weights**2),
    )
    loop = Lap(best_seconds(lambda: peers.ridge_loop(data, GAMMA)), 1, True)
    yield "rr", "Ridge loop", loop, best_seconds(lambda: fit("rr", data, penalty=GAMMA))

    best = optimum("mlmtl-c", data, penalty=GAMMA)
    plain, beta = races.admm_at_best_beta(data, GAMMA, best, 0.4 * GAMMA, PEER_LIMIT)
    plain = races.quickest(lambda: races.admm_lap(data, GAMMA, best, beta, PEER_LIMIT))
    stopped = races.just_enough(lambda **stop: fit("mlmtl-c", data, penalty=GAMMA, **stop), best)
    yield "mlmtl-c", "plain ADMM", plain, best_seconds(lambda: fit("mlmtl-c", data, penalty=GAMMA, **stopped))
    certified = best_seconds(lambda: fit("mlmtl-c", data, penalty=GAMMA))
    yield "mlmtl-c, own stop", "plain ADMM", plain, certified
    if data.shape[0] <= LARGEST_FOR_SCS:
        found = []
        seconds = best_seconds(lambda: found.append(peers.cvxpy_scs(data, GAMMA)))
        arrived = convex_objective(data, found[0], GAMMA) <= best * (1 + CLOSE)
        yield "mlmtl-c, own stop", "CVXPY, SCS", Lap(seconds, 1, arrived), certified

    params = {"penalty": ALPHA, "ranks": RANK}
    best = optimum("mlmtl-nc", data, **params)
    check(fit("mlmtl-nc", data, **params).objective, best)
    lbfgs = races.quickest(lambda: races.lbfgs_lap(data, ALPHA, [RANK] * 3, best, PEER_LIMIT))
    stopped = races.just_enough(lambda **stop: fit("mlmtl-nc", data, **params, **stop), best)
    yield "mlmtl-nc", "L-BFGS", lbfgs, best_seconds(lambda: fit("mlmtl-nc", data, **params, **stopped))
    yield "mlmtl-nc, own stop", "L-BFGS", lbfgs, best_seconds(lambda: fit("mlmtl-nc", data, **params))


def tuned(name: str, data: Dataset, valid: Dataset, **fixed: Any) -> float:
    """Seconds to tune over GRID and finish the best fit. Its choice is checked against exact cold fits."""

    def train() -> Trained:
        rows = replace(data)
        plan = Plan(rows, lambda: [Holdout(rows, replace(valid))])
        return get_method(name).train(plan, fixed, {"penalty": GRID}, Context())

    trained = train()
    exact = {penalty: fit(name, data, penalty=penalty, tol=1e-7, **fixed) for penalty in GRID}
    errors = {
        penalty: np.mean((each.predictor.predict(valid) - valid.y) ** 2) for penalty, each in exact.items()
    }
    assert errors[trained.params["penalty"]] <= 1.001 * min(errors.values())
    check(trained.fit.objective, exact[trained.params["penalty"]].objective or 0.0)
    return best_seconds(train)


def tuned_fit(data: Dataset, valid: Dataset) -> Iterator[tuple[str, str, Lap, float]]:
    loop = Lap(best_seconds(lambda: [peers.ridge_loop(data, penalty) for penalty in GRID]), 1, True)
    yield "rr", "Ridge loop", loop, tuned("rr", data, valid)

    laps, ratio = [], 0.4
    for penalty in GRID:
        best = optimum("mlmtl-c", data, penalty=penalty)
        plain, beta = races.admm_at_best_beta(data, penalty, best, ratio * penalty, PEER_LIMIT)
        laps.append(plain)
        ratio = beta / penalty
    yield "mlmtl-c", "plain ADMM", races.total(laps), tuned("mlmtl-c", data, valid)

    laps = [
        races.lbfgs_lap(
            data, penalty, [RANK] * 3, optimum("mlmtl-nc", data, penalty=penalty, ranks=RANK), PEER_LIMIT
        )
        for penalty in GRID
    ]
    yield "mlmtl-nc", "L-BFGS", races.total(laps), tuned("mlmtl-nc", data, valid, ranks=RANK)


def main() -> None:
    samples = {dim: Shape((dim,) * 3, 20).draw(samples=2) for dim in DIMS}
    with threadpool_limits(1):
        for title, race in ("One fit", lambda data, _: one_fit(data)), ("A tuned fit", tuned_fit):
            rows = [
                (name, peer, dim, *against(lap, ours))
                for dim in DIMS
                for name, peer, lap, ours in race(*samples[dim])
            ]
            print_table(title, HEADER, sorted(rows, key=lambda row: row[:3]))
