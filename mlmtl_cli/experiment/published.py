"""The two algorithms of Romera-Paredes et al. (2013) as they are published, to measure our solvers against.

Each yields its iterates without end. Weights are (levels…, features).
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.tensor import fold, mode_product, unfold


def by_task(data: Dataset) -> list[tuple[int, Floats, Floats]]:
    cells = np.ravel_multi_index(tuple(data.tasks.T), data.shape)
    order = np.argsort(cells, kind="stable")
    observed, starts = np.unique(cells[order], return_index=True)
    return list(
        zip(observed, np.split(data.x[order], starts[1:]), np.split(data.y[order], starts[1:]), strict=True)
    )


def squared_error(data: Dataset, weights: Floats) -> float:
    return data.stats.squared_error(weights[tuple(data.stats.tasks.T)])


def convex_objective(data: Dataset, weights: Floats, penalty: float) -> float:
    norms = [np.linalg.norm(unfold(weights, axis), "nuc") for axis in range(weights.ndim)]
    return squared_error(data, weights) + penalty * float(np.mean(norms))


def admm(data: Dataset, penalty: float, beta: float) -> Iterator[Floats]:
    """The paper's appendix: a loop over tasks, each inverted once, and a full SVD of every unfolding."""
    d = data.x.shape[1]
    shape, modes = (*data.shape, d), len(data.shape) + 1
    tasks = [
        (cell, np.linalg.inv(2 * x.T @ x + modes * beta * np.eye(d)), 2 * x.T @ y)
        for cell, x, y in by_task(data)
    ]
    copies, multipliers = np.zeros((modes, *shape)), np.zeros((modes, *shape))
    while True:
        pull = (multipliers + beta * copies).sum(axis=0).reshape(-1, d)
        rows = pull / (modes * beta)
        for cell, inverse, moment in tasks:
            rows[cell] = inverse @ (moment + pull[cell])
        weights = rows.reshape(shape)
        for axis in range(modes):
            left, values, right = np.linalg.svd(
                unfold(weights - multipliers[axis] / beta, axis), full_matrices=False
            )
            shrunk = (left * np.maximum(values - penalty / modes / beta, 0)) @ right
            copies[axis] = fold(shrunk, axis, shape)
            multipliers[axis] -= beta * (weights - copies[axis])
        yield weights


def tucker_objective(data: Dataset, parts: Sequence[Floats], penalty: float) -> float:
    return squared_error(data, _product(parts)) + penalty * sum(float(np.sum(part**2)) for part in parts)


def alternating_descent(
    data: Dataset, penalty: float, ranks: Sequence[int], steps: int, rng: np.random.Generator
) -> Iterator[list[Floats]]:
    """The paper's section 4: `steps` of gradient descent on the core, then on each factor in turn.

    The paper gives neither a start nor a step length. The start is small and random, and each step is exact.
    """
    d = data.x.shape[1]
    shape = (*data.shape, d)
    gram, moment = np.zeros((math.prod(data.shape), d, d)), np.zeros((math.prod(data.shape), d))
    for cell, x, y in by_task(data):
        gram[cell], moment[cell] = x.T @ x, x.T @ y

    def curved(weights: Floats) -> Floats:
        return (gram @ weights.reshape(-1, d, 1)).reshape(shape)

    parts = [0.3 * rng.standard_normal(size) for size in (tuple(ranks), *zip(shape, ranks, strict=True))]
    slope = curved(_product(parts)) - moment.reshape(shape)  # half the loss's gradient in the weights
    while True:
        for block in range(len(parts)):
            for _ in range(steps):
                gradient = _pulled_back(slope, parts, block) + penalty * parts[block]
                change = _product([*parts[:block], gradient, *parts[block + 1 :]])
                bend, size = curved(change), np.sum(gradient**2)
                length = size / (np.sum(change * bend) + penalty * size or 1.0)
                parts[block], slope = parts[block] - length * gradient, slope - length * bend
        yield list(parts)


def _product(parts: Sequence[Floats]) -> Floats:
    tensor, *factors = parts
    for mode, factor in enumerate(factors):
        tensor = mode_product(tensor, factor, mode)
    return tensor


def _pulled_back(slope: Floats, parts: Sequence[Floats], block: int) -> Floats:
    """The gradient in `parts[block]` of the inner product of `slope` with the product of `parts`."""
    core, *factors = parts
    for mode, factor in enumerate(factors):
        if mode != block - 1:
            slope = mode_product(slope, factor.T, mode)
    return unfold(slope, block - 1) @ unfold(core, block - 1).T if block else slope
