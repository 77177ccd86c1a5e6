"""Other ways to minimise the same objectives, written as a competent user of each tool would write them.

Each iterative peer shows its iterates to `watch`, which says when to stop.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import expit

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.tensor import unfold
from mlmtl_cli.experiment.published import admm, by_task


def squared_error(data: Dataset, weights: Floats) -> float:
    return float(np.sum((data.y - np.einsum("nd,nd->n", data.x, weights[tuple(data.tasks.T)])) ** 2))


def ridge_loop(data: Dataset, penalty: float) -> Floats:
    from sklearn.linear_model import Ridge

    weights = np.zeros((math.prod(data.shape), data.x.shape[1]))
    for cell, x, y in by_task(data):
        weights[cell] = Ridge(penalty, fit_intercept=False).fit(x, y).coef_
    return weights.reshape(*data.shape, -1)


def plain_admm(data: Dataset, penalty: float, beta: float, watch: Callable[[Floats], bool]) -> Floats:
    return next(filter(watch, admm(data, penalty, beta)))


def cvxpy_scs(data: Dataset, penalty: float) -> Floats:
    import cvxpy as cp

    shape = (*data.shape, data.x.shape[1])
    cells = np.arange(math.prod(shape)).reshape(shape)
    starts = np.arange(0, data.x.size + 1, shape[-1])
    design = sparse.csr_array(
        (data.x.ravel(), cells[tuple(data.tasks.T)].ravel(), starts), (len(data), cells.size)
    )
    weights = cp.Variable(cells.size)
    norms = sum(cp.normNuc(weights[unfold(cells, axis)]) for axis in range(len(shape)))
    cp.Problem(cp.Minimize(cp.sum_squares(design @ weights - data.y) + penalty / len(shape) * norms)).solve(
        cp.SCS
    )
    return weights.value.reshape(shape)


def tucker_lbfgs(
    data: Dataset,
    penalty: float,
    ranks: Sequence[int],
    watch: Callable[[float], bool],
    logistic: bool = False,
) -> float:
    """SciPy's L-BFGS on all factors at once, from a small random start. `ranks` lists the features last."""
    shapes = [tuple(ranks), *zip((*data.shape, data.x.shape[1]), ranks, strict=True)]
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    cells, task = np.unique(np.ravel_multi_index(tuple(data.tasks.T), data.shape), return_inverse=True)
    levels = np.unravel_index(cells, data.shape)

    def adder(codes: np.ndarray, size: int) -> sparse.csr_array:
        return sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))), (size, len(codes)))

    by_cell, by_level = adder(task, len(cells)), list(map(adder, levels, data.shape))

    def products(rows: Sequence[Floats]) -> Floats:
        result = np.ones((len(cells), 1))
        for row in rows:
            result = (result[:, :, None] * row[:, None, :]).reshape(len(cells), -1)
        return result

    def value_and_gradient(flat: Floats) -> tuple[float, Floats]:
        core, *factors, features = map(np.reshape, np.split(flat, ends[:-1]), shapes)
        rows = [factor[codes] for factor, codes in zip(factors, levels, strict=True)]
        design, projected = products(rows), data.x @ features
        loadings = (design @ core.reshape(-1, ranks[-1])).take(task, axis=0)
        scores = np.einsum("nk,nk->n", projected, loadings)
        if logistic:  # `residual` is half the loss's slope
            loss, residual = np.logaddexp(0, -data.y * scores).sum(), -data.y * expit(-data.y * scores) / 2
        else:
            residual = scores - data.y
            loss = residual @ residual
        pulls = by_cell @ (projected * residual[:, None])
        gradients = [design.T @ pulls]
        for mode, add in enumerate(by_level):
            others = products([*rows[:mode], *rows[mode + 1 :], pulls])
            gradients.append(add @ (others @ unfold(core, mode).T))
        gradients.append(data.x.T @ (loadings * residual[:, None]))
        gradient = np.concatenate([part.ravel() for part in gradients]) + penalty * flat
        return float(loss + penalty * flat @ flat), 2 * gradient

    def callback(intermediate_result) -> None:  # type: ignore[no-untyped-def]
        if watch(intermediate_result.fun):
            raise StopIteration

    start = 0.3 * np.random.default_rng(0).normal(size=ends[-1])
    options = {"maxiter": 10**6, "maxfun": 10**7, "ftol": 1e-13, "gtol": 1e-9}
    return minimize(
        value_and_gradient, start, jac=True, method="L-BFGS-B", callback=callback, options=options
    ).fun
