"""What `auto` does with a panel over time: backtests, and then the same fit on the whole history."""

from dataclasses import replace
from functools import partial

import numpy as np

from mlmtl_cli.core import progress
from mlmtl_cli.core.arrays import find_rows
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, Sample, Status
from mlmtl_cli.core.likelihoods import Squared, get_likelihood
from mlmtl_cli.core.limits import find_limits
from mlmtl_cli.core.threads import side_by_side
from mlmtl_cli.predictors.distribution import FEW_ROWS
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.solvers.forecast.blocks import BlockFit
from mlmtl_cli.solvers.forecast.cycles import cycles_of, season_of
from mlmtl_cli.solvers.forecast.effects import usual_features
from mlmtl_cli.solvers.forecast.forecaster import Forecaster
from mlmtl_cli.solvers.forecast.naive import in_units
from mlmtl_cli.solvers.forecast.newcomers import fit_new_levels
from mlmtl_cli.solvers.forecast.panel import Panel, calendar_of
from mlmtl_cli.solvers.forecast.strays import refuse_stray_times
from mlmtl_cli.solvers.result import Fit, Stop
from mlmtl_cli.validation.backtests import Backtest, Backtests
from mlmtl_cli.validation.held_out import HeldOut, Scorer, for_every_status
from mlmtl_cli.validation.origins import default_horizon
from mlmtl_cli.validation.splits import Holdout
from mlmtl_cli.validation.stacking import error_ratios
from mlmtl_cli.validation.status_splits import StatusSplits
from mlmtl_cli.validation.tuning import Trained

FEWEST_PERIODS = 3


def as_panel(rows: Dataset, context: Context) -> Panel | None:
    """None for classes, and where too few periods, or too few in each series, leave nothing to smooth."""
    if rows.time is None or context.likelihood.classifies:
        return None
    panel = Panel.of(rows, calendar_of(rows))
    is_long = len(np.unique(panel.period)) >= FEWEST_PERIODS and len(panel.series) >= 2 * len(panel.tasks)
    if is_long:
        refuse_stray_times(panel)
    return panel if is_long else None


def horizon_of(panel: Panel) -> int:
    horizon = panel.data.schema and panel.data.schema.horizon
    return horizon or default_horizon(panel.calendar, season_of(cycles_of(panel)), panel.length)


def backtested(panel: Panel, actual: Panel, horizon: int, context: Context) -> Backtests:
    return Backtests.run(panel, actual, horizon, Forecaster(panel, horizon, context).fit)


def train_forecast(panel: Panel, data: Dataset, context: Context) -> Trained | None:
    """None if no series has rows on both sides of any origin."""
    progress.report("backtesting and forecasting")
    forecaster, actual = Forecaster(panel, horizon := horizon_of(panel), context), panel.tamed()
    tests, final = side_by_side(
        lambda: backtested(panel, actual, horizon, context), lambda: forecaster.fit(panel, is_final=True)
    )
    if not tests.each:
        return None
    mix, unseen_mixes = tests.variance_mixes()

    def completed(forecast: Forecast) -> Forecast:
        return in_units(replace(forecast.blended(tests.shares), mix=mix), data, context.likelihood.name)

    forecast, (usual, traits) = completed(final), usual_features(panel)
    forecast = replace(forecast, new_levels=fit_new_levels(forecast, data, context.seed))
    past = [
        replace(completed(test.forecast), new_levels=forecast.new_levels, mix=own)
        for test, own in zip(tests.each, unseen_mixes, strict=True)
    ]
    # Where a predictor is needed, the test that ends with the history stands for all.
    at = int(np.argmin([abs(test.origin + tests.horizon - panel.end) for test in tests.each]))
    held = HeldOut.join([_held_out(*pair, past[at]) for pair in zip(tests.each, past, strict=True)])
    blended = context.likelihood.mean(held.scores[:, 0]) + forecast.shifts_for(held.tasks)
    ratios = error_ratios(tests.rows, tests.forecasts, blended, list(forecast.members), Squared())
    near = held.take(held.is_stated)
    errors = context.likelihood.errors(near.rows.as_given().y, near.scores[:, 0])

    latest = replace(past[at], new_levels=fit_new_levels(past[at], data, context.seed))
    rows = tests.each[at].later.rows.take(tests.each[at].is_near)
    limits = find_limits(actual.rows, actual.expected - forecast.shifts_for(actual.data.tasks))
    multiplies = forecast.explained is not None and forecast.explained.link == "log"
    forecast = replace(forecast, usual=usual, traits=traits, errors=ratios)
    return Trained(
        Fit(forecast, Stop.EXACT, explain=forecaster.explanation),
        {},
        float(np.average(errors, weights=near.rows.weights)),
        predictions=HeldOut.join([held, _as_new_series(latest, rows, data, context.seed)]),
        doubted=None if actual.data.doubted is None else actual.data.doubted[np.argsort(panel.positions)],
        limits=tuple(each.with_log_link() if multiplies else each for each in limits),
        folds=((latest, rows),),
        for_blocks=partial(BlockFit.of, forecast, forecaster.shared, tests.shares),
    )


def _held_out(test: Backtest, forecast: Forecast, latest: Forecast) -> HeldOut:
    """A backtest's forecasts, and as a second score the seasonal naive ones.

    One whose history was too short for a season of the `latest` says little of the errors to come.
    """
    own, wanted = (len(each.members[each.main].seasons) for each in (forecast, latest))
    rows, likelihood = test.later.rows, get_likelihood(forecast.loss)
    blended = np.einsum("mn,nm->n", test.forecasts, forecast.shares[test.placed.series])
    means = np.array([blended, test.naive]) - forecast.shifts_for(rows.tasks)
    counts, cases = np.full_like(rows.tasks, FEW_ROWS), np.full(len(rows), Status.SEEN)
    held = HeldOut.plain(rows, rows, counts, cases, likelihood.link(means).T)
    clues, horizons = forecast.error_clues(rows, means[0]), forecast.horizons(rows)
    return replace(held, clues=clues, is_stated=test.is_near & (own >= wanted), horizons=horizons)


def _as_new_series(forecast: Forecast, rows: Dataset, whole: Dataset, seed: int) -> HeldOut:
    """How `rows` fare if their series, or one of its levels, has no history."""
    tasks, likelihood = forecast.history.tasks, get_likelihood(forecast.loss)
    series = Dataset(np.empty((len(tasks), 0)), np.zeros(len(tasks)), tasks, rows.shape)

    def without_others(kept: Sample) -> Scorer:
        among = find_rows(kept.observed, tasks) >= 0
        levels = fit_new_levels(forecast, whole, seed, among)
        history = replace(forecast.history, tasks=np.where(among[:, None], tasks, np.array(rows.shape)))
        return replace(forecast, history=history, new_levels=levels).predict

    splits = StatusSplits(series, rows, seed, False)
    held = for_every_status([Holdout(series, rows)], [forecast.predict], splits, without_others)
    held = held.take(held.status != Status.SEEN)
    nobody = replace(forecast, history=replace(forecast.history, tasks=tasks + rows.shape))
    clues = nobody.error_clues(held.rows, likelihood.mean(held.scores[:, 0]))
    return replace(
        held,
        scores=np.pad(held.scores, [(0, 0), (0, 1)], constant_values=np.nan),
        clues=clues,
        horizons=forecast.horizons(held.rows),
    )
