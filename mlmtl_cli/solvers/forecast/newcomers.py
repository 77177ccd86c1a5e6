"""Series that the panel did not have: the level to expect of one, and adding those that bring rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Mask, find_rows
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import Squared, Tweedie
from mlmtl_cli.predictors.forecast import Forecast, NewLevels, SeriesHistory, Spreads, as_series
from mlmtl_cli.predictors.series import Smoother, series_tasks, with_effects
from mlmtl_cli.solvers.additive.basis import choose_basis
from mlmtl_cli.solvers.additive.blocks import level_means, with_blocks
from mlmtl_cli.solvers.additive.fit import REFIT_ROUNDS, ROUGH, Fitting, refit_additive
from mlmtl_cli.solvers.additive.rows import Rows
from mlmtl_cli.solvers.forecast.effects import usual_features
from mlmtl_cli.solvers.forecast.forecaster import prepared
from mlmtl_cli.solvers.forecast.panel import Panel
from mlmtl_cli.solvers.forecast.seasons import without_season
from mlmtl_cli.solvers.forecast.smoothing import Adjusted


def fit_new_levels(forecast: Forecast, rows: Dataset, seed: int, among: Mask | None = None) -> NewLevels:
    """From all series, or again from some of them. `rows` tell the features and attributes of the levels."""
    main, tasks = forecast.members[forecast.main], forecast.history.tasks
    levels, logged = main.paths[:, 0], main.scale == "ratio"
    data = replace(
        as_series(tasks, rows),
        y=levels.clip(0) if logged else levels,
        x=np.zeros((len(tasks), rows.n_features)),
    )
    if data.schema is not None and rows.described is not None:
        described = np.full((len(data.schema.attributes), max(rows.shape)), -1)
        modes, sources = [each.mode for each in data.schema.attributes], np.arange(len(described))
        described[sources, rows.tasks[:, modes]] = rows.described
        data = replace(data, described=described[sources, tasks[:, modes]])
    likelihood = Tweedie() if logged else Squared()
    if among is not None and forecast.new_levels is not None:
        return NewLevels(refit_additive(forecast.new_levels.additive, data.take(among), likelihood), logged)
    basis = with_blocks(choose_basis(data, curved=False), data)
    if effects := main.link and forecast.effects[main.link]:
        usual = effects.inputs(replace(data, x=_usual_x(forecast, rows)))
        means = level_means(effects.additive.basis, effects.inputs(rows))
        basis = replace(basis, blocks=(*(each.with_units_of(usual) for each in means), *basis.blocks))
    (fitting := Fitting.started(Rows.ordered(data, basis), likelihood, seed)).run(REFIT_ROUNDS)
    return NewLevels(fitting.model(ROUGH), logged)


def _usual_x(forecast: Forecast, rows: Dataset) -> Floats:
    """(S, d) which stands in for the series that `rows` lack."""
    x = np.zeros((len(forecast.history.tasks), rows.n_features))
    for feature in rows.schema.features if rows.schema else ():
        if feature.kind != "codes" and feature.name in forecast.usual:
            x[:, feature.columns] = forecast.usual[feature.name]
    return x


def with_new_series(forecast: Forecast, data: Dataset) -> Forecast:
    """They take their level from their rows, and their trend, seasons and effects from their relatives."""
    data = data.take(find_rows(forecast.history.tasks, series_tasks(data)) < 0)
    if not len(data):
        raise InputError("the rows only add periods to known series. Fit again on all the rows.")
    panel, old = prepared(Panel.of(data, forecast.calendar), forecast.closures)[1], forecast.history
    borrowed, count = forecast.borrowed(panel.tasks), len(panel.tasks)
    scores = {link: each.scores(panel.data) for link, each in forecast.effects.items()}
    values, weights = panel.cell_means(with_effects(panel.data.y, borrowed.link, scores, -1)), panel.weights
    for season in borrowed.seasons:
        part = season.at(panel.calendar, panel.series, panel.period)
        values, weights = without_season(values, weights, part, borrowed.scale)
    adjusted = Adjusted(panel, values, weights, np.ones(count), forecast.horizon)
    paths, errors = adjusted.smoothed(0, 0, trends=False)
    borrowed = forecast.borrowed(panel.tasks, paths[:, 0])

    def appended(known: Any, own: Any) -> Any:
        return np.concatenate([known, np.zeros((count, *known.shape[1:])) if own is None else own])

    def grown(member: Smoother, is_main: bool) -> Smoother:
        seasons = tuple(
            replace(each, table=appended(each.table, borrowed.seasons[at].table if is_main else None))
            if len(each.table) > 1
            else each
            for at, each in enumerate(member.seasons)
        )
        offsets = None if member.offsets is None else appended(member.offsets, None)
        return replace(
            member,
            paths=appended(member.paths, borrowed.paths if is_main else None),
            seasons=seasons,
            offsets=offsets,
        )

    history = SeriesHistory(
        np.vstack([old.tasks, panel.tasks]),
        np.append(old.starts, old.starts[-1] + panel.starts[1:]),
        np.append(old.periods, panel.period),
        np.append(old.values, panel.cell_means(panel.data.y)),
        np.append(old.levels, adjusted.fitted_levels()),
        old.is_whole,
    )
    members = {name: grown(member, name == forecast.main) for name, member in forecast.members.items()}
    shares = appended(forecast.shares, np.tile([name == forecast.main for name in members], (count, 1)))
    own, traits = usual_features(panel)
    if spreads := forecast.spreads:  # a few rows say little, so the panel's relative errors count too
        relative, steps = (
            np.tile(np.median(spreads.relative, axis=0), (count, 1)),
            errors[:, 1] + np.median(spreads.steps) / np.diff(panel.starts) ** 2,
        )
        rough = np.full(count, np.median(spreads.rough))
        added = errors[:, 0], relative, rough, None, steps, np.diff(panel.starts), panel.usual_weights
        spreads = Spreads(*map(appended, vars(spreads).values(), added))
    return replace(
        forecast,
        history=history,
        members=members,
        shares=shares,
        spreads=spreads,
        usual={name: appended(each, own[name]) for name, each in forecast.usual.items()},
        traits=tuple(name for name in forecast.traits if name in traits),
        first_series=forecast.first_series or len(old.tasks),
    )
