"""The non-convex methods, which store the weight tensor as factors."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, field_validator

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, observed_share
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.stats import TaskStats
from mlmtl_cli.methods.base import Family
from mlmtl_cli.methods.parameters import (
    EACH_MODE,
    LIST_IS_ONE_VALUE,
    Count,
    Parameters,
    Stopping,
)
from mlmtl_cli.methods.penalised import (
    ModeWeights,
    Penalised,
    Penalty,
    each_mode,
    fit_as_matrix,
    likelihood_of,
)
from mlmtl_cli.predictors import Predictor
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, warm_state
from mlmtl_cli.solvers.tensor.extension import extend_tucker
from mlmtl_cli.solvers.tensor.tucker import State, fit_tucker, has_gaps, natural_penalty, usable_ranks
from mlmtl_cli.validation.tuning import (
    WORTHWHILE,
    Params,
    Search,
    held_out_error,
    validation_error,
)

RANK_STEPS = (1, 2, 3, 4, 6, 9, 13, 20, 30)
FIRST_RANK, AMPLE_RANK = 3, 9
RANK_GAIN = 3e-3  # spare components cost time, and guess wildly for tasks without rows
TUNED_CELLS = 3e7  # tuning tries no ranks whose working arrays are larger
TUNED_CORE = 8000
SPARSE_GRID = 0.35  # a smaller share of the tasks cannot tell a high rank
LOWEST_PENALTY = 0.2  # with empty tasks, as a share of the penalty that the noise calls for
NEEDS_PENALTY = "needs a positive penalty to fix its factors' scale. Try 0.001"
MAX_ITER = {True: 60, False: 1000}  # in a search, and for the final fit


Ranks = Annotated[Count, EACH_MODE, LIST_IS_ONE_VALUE]


class CPParameters(Stopping, Penalty):
    ranks: Ranks = Field(description="one rank (of a list, the first); tuned if not given")

    @field_validator("penalty")
    @classmethod
    def _positive(cls, penalty: float) -> float:
        if not penalty:
            raise ValueError(f"it {NEEDS_PENALTY}")
        return penalty


class TuckerParameters(ModeWeights, CPParameters):
    ranks: Ranks = Field(description="feature mode first; tuned if not given")


class TuckerMethod(Penalised):
    name = "mlmtl-nc"
    summary = "non-convex: a Tucker factorisation of the weight tensor"
    parameter_model: type[Parameters] = TuckerParameters
    transfers = True
    extends = True
    tolerances = (2e-4, 1e-6)

    def sizes(self, stats: TaskStats) -> tuple[int, ...]:
        return stats.n_features, *stats.shape

    def ranks(self, stats: TaskStats, asked: Any) -> Any:
        """The ranks as the solver will take them."""
        return usable_ranks(self.sizes(stats), each_mode(asked, len(stats.shape) + 1))

    def may_guess_wildly(self, fixed: Params) -> bool:
        return self.transfers

    def search_penalty(self, search: Search, problem: Problem) -> None:
        stats = problem.stats
        search.default(ranks=self.ranks(stats, FIRST_RANK))
        start = natural_penalty(stats, self.ranks(stats, search.params["ranks"]))
        search.default(penalty=start)
        if "penalty" in search.grids:
            for ranks in search.grids.get("ranks", [search.params["ranks"]]):
                search.outwards("penalty", start, ranks=ranks)
        else:
            self._walk_penalty(search, stats, 3.0, patience=2)
        if "ranks" not in search.fixed and ("ranks" not in search.grids or "penalty" not in search.grids):
            before = search.params["ranks"]
            self._search_ranks(search, stats)
            if search.params["ranks"] != before and search.is_open("penalty"):
                self._walk_penalty(search, stats, 2.0, patience=1)
        if search.params.get("mode_weights") == "tune":
            self._search_free_modes(search, stats)

    def _walk_penalty(self, search: Search, stats: TaskStats, ratio: float, patience: int) -> None:
        """Held-out rows hardly notice a penalty that is too low, but it alone holds the empty tasks back."""

        def lowest() -> float:
            if not (self.transfers and search.fits and has_gaps(stats) and stats.energy.any()):
                return 0.0
            noise = 1e-3  # as a share of the variance
            if search.context.likelihood.quadratic:
                error = validation_error(search.fits, search.plan, replace(search.context, criterion=None))
                noise = min(error * len(stats) / stats.energy.sum(), 0.1)
            return (
                LOWEST_PENALTY
                * 10
                * noise
                * natural_penalty(stats, self.ranks(stats, search.params["ranks"]))
            )

        search.ladder("penalty", ratio, patience, lowest)

    def _search_ranks(self, search: Search, stats: TaskStats) -> None:
        """Move all ranks together, then one mode at a time: up while that gains, or else down."""
        search.attempt({})
        if "ranks" in search.grids:
            search.line("ranks", ())
            return
        first = search.params["ranks"]
        self._probe_ample_ranks(search, stats)
        for mode in (None, *range(len(first))) if isinstance(first, tuple) and len(first) > 2 else (None,):
            start = search.params["ranks"]
            for upwards, gain in (True, RANK_GAIN), (False, -WORTHWHILE):
                search.walk("ranks", self._rank_steps(stats, start, mode, upwards), patience=1, gain=gain)
                if search.params["ranks"] != start:
                    break

    def _probe_ample_ranks(self, search: Search, stats: TaskStats) -> None:
        """Where a mode is of high rank, small steps gain nothing at a penalty that suits low ranks."""
        ample = {"ranks": self.ranks(stats, AMPLE_RANK), "penalty": search.params["penalty"] / 5}
        if not (search.fits and search.is_open("penalty") and self._is_affordable(stats, ample["ranks"])):
            return
        if observed_share(stats.tasks) < SPARSE_GRID:
            return
        first, context = search.plan.holdouts[0], search.context
        probe = self.solve(
            search.problem(first.train), search.params | ample | {"max_iter": 8}, context, None
        )
        errors = [held_out_error(fit.predictor, first.valid, context) for fit in (probe, search.fits[0])]
        if errors[0] < errors[1]:
            search.attempt(ample, gain=10 * RANK_GAIN)

    def _rank_steps(self, stats: TaskStats, ranks: Any, mode: int | None, upwards: bool) -> Iterator[Any]:
        def step(rank: int) -> int:
            larger, smaller = [r for r in RANK_STEPS if r > rank], [r for r in RANK_STEPS if r < rank]
            return min(larger, default=rank) if upwards else max(smaller, default=rank)

        while True:
            if isinstance(ranks, int):
                moved = self.ranks(stats, step(ranks))
            else:
                moved = self.ranks(
                    stats, [step(rank) if mode in (None, n) else rank for n, rank in enumerate(ranks)]
                )
            if moved == ranks or (upwards and not self._is_affordable(stats, moved)):
                return
            yield (ranks := moved)

    def _is_affordable(self, stats: TaskStats, ranks: Any) -> bool:
        core = 1 if isinstance(ranks, int) else math.prod(ranks)
        return core <= TUNED_CORE and _working_cells(stats, ranks) <= TUNED_CELLS

    def _search_free_modes(self, search: Search, stats: TaskStats) -> None:
        """Try leaving each mode unfactorised. No other change of weights would alter the model."""
        sizes = self.sizes(stats)
        search.params["mode_weights"] = shared = (1.0,) * len(sizes)
        ranks = self.ranks(stats, search.params["ranks"])
        # The modes nearest to full rank are the likeliest to gain.
        for mode in sorted(range(len(sizes)), key=lambda n: -ranks[n] / sizes[n])[:-1]:
            weights = [0.0 if n == mode else weight for n, weight in enumerate(search.params["mode_weights"])]
            widened = tuple(
                rank if weight else size for rank, size, weight in zip(ranks, sizes, weights, strict=True)
            )
            if self._is_affordable(stats, widened):
                search.attempt({"mode_weights": tuple(weights)})
        if search.params["mode_weights"] != shared:
            self._walk_penalty(search, stats, 2.0, patience=1)

    def solve(self, problem: Problem, params: Params, context: Context, warm: Fit | None) -> Fit:
        fit = super().solve(problem, params, context, warm)
        if warm is None or context.rough or not (self.transfers and has_gaps(problem.data)):
            return fit
        # The search's fit saw fewer rows, and may lie in a poor minimum.
        return min(fit, super().solve(problem, params, context, None), key=lambda each: each.objective or 0.0)

    def least_squares(
        self, problem: Problem, params: Params, context: Context, warm: Fit | None, tol: float
    ) -> Fit:
        stats = problem.stats
        penalty, free = _effective_penalty(params, len(stats.shape) + 1)
        ranks = self.ranks(stats, params["ranks"])
        if free:
            asked = each_mode(params["ranks"], len(ranks))
            ranks = tuple(
                size if n in free else min(size, asked[n]) for n, size in enumerate(self.sizes(stats))
            )
        self.check_memory(_working_cells(stats, ranks), f"ranks {ranks}", "Use lower ranks.")
        rough, start = tol >= self.tolerances[0], warm_state(warm, State)
        max_iter = params.get("max_iter", MAX_ITER[rough])
        return fit_tucker(
            problem, penalty, ranks, free=free, tol=tol, max_iter=max_iter, warm=start, thorough=not rough
        )

    def extend(self, predictor: Any, data: Dataset, params: Params, context: Context) -> Predictor:
        likelihood = likelihood_of(params, context)
        return extend_tucker(predictor, data, _effective_penalty(params, len(data.shape) + 1)[0], likelihood)


def _effective_penalty(params: Params, modes: int) -> tuple[float, list[int]]:
    """The one penalty that the mode weights amount to, and the modes of weight zero.

    Scale moves freely between the core and the factors, so of positive weights only the product matters.
    """
    if not params["penalty"] > 0:
        raise InputError(f"a factorised method {NEEDS_PENALTY}.")
    given = params.get("mode_weights", 1.0)
    weights = each_mode(1.0 if given == "tune" else given, modes)
    positive = [weight for weight in weights if weight]
    multiple = math.prod(positive) ** (1 / (len(positive) + 1))
    return params["penalty"] * multiple, [mode for mode, weight in enumerate(weights) if not weight]


def _working_cells(stats: TaskStats, ranks: Any) -> float:
    if isinstance(ranks, int):
        return 4.0 * len(stats.tasks) * ranks**2
    return float(len(stats.tasks)) * (2 * math.prod(ranks[1:]) + 4 * max(ranks) ** 2) + 4.0 * math.prod(ranks)


class CP(TuckerMethod):
    name = "cp"
    summary = "non-convex: a sum of rank-one tensors"
    family = Family.RELATED
    parameter_model = CPParameters

    def ranks(self, stats: TaskStats, asked: Any) -> int:
        sizes = self.sizes(stats)
        return min(int(each_mode(asked, 1)[0]), math.prod(sizes) // max(sizes))


class Matrix(CP):
    name = "mtl-nc"
    summary = "non-convex: a low-rank factorisation of the features × tasks matrix"
    family = Family.PAPER
    transfers = False
    extends = False

    def sizes(self, stats: TaskStats) -> tuple[int, ...]:
        return stats.n_features, len(stats.tasks)

    def least_squares(
        self, problem: Problem, params: Params, context: Context, warm: Fit | None, tol: float
    ) -> Fit:
        solve = super().least_squares
        return fit_as_matrix(problem, warm, lambda flat, start: solve(flat, params, context, start, tol))


METHODS = (Matrix(), TuckerMethod(), CP())
