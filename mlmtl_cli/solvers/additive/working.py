"""The weighted least-squares problem that matches a likelihood around given scores."""

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Likelihood

REACH = (
    3.0  # the farthest that a working target lies from its score, on the link's scale or in Huber's deltas
)
OFTEN = 0.2
NODES, SHARES = np.polynomial.hermite_e.hermegauss(7)
SHARES /= SHARES.sum()


def first_scores(data: Dataset, likelihood: Likelihood) -> Floats:
    if likelihood.quadratic:
        return np.full(len(data), np.median(data.y))
    typical = likelihood.mean(np.array(likelihood.best_constant(data.y, data.row_weights)))
    return likelihood.link(0.8 * data.y + 0.2 * typical)


def least_noise(data: Dataset, likelihood: Likelihood) -> float:
    """A target that is often zero comes in lumps, which bounds its dispersion: that of a count is at least 1.
    An estimate alone would fall with every zero that is fitted closely, and so reward fitting them closer."""
    positive = data.y > 0
    if likelihood.link_name != "log" or not 0 < positive.mean() < 1 - OFTEN:
        return 0.0
    lumps = data.y**2 / likelihood.of_rates(data.exposure).variance(np.where(positive, data.y, 1.0))
    return float(np.quantile((data.row_weights * lumps)[positive], 0.1))


def working_rows(
    data: Dataset,
    scores: Floats,
    likelihood: Likelihood,
    uncapped: bool = False,
    unknown: Floats | None = None,
) -> tuple[Floats, Floats]:
    """Targets and weights. A far row is moved closer and weighs more: it pulls as before, but inflates no
    variance and causes no wild step. If `uncapped`, it stays where it is.

    `unknown` are the scores' standard deviations, over which the likelihood is then averaged. Taken at the
    mode alone, it would shrink effects where levels have few rows.
    """
    if likelihood.quadratic:
        return data.y, data.row_weights
    likelihood = likelihood.of_rates(data.exposure).near(data.y, scores)
    if unknown is not None:
        points = scores + unknown * NODES[:, None]
        descent: Floats = SHARES @ likelihood.descent(data.y, points)
        curvature: Floats = SHARES @ likelihood.information(data.y, points) + 1e-12
        return scores + descent / curvature, data.row_weights * curvature * likelihood.loss_unit
    reach = np.inf if uncapped else REACH * getattr(likelihood, "delta", 1.0)
    descent = likelihood.descent(data.y, scores)
    curvature = np.maximum(likelihood.information(data.y, scores), np.abs(descent) / reach) + 1e-12
    return scores + descent / curvature, data.row_weights * curvature * likelihood.loss_unit
