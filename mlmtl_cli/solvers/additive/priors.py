"""What is believed of the effects before any row is seen."""

from dataclasses import dataclass
from typing import Protocol

from mlmtl_cli.core.arrays import Floats


class Prior(Protocol):
    """A normal distribution of all P effects, with mean zero, in units of the noise variance."""

    @property
    def precision(self) -> Floats:
        """(P,) the diagonal of its inverse covariance, which is enough to precondition with."""

    def apply(self, effects: Floats) -> Floats:
        """The inverse covariance times each row of `effects`."""

    def draw(self, standard: Floats) -> Floats:
        """Effects from it, for rows of independent values with variance 1."""


@dataclass(frozen=True, eq=False)
class Independent:
    precision: Floats

    def apply(self, effects: Floats) -> Floats:
        return self.precision * effects

    def draw(self, standard: Floats) -> Floats:
        return standard * self.precision**-0.5
