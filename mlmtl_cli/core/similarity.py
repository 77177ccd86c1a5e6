"""How alike levels are, as coordinates whose inner products give a kernel (Nyström's approximation)."""

from dataclasses import dataclass

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.stored import Stored

KEPT_VARIANCE = 0.995
MOST_COORDINATES = 400


def smooth_kernel(rows: Floats, landmarks: Floats) -> Floats:
    """Of vectors whose mean squared length is 1. It fades with distance, so an odd level gets the mean."""
    squares = np.square(rows).sum(axis=1)[:, None] + np.square(landmarks).sum(axis=1) - 2 * rows @ landmarks.T
    return np.exp(-squares.clip(0).astype(float) / 2)


@dataclass(frozen=True, eq=False)
class Coordinates(Stored):
    """From a level's similarities to some landmarks. They have mean 0 over those, and variance 1 together."""

    kind = "coordinates"

    means: Floats  # (m,) of each landmark's similarities
    transform: Floats  # (m, r), the broadest direction first

    @classmethod
    def learn(cls, kernel: Floats) -> "Coordinates":
        means = kernel.mean(axis=0)
        values, vectors = np.linalg.eigh(kernel - means - means[:, None] + means.mean())
        values, vectors = values[::-1].clip(0), vectors[:, ::-1]
        count = min(np.cumsum(values).searchsorted(KEPT_VARIANCE * values.sum()) + 1, MOST_COORDINATES)
        count = min(count, np.count_nonzero(values > 1e-6 * np.abs(kernel).max()))
        # The signs must not depend on the order of the levels.
        vectors = vectors[:, :count] * np.where((vectors[:, :count] ** 3).sum(axis=0) < 0, -1, 1)
        scales = np.sqrt(values[:count] * values.sum() / len(kernel))
        return cls(means, (vectors / scales).astype(np.float32))

    def of(self, similarities: Floats) -> Floats:
        return ((similarities - self.means) @ self.transform).astype(np.float32)
