"""Held-out rows that mimic a model's use. They depend on the rows' content, never on their order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mlmtl_cli.core.arrays import Mask
from mlmtl_cli.core.dataset import Dataset, Sample
from mlmtl_cli.core.keys import FOLDS, assign_folds

ENOUGH_HELD_OUT = 5000  # rows; further folds cost more than they tell


@dataclass(frozen=True, eq=False)
class Holdout:
    train: Sample
    valid: Sample


@dataclass(frozen=True, eq=False)
class Plan:
    """Settings are chosen on the holdouts; the model is then fitted on `final`.

    Where validation rows must not reach the weights, `final` is the only holdout's `train`.
    """

    final: Sample
    make_holdouts: Callable[[], Sequence[Holdout]] = field(repr=False)  # not called if nothing is tuned
    seed: int | None = None  # of the folds, if they were dealt from `final`

    @cached_property
    def holdouts(self) -> Sequence[Holdout]:
        return self.make_holdouts()

    def of_rows(self, data: Dataset) -> "Plan":
        """The same plan for `data`, which are the final rows with some values mended."""
        if data is self.final:
            return self
        if self.seed is not None:
            return cross_validation(data, self.seed)
        return Plan(
            data,
            lambda: [
                replace(each, train=data) if each.train is self.final else each for each in self.holdouts
            ],
        )

    def limited(self, held: int) -> "Plan":
        """With only the first holdouts, enough to hold out that many rows."""
        count = int(np.searchsorted(np.cumsum([len(each.valid) for each in self.holdouts]), held)) + 1
        return replace(self, make_holdouts=lambda: self.holdouts[:count])


def cross_validation(data: Dataset, seed: int, reduced: bool = False) -> Plan:
    """Tune on folds of rows or groups, or on the latest rows, then fit on all rows.

    If statistics will do for training, as `reduced` says, the training rows are not copied.
    """

    def holdouts() -> list[Holdout]:
        return [
            Holdout(data.stats_without(held) if reduced else data.take(~held), data.take(held))
            for held in held_out_rows(data, seed)
        ]

    return Plan(data, holdouts, seed)


def held_out_rows(data: Dataset, seed: int) -> list[Mask]:
    """The validation rows of each fold; none if the rows cannot be split."""
    if data.time is not None:
        masks = [latest_rows(data, 1 / FOLDS)]
    else:
        fold = assign_folds(data, seed, FOLDS)
        masks = [fold == index for index in range(min(FOLDS, -(-ENOUGH_HELD_OUT * FOLDS // len(data))))]
    return [held for held in masks if held.any() and not held.all()]


def latest_rows(data: Dataset, share: float) -> Mask:
    """About the latest `share` of the rows. Equal times stay together, and a group goes by its last time."""
    assert data.time is not None
    time = data.time
    if data.groups is not None:
        groups, position = np.unique(data.groups, return_inverse=True)
        last = np.full(len(groups), -np.inf)
        np.maximum.at(last, position, time)
        time = last[position]
    cut = np.quantile(time, 1 - share, method="lower")
    return time > cut if cut < time.max() else time == cut
