"""A few weighted rows in place of a task's many, for a model that is affine in each task's features.

Its squared error depends on the rows only through their total weight, mean and covariance. The corners of a
simplex can match all three.
"""

import numpy as np
from scipy.linalg import helmert

from mlmtl_cli.core.arrays import sum_by
from mlmtl_cli.core.dataset import Dataset, concatenate
from mlmtl_cli.core.stats import reduce_rows
from mlmtl_cli.predictors.views import varying_columns


def condensed(data: Dataset) -> Dataset:
    """Rows without views, and of positive weight, on which every such model has the same squared error."""
    columns, task = varying_columns(data), data.task_index[1]
    corners = len(columns) + 2
    is_large = np.bincount(task) > 2 * corners
    if not is_large.any():
        return data
    rows = Dataset(data.x, data.y, data.tasks, data.shape, data.row_weights)
    large, small = rows.take(is_large[task]), rows.take(~is_large[task])
    (tasks, task), weights = large.task_index, large.row_weights
    values, totals = np.column_stack([large.x[:, columns], large.y]), np.bincount(task, weights)
    means = sum_by(task, values * weights[:, None], len(tasks)) / totals[:, None]
    stats = reduce_rows(values - means[task], large.y, task[:, None], (len(tasks),), weights / totals[task])
    covariances = stats.grams()[np.argsort(stats.tasks[:, 0])]

    # The root is taken of the correlations, so that the columns' units do not matter.
    deviations = np.sqrt(np.einsum("tii->ti", covariances))[:, None, :]
    sizes, axes = np.linalg.eigh(covariances / np.maximum(deviations * deviations.mT, 1e-300))
    roots = (axes * np.sqrt(np.maximum(sizes, 0.0))[:, None, :]) @ axes.mT * deviations
    points = (means[:, None, :] + np.sqrt(corners) * helmert(corners).T @ roots).reshape(-1, corners - 1)
    x = np.tile(data.x[0], (len(points), 1))
    x[:, columns] = points[:, :-1]
    few = Dataset(x, points[:, -1], tasks.repeat(corners, 0), data.shape, totals.repeat(corners) / corners)
    return concatenate([few, small])
