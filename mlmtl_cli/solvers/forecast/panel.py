"""Rows as series over periods. A *cell* is one period of one series; only cells with rows are held."""

from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, compress, distinct_rows, scramble, sum_by
from mlmtl_cli.core.caching import cached_property
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.limits import EVIDENT, is_positive
from mlmtl_cli.predictors.calendar import Calendar
from mlmtl_cli.predictors.series import cell_keys, series_tasks
from mlmtl_cli.solvers.doubts import tamed
from mlmtl_cli.solvers.forecast.calendar import read_calendar
from mlmtl_cli.solvers.forecast.kernels import moving_means

UNLIKE = 0.5  # the spread of the series' log sizes, beyond which they can lend each other only ratios
SURPRISE = 9.0  # −log of the chance, beyond which so many zeros together are no accident


def calendar_of(data: Dataset) -> Calendar:
    assert data.time is not None
    dated = bool(data.schema and data.schema.time and data.schema.time.kind == "date")
    return replace(read_calendar(data.time, distinct_rows(series_tasks(data))[1], dated), aligned=True)


def target_shifts(data: Dataset) -> Floats:
    """(targets,) what undoes the centring of y."""
    return np.array([centre / scale for centre, scale in data.schema.targets] if data.schema else [0.0])


@dataclass(frozen=True, eq=False)
class Panel:
    data: Dataset  # sorted by series and period; y is 0 where the user's target is
    positions: Ints  # (n,) of the rows in the Dataset that they came from
    calendar: Calendar
    tasks: Ints  # (S, modes) of each series
    cell: Ints  # (n,) of each row
    series: Ints  # (C,) of each cell
    period: Ints  # (C,)
    usual_weights: Floats  # (S,) the mean weight of each series' rows, by which `data` has them divided

    @classmethod
    def of(cls, data: Dataset, calendar: Calendar) -> "Panel":
        assert data.time is not None
        tasks, series = distinct_rows(series_tasks(data))
        periods, shifts = calendar.periods(data.time), target_shifts(data)
        shifts = shifts[data.target]
        y = np.where(np.abs(data.y + shifts) <= 1e-12 * np.abs(shifts), 0.0, data.y + shifts)
        keys = cell_keys(series, periods)
        order = np.argsort(keys, kind="stable")
        if not (is_first := np.diff(keys[order], prepend=-1) > 0).all():
            order = np.lexsort([scramble(y.astype(np.float32).view(np.int32)), keys])  # not the table's order
        # Each series' noise is measured, so weights only compare the rows within one.
        usual = np.bincount(series, data.row_weights) / np.bincount(series)
        weights = data.row_weights / usual[series]
        data = replace(data, y=y, tasks=tasks[series], weights=weights, groups=None).take(order)
        return cls(
            data,
            order,
            calendar,
            tasks,
            is_first.cumsum() - 1,
            series[order][is_first],
            periods[order][is_first],
            usual,
        )

    def take(self, cells: Mask) -> "Panel":
        present, rows = np.bincount(self.series[cells], minlength=len(self.tasks)) > 0, cells[self.cell]
        cell, series = (cells.cumsum() - 1)[self.cell[rows]], (present.cumsum() - 1)[self.series[cells]]
        return Panel(
            self.data.take(rows),
            self.positions[rows],
            self.calendar,
            self.tasks[present],
            cell,
            series,
            self.period[cells],
            self.usual_weights[present],
        )

    @property
    def rows(self) -> Dataset:
        """`data` with the targets and the weights of the Dataset that it came from."""
        data, usual = self.data, self.usual_weights[self.series[self.cell]]
        return replace(data, y=data.y - target_shifts(data)[data.target], weights=data.row_weights * usual)

    @cached_property
    def is_positive(self) -> bool:
        return all(is_positive(self.data.y[self.data.target == each]) for each in np.unique(self.data.target))

    @cached_property
    def stops_at_zero(self) -> bool:
        """A line that has yet to reach zero may well cross it."""
        zeros = np.bincount(self.data.target, self.data.y == 0)
        return self.is_positive and bool(zeros.min() >= EVIDENT)

    @cached_property
    def has_unlike_sizes(self) -> bool:
        sizes = self.series_means(np.abs(self.cell_means(self.data.y)), self.weights)
        return bool(sizes.any() and np.log(sizes.clip(1e-3 * sizes[sizes > 0].min())).std() > UNLIKE)

    @cached_property
    def expected(self) -> Floats:
        """(n,) the median of five neighbouring rows."""
        y, series = self.data.y, self.series[self.cell]
        starts = series.searchsorted(np.arange(len(self.tasks) + 1))
        first, last = starts[:-1][series], starts[1:][series] - 1
        places = np.arange(len(y)) + np.arange(-2, 3)[:, None]
        places = np.where((places < first) | (places > last), places[::-1], places)
        return np.sort(y[places.clip(first, last)], axis=0)[2]

    @cached_property
    def is_launched(self) -> Mask:
        """(C,) all but a series' first zeros, if its other values would hardly all come later by chance."""
        earlier = np.append(0, np.cumsum(self.cell_means(np.abs(self.data.y)) > 0))
        has_begun = earlier[1:] > earlier[self.starts[:-1]][self.series]
        share = np.bincount(self.series, has_begun) / np.diff(self.starts)
        surprise = -np.diff(earlier[self.starts]) * np.log(share + 1e-300)
        return has_begun | (surprise < SURPRISE)[self.series]

    def tamed(self) -> "Panel":
        """With its doubtful targets moved. One that the series also had about a year apart is a holiday."""
        series = compress(2 * self.series + self.is_launched, 2 * len(self.tasks))[1][self.cell]
        year = round(max(self.calendar.cycles, default=0))
        steps = np.abs(np.diff(self.expected, prepend=0)) * (np.diff(series, prepend=-1) == 0)
        # In a steady climb every row is the median of its neighbours, and a rare sale is at least one unit.
        least, errors = np.full(series[-1] + 1, np.inf), np.abs(self.data.y - self.expected)
        np.minimum.at(least, series[errors > 0], errors[errors > 0])
        least = np.maximum(np.bincount(series, steps) / np.bincount(series), np.nan_to_num(least, posinf=0))
        data = tamed(self.data, self.expected, 1.0, series, least[series])
        if data.doubted is None:
            return self
        jumps, others = self.cell_means(np.abs(self.data.y - self.expected)), np.zeros(len(self.series))
        for lag in range(year - 1, year + 2) if year > 12 else [year] * (year > 0):
            earlier, later = self.pairs(lag)
            np.maximum.at(others, np.append(earlier, later), jumps[np.append(later, earlier)])
        rows = np.flatnonzero((data.doubted != 0) & (jumps > 2 * others)[self.cell])
        return replace(self, data=self.data.with_doubts(rows, data.y[rows]))

    @cached_property
    def keys(self) -> Ints:
        return cell_keys(self.series, self.period)

    @cached_property
    def starts(self) -> Ints:
        """(S + 1,) each series' first cell."""
        return self.series.searchsorted(np.arange(len(self.tasks) + 1))

    @cached_property
    def first(self) -> Ints:
        return self.period[self.starts[:-1]]

    @cached_property
    def last(self) -> Ints:
        return self.period[self.starts[1:] - 1]

    @cached_property
    def end(self) -> int:
        return int(self.last.max())

    @cached_property
    def length(self) -> int:
        return self.end - int(self.first.min()) + 1

    @cached_property
    def weights(self) -> Floats:
        """(C,) the rows' total weight."""
        return sum_by(self.cell, self.data.row_weights, len(self.series))

    def cell_means(self, values: Floats) -> Floats:
        return np.bincount(self.cell, self.data.row_weights * values) / self.weights

    def series_means(self, values: Floats, weights: Floats) -> Floats:
        """(S,) of values (C,); 0 for a series without weight."""
        totals = np.add.reduceat(weights, self.starts[:-1])
        return np.add.reduceat(weights * values, self.starts[:-1]) / np.where(totals > 0, totals, 1.0)

    def recency(self, half_life: float) -> Floats:
        """(C,) 1 for a series' last cell, and half as much every `half_life` periods before it."""
        return np.exp2(np.maximum((self.period - self.last[self.series]) / half_life, -60))

    def latest(self, counts: Floats | int) -> Mask:
        """(C,) the last so many cells of each series."""
        from_end = self.starts[1:][self.series] - np.arange(len(self.series))
        return from_end <= np.broadcast_to(counts, len(self.tasks))[self.series]

    def moving_mean(self, values: Floats, weights: Floats, length: int) -> Floats:
        """(C,) over `length` periods that are centred on the cell, or as nearly so as the series allows."""
        return moving_means(self.starts, self.period, values, weights, length)

    def pairs(self, lag: int, among: Ints | None = None) -> tuple[Ints, Ints]:
        """Cells of one series that lie `lag` periods apart, the later one `among` those given."""
        later = np.arange(len(self.keys)) if among is None else among
        earlier, wanted = np.maximum(later - lag, 0), self.keys[later] - lag
        missed = np.flatnonzero(self.keys[earlier] != wanted)  # at a series' start, or after a gap
        earlier[missed] = self.keys.searchsorted(wanted[missed])
        found = self.keys[earlier] == wanted
        return earlier[found], later[found]

    def variances(self, squares: Floats, weights: Floats) -> Floats:
        """(S,) the means of `squares` (C,), kept above zero; short series lean on the typical one."""
        own = self.series_means(squares, weights)
        if not (varies := own > 1e-18 * own.max()).any():
            return np.ones(len(own))
        logs, count = np.log(own[varies]), np.diff(self.starts)[varies] - 0.99
        trust = 1 / (1 + 2 / count / max(logs.var() - np.mean(2 / np.maximum(count, 1)), 0.05))
        variances = np.full(len(own), np.exp(np.median(logs)))
        variances[varies] = np.exp(trust * logs + (1 - trust) * np.median(logs))
        return variances

    def is_dense(self, phases: int) -> bool:
        """Whether a table of that many phases for each series is not much larger than the panel."""
        return len(self.tasks) * phases <= 20 * len(self.series)
