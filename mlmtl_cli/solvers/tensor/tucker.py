"""Tucker and CP factorisations of the weight tensor, by alternating least squares."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.blocks import GramBlock
from mlmtl_cli.core.dataset import Dataset, Sample, observed_share
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.core.stats import TaskStats
from mlmtl_cli.core.tensor import row_products
from mlmtl_cli.predictors.tensors import DenseTensor, Tucker, loadings, with_mean_level
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, History, Stop, WarmState, warm_state
from mlmtl_cli.solvers.tensor.factor_start import grown
from mlmtl_cli.solvers.tensor.factors import Factors
from mlmtl_cli.solvers.tensor.shared_matrix import Quadratics, improve_shared
from mlmtl_cli.solvers.tensor.trace_norm import fit_trace_norm, vanishing_penalty

# With a smaller share of the tasks observed, a direct start ends in poor local minima. A rough fit takes more
# risk, so that holding out a fifth of a full grid does not slow it.
FULL_GRID, ROUGHLY_FULL_GRID = 0.85, 0.75
QUICK_SWEEPS, QUICK_TOL = 8, 1e-6
CONVEX_CELLS = 2**18  # the largest tensor that is formed for a convex start
SPARE_RANK, SPARE_CORE = 3, 1300  # more in each mode, while the core stays this small
ANNEAL_RATIO, ANNEAL_STEPS, ANNEAL_SWEEPS = 3.0, 7, 50

Ranks = Sequence[int] | int  # one number is a CP rank


@dataclass(frozen=True, eq=False)
class State(WarmState):
    factors: Factors
    penalty: float
    ranks: tuple[int, ...]  # as asked for; `factors` may have lost some


def usable_ranks(sizes: Sequence[int], ranks: Sequence[int]) -> tuple[int, ...]:
    """No rank can exceed its mode's size, nor the product of the other ranks."""
    clipped = [min(size, rank) for size, rank in zip(sizes, ranks, strict=True)]
    return tuple(min(rank, math.prod(clipped) // rank) for rank in clipped)


def fit_tucker(
    problem: Problem,
    penalty: float,
    ranks: Ranks,
    *,
    free: Collection[int] = (),
    tol: float = 1e-6,
    max_iter: int = 1000,
    warm: State | None = None,
    thorough: bool = True,
) -> Fit:
    """Minimise F(G ×ₙ Aₙ) + penalty·(|G|² + Σₙ|Aₙ|²), for a positive penalty.

    `ranks` and `free` count the feature mode first. The Aₙ of a `free` mode is held at the identity and not
    penalised. One number for `ranks` holds G at the identity instead, which is CP. The fit stops when a
    sweep gains at most `tol` of the objective. If many tasks are empty, a `thorough` fit tries several.
    """
    history = History()
    if (warm is None or not warm.factors.matrices[-1].any()) and has_gaps(
        problem.data, FULL_GRID if thorough else ROUGHLY_FULL_GRID
    ):
        direct = _direct_fit(problem, penalty, ranks) if thorough and not free else None
        if direct and tol >= QUICK_TOL and direct.iterations <= max_iter:
            return direct
        warm = warm_state(direct, State) or _best_start(problem, penalty, ranks, free, thorough)
    return _descend(problem, penalty, ranks, free, tol, max_iter, warm, history)


def natural_penalty(stats: TaskStats, ranks: Ranks) -> float:
    """Noise variance over the prior variance of a factor's entries, if a tenth of the target is noise."""
    terms, parts = (
        (ranks, len(stats.shape) + 1) if isinstance(ranks, int) else (math.prod(ranks), len(ranks) + 1)
    )
    energy, spread = stats.energy.sum(), stats.traces.sum()
    if not energy or not spread:
        return 1.0
    return float(0.1 * energy / len(stats) / (energy / spread / terms) ** (1 / parts))


def has_gaps(data: Sample, full: float = FULL_GRID) -> bool:
    """Whether so many tasks are empty that a fit can suit the others well, and them very badly."""
    return len(data.shape) > 1 and observed_share(data.observed) < full


def _direct_fit(problem: Problem, penalty: float, ranks: Ranks) -> Fit | None:
    """The minimum by the singular vectors, if it is found at once: the way into a poor one is a long crawl.

    That does not hold for CP, for a rank of 1, or where a level has too few tasks to fix its row.
    """
    if isinstance(ranks, int) or min(ranks) < 2:
        return None
    for levels, rank in zip(problem.stats.tasks.T, ranks[1:], strict=True):
        if np.unique(levels, return_counts=True)[1].min() <= rank:
            return None
    fit = _descend(problem, penalty, ranks, (), QUICK_TOL, QUICK_SWEEPS, None, History())
    state = warm_state(fit, State)
    assert state is not None
    is_whole = state.factors.ranks == state.ranks and state.factors.matrices[-1].any()
    return fit if fit.converged and is_whole else None


def _best_start(
    problem: Problem, penalty: float, ranks: Ranks, free: Collection[int], thorough: bool
) -> State | None:
    """The starts have ranks to spare, which open ways out of poor minima, and a penalty that is too high."""
    sizes = (*problem.stats.shape, problem.stats.n_features)
    most = int(SPARE_CORE ** (1 / len(sizes)))
    if isinstance(ranks, int):
        spare: Ranks = ranks + SPARE_RANK
        tucker_ranks = [min(ranks + SPARE_RANK, most)] * len(sizes)
    else:
        spare = tucker_ranks = [max(rank, min(rank + SPARE_RANK, most)) for rank in ranks]
    if free or math.prod(sizes) > CONVEX_CELLS:
        return _annealed(problem, penalty, spare, free)
    wanted = usable_ranks(sizes, [*tucker_ranks[1:], tucker_ranks[0]])
    convex = State(Factors.of_tensor(problem.once(_convex_weights), wanted), 0.0, wanted)
    start = warm_state(_settle(problem, 10 * penalty, tucker_ranks, free, convex), State)
    if start and isinstance(ranks, int):
        start = _as_cp(start, ranks)
    if not thorough:
        return start
    starts = [start, _annealed(problem, penalty, spare, free)]
    if isinstance(ranks, int):  # CP has more poor minima than Tucker has
        starts.append(warm_state(_settle(problem, 10 * penalty, spare, free, None), State))
    fits = [_settle(problem, penalty, ranks, free, each) for each in starts]
    return warm_state(min(fits, key=lambda fit: fit.objective or 0.0), State)


def _as_cp(tucker: State, rank: int) -> State | None:
    """Through a CP fit of the core, which has no gaps: each of its fibres is a task with orthonormal rows."""
    core, bases = tucker.factors.core, tucker.factors.matrices
    if core is None or not (energy := float(np.vdot(core, core))):
        return None
    cells = np.indices(core.shape).reshape(core.ndim, -1).T
    rows = Dataset(np.eye(core.shape[-1])[cells[:, -1]], core.ravel(), cells[:, :-1], core.shape[:-1])
    state = warm_state(_settle(Problem(rows), 1e-3 * energy ** (1 - 1 / core.ndim), rank, (), None), State)
    assert state is not None
    factors = Factors(None, tuple(map(np.matmul, bases, state.factors.matrices)))
    return State(factors.balanced(), tucker.penalty, state.ranks)


def _settle(
    problem: Problem, penalty: float, ranks: Ranks, free: Collection[int], start: State | None
) -> Fit:
    return _descend(problem, penalty, ranks, free, 1e-3, ANNEAL_SWEEPS, start, History())


def _convex_weights(problem: Problem) -> Floats:
    """A loose fit under trace norms, whose objective has no local minima."""
    shares = [1.0] * (len(problem.stats.shape) + 1)
    penalty = vanishing_penalty(problem, shares) / 20 or 1.0
    tensor = fit_trace_norm(problem, [penalty] * len(shares), tol=1e-2, max_iter=20).predictor
    assert isinstance(tensor, DenseTensor)
    return tensor.weights[tuple(map(slice, problem.stats.shape))]


def _annealed(problem: Problem, penalty: float, ranks: Ranks, free: Collection[int]) -> State | None:
    """A start reached from a penalty so high that components enter one by one."""
    stats = problem.stats
    # About where a component with half of yᵀy stops paying for its factors' norms.
    energy, parts = float(stats.energy.sum()), len(stats.shape) + 2 - isinstance(ranks, int)
    squared_weights = (
        energy / (stats.traces.sum() or math.inf) * stats.n_features * math.prod(map(float, stats.shape))
    )
    state, highest = None, 0.3 * energy / (parts * squared_weights ** (1 / parts) or math.inf)
    for step in range(ANNEAL_STEPS if highest else 0):
        current = max(highest / ANNEAL_RATIO**step, penalty)
        state = warm_state(_settle(problem, current, ranks, free, state), State)
        if current == penalty:
            break
    return state


def _descend(
    problem: Problem,
    penalty: float,
    ranks: Ranks,
    free: Collection[int],
    tol: float,
    max_iter: int,
    warm: State | None,
    history: History,
) -> Fit:
    stats = problem.stats
    factors, wanted = _start(problem, penalty, ranks, free, warm)
    features = Quadratics.of_stats(stats)
    energy, objective, stop, iteration = float(stats.energy.sum()), math.inf, Stop.MAX_ITER, 0
    while iteration < max_iter:
        iteration += 1
        if len(factors.matrices) - 1 not in factors.free:
            basis = improve_shared(features, factors.loadings(stats.tasks), factors.matrices[-1].T, penalty)
            factors = factors.with_matrix(len(stats.shape), np.ascontiguousarray(basis.T))
        factors, explained = _improve_tasks(problem, factors, penalty)
        unpruned, factors = factors.ranks, factors.balanced()
        if factors.ranks != unpruned:
            explained = energy - stats.squared_error(factors.loadings(stats.tasks) @ factors.matrices[-1].T)
        penalty_term = penalty * factors.squared_norm()
        previous, objective = objective, max(energy - explained, 0.0) + penalty_term
        if not math.isfinite(objective):
            raise FitError("the objective is not finite. Check the data for extreme values.")
        history.record(objective)
        if previous - objective <= tol * objective + 1e-15 * energy:
            stop = Stop.STATIONARY
            break
    if penalty_term <= 1e-9 * objective and explained <= 1e-9 * objective:  # all components are dying
        factors = Factors(factors.core, (*factors.matrices[:-1], 0 * factors.matrices[-1]), factors.free)
    *levels, basis = factors.matrices
    predictor = Tucker(factors.core, tuple(map(with_mean_level, levels, stats.tasks.T)), basis)
    state = State(factors, penalty, wanted)
    return Fit(predictor, stop, iteration, objective, None, state, penalty_term, history=tuple(history))


def _start(
    problem: Problem, penalty: float, ranks: Ranks, free: Collection[int], warm: State | None
) -> tuple[Factors, tuple[int, ...]]:
    """The first factors, and the ranks wanted, features last."""
    stats = problem.stats
    sizes = (*stats.shape, stats.n_features)
    free_axes = frozenset((mode - 1) % len(sizes) for mode in free)
    if isinstance(ranks, int):
        wanted = (min(ranks, math.prod(sizes) // max(sizes)),) * len(sizes)
    else:
        asked = [
            sizes[axis] if axis in free_axes else ranks[(axis + 1) % len(sizes)] for axis in range(len(sizes))
        ]
        wanted = tuple(
            asked[axis] if axis in free_axes else rank for axis, rank in enumerate(usable_ranks(sizes, asked))
        )

    if warm and warm.factors.free == free_axes and tuple(map(len, warm.factors.matrices)) == sizes:
        factors = warm.factors.truncated(wanted)
        # A dead component never returns by itself, and only a lower penalty or higher rank can support one.
        revive = factors.ranks != wanted and (penalty < warm.penalty or wanted != warm.ranks)
        if factors.matrices[-1].any():
            if revive:
                factors = _improve_tasks(problem, grown(stats, factors, wanted), penalty, core_first=True)[0]
            return factors, wanted
    return problem.once(_spectral_start, isinstance(ranks, int), wanted, free_axes), wanted


def _spectral_start(problem: Problem, is_cp: bool, ranks: tuple[int, ...], free: frozenset[int]) -> Factors:
    stats = problem.stats
    sizes = (*stats.shape, stats.n_features)
    matrices = tuple(np.eye(size, size if axis in free else 0) for axis, size in enumerate(sizes))
    core = None if is_cp else np.zeros([matrix.shape[1] for matrix in matrices])
    factors = grown(stats, Factors(core, matrices, free), ranks)
    # The first solve only sets the scale, so its ridge is light and does not depend on the penalty.
    values, vectors = stats.total_eigen
    curvature = np.mean(values @ (vectors.T @ factors.matrices[-1]) ** 2) / math.prod(stats.shape)
    return _improve_tasks(problem, factors, 1e-2 * curvature or 1.0, core_first=True)[0].balanced()


def _improve_tasks(
    problem: Problem, factors: Factors, penalty: float, core_first: bool = False
) -> tuple[Factors, float]:
    """Solve for each task mode's factor and for the core; also return how much of yᵀy is then explained."""
    stats, basis = problem.stats, factors.matrices[-1]
    projected = stats.project(basis)
    if core_first and factors.core is not None:
        factors, _ = _improve_core(stats, projected, factors, penalty)
        return factors, math.nan
    for mode in range(len(stats.shape)):
        if mode not in factors.free:
            normal, right = level_equations(factors.core, factors.rows(stats.tasks), mode, projected)
            sums = problem.once(_level_sums, mode)
            normal = (sums @ normal.reshape(len(normal), -1)).reshape(-1, *normal.shape[1:])
            normal += penalty * np.eye(normal.shape[1])
            factors = factors.with_matrix(mode, np.linalg.solve(normal, (sums @ right)[:, :, None])[:, :, 0])
    if factors.core is None:
        weights = factors.loadings(stats.tasks)
    else:
        factors, weights = _improve_core(stats, projected, factors, penalty)
    return factors, float(np.vdot(weights, 2 * projected.xy - projected.apply(weights)))


def _improve_core(
    stats: TaskStats, projected: GramBlock, factors: Factors, penalty: float
) -> tuple[Factors, Floats]:
    assert factors.core is not None
    products = row_products(factors.rows(stats.tasks), len(stats.tasks))
    start = factors.core.reshape(products.shape[1], -1)
    core = improve_shared(Quadratics.of_block(projected), products, start, penalty)
    return replace(factors, core=core.reshape(factors.core.shape)), products @ core


def level_equations(
    core: Floats | None, rows: Sequence[Floats], mode: int, projected: GramBlock
) -> tuple[Floats, Floats]:
    """Each task's share, (T, k, k) and (T, k), of the normal equations for its level's row in `mode`."""
    others, count = [*rows[:mode], *rows[mode + 1 :]], len(projected)
    if core is None:
        if not others:
            return projected.gram, projected.xy
        slopes = loadings(None, others, count)
        return projected.gram * slopes[:, :, None] * slopes[:, None, :], slopes * projected.xy
    axes = [axis for axis in range(len(rows)) if axis != mode]
    products = row_products(others, count)
    slopes = products @ core.transpose(*axes, mode, len(rows)).reshape(products.shape[1], -1)
    slopes = slopes.reshape(count, core.shape[mode], -1)
    return projected.project_each(slopes), np.einsum("tka,ta->tk", slopes, projected.xy)


def _level_sums(problem: Problem, mode: int) -> sparse.csc_array:
    """(levels, T): adds up the tasks of each level."""
    levels, size = problem.stats.tasks[:, mode].copy(), problem.stats.shape[mode]
    return sparse.csc_array((np.ones(len(levels)), levels, np.arange(len(levels) + 1)), (size, len(levels)))
