"""The trace-norm methods. They hold the whole weight tensor, several times over."""

import math
from collections.abc import Sequence

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Sample
from mlmtl_cli.core.stats import TaskStats
from mlmtl_cli.methods.base import Family
from mlmtl_cli.methods.parameters import (
    Parameters,
    Stopping,
)
from mlmtl_cli.methods.penalised import (
    ModeWeights,
    Penalised,
    Penalty,
    each_mode,
    fit_as_matrix,
    flattened,
)
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, warm_state
from mlmtl_cli.solvers.tensor.ridge import fit_ridge
from mlmtl_cli.solvers.tensor.trace_norm import State, fit_trace_norm, vanishing_penalty
from mlmtl_cli.solvers.tensor.tucker import has_gaps
from mlmtl_cli.validation.tuning import (
    Params,
    Search,
)

COPIES_A_NORM = 20  # the solver's working arrays, and the states that a search keeps
MAX_ITER = {True: 300, False: 5000}  # in a search, and for the final fit


class ConvexParameters(Stopping, Penalty):
    pass


class OverlappedParameters(ModeWeights, ConvexParameters):
    pass


class Overlapped(Penalised):
    name = "mlmtl-c"
    summary = "convex: the mean trace norm of the weight tensor's unfoldings"
    parameter_model: type[Parameters] = OverlappedParameters
    transfers = True
    latent = False
    tolerances = (1e-2, 1e-4)

    def shares(self, stats: TaskStats, params: Params) -> list[float]:
        """Each mode's share of the penalty, feature mode first."""
        modes = len(stats.shape) + 1
        weights = params.get("mode_weights", 1.0)
        return [weight / modes for weight in each_mode(1.0 if weights == "tune" else weights, modes)]

    def search_penalty(self, search: Search, problem: Problem) -> None:
        if search.is_open("penalty"):
            search.default(penalty=self.vanishing_penalty(problem, search.params) / 10 or 1.0)
        search.ladder("penalty", 2.5)
        if search.params.get("mode_weights") == "tune":
            self._search_mode_weights(search, len(problem.stats.shape) + 1)

    def vanishing_penalty(self, problem: Problem, params: Params) -> float:
        shares = self.shares(problem.stats, params)
        return vanishing_penalty(problem, shares, self.latent) if any(shares) else 0.0

    def _search_mode_weights(self, search: Search, modes: int) -> None:
        """Try each norm alone, then the best few together, then more weight on the best; retune the size.

        Weights that are tiny but not zero would gain little, and slow the solver greatly.
        """

        def only(chosen: Sequence[int]) -> Params:
            # Norms that agree add up, so one alone needs less than their sum.
            weight = round(math.sqrt(modes / len(chosen)), 4)
            return {"mode_weights": tuple(weight * (mode in chosen) for mode in range(modes))}

        search.params["mode_weights"] = shared = (1.0,) * modes
        if modes == 2:
            return
        start = search.fits
        order = sorted(range(modes), key=lambda mode: search.attempt(only([mode]), start)[0])
        for count in range(2, modes):
            search.attempt(only(order[:count]), start)
        favoured = tuple(2.0 if mode == order[0] else 0.5 for mode in range(modes))
        search.attempt({"mode_weights": favoured}, start)
        if search.params["mode_weights"] != shared:
            search.ladder("penalty", 2.5, patience=1)

    def least_squares(
        self, problem: Problem, params: Params, context: Context, warm: Fit | None, tol: float
    ) -> Fit:
        penalties = [params["penalty"] * share for share in self.shares(problem.stats, params)]
        if not any(penalties):
            return fit_ridge(problem, 0.0)
        max_iter = params.get("max_iter", MAX_ITER[tol >= self.tolerances[0]])
        return fit_trace_norm(
            problem,
            penalties,
            latent=self.latent,
            tol=tol,
            max_iter=max_iter,
            warm=warm_state(warm, State),
            traced=context.traces and not context.rough,
            # Reweighting needs the dual scale, and empty tasks settle long after the objective has.
            sharp=context.likelihood.quadratic and not context.rough and not has_gaps(problem.stats),
        )

    def check(self, data: Sample, context: Context) -> None:
        super().check(data, context)
        sizes = self.tensor_shape(data)
        self.check_memory(
            COPIES_A_NORM * len(sizes) * float(math.prod(sizes)),
            f"copies of the whole {' × '.join(f'{size:,}' for size in sizes)} weight tensor",
            "Use mlmtl-nc, which stores only its factors.",
        )

    def tensor_shape(self, data: Sample) -> tuple[int, ...]:
        return data.n_features, *data.shape


class Matrix(Overlapped):
    name = "mtl-c"
    summary = "convex: the trace norm of the features × tasks matrix"
    parameter_model = ConvexParameters
    transfers = False

    def vanishing_penalty(self, problem: Problem, params: Params) -> float:
        return super().vanishing_penalty(problem.once(flattened), params)

    def least_squares(
        self, problem: Problem, params: Params, context: Context, warm: Fit | None, tol: float
    ) -> Fit:
        if not params["penalty"]:
            return fit_ridge(problem, 0.0)
        solve = super().least_squares
        return fit_as_matrix(problem, warm, lambda flat, start: solve(flat, params, context, start, tol))

    def tensor_shape(self, data: Sample) -> tuple[int, ...]:
        return data.n_features, len(data.observed)


class Latent(Overlapped):
    name = "latent"
    summary = "convex: a sum of tensors, each low-rank in one mode (Tomioka and Suzuki 2013)"
    family = Family.RELATED
    parameter_model = ConvexParameters
    latent = True

    def shares(self, stats: TaskStats, params: Params) -> list[float]:
        return [1.0] * (len(stats.shape) + 1)


class ScaledLatent(Latent):
    name = "scaled-latent"
    summary = "convex: `latent`, each norm over the root of its mode's size (Wimalawarne et al. 2014)"

    def shares(self, stats: TaskStats, params: Params) -> list[float]:
        return [1 / math.sqrt(size) for size in self.tensor_shape(stats)]


METHODS = (Matrix(), Overlapped(), Latent(), ScaledLatent())
