from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from time import perf_counter
from typing import NamedTuple, TypeVar

from mlmtl_cli.core.deferred import Deferred
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.predictors.explanation import Explanation

KEPT_CELLS = 2**22  # of iterates whose objective has not been asked for


class Stop(StrEnum):
    EXACT = "exact"  # a closed form
    DUALITY_GAP = "duality_gap"  # certified to be within the tolerance of the optimum
    STATIONARY = "stationary"  # the objective no longer falls
    SAMPLED = "sampled"  # a sampler made all its draws
    MAX_ITER = "max_iter"


class WarmState:
    """What a solver keeps in order to go on from a fit. Each has its own subclass; none is saved."""


class Progress(NamedTuple):
    seconds: float  # since the solver began
    objective: float


class History:
    """One entry for each iteration. The clock starts when it is made."""

    def __init__(self) -> None:
        self._start, self._kept = perf_counter(), 0
        self._entries: list[tuple[float, float | Deferred[float]]] = []

    def __len__(self) -> int:
        return len(self._entries)

    def __iter__(self) -> Iterator[Progress]:
        for seconds, objective in self._entries:
            yield Progress(seconds, objective.value if isinstance(objective, Deferred) else objective)

    def record(self, objective: float) -> None:
        self._entries.append((perf_counter() - self._start, float(objective)))

    def record_later(self, objective: Callable[[], float], cells: int) -> None:
        """Few callers read a history, so work that only it needs waits, while the `cells` it holds fit."""
        now, self._kept = perf_counter(), self._kept + cells
        self._entries.append(
            (now - self._start, Deferred(objective) if self._kept <= KEPT_CELLS else objective())
        )
        self._start += perf_counter() - now


@dataclass(frozen=True, eq=False)
class Fit:
    predictor: Predictor
    stop: Stop
    iterations: int = 0
    objective: float | None = None
    gap: float | None = None  # the duality gap, relative to the objective
    state: WarmState | None = None
    penalty_term: float = 0.0  # the part of the objective that is not loss
    dual_scale: float | None = None  # convex solvers: the residuals times this are feasible for the dual
    history: Iterable[Progress] = ()
    explain: Callable[[], Explanation] | None = None  # fits the models whose effects are quoted

    @property
    def converged(self) -> bool:
        return self.stop is not Stop.MAX_ITER


State = TypeVar("State", bound=WarmState)


def warm_state(fit: Fit | None, kind: type[State]) -> State | None:
    """The state that `fit` left, if it is of this kind."""
    return fit.state if fit is not None and isinstance(fit.state, kind) else None
