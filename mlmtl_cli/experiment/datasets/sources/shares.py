"""The protocol of Lu et al. (2017): a share for training, 10% for validation and 40% for testing."""

from typing import ClassVar

import numpy as np

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.sources.base import Source

VALID_SHARE, TEST_SHARE = 0.1, 0.4
TRAIN, VALID, TEST, UNUSED = range(4)


class SharesSource(Source):
    """Multi-view data with one task mode, whose sizes are training shares."""

    size_label: ClassVar[str] = "Training share"

    @property
    def modes(self) -> int:
        return 1

    def check_size(self, size: float) -> None:
        if not 0 < size <= 0.5:
            raise ValueError(f"{size} is not a training share; give one above 0 and up to 0.5, such as 0.3")


def random_ranks(strata: Ints, rng: np.random.Generator) -> Ints:
    """Each item's place in a random order of its stratum."""
    order = np.lexsort([rng.random(len(strata)), strata])
    rank = np.empty_like(order)
    rank[order] = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    return rank


def draw_sides(strata: Ints, share: float, rng: np.random.Generator) -> Ints:
    """The side of each item, with every stratum divided in the same proportions."""
    return sides_by_rank(random_ranks(strata, rng), strata, share)


def sides_by_rank(ranks: Ints, strata: Ints, share: float) -> Ints:
    # Training comes last, so that its share moves no test or validation item.
    place = (ranks + 0.5) / np.bincount(strata)[strata]
    sides = np.array([TEST, VALID, TRAIN, UNUSED])[
        np.digitize(place, np.cumsum([TEST_SHARE, VALID_SHARE, share]))
    ]
    if not np.bincount(sides, minlength=UNUSED)[:UNUSED].all():
        raise InputError(f"a training share of {share:g} leaves a side of the split empty. Use more data.")
    return sides
