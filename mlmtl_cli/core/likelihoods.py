"""How a target depends on a score f: the link, the loss, and what reweighting and duality gaps need.

The loss of a number is its deviance, and that of a class its log loss. With an exposure, y is a rate.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from mlmtl_cli.core.arrays import Floats, Mask
from mlmtl_cli.core.errors import InputError

MAX_LOG = 300.0  # the exponential of a score must survive squaring
NORMAL_MAD = 1.4826  # the standard deviation of a normal variable over its median absolute value


class Likelihood:
    name: ClassVar[str]
    link_name: ClassVar[str] = "identity"
    support: ClassVar[tuple[float, float]] = -math.inf, math.inf  # of y
    power: ClassVar[float] = 0.0  # the variance of a total grows as its exposure to this power
    quadratic: ClassVar[bool] = False  # one least-squares fit minimises the loss, so statistics will do
    bounded: ClassVar[bool] = True  # the parabola of curvature `bound` stays above the loss
    classifies: ClassVar[bool] = False
    robust: ClassVar[bool] = False  # far rows pull no harder than near ones, so errors are absolute ones
    learned: ClassVar[tuple[str, ...]] = ()  # the fields that `refitted` estimates
    loss_unit: ClassVar[float] = 0.5  # the loss times this is minus a log-likelihood of dispersion 1
    error_name: ClassVar[str]  # of the mean of `errors`

    def mean(self, f: Floats) -> Floats:
        """The expected y."""
        return f

    def link(self, mean: Floats) -> Floats:
        return mean

    def variance(self, mean: Floats) -> Floats:
        """Of y at an exposure of 1, up to a dispersion."""
        return mean**self.power

    def exposure_weights(self, exposure: Floats) -> Floats:
        """Under these, the loss of the rates is that of the totals with log exposure as an offset."""
        return np.where(exposure > 0, exposure, 1.0) ** (2 - self.power)

    def of_rates(self, exposure: Floats | None) -> Self:
        """The likelihood of rows at these exposures, under those weights."""
        return self

    def near(self, y: Floats, f: Floats) -> Self:
        """In units that suit the residuals at f, for a fit that tunes nothing."""
        return self

    def refitted(self, y: Floats, f: Floats, weights: Floats, exposure: Floats | None, used: float) -> Self:
        """With the `learned` fields estimated. Fitting f has `used` that share of the degrees of freedom."""
        return self

    def value(self, y: Floats, f: Floats) -> Floats:
        raise NotImplementedError

    def errors(self, y: Floats, f: Floats) -> Floats:
        """What validation averages."""
        return self.value(y, f)

    def descent(self, y: Floats, f: Floats) -> Floats:
        """Minus the derivative of the loss in f."""
        raise NotImplementedError

    def curvature(self, y: Floats, f: Floats) -> Floats:
        """The second derivative, kept above zero."""
        raise NotImplementedError

    def bound(self, y: Floats, f: Floats) -> Floats:
        """A curvature under which a step is safe."""
        return self.curvature(y, f)

    def parabola(self, y: Floats, f: Floats, caution: float) -> tuple[Floats, Floats]:
        """`descent`, and a curvature that lies the share `caution` of the way from `curvature` to `bound`."""
        curvature = self.curvature(y, f)
        return self.descent(y, f), curvature + caution * (self.bound(y, f) - curvature)

    def information(self, y: Floats, f: Floats) -> Floats:
        """The curvature that is expected at f, from which a mixed model learns its variances."""
        return self.curvature(y, f)

    def feasible_share(self, y: Floats, u: Floats) -> float:
        """The largest multiple of u, up to 1, at which `dual` is finite."""
        return 1.0

    def dual(self, y: Floats, u: Floats) -> Floats:
        """−L*(−u), with L* the convex conjugate."""
        raise NotImplementedError

    def best_constant(self, y: Floats, weights: Floats) -> float:
        return float(np.average(y, weights=weights))

    def typical_score(self, deviations: Floats, usual: float = 0.0) -> float:
        """The one deviation from the score `usual` that gives the mean which `deviations` give on average."""
        if self.link_name == "identity":
            return 0.0
        return float(self.link(self.mean(usual + deviations).mean()) - usual)

    def accepts(self, y: Floats) -> Mask:
        """Which targets the likelihood can have produced."""
        return (self.support[0] <= y) & (y <= self.support[1])


@dataclass(frozen=True)
class Squared(Likelihood):
    name = "squared"
    quadratic = True
    error_name = "MSE"

    def value(self, y: Floats, f: Floats) -> Floats:
        return (y - f) ** 2

    def descent(self, y: Floats, f: Floats) -> Floats:
        return 2 * (y - f)

    def curvature(self, y: Floats, f: Floats) -> Floats:
        return np.full(np.shape(y), 2.0)

    def dual(self, y: Floats, u: Floats) -> Floats:
        return u * y - u * u / 4


@dataclass(frozen=True)
class Huber(Likelihood):
    """(y − f)² up to `delta`, and its tangent beyond."""

    delta: float = 1.345

    name = "huber"
    robust = True
    error_name = "MAE"

    def near(self, y: Floats, f: Floats) -> Self:
        spread = NORMAL_MAD * float(np.median(np.abs(y - f)))
        return replace(self, delta=Huber.delta * spread) if spread else self

    def value(self, y: Floats, f: Floats) -> Floats:
        clipped = np.minimum(np.abs(y - f), self.delta)
        return clipped * (2 * np.abs(y - f) - clipped)

    def errors(self, y: Floats, f: Floats) -> Floats:
        return np.abs(y - f)  # which does not depend on delta

    def descent(self, y: Floats, f: Floats) -> Floats:
        return 2 * np.clip(y - f, -self.delta, self.delta)

    def curvature(self, y: Floats, f: Floats) -> Floats:
        return np.where(np.abs(y - f) <= self.delta, 2.0, 0.1 * self.bound(y, f))

    def bound(self, y: Floats, f: Floats) -> Floats:
        return 2 * self.delta / np.maximum(np.abs(y - f), self.delta)

    def information(self, y: Floats, f: Floats) -> Floats:
        return self.bound(y, f)

    def feasible_share(self, y: Floats, u: Floats) -> float:
        return 1 / max(np.abs(u).max() / (2 * self.delta), 1.0)

    def dual(self, y: Floats, u: Floats) -> Floats:
        return Squared().dual(y, u)

    def best_constant(self, y: Floats, weights: Floats) -> float:
        constant = float(np.median(y))
        for _ in range(20):
            constant = float(np.average(y, weights=weights * self.bound(y, np.array(constant))))
        return constant


def probability(log_odds: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


@dataclass(frozen=True)
class Logistic(Likelihood):
    """log(1 + exp(−y·f)) for classes y = ±1. A y between them is the share (1 + y) / 2 of the second."""

    name = "logistic"
    link_name = "logit"
    support = -1.0, 1.0
    power = 1.0
    classifies = True
    loss_unit = 1.0
    error_name = "log loss"

    def mean(self, f: Floats) -> Floats:
        return np.tanh(0.5 * f)

    def link(self, mean: Floats) -> Floats:
        return 2 * np.arctanh(np.clip(mean, 1e-15 - 1, 1 - 1e-15))

    def value(self, y: Floats, f: Floats) -> Floats:
        return (np.abs(f) - y * f) / 2 + np.log1p(np.exp(-np.abs(f)))  # several times quicker than logaddexp

    def descent(self, y: Floats, f: Floats) -> Floats:
        return self._descent(y, f)[0]

    def _descent(self, y: Floats, f: Floats) -> tuple[Floats, Floats]:
        """With the chance of the less likely class, from which it is measured so that nothing cancels."""
        side, rarer = np.copysign(1.0, f), 1 / (1 + np.exp(np.minimum(np.abs(f), 700.0)))
        return (y - side) / 2 + side * rarer, rarer

    def curvature(self, y: Floats, f: Floats) -> Floats:
        return self.parabola(y, f, 0.0)[1]

    def parabola(self, y: Floats, f: Floats, caution: float) -> tuple[Floats, Floats]:
        descent, rarer = self._descent(y, f)  # one exponential serves all three
        # The second term caps the step of a bad miss.
        curvature = np.maximum(rarer * (1 - rarer), np.maximum(0.2 * np.abs(descent), 1e-12))
        if caution:
            curvature += caution * ((0.5 - rarer + 2.5e-7) / (np.abs(f) + 1e-6) - curvature)
        return descent, curvature

    def information(self, y: Floats, f: Floats) -> Floats:
        odds = np.exp(-np.abs(f))
        return np.maximum(odds / (1 + odds) ** 2, 1e-12)

    def bound(self, y: Floats, f: Floats) -> Floats:
        size = np.maximum(np.abs(f), 1e-6)
        return np.tanh(size / 2) / (2 * size)

    def feasible_share(self, y: Floats, u: Floats) -> float:
        return 0.0 if (y * u).min() < -1e-9 else 1 / max((y * u).max(), 1.0)

    def dual(self, y: Floats, u: Floats) -> Floats:
        miss = np.clip(y * u, 1e-300, 1 - 1e-16)
        return -miss * np.log(miss) - (1 - miss) * np.log1p(-miss)

    def best_constant(self, y: Floats, weights: Floats) -> float:
        return float(np.log((weights @ (1 + y) + 1) / (weights @ (1 - y) + 1)))


class LogLink(Likelihood):
    """The mean is exp(f). By default the variance is its `power`, between 1 and 2 (Tweedie, 1984)."""

    link_name = "log"
    support = 0.0, math.inf
    bounded = False
    error_name = "deviance"

    def mean(self, f: Floats) -> Floats:
        return np.exp(np.clip(f, -MAX_LOG, MAX_LOG))

    def link(self, mean: Floats) -> Floats:
        return np.log(np.maximum(mean, math.exp(-MAX_LOG)))

    def descent(self, y: Floats, f: Floats) -> Floats:
        return 2 * (y - (mean := self.mean(f))) * mean / self.variance(mean)

    def curvature(self, y: Floats, f: Floats) -> Floats:
        mean = self.mean(f)
        return 2 * ((2 - self.power) * mean + (self.power - 1) * y) * mean / self.variance(mean)

    def information(self, y: Floats, f: Floats) -> Floats:
        return 2 * (mean := self.mean(f)) ** 2 / self.variance(mean)

    def bound(self, y: Floats, f: Floats) -> Floats:
        # No parabola stays above an exponential. This one moves no score by more than 1.
        return 2 * np.maximum(y, mean := self.mean(f)) * mean / self.variance(mean)

    def dual(self, y: Floats, u: Floats) -> Floats:
        f = self.link(self.mean_at(y, u))  # where no mean has that descent, the least score stands in for −∞
        return self.value(y, f) + u * f

    def mean_at(self, y: Floats, u: Floats) -> Floats:
        """The mean at which `descent` is u."""
        raise NotImplementedError

    def best_constant(self, y: Floats, weights: Floats) -> float:
        return float(np.log(np.average(y, weights=weights) or 0.5 / weights.sum()))


@dataclass(frozen=True)
class Poisson(LogLink):
    name = "poisson"
    power = 1.0

    def value(self, y: Floats, f: Floats) -> Floats:
        return 2 * (y * (self.link(y) - f - 1) + self.mean(f))

    def mean_at(self, y: Floats, u: Floats) -> Floats:
        return y - u / 2


@dataclass(frozen=True)
class Tweedie(LogLink):
    name = "tweedie"
    power = 1.5

    def value(self, y: Floats, f: Floats) -> Floats:
        root = self.mean(f / 2)
        return 4 * (np.sqrt(y) - root) ** 2 / root

    def mean_at(self, y: Floats, u: Floats) -> Floats:
        return (np.sqrt(u * u / 16 + y) - u / 4) ** 2


@dataclass(frozen=True)
class Gamma(LogLink):
    name = "gamma"
    power = 2.0

    def value(self, y: Floats, f: Floats) -> Floats:
        return 2 * (f - self.link(y) + y * self.mean(-f) - 1)

    def mean_at(self, y: Floats, u: Floats) -> Floats:
        return y / np.maximum(1 + u / 2, 1e-100)

    def accepts(self, y: Floats) -> Mask:
        return y > 0


@dataclass(frozen=True, eq=False)
class NegativeBinomial(LogLink):
    """Poisson counts at a rate that varies from row to row: their variance is mean + mean² / shape."""

    shape: Any = 1.0  # a number, or one for each row

    name = "negative-binomial"
    power = 1.0
    learned = ("shape",)

    def variance(self, mean: Floats) -> Floats:
        return mean + mean**2 / self.shape

    def of_rates(self, exposure: Floats | None) -> Self:
        return self if exposure is None else replace(self, shape=self.shape / exposure)

    def value(self, y: Floats, f: Floats) -> Floats:
        mean = self.mean(f)
        return 2 * (y * (self.link(y) - f) + (y + self.shape) * np.log1p((mean - y) / (y + self.shape)))

    def curvature(self, y: Floats, f: Floats) -> Floats:
        return self.information(y, f) * (y + self.shape) / (self.mean(f) + self.shape)

    def mean_at(self, y: Floats, u: Floats) -> Floats:
        return (y - u / 2) / np.maximum(1 + u / (2 * self.shape), 1e-100)

    def refitted(self, y: Floats, f: Floats, weights: Floats, exposure: Floats | None, used: float) -> Self:
        """By the likelihood of the totals, adjusted for the fitted means (Cox and Reid, 1987)."""
        from scipy.optimize import minimize_scalar
        from scipy.special import betaln

        exposure = np.ones(len(y)) if exposure is None else exposure
        y, mean, weights = y * exposure, self.mean(f) * exposure, weights / exposure

        def loss(log_shape: float) -> float:
            shape = math.exp(log_shape)
            spread = (shape + y - used / 2) * np.log1p(mean / shape)
            return float(weights @ (betaln(shape, y + 1) + np.log(shape + y) + y * log_shape + spread))

        return replace(self, shape=math.exp(minimize_scalar(loss, bounds=(-7, 14)).x))


LIKELIHOODS = {
    each.name: each
    for each in (Squared(), Huber(), Logistic(), Poisson(), NegativeBinomial(), Tweedie(), Gamma())
}


def get_likelihood(name: str, **learned: float) -> Likelihood:
    if name not in LIKELIHOODS:
        raise InputError(f"there is no loss {name!r}. Use auto, {', '.join(LIKELIHOODS)}.")
    likelihood: Any = LIKELIHOODS[name]
    return replace(likelihood, **learned)
