"""The two halves of a step of conjugate gradients, for bundles. An excess is (bundles, LANES)."""

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.compiling import compiled
from mlmtl_cli.solvers.additive.lanes import LANES

STRETCH = 64 * LANES  # values of a bundle that make one loop, which is long enough to vectorise


@compiled
def descend(direction: Floats, image: Floats, excess: Floats, moved: Floats, gradient: Floats) -> Floats:
    """Move to the lowest point along `direction`. Returns how far each objective fell."""
    fallen = np.zeros(excess.shape)
    for bundle in range(len(excess)):
        length = _ratio(excess[bundle], _inner(direction[bundle], image[bundle]))
        _add_multiple(moved[bundle], length, direction[bundle], 1.0)
        _add_multiple(gradient[bundle], length, image[bundle], -1.0)
        for lane in range(LANES):
            fallen[bundle, lane] = length[lane] * excess[bundle, lane]
    return fallen


@compiled
def turn(steepest: Floats, gradient: Floats, direction: Floats, excess: Floats) -> None:
    """Make `steepest` conjugate to the last `direction`, and renew the `excess`."""
    for bundle in range(len(excess)):
        now = _inner(gradient[bundle], steepest[bundle])
        _add_multiple(steepest[bundle], _ratio(now, excess[bundle]), direction[bundle], 1.0)
        for lane in range(LANES):
            excess[bundle, lane] = now[lane]


@compiled
def _ratio(above: Floats, below: Floats) -> Floats:
    """0 for a spare lane, or one that is solved to the last digit."""
    ratio = np.zeros(LANES)
    for lane in range(LANES):
        if below[lane] > 0:
            ratio[lane] = above[lane] / below[lane]
    return ratio


@compiled
def _inner(first: Floats, second: Floats) -> Floats:
    sums, parts = np.zeros(LANES), np.zeros(STRETCH)
    left, right = first.reshape(-1), second.reshape(-1)
    for start in range(0, len(left), STRETCH):
        a, b = left[start : start + STRETCH], right[start:]
        for at in range(len(a)):
            parts[at] += a[at] * b[at]
    for at in range(STRETCH):
        sums[at % LANES] += parts[at]
    return sums


@compiled
def _add_multiple(total: Floats, factors: Floats, other: Floats, sign: float) -> None:
    repeated = np.empty(STRETCH)
    for at in range(STRETCH):
        repeated[at] = sign * factors[at % LANES]
    left, right = total.reshape(-1), other.reshape(-1)
    for start in range(0, len(left), STRETCH):
        a, b = left[start : start + STRETCH], right[start:]
        for at in range(len(a)):
            a[at] += repeated[at] * b[at]
