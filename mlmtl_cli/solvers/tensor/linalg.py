"""Small dense decompositions, guarded against rounding and LAPACK's rare failures."""

from collections.abc import Callable

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.core.tensor import fold, mode_product, unfold


def svd(matrix: Floats) -> tuple[Floats, Floats, Floats]:
    """The thin SVD."""
    try:
        return np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:
        import scipy.linalg

    try:
        return scipy.linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
    except (np.linalg.LinAlgError, ValueError) as error:
        raise FitError("an SVD did not converge. Check the data for extreme values.") from error


def small_gram(matrix: Floats) -> Floats:
    gram = matrix @ matrix.T if len(matrix) <= matrix.shape[1] else matrix.T @ matrix
    return gram.astype(float, copy=False)


def singular_values(tensor: Floats, axis: int) -> Floats:
    """An unfolding's, ascending. Through the smaller Gram matrix, so good to about 1e-8 of the largest."""
    return np.sqrt(np.maximum(np.linalg.eigvalsh(small_gram(unfolding(tensor, axis))), 0.0))


def unfolding(tensor: Floats, axis: int) -> Floats:
    """As `unfold`, but that of the last axis is a transposed view, which saves a copy."""
    return tensor.reshape(-1, tensor.shape[-1]).T if axis == tensor.ndim - 1 else unfold(tensor, axis)


def scale_singular_values(tensor: Floats, axis: int, gains: Callable[[Floats], Floats], out: Floats) -> int:
    """Write `tensor` to `out` with an unfolding's singular values, ascending, multiplied by their `gains`.

    Zero gains come first. Returns the number of the others.
    """
    matrix = unfolding(tensor, axis)
    squares, vectors = np.linalg.eigh(small_gram(matrix))
    factors = gains(np.sqrt(np.maximum(squares, 0.0)))
    rank = int(np.count_nonzero(factors))
    vectors = vectors[:, len(factors) - rank :].astype(tensor.dtype, copy=False)
    scaled = vectors * factors[len(factors) - rank :].astype(tensor.dtype, copy=False)
    if len(matrix) > matrix.shape[1]:
        out[...] = fold(np.linalg.multi_dot([matrix, vectors, scaled.T]), axis, tensor.shape)
    elif 2 * rank > len(vectors):
        mode_product(tensor, scaled @ vectors.T, axis, out)
    elif rank:
        mode_product(mode_product(tensor, vectors.T, axis), scaled, axis, out)
    else:
        out[...] = 0.0
    return rank


def shrink_singular_values(tensor: Floats, axis: int, threshold: float, out: Floats) -> int:
    """Write `tensor` to `out` with an unfolding's singular values less `threshold`; return the rank left."""
    return scale_singular_values(
        tensor, axis, lambda values: 1 - threshold / np.maximum(values, threshold), out
    )
