"""Generated tables on which one method or another should have the edge. Each call draws new weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.experiment.datasets.synthetic import tucker_weights

NOISE = 0.5  # a standard deviation; the signal's variance is about 1
FEATURES = 10
GRID = (12, 8)


def table(
    weights: Floats, rows: int, rng: np.random.Generator, draw_x: Callable[..., Any] | None = None
) -> pd.DataFrame:
    """`rows` rows of tasks drawn evenly. `weights` is (1 + features, levels…), the intercept first."""
    tasks = rng.integers(weights.shape[1:], size=(rows, weights.ndim - 1))
    x = (draw_x or rng.standard_normal)(size=(rows, len(weights) - 1))
    own = np.moveaxis(weights, 0, -1)[tuple(tasks.T)]
    y = own[:, 0] + (x * own[:, 1:]).sum(axis=1) + NOISE * rng.standard_normal(rows)
    levels = {f"mode{m}": [f"level{code}" for code in codes] for m, codes in enumerate(tasks.T)}
    return pd.DataFrame({**levels, **{f"x{n}": column for n, column in enumerate(x.T)}, "y": y})


def unrelated_tasks(rng: np.random.Generator) -> pd.DataFrame:
    return table(rng.standard_normal((1 + FEATURES, *GRID)) / math.sqrt(1 + FEATURES), 2400, rng)


def identical_tasks(rng: np.random.Generator) -> pd.DataFrame:
    shared = rng.standard_normal((1 + FEATURES, 1, 1)) / math.sqrt(1 + FEATURES)
    return table(np.broadcast_to(shared, (1 + FEATURES, *GRID)), 1200, rng)


def heavy_tailed_features(rng: np.random.Generator) -> pd.DataFrame:
    weights = tucker_weights((1 + FEATURES, *GRID), 3, rng, signal_variance=1.0)
    return table(weights, 2400, rng, lambda size: rng.standard_t(2, size) / 2)


def four_task_modes(rng: np.random.Generator) -> pd.DataFrame:
    return table(tucker_weights((1 + FEATURES, 5, 4, 4, 3), 2, rng, signal_variance=1.0), 2400, rng)


def mixed_effects(rng: np.random.Generator, shape: tuple[int, int], rows: int) -> pd.DataFrame:
    """Shared weights, a deviation for each level and for each task, and an interaction of rank 2."""
    parts = [(1, 1), (shape[0], 1), (1, shape[1]), shape]
    effects = sum(rng.standard_normal((1 + FEATURES, *part)) for part in parts) / math.sqrt(
        6 * (1 + FEATURES)
    )
    return table(effects + tucker_weights((1 + FEATURES, *shape), 2, rng, signal_variance=1 / 3), rows, rng)
