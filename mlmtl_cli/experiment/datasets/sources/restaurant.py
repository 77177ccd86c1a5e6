"""Figure 4 of Romera-Paredes et al. (2013): consumers × aspects of a restaurant visit."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.sources.base import Source, Split
from mlmtl_cli.experiment.datasets.sources.shares import TEST, TRAIN, VALID, random_ranks

HELD_ONE_IN = 5  # of a task's rows are for testing, and as many for validation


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
        """Each task gives a share of its rows to testing, and to validation, and `size` of the rest train."""
        # Drawn as whole visits, a consumer's three tasks are one.
        task = self.rows.task_index[1][:: self.together]
        rank, count = random_ranks(task, rng), np.bincount(task)[task]
        held = np.maximum(1, count // HELD_ONE_IN)
        side = np.where(rank < held, TEST, np.where(rank < 2 * held, VALID, TRAIN))
        # Every task gets a training row before any gets a second, and then all fill up at the same pace.
        turn = rank - 2 * held
        place = np.where(turn == 0, -1, (turn + rng.random(len(task))) / (count - 2 * held))
        # A size beyond the rest goes on into the held rows, but leaves one on each side.
        place[side != TRAIN] = 2 + random_ranks(side, rng)[side != TRAIN]
        units = np.lexsort([rng.random(len(task)), place])
        taken = -(-int(size) // self.together)
        if not 0 < taken <= len(units) - 2:
            raise InputError(
                f"restaurant: {size:g} training rows leave none for training, validation or testing. "
                f"Choose sizes from 1 to {(len(units) - 2) * self.together}."
            )
        rest = np.sort(units[taken:])
        train, valid, test = (
            (part[:, None] * self.together + np.arange(self.together)).ravel()
            for part in (units[:taken], rest[side[rest] == VALID], rest[side[rest] == TEST])
        )
        # A size that is no multiple of three cuts the last visit short; its other rows go unused.
        return Split(self.rows.take(train[: int(size)]), self.rows.take(valid), self.rows.take(test))
