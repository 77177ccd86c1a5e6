"""Generated workloads of unlike shapes. All have Tucker rank 3, signal variance 0.4 and noise 0.1."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.experiment.datasets.synthetic import draw_rows, tucker_weights


@dataclass(frozen=True)
class Shape:
    dims: tuple[int, ...]  # features first
    rows: int | Callable[[int, np.random.Generator], Ints]  # for every task, or drawn for a number of tasks
    collinear: bool = False
    two_classes: bool = False

    def draw(self, seed: int = 0, samples: int = 1) -> list[Dataset]:
        """Independent samples of the same tasks, their rows shuffled."""
        rng = np.random.default_rng(seed)
        weights = tucker_weights(self.dims, 3, rng)
        rows = self.rows(math.prod(self.dims[1:]), rng) if callable(self.rows) else self.rows
        mixing = _mixing(self.dims[0], rng) if self.collinear else None
        drawn = []
        for _ in range(samples):
            data = draw_rows(weights, rows, rng)
            if mixing is not None:
                x = data.x @ mixing
                change = np.einsum("nd,dn->n", x - data.x, weights[:, *data.tasks.T])
                data = replace(data, x=x, y=data.y + change)
            if self.two_classes:
                data = replace(data, y=np.sign(4 * data.y + rng.logistic(size=len(data))))
            drawn.append(data.take(rng.permutation(len(data))))
        return drawn


def _mixing(size: int, rng: np.random.Generator) -> Floats:
    """Gives the features a covariance whose k-th eigenvalue falls as 1/k², at unit mean variance."""
    scales = 1 / np.arange(1, size + 1)
    return (scales * math.sqrt(size / np.sum(scales**2)))[:, None] * np.linalg.qr(
        rng.normal(size=(size, size))
    )[0]


SHAPES = {
    "100,000 tasks of 3 rows": Shape((10, 500, 200), 3),
    "25 tasks, 500 collinear features": Shape((500, 5, 5), 800, collinear=True),
    "four modes": Shape((24, 30, 15, 8), 25),
    "five modes": Shape((12, 12, 10, 8, 6), 15),
    "one huge task among tiny ones": Shape(
        (20, 60, 50), lambda tasks, _: np.r_[300_000, np.full(tasks - 1, 4)]
    ),
    "95% empty tasks": Shape((15, 150, 120), lambda tasks, rng: 60 * (rng.random(tasks) < 0.05)),
    "1,000 tasks of 200 rows": Shape((30, 40, 25), 200),
}
LOGISTIC = Shape((20, 40, 25), 100, two_classes=True)


def as_frame(data: Dataset) -> tuple[pd.DataFrame, list[str]]:
    """The rows without their target, and the names of the task columns."""
    frame = pd.DataFrame(data.x, columns=[f"x{index:03}" for index in range(data.x.shape[1])])
    modes = [f"mode{index}" for index in range(len(data.shape))]
    return frame.assign(**dict(zip(modes, data.tasks.T, strict=True))), modes
