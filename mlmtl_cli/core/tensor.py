"""Unfoldings and mode products, in NumPy's row-major order."""

import math
from collections.abc import Sequence

import numpy as np

from mlmtl_cli.core.arrays import Floats


def unfold(tensor: Floats, mode: int) -> Floats:
    """(p₀, …, p_N) → (p_mode, product of the other sizes)."""
    others = [axis for axis in range(tensor.ndim) if axis != mode]
    return tensor.transpose(mode, *others).reshape(tensor.shape[mode], -1)


def mode_product(tensor: Floats, matrix: Floats, mode: int, out: Floats | None = None) -> Floats:
    """Multiply each fibre along `mode` by `matrix` (q, p_mode). `out` must be contiguous."""
    before, size, after = tensor.shape[:mode], tensor.shape[mode], tensor.shape[mode + 1 :]
    if out is None:
        out = np.empty((*before, len(matrix), *after), np.result_type(tensor, matrix))
    if after:
        slabs = math.prod(before)
        np.matmul(matrix, tensor.reshape(slabs, size, -1), out=out.reshape(slabs, len(matrix), -1))
    else:
        np.matmul(tensor.reshape(-1, size), matrix.T, out=out.reshape(-1, len(matrix)))
    return out


def fold(matrix: Floats, mode: int, shape: tuple[int, ...]) -> Floats:
    """The inverse of `unfold`."""
    axes = [*range(1, mode + 1), 0, *range(mode + 1, len(shape))]
    return matrix.reshape(len(matrix), *shape[:mode], *shape[mode + 1 :]).transpose(axes)


def higher_order_svd(tensor: Floats, ranks: Sequence[int] | None = None) -> tuple[Floats, list[Floats]]:
    """A core, and for each mode the leading singular vectors of its unfolding: all of them, or `ranks`."""
    matrices = [
        np.linalg.svd(unfold(tensor, mode), full_matrices=False)[0][:, : ranks[mode] if ranks else None]
        for mode in range(tensor.ndim)
    ]
    for mode, matrix in enumerate(matrices):
        tensor = mode_product(tensor, matrix.T, mode)
    return tensor, matrices


def row_products(rows: Sequence[Floats], count: int) -> Floats:
    """The Kronecker product of each of `count` rows: (count, k₁), (count, k₂), … → (count, k₁·k₂·…)."""
    product = rows[0] if rows else np.ones((count, 1))
    for matrix in rows[1:]:
        product = np.einsum("ti,tj->tij", product, matrix).reshape(count, product.shape[1] * matrix.shape[1])
    return product
