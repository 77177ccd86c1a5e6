"""The unlike forecasts that are blended, each from one history and nothing later."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.optimize import nnls

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.context import HolidayDates
from mlmtl_cli.core.limits import is_positive
from mlmtl_cli.core.threads import side_by_side
from mlmtl_cli.predictors.forecast import Forecast, Spreads
from mlmtl_cli.predictors.series import (
    KNOTS,
    Closures,
    FeatureEffects,
    Holidays,
    Scale,
    Season,
    Smoother,
    with_effects,
)
from mlmtl_cli.predictors.series_trees import TreeSmoother
from mlmtl_cli.solvers.forecast.effects import feature_columns
from mlmtl_cli.solvers.forecast.holidays import fit_holidays, with_strengths
from mlmtl_cli.solvers.forecast.naive import equal_blend
from mlmtl_cli.solvers.forecast.panel import Panel
from mlmtl_cli.solvers.forecast.profiles import Learned
from mlmtl_cli.solvers.forecast.seasons import fit_season, undisturbed, without_season
from mlmtl_cli.solvers.forecast.smoothing import Adjusted, memory
from mlmtl_cli.solvers.forecast.trading_days import fit_trading_days, has_trading_days
from mlmtl_cli.solvers.forecast.trees import LONGEST, Pasts, tree_inputs

# How much of the series' own drift, and of the panel's, each smoothing takes for granted.
DRIFTS = {"added": (0.25, 0.25), "multiplied": (0.0, 0.6), "log": (0.0, 0.0)}
TREES = "trees"
# Of a series' size, added before taking logs; more where it has zeros. Much more would bend steady growth.
OFFSET = 0.05
LONG = 31  # periods; a longer cycle has few repeats to be learned from, so one member does without

Events = Callable[[Panel, Floats, Floats, Scale], Holidays]  # from the cells' values and weights


@dataclass(frozen=True, eq=False)
class Shared:
    """What is settled for all series before their members are fitted."""

    horizon: int
    season: int
    cycles: tuple[float, ...]
    effects: FeatureEffects | None
    closures: Closures | None
    multiplies: bool  # the seasons of the main member
    named: HolidayDates
    tree_pairs: int  # of an origin and a later cell, from which trees are grown; 0 for no trees
    trees: TreeSmoother | None  # of an earlier fit, which serve again
    learned: Learned  # of the seasons; a fit adds what is missing
    sample: Forecast | None = None  # of other series, whose members and holidays these are to have


@dataclass(frozen=True, eq=False)
class _Decomposed:
    adjusted: Adjusted
    member: Smoother  # still without paths
    trust: Floats  # (C,) the cells' weights, whatever their season and features

    def smoothed(self, own_drift: float, shared_drift: float, trends: bool = True) -> tuple[Floats, Floats]:
        """Only logs have shocks of one size in all series."""
        if self.member.scale == "log":
            return self.adjusted.smoothed_apart(trends)
        return self.adjusted.smoothed(own_drift, shared_drift, trends)

    def along(self, paths: Floats, variances: Floats) -> Smoother:
        """On the log scale, the errors' variance and skew turn the mean log into the log mean."""
        if self.member.scale == "log":
            paths = paths + (np.minimum(variances[:, 0], 1) * self.adjusted.smearing)[:, None]
        return replace(self.member, paths=paths)


class Members:
    """All take out the same effects of features. Where what is left is often negative, all are plain."""

    def __init__(self, panel: Panel, shared: Shared) -> None:
        self.panel, self.shared, effects = panel, shared, shared.effects
        # What is left after a scale's first stages, which several members may have in common.
        self._staged: dict[tuple[object, ...], tuple[Season | Holidays, Floats, Floats, Floats]] = {}
        self._holidays = partial(fit_holidays, named=shared.named, searches=self._searches)
        self.link = effects.link if effects else None
        scores: dict[str, Floats] = {effects.link: effects.scores(panel.data)} if effects else {}
        self.y = with_effects(panel.data.y, self.link, scores, -1)
        self.positive = panel.is_positive and is_positive(self.y)
        if shared.sample:
            self.positive = any(each.scale == "log" for each in shared.sample.members.values())
        self.weights: Floats = (
            panel.weights / panel.series_means(panel.weights, np.ones(len(panel.series)))[panel.series]
        )
        for each in scores.values():
            self.weights = _wary_of_effects(
                panel, panel.cell_means(self.y), self.weights, panel.cell_means(each)
            )

    def fit(self, seed: int) -> Forecast:
        panel, shared = self.panel, self.shared
        plain = self._decomposed("plain", shared.cycles)  # first, since the others use what it has `learned`
        main = "multiplied smoothing" if shared.multiplies else "added smoothing"
        variances: dict[str, Floats] = {}

        def smoothed(name: str, each: _Decomposed) -> dict[str, Smoother]:
            paths, variances[name] = each.smoothed(*DRIFTS[name])
            found = {f"{name} smoothing": paths}
            if name != "added" and self._wants(f"{name} regression"):  # a third would add nothing
                found[f"{name} regression"] = each.adjusted.regressed(paths, any(DRIFTS[name]))
            return {key: each.along(own, variances[name]) for key, own in found.items()}

        def in_units() -> tuple[_Decomposed, dict[str, Smoother], dict[str, Smoother]]:
            ratio = self._decomposed("ratio", shared.cycles)
            members, leader = (
                smoothed("added", plain) | smoothed("multiplied", ratio),
                ratio if shared.multiplies else plain,
            )
            has_trees = shared.tree_pairs and self._wants(TREES)
            return (
                leader,
                members,
                {TREES: self._trees(members[main], leader.trust, seed)} if has_trees else {},
            )

        def in_logs() -> tuple[_Decomposed, dict[str, Smoother]]:
            members = smoothed("log", log := self._decomposed("log", shared.cycles))
            if self._wants("level"):
                short = tuple(each for each in shared.cycles if each <= LONG)
                simple = self._decomposed("log", short) if short != shared.cycles else log
                members["level"] = simple.along(*simple.smoothed(0, 0, trends=False))
            return log, members

        (leader, members, trees), (log, logged) = side_by_side(in_units, in_logs)
        members |= logged | trees
        spreads = Spreads(
            plain=variances["added"][:, 0] + self._within_cells(plain),  # later ones hold its missed trend
            relative=variances["log"] * self.positive,
            rough=log.adjusted.roughness,
            offsets=np.zeros(len(panel.tasks)) if log.member.offsets is None else log.member.offsets,
            steps=_steps(panel, shared.season),
            counts=np.diff(panel.starts),
            weights=panel.usual_weights,
        )
        return replace(
            equal_blend(panel, shared.season, members, main, leader.adjusted.fitted_levels()),
            effects={shared.effects.link: shared.effects} if shared.effects else {},
            spreads=spreads,
            horizon=shared.horizon,
            closures=shared.closures,
        )

    def _wants(self, name: str) -> bool:
        return self.shared.sample is None or name in self.shared.sample.members

    def _trees(self, main: Smoother, weights: Floats, seed: int) -> Smoother:
        """They find all but the longest seasons for themselves, and so err otherwise than the others."""
        panel, shared, values = self.panel, self.shared, self.panel.cell_means(self.y)
        given = tuple(each for each in main.seasons if isinstance(each, Holidays) or each.cycle > LONGEST)
        main = replace(main, seasons=given)
        for each in main.seasons:
            part = each.at(panel.calendar, panel.series, panel.period)
            values, weights = without_season(values, weights, part, main.scale)
        earlier = shared.trees
        if earlier and earlier.inputs and (shared.sample or earlier.inputs.cycles == shared.cycles):
            return Pasts(panel, values, weights, earlier.inputs).member(earlier.trees, main)
        inputs = tree_inputs(panel, shared.cycles, shared.horizon, feature_columns(panel.data))
        pasts = Pasts(panel, values, weights, inputs)
        return pasts.member(pasts.grow(shared.tree_pairs, seed), main)

    def _decomposed(self, scale: Scale, cycles: tuple[float, ...]) -> _Decomposed:
        panel, series, offsets, horizon = self.panel, self.panel.series, None, self.shared.horizon
        scale = scale if self.positive else "plain"
        values = panel.cell_means(self.y if scale == "plain" else self.y.clip(0))
        weights, trust = self.weights, panel.weights
        size = panel.series_means(values, weights * panel.recency(2 * memory(horizon)))
        size = np.maximum(size, 1e-3 * size[size > 0].min() if (size > 0).any() else 1e-12)
        units = size if scale != "log" and self.positive else np.ones(len(size))
        if scale == "log":
            zeros = panel.series_means(1.0 * (values <= 0), weights)
            offsets = np.maximum(panel.series_means(values, weights), size) * (OFFSET + 2 * zeros)
            values = np.log(values + offsets[series])
        seasons: list[Season | Holidays] = []
        stages = self._stages(cycles)
        for at, cycle in enumerate(stages, 1):
            if (key := (scale, *stages[:at])) in self._staged:
                season, values, weights, trust = self._staged[key]
                seasons.append(season)
                continue
            if callable(cycle):
                number = sum(isinstance(each, Holidays) for each in seasons)
                seasons.append(self._events(cycle, number, values, weights, scale))
            elif cycle < max(self.shared.cycles):
                seasons.append(fit_season(panel, values, weights, cycle, scale, self.shared.learned))
            else:
                calm, has_fallen = undisturbed(panel, values, weights, cycle)
                seasons.append(fit_season(panel, values, weights * calm, cycle, scale, self.shared.learned))
                # Peaks at any time of the cycle are no season, but they are part of the mean.
                weights, trust = weights * calm**has_fallen, trust * calm**has_fallen
            part = seasons[-1].at(panel.calendar, series, panel.period)
            values, weights = without_season(values, weights, part, scale)
            self._staged[key] = seasons[-1], values, weights, trust
        member = Smoother(
            scale, np.empty((0, len(KNOTS))), tuple(seasons), self.link, offsets, panel.stops_at_zero
        )
        return _Decomposed(Adjusted(panel, values, weights, units, horizon), member, trust)

    @property
    def _searches(self) -> bool:
        """Whether there are years of days, in which holidays can be found that nobody named."""
        return self.panel.calendar.is_daily and any(map(self.panel.calendar.is_year, self.shared.cycles))

    def _stages(self, cycles: tuple[float, ...]) -> list[float | Events]:
        """Holidays come before a year of days or weeks, which would blur them."""
        calendar, named = self.panel.calendar, self.shared.named
        years = [each for each in cycles if calendar.is_year(each)]
        stages: list[float | Events] = [each for each in cycles if each not in years]
        stages += [fit_trading_days] * has_trading_days(calendar, cycles)
        stages += [self._holidays] * bool(named or self._searches)
        return [*stages, *years]

    def _events(self, fit: Events, number: int, values: Floats, weights: Floats, scale: Scale) -> Holidays:
        """`number` counts the member's earlier Holidays."""
        if (sample := self.shared.sample) is None:
            return fit(self.panel, values, weights, scale)
        seasons = next(each.seasons for each in sample.members.values() if each.scale == scale)
        known = [each for each in seasons if isinstance(each, Holidays)][number]
        return with_strengths(known, self.panel, values, weights, scale)

    def _within_cells(self, plain: _Decomposed) -> Floats:
        """(S,) how single rows, which are what is forecast, vary about the mean of their cell."""
        panel, y = self.panel, self.y
        squares = panel.cell_means((y - panel.cell_means(y)[panel.cell]) ** 2)
        return panel.series_means(squares, panel.weights * plain.adjusted.recency)


def _wary_of_effects(panel: Panel, values: Floats, weights: Floats, scores: Floats) -> Floats:
    """(C,) lower where the features did much, as far as such cells err more: no two promotions are alike."""
    moved = (scores - panel.series_means(scores, weights)[panel.series]) ** 2
    moved, trust = moved / (moved.mean() + 1e-300), weights
    for _ in range(2):
        squares = (values - panel.moving_mean(values, trust, 9)) ** 2
        squares /= panel.variances(squares, trust)[panel.series]
        base, growth = nnls(np.column_stack([trust, trust * moved]), trust * squares)[0]
        trust = weights / (1 + growth / max(base, 0.01 * growth, 1e-300) * moved)
    return trust / panel.series_means(trust, np.ones(len(trust)))[panel.series]


def _steps(panel: Panel, season: int) -> Floats:
    """(S,) the mean squared change from one cell to the next, and over a season."""
    values, following = panel.cell_means(panel.data.y), np.flatnonzero(np.diff(panel.series) == 0) + 1
    earlier, later = np.hstack([panel.pairs(season), (following - 1, following)])
    series, count = panel.series[later], len(panel.tasks)
    sums = np.bincount(series, (values[later] - values[earlier]) ** 2, count)
    return sums / np.maximum(np.bincount(series, minlength=count), 1)
