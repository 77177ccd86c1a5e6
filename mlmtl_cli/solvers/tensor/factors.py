"""A factorised weight tensor while it is being fitted, and the changes that leave the tensor as it is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.tensor import fold, higher_order_svd, unfold
from mlmtl_cli.predictors.tensors import loadings
from mlmtl_cli.solvers.tensor.linalg import svd

NEGLIGIBLE = 1e-7  # a component this small beside the largest is dropped


@dataclass(frozen=True, eq=False)
class Factors:
    core: Floats | None  # (k₁, …, k_M, k₀); None is the identity
    matrices: tuple[Floats, ...]  # (p_m, k_m) for each task mode, then (d, k₀)
    free: frozenset[int] = frozenset()  # axes whose matrix is held at the identity, unpenalised

    @classmethod
    def of_tensor(cls, tensor: Floats, ranks: Sequence[int]) -> "Factors":
        core, matrices = higher_order_svd(tensor, ranks)
        return cls(core, tuple(matrices)).balanced()

    @property
    def ranks(self) -> tuple[int, ...]:
        return tuple(matrix.shape[1] for matrix in self.matrices)

    @property
    def learned(self) -> list[int]:
        return [axis for axis in range(len(self.matrices)) if axis not in self.free]

    def with_matrix(self, axis: int, matrix: Floats) -> "Factors":
        return Factors(self.core, (*self.matrices[:axis], matrix, *self.matrices[axis + 1 :]), self.free)

    def rows(self, tasks: Ints) -> list[Floats]:
        """For each task mode, the (T, k_m) rows of `tasks`."""
        return [matrix.take(levels, axis=0) for matrix, levels in zip(self.matrices, tasks.T, strict=False)]

    def loadings(self, tasks: Ints) -> Floats:
        """(T, k₀): each task's weights in the basis of the feature factor."""
        return loadings(self.core, self.rows(tasks), len(tasks))

    def squared_norm(self) -> float:
        parts = [self.matrices[axis] for axis in self.learned] + ([] if self.core is None else [self.core])
        return float(sum(np.vdot(part, part) for part in parts))

    def truncated(self, ranks: tuple[int, ...]) -> "Factors":
        core = None if self.core is None else self.core[tuple(map(slice, ranks))]
        matrices = tuple(matrix[:, :rank] for matrix, rank in zip(self.matrices, ranks, strict=True))
        return Factors(core, matrices, self.free)

    def balanced(self) -> "Factors":
        """The same tensor with a smaller squared norm, its components sorted and dead ones dropped."""
        if self.core is not None:
            return self._balanced_with_core(self.core)
        if len(self.matrices) == 2:
            basis, triangle = np.linalg.qr(self.matrices[1])
            right, left = _split(basis, triangle @ self.matrices[0].T)
            return replace(self, matrices=(left.T, right))
        norms = np.array([np.linalg.norm(matrix, axis=0) for matrix in self.matrices])
        sizes = norms.prod(axis=0)
        kept = np.argsort(-sizes)[: max(1, np.count_nonzero(sizes > NEGLIGIBLE * sizes.max()))]
        scales = sizes ** (1 / len(norms)) / np.maximum(norms, 1e-300)
        return replace(
            self, matrices=tuple((m * s)[:, kept] for m, s in zip(self.matrices, scales, strict=True))
        )

    def _balanced_with_core(self, core: Floats) -> "Factors":
        matrices = list(self.matrices)
        # Equal norms first: the passes below move scale only between one factor and the core.
        norms = np.sqrt([np.vdot(part, part) for part in (core, *(matrices[axis] for axis in self.learned))])
        scales = np.exp(np.log(norms).mean()) / norms if norms.all() else np.zeros_like(norms)
        core = core * scales[0]
        for axis, scale in zip(self.learned, scales[1:], strict=True):
            basis, triangle = np.linalg.qr(matrices[axis])
            matrices[axis], rest = _split(basis, (scale * triangle) @ unfold(core, axis))
            core = fold(rest, axis, core.shape)
        return Factors(np.ascontiguousarray(core), tuple(matrices), self.free)


def _split(basis: Floats, coordinates: Floats) -> tuple[Floats, Floats]:
    """The two matrices of least total squared norm whose product is `basis @ coordinates`."""
    left, values, right = svd(coordinates)
    rank = max(1, np.count_nonzero(values > NEGLIGIBLE * values[0]))
    roots = np.sqrt(values[:rank])
    return basis @ (left[:, :rank] * roots), roots[:, None] * right[:rank]
