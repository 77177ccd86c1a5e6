"""Small multi-view problems."""

import numpy as np
from scipy import sparse

from mlmtl_cli.core.dataset import Dataset


def dense(view):
    return view.toarray() if sparse.issparse(view) else view


def side_by_side(data):
    return np.hstack([dense(data.views[name]) for name in sorted(data.views)])


def from_views(views, y, tasks, weights=None):
    tasks = tasks.reshape(len(y), -1)
    shape = tuple((tasks.max(axis=0) + 1).tolist())
    return Dataset(
        np.empty((len(y), 0)), y, tasks, shape, weights, views=dict(zip("abc", views, strict=False))
    )


def mixed_views(n=90, shape=(3,), logistic=False, seed=0):
    """Weighted rows of ids, word counts and numbers. Each view is missing from some rows."""
    rng = np.random.default_rng(seed)
    ids = np.eye(5)[rng.integers(5, size=n), :4]
    words = rng.poisson(0.5, size=(n, 3)).astype(float)
    numbers = rng.integers(-8, 9, size=(n, 2)) / 4 * (rng.random((n, 1)) < 0.8)  # exact in single precision
    tasks = rng.integers(shape, size=(n, len(shape)))
    y = (1 + ids @ rng.normal(size=4)) * (words[:, 0] - numbers[:, 0]) + tasks[:, 0] * numbers[:, 1]
    y += 0.3 * rng.normal(size=n)
    views = sparse.csr_array(ids), sparse.csr_array(words), numbers
    return from_views(views, np.sign(y) if logistic else y, tasks, rng.uniform(0.5, 1.5, n))


def three_way(n, seed=0, noise=0.3):
    """Ids in three views, and a target of variance 1 + noise² that is a sum of two products of all three."""
    rng = np.random.default_rng(seed)
    widths, task = (20, 15, 10), rng.integers(4, size=n)
    views = [sparse.eye_array(width, format="csr")[rng.integers(width, size=n)] for width in widths]
    parts = [view @ rng.normal(size=(view.shape[1], 2)) for view in views]
    signal = (np.prod(parts, axis=0) * rng.normal(1, 0.5, size=(4, 2))[task]).sum(axis=1)
    return from_views(views, signal / signal.std() + noise * rng.normal(size=n), task)


def weight_table(weights, tasks, width):
    """A predictor's TaskWeights as an array (tasks, width)."""
    table = np.zeros((tasks + 1) * width)
    table[slice(None) if weights.keys is None else weights.keys] = weights.values[:, 0]
    return table.reshape(-1, width)[:tasks]
