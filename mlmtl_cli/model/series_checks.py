"""What a table of series must settle before it is forecast: its period, its gaps and its last period."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, distinct_rows
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model import schedule
from mlmtl_cli.model.rows import LoadedRows
from mlmtl_cli.predictors.calendar import Calendar, months_and_days
from mlmtl_cli.predictors.series import series_tasks
from mlmtl_cli.solvers.forecast.calendar import ON_GRID, months_apart, read_calendar
from mlmtl_cli.tables.encoding.encoder import Encoder
from mlmtl_cli.tables.encoding.marks import Finding
from mlmtl_cli.tables.roles import quoted
from mlmtl_cli.tables.timing import shown_time

OFTEN = 0.1  # of a count's rows that are 1
MOST_MISSING = 0.2  # of the periods
LEAST_FALL = 0.15  # of a total, in logs
UNUSUAL = 4.0  # standard deviations of the earlier changes
FEWEST_CHANGES = 6  # that show what is usual


@dataclass(frozen=True, eq=False)
class _Series:
    """The rows, sorted by series and then by time."""

    encoder: Encoder
    tasks: Ints  # (S, modes)
    series: Ints
    times: Floats
    values: Floats  # in the user's units; with an exposure, the totals
    exposure: Floats | float

    @classmethod
    def of(cls, data: Dataset, encoder: Encoder) -> "_Series":
        assert data.time is not None
        tasks, series = distinct_rows(series_tasks(data))
        order = np.lexsort([data.time, series])
        exposure = 1.0 if data.exposure is None else data.exposure[order]
        values = encoder.totals(data.y, data)
        values[np.abs(values) < 1e-9 * encoder.target_scale(data.tasks)] = 0  # what scaling left of a zero
        return cls(encoder, tasks, series[order], data.time[order], values[order], exposure)

    @property
    def is_dated(self) -> bool:
        return self.encoder.time is not None and self.encoder.time.kind == "date"

    @cached_property
    def calendar(self) -> Calendar:
        return read_calendar(self.times, self.series, self.is_dated)

    @cached_property
    def cells(self) -> tuple[Ints, Ints, Ints]:
        """The first row, the series and the period of each period in which a series has rows."""
        periods = self.calendar.periods(self.times)
        first = np.flatnonzero((np.diff(self.series, prepend=-1) != 0) | (np.diff(periods, prepend=0) != 0))
        return first, self.series[first], periods[first]

    def name(self, series: int) -> str:
        named = zip(self.encoder.mode_names, self.encoder.levels, self.tasks[series], strict=True)
        return ", ".join(quoted(each[code]) for mode, each, code in named if mode != self.encoder.roles.time)


def checked_series(rows: LoadedRows, encoder: Encoder, table: str) -> tuple[LoadedRows, Encoder]:
    """The rows without an unfinished last period, and an encoder that knows the series' dates."""
    if rows.data.time is None or encoder.classes:
        return rows, encoder
    found = _Series.of(rows.data, encoder)
    if len(found.cells[0]) < 2 * len(found.tasks):  # these are no series
        return rows, encoder
    _refuse_mixed_periods(found, table)
    if not (encoder.roles.gaps or encoder.roles.add_up):
        _refuse_absent_zeros(found, rows.notes.count(Finding.SKIPPED), table)
    encoder = with_own_dates(encoder, rows.data, found.calendar, found)
    if (share := _unfinished_share(found)) is None:
        return rows, encoder
    periods = found.calendar.periods(rows.data.time)
    kept = periods < periods.max()
    time = float(rows.data.time[~kept].min())
    warning = (
        f"{table}: the last period, {shown_time(time, found.is_dated)}, looks unfinished, since the series "
        f"have only {share:.0%} of what they had before. Its {np.count_nonzero(~kept):,} row(s) are left "
        "out. If the fall is real, it counts as soon as the table has a later period."
    )
    timing = replace(encoder.timing, unfinished=time)
    return rows.take(kept), replace(encoder, timing=timing, warnings=(*encoder.warnings, warning))


def with_own_dates(
    encoder: Encoder, data: Dataset, calendar: Calendar, found: _Series | None = None
) -> Encoder:
    """`encoder`, knowing which series of `data` have other dates than the calendar's."""
    found = found or _Series.of(data, encoder)
    own = schedule.own_dates(calendar, found.tasks, found.series, found.times)
    return replace(encoder, timing=replace(encoder.timing, own_dates=(*encoder.timing.own_dates, *own)))


def _refuse_mixed_periods(found: _Series, table: str) -> None:
    """Months are no whole number of days or weeks, so no one calendar holds both."""
    if not found.is_dated or (found.calendar.unit == "month" and not found.calendar.days):
        return
    follows = np.flatnonzero((np.diff(found.series) == 0) & (np.diff(found.times) > 0))
    series, size = found.series[follows], len(found.tasks)
    long = follows[found.times[follows + 1] - found.times[follows] >= 28]
    monthly = long[months_apart(found.times[long], found.times[long + 1]) > 0]
    steps, months = np.bincount(series, minlength=size), np.bincount(found.series[monthly], minlength=size)
    is_monthly = (months >= schedule.REGULAR_ROWS - 1) & (months >= ON_GRID * steps)
    if is_monthly.any() and not is_monthly.all():
        raise InputError(
            f"{table}: {is_monthly.sum():,} series, such as {found.name(int(is_monthly.argmax()))}, go by "
            f"months, but {found.name(int((steps * ~is_monthly).argmax()))} has a shorter period. Fit them "
            "apart, or forecast the monthly totals of all with --add-up month."
        )


def _refuse_absent_zeros(found: _Series, blanks: int, table: str) -> None:
    targets = found.encoder.roles.targets
    target = found.tasks[:, -1] % len(targets)
    for at, name in enumerate(targets):
        values = found.values[target[found.series] == at].round(6)
        if not len(values) or values.min() != 1 or (values % 1).any() or np.mean(values == 1) < OFTEN:
            continue
        first, series, _ = found.cells
        expected = _open_periods(found)[target == at].sum()
        missing = 1 - (np.count_nonzero(target[series] == at) + blanks / len(targets)) / expected
        if missing > MOST_MISSING:
            has_several = len(first) < len(found.series)
            raise InputError(
                f"{table}: {name!r} is a count that is often 1 but never 0, and {missing:.0%} of the series' "
                "periods have no row. If that means that the count was 0, give --gaps zero (gaps='zero' in "
                "Python). If it is not known, give --gaps unknown."
                + " To forecast the total of each period's rows, give --add-up."
                * has_several
            )


def _open_periods(found: _Series) -> Floats:
    """(S,) the periods within each series' span, less the weekdays, hours and months when it is closed."""
    calendar, (_, series, periods) = found.calendar, found.cells
    starts, is_open = schedule.series_starts(series), schedule.open_phases(calendar, series, periods)
    first, last = periods[starts[:-1]], periods[starts[1:] - 1]
    every = np.arange(first.min(), last.max() + 1)
    in_season = np.ones(len(every), dtype=bool)
    if found.is_dated:
        months = months_and_days(calendar.times(every))[0]
        recurs = np.bincount(np.unique(months) % 12, minlength=12) > 1
        in_season = (~recurs | np.isin(np.arange(12), months[periods - every[0]] % 12))[months % 12]
    counts = np.zeros(len(first))
    for phase, open_then in enumerate(is_open.T):
        own = every[in_season & (every % is_open.shape[1] == phase)]
        counts += open_then * (own.searchsorted(last, "right") - own.searchsorted(first))
    stride = schedule.strides(series, periods)
    return np.where(stride > 1, (last - first) // stride + 1, counts)


def _unfinished_share(found: _Series) -> float | None:
    """The last period's total over the one before, if nearly all series fell as no season explains."""
    first, series, periods = found.cells
    seen, at = np.unique(periods, return_inverse=True)
    if found.values.min() < 0 or len(seen) < FEWEST_CHANGES + 4:
        return None
    values = np.add.reduceat(found.values / found.exposure, first) / np.diff(first, append=len(found.values))
    # Each period is compared with the one before in the series that have both.
    later = np.flatnonzero((np.diff(series) == 0) & (np.diff(at) == 1)) + 1
    now, before = (np.bincount(at[later], values[cells], len(seen)) for cells in (later, later - 1))
    ending = later[(at[later] == len(seen) - 1) & (values[later - 1] > 0)]
    if not len(ending) or np.mean(values[ending] < values[ending - 1]) < 0.75:
        return None
    least = 0.01 * before.mean()
    level = np.log((now + least) / (before + least)).cumsum()
    if _falls(level)[-1] > -LEAST_FALL:
        return None
    season = found.encoder.roles.season
    cycles = (season,) if season else found.calendar.cycles
    tests = []
    for lag in {round(turns * cycle) for cycle in cycles for turns in (1, 2) if cycle > 1}:
        earlier = seen.searchsorted(seen - lag)
        if (has := seen[earlier] == seen - lag)[-1] and has.sum() > 1:
            tests.append(_falls(level[has] - level[earlier[has]]))
    if all(len(falls) <= FEWEST_CHANGES for falls in tests):
        tests.append(_falls(level))
    return float(now[-1] / before[-1]) if all(map(_ends_unusually, tests)) else None


def _falls(level: Floats) -> Floats:
    """Each value less the one before, or less the median of the three before if that was a peak."""
    before = np.lib.stride_tricks.sliding_window_view(np.append(level[:1].repeat(2), level[:-1]), 3)
    return level[1:] - np.minimum(before[:, -1], np.median(before, axis=1))


def _ends_unusually(falls: Floats) -> bool:
    earlier, last = falls[:-1], falls[-1]
    if len(earlier) < FEWEST_CHANGES:
        return bool(last < -LEAST_FALL)
    deviation = 1.48 * np.median(np.abs(earlier))
    recurs: Mask = earlier < 0.75 * last
    return bool(last < -max(LEAST_FALL, UNUSUAL * deviation) and recurs.mean() <= 0.02)
