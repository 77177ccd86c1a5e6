from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from mlmtl_cli.predictors import Predictor


class Stop(StrEnum):
    EXACT = "exact"  # a closed form
    DUALITY_GAP = "duality_gap"  # certified to be within the tolerance of the optimum
    STATIONARY = "stationary"  # the objective no longer falls
    SAMPLED = "sampled"  # a sampler made all its draws
    MAX_ITER = "max_iter"


@dataclass(frozen=True, eq=False)
class Fit:
    predictor: Predictor
    stop: Stop
    iterations: int = 0
    objective: float | None = None
    gap: float | None = None  # the duality gap, relative to the objective
    state: Any = None  # what the same solver needs for a warm start; never saved
    penalty_term: float = 0.0  # the part of the objective that is not loss
    dual_scale: float | None = None  # convex solvers: the residuals times this are feasible for the dual

    @property
    def converged(self) -> bool:
        return self.stop is not Stop.MAX_ITER
