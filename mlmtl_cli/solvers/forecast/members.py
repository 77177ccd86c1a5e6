"""The unlike forecasts that are blended, each from one history and nothing later."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import nnls

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.context import HolidayDates
from mlmtl_cli.core.limits import is_positive
from mlmtl_cli.predictors.forecast import Forecast, Spreads
from mlmtl_cli.predictors.series import KNOTS, FeatureEffects, Holidays, Scale, Season, Smoother, with_effects
from mlmtl_cli.solvers.forecast.cycles import season_of
from mlmtl_cli.solvers.forecast.holidays import fit_holidays
from mlmtl_cli.solvers.forecast.naive import equal_blend
from mlmtl_cli.solvers.forecast.panel import Panel
from mlmtl_cli.solvers.forecast.profiles import Learned
from mlmtl_cli.solvers.forecast.seasons import fit_season, undisturbed, without_season
from mlmtl_cli.solvers.forecast.smoothing import Adjusted, memory

# How much of the series' own drift, and of the panel's, each smoothing takes for granted.
DRIFTS = {"added": (0.25, 0.25), "multiplied": (0.0, 0.6), "log": (0.0, 0.0)}
SCALES: tuple[Scale, ...] = "plain", "ratio", "log"
OFFSET = 0.2  # of a series' size, added before taking logs; more where it has zeros
LONG = 31  # periods; a longer cycle has few repeats to be learned from, so one member does without


@dataclass(frozen=True, eq=False)
class _Decomposed:
    adjusted: Adjusted
    member: Smoother  # still without paths

    def along(self, paths: Floats, variances: Floats) -> Smoother:
        """On the log scale, the errors' variance and skew turn the mean log into the log mean."""
        if self.member.scale == "log":
            paths = paths + (np.minimum(variances[:, 0], 1) * self.adjusted.smearing)[:, None]
        return replace(self.member, paths=paths)


class Members:
    """All take out the same effects of features. Where what is left is often negative, all are plain."""

    def __init__(
        self,
        panel: Panel,
        horizon: int,
        effects: FeatureEffects | None,
        learned: Learned,
        named: HolidayDates,
    ) -> None:
        self.panel, self.horizon, self.learned, self.named = panel, horizon, learned, named
        self.effects: dict[str, FeatureEffects] = {effects.link: effects} if effects else {}
        self.link = effects.link if effects else None
        scores = {link: each.scores(panel.data) for link, each in self.effects.items()}
        self.y = with_effects(panel.data.y, self.link, scores, -1)
        self.positive = panel.is_positive and is_positive(self.y)
        self.weights: Floats = (
            panel.weights / panel.series_means(panel.weights, np.ones(len(panel.series)))[panel.series]
        )
        for each in scores.values():
            self.weights = _wary_of_effects(
                panel, panel.cell_means(self.y), self.weights, panel.cell_means(each)
            )

    def fit(self, cycles: tuple[float, ...], multiplies: bool) -> Forecast:
        panel, season = self.panel, season_of(cycles)
        cycles = tuple(each for each in cycles if each < panel.length)
        short = tuple(each for each in cycles if each <= LONG)
        self.longest = max(cycles, default=0)
        self.searches = panel.calendar.is_daily and any(map(panel.calendar.is_year, cycles))
        plain, ratio, log = (self._decomposed(scale, cycles) for scale in SCALES)
        members, variances = {}, {}
        for (name, drifts), each in zip(DRIFTS.items(), (plain, ratio, log), strict=True):
            paths, variances[name] = each.adjusted.smoothed(*drifts)
            members[f"{name} smoothing"] = each.along(paths, variances[name])
            paths = each.adjusted.regressed(paths, any(drifts))
            members[f"{name} regression"] = each.along(paths, variances[name])
        simple = self._decomposed("log", short) if short != cycles else log
        members["level"] = simple.along(*simple.adjusted.smoothed(0, 0, trends=False))

        multiplies = multiplies or (self.positive and panel.has_unlike_sizes)
        main, leader = ("multiplied smoothing", ratio) if multiplies else ("added smoothing", plain)
        forecast = equal_blend(panel, season, members, main, leader.adjusted.fitted_levels())
        spreads = Spreads(
            plain=variances["added"] + self._within_cells(plain)[:, None],
            relative=variances["log"] * self.positive,
            offsets=np.zeros(len(panel.tasks)) if log.member.offsets is None else log.member.offsets,
            steps=_steps(panel, season),
            counts=np.diff(panel.starts),
            weights=panel.usual_weights,
        )
        return replace(forecast, effects=self.effects, spreads=spreads)

    def _decomposed(self, scale: Scale, cycles: tuple[float, ...]) -> _Decomposed:
        panel, series, offsets = self.panel, self.panel.series, None
        scale = scale if self.positive else "plain"
        values = panel.cell_means(self.y if scale == "plain" else self.y.clip(0))
        weights: Floats = self.weights
        size = panel.series_means(values, weights * panel.recency(2 * memory(self.horizon)))
        size = np.maximum(size, 1e-3 * size[size > 0].min() if (size > 0).any() else 1e-12)
        units = size if scale != "log" and self.positive else np.ones(len(size))
        if scale == "log":
            zeros = panel.series_means(1.0 * (values <= 0), weights)
            offsets = np.maximum(panel.series_means(values, weights), size) * (OFFSET + 2 * zeros)
            values = np.log(values + offsets[series])
        seasons: list[Season | Holidays] = []
        for cycle in self._stages(cycles):
            if cycle is None:
                seasons.append(fit_holidays(panel, values, weights, scale, self.named, self.searches))
            else:
                weights = weights * (
                    undisturbed(panel, values, weights, cycle) if cycle == self.longest else 1
                )
                seasons.append(fit_season(panel, values, weights, cycle, scale, self.learned))
            part = seasons[-1].at(panel.calendar, series, panel.period)
            values, weights = without_season(values, weights, part, scale)
        member = Smoother(scale, np.empty((0, len(KNOTS))), tuple(seasons), self.link, offsets)
        return _Decomposed(Adjusted(panel, values, weights, units, self.horizon), member)

    def _stages(self, cycles: tuple[float, ...]) -> list[float | None]:
        """None stands for the holidays. They come before a year of days or weeks, which would blur them."""
        years = [each for each in cycles if self.panel.calendar.is_year(each)]
        holidays = [None] * bool(self.named or self.searches)
        return [*(each for each in cycles if each not in years), *holidays, *years]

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
