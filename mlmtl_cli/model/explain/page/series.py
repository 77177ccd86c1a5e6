"""A forecast's series, and their totals for each level and for all: the recent past, and what is ahead."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, find_rows, sum_by
from mlmtl_cli.model.ahead import future_table, history_frame, unknown_ahead
from mlmtl_cli.model.explain.page.assumed import Assumed, assumptions
from mlmtl_cli.model.explain.page.figures import Room, largest, plain, predicted, totals, with_bounds
from mlmtl_cli.model.explain.page.headline import joined
from mlmtl_cli.model.explain.page.levels import UNKNOWN, Column
from mlmtl_cli.model.explain.page.tasks import Tasks, grid_sides
from mlmtl_cli.model.explain.wording import in_full, number
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.overview import RECENT_ROWS
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.tables.table import Table
from mlmtl_cli.tables.timing import shown_time

PAST_PERIODS = 24, 200  # the fewest and the most that are drawn
COMPLETE = 0.9  # the share of its series that must have rows for a past total to be drawn
SHOWN_ASSUMED = 30


@dataclass(frozen=True, eq=False)
class Curve:
    """A series or a total."""

    title: str
    members: Ints  # its series
    past_times: Floats
    past: Floats  # (periods, outputs)
    times: Floats
    figures: Floats  # (periods, outputs, 3)
    counts: Ints  # (periods,) the series behind each figure


@dataclass(frozen=True, eq=False)
class Forecasts:
    model: Model
    curves: list[Curve]  # the total of all comes first
    tasks: Ints  # (series, task columns)
    assumed: list[Assumed]
    next_period: Tasks  # for the grid
    notes: list[str]

    def for_script(self, digits: list[int]) -> dict[str, Any]:
        times = np.unique(np.concatenate([np.r_[each.past_times, each.times] for each in self.curves]))
        single = [each.members[0] for each in self.curves]
        return {
            "time": in_full(self.model.encoder.roles.time or ""),
            "areDates": _is_dated(self.model),
            "times": times.tolist(),
            "labels": time_words(self.model, times),
            "assumed": [each.for_script(self.tasks[single]) for each in self.assumed[:SHOWN_ASSUMED]],
            "curves": [
                {
                    "title": each.title,
                    "series": len(each.members),
                    "pastTimes": times.searchsorted(each.past_times).tolist(),
                    "past": [plain(each.past[:, at], own) for at, own in enumerate(digits)],
                    "times": times.searchsorted(each.times).tolist(),
                    "figures": with_bounds(each.figures, digits),
                }
                | ({"counts": each.counts.tolist()} if (each.counts != len(each.members)).any() else {})
                for each in self.curves
            ],
        }

    def ends(self, digits: int) -> list[str]:
        """Sentences on the levels with the highest and the lowest total in the next period."""
        encoder, found = self.model.encoder, list[str]()
        if len(self.next_period.codes) < len(self.tasks):
            return []
        for name, levels, codes in zip(
            encoder.roles.tasks, encoder.levels, self.next_period.codes.T, strict=False
        ):
            present, level = np.unique(codes, return_inverse=True)
            sums = np.bincount(level, self.next_period.figures[:, 0, 0])
            high, low = (
                f"{in_full(levels[present[at]])} ({number(sums[at], digits)})"
                for at in (sums.argmax(), sums.argmin())
            )
            start = "The" if found else f"By the next forecast of {in_full(encoder.outputs[0])}, the"
            if len(present) > 1:
                found.append(f"{start} highest {in_full(name)} is {high}, and the lowest is {low}.")
        return found

    def first_table(self, digits: int) -> dict[str, Any]:
        """For a reader without scripts."""
        curve = self.curves[0]
        are_whole = not (curve.figures[:, 0, 1:] % 1).any()
        cells = (
            [number(value, digits), *(f"{end:,.0f}" if are_whole else number(end, digits) for end in ends)]
            for value, *ends in curve.figures[:, 0]
        )
        return {
            "title": curve.title,
            "rows": list(zip(time_words(self.model, curve.times), cells, strict=True)),
        }


def time_words(model: Model, times: Floats) -> list[str]:
    words = [shown_time(each, _is_dated(model)) for each in times.tolist()]
    if any(":" in each for each in words):
        return [each if ":" in each else f"{each} 00:00" for each in words]
    are_months = _is_dated(model) and all(e.endswith("-01") for e in words)
    return [each.removesuffix("-01") for each in words] if are_months else words


def _is_dated(model: Model) -> bool:
    return model.encoder.time is not None and model.encoder.time.kind == "date"


@dataclass(frozen=True, eq=False)
class _Cells:
    """The periods of some series."""

    series: Ints
    times: Floats

    def grouped(self, groups: Ints) -> tuple[Ints, Ints, Ints, Floats]:
        """The cells of the series that have a group, the total that each joins, and its group and time."""
        rows = np.flatnonzero(groups[self.series] >= 0)
        times, period = np.unique(self.times[rows], return_inverse=True)
        keys, total = distinct_rows(np.column_stack([groups[self.series[rows]], period]))
        return rows, total, keys[:, 0], times[keys[:, 1]]


class _Panel:
    """The current series, with their past and their future rows."""

    def __init__(self, model: Model, assumed: list[Assumed]) -> None:
        forecast, encoder = cast(Forecast, model.predictor), model.encoder
        self.model, self.horizon = model, max(forecast.horizon, 1)
        self.length = int(np.clip(max(3 * self.horizon, 2 * forecast.season), *PAST_PERIODS))
        self.future = future_table(model, self.horizon, as_usual=True)
        self.modes = [mode for mode, name in enumerate(encoder.roles.tasks) if name != encoder.roles.time]
        self.tasks, series = distinct_rows(self._codes(self.future.frame))
        for each in assumed:
            self.future = each.written_into(self.future, self.tasks[series])
        self.ahead = _Cells(series, self._times(self.future.frame))
        past = history_frame(model)
        series, times = find_rows(self.tasks, self._codes(past)), self._times(past)
        self.starts = np.full(len(self.tasks) + 1, np.inf)
        np.minimum.at(self.starts, series, times)
        # A total needs the same periods of all its series, however many each of them lacks.
        latest = pd.Series(times).groupby(series).tail(self.length).index
        first = np.median(pd.Series(times[latest]).groupby(series[latest]).min())
        kept = latest[(series[latest] >= 0) & (times[latest] >= first)]
        self.past, self.values = (
            _Cells(series[kept], times[kept]),
            past[list(encoder.outputs)].to_numpy()[kept],
        )
        for each in assumed:
            if each.code is encoder.exposure:
                self.values = self.values * each.usual.of(self.tasks)[series[kept], None] / each.code.scale
        self.sizes = np.bincount(series[kept], np.nan_to_num(np.abs(self.values[:, 0])), len(self.tasks))

    def _codes(self, frame: pd.DataFrame) -> Ints:
        encoder = self.model.encoder
        codes = np.zeros((len(frame), len(encoder.roles.tasks)), dtype=np.int64)
        for mode in self.modes:
            codes[:, mode] = pd.Index(encoder.levels[mode]).get_indexer(frame[encoder.roles.tasks[mode]])
        return codes

    def _times(self, frame: pd.DataFrame) -> Floats:
        cells = frame[self.model.encoder.roles.time]
        if not _is_dated(self.model):
            return cells.to_numpy(float)
        return pd.to_datetime(cells).to_numpy("datetime64[s]").astype(float) / 86400

    def curves(self, groups: Ints, titles: list[str]) -> list[Curve]:
        """`groups` numbers each series' total, or is -1."""
        rows, total, group, times = self.ahead.grouped(groups)
        figures, counts = totals(self.model, self.future.take(rows), total), np.bincount(total)
        rows, total, past_group, past_times = self.past.grouped(groups)
        sums = sum_by(total, np.nan_to_num(self.values[rows]), len(past_group))
        reported = sum_by(total, 1.0 * ~np.isnan(self.values[rows]), len(past_group))
        order, ends = np.argsort(groups, kind="stable"), np.arange(len(titles) + 1)
        edges = [each.searchsorted(ends) for each in (groups[order], past_group, group)]
        curves = []
        for at, title in enumerate(titles):
            own, before, after = (slice(*each[at : at + 2]) for each in edges)
            begun = np.sort(self.starts[order[own]]).searchsorted(past_times[before], "right")
            past = np.where(reported[before] >= COMPLETE * begun[:, None], sums[before], np.nan)
            curves.append(
                Curve(
                    title, order[own], past_times[before], past, times[after], figures[after], counts[after]
                )
            )
        return curves

    def largest_curves(self, modes: list[int], most: int) -> tuple[list[Curve], int]:
        """One for each combination of these modes, and how many there are in all."""
        encoder, (units, unit) = self.model.encoder, distinct_rows(self.tasks[:, modes])
        sizes = np.bincount(unit, self.sizes)
        kept = np.argsort(-sizes, kind="stable")[:most]
        names = [
            [level_words(encoder.roles.tasks[mode], encoder.levels[mode][code]) for code in codes]
            for mode, codes in zip(modes, units[kept].T, strict=True)
        ]
        titles = [" · ".join(each) for each in zip(*names, strict=True)]
        if modes != self.modes:
            column, levels = in_full(encoder.roles.tasks[modes[0]]), encoder.levels[modes[0]]
            titles = [f"Total for {column} {in_full(levels[code])}" for code in units[kept, 0]]
        return self.curves(find_rows(kept[:, None], unit[:, None]), titles), len(units)


def level_words(column: str, level: str) -> str:
    """A bare number does not say what it is the number of."""
    return f"{in_full(column)} " * level.replace(".", "").isdigit() + in_full(level)


def forecasts(model: Model, columns: list[Column], room: Room) -> Forecasts | None:
    """None if the model needs features ahead, and is too old to know values of them that really occur."""
    if (unknown := unknown_ahead(model)) and model.overview is None:
        return None
    assumed = assumptions(model, unknown)
    panel = _Panel(model, assumed)
    most = max(room.points // (2 * panel.length + 4 * panel.horizon + len(assumed[:SHOWN_ASSUMED])), 1)
    count, notes = len(panel.tasks), _notes(model, panel.future, assumed)
    everything = f"Total of all {count:,} series" if panel.modes else in_full(model.encoder.outputs[0])
    curves = panel.curves(np.zeros(count, dtype=int), [everything]) if count > 1 or not panel.modes else []
    for mode in panel.modes if len(panel.modes) > 1 else ():
        if 1 < len(np.unique(panel.tasks[:, mode])) < count:
            found, size = panel.largest_curves([mode], most // (2 * len(panel.modes)) + 1)
            curves += found
            name = in_full(model.encoder.roles.tasks[mode])
            notes += [f"Of the {size:,} totals by {name}, it keeps the largest {len(found):,}."] * (
                len(found) < size
            )
    if panel.modes:
        found = panel.largest_curves(panel.modes, max(most - len(curves), 1))[0]
        curves += found
        notes += [
            f"Of the {count:,} series, this page keeps the largest {len(found):,}. Totals include them all."
        ] * (len(found) < count)
    if count > 1 and np.isnan(curves[0].figures[..., 1]).all():
        why = "mlmtl predict --sum-by gives them" if model.shocks else "they need a new fit"
        notes.append(f"Some totals have no range here; {why}.")
    return Forecasts(model, curves, panel.tasks, assumed, _next_period(panel, columns, room), notes)


def _next_period(panel: _Panel, columns: list[Column], room: Room) -> Tasks:
    kept = largest(panel.sizes, room.tasks)
    first = np.unique(panel.ahead.series, return_index=True)[1][kept]
    sides = grid_sides(panel.tasks, [each for each in columns if each.mode is not None], room)
    figures = predicted(panel.model, panel.future.take(first))
    return Tasks(panel.tasks[kept], np.full(len(kept), UNKNOWN), figures, sides)


def _notes(model: Model, future: Table, assumed: list[Assumed]) -> list[str]:
    record, notes = model.record, []
    if names := [in_full(each.name) for each in assumed]:
        notes.append(
            f"The forecasts hold {joined(names, most=6)} at the most common value in each series’ latest "
            f"{RECENT_ROWS} rows. Other values would change them; mlmtl predict takes a table of your own."
        )
    if model.encoder.exposure:
        notes.append(f"The past is scaled to the forecast’s {in_full(model.encoder.exposure.reading.name)}.")
    if record.rows + record.extension_rows > 1.001 * len(cast(Forecast, model.predictor).history.values):
        notes.append(
            "Where a series has several rows in a period, the chart shows their average and not their sum, "
            "and the forecast is for one row."
        )
    return notes + [f"The forecast has {in_full(note)}" for note in future.notes]
