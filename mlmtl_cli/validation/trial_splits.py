"""Training and test rows for the trials on a user's table. The order of the rows plays no part."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mlmtl_cli.core.arrays import Ints, scramble
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.keys import assign_folds, row_keys
from mlmtl_cli.predictors.calendar import Calendar
from mlmtl_cli.solvers.forecast.panel import calendar_of
from mlmtl_cli.validation.origins import default_horizon

SplitKind = Literal["rows", "group", "task", "level", "time"]

LEAST_UNITS = 3  # so that every fit has two to share between
LEAST_HISTORY = 1 / 3  # of the periods lie before any origin


@dataclass(frozen=True, eq=False)
class Folds:
    rows: Dataset  # `groups` names what stays together
    independent: int  # the number of folds

    @classmethod
    def of(cls, rows: Dataset, kind: SplitKind, folds: int) -> "Folds":
        """There are fewer than `folds` if there are fewer things to hold out."""
        units = {"rows": None, "task": rows.task_index[1], "level": rows.tasks[:, 0]}.get(kind, rows.groups)
        count = len(rows) if units is None else len(np.unique(units))
        if count < LEAST_UNITS:
            raise InputError(
                f"{count} {kind.removesuffix('s')}(s) are too few to hold some out. "
                "Use another split, or more rows."
            )
        return cls(replace(rows, groups=units), min(folds, count))

    def split(self, trial: int, seed: int) -> tuple[Ints, Ints]:
        """Trials beyond the number of folds deal them afresh."""
        repeat, fold = divmod(trial, self.independent)
        seed = int(scramble(np.array([seed % 2**62]))[0]) + repeat * (self.independent + 1)
        tested = assign_folds(self.rows, seed, self.independent) == fold
        return np.flatnonzero(~tested), np.flatnonzero(tested)


@dataclass(frozen=True, eq=False)
class TimeSplits:
    """A trial trains on the rows up to its origin, and tests on the `horizon` periods after it."""

    calendar: Calendar
    periods: Ints  # of each row
    ends: Ints  # the last period of each row's group, so that a group stays on one side
    horizon: int
    origins: Ints  # first those whose test periods do not overlap, from the latest back; then those between
    independent: int  # how many the first are

    @classmethod
    def of(cls, rows: Dataset) -> "TimeSplits":
        assert rows.time is not None and rows.schema is not None
        calendar = calendar_of(rows)
        ends = periods = calendar.periods(rows.time)
        horizon = rows.schema.horizon or default_horizon(calendar, rows.schema.season, np.ptp(periods) + 1)
        if rows.groups is not None:
            group = np.unique(rows.groups, return_inverse=True)[1]
            last = np.full(group.max() + 1, periods.min())
            np.maximum.at(last, group, periods)
            ends = last[group]
        observed = np.unique(ends)
        if len(observed) < 2 or observed[-1] - observed[0] < horizon:
            raise InputError(
                f"there are too few distinct times to test on {horizon} period(s) and train on earlier ones. "
                "Use a shorter horizon, or another split."
            )
        earliest = observed[int(LEAST_HISTORY * (len(observed) - 1))]
        # Each window ends at a period that has rows, so that a gap in the history leaves no trial empty.
        apart = [observed[-1] - horizon]
        while (origin := observed[observed <= apart[-1]][-1] - horizon) >= earliest:
            apart.append(origin)
        between = np.setdiff1d(observed[observed - horizon >= earliest] - horizon, apart)
        origins = np.concatenate([apart, between[np.argsort(scramble(observed[-1] - between))]])
        return cls(calendar, periods, ends, horizon, origins, len(apart))

    def origin(self, trial: int) -> int:
        return int(self.origins[trial % len(self.origins)])

    def ahead(self, trial: int) -> Ints:
        return self.periods - self.origin(trial)

    def split(self, trial: int, seed: int) -> tuple[Ints, Ints]:
        origin = self.origin(trial)
        tested = (self.periods > origin) & (self.periods <= origin + self.horizon)
        return np.flatnonzero(self.ends <= origin), np.flatnonzero(tested)


def subsample(rows: Dataset, among: Ints, count: int, seed: int) -> Ints:
    """`count` of the positions `among`; a larger count keeps those of a smaller one."""
    keys = row_keys(replace(rows.take(among), groups=None), seed)
    return among[np.sort(np.argsort(keys)[:count])]
