"""A forecast's own rows: the next periods of each current series, and the periods that it has seen."""

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, find_rows
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model import schedule
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.grid import reading_order
from mlmtl_cli.model.predicting import Request, prediction_columns
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.tables.encoding.codes import Categories, CategoryCodes, Numbers
from mlmtl_cli.tables.roles import listed
from mlmtl_cli.tables.table import Table

AHEAD_ROWS = 100_000  # that are predicted at once
MOST_ROWS = 50_000_000


def unknown_ahead(model: Model) -> list[str]:
    """The columns that only the user can give for a future period."""
    roles = model.encoder.roles
    known = {*roles.tasks, roles.time, *_forecast_of(model).traits}
    return [name for name in model.encoder.needed_columns if name not in known]


def future_table(model: Model, ahead: int, as_usual: bool = False) -> Table:
    """The next periods of each series that has not stopped, with the features that never change in it.

    With `as_usual`, each other feature has its series' recent mean, or its latest category.
    """
    forecast = _forecast_of(model)
    if isinstance(ahead, bool) or not isinstance(ahead, Integral) or ahead < 1:
        raise InputError(f"the periods ahead are a whole number of at least 1, not {ahead!r}.")
    if (unknown := unknown_ahead(model)) and not as_usual:
        raise InputError(
            f"the model needs {listed(unknown)}, which it cannot know ahead. Give a table with the future "
            "rows and those columns, or fit again without them (--ignore)."
        )
    series = _current_series(model)
    if len(series) * ahead > MOST_ROWS:
        raise InputError(
            f"that would be {len(series) * ahead:,} rows; the limit is {MOST_ROWS:,}. Ask for fewer periods."
        )
    cells, calendar, unfinished = _history_cells(forecast), forecast.calendar, model.encoder.timing.unfinished
    now = schedule.present(cells[1][cells[0] < _fitted_series(forecast)])
    now = now if unfinished is None else int(calendar.periods(np.array([unfinished]))[0])
    periods = schedule.next_periods(calendar, *cells, series, now, ahead)
    table = _rows_of(model, np.repeat(series, ahead), periods.ravel())
    return replace(table, notes=stopped_notes(model))


def stopped_notes(model: Model) -> tuple[str, ...]:
    """How many series `future_table` leaves out, if any."""
    tasks = _forecast_of(model).history.tasks[:, : len(model.encoder.roles.tasks)]
    every = distinct_rows(tasks)[0]
    if not len(stopped := every[find_rows(tasks[_current_series(model)], every) < 0]):
        return ()
    named = zip(model.encoder.roles.tasks, model.encoder.levels, stopped[0], strict=False)
    example = listed([levels[code] for name, levels, code in named if name != model.encoder.roles.time])
    return (
        f"left out {len(stopped):,} of {len(every):,} series, whose rows stopped long before the others', "
        f"such as {example}. To forecast those too, give a table of their future rows.",
    )


def silent_rows(model: Model, modes: list[int], present: Ints, times: Floats) -> list[Table]:
    """Zeros at `times` for the series that a later list of sales lacks, if they often sold nothing before.

    The others' rows are more likely in another file.
    """
    forecast, series = _forecast_of(model), _current_series(model)
    history = forecast.history
    idle = np.add.reduceat(history.values == 0, history.starts[:-1], dtype=float) / np.diff(history.starts)
    series = series[find_rows(present, history.tasks[series][:, modes]) < 0]
    if not len(series := series[idle[series] ** len(times) > schedule.CHANCE**2]):
        return []
    periods = np.tile(forecast.calendar.periods(times), len(series))
    table = _rows_of(model, np.repeat(series, len(times)), periods)
    table = replace(table, frame=table.frame.assign(**dict.fromkeys(model.encoder.roles.targets, 0.0)))
    for code in model.encoder.targets:
        table = code.reading.written_into(table, np.zeros(len(table)))
    return [table]


def _rows_of(model: Model, series: Ints, periods: Ints) -> Table:
    encoder, columns = model.encoder, _place_columns(model, series, periods)
    for code in encoder.features:
        if (name := code.reading.name) not in columns:
            usual = _forecast_of(model).usual.get(name)  # a naive forecast keeps none
            columns[name] = None if usual is None else _cells(code, usual)[series]
    if encoder.exposure:
        columns.setdefault(encoder.exposure.reading.name, np.full(len(series), encoder.exposure.scale))
    readings = [*(code.reading for code in encoder.features), *filter(None, [encoder.time])]
    units = {each.name: {"unit": each.unit} for each in readings if each.kind == "number"}
    return replace(Table.from_frame(pd.DataFrame(columns), "the forecast"), computed=units)


def forecast_frame(model: Model, ahead: int, level: float | None, as_usual: bool = False) -> pd.DataFrame:
    table = future_table(model, ahead, as_usual)
    added = prediction_columns(model, model.predict(table, level), Request(level), False)
    return _with_dates(model, table.frame.assign(**{name: np.asarray(values) for name, values in added}))


def history_frame(model: Model) -> pd.DataFrame:
    """Each series' periods with rows, and their mean of each target; with an exposure, at the mean one."""
    forecast, encoder = _forecast_of(model), model.encoder
    history = forecast.history
    series = _history_cells(forecast)[0]
    tasks, targets = history.tasks[series], encoder.roles.targets
    values = encoder.restore(history.values - forecast.shifts_for(tasks), tasks)
    places, row = distinct_rows(
        np.column_stack([tasks[:, : len(encoder.roles.tasks)], history.periods - history.periods.min()])
    )
    wide, example = np.full((len(places), len(targets)), np.nan), np.empty(len(places), dtype=np.intp)
    wide[row, tasks[:, -1] % len(targets)], example[row] = values, np.arange(len(row))
    columns = _place_columns(model, series[example], history.periods[example])
    return _with_dates(model, pd.DataFrame(columns | dict(zip(targets, wide.T, strict=True))))


def _forecast_of(model: Model) -> Forecast:
    if not isinstance(model.predictor, Forecast):
        raise InputError(
            "this model does not know its series' periods. That takes a numeric target, --time and the "
            "method auto, with at least three periods. Give a table of the rows to predict."
        )
    return model.predictor


def _history_cells(forecast: Forecast) -> tuple[Ints, Ints]:
    """The series and the period of each."""
    history = forecast.history
    return np.repeat(np.arange(len(history.tasks)), np.diff(history.starts)), history.periods


def _fitted_series(forecast: Forecast) -> int:
    """How many there were before `extend` added any."""
    return forecast.first_series or len(forecast.history.tasks)


def _current_series(model: Model) -> Ints:
    """One for each row to write."""
    forecast, modes = _forecast_of(model), len(model.encoder.roles.tasks)
    history, cells = forecast.history, _history_cells(forecast)
    current = np.flatnonzero(~schedule.have_stopped(forecast.calendar, *cells, _fitted_series(forecast)))
    tasks, position = distinct_rows(history.tasks[current, :modes])  # several targets share a row
    series = np.empty(len(tasks), dtype=np.intp)
    series[position] = current
    return series[reading_order(tasks, list(model.encoder.levels[:modes]))]


def _place_columns(model: Model, series: Ints, periods: Ints) -> dict[str, Any]:
    forecast, encoder = _forecast_of(model), model.encoder
    assert encoder.time is not None
    named = zip(encoder.roles.tasks, encoder.levels, forecast.history.tasks.T, strict=False)
    columns = {name: np.array(levels, dtype=object)[codes[series]] for name, levels, codes in named}
    calendar = forecast.calendar
    times = schedule.times_of(calendar, encoder.timing, forecast.history.tasks[series], periods)
    times, position = np.unique(times, return_inverse=True)
    if encoder.time.kind == "date":
        # A day of rows at any hour is dated by its noon, which the user need not see.
        return columns | {
            encoder.time.name: _dates(np.floor(times) if calendar.step >= 1 else times)[position]
        }
    return columns | {encoder.time.name: _numbers(times)[position]}


def _with_dates(model: Model, frame: pd.DataFrame) -> pd.DataFrame:
    time = model.encoder.time
    return (
        frame.assign(**{time.name: pd.to_datetime(frame[time.name])})
        if time and time.kind == "date"
        else frame
    )


def _dates(days: Floats) -> Any:
    moments = np.round(days * 86400).astype("datetime64[s]")
    return np.datetime_as_string(moments, "s" if (days % 1).any() else "D").astype(object)


def _numbers(values: Floats) -> Any:
    values = np.array([float(f"{value:.12g}") for value in values.tolist()])
    return values if (values % 1).any() or np.abs(values).max() > 2**53 else values.astype(np.int64)


def _cells(code: Numbers | Categories, encoded: Floats) -> Any:
    """(S,) the cells that were encoded as (S, k)."""
    if isinstance(code, CategoryCodes):
        return np.array([*code.labels.names, ""], dtype=object)[encoded[:, 0].astype(np.intp)]
    centres, scales = np.array(code.scaling).T
    values = encoded * scales + centres
    if isinstance(code, Categories):
        marked = np.where(values.max(axis=1) > 0.5, values.argmax(axis=1) - values.shape[1], 0)
        return np.array(code.labels.names, dtype=object)[marked]
    numbers = values[:, 0] if code.varies else np.full(len(values), code.mean)
    cells = _dates(numbers.round(6)) if code.reading.kind == "date" else _numbers(numbers.round(12))
    return cells if code.missing_centre is None else np.where(values[:, -1] > 0.5, None, cells)
