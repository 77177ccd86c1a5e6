"""Small dense decompositions, guarded against rounding and LAPACK's rare failures."""

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.errors import FitError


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
    return matrix @ matrix.T if len(matrix) <= matrix.shape[1] else matrix.T @ matrix


def singular_values(matrix: Floats) -> Floats:
    """Ascending. Through the smaller Gram matrix, so accurate to about 1e-8 of the largest."""
    return np.sqrt(np.maximum(np.linalg.eigvalsh(small_gram(matrix)), 0.0))


def shrink_singular_values(matrix: Floats, threshold: float) -> tuple[Floats, int]:
    """`matrix` with its singular values reduced by `threshold`, and the rank that is left."""
    squares, vectors = np.linalg.eigh(small_gram(matrix))
    dropped = int(np.searchsorted(squares, threshold**2, side="right"))
    vectors = vectors[:, dropped:]
    shrunk = vectors * (1 - threshold / np.sqrt(squares[dropped:]))
    wide, rank = len(matrix) <= matrix.shape[1], vectors.shape[1]
    if 2 * rank > len(vectors):
        return (shrunk @ vectors.T) @ matrix if wide else matrix @ (shrunk @ vectors.T), rank
    return shrunk @ (vectors.T @ matrix) if wide else (matrix @ vectors) @ shrunk.T, rank
