"""What the target's values say: its support, its wild rows, and the likelihoods that suit it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Gamma, Likelihood, Logistic, Poisson, Squared, Tweedie
from mlmtl_cli.predictors.blend import Outlet
from mlmtl_cli.solvers.additive.wild import find_wild, level_medians

SPREAD_OUT = 2.0  # the ratio of a target's 95th and 5th percentile, from which a log link may suit it
UNLIKE = 8.0  # the ratio of levels' spreads, from which each may need its own unit
SPREAD_ROWS = 30  # that a level needs for a spread of its own
CEILING = 0.03  # the share of rows at the least or greatest value that shows it to be a bound


@dataclass(frozen=True, eq=False)
class Target:
    data: Dataset
    context: Context

    @cached_property
    def units(self) -> Floats:
        """(2, targets) the centres and scales that take y to the user's units."""
        return np.array(
            self.data.schema.targets if self.data.schema and self.data.schema.targets else [(0.0, 1.0)]
        ).T

    @cached_property
    def column(self) -> Ints:
        return self.data.tasks[:, -1] if self.units.shape[1] > 1 else np.broadcast_to(0, len(self.data))

    @cached_property
    def values(self) -> Floats:
        """The targets in the user's units, free of the rounding that scaling left at whole numbers."""
        centre, scale = self.units[:, self.column]
        values = self.data.y * scale + centre
        return np.where(np.abs(values - values.round()) < 1e-12 * np.abs(centre), values.round(), values)

    @property
    def _is_number(self) -> bool:
        return self.data.schema is not None and not self.context.likelihood.classifies

    @cached_property
    def is_spread_out(self) -> bool:
        if not self._is_number or self.values.min() < 0:
            return False
        parts = (self.values[self.column == each] for each in range(self.units.shape[1]))
        return any(
            len(part) and np.quantile(part, 0.95) >= SPREAD_OUT * np.quantile(part, 0.05) and part.any()
            for part in parts
        )

    @cached_property
    def is_count(self) -> bool:
        """Whole numbers that reach zero, or any rate that does."""
        whole = self.data.exposure is not None or (self.values == self.values.round()).all()
        return bool(self.is_spread_out and whole and self.values.min() == 0 and self.values.max() > 1)

    @property
    def zero(self) -> float | None:
        """The y of a count of none, if squared errors are to be judged as those of counts."""
        is_judged = self.is_count and self.context.open_likelihood and self.units.shape[1] == 1
        return float(-self.units[0, 0] / self.units[1, 0]) if is_judged else None

    @cached_property
    def is_share(self) -> bool:
        return (
            self._is_number and self.data.exposure is None and 0 <= self.values.min() < self.values.max() <= 1
        )

    def support(self) -> list[float | None] | None:
        """The least and the greatest possible value of each target in turn, with None for no bound."""
        if not self._is_number:
            return None
        bounds = [
            end for each in range(self.units.shape[1]) for end in self._ends(self.values[self.column == each])
        ]
        return bounds if any(end is not None for end in bounds) else None

    def _ends(self, values: Floats) -> tuple[float | None, float | None]:
        """Zero for sizes, one for shares, and the ends of a scale at which many rows sit."""
        if not len(values) or not np.ptp(values):
            return None, None
        low, high, is_rate = float(values.min()), float(values.max()), self.data.exposure is not None
        at_low, at_high = (
            np.sum(values == end) >= max(CEILING * len(values), 20) and not is_rate for end in (low, high)
        )
        is_share = low >= 0 and high <= 1 and not is_rate
        # The top of a scale holds about as many rows as the value below it; the largest count has far fewer.
        at_high = at_high and (
            is_share or 3 * np.sum(values == high) >= np.sum(values == values[values < high].max())
        )
        return low if at_low else 0.0 if low >= 0 else None, high if at_high else 1.0 if is_share else None

    def tamed(self) -> tuple["Target", Ints]:
        """With the rare wild values pulled in, and their positions. A size is judged by its logarithm."""
        data, seed = self.data, self.context.seed
        if self.context.likelihood.classifies or (self.is_share and self.values.max() > 0.5):
            return self, np.empty(0, dtype=int)
        if self.is_spread_out:
            shift = (
                np.quantile(self.values[self.values > 0], 0.1)
                / self._means[self.column].mean()
                * self._means[self.column]
            )
            wild, logs, trust = find_wild(replace(data, y=np.log(self.values + shift)), seed)
            values = np.exp(logs) - shift[wild]
            wild, trust, values = (each[values < self.values[wild]] for each in (wild, trust, values))
            centre, scale = self.units[:, self.column[wild]]
            pulled = ((values.round() if self.is_count else values).clip(0) - centre) / scale
        else:
            wild, pulled, trust = find_wild(data, seed)
        if not len(wild):
            return self, wild
        y, weights = data.y.copy(), data.row_weights.copy()
        y[wild], weights[wild] = pulled, weights[wild] * trust
        return replace(self, data=replace(data, y=y, weights=weights)), wild

    @cached_property
    def _means(self) -> Floats:
        count = self.units.shape[1]
        means = np.bincount(self.column, self.values, count) / np.maximum(
            np.bincount(self.column, minlength=count), 1
        )
        return np.where(means > 0, means, 1.0)

    def outlets(self) -> list[Outlet | None]:
        """The ways of modelling the target that deserve a try, the plainest first. None takes it as it is."""
        unlike = self._level_units() if isinstance(self.context.likelihood, Squared) else None
        plain = self._outlet(Squared()) if self.context.open_likelihood else None
        found: list[Outlet | None] = [plain, *filter(None, [unlike])]
        if not self.context.open_likelihood or not np.ptp(self.data.y):
            return found
        if self.is_share and np.isin(self.values, (0, 1)).all():
            return [self._outlet(Logistic())]
        if self.is_count:
            is_rare = not np.median(self.values)  # then a level's spread only counts its few events
            return [self._outlet(Poisson()), self._outlet(Tweedie()), *found[: 1 if is_rare else None]]
        others: list[Likelihood] = [Logistic()] * bool(self.is_share)
        others += [Tweedie(), Gamma() if self.values.min() > 0 else Poisson()] * self.is_spread_out
        return [*found, *map(self._outlet, others)]

    def _outlet(self, likelihood: Likelihood) -> Outlet:
        """Under a log link, one target keeps its units, and several are taken over their means."""
        centres, scales = self.units
        if likelihood.link_name == "identity":
            centres, scales = np.zeros(1), np.ones(1)
        elif likelihood.classifies:
            centres, scales = (0.5 - centres) / scales, 0.5 / scales
        else:
            centres, scales = -centres / scales, (self._means if len(scales) > 1 else 1.0) / scales
        return Outlet(likelihood.name, len(self.data.shape) - 1, centres, scales)

    def _level_units(self) -> Outlet | None:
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
                    Outlet(self.context.likelihood.name, mode, centres, np.append(spreads, typical)),
                    ratio,
                )
        return best
