"""Blend weights from held-out scores: non-negative, summing to one, and no bolder than the evidence."""

from itertools import product

import numpy as np

from mlmtl_cli.arrays import Floats, Ints
from mlmtl_cli.dataset import Dataset
from mlmtl_cli.losses import validation_errors
from mlmtl_cli.solvers.hierarchical import working_rows

SMALLEST_SHARE = 0.03  # a member with less is not worth fitting


def stack(rows: Dataset, scores: Floats, units: Ints, loss: str, prior: Floats) -> Floats:
    """Weights for the columns of `scores`. They leave `prior` as far as the gain is consistent over `units`."""
    count = int(units.max(initial=0)) + 1
    if count < 2:
        return prior
    best = prior
    for _ in range(1 if loss == "squared" else 4):
        working = working_rows(rows, scores @ best, loss)
        errors = (scores - working.y[:, None]) * np.sqrt(working.row_weights)[:, None]
        best = minimise_on_simplex(errors.T @ errors)
    gains = validation_errors(loss, rows.y, scores @ prior) - validation_errors(loss, rows.y, scores @ best)
    gain = np.average(gains, weights=rows.row_weights)
    if gain <= 0:
        return prior
    deviations = np.bincount(units, rows.row_weights * (gains - gain)) / rows.row_weights.sum()
    # The second factor allows for a variance that was itself estimated from few units.
    variance = deviations @ deviations * count / (count - 1) * (1 + 8 / (count - 1))
    weights = prior + gain**2 / (gain**2 + variance) * (best - prior)
    weights[weights < SMALLEST_SHARE] = 0.0
    return weights / weights.sum()


def minimise_on_simplex(gram: Floats) -> Floats:
    """argmin wᵀ·gram·w over w ≥ 0 with Σw = 1, for a few columns, by solving on every support."""
    size = len(gram)
    supports = np.array(list(product((False, True), repeat=size))[1:])
    gram = gram + np.diag(1e-7 * np.diag(gram) + 1e-100)  # equal columns share their weight
    systems = np.where(supports[:, :, None] & supports[:, None, :], gram, np.eye(size))
    solutions = np.linalg.solve(systems, supports[:, :, None].astype(float))[:, :, 0]
    totals = solutions.sum(axis=1)  # the reciprocal of each support's minimum
    best = np.argmax(np.where((solutions >= 0).all(axis=1), totals, 0.0))
    return solutions[best] / totals[best]
