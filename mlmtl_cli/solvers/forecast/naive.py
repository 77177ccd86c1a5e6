"""Forecasts that repeat the past, and what every forecast holds beside its members."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.predictors.forecast import Forecast, SeriesHistory
from mlmtl_cli.predictors.series import KNOTS, Season, Smoother
from mlmtl_cli.solvers.forecast.cycles import cycles_of, season_of
from mlmtl_cli.solvers.forecast.panel import Panel, calendar_of, target_shifts

SEASONAL = "seasonal naive"


def repeating(panel: Panel, season: int) -> Smoother:
    """The latest value at each phase of the season, or the last of all where there is none."""
    values, last = panel.cell_means(panel.data.y), panel.starts[1:, None] - 1
    paths = np.repeat(values[last], len(KNOTS), axis=1)
    if not 1 < season <= panel.length or not panel.is_dense(season):
        return Smoother("plain", paths)
    latest = np.full((len(last), season), -1)
    np.maximum.at(latest, (panel.series, panel.period % season), np.arange(len(values)))
    return Smoother(
        "plain", paths, (Season(float(season), values[np.where(latest < 0, last, latest)] - values[last]),)
    )


def fit_seasonal_naive(data: Dataset, loss: str) -> Forecast:
    panel = Panel.of(data, calendar_of(data))
    member = repeating(panel, season := season_of(cycles_of(panel)))
    seasonal = sum(each.at(panel.calendar, panel.series, panel.period) for each in member.seasons)
    levels = panel.cell_means(panel.data.y) - seasonal
    return in_units(equal_blend(panel, season, {SEASONAL: member}, SEASONAL, levels), data, loss)


def equal_blend(
    panel: Panel, season: int, members: dict[str, Smoother], main: str, levels: Floats
) -> Forecast:
    history = SeriesHistory(panel.tasks, panel.starts, panel.period, panel.cell_means(panel.data.y), levels)
    shares = np.full((len(panel.tasks), len(members)), 1 / len(members))
    return Forecast(panel.calendar, season, history, members, shares, main)


def in_units(forecast: Forecast, data: Dataset, loss: str) -> Forecast:
    """One whose scores are those of the Dataset that its panel was made from."""
    time_mode = data.schema.time_mode if data.schema else None
    return replace(
        forecast, shifts=target_shifts(data), loss=loss, time_mode=time_mode, n_features=data.x.shape[1]
    )
