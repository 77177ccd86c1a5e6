"""Each peer's time to come within 1e-4 of a known objective. Peers pay nothing for knowing when to stop."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks import peers
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.experiment.published import convex_objective
from mlmtl_cli.solvers.result import Fit

CLOSE = 1e-4
BETA_STEP = 2.0


@dataclass(frozen=True)
class Lap:
    seconds: float
    iterations: int
    arrived: bool  # if not, `seconds` is a lower bound


def lap(
    run: Callable[[Callable[[Any], bool]], object], score: Callable[[Any], float], best: float, limit: float
) -> Lap:
    """Run a peer until the score of its iterate is close to `best`, or for `limit` seconds of its own."""
    start, judging, iterations, arrived = time.perf_counter(), 0.0, 0, False

    def watch(iterate: Any) -> bool:
        nonlocal judging, iterations, arrived
        paused = time.perf_counter()
        iterations, arrived = iterations + 1, score(iterate) <= best * (1 + CLOSE)
        over = paused - start - judging > limit
        judging += time.perf_counter() - paused
        return arrived or over

    run(watch)
    return Lap(time.perf_counter() - start - judging, iterations, arrived)


def admm_lap(data: Dataset, penalty: float, best: float, beta: float, limit: float) -> Lap:
    return lap(
        lambda watch: peers.plain_admm(data, penalty, beta, watch),
        lambda weights: convex_objective(data, weights, penalty),
        best,
        limit,
    )


def admm_at_best_beta(
    data: Dataset, penalty: float, best: float, guess: float, limit: float
) -> tuple[Lap, float]:
    """The quickest lap, and its β, found by doubling or halving `guess` for as long as that gains."""
    leader, beta = admm_lap(data, penalty, best, guess, limit), guess
    for step in BETA_STEP, 1 / BETA_STEP:
        while leader.iterations > 1:
            tried = admm_lap(data, penalty, best, beta * step, min(limit, 1.2 * leader.seconds))
            if not tried.arrived or (leader.arrived and tried.iterations >= leader.iterations):
                break
            leader, beta = tried, beta * step
        if beta != guess:
            break
    return leader, beta


def lbfgs_lap(
    data: Dataset, penalty: float, ranks: Sequence[int], best: float, limit: float, **loss: Any
) -> Lap:
    return lap(lambda watch: peers.tucker_lbfgs(data, penalty, ranks, watch, **loss), float, best, limit)


def quickest(run: Callable[[], Lap]) -> Lap:
    """The best of three laps, if they are short."""
    laps = [run()]
    laps += [run() for _ in range(2 if laps[0].seconds < 1.5 else 0)]
    return min(laps, key=lambda each: each.seconds)


def just_enough(fit: Callable[..., Fit], best: float) -> dict[str, Any]:
    """Parameters that stop our solver as the peers are stopped: at the first iterate close to `best`."""

    def arrives(iterations: int) -> bool:
        return (fit(tol=0.0, max_iter=iterations).objective or 0.0) <= best * (1 + CLOSE)

    enough = next(2**power for power in range(1, 13) if arrives(2**power))
    return {"tol": 0.0, "max_iter": bisect_left(range(enough), True, lo=enough // 2, key=arrives)}


def total(laps: Sequence[Lap]) -> Lap:
    seconds = math.fsum(each.seconds for each in laps)
    return Lap(seconds, sum(each.iterations for each in laps), all(each.arrived for each in laps))


def against(peer: Lap, ours: float) -> list[object]:
    """Table cells: the peer's seconds, ours, and their ratio."""
    bound = "" if peer.arrived else "> "
    return [f"{bound}{peer.seconds:.3g}", ours, f"{bound}{peer.seconds / ours:,.1f}×"]
