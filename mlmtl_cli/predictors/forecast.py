"""A panel's forecast: a blend of members, with its history and a guess for series that have none."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, distinct_rows, find_rows
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.core.stored import Stored
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.predictors.base import LinearPredictor
from mlmtl_cli.predictors.calendar import Calendar
from mlmtl_cli.predictors.series import (
    Closures,
    FeatureEffects,
    Placed,
    Smoother,
    along,
    cell_keys,
    series_tasks,
)

SLIGHT = 0.02  # of a variance; differences below it mean nothing


@dataclass(frozen=True, eq=False)
class SeriesHistory(Stored):
    """The periods in which each series had rows, sorted by series and then by period."""

    kind = "history"

    tasks: Ints  # (S, modes); a mode that is the time column holds 0
    starts: Ints  # (S + 1,) each series' first place in the arrays below
    periods: Ints
    values: Floats  # the period's mean target
    levels: Floats  # of the Forecast's `main` member
    is_whole: bool = True  # or else only each series' latest periods are kept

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


def as_series(tasks: Ints, rows: Dataset) -> Dataset:
    """Tasks without features, whose levels have the attributes that they have in `rows`, one for each."""
    bare = Dataset(np.empty((len(tasks), 0)), np.zeros(len(tasks)), tasks, rows.shape)
    if rows.schema is None:
        return bare
    return replace(bare, schema=replace(rows.schema, features=(), time=None), described=rows.described)


@dataclass(frozen=True, eq=False)
class NewLevels(Stored):
    """Where a series without history stands: an additive model of the levels of those with one.

    Those are at average features, so it reads the features' level means: what a discount does to one product
    says nothing of how a cheaper one sells.
    """

    kind = "series_levels"

    additive: Additive
    logged: bool

    def means(self, tasks: Ints, rows: Dataset | None = None) -> Floats:
        """`rows`, one for each task, bring their features and the attributes of their levels."""
        if rows is None:
            levels = self.additive.task_weights(tasks)[:, 0]
        else:
            levels = self.additive.predict(
                replace(as_series(tasks, rows), x=rows.x, unchanged=rows.unchanged)
            )
        return np.exp(levels) if self.logged else levels


@dataclass(frozen=True, eq=False)
class Spreads(Stored):
    """How much each series has varied."""

    kind = "series_spreads"

    plain: Floats  # (S,) the mean squared error of its smoothing, one period ahead
    relative: Floats  # (S, KNOTS) the same for log(value + offset), by horizon; 0 if values may be negative
    rough: Floats  # (S,) how far those logs have lately left their neighbours, which no forecast disturbs
    offsets: Floats  # (S,)
    steps: Floats  # (S,) its mean squared change over a period and over a season
    counts: Ints  # (S,) its periods with rows
    weights: Floats  # (S,) the mean weight of its rows

    def terms(self, series: Ints, horizons: Ints, values: Floats, paths: Floats) -> Floats:
        """(n, k) guesses at the variance of an error, each right for some kind of noise or of drift.

        The first two are the errors of the series' own smoothing.
        """
        sizes = (np.abs(values) + self.offsets[series]) * self.relative.any()
        relative = along(self.relative, series, horizons) * sizes**2
        own = np.array([self.plain[series], relative, self.steps[series]])
        # A series that has never moved may yet do so, as the quietest others have.
        quiet = np.quantile(self.steps[self.steps > 0], 0.1) if self.steps.any() else 1e-24
        steady = np.array([*np.where(own[2] > 0, own, quiet), sizes**2, sizes, np.ones(len(sizes))])
        moves = along(paths, series, horizons) - paths[series, 0]  # a trend may turn
        others = moves, sizes / self.counts[series], sizes * self.rough[series]
        return np.column_stack([*steady, *steady * horizons, *np.square(others)])

    def clues(self, series: Ints, horizons: Ints, values: Floats, paths: Floats, mix: Floats) -> Floats:
        """As `Predictor.error_clues`. `mix` weighs the terms."""
        horizons, sizes = np.maximum(horizons, 1), np.abs(values) * self.relative.any()
        terms = self.terms(series, horizons, values, paths)
        guess = np.sqrt(terms @ mix)
        # Against the others', or it would only tell the backtests apart.
        counts = self.counts[series] / self.counts.max()
        known = [*(terms.T[:2] / guess**2 + SLIGHT), horizons, self.weights[series], counts]
        return np.column_stack([guess, sizes / guess, np.log(known).T])


@dataclass(frozen=True, eq=False)
class Forecast(LinearPredictor):
    """Its values are the Dataset's y plus `shifts`, so that they are zero where the user's target is.

    As a linear predictor it is `explained`: each task's recent level, and its slopes.
    """

    kind = "panel_forecast"
    needs_time = True

    calendar: Calendar
    season: int
    history: SeriesHistory
    members: dict[str, Smoother]
    shares: Floats  # (S, members)
    main: str  # the member that gives fitted values, and lends its trends and seasons to new series
    effects: dict[str, FeatureEffects] = field(default_factory=dict)  # by link
    shifts: Floats = field(default_factory=lambda: np.zeros(1))  # (targets,)
    loss: str = "squared"  # whose link the scores are on
    new_levels: NewLevels | None = None
    first_series: int | None = None  # how many series `fit` saw, if `extend` has added others
    n_features: int = 0
    time_mode: int | None = None
    explained: FeatureEffects | None = None
    usual: dict[str, Floats] = field(default_factory=dict)  # (S, k) each feature's recent columns
    traits: tuple[str, ...] = ()  # the features that never change within a series
    horizon: int = 0  # that the backtests looked ahead
    errors: dict[str, float] = field(default_factory=dict)  # each member's in the backtests, over the blend's
    spreads: Spreads | None = None
    mix: Floats | None = None  # of the spreads' terms, whose weighted sum is about an error's variance
    closures: Closures | None = None

    def predict(self, data: Dataset) -> Floats:
        values, shifts = self.values(data), self.shifts_for(data.tasks)
        # Rounding must leave a zero just below it, where a limit restores it, and not above.
        return get_likelihood(self.loss).link(values - shifts - 1e-14 * np.abs(shifts) * (values == 0))

    def shifts_for(self, tasks: Ints) -> Floats:
        return self.shifts[tasks[:, -1] % len(self.shifts)]

    @property
    def multiplies(self) -> bool:
        return self.explained is not None and self.explained.link == "log"

    def explained_rows(self, data: Dataset) -> Dataset:
        return data if self.explained is None else self.explained.inputs(data)

    def own_tasks(self, tasks: Ints) -> Ints:
        return tasks * (np.arange(tasks.shape[1]) != self.time_mode)

    @property
    def validation_words(self) -> tuple[str, str]:
        if not self.horizon:
            return (
                "the latest rows",
                f"The baseline repeats each series' last {'season' if self.season > 1 else 'value'}.",
            )
        earlier = f"value {self.season} periods earlier" if self.season > 1 else "last value"
        baseline = f"The baseline is each task's {earlier}. A period lasts {self.calendar.describe()}."
        return f"backtests up to {self.horizon} period(s) ahead", baseline

    def horizons(self, data: Dataset) -> Ints:
        """From the panel's last period, since that is when the shocks that series share begin."""
        assert data.time is not None
        return np.maximum(self.calendar.periods(data.time) - self.history.last[: self.first_series].max(), 1)

    def error_clues(self, data: Dataset, means: Floats) -> Floats:
        if self.spreads is None or self.mix is None or self.new_levels is None:
            return super().error_clues(data, means)
        assert data.time is not None
        series, values = (
            find_rows(self.history.tasks, series_tasks(data)),
            means + self.shifts_for(data.tasks),
        )
        horizons = self.calendar.periods(data.time) - self.history.last[series]
        paths = self.members[self.main].paths
        clues = self.spreads.clues(series, horizons, values, paths, self.mix)
        # The error of a new series is mostly that of its level.
        sizes = paths[: self.first_series, 0]
        clues[series < 0] = self.spreads.clues(
            np.array([sizes.argmax()]), np.ones(1, dtype=int), sizes.max()[None], paths, self.mix
        )
        guess = (
            np.abs(values) + SLIGHT * np.abs(sizes).mean()
            if self.new_levels.logged
            else 0 * values + sizes.std()
        )
        clues[series < 0, 0] = (
            guess[series < 0] + np.sqrt(self.spreads.steps[: self.first_series].min()) + 1e-12
        )
        clues[:, 0] *= self._is_open(data)
        return clues

    def _is_open(self, data: Dataset) -> Mask:
        return np.ones(len(data), dtype=bool) if self.closures is None else ~self.closures.hold(data.x)

    def place(self, data: Dataset) -> Placed:
        """A series without history is numbered -1, and its horizon counts from the panel's last period."""
        assert data.time is not None
        series, periods = find_rows(self.history.tasks, series_tasks(data)), self.calendar.periods(data.time)
        last = np.append(self.history.last, self.history.last[: self.first_series].max())
        scores = {link: each.scores(data) for link, each in self.effects.items()}
        return Placed(series, periods, periods - last[series], scores, self._is_open(data), data.x)

    def by_member(self, rows: Placed, target: Ints) -> Floats:
        """(members, n), for rows after their series' history."""
        return np.array([each.means(self.calendar, rows) for each in self.members.values()]) * rows.is_open

    def values(self, data: Dataset) -> Floats:
        rows = self.place(data)
        values, main = np.empty(len(data)), self.members[self.main]
        is_new, is_ahead = rows.series < 0, rows.horizon > 0
        ahead, within = rows.take(is_ahead & ~is_new), rows.take(~is_ahead & ~is_new)
        by_member = self.by_member(ahead, data.target[is_ahead & ~is_new])
        values[is_ahead & ~is_new] = np.einsum("mn,nm->n", by_member, self.shares[ahead.series])
        if len(within.series):
            levels = self.history.levels_at(within.series, within.period)
            values[~is_ahead & ~is_new] = main.means(self.calendar, within, levels)
        if is_new.any():
            values[is_new] = self._of_new_series(data.take(is_new), rows.take(is_new))
        return values * rows.is_open

    def _of_new_series(self, data: Dataset, rows: Placed) -> Floats:
        tasks, series = distinct_rows(series_tasks(data))
        main, rows = self.members[self.main], replace(rows, series=series)
        if self.new_levels is None:
            return self.borrowed(tasks).means(self.calendar, rows)
        # Rows of one task may differ in their level, since new levels share a code.
        levels = self.new_levels.means(
            tasks[series], self.effects[main.link].inputs(data) if main.link else data
        )
        member = self.borrowed(tasks, np.full(len(tasks), float(main.scale == "ratio")))
        steps = along(member.paths, series, rows.horizon)
        return member.means(self.calendar, rows, levels * steps if main.scale == "ratio" else levels + steps)

    def blended(self, shares: Floats) -> "Forecast":
        """A series that has yet to see a whole season leans on the member that lends it one."""
        lengths = self.history.last - self.history.periods[self.history.starts[:-1]] + 1
        own = np.minimum(lengths / min(self.season, lengths.max()), 1)[:, None]
        return replace(self, shares=own * shares + (1 - own) * [name == self.main for name in self.members])

    def forgotten(self, data: Dataset) -> Mask:
        history = self.history
        if history.is_whole:
            return super().forgotten(data)
        assert data.time is not None
        series = find_rows(history.tasks, series_tasks(data))
        return (series >= 0) & (
            self.calendar.periods(data.time) < history.periods[history.starts[:-1]][series]
        )

    def borrowed(self, tasks: Ints, levels: Floats | None = None) -> Smoother:
        """The main member for other series, by default at the levels that their tasks suggest."""
        main = self.members[self.main]
        if levels is None and self.new_levels is not None:
            levels = self.new_levels.means(tasks)
        elif levels is None:
            levels = main.paths[:, 0].mean() * np.ones(len(tasks))
        return main.borrowed(self.history.tasks[: self.first_series], tasks, levels)

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        """On the scale of its link. A forecast that explains nothing has only its series' levels."""
        tasks = self.own_tasks(tasks)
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
        return facts
