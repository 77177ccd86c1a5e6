"""A linear model's weights as a tensor, whole or in factors, in the columns' own units.

The feature mode comes first. Intercepts are not part of the tensor.
"""

import math
import re
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.tensor import higher_order_svd
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.predictors.tensors import Tucker

MAX_CELLS = 2**27


def ordered_levels(model: Model) -> list[tuple[Any, Ints]]:
    """For each task mode, its levels and their codes. Whole numbers stay numbers, and rise."""
    modes: list[tuple[Any, Ints]] = []
    for names in model.encoder.levels:
        if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in names):
            modes.append(np.unique(list(map(int, names)), return_index=True))
        else:
            modes.append((np.array(names, dtype=object), np.arange(len(names))))
    return modes


def weight_tensor(model: Model) -> Floats:
    """(features, levels of each task mode…)."""
    shape = model.encoder.shape
    if (cells := math.prod(shape) * len(model.encoder.feature_names)) > MAX_CELLS:
        raise InputError(
            f"the whole tensor has {cells:,} weights, more than the limit of {MAX_CELLS:,}. Use weights_, or "
            "core_ and factors_ of mlmtl-nc."
        )
    grid = np.meshgrid(*(codes for _, codes in ordered_levels(model)), indexing="ij")
    slopes = model.coefficients(np.column_stack([codes.ravel() for codes in grid]))[0]
    return np.array(slopes.T).reshape(slopes.shape[1], *shape)


def tucker_factors(model: Model) -> tuple[Floats, list[Floats]]:
    """A core and factors whose product is `weight_tensor`: the method's own, or else a higher-order SVD."""
    tucker, encoder = model.predictor, model.encoder
    if not isinstance(tucker, Tucker):
        return higher_order_svd(weight_tensor(model))
    rank, modes = tucker.features.shape[1], len(encoder.shape)
    # A target's unit belongs to the last mode, which holds the targets if there are several.
    codes = [codes for _, codes in ordered_levels(model)]
    last_levels = np.outer(codes[-1], np.arange(modes) == modes - 1)
    units = model.link_scaling(last_levels, None)[1]
    features = encoder.raw_coefficients(tucker.features.T, np.zeros(rank))[0].T
    *levels, last = (factor[rows] for factor, rows in zip(tucker.levels, codes, strict=True))
    if tucker.core is None:
        core: Floats = np.zeros((rank,) * (modes + 1))
        np.fill_diagonal(core, 1.0)
    else:
        core = np.moveaxis(tucker.core, -1, 0).copy()
    return core, [features, *levels, last * units[:, None]]
