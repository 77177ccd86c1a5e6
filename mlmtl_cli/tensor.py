"""Unfoldings and mode products, in NumPy's row-major order."""

import numpy as np

from mlmtl_cli.arrays import Floats


def unfold(tensor: Floats, mode: int) -> Floats:
    """(p₀, …, p_N) → (p_mode, product of the other sizes)."""
    others = [axis for axis in range(tensor.ndim) if axis != mode]
    return tensor.transpose(mode, *others).reshape(tensor.shape[mode], -1)


def mode_product(tensor: Floats, matrix: Floats, mode: int) -> Floats:
    """Multiply each fibre along `mode` by `matrix` (q, p_mode)."""
    before, size, after = tensor.shape[:mode], tensor.shape[mode], tensor.shape[mode + 1 :]
    if not after:
        return (tensor.reshape(-1, size) @ matrix.T).reshape(*before, len(matrix))
    slabs = tensor.reshape(int(np.prod(before)), size, -1)
    return (matrix @ slabs).reshape(*before, len(matrix), *after)
