"""Losses of a score f against a target y, with what reweighting and duality gaps need of them."""

from dataclasses import dataclass

import numpy as np

from mlmtl_cli.core.arrays import Floats

LOSSES = ("squared", "logistic", "huber")


def probability(log_odds: Floats) -> Floats:
    return 0.5 + 0.5 * np.tanh(0.5 * log_odds)


class Logistic:
    """log(1 + exp(−y·f)), for y = ±1."""

    def value(self, y: Floats, f: Floats) -> Floats:
        return np.maximum(-y * f, 0.0) + np.log1p(np.exp(-np.abs(f)))  # several times quicker than logaddexp

    def descent(self, y: Floats, f: Floats) -> Floats:
        """Minus the derivative in f."""
        return y / (1 + np.exp(np.minimum(y * f, 700.0)))

    def curvature(self, y: Floats, f: Floats) -> Floats:
        miss = y * self.descent(y, f)
        return np.maximum(miss * np.maximum(1 - miss, 0.2), 1e-12)  # the floor caps the step of a bad miss

    def bound(self, y: Floats, f: Floats) -> Floats:
        """The curvature of the tightest parabola that touches the loss at f and stays above it."""
        size = np.maximum(np.abs(f), 1e-6)
        return np.tanh(size / 2) / (2 * size)

    def feasible_share(self, y: Floats, u: Floats) -> float:
        """The largest multiple of u, up to 1, at which `dual` is finite."""
        return 0.0 if (y * u).min() < -1e-9 else 1 / max((y * u).max(), 1.0)

    def dual(self, y: Floats, u: Floats) -> Floats:
        """−L*(−u), with L* the convex conjugate."""
        miss = np.clip(y * u, 1e-300, 1 - 1e-16)
        return -miss * np.log(miss) - (1 - miss) * np.log1p(-miss)

    def best_constant(self, y: Floats, weights: Floats) -> float:
        return float(np.log((weights[y > 0].sum() + 0.5) / (weights[y < 0].sum() + 0.5)))


@dataclass(frozen=True)
class Huber:
    """(y − f)² up to `delta`, and its tangent beyond."""

    delta: float

    def value(self, y: Floats, f: Floats) -> Floats:
        clipped = np.minimum(np.abs(y - f), self.delta)
        return clipped * (2 * np.abs(y - f) - clipped)

    def descent(self, y: Floats, f: Floats) -> Floats:
        return 2 * np.clip(y - f, -self.delta, self.delta)

    def curvature(self, y: Floats, f: Floats) -> Floats:
        return np.where(np.abs(y - f) <= self.delta, 2.0, 0.1 * self.bound(y, f))

    def bound(self, y: Floats, f: Floats) -> Floats:
        return 2 * self.delta / np.maximum(np.abs(y - f), self.delta)

    def feasible_share(self, y: Floats, u: Floats) -> float:
        return 1 / max(np.abs(u).max() / (2 * self.delta), 1.0)

    def dual(self, y: Floats, u: Floats) -> Floats:
        return u * y - u * u / 4

    def best_constant(self, y: Floats, weights: Floats) -> float:
        constant = float(np.median(y))
        for _ in range(20):
            constant = float(np.average(y, weights=weights * self.bound(y, np.array(constant))))
        return constant


def validation_errors(loss: str, y: Floats, f: Floats) -> Floats:
    """What tuning averages. Huber fits are compared by absolute error, which does not depend on delta."""
    if loss == "logistic":
        return Logistic().value(y, f)
    return np.abs(y - f) if loss == "huber" else (y - f) ** 2
