"""The generator of Romera-Paredes et al. (2013): linear tasks whose weights form a low-rank tensor."""

import math
from collections.abc import Sequence

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.tensor import mode_product


def tucker_weights(
    dims: Sequence[int],
    ranks: int | Sequence[int],
    rng: np.random.Generator,
    signal_variance: float | None = 0.4,
) -> Floats:
    """Weights of shape `dims` (features first) from a standard normal core and factors.

    They are rescaled so that x·w has `signal_variance` over all tasks; None leaves them as drawn.
    """
    weights: Floats = rng.standard_normal(tuple(np.minimum(ranks, dims)))
    for mode, size in enumerate(dims):
        weights = mode_product(weights, rng.standard_normal((size, weights.shape[mode])), mode)
    if signal_variance is None:
        return weights
    return weights * math.sqrt(signal_variance / (dims[0] * np.mean(weights**2)))


def draw_rows(weights: Floats, rows: int | Ints, rng: np.random.Generator, noise: float = 0.1) -> Dataset:
    """Standard normal features, and targets with noise of standard deviation `noise`.

    `rows` is the count for every task, or a count for each in row-major order.
    """
    task = np.repeat(np.arange(weights[0].size), np.ravel(rows))
    x = rng.standard_normal((len(task), len(weights)))
    return _labelled(weights, task, x, noise * rng.standard_normal(len(task)))


def draw_nested_rows(weights: Floats, rows: Ints, rng: np.random.Generator, noise: float) -> Dataset:
    """As `draw_rows`, but a task's first rows are the same however many it, or any other task, gets."""
    drawn = rng.standard_normal((rows.max(), len(rows), len(weights) + 1))
    task, row = np.nonzero(np.arange(rows.max()) < rows[:, None])
    return _labelled(weights, task, drawn[row, task, :-1], noise * drawn[row, task, -1])


def _labelled(weights: Floats, task: Ints, x: Floats, noise: Floats) -> Dataset:
    n_features, *shape = weights.shape
    signal = np.einsum("nd,nd->n", x, weights.reshape(n_features, -1).T.take(task, axis=0))
    return Dataset(x, signal + noise, np.column_stack(np.unravel_index(task, shape)), tuple(shape))


def generate(
    dims: Sequence[int] = (10, 10, 10),
    ranks: int | Sequence[int] = 3,
    rows: int | Ints = 20,
    *,
    noise: float = 0.1,
    signal_variance: float | None = 0.4,
    seed: int = 0,
) -> tuple[Dataset, Floats]:
    """Rows, and the true weights behind them."""
    rng = np.random.default_rng(seed)
    weights = tucker_weights(dims, ranks, rng, signal_variance)
    return draw_rows(weights, rows, rng, noise), weights
