"""What `auto` does with a panel over time: backtests, and then the same fit on the whole history."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core import progress
from mlmtl_cli.core.arrays import Floats, distinct_rows
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.predictors.series import series_tasks
from mlmtl_cli.solvers.forecast.cleaning import wild_rows
from mlmtl_cli.solvers.forecast.effects import usual_features
from mlmtl_cli.solvers.forecast.forecaster import Forecaster
from mlmtl_cli.solvers.forecast.naive import SEASONAL, in_units
from mlmtl_cli.solvers.forecast.newcomers import fit_new_levels
from mlmtl_cli.solvers.forecast.panel import Panel, calendar_of, mean_weights
from mlmtl_cli.solvers.result import Fit, Stop
from mlmtl_cli.validation.backtests import Backtests
from mlmtl_cli.validation.forecast_intervals import calibrate
from mlmtl_cli.validation.held_out import HeldOut
from mlmtl_cli.validation.origins import default_horizon
from mlmtl_cli.validation.tuning import Trained

FEWEST_PERIODS = 3
STRAY_GAP = 50  # periods


def as_panel(rows: Dataset, context: Context) -> Panel | None:
    """None for classes, and where too few periods, or too few in each series, leave nothing to smooth."""
    if rows.time is None or context.likelihood.classifies:
        return None
    panel = Panel.of(rows, calendar_of(rows))
    is_long = len(np.unique(panel.period)) >= FEWEST_PERIODS and len(panel.series) >= 2 * len(panel.tasks)
    if is_long:
        _refuse_stray_times(panel)
    return panel if is_long else None


def _refuse_stray_times(panel: Panel) -> None:
    """A mistyped year would become the present, from which every backtest and forecast is counted."""
    periods = np.sort(panel.period)
    most = len(periods) - 1 - max(len(periods) // 100, 1)
    gaps = np.diff(periods[most:]) > max(periods[most] - periods[0], STRAY_GAP)
    if gaps.any() and panel.data.schema and (column := panel.data.schema.time):
        times = panel.calendar.times(periods[most + gaps.argmax() :][:2])
        last, stray = (
            str(np.datetime64(int(each), "D")) if column.kind == "date" else f"{each:.12g}" for each in times
        )
        raise InputError(
            f"{column.name!r} jumps from {last} to {stray}, further than the whole history before it, and "
            "hardly any rows are that late. Correct the time of those rows, or delete them."
        )


def backtested(panel: Panel, context: Context) -> tuple[Forecaster, Backtests]:
    schema = panel.data.schema
    horizon, season = (schema.horizon, schema.season) if schema else (None, None)
    forecaster = Forecaster(horizon or default_horizon(panel.calendar, season, panel.length), context)
    return forecaster, Backtests.run(panel, forecaster.tamed(panel), forecaster.horizon, forecaster.fit)


def train_forecast(panel: Panel, data: Dataset, context: Context) -> Trained | None:
    """None if no series has rows on both sides of any origin."""
    progress.report("backtesting")
    forecaster, tests = backtested(panel, context)
    if not tests.each:
        return None
    progress.report("forecasting")

    def completed(forecast: Forecast, now: int) -> Forecast:
        shares = tests.shares_of(forecast, now)
        new_levels = fit_new_levels(forecast, data.shape, context.seed)
        return replace(
            in_units(forecast, data, context.likelihood.name), shares=shares, new_levels=new_levels
        )

    forecast, spreads = forecaster.fit(panel, is_final=True)
    usual, traits = usual_features(panel)
    forecast = replace(
        completed(forecast, panel.end), usual=usual, traits=traits, errors=tests.error_ratios()
    )
    usual_weights = mean_weights(data, distinct_rows(series_tasks(data))[1])
    held = _held_out(tests, forecast, usual_weights, context)
    error = np.average(context.likelihood.errors(held.rows.y, held.scores[:, 0]), weights=held.rows.weights)
    # Where a predictor is needed, the test that ends with the history stands for all.
    latest = min(tests.each, key=lambda test: abs(test.origin + tests.horizon - panel.end))
    rows = replace(latest.rows, y=latest.rows.y - forecast.shifts_for(latest.rows.tasks))
    return Trained(
        Fit(forecast, Stop.EXACT, explain=forecaster.explanation),
        {},
        float(error),
        predictions=held,
        wild=wild_rows(panel),
        folds=((completed(latest.forecast, latest.origin), rows),),
        intervals=calibrate(forecast, spreads, tests, usual_weights),
    )


def _held_out(tests: Backtests, forecast: Forecast, usual_weights: Floats, context: Context) -> HeldOut:
    """The backtests' forecasts up to the horizon, and as a second score the seasonal naive ones."""
    rows, series, naive = tests.rows, tests.joined("series"), list(forecast.members).index(SEASONAL)
    shifts = forecast.shifts_for(rows.tasks)
    rows = replace(rows, y=rows.y - shifts, weights=rows.row_weights * usual_weights[series])
    scores = context.likelihood.link(np.array([tests.blended, tests.joined("forecasts")[naive]]) - shifts).T
    return HeldOut(rows, rows.tasks, np.ones_like(rows.tasks), 0 * series, scores).take(
        tests.joined("is_near")
    )
