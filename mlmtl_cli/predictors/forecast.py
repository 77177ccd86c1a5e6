"""A panel's forecast: a blend of members, with its history and a guess for series that have none."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, find_rows
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.predictors.base import LinearPredictor, Stored
from mlmtl_cli.predictors.calendar import Calendar
from mlmtl_cli.predictors.series import MOST_LOG, Effects, Member, Placed, cell_keys, series_tasks


def target_of(tasks: Ints, count: int) -> Ints:
    """(n,) which of `count` targets each row has: several are the last mode."""
    return tasks[:, -1] if count > 1 else np.zeros(len(tasks), dtype=np.int64)


@dataclass(frozen=True, eq=False)
class History(Stored):
    """The periods in which each series had rows, sorted by series and then by period."""

    kind = "history"

    tasks: Ints  # (S, modes); a mode that is the time column holds 0
    starts: Ints  # (S + 1,) each series' first place in the arrays below
    periods: Ints
    values: Floats  # the period's mean target
    levels: Floats  # of the Forecast's `main` member

    @property
    def last(self) -> Ints:
        return self.periods[self.starts[1:] - 1]

    def levels_at(self, series: Ints, periods: Ints) -> Floats:
        keys = cell_keys(np.repeat(np.arange(len(self.tasks)), np.diff(self.starts)), self.periods)
        asked = cell_keys(series, np.maximum(periods, self.periods[self.starts[series]]))
        after = keys.searchsorted(asked)
        before = np.maximum(after - 1, self.starts[series])
        back = (keys[after] - asked) / np.maximum(keys[after] - keys[before], 1)
        return self.levels[after] + back * (self.levels[before] - self.levels[after])


@dataclass(frozen=True, eq=False)
class NewLevels(Stored):
    """Where a series without history stands: an additive model of the levels of those with one."""

    kind = "new_levels"

    additive: Additive
    logged: bool

    def means(self, tasks: Ints) -> Floats:
        levels = self.additive.task_weights(tasks)[:, 0]
        return np.exp(levels + self._skew(tasks)) if self.logged else levels

    def half_widths(self, tasks: Ints, means: Floats, deviations: float) -> Floats:
        """(2, n) from the means down and up to that many standard deviations."""
        reach = np.sqrt(self._variances(tasks)) * [[-deviations], [deviations]]
        return np.abs(
            means * np.expm1(reach.clip(max=MOST_LOG) - self._skew(tasks)) if self.logged else reach
        )

    def _skew(self, tasks: Ints) -> Floats:
        """A log-normal's log mean less its mean log, unless it is so wide that a few values make its mean."""
        return np.minimum(self._variances(tasks), 1) / 2

    def _variances(self, tasks: Ints) -> Floats:
        variances = np.ones(len(tasks))
        for term in self.additive.terms[1:]:
            assert term.rows is not None
            rows = np.append(term.rows, 0)[find_rows(term.units, tasks[:, term.index])]
            variances += 1 / (1 / term.variances[0] + rows)
        return variances * self.additive.noise


@dataclass(frozen=True, eq=False)
class Forecast(LinearPredictor):
    """Its values are the Dataset's y plus `shifts`, so that they are zero where the user's target is.

    As a linear predictor it is `explained`: each task's recent level, and its slopes.
    """

    kind = "forecast"

    calendar: Calendar
    season: int
    history: History
    members: dict[str, Member]
    shares: Floats  # (S, members)
    main: str  # the member that gives fitted values, and lends its trends and seasons to new series
    limits: Floats  # (targets, 2) the least and the greatest possible value
    effects: dict[str, Effects] = field(default_factory=dict)  # by link
    shifts: Floats = field(default_factory=lambda: np.zeros(1))  # (targets,)
    loss: str = "squared"  # whose link the scores are on
    new_levels: NewLevels | None = None
    lenders: int | None = None  # how many series `fit` saw, if `extend` has added others
    n_features: int = 0
    time_mode: int | None = None
    explained: Effects | None = None
    usual: dict[str, Floats] = field(default_factory=dict)  # (S, k) each feature's recent columns
    traits: tuple[str, ...] = ()  # the features that never change within a series
    horizon: int = 0  # that the backtests looked ahead
    errors: dict[str, float] = field(default_factory=dict)  # each member's in the backtests, over the blend's

    def predict(self, data: Dataset) -> Floats:
        return get_likelihood(self.loss).link(self.values(data) - self.shifts_for(data.tasks))

    def shifts_for(self, tasks: Ints) -> Floats:
        return self.shifts[target_of(tasks, len(self.shifts))]

    def clipped(self, values: Floats, tasks: Ints) -> Floats:
        low, high = self.limits[target_of(tasks, len(self.limits))].T
        return values.clip(low, high)

    def place(self, data: Dataset) -> Placed:
        """A series without history is numbered -1, and its horizon counts from the panel's last period."""
        assert data.time is not None
        series, periods = find_rows(self.history.tasks, series_tasks(data)), self.calendar.periods(data.time)
        last = np.append(self.history.last, self.history.last[: self.lenders].max())
        scores = {link: each.scores(data) for link, each in self.effects.items()}
        return Placed(series, periods, periods - last[series], scores)

    def by_member(self, rows: Placed, tasks: Ints) -> Floats:
        """(members, n), for rows after their series' history."""
        return self.clipped(
            np.array([each.means(self.calendar, rows) for each in self.members.values()]), tasks
        )

    def values(self, data: Dataset) -> Floats:
        rows = self.place(data)
        values, main = np.empty(len(data)), self.members[self.main]
        is_new, is_ahead = rows.series < 0, rows.horizon > 0
        ahead, within = rows.take(is_ahead & ~is_new), rows.take(~is_ahead & ~is_new)
        by_member = self.by_member(ahead, data.tasks[is_ahead & ~is_new])
        values[is_ahead & ~is_new] = np.einsum("mn,nm->n", by_member, self.shares[ahead.series])
        if len(within.series):
            levels = self.history.levels_at(within.series, within.period)
            values[~is_ahead & ~is_new] = main.means(self.calendar, within, levels)
        if is_new.any():
            tasks, series = distinct_rows(series_tasks(data)[is_new])
            values[is_new] = self.lent(tasks).means(self.calendar, replace(rows.take(is_new), series=series))
        return self.clipped(values, data.tasks)

    def lent(self, tasks: Ints, levels: Floats | None = None) -> Member:
        """The main member for other series, by default at the levels that their tasks suggest."""
        main = self.members[self.main]
        if levels is None and self.new_levels is not None:
            levels = self.new_levels.means(tasks)
        elif levels is None:
            levels = main.paths[:, 0].mean() * np.ones(len(tasks))
        return main.lent(self.history.tasks[: self.lenders], tasks, levels)

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        """On the scale of its link. A forecast that explains nothing has only its series' levels."""
        tasks = tasks * (np.arange(tasks.shape[1]) != self.time_mode)
        if self.explained is None:
            levels = self.members[self.main].paths[:, 0]
            levels = np.append(levels, levels.mean())[find_rows(self.history.tasks, tasks)]
            return np.zeros((len(tasks), self.n_features)), get_likelihood(self.loss).link(
                levels - self.shifts_for(tasks)
            )
        slopes, intercepts = self.explained.additive.coefficients(tasks)
        return slopes, intercepts - self.shifts_for(tasks) * (self.explained.link == "identity")

    def level_factors(self) -> list[Floats] | None:
        return None if self.explained is None else self.explained.additive.level_factors()

    def describe(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"period": self.calendar.describe(), "season": self.season}
        if len(self.members) > 1:
            shares = dict(zip(self.members, self.shares.mean(axis=0).round(3).tolist(), strict=True))
            facts |= {
                "horizon": self.horizon,
                "blend": {"seen": shares},
                "error_ratios": {"seen": self.errors},
            }
        if (self.limits[:, 0] == 0).all():
            facts["support"] = [0.0, 1.0 if np.isfinite(self.limits[:, 1]).all() else None]
        return facts
