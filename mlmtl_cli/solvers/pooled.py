"""One ridge for all tasks, on dense features and sparse indicators, by preconditioned Newton steps."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from mlmtl_cli.core.arrays import Floats, Ints, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.predictors.pooled import Offsets, ViewOffsets
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop, WarmState, warm_state
from mlmtl_cli.solvers.reweighting import fit_reweighted

FACTOR_ALL = 300  # up to this many columns, the preconditioner is the whole Gram matrix
FACTOR_DENSE = 2000  # and up to this many dense columns, their block of it; the rest is diagonal
MIN_PENALTY = 1e-8  # indicators are collinear with the intercept
MAX_STEPS = 5000  # of conjugate gradients


def constant(data: Dataset, likelihood: Likelihood) -> Offsets:
    value = likelihood.best_constant(data.y, data.row_weights)
    none = np.empty(0)
    return Offsets(np.zeros(data.x.shape[1]), float(value), (none,) * len(data.shape), data.tasks[:0], none)


class PooledDesign:
    """The columns [1, dense features and views | sparse views, levels, tasks], scaled free of their units."""

    def __init__(self, data: Dataset, by_task: bool = False) -> None:
        self.data, weights = data, data.row_weights
        self.tasks = data.task_index[0] if by_task else data.tasks[:0]
        dense = {name: view for name, view in data.views.items() if isinstance(view, np.ndarray)}
        wide = {name: view for name, view in data.views.items() if name not in dense}
        self.view_names = [*dense, *wide]

        self.dense = np.column_stack([np.ones(len(data)), data.x, *dense.values()])
        self.centre = weights @ self.dense / weights.sum()
        scale = _dense_scale(self.dense, self.centre, weights)
        self.centre[0], scale[0] = 0.0, 1.0
        self.dense -= self.centre
        self.dense *= scale

        view_scales = [_sparse_scale(view) for view in wide.values()]
        blocks = [view * factor for view, factor in zip(wide.values(), view_scales, strict=True)]
        blocks += [_indicators(levels, size) for levels, size in zip(data.tasks.T, data.shape, strict=True)]
        blocks.append(_indicators(data.task_index[1], len(self.tasks)))
        self.sparse = sparse.hstack(blocks, format="csr")
        self.transposed = self.sparse.T
        self.squares = self.sparse.power(2).T

        view_widths = [data.views[name].shape[1] for name in self.view_names]
        self.widths = [1, data.x.shape[1], *view_widths, *data.shape, len(self.tasks)]
        factors = view_scales + [1.0] * (len(data.shape) + 1)
        self.scale = np.concatenate([scale, np.repeat(factors, [block.shape[1] for block in blocks])])

        if sum(self.widths) <= FACTOR_ALL:
            weighted = self.sparse.multiply(weights[:, None]).T.tocsr()
            cross = weighted @ self.dense
            corner = (weighted @ self.sparse).toarray()
            self.gram = np.block([[_gram(self.dense, weights), cross.T], [cross, corner]])
        else:
            self.gram = _gram(self.dense[:, : None if len(scale) <= FACTOR_DENSE else 1], weights)

    def penalties(self, features: float, levels: float, tasks: float) -> Floats:
        values = [features] * (1 + len(self.view_names)) + [levels] * len(self.data.shape) + [tasks]
        return np.repeat([0.0, *np.maximum(values, MIN_PENALTY)], self.widths)

    def scores(self, beta: Floats) -> Floats:
        split = self.dense.shape[1]
        return self.dense @ beta[:split] + self.sparse @ beta[split:]

    def correlate(self, values: Floats) -> Floats:
        return np.concatenate([values @ self.dense, self.transposed @ values])

    def newton_step(
        self, curvature: Floats, penalties: Floats, descent: Floats, atol: float
    ) -> tuple[Floats, bool]:
        """The step, and whether it is as exact as `atol` asks."""
        head, size = len(self.gram), len(descent)
        typical = curvature.sum() / self.data.row_weights.sum()
        block = typical * self.gram + np.diag(penalties[:head] + 1e-12 * typical * np.diag(self.gram))
        factor = linalg.cho_factor(block)
        diagonal = np.concatenate(
            [np.full(self.dense.shape[1], curvature.sum() / 4), self.squares @ curvature]
        )
        tail = (diagonal + penalties)[head:]

        def multiply(v: Floats) -> Floats:
            return self.correlate(curvature * self.scores(v)) + penalties * v

        def precondition(v: Floats) -> Floats:
            return np.concatenate([linalg.cho_solve(factor, v[:head], check_finite=False), v[head:] / tail])

        hessian, inverse = (LinearOperator((size, size), f, dtype=float) for f in (multiply, precondition))
        step, failure = cg(hessian, descent, M=inverse, rtol=0.0, atol=atol, maxiter=MAX_STEPS)
        return step, not failure

    def predictor(self, beta: Floats, offset: float) -> Offsets | ViewOffsets:
        raw = beta * self.scale
        intercept = offset + raw[0] - raw[: len(self.centre)] @ self.centre
        _, weights, *parts, task_offsets = np.split(raw, np.cumsum(self.widths)[:-1])
        views = len(self.view_names)
        base = Offsets(weights, float(intercept), tuple(parts[views:]), self.tasks, task_offsets)
        return ViewOffsets(base, dict(zip(self.view_names, parts[:views], strict=True))) if views else base


@dataclass(frozen=True, eq=False)
class _State(WarmState):
    design: PooledDesign
    beta: Floats


def fit_pooled(
    problem: Problem,
    likelihood: Likelihood,
    penalties: Mapping[str, float],
    *,
    use_features: bool = True,
    tol: float = 1e-9,
    warm: Fit | None = None,
) -> Fit:
    """Minimise Σ w·loss(y, f) + Σ penalty·coefficient², with a free intercept, until the gradient is `tol` of
    its first size.

    `penalties` has those of the "features" (views too) and "levels"; with "tasks", each task has an offset.
    """
    start = constant(problem.rows, likelihood)
    if (
        np.ptp(problem.rows.y) == 0
    ):  # nothing to explain, and the log-odds of one class would grow without end
        return Fit(start, Stop.EXACT)
    design, offset = problem.once(_design, use_features, "tasks" in penalties), start.intercept
    data = design.data
    ridge = design.penalties(penalties.get("features", 0), penalties["levels"], penalties.get("tasks", 0))
    pull = data.row_weights * likelihood.descent(data.y, np.full(len(data), offset)) / 2
    limit = max(tol * float(np.linalg.norm(design.correlate(pull))), 1e-13 * np.abs(pull).sum())

    def solve(targets: Floats, weights: Floats, last: Fit | None, share: float) -> tuple[Fit, Floats]:
        state = warm_state(last, _State)
        beta = state.beta if state and state.design is design else np.zeros(len(ridge))
        descent = design.correlate(weights * (targets - design.scores(beta))) - ridge * beta
        if not np.isfinite(size := float(np.linalg.norm(descent))):
            raise FitError("the ridge fit overflowed. Rescale the target or the features.")
        step, solved = design.newton_step(weights, ridge, descent, max(0.05 * size * (share > 0), limit / 2))
        beta, stop = beta + step, Stop.STATIONARY if solved else Stop.MAX_ITER
        state, term = _State(design, beta), float(ridge @ beta**2)
        return Fit(design.predictor(beta, offset), stop, 1, state=state, penalty_term=term), design.scores(
            beta
        )

    if likelihood.quadratic:
        fit = solve(data.y - offset, data.row_weights, warm, 0.0)[0]
    else:
        state = warm_state(warm, _State)
        warm = (
            replace(warm, predictor=design.predictor(state.beta, offset))
            if warm and state and state.design is design
            else None
        )
        fit = fit_reweighted(data, likelihood, solve, offset=offset, tol=100 * tol**2, warm=warm)
    if use_features:
        return fit
    return replace(fit, predictor=replace(fit.predictor, weights=start.weights))  # type: ignore[type-var]


def _design(problem: Problem, use_features: bool, by_task: bool) -> PooledDesign:
    return PooledDesign(problem.rows if use_features else _task_means(problem.rows), by_task)


def _task_means(data: Dataset) -> Dataset:
    """One weighted row for each task, without features: the same deviance, up to a constant."""
    tasks, task = data.task_index
    weights = sum_by(task, data.row_weights, len(tasks))
    used = np.flatnonzero(weights)
    means = np.bincount(task, data.row_weights * data.y)[used] / weights[used]
    return Dataset(np.empty((len(used), 0)), means, tasks[used], data.shape, weights[used])


def _dense_scale(columns: Floats, centre: Floats, weights: Floats) -> Floats:
    """1/range for a column of two values, since z-scores blow up rare indicators; else 1/(2 deviations)."""
    low, high = columns.min(axis=0), columns.max(axis=0)
    deviation = np.sqrt(weights @ (columns - centre) ** 2 / weights.sum())
    spread = np.where(((columns == low) | (columns == high)).all(axis=0), high - low, 2 * deviation)
    return 1 / np.where(spread > 1e-13 * np.abs(centre), spread, np.inf)


def _sparse_scale(view: Any) -> float:
    """What gives the rows that are present a mean squared length of one, as a one-hot view has."""
    energy = float(np.square(view.data, dtype=float).sum())
    return (np.count_nonzero(np.diff(view.indptr)) / energy) ** 0.5 if energy else 0.0


def _indicators(codes: Ints, size: int) -> Any:
    rows = np.flatnonzero((codes >= 0) & (codes < size))
    return sparse.csr_matrix((np.ones(len(rows)), (rows, codes[rows])), shape=(len(codes), size))


def _gram(columns: Floats, weights: Floats) -> Floats:
    scaled = columns * np.sqrt(weights)[:, None]
    return scaled.T @ scaled
