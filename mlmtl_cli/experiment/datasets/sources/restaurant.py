"""Figure 4 of Romera-Paredes et al. (2013): consumers × aspects of a restaurant visit."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.sources.base import Source, Split


class RestaurantSource(Source):
    kind: Literal["restaurant"] = "restaurant"
    split: Literal["row", "visit"] = "row"

    size_label: ClassVar[str] = "Training rows in all, m"

    @property
    def modes(self) -> int:
        return 2

    def load(self, data_dir: Path) -> "Ratings":
        from mlmtl_cli.experiment.datasets.fetching import load
        from mlmtl_cli.experiment.datasets.loaders.restaurant import ASPECTS

        tables, digest = load("restaurant", data_dir)
        visits = tables["visits"]
        consumers, consumer = np.unique(visits.userID.to_numpy(str), return_inverse=True)
        visit, aspect = np.divmod(np.arange(len(visits) * len(ASPECTS)), len(ASPECTS))
        rows = Dataset(
            x=tables["features"].to_numpy()[visit],
            y=visits[list(ASPECTS)].to_numpy().ravel() - 1,
            tasks=np.column_stack([consumer[visit], aspect]),
            shape=(len(consumers), len(ASPECTS)),
            groups=visit,
        )
        return Ratings(rows, len(ASPECTS) if self.split == "visit" else 1, digest)


@dataclass(frozen=True, eq=False)
class Ratings:
    rows: Dataset
    together: int  # this many consecutive rows stay on one side
    digest: str

    def draw(self, size: float, rng: np.random.Generator) -> Split:
        """`size` training rows; half of the rest for validation, and half for testing."""
        units = rng.permutation(len(self.rows) // self.together)
        taken = -(-int(size) // self.together)
        if not 0 < taken <= len(units) - 2:
            raise InputError(
                f"restaurant: {size:g} training rows leave none for training, validation or testing. "
                f"Choose sizes from 1 to {(len(units) - 2) * self.together}."
            )
        order = (units[:, None] * self.together + np.arange(self.together)).ravel()
        train, valid, test = np.split(order, self.together * np.array([taken, (taken + len(units)) // 2]))
        # A size that is no multiple of three cuts the last visit short; its other rows go unused.
        train = train[: int(size)]
        return Split(self.rows.take(train), self.rows.take(valid), self.rows.take(test))
