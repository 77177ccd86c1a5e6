"""Batches of tasks, each held in its smaller dimension: as its rows, or as XᵀX.

Both kinds offer the same products with the tasks' Gram matrices G_t = X_tᵀX_t. A block `is_compiled` if its
table is large enough to repay the loading of Numba.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import ModuleType

import numpy as np

from mlmtl_cli.core.arrays import Floats, Mask

Solve = Callable[[Floats], Floats]


def times(matrices: Floats, vectors: Floats) -> Floats:
    """(T, a, b) and (T, b) → (T, a)."""
    return (matrices @ vectors[:, :, None])[:, :, 0]


def transposed_times(matrices: Floats, vectors: Floats) -> Floats:
    """(T, a, b) and (T, a) → (T, b)."""
    return (vectors[:, None, :] @ matrices)[:, 0, :]


def _kernels() -> ModuleType:
    from mlmtl_cli.core import block_kernels

    return block_kernels


class ShiftedSystems:
    """Solves (S_t + shift·I) v_t = b_t for a batch of positive semi-definite S_t.

    A compiled batch is factorised for each shift. Any other is inverted for the first few shifts, and after
    that one eigendecomposition serves all.
    """

    INTERLEAVED = 80  # the largest size at which the compiled loops beat LAPACK
    INVERTED_SHIFTS = 6  # which cost about as much as the eigendecomposition

    def __init__(self, matrices: Floats, is_compiled: bool) -> None:
        self.matrices, self.is_compiled = matrices, is_compiled
        self.shifts_seen = 0

    @cached_property
    def eigen(self) -> tuple[Floats, Floats]:
        values, vectors = np.linalg.eigh(self.matrices)
        return np.maximum(values, 0.0), vectors

    @cached_property
    def _largest_trace(self) -> float:
        return float(np.einsum("tii->t", self.matrices).max())

    def _factorises(self, shift: float) -> bool:
        return self.is_compiled and shift > 1e-10 * self._largest_trace

    def interleaves(self, shift: float) -> bool:
        """Whether the compiled loops of `small_cholesky` serve this shift."""
        return self._factorises(shift) and self.matrices.shape[1] <= self.INTERLEAVED

    def solver(self, shift: float) -> Solve:
        self.shifts_seen += 1
        if self._factorises(shift):
            return self._cholesky_solver(shift)
        if self.shifts_seen <= self.INVERTED_SHIFTS and shift > 1e-6 * self._largest_trace:
            return partial(times, np.linalg.inv(self.matrices + shift * np.eye(self.matrices.shape[1])))
        values, vectors = self.eigen
        shifted = values + shift
        # Directions lost in rounding get no weight, which at shift 0 is the minimum-norm solution.
        gains = np.divide(1.0, shifted, out=np.zeros_like(values), where=shifted > 1e-14 * values[:, -1:])
        return lambda right: times(vectors, gains * transposed_times(vectors, right))

    def _cholesky_solver(self, shift: float) -> Solve:
        if self.interleaves(shift):
            from mlmtl_cli.core import small_cholesky

            return partial(small_cholesky.solve, small_cholesky.factorise(self.matrices, shift))
        from scipy.linalg import cho_factor
        from scipy.linalg.blas import dtrsv

        ridge = shift * np.eye(self.matrices.shape[1])
        uppers = [
            cho_factor((each + ridge).T, overwrite_a=True, check_finite=False)[0] for each in self.matrices
        ]
        return lambda right: np.array(
            [dtrsv(upper, dtrsv(upper, b, trans=1)) for upper, b in zip(uppers, right, strict=True)]
        )


@dataclass(frozen=True, eq=False)
class RowBlock:
    x: Floats  # (T, r, d), padded with zero rows, and scaled by the roots of the row weights
    y: Floats  # (T, r), likewise
    is_compiled: bool = False

    def __len__(self) -> int:
        return len(self.x)

    def systems(self) -> ShiftedSystems:
        return ShiftedSystems(
            _kernels().row_grams(self.x) if self.is_compiled else self.x @ self.x.mT, self.is_compiled
        )

    def select(self, keep: Mask) -> "RowBlock":
        return replace(self, x=self.x[keep], y=self.y[keep])

    def moment(self) -> Floats:
        return transposed_times(self.x, self.y)

    def apply(self, weights: Floats) -> Floats:
        if self.is_compiled:
            return _kernels().apply(self.x, np.ascontiguousarray(weights), False)
        return transposed_times(self.x, times(self.x, weights))

    def project(self, basis: Floats) -> Floats:
        if self.is_compiled:
            return _kernels().project(self.x, basis.T[None].copy(), False)
        projected = (self.x.reshape(-1, len(basis)) @ basis).reshape(*self.y.shape, -1)
        return projected.mT.copy() @ projected

    def grams(self) -> Floats:
        return self.x.mT @ self.x

    def total_gram(self) -> Floats:
        rows = self.x.reshape(self.y.size, -1)
        return rows.T @ rows

    def traces(self) -> Floats:
        return np.vecdot(*[self.x.reshape(len(self), -1)] * 2)

    def proximal(self, systems: ShiftedSystems, shift: float) -> Solve:
        if systems.interleaves(shift):
            from mlmtl_cli.core import small_cholesky

            return partial(
                small_cholesky.correct, small_cholesky.factorise(systems.matrices, shift), self.x, self.y
            )
        solve = systems.solver(shift)
        return lambda centre: centre + transposed_times(self.x, solve(self.y - times(self.x, centre)))


@dataclass(frozen=True, eq=False)
class GramBlock:
    gram: Floats  # (T, d, d) XᵀX
    xy: Floats  # (T, d) Xᵀy
    is_compiled: bool = False

    def __len__(self) -> int:
        return len(self.gram)

    def systems(self) -> ShiftedSystems:
        return ShiftedSystems(self.gram, self.is_compiled)

    def select(self, keep: Mask) -> "GramBlock":
        return replace(self, gram=self.gram[keep], xy=self.xy[keep])

    def moment(self) -> Floats:
        return self.xy

    def apply(self, weights: Floats) -> Floats:
        if self.is_compiled:
            return _kernels().apply(self.gram, np.ascontiguousarray(weights), True)
        return times(self.gram, weights)

    def project(self, basis: Floats) -> Floats:
        if self.is_compiled:
            return _kernels().project(self.gram, basis.T[None].copy(), True)
        half = (self.gram.reshape(-1, len(basis)) @ basis).reshape(len(self), *basis.shape)
        return np.ascontiguousarray(basis.T) @ half

    def project_each(self, bases: Floats) -> Floats:
        """(T, k, d) → (T, k, k): A_t G_t A_tᵀ."""
        if self.is_compiled:
            return _kernels().project(self.gram, bases, True)
        return bases @ self.gram @ bases.mT.copy()

    def grams(self) -> Floats:
        return self.gram

    def total_gram(self) -> Floats:
        return self.gram.sum(axis=0)

    def traces(self) -> Floats:
        return np.einsum("tii->t", self.gram)

    def proximal(self, systems: ShiftedSystems, shift: float) -> Solve:
        solve = systems.solver(shift)
        return lambda centre: solve(self.xy + shift * centre)


Block = RowBlock | GramBlock
