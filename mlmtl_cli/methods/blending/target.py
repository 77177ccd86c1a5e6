"""The likelihoods that suit a target's values, and so deserve a try."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Gamma, Likelihood, Logistic, Poisson, Squared, Tweedie
from mlmtl_cli.core.limits import SLIGHT, Limits, is_positive
from mlmtl_cli.predictors.blend import Link
from mlmtl_cli.solvers.doubts import level_medians

SPREAD_OUT = 2.0  # the ratio of a target's 95th and 5th percentile, from which a log link may suit it
UNLIKE = 8.0  # the ratio of levels' spreads, from which each may need its own unit
SPREAD_ROWS = 30  # that a level needs for a spread of its own


def suited_likelihoods(
    data: Dataset, limits: Limits, context: Context
) -> tuple[float | None, list[Link | None]]:
    """`Target.zero` and `Target.links`, without keeping the copies of a long column that they take."""
    target = Target(replace(data), limits, context)
    return target.zero, target.links()


@dataclass(frozen=True, eq=False)
class Target:
    """Every test allows for a few stray rows, so that no single cell changes the model."""

    data: Dataset
    limits: Limits
    context: Context

    @cached_property
    def units(self) -> Floats:
        """(2, targets) the centres and scales that take y to the user's units, at the mean exposure."""
        return np.array(self.data.schema.targets if self.data.schema else [(0.0, 1.0)]).T

    @cached_property
    def parts(self) -> list[Floats]:
        """The values of each target that has any."""
        return [
            self.data.actual[self.data.target == each]
            for each in np.flatnonzero(np.bincount(self.data.target))
        ]

    @cached_property
    def is_size(self) -> bool:
        if not self.context.open_likelihood or not all(map(is_positive, self.parts)):
            return False
        return any(np.quantile(each, 0.95) >= SPREAD_OUT * np.quantile(each, 0.05) for each in self.parts)

    @cached_property
    def reaches_zero(self) -> bool:
        return bool(np.mean(self.data.actual <= 0) > SLIGHT)

    @cached_property
    def is_count(self) -> bool:
        """Whole numbers that reach zero, or any rate that does."""
        whole = self.data.exposure is not None or np.mean(self.data.actual % 1 > 0) <= SLIGHT
        return bool(self.is_size and whole and self.reaches_zero and self.data.actual.max() > 1)

    @property
    def zero(self) -> float | None:
        """The y of a count of none, if squared errors are to be judged as those of counts."""
        return (
            float(-self.units[0, 0] / self.units[1, 0]) if self.is_count and len(self.limits) == 1 else None
        )

    def links(self) -> list[Link | None]:
        """The ways of modelling the target that deserve a try, the plainest first. None takes it as it is."""
        unlike = self._level_units() if self.context.likelihood.quadratic else None
        plain = self._link(Squared()) if self.context.open_likelihood else None
        found: list[Link | None] = [plain, *filter(None, [unlike])]
        if not self.context.open_likelihood or not np.ptp(self.data.y):
            return found
        is_share = all(each.low == 0 and each.high for each in self.limits)
        if is_share and all(each.whole and each.high == 1 for each in self.limits):
            return [self._link(Logistic())]
        if self.is_count:
            is_rare = not np.median(self.data.actual)  # then a level's spread only counts its few events
            return [self._link(Poisson()), self._link(Tweedie()), *found[: 1 if is_rare else None]]
        others: list[Likelihood] = [Logistic()] * is_share
        others += [Tweedie(), Poisson() if self.reaches_zero else Gamma()] * self.is_size
        return [*found, *map(self._link, others)]

    def _link(self, likelihood: Likelihood) -> Link:
        """Under a log link, one target keeps its units, and several are taken over their means."""
        centres, scales = self.units
        if likelihood.link_name == "identity":
            centres, scales = np.zeros(1), np.ones(1)
        elif likelihood.classifies:
            halves = np.array([each.high for each in self.limits], dtype=float) / 2
            centres, scales = (halves - centres) / scales, halves / scales
        else:
            centres, scales = (
                -centres / scales,
                np.where((centres > 0) & (len(scales) > 1), centres, 1.0) / scales,
            )
        return Link(likelihood.name, len(self.data.shape) - 1, centres, scales)

    def _level_units(self) -> Link | None:
        """A unit for each level of the mode whose levels differ most in spread, if they differ grossly."""
        y, best, widest = self.data.y, None, UNLIKE
        for mode, codes in enumerate(self.data.tasks.T):
            counts = np.bincount(codes, minlength=self.data.shape[mode])
            deviations = np.abs(y - level_medians(codes, y)[codes])
            spreads = np.bincount(codes, deviations, len(counts)) / np.maximum(counts - 1, 1)
            if not (varying := spreads[spreads > 0]).size:
                continue
            typical = np.quantile(varying, 0.5, method="lower")
            # The spread of a few rows would give away their targets, so it counts only if it is enormous.
            is_huge = np.bincount(codes, deviations > UNLIKE**2 * typical, len(counts)) >= np.maximum(
                counts / 3, 2
            )
            spreads = np.where(
                (counts >= SPREAD_ROWS) | is_huge, np.maximum(spreads, typical / UNLIKE**2), typical
            )
            if (ratio := spreads.max() / np.quantile(spreads, 0.25, method="lower")) > widest:
                centres = np.full(len(spreads) + 1, np.median(y))
                best, widest = (
                    Link(self.context.likelihood.name, mode, centres, np.append(spreads, typical)),
                    ratio,
                )
        return best
