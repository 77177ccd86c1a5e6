"""Transfer to new levels: their factor rows are learned, and everything else is held."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, sum_by
from mlmtl_cli.core.blocks import GramBlock, times
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.core.stats import reduce_rows
from mlmtl_cli.predictors.tensors import Tucker
from mlmtl_cli.solvers.result import Fit, Stop
from mlmtl_cli.solvers.reweighting import fit_reweighted
from mlmtl_cli.solvers.tensor.tucker import level_equations


def extend_tucker(model: Tucker, data: Dataset, penalty: float, likelihood: Likelihood) -> Tucker:
    """Minimise the loss plus penalty·|new rows − mean row|² over the levels `data` adds.

    Pulling towards the mean row, not zero, makes a level with little data behave like an unseen one.
    """
    known = [len(factor) - 1 for factor in model.levels]
    levels = [
        np.vstack([factor[:-1], np.tile(factor[-1], (size - old + 1, 1))])
        for factor, old, size in zip(model.levels, known, data.shape, strict=True)
    ]
    start = Fit(replace(model, levels=tuple(levels)), Stop.MAX_ITER)
    data = data.take(np.flatnonzero((data.tasks >= known).any(axis=1)))
    reduced = data.x @ model.features

    def sweep(targets: Floats, weights: Floats, last: Fit | None, tol: float) -> tuple[Fit, Floats]:
        stats = reduce_rows(reduced, targets, data.tasks, data.shape, weights)
        projected, distance = GramBlock(stats.grams(), stats.moment), 0.0
        levels = [factor.copy() for factor in _tucker(last or start).levels]
        for mode, (factor, old) in enumerate(zip(levels, known, strict=True)):
            rows = [matrix[codes] for matrix, codes in zip(levels, stats.tasks.T, strict=True)]
            normal, right = level_equations(model.core, rows, mode, projected)
            new = stats.tasks[:, mode] >= old
            owners, count = stats.tasks[new, mode] - old, len(factor) - 1 - old
            normal = sum_by(owners, normal[new], count) + penalty * np.eye(factor.shape[1])
            factor[old:-1] = times(
                np.linalg.inv(normal), sum_by(owners, right[new], count) + penalty * factor[-1]
            )
            distance += np.square(factor[old:-1] - factor[-1]).sum()
        moved = replace(model, levels=tuple(levels))
        return Fit(moved, Stop.MAX_ITER, penalty_term=penalty * distance), moved.predict(data) - model.offset

    if not len(data):
        return _tucker(start)
    return _tucker(fit_reweighted(data, likelihood, sweep, offset=model.offset, tol=1e-14, warm=start))


def _tucker(fit: Fit) -> Tucker:
    assert isinstance(fit.predictor, Tucker)
    return fit.predictor
