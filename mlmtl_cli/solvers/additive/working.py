"""The weighted least-squares problem that matches a likelihood around given scores."""

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Huber, Likelihood, LogLink, Squared

REACH = (
    3.0  # the farthest that a working target lies from its score, in units of the link or of Huber's delta
)
OFTEN = 0.2
NORMAL_MAD = 1.4826  # the standard deviation of a normal variable over its median absolute value


def first_scores(data: Dataset, likelihood: Likelihood) -> Floats:
    if isinstance(likelihood, Squared):
        return np.full(len(data), np.median(data.y))
    typical = likelihood.mean(np.array(likelihood.best_constant(data.y, data.row_weights)))
    return likelihood.link(0.8 * data.y + 0.2 * typical)


def least_noise(data: Dataset, likelihood: Likelihood) -> float:
    """A target that is often zero comes in lumps, which bounds its dispersion: that of a count is at least 1.
    An estimate alone would fall with every zero that is fitted closely, and so reward fitting them closer."""
    positive = data.y > 0
    if not isinstance(likelihood, LogLink) or not 0 < positive.mean() < 1 - OFTEN:
        return 0.0
    return float(np.quantile((data.row_weights * data.y ** (2 - likelihood.power))[positive], 0.1))


def working_rows(
    data: Dataset, scores: Floats, likelihood: Likelihood, bold: bool = False
) -> tuple[Floats, Floats]:
    """Targets and weights. A far row is moved closer and weighs more: it pulls as before, but inflates no
    variance and causes no wild step. Under Huber's loss, `bold` leaves it where it is."""
    reach = REACH
    if isinstance(likelihood, Huber) and (spread := NORMAL_MAD * np.median(np.abs(data.y - scores))):
        likelihood = Huber(Huber.delta * spread)
        reach = np.inf if bold else REACH * likelihood.delta
    elif isinstance(likelihood, Squared):
        return data.y, data.row_weights
    descent = likelihood.descent(data.y, scores)
    curvature = np.maximum(likelihood.information(data.y, scores), np.abs(descent) / reach) + 1e-12
    return scores + descent / curvature, data.row_weights * curvature * likelihood.loss_unit
