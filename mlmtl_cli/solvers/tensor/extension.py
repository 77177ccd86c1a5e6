"""Transfer to new levels: their factor rows are learned, and everything else is held."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import sum_by
from mlmtl_cli.core.blocks import GramBlock, times
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.core.stats import reduce_rows
from mlmtl_cli.predictors.tensors import Tucker
from mlmtl_cli.solvers.tensor.tucker import level_equations

MAX_ROUNDS = 200


def extend_tucker(model: Tucker, data: Dataset, penalty: float, loss: Likelihood) -> Tucker:
    """Minimise the loss plus penalty·|new rows − mean row|² over the levels `data` adds.

    Pulling towards the mean row, not zero, makes a level with little data behave like an unseen one.
    """
    known = [len(factor) - 1 for factor in model.levels]
    levels = [
        np.vstack([factor[:-1], np.tile(factor[-1], (size - old + 1, 1))])
        for factor, old, size in zip(model.levels, known, data.shape, strict=True)
    ]
    model = replace(model, levels=tuple(levels))
    data = data.take(np.flatnonzero((data.tasks >= known).any(axis=1)))
    reduced, scores = data.x @ model.features, model.predict(data)
    for _ in range(MAX_ROUNDS if len(data) else 0):
        target, weights = data.y, data.row_weights
        if not loss.quadratic:
            curvature = loss.bound(data.y, scores)
            target, weights = scores + loss.descent(data.y, scores) / curvature, weights * curvature / 2
        stats = reduce_rows(reduced, target - model.offset, data.tasks, data.shape, weights)
        projected = GramBlock(stats.grams(), stats.moment)
        for mode, (factor, old) in enumerate(zip(levels, known, strict=True)):
            rows = [matrix[codes] for matrix, codes in zip(levels, stats.tasks.T, strict=True)]
            normal, right = level_equations(model.core, rows, mode, projected)
            new = stats.tasks[:, mode] >= old
            owners, count = stats.tasks[new, mode] - old, len(factor) - 1 - old
            normal = sum_by(owners, normal[new], count) + penalty * np.eye(factor.shape[1])
            factor[old:-1] = times(
                np.linalg.inv(normal), sum_by(owners, right[new], count) + penalty * factor[-1]
            )
        previous, scores = scores, model.predict(data)
        if np.linalg.norm(scores - previous) <= 1e-8 * np.linalg.norm(scores):
            break
    return model
