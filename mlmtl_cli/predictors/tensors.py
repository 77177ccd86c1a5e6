"""Weight tensors, whole or in factors. The task modes come first and the features last.

Each task mode ends in one extra slice, the mean of its observed levels, which the code UNSEEN (-1) selects.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.tensor import row_products, unfold
from mlmtl_cli.predictors.base import LinearPredictor

PIECE_CELLS = 2**22  # bounds the temporary products of factor rows


def _has_rows(levels: Ints, size: int) -> Floats:
    return np.minimum(np.bincount(levels, minlength=size), 1.0)


def with_mean_level(array: Floats, levels: Ints, axis: int = 0) -> Floats:
    """`array` with the mean of its slices `levels` (repeats count once) appended along `axis`."""
    shares = _has_rows(levels, array.shape[axis])
    mean = array.swapaxes(axis, -1) @ (shares / shares.sum())
    return np.concatenate([array, mean[..., None].swapaxes(axis, -1)], axis=axis)


def _filled(array: Floats, levels: Ints, axis: int = 0) -> Floats:
    size = array.shape[axis]
    return array.take(np.where(_has_rows(levels, size), np.arange(size), -1), axis=axis)


def loadings(core: Floats | None, rows: Sequence[Floats], count: int) -> Floats:
    """(count, k₀): the core contracted with one factor row for each task mode. No core means the identity."""
    if core is None:
        return rows[0] if len(rows) == 1 else np.prod(rows, axis=0)
    matrix = core.reshape(-1, core.shape[-1])
    step = max(PIECE_CELLS // len(matrix), 1)
    if count <= step:
        return row_products(rows, count) @ matrix
    pieces = [[row[start : start + step] for row in rows] for start in range(0, count, step)]
    return np.concatenate([loadings(core, piece, len(piece[0])) for piece in pieces])


@dataclass(frozen=True, eq=False)
class DenseTensor(LinearPredictor):
    kind = "dense_tensor"

    weights: Floats  # (p₁ + 1, …, p_M + 1, d)
    ranks: tuple[int, ...] = ()  # feature mode first
    offset: float = 0.0

    @classmethod
    def of(cls, weights: Floats, observed: Ints, ranks: tuple[int, ...]) -> "DenseTensor":
        for axis, levels in enumerate(observed.T):
            weights = with_mean_level(weights, levels, axis)
        return cls(weights, ranks)

    def filled(self, observed: Ints) -> "DenseTensor":
        """Levels without rows are predicted as unseen ones are, instead of as zero."""
        weights = self.weights
        for axis, levels in enumerate(observed.T):
            weights = _filled(weights, levels, axis)
        return replace(self, weights=weights)

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        return self.weights[tuple(tasks.T)], np.full(len(tasks), self.offset)

    def level_factors(self) -> list[Floats]:
        modes = self.weights.ndim - 1
        return [unfold(self.weights[(slice(-1),) * modes], mode) for mode in range(modes)]

    def describe(self) -> dict[str, Any]:
        return {"ranks": list(self.ranks)}


@dataclass(frozen=True, eq=False)
class Tucker(LinearPredictor):
    kind = "tucker"

    core: Floats | None  # (k₁, …, k_M, k₀); None is the identity, which makes this a CP tensor
    levels: tuple[Floats, ...]  # (p_m + 1, k_m)
    features: Floats  # (d, k₀)
    offset: float = 0.0

    def filled(self, observed: Ints) -> "Tucker":
        """Levels without rows are predicted as unseen ones are, instead of as zero."""
        return replace(self, levels=tuple(map(_filled, self.levels, observed.T)))

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        rows = [factor[codes] for factor, codes in zip(self.levels, tasks.T, strict=True)]
        return loadings(self.core, rows, len(tasks)) @ self.features.T, np.full(len(tasks), self.offset)

    def level_factors(self) -> list[Floats]:
        # Scaled so that distances are about those between the levels' weights, whatever the gauge.
        factors = [factor[:-1] for factor in self.levels]
        norms = [np.linalg.norm(factor, axis=0) for factor in (*factors, self.features)]
        if self.core is None:
            sizes = [np.prod(norms, axis=0)] * len(factors)
        else:
            scaled = self.core * row_products([norm[None] for norm in norms], 1).reshape(self.core.shape)
            sizes = [np.linalg.norm(unfold(scaled, mode), axis=1) for mode in range(len(factors))]
        return [
            f * size / np.maximum(norm, 1e-300) for f, size, norm in zip(factors, sizes, norms, strict=False)
        ]

    def describe(self) -> dict[str, Any]:
        factors = (self.features,) if self.core is None else (self.features, *self.levels)
        return {"ranks": [factor.shape[1] if self.features.any() else 0 for factor in factors]}
