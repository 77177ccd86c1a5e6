"""The unlike forecasts that are blended, each from one history and nothing later."""

from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.predictors.forecast_intervals import Spreads
from mlmtl_cli.predictors.series import KNOTS, Effects, Link, Member, Scale, with_effects
from mlmtl_cli.solvers.forecast.naive import SEASONAL, equal_blend, repeating
from mlmtl_cli.solvers.forecast.panel import Panel
from mlmtl_cli.solvers.forecast.seasons import fit_season, season_of, without_season
from mlmtl_cli.solvers.forecast.smoothing import Adjusted

OFFSET = 0.2  # of a series' size, added before taking logs; more where it has zeros
LONG = 31  # periods; a longer cycle has few repeats to be learned from, so two members do without
UNLIKE = 0.5  # the spread of the series' log sizes, beyond which they can lend each other only ratios


@dataclass(frozen=True, eq=False)
class _Decomposed:
    adjusted: Adjusted
    member: Member  # still without paths

    def along(self, paths: Floats, variances: Floats) -> Member:
        """On the log scale, half the variance turns the mean log into the log mean."""
        return replace(
            self.member, paths=paths + (self.member.scale == "log") * np.minimum(variances[:, :1], 1) / 2
        )


def fit_members(
    panel: Panel, cycles: tuple[float, ...], horizon: int, effects: dict[str, Effects], multiplies: bool
) -> tuple[Forecast, Spreads]:
    """Where a target is negative, every member is on the plain scale."""
    calendar, positive, season = panel.calendar, panel.data.y.min() >= 0, season_of(cycles)
    scores = {link: each.scores(panel.data) for link, each in effects.items()}
    by_date = [each for each in cycles if each < panel.length]
    # Some holidays keep their date, and others their weekday.
    by_weeks = [
        364 / calendar.step if calendar.is_year(each) and calendar.step <= 1 else each for each in by_date
    ]
    short = [each for each in by_date if each <= LONG]

    def decomposed(scale: Scale, used: list[float], features: bool = True) -> _Decomposed:
        scale = scale if positive else "plain"
        link: Link = "identity" if scale == "plain" else "log"
        return _decomposed(
            panel, scale, link if features and link in effects else None, scores, used, horizon
        )

    plain, ratio, log = (
        decomposed("plain", by_weeks),
        decomposed("ratio", by_weeks),
        decomposed("log", by_date),
    )
    members, variances = {}, {}
    for name, each, drifts in (
        ("added", plain, (0.25, 0.25)),
        ("multiplied", ratio, (0, 0.6)),
        ("log", log, (0, 0)),
    ):
        paths, variances[name] = each.adjusted.smoothed(*drifts)
        members[f"{name} smoothing"] = each.along(paths, variances[name])
        members[f"{name} regression"] = each.along(
            each.adjusted.regressed(paths, any(drifts)), variances[name]
        )
    simple = decomposed("ratio", short, features=False) if effects or short != by_weeks else ratio
    members["theta"] = simple.along(*simple.adjusted.smoothed(0.5, 0, trends=False))
    simple = decomposed("log", short) if short != by_date else log
    members["level"] = simple.along(*simple.adjusted.smoothed(0, 0, trends=False))
    members["line"] = replace(plain.member, paths=plain.adjusted.straight())
    members |= {SEASONAL: repeating(panel, season), "last value": repeating(panel, 1)}

    multiplies = multiplies or (positive and np.log(ratio.adjusted.units).std() > UNLIKE)
    main, leader = ("multiplied smoothing", ratio) if multiplies else ("added smoothing", plain)
    forecast = equal_blend(panel, season, members, main, leader.adjusted.fitted_levels())
    # Forecasts are for single rows, which also vary about the mean of their cell.
    y = with_effects(panel.data.y, plain.member.link, scores, -1)
    within = panel.cell_means((y - panel.cell_means(y)[panel.cell]) ** 2)
    spreads = Spreads(
        plain=variances["added"]
        + panel.series_means(within, panel.weights * plain.adjusted.recency)[:, None],
        relative=variances["log"] * positive,
        offsets=np.zeros(len(panel.tasks)) if log.member.offsets is None else log.member.offsets,
        steps=_steps(panel, season),
        lately=plain.adjusted.unrest(),
        counts=np.diff(panel.starts),
    )
    return replace(forecast, effects=effects), spreads


def _decomposed(
    panel: Panel,
    scale: Scale,
    link: Link | None,
    scores: dict[str, Floats],
    cycles: list[float],
    horizon: int,
) -> _Decomposed:
    values, series, offsets = (
        panel.cell_means(with_effects(panel.data.y, link, scores, -1)),
        panel.series,
        None,
    )
    weights = panel.weights / panel.series_means(panel.weights, np.ones(len(series)))[series]
    recent = weights * panel.recency(2 * max(horizon, 6))
    size = panel.series_means(panel.cell_means(panel.data.y) if scale == "plain" else values, recent)
    size = np.maximum(size, 1e-3 * size[size > 0].min() if (size > 0).any() else 1e-12)
    units = size if scale != "log" and panel.data.y.min() >= 0 else np.ones(len(size))
    if scale == "log":
        zeros = panel.series_means(1.0 * (values <= 0), weights)
        offsets = np.maximum(panel.series_means(values, weights), size) * (OFFSET + 2 * zeros)
        values = np.log(values + offsets[series])
    seasons = []
    for cycle in cycles:
        seasons.append(fit_season(panel, values, weights, cycle, scale))
        values, weights = without_season(
            values, weights, seasons[-1].at(panel.calendar, series, panel.period), scale
        )
    member = Member(scale, np.empty((0, len(KNOTS))), tuple(seasons), link, offsets)
    return _Decomposed(Adjusted(panel, values, weights, units, horizon), member)


def _steps(panel: Panel, season: int) -> Floats:
    """(S,) the mean squared change from one cell to the next, and over a season."""
    values, following = panel.cell_means(panel.data.y), np.flatnonzero(np.diff(panel.series) == 0) + 1
    earlier, later = map(np.concatenate, zip(panel.pairs(season), (following - 1, following), strict=True))
    sums, counts = (
        np.bincount(panel.series[later], each, len(panel.tasks))
        for each in ((values[later] - values[earlier]) ** 2, None)
    )
    return sums / np.maximum(counts, 1)
