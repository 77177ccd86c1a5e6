"""Leading directions of a table of values by task, which show an interaction and start its fit."""

import numpy as np
from scipy import sparse

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows

POWER_STEPS = 15


def unfolding(tasks: Ints, values: Floats, mode: int, levels: int) -> sparse.csr_array:
    """`values` (T, d) with a row for each level of `mode`. Rows and columns with many entries are damped, or
    they would be the leading directions whatever they held."""
    d, others = values.shape[1], distinct_rows(np.delete(tasks, mode, axis=1))[1]
    for codes in tasks[:, mode], others:
        counts = np.bincount(codes)
        values = values / np.sqrt(counts + counts[counts > 0].mean())[codes, None]
    places = np.repeat(tasks[:, mode], d), (others[:, None] * d + np.arange(d)).ravel()
    return sparse.csr_array((values.ravel(), places), shape=(levels, (others.max() + 1) * d))


def leading(matrix: sparse.csr_array, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """The largest singular values and their left vectors, roughly, by the power method."""
    vectors, turned = matrix @ rng.standard_normal((matrix.shape[1], count + 2)), matrix.T
    for _ in range(POWER_STEPS):
        vectors = np.linalg.qr(matrix @ (turned @ vectors))[0]
    images = turned @ vectors
    squares, turn = np.linalg.eigh(images.T @ images)
    return np.sqrt(squares.clip(0))[::-1][:count], (vectors @ turn)[:, ::-1][:, :count]
