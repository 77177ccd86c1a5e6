"""A list of sales as a row for each series and period: added up, and with zeros where it has no row."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats, Ints, Mask, distinct_rows, find_rows, sum_by
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model.ahead import MOST_ROWS, silent_rows
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.schedule import series_starts
from mlmtl_cli.predictors.calendar import Calendar
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.solvers.forecast.calendar import read_calendar
from mlmtl_cli.solvers.forecast.strays import stray_jumps
from mlmtl_cli.tables.cells.labels import label_hashes
from mlmtl_cli.tables.encoding.encoder import Encoder, required
from mlmtl_cli.tables.encoding.learning import fit_encoder
from mlmtl_cli.tables.encoding.readings import Reading
from mlmtl_cli.tables.roles import Roles, listed
from mlmtl_cli.tables.table import Table
from mlmtl_cli.tables.timing import Timing, period_places, period_starts, shown_time

NEGLIGIBLE, FEW_ROWS = 0.02, 3  # a period is whole if it lacks no more than this share, or this many rows
OFTEN_EMPTY = 0.1  # of the periods
BUSY_ROWS = 10  # in the usual period, from which an empty one is no accident


def by_period(chunks: Iterable[Table], roles: Roles) -> tuple[Iterable[Table], Timing]:
    """The training table as `roles.add_up` and `roles.gaps` have it."""
    if not roles.makes_periods or (tables := list(chunks))[0].computed:
        return chunks, Timing()
    named = tuple(name for name in roles.features or () if roles.add_up)
    encoder = fit_encoder(tables, replace(roles, features=named, views={}), takes_codes=True)
    sales = _Sales.of(tables, encoder)
    timing = Timing(_busy_part(sales.places)) if roles.add_up else Timing()
    notes: list[str] = []
    if roles.add_up:  # a single sale's price or customer says nothing of a period, least of all an empty one
        header = tables[0].header
        others = [name for name in header.names if name not in header.find_all(roles.named)]
        if varying := [name for name in others if not sales.is_fixed_by(sales.series, name)]:
            sales = replace(sales, tables=[each.without(varying) for each in tables])
            notes += [
                f"left out {listed(varying)}, which can change from one sale to the next. Name a column in "
                "--features to use its mean in each period, or in --ignore."
            ] * (roles.features is None)
    return _periods(sales, timing, notes + _silence_notes(sales))[0], timing


def later_by_period(chunks: Iterable[Table], model: Model, *, all_series: bool) -> Iterable[Table]:
    """Later rows as the model's own were. With `all_series`, one that sold nothing at all has zeros too."""
    if not model.encoder.roles.makes_periods:
        return chunks
    forecast = model.predictor if isinstance(model.predictor, Forecast) else None
    sales = _Sales.of(list(chunks), model.encoder, forecast.calendar if forecast else None)
    is_known = find_rows(model.seen[:, sales.modes], sales.tasks) >= 0
    tables, times = _periods(sales, model.encoder.timing, [], is_known)
    if all_series and forecast and model.encoder.roles.gaps != "unknown":
        tables += silent_rows(model, sales.modes, sales.tasks, times)
    return tables


@dataclass(frozen=True, eq=False)
class _Sales:
    """The rows that have a series and a time, sorted by both."""

    tables: Sequence[Table]
    encoder: Encoder
    modes: list[int]  # the task columns that are not the time
    tasks: Ints  # (S, modes)
    series: Ints
    rows: Ints  # counted through all the tables
    times: Floats
    given_calendar: Calendar | None

    @classmethod
    def of(cls, tables: Sequence[Table], encoder: Encoder, calendar: Calendar | None = None) -> "_Sales":
        roles, time = encoder.roles, encoder.time
        assert time is not None
        if roles.add_up and time.kind != "date":
            raise InputError(
                f"{tables[0].name}: --add-up needs dates, but {time.name!r} holds plain numbers. Name a "
                "column of dates in --time."
            )
        tables = [encoder.prepared(table) for table in tables]
        modes = [at for at, name in enumerate(roles.tasks) if name != time.name]
        codes, times = [], []
        for table in tables:
            sold = table.take(np.flatnonzero(~np.isnan(encoder.read_targets(table)).all(axis=1)))
            encoder = encoder.with_levels_of(sold)
            required(sold.column(time.name), "a time")
            own = [encoder.task_labels[at].codes(table.column(roles.tasks[at])) for at in modes]
            codes.append(np.array(own, dtype=np.int64).reshape(len(modes), len(table)).T)
            times.append(time.read(table.column(time.name))[0])
        all_codes, all_times = np.concatenate(codes), np.concatenate(times)
        if not len(rows := np.flatnonzero((all_codes >= 0).all(axis=1) & ~np.isnan(all_times))):
            raise InputError(f"{tables[0].name}: no row has a target and a time. Add rows that do.")
        tasks, series = distinct_rows(all_codes[rows])
        order = np.lexsort([all_times[rows], series])
        return cls(
            tables, encoder, modes, tasks, series[order], rows[order], all_times[rows[order]], calendar
        )

    @property
    def time(self) -> Reading:
        assert self.encoder.time is not None
        return self.encoder.time

    @cached_property
    def calendar(self) -> Calendar:
        return self.given_calendar or read_calendar(self.times, self.series, self.time.kind == "date")

    @cached_property
    def places(self) -> Floats:
        return period_places(self.times, str(self.encoder.roles.add_up))

    @cached_property
    def periods(self) -> Ints:
        is_added = self.encoder.roles.add_up
        return np.floor(self.places).astype(np.int64) if is_added else self.calendar.periods(self.times)

    def start_of(self, periods: Ints) -> Floats:
        period = self.encoder.roles.add_up
        return period_starts(periods.astype(float), period) if period else self.calendar.times(periods)

    def numbers(self, reading: Reading) -> Floats:
        return np.concatenate([reading.read(each.column(reading.name))[0] for each in self.tables])[self.rows]

    def is_fixed_by(self, keys: Ints, name: str) -> bool:
        """Whether rows with the same key have the same cell in that column."""
        cells = np.concatenate([label_hashes(each.column(name)) for each in self.tables])[self.rows]
        return bool(pd.Series(cells).groupby(keys).nunique().max() == 1)

    def tables_at(self, positions: Ints, computed: Mapping[Reading, Floats]) -> list[Table]:
        """The rows at these positions, with the `computed` values in place of their own."""
        rows, start, tables = self.rows[positions], 0, []
        for table in self.tables:
            if (own := (rows >= start) & (rows < start + len(table))).any():
                part = table.take(rows[own] - start)
                for reading, values in computed.items():
                    part = reading.written_into(part, values[own])
                tables.append(replace(part, notes=()))
            start += len(table)
        return tables


def _periods(
    sales: _Sales, timing: Timing, notes: list[str], is_known: Mask | None = None
) -> tuple[list[Table], Floats]:
    """The tables, and the times of their periods. Only a series that `is_known` may start with zeros."""
    roles, periods, starts = sales.encoder.roles, sales.periods, series_starts(sales.series)
    _refuse_stray_cell(sales)
    low, high = _whole_periods(sales, timing, notes) if roles.add_up else (periods.min(), periods.max())
    first = periods[starts[:-1]].clip(low)
    first = first if is_known is None else np.where(is_known, low, first)
    counts = (high + 1 - first).clip(0)
    if counts.sum() > MOST_ROWS:
        raise InputError(
            f"{sales.tables[0].name}: a row for each series and period would be {counts.sum():,} rows; the "
            f"limit is {MOST_ROWS:,}. Add up over a longer period, or keep fewer series."
        )
    series = np.repeat(np.arange(len(first)), counts)
    offsets = counts.cumsum() - counts - first
    period = np.arange(len(series)) - offsets[series]
    inside = np.flatnonzero((periods >= low) & (periods <= high))
    cell = (offsets[sales.series] + periods)[inside]
    is_empty = np.bincount(cell, minlength=len(series)) == 0
    # A cell takes its other columns from the series' latest row up to then.
    span = np.ptp(periods) + 1
    latest = (sales.series * span + periods).searchsorted(series * span + period, "right") - 1
    latest = np.maximum(latest, starts[series])
    targets = {code.reading: sales.numbers(code.reading) for code in sales.encoder.targets}
    if roles.add_up:
        kept = ~is_empty if roles.gaps == "unknown" else np.ones(len(series), dtype=bool)
        computed = {sales.time: sales.start_of(period)}
        for reading, values in targets.items():
            sums, known = _sums(cell, values[inside], len(series))
            computed[reading] = np.where((known > 0) | is_empty, sums, np.nan)
            if blank := np.count_nonzero(np.isnan(values[inside]) & (known > 0)[cell]):
                notes.append(f"{blank:,} row(s) with a blank {reading.name!r} add nothing to their totals.")
        for code in sales.encoder.features:
            if code.reading.kind in ("number", "boolean"):
                values = sales.numbers(code.reading)
                sums, known = _sums(cell, values[inside], len(series))
                computed[code.reading] = np.where(known > 0, sums / known.clip(1), values[latest])
        tables = sales.tables_at(latest[kept], {each: values[kept] for each, values in computed.items()})
    else:
        times = sales.start_of(period)
        if sales.calendar.unit != "month":  # each series keeps its own weekday or hour
            times += sales.times[latest] - sales.start_of(periods[latest])
        zeros = {sales.time: times[is_empty]} | dict.fromkeys(targets, np.zeros(is_empty.sum()))
        tables = sales.tables_at(np.arange(len(periods)), {sales.time: sales.times} | targets)
        tables += _with_shared_columns(sales, latest[is_empty], period[is_empty], zeros)
    if is_known is None and roles.gaps != "unknown" and is_empty.mean() > OFTEN_EMPTY:
        notes += _repeating_notes(sales, float(is_empty.mean()))
    notes = [*(note for each in sales.tables for note in each.notes), *notes]
    tables[0] = replace(tables[0], notes=tuple(notes))
    return tables, sales.start_of(np.arange(low, high + 1))


def _silence_notes(sales: _Sales) -> list[str]:
    """On a week or more without any row in a busy table, which may be a closure or a hole in the export."""
    if sales.encoder.roles.gaps:
        return []
    busy, rows = np.unique(sales.periods, return_counts=True)
    days = sales.start_of(busy[1:]) - sales.start_of(busy[:-1] + 1)
    if not len(days) or days.max() < 7 or np.median(rows) < BUSY_ROWS:
        return []
    start = shown_time(sales.start_of(busy[[days.argmax()]] + 1)[0], True)
    return [
        f"{sales.tables[0].name}: no series has a row in the {days.max():.0f} days from {start}, which count "
        "as 0. If the table merely lacks them, give --gaps unknown."
    ]


def _repeating_notes(sales: _Sales, share: float) -> list[str]:
    """On the features of periods without a row, which nothing tells."""
    roles, header = sales.encoder.roles, sales.tables[0].header
    names = list(
        roles.features or (name for name in header.names if name not in header.find_all(roles.named))
    )
    keys = [sales.series, *[sales.periods] * (not roles.add_up)]
    names = [name for name in names if not any(sales.is_fixed_by(each, name) for each in keys)]
    return [
        f"{share:.0%} of the periods have no row, and repeat the last {listed(names)}, which understates the "
        "effect. Give those periods rows, with a target of 0."
    ] * bool(names)


def _sums(cell: Ints, values: Floats, size: int) -> tuple[Floats, Floats]:
    """Of each cell's values that are not blank, and their number."""
    return sum_by(cell, np.nan_to_num(values), size), sum_by(cell, 1.0 - np.isnan(values), size)


def _with_shared_columns(
    sales: _Sales, latest: Ints, periods: Ints, computed: Mapping[Reading, Floats]
) -> list[Table]:
    """Rows for empty periods. What all series share in a period, such as a holiday, comes from another."""
    tables = sales.tables_at(latest, computed)
    seen, example = np.unique(sales.periods, return_index=True)
    names = [name for name in sales.tables[0].header.names if name not in sales.encoder.roles.tasks]
    names = [name for name in names if name not in {reading.name for reading in computed}]
    if len(seen) == len(sales.periods) or not (
        shared := [name for name in names if sales.is_fixed_by(sales.periods, name)]
    ):
        return tables
    at = (seen.searchsorted(periods, "right") - 1).clip(0)
    ends = np.cumsum([len(each) for each in sales.tables])
    source = sales.rows[example[at]][
        np.argsort(ends.searchsorted(sales.rows[latest], "right"), kind="stable")
    ]
    for name in shared:
        cells: Any = pd.concat([each.frame[each.header.find(name)] for each in sales.tables]).array.take(
            source
        )
        for table in tables:
            table.frame[table.header.find(name)], cells = cells[: len(table)], cells[len(table) :]
    return tables


def _busy_part(places: Floats) -> tuple[float, float]:
    """The part of a period outside of which it has hardly any rows, as at night or on a closed Sunday."""
    periods = np.floor(places)
    inner = places[(periods > periods.min()) & (periods < periods.max())]
    if not len(inner):
        return NEGLIGIBLE, 1 - NEGLIGIBLE
    share = min(max(NEGLIGIBLE, FEW_ROWS * (np.ptp(periods) - 1) / len(inner)), 0.5)
    opens, closes = np.quantile(inner % 1, [share, 1 - share], method="nearest")
    return float(opens), float(closes)


def _whole_periods(sales: _Sales, timing: Timing, notes: list[str]) -> tuple[int, int]:
    """The first and the last period that the table reaches across."""
    period, times, name = str(sales.encoder.roles.add_up), np.unique(sales.times), sales.tables[0].name
    low, high = int(sales.periods.min()), int(sales.periods.max())
    step = np.diff(times).min() if len(times) > 1 else 1.0
    # Where the next row before and after the table would lie.
    before, after = period_places(np.array([times[0] - step, times[-1] + step]), period) - [low, high]
    cuts = {low: (before >= timing.busy[0] - 1e-6, "begins", times[0])}
    if after <= timing.busy[1] + 1e-6:
        cuts[high] = (True, "ends", times[-1])
    for at, (is_cut, verb, time) in cuts.items():
        start = shown_time(sales.start_of(np.array([at]))[0], True)
        notes += [
            f"{name}: left out the {period} of {start}, which is incomplete: the table {verb} on "
            f"{shown_time(time, True)}."
        ] * bool(is_cut)
    low, high = low + bool(cuts[low][0]), high - bool(cuts.get(high, [False])[0])
    if low > high:
        raise InputError(
            f"{name}: the rows from {shown_time(times[0], True)} to {shown_time(times[-1], True)} hold no "
            f"whole {period}. Give rows that do."
        )
    return low, high


def _refuse_stray_cell(sales: _Sales) -> None:
    """A mistyped year would fill the years between with zeros."""
    if len(jumps := stray_jumps(sales.periods)):
        row = sales.rows[sales.periods == jumps[0, 1]][0]
        for table in sales.tables:
            if row < len(table):
                raise table.column(sales.time.name).error(
                    row, "further from the other rows than their whole history is long. Correct the cell."
                )
            row -= len(table)
