"""The unlike forecasts that are blended, each from one history and nothing later."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.predictors.forecast import Forecast, Spreads
from mlmtl_cli.predictors.series import KNOTS, FeatureEffects, LinkName, Scale, Season, Smoother, with_effects
from mlmtl_cli.solvers.forecast.cycles import season_of
from mlmtl_cli.solvers.forecast.naive import SEASONAL, equal_blend, repeating
from mlmtl_cli.solvers.forecast.panel import Panel
from mlmtl_cli.solvers.forecast.profiles import Learned
from mlmtl_cli.solvers.forecast.seasons import fit_holidays, fit_season, without_season
from mlmtl_cli.solvers.forecast.smoothing import Adjusted, memory

# How much of the series' own drift, and of the panel's, each smoothing takes for granted.
DRIFTS = {"added": (0.25, 0.25), "multiplied": (0.0, 0.6), "log": (0.0, 0.0)}
SCALES: tuple[Scale, ...] = "plain", "ratio", "log"
OFFSET = 0.2  # of a series' size, added before taking logs; more where it has zeros
LONG = 31  # periods; a longer cycle has few repeats to be learned from, so one member does without
UNLIKE = 0.5  # the spread of the series' log sizes, beyond which they can lend each other only ratios


@dataclass(frozen=True, eq=False)
class _Decomposed:
    adjusted: Adjusted
    member: Smoother  # still without paths

    def along(self, paths: Floats, variances: Floats) -> Smoother:
        """On the log scale, half the variance turns the mean log into the log mean."""
        return replace(
            self.member, paths=paths + (self.member.scale == "log") * np.minimum(variances[:, :1], 1) / 2
        )


class Members:
    """Where a target is often negative, every member is on the plain scale."""

    def __init__(
        self, panel: Panel, horizon: int, effects: dict[str, FeatureEffects], learned: Learned
    ) -> None:
        self.panel, self.horizon, self.effects, self.learned = panel, horizon, effects, learned
        self.positive = panel.is_positive
        self.scores = {link: each.scores(panel.data) for link, each in effects.items()}

    def fit(self, cycles: tuple[float, ...], multiplies: bool) -> Forecast:
        panel, season = self.panel, season_of(cycles)
        cycles = tuple(each for each in cycles if each < panel.length)
        short = tuple(each for each in cycles if each <= LONG)
        plain, ratio, log = (self._decomposed(scale, cycles) for scale in SCALES)
        members, variances = {}, {}
        for (name, drifts), each in zip(DRIFTS.items(), (plain, ratio, log), strict=True):
            paths, variances[name] = each.adjusted.smoothed(*drifts)
            members[f"{name} smoothing"] = each.along(paths, variances[name])
            paths = each.adjusted.regressed(paths, any(drifts))
            members[f"{name} regression"] = each.along(paths, variances[name])
        simple = self._decomposed("log", short) if short != cycles else log
        members["level"] = simple.along(*simple.adjusted.smoothed(0, 0, trends=False))
        members[SEASONAL] = repeating(panel, season)

        multiplies = multiplies or (self.positive and np.log(ratio.adjusted.units).std() > UNLIKE)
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
        wanted: LinkName = "identity" if scale == "plain" else "log"
        link = wanted if wanted in self.effects else None
        y = panel.data.y if scale == "plain" else panel.data.y.clip(0)
        values = panel.cell_means(with_effects(y, link, self.scores, -1))
        weights: Floats = panel.weights / panel.series_means(panel.weights, np.ones(len(series)))[series]
        recent = weights * panel.recency(2 * memory(self.horizon))
        size = panel.series_means(panel.cell_means(panel.data.y) if scale == "plain" else values, recent)
        size = np.maximum(size, 1e-3 * size[size > 0].min() if (size > 0).any() else 1e-12)
        units = size if scale != "log" and self.positive else np.ones(len(size))
        if scale == "log":
            zeros = panel.series_means(1.0 * (values <= 0), weights)
            offsets = np.maximum(panel.series_means(values, weights), size) * (OFFSET + 2 * zeros)
            values = np.log(values + offsets[series])
        seasons = []
        for cycle, fit in self._stages(cycles):
            seasons.append(fit(panel, values, weights, cycle, scale))
            part = seasons[-1].at(panel.calendar, series, panel.period)
            values, weights = without_season(values, weights, part, scale)
        member = Smoother(scale, np.empty((0, len(KNOTS))), tuple(seasons), link, offsets)
        return _Decomposed(Adjusted(panel, values, weights, units, self.horizon), member)

    def _stages(self, cycles: tuple[float, ...]) -> Iterator[tuple[float, Callable[..., Season]]]:
        """Some holidays keep their date, and others their weekday, which returns after 364 days."""
        calendar, fit = self.panel.calendar, partial(fit_season, learned=self.learned)
        for cycle in cycles:
            if calendar.is_year(cycle) and calendar.step <= 1:
                yield from ((cycle, fit_holidays), (364 / calendar.step, fit))
            else:
                yield cycle, fit

    def _within_cells(self, plain: _Decomposed) -> Floats:
        """(S,) how single rows, which are what is forecast, vary about the mean of their cell."""
        panel, y = self.panel, with_effects(self.panel.data.y, plain.member.link, self.scores, -1)
        squares = panel.cell_means((y - panel.cell_means(y)[panel.cell]) ** 2)
        return panel.series_means(squares, panel.weights * plain.adjusted.recency)


def _steps(panel: Panel, season: int) -> Floats:
    """(S,) the mean squared change from one cell to the next, and over a season."""
    values, following = panel.cell_means(panel.data.y), np.flatnonzero(np.diff(panel.series) == 0) + 1
    earlier, later = np.hstack([panel.pairs(season), (following - 1, following)])
    series, count = panel.series[later], len(panel.tasks)
    sums = np.bincount(series, (values[later] - values[earlier]) ** 2, count)
    return sums / np.maximum(np.bincount(series, minlength=count), 1)
