"""Each peer's time to come within 1e-4 of a known objective. Peers pay nothing for knowing when to stop."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from benchmarks import peers
from mlmtl_cli.dataset import Dataset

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
        lambda weights: peers.convex_objective(data, weights, penalty),
        best,
        limit,
    )


def admm_at_best_beta(data: Dataset, penalty: float, best: float, guess: float, limit: float) -> tuple[Lap, float]:
    """The quickest lap, and its β, found by doubling or halving `guess` for as long as that gains."""
    quickest, beta = admm_lap(data, penalty, best, guess, limit), guess
    for step in BETA_STEP, 1 / BETA_STEP:
        while quickest.iterations > 1:
            tried = admm_lap(data, penalty, best, beta * step, min(limit, 1.2 * quickest.seconds))
            if not tried.arrived or (quickest.arrived and tried.iterations >= quickest.iterations):
                break
            quickest, beta = tried, beta * step
        if beta != guess:
            break
    return quickest, beta


def lbfgs_lap(data: Dataset, penalty: float, ranks: Sequence[int], best: float, limit: float, **loss: Any) -> Lap:
    return lap(lambda watch: peers.tucker_lbfgs(data, penalty, ranks, watch, **loss), float, best, limit)


def total(laps: Sequence[Lap]) -> Lap:
    seconds = math.fsum(each.seconds for each in laps)
    return Lap(seconds, sum(each.iterations for each in laps), all(each.arrived for each in laps))


def against(peer: Lap, ours: float) -> list[object]:
    """Table cells: the peer's seconds, ours, and their ratio."""
    bound = "" if peer.arrived else "> "
    return [f"{bound}{peer.seconds:.3g}", ours, f"{bound}{peer.seconds / ours:,.1f}×"]
