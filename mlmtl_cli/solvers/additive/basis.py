"""The standardised features in which hierarchical models are fitted, free of units and column order."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, scramble
from mlmtl_cli.core.blocks import Block, GramBlock, RowBlock
from mlmtl_cli.core.dataset import Dataset, Sample
from mlmtl_cli.core.stats import TaskStats
from mlmtl_cli.predictors.hierarchical import Basis
from mlmtl_cli.solvers.additive.task_rows import TaskRows, task_rows


def choose_basis(data: Sample, standardised: bool, scale_target: bool) -> Basis:
    """`standardised` rows end in a constant column, and are only reordered."""
    if standardised:
        stats = data.stats
        d = stats.n_features
        columns = np.append(_order(stats.moment[:, :-1], stats.tasks), d - 1)
        return Basis(d, columns, np.zeros(d), np.ones(d))
    if isinstance(data, TaskStats):  # they hold no means, so there is no centring and no intercept
        scale = np.sqrt(np.diag(data.total_gram) / len(data))
        scale[scale == 0] = 1.0
        columns, d = _order(data.moment / scale, data.tasks), data.n_features
        y_scale = float(np.sqrt(data.energy.sum() / len(data))) or 1.0
        return Basis(d, columns, np.zeros(d), scale[columns], 0.0, y_scale, intercept=False)

    shares = data.row_weights / data.row_weights.sum()
    low, high, centre = data.x.min(axis=0), data.x.max(axis=0), shares @ data.x
    centred = data.x - centre
    # Unit variance would blow up rare indicators. Two standard deviations match an even indicator's range.
    two_valued = ((data.x == low) | (data.x == high)).all(axis=0)
    scale = np.where(two_valued, high - low, 2 * np.sqrt(shares @ centred**2))
    varying = np.flatnonzero((high > low) & (scale > 0))
    y_centre = float(shares @ data.y) if scale_target else 0.0
    y_scale = float(np.sqrt(shares @ (data.y - y_centre) ** 2)) if scale_target and np.ptp(data.y) else 1.0
    products = centred[:, varying] / scale[varying] * (shares * (data.y - y_centre))[:, None]
    columns = varying[_order(products, data.tasks)]
    return Basis(len(centre), columns, centre[columns], scale[columns], y_centre, y_scale, appended=True)


def _order(products: Floats, tasks: Ints) -> Ints:
    """Features by a fingerprint of their products with y. The simulated data of REML follow this order."""
    keys: Ints = np.zeros(len(tasks), dtype=np.int64)
    for codes in tasks.T:
        keys = scramble(keys ^ codes)
    return np.argsort(np.abs((1 + keys / 2.0**63) @ products), kind="stable")


def standardised_rows(data: Sample, basis: Basis) -> TaskRows:
    if basis.intercept and not basis.appended:
        return task_rows(data, basis.columns)
    if isinstance(data, Dataset):
        x = (data.x[:, basis.columns] - basis.centre) / basis.scale
        x = np.column_stack([x, np.ones(len(x))]) if basis.appended else x
        scaled = replace(data, x=x, y=(data.y - basis.y_centre) / basis.y_scale)
        return task_rows(scaled, np.arange(x.shape[1]))
    scale = basis.scale[np.argsort(basis.columns)]

    def scaled_block(block: Block) -> Block:
        if isinstance(block, RowBlock):
            return RowBlock(block.x / scale, block.y / basis.y_scale)
        return GramBlock(block.gram / np.outer(scale, scale), block.xy / (scale * basis.y_scale))

    blocks = tuple(map(scaled_block, data.blocks))
    return task_rows(replace(data, blocks=blocks, energy=data.energy / basis.y_scale**2), basis.columns)
