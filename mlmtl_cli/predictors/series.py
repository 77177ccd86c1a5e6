"""One way to forecast a panel: a path and seasons for every series, and the effects of known features."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.stored import Stored
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.predictors.calendar import FARTHEST, Calendar

# The horizons at which a path is held. It is straight between them, and flat beyond.
KNOTS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256])
MOST_LOG = 20.0  # of a factor
LEAST_FACTOR = 0.01  # of a season

# With level l and season s, a series is l + s, l·(1 + s) or exp(l + s).
Scale = Literal["plain", "ratio", "log"]
LinkName = Literal["identity", "log"]


def cell_keys(series: Ints, periods: Ints | np.integer) -> Ints:
    """Integers that rise by series and then by period."""
    return (series * 4 + 2) * FARTHEST + periods


def series_tasks(data: Dataset) -> Ints:
    """The rows' tasks, with one level for a mode that is the time column."""
    if data.schema is None or data.schema.time_mode is None:
        return data.tasks
    return data.tasks * (np.arange(data.tasks.shape[1]) != data.schema.time_mode)


def along(paths: Floats, series: Ints, horizons: Ints | Floats) -> Floats:
    """Read paths (S, KNOTS) at any horizons."""
    place = np.interp(horizons, KNOTS, np.arange(len(KNOTS), dtype=float))
    left = np.minimum(place.astype(np.intp), len(KNOTS) - 2)
    return paths[series, left] + (place - left) * (paths[series, left + 1] - paths[series, left])


def of_relatives(values: Floats, known: Ints, tasks: Ints) -> Floats:
    """For `tasks`: the mean of the `known` tasks' values (S, k), plus what each of its levels adds."""
    values = values[: len(known)]
    left = values - (mean := values.mean(axis=0))
    sizes = (
        np.maximum(known.max(axis=0), tasks.max(axis=0, initial=0)) + 2
    )  # the last is for an unknown level
    added = [np.zeros((size, values.shape[1])) for size in sizes]
    for _ in range(3):  # backfitting, since the known tasks are seldom balanced
        for codes, own in zip(known.T, added, strict=True):
            left = left + own[codes]
            own[:] = sum_by(codes, left, len(own)) / (np.bincount(codes, minlength=len(own)) + 0.3)[:, None]
            left -= own[codes]
    return mean + sum(own[codes] for codes, own in zip(tasks.T, added, strict=True))


def with_logs(x: Floats, columns: Ints, logs: Floats) -> Floats:
    """Each log is scaled to follow its column, so a slope is still per unit. Near zero it turns straight."""
    x, (zero, least, slope, shift) = x.copy(), logs
    ratios = (x[:, columns] - zero) / (least - zero)
    x[:, columns] = slope * (np.log(np.maximum(ratios, 0.5)) + np.minimum(2 * ratios - 1, 0)) + shift
    return x


@dataclass(frozen=True, eq=False)
class FeatureEffects(Stored):
    """What the features add to a series, or under the log link multiply it by."""

    kind = "feature_effects"

    link: LinkName
    additive: Additive
    logged: Ints  # the columns of x that enter as logs, such as a price
    logs: Floats  # (4, logged) each one's zero and least value in x, and the slope and shift of its log

    def inputs(self, data: Dataset) -> Dataset:
        """The rows as `additive` takes them."""
        x, logs = data.unchanged, (self.logged, self.logs)
        data = replace(data, unchanged=None if x is None else with_logs(x, *logs), groups=None)
        return replace(data, x=with_logs(data.x, *logs), tasks=series_tasks(data))

    def scores(self, data: Dataset) -> Floats:
        """(n,) on the scale of the link, without the tasks' intercepts."""
        data = self.inputs(data)
        tasks, position = data.task_index
        scores = self.additive.predict(data) - self.additive.task_weights(tasks)[position, 0]
        return scores if self.link == "identity" else scores.clip(-MOST_LOG, MOST_LOG)


def with_effects(values: Floats, link: LinkName | None, scores: dict[str, Floats], sign: int = 1) -> Floats:
    """`values` with the features' effects put in, or for a sign of -1 taken out."""
    if link is None:
        return values
    return values + sign * scores[link] if link == "identity" else values * np.exp(sign * scores[link])


@dataclass(frozen=True, eq=False)
class Closures(Stored):
    """The target is zero in a row where any of these columns of x, times its sign, reaches its edge."""

    kind = "closures"

    columns: Ints
    signs: Ints
    edges: Floats

    def hold(self, x: Floats) -> Mask:
        return np.count_nonzero(x[:, self.columns] * self.signs >= self.edges, axis=1) > 0


@dataclass(frozen=True, eq=False)
class Placed:
    """Rows to predict."""

    series: Ints
    period: Ints
    horizon: Ints  # periods after the series' last; 0 or less within its history
    scores: dict[str, Floats]  # of the features, by link
    is_open: Mask
    x: Floats

    def take(self, rows: Mask) -> "Placed":
        scores = {link: each[rows] for link, each in self.scores.items()}
        return Placed(
            self.series[rows], self.period[rows], self.horizon[rows], scores, self.is_open[rows], self.x[rows]
        )


@dataclass(frozen=True, eq=False)
class Season(Stored):
    kind = "season"

    cycle: float  # periods
    table: Floats  # (S, phases), or one row for all series; with `profiles`, (S, k) how much of each it has
    profiles: Floats | None = None  # (k, phases)
    least: float | None = None  # of their mix
    slips: Floats | None = None  # (phases,) the mean of `Calendar.slips` over the periods that taught each

    def at(self, calendar: Calendar, series: Ints, periods: Ints) -> Floats:
        """Weeks begin on other dates each year, so one gets a part of each phase that it overlaps."""
        series, phases = series % len(self.table), calendar.phases(periods, self.cycle)
        own = self._of_phases(series, phases)
        if self.slips is None or (slips := calendar.slips(periods, self.cycle)) is None:
            return own
        slips = (slips - self.slips[phases]).clip(-1, 1)
        beside = self._of_phases(series, (phases + np.where(slips > 0, 1, -1)) % len(self.slips))
        return own + np.abs(slips) * (beside - own)

    def _of_phases(self, series: Ints, phases: Ints) -> Floats:
        if self.profiles is None:
            return self.table[series, phases]
        return np.einsum("nk,nk->n", self.table[series], self.profiles.T[phases]).clip(self.least or -np.inf)


@dataclass(frozen=True, eq=False)
class Holidays(Stored):
    """A season that is 0 on all but some days."""

    kind = "holidays"

    occasions: Ints  # rising, as `Calendar.days_or_periods` numbers them
    effects: Floats
    table: Floats  # (S, 1) how strongly each series feels them
    least: float | None = None

    def at(self, calendar: Calendar, series: Ints, periods: Ints) -> Floats:
        asked = calendar.days_or_periods(periods)
        place = self.occasions.searchsorted(asked)
        effects = np.append(self.effects, 0.0)[place] * (np.append(self.occasions, 0)[place] == asked)
        return np.maximum(effects * self.table[series % len(self.table), 0], self.least or -np.inf)


@dataclass(frozen=True, eq=False)
class Smoother(Stored):
    kind = "forecast_member"

    scale: Scale
    paths: Floats  # (S, KNOTS) the level after each series' last period
    seasons: tuple[Season | Holidays, ...] = ()
    link: LinkName | None = None  # of the features' effects, if it uses them
    offsets: Floats | None = None  # (S,) added before taking logs
    stops_at_zero: bool = False  # or else its negative values would cancel the other members' in the blend

    def means(self, calendar: Calendar, rows: Placed, levels: Floats | None = None) -> Floats:
        """`levels` stand in for the paths."""
        means = along(self.paths, rows.series, rows.horizon) if levels is None else levels
        for season in self.seasons:
            part = season.at(calendar, rows.series, rows.period)
            means = means * (1 + part) if self.scale == "ratio" else means + part
        if self.offsets is not None:
            # A steep trend in logs must not explode: past a factor of e, growth goes on in a straight line.
            excess = np.maximum(
                along(self.paths, rows.series, rows.horizon) - self.paths[rows.series, 0] - 1, 0
            )
            means = np.exp(means - excess) * (1 + excess) - self.offsets[rows.series]
        # Below zero, an effect that multiplies would go the wrong way.
        means = with_effects(means.clip(0) if self.link == "log" else means, self.link, rows.scores)
        return means.clip(0) if self.stops_at_zero else means

    def borrowed(self, known: Ints, tasks: Ints, levels: Floats) -> "Smoother":
        """For `tasks` at those `levels`, with the trend and seasons of the known tasks of their levels."""
        steps: Floats = self.paths - self.paths[:, :1]
        least = -np.inf
        if self.scale == "ratio":
            steps = (steps / np.maximum(self.paths[:, :1], 1e-300)).clip(-1, 2)
            least = LEAST_FACTOR - 1
        steps = of_relatives(steps, known, tasks) * (levels[:, None] if self.scale == "ratio" else 1.0)
        seasons = tuple(
            replace(each, table=of_relatives(each.table, known, tasks).clip(-np.inf if each.least else least))
            if len(each.table) > 1
            else each
            for each in self.seasons
        )
        return Smoother(self.scale, levels[:, None] + steps, seasons, self.link)
