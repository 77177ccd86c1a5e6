"""Small generated problems, and objectives computed from raw rows with none of the product's code."""

import itertools

import cvxpy as cp
import numpy as np

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.validation.splits import Holdout, Plan


def all_tasks(shape):
    return np.array(list(itertools.product(*map(range, shape))))


def low_rank(rng, sizes, ranks):
    """A tensor of the given Tucker ranks, whose last-mode fibres have a mean squared norm of 1."""
    tensor = rng.normal(size=ranks)
    for axis, (size, rank) in enumerate(zip(sizes, ranks, strict=True)):
        factor = np.linalg.qr(rng.normal(size=(size, rank)))[0]
        tensor = np.moveaxis(np.tensordot(factor, tensor, (1, axis)), 0, axis)
    return tensor / np.sqrt((tensor**2).sum(axis=-1).mean())


def draw(rng, truth, counts, noise=0.1):
    """`counts` rows (one number, or one a task) from weights of shape (levels…, features), shuffled."""
    tasks = rng.permutation(np.repeat(all_tasks(truth.shape[:-1]), counts, axis=0))
    x = rng.normal(size=(len(tasks), truth.shape[-1]))
    y = (x * truth[tuple(tasks.T)]).sum(axis=1) + noise * rng.normal(size=len(x))
    return Dataset(x, y, tasks, truth.shape[:-1])


def ragged(sizes, seed=0, most=9):
    """Tasks of up to `most` rows, about a quarter of them empty."""
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, most + 1, size=np.prod(sizes[:-1]))
    counts[1::4] = 0
    return draw(rng, low_rank(rng, sizes, [2] * len(sizes)), counts)


def validated(train, valid):
    return Plan(train, lambda: [Holdout(train, valid)])


def mse(fit, data):
    return np.mean((fit.predictor.predict(data) - data.y) ** 2)


def whole_tensor(predictor, shape):
    return predictor.coefficients(all_tasks(shape))[0].reshape(*shape, -1)


def trace_norms(tensor):
    """Of each unfolding, the last axis (the features) first."""
    unfoldings = [
        np.moveaxis(tensor, axis, 0).reshape(tensor.shape[axis], -1) for axis in range(-1, tensor.ndim - 1)
    ]
    return np.array([np.linalg.norm(matrix, "nuc") for matrix in unfoldings])


def loss_value(data, scores, loss="squared", delta=None):
    residuals = np.abs(data.y - scores)
    if loss == "logistic":
        return data.row_weights @ np.log1p(np.exp(-data.y * scores))
    if loss == "huber":
        return data.row_weights @ np.where(residuals <= delta, residuals**2, 2 * delta * residuals - delta**2)
    return data.row_weights @ residuals**2


def convex_optimum(data, penalties, latent=False, ridge=0.0, loss="squared", delta=None):
    """CVXPY's least value of loss + Σ penalties[n]·(trace norm of unfolding n), feature mode first."""
    sizes = (*data.shape, data.x.shape[1])
    cells = np.arange(np.prod(sizes)).reshape(sizes)
    terms = [cp.Variable(cells.size) for _ in penalties] if latent else [cp.Variable(cells.size)] * len(sizes)
    weights = sum(terms) if latent else terms[0]
    scores = cp.sum(cp.multiply(data.x, weights[cells[tuple(data.tasks.T)]]), axis=1)
    if loss == "logistic":
        losses = cp.logistic(-cp.multiply(data.y, scores))
    else:
        losses = cp.huber(data.y - scores, delta) if loss == "huber" else cp.square(data.y - scores)
    objective = data.row_weights @ losses + ridge * cp.sum_squares(weights)
    for axis, (term, penalty) in enumerate(zip(terms, penalties, strict=True), start=-1):
        if penalty:
            objective += penalty * cp.normNuc(term[np.moveaxis(cells, axis, 0).reshape(sizes[axis], -1)])
    return cp.Problem(cp.Minimize(objective)).solve(cp.SCS, eps=1e-9)
