"""What is believed of the effects before any row is seen."""

from dataclasses import dataclass
from typing import Protocol

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.caching import cached_property
from mlmtl_cli.solvers.additive.lanes import LANES


class Prior(Protocol):
    """A normal distribution of all P effects, with mean zero, in units of the noise variance."""

    @property
    def precision(self) -> Floats:
        """(P,) the diagonal of its inverse covariance, which is enough to precondition with."""

    def apply(self, bundle: Floats) -> Floats:
        """The inverse covariance times each system's effects."""

    def draw(self, standard: Floats) -> Floats:
        """Effects from it, for rows of independent values with variance 1."""


@dataclass(frozen=True, eq=False)
class Independent:
    precision: Floats

    @cached_property
    def _in_lanes(self) -> Floats:
        return self.precision.repeat(LANES).reshape(-1, LANES)

    def apply(self, bundle: Floats) -> Floats:
        return self._in_lanes * bundle

    def draw(self, standard: Floats) -> Floats:
        return standard * self.precision**-0.5
