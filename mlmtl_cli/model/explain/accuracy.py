"""How far predictions are from the targets, in the targets' own units."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.dataset import Status

Errors = dict[str, Any]  # rows, with rmse, mae, bias and perhaps coverage, or with log_loss and accuracy

STATUS_WORDS = {"seen": "seen tasks", "new_combination": "new combinations", "new_level": "new levels"}


@dataclass(frozen=True, eq=False)
class Outcomes:
    """One entry for each target of each row."""

    actual: Floats  # or the class's position
    predicted: Floats  # (n,), or probabilities (n, classes)
    weights: Floats
    status: Ints
    target: Ints
    covered: Mask | None = None  # by the interval

    def __len__(self) -> int:
        return len(self.actual)

    @classmethod
    def join(cls, parts: list["Outcomes"]) -> "Outcomes":
        columns = zip(*(part._columns() for part in parts), strict=True)
        return cls(*(np.concatenate(column) for column in columns))

    def take(self, rows: Mask | Ints) -> "Outcomes":
        return Outcomes(*(column[rows] for column in self._columns()))

    def _columns(self) -> list[Any]:
        return [column for each in fields(self) if (column := getattr(self, each.name)) is not None]

    @property
    def are_classes(self) -> bool:
        return self.predicted.ndim == 2

    @property
    def losses(self) -> Floats:
        """Squared errors, or log losses."""
        if not self.are_classes:
            return (self.predicted - self.actual) ** 2
        own = self.predicted[np.arange(len(self)), self.actual.astype(int)]
        return -np.log(np.maximum(own, np.finfo(float).eps))

    def mean(self, values: Any) -> float:
        return float(np.average(values, weights=self.weights))

    def errors(self) -> Errors:
        if self.are_classes:
            hits = self.predicted.argmax(axis=1) == self.actual
            return {"rows": len(self), "log_loss": self.mean(self.losses), "accuracy": self.mean(hits)}
        misses = self.predicted - self.actual
        return {
            "rows": len(self),
            "rmse": self.mean(misses**2) ** 0.5,
            "mae": self.mean(np.abs(misses)),
            "bias": self.mean(misses),
            "coverage": None if self.covered is None else float(self.covered.mean()),
        }

    def by_status(self) -> dict[str, "Outcomes"]:
        return {each.label: self.take(rows) for each in Status if (rows := self.status == each).any()}

    def by_target(self, names: tuple[str, ...]) -> dict[str, "Outcomes"]:
        return {name: self.take(rows) for at, name in enumerate(names) if (rows := self.target == at).any()}


def typical(errors: Errors) -> float:
    """The one figure by which models are compared."""
    return errors["rmse"] if "rmse" in errors else errors["log_loss"]
