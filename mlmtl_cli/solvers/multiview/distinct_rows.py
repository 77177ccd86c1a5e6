"""Views reduced to their distinct rows. A user or an image that recurs is then multiplied out only once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.predictors.views import is_dense, pieces


@dataclass(frozen=True, eq=False)
class DistinctRows:
    example: Ints  # (m,) a row of the view for each distinct row
    index: Ints  # (n,) each row's position among them


def number_rows(view: Any) -> DistinctRows:
    """Tell rows apart by two random projections, whose order does not depend on that of the rows."""
    probes = np.random.default_rng(0).normal(size=(2, view.shape[1]))
    if is_dense(view):  # BLAS may round equal rows differently
        keys = np.einsum("ni,ki->nk", view, probes, order="C")
    else:
        keys = np.concatenate([view[piece] @ probes.T.copy() for piece in _large_pieces(view)])
    if not np.isfinite(keys).all():
        raise FitError("a view holds a value that is not finite")
    _, example, index = np.unique(keys.view(complex).ravel(), return_index=True, return_inverse=True)
    return DistinctRows(example, index)


def _large_pieces(view: Any) -> list[slice]:
    """Pieces of a few million entries, which bound the copy that SciPy makes to widen single precision."""
    return pieces(view.shape[0], view.nnz // (16 * view.shape[0]))


def split_by_task(rows: DistinctRows, task: Ints) -> tuple[DistinctRows, Ints]:
    """The distinct pairs of a task and a row, in order of task, and the task of each."""
    _, example, index = np.unique(
        task * len(rows.example) + rows.index, return_index=True, return_inverse=True
    )
    return DistinctRows(example, index), task[example]


def one_hot(codes: Ints, size: int) -> Any:
    return sparse.csr_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), shape=(len(codes), size))
