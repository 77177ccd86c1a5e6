"""Handwritten digits in six views, with one task for each digit against the rest."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.experiment.datasets.sources.base import Split
from mlmtl_cli.experiment.datasets.sources.shares import (
    TEST,
    TRAIN,
    VALID,
    SharesSource,
    random_ranks,
    sides_by_rank,
)

View = Literal["fou", "fac", "kar", "pix", "zer", "mor"]


class DigitsSource(SharesSource):
    kind: Literal["digits"] = "digits"
    digits: tuple[Annotated[int, Field(ge=0, le=9)], ...] = Field(tuple(range(10)), min_length=2)
    views: tuple[View, ...] = Field(("fou", "fac", "kar", "pix", "zer", "mor"), min_length=1)
    missing: float = Field(0.0, ge=0, lt=1)  # the chance that an image lacks a view; it keeps at least one
    negatives: PositiveInt | None = None  # other images in a task for each of its own digit; by default all

    @property
    def loss(self) -> str:
        return "logistic"

    def load(self, data_dir: Path) -> "Images":
        from mlmtl_cli.experiment.datasets.fetching import load
        from mlmtl_cli.experiment.datasets.loaders.mfeat import digit_of_rows

        tables, digest = load("digits", data_dir)
        digit = digit_of_rows(len(tables["fou"]))
        kept = np.isin(digit, self.digits)
        views: dict[str, Floats] = {
            name: np.ascontiguousarray(tables[name].to_numpy()[kept]) for name in self.views
        }
        return Images(self, views, np.unique(digit[kept], return_inverse=True)[1], digest)


@dataclass(frozen=True, eq=False)
class Images:
    source: DigitsSource
    views: dict[str, Floats]
    digit: Ints  # (images,) the task in which each image is a positive
    digest: str

    def draw(self, size: float, rng: np.random.Generator) -> Split:
        """An image is on the same side, and lacks the same views, in every task."""
        ranks = random_ranks(self.digit, rng)
        sides = sides_by_rank(ranks, self.digit, size)
        luck = rng.random((len(self.views), len(sides)))
        present = (luck >= self.source.missing) | (luck == luck.max(axis=0))
        views = {
            name: _standardise(view, has, sides == TRAIN)
            for (name, view), has in zip(self.views.items(), present, strict=True)
        }
        members = self._members(ranks, rng)
        train, valid, test = (self._rows(members & (sides == side), views) for side in (TRAIN, VALID, TEST))
        return Split(train, valid, test)

    def _members(self, ranks: Ints, rng: np.random.Generator) -> Mask:
        """(tasks, images). Of the images of each rank, a task has its own digit and random others."""
        tasks = int(self.digit.max()) + 1
        luck = rng.random((tasks, ranks.max() + 1, tasks))
        luck[np.arange(tasks), :, np.arange(tasks)] = -1
        return luck.argsort().argsort()[:, ranks, self.digit] <= (self.source.negatives or tasks)

    def _rows(self, members: Mask, views: dict[str, Floats]) -> Dataset:
        task, image = np.nonzero(members)
        positive = self.digit[image] == task
        return Dataset(
            x=np.empty((len(image), 0)),
            y=np.where(positive, 1.0, -1.0),
            tasks=task[:, None],
            shape=(len(members),),
            groups=image,
            views={name: view[image] for name, view in views.items()},
        )


def _standardise(view: Floats, present: Mask, training: Mask) -> Floats:
    """Z-scores by the training images that have the view; zeros for any image that lacks it."""
    seen = view[present & training]
    if not len(seen):
        return np.zeros_like(view)
    spread = np.where(np.ptp(seen, axis=0) > 0, seen.std(axis=0), np.inf)
    return (view - seen.mean(axis=0)) / spread * present[:, None]
