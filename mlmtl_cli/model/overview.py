"""What the training table was like: its files, its size, and values that are usual in it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, find_rows, stable_order
from mlmtl_cli.core.dataset import Dataset, Sample
from mlmtl_cli.model.rows import LoadedRows
from mlmtl_cli.predictors.base import Predictor, Stored
from mlmtl_cli.tables.encoding.codes import Categories, CategoryCodes
from mlmtl_cli.tables.encoding.encoder import Encoder

BLANK = np.inf  # a model file holds no NaN
RECENT_ROWS = 13  # of a series
SAMPLED_ROWS, SAMPLED_CELLS = 100_000, 2_000_000
OWNED = 0.5  # the share of a feature's variance between levels, above which each level has its own value
FRAME_NAME = "X"  # of a table that came from Python


@dataclass(frozen=True, eq=False)
class Usual(Stored):
    """A column's usual values, each of which occurs in it: numbers, or the positions of labels."""

    kind = "usual_values"

    overall: float
    modes: tuple[int, ...]  # those whose levels have values of their own
    units: Ints  # (U, modes)
    values: Floats  # (U,)

    def of(self, tasks: Ints) -> Floats:
        if not self.modes:
            return np.full(len(tasks), self.overall)
        return np.append(self.values, self.overall)[find_rows(self.units, tasks[:, self.modes])]


@dataclass(frozen=True, eq=False)
class Overview(Stored):
    kind = "overview"

    files: tuple[str, ...]  # without their folders
    rows: int  # of the table, however many targets each has
    means: Floats  # (outputs,) of each target, or the share of each class
    tasks: Ints  # (T, task columns)
    task_rows: Ints  # (T,)
    usual: dict[str, Usual]  # of each feature, and of the exposure


def overview_of(
    encoder: Encoder,
    predictor: Predictor,
    files: Iterable[str],
    whole: Sample,
    rows: LoadedRows | Dataset,
    table_rows: int,
) -> Overview | None:
    """`rows` are all of them, or a sample of a stream's. `table_rows` includes those without a target."""
    data, modes = rows if isinstance(rows, Dataset) else rows.data, len(encoder.roles.tasks)
    if not len(data):
        return None
    if isinstance(rows, Dataset):
        observed, counts, table_rows = whole.stats.tasks, whole.stats.counts, min(table_rows, len(whole))
    else:
        observed, counts = data.observed, np.bincount(data.task_index[1])
        table_rows = sum(int(np.count_nonzero(np.diff(own, prepend=-1))) for _, own in rows.origins)
    tasks, position = distinct_rows(observed[:, :modes])
    task_rows = np.zeros(len(tasks), dtype=np.int64)
    np.maximum.at(task_rows, position, counts.astype(np.int64))  # several outputs share a row
    return Overview(
        tuple(sorted(PurePath(name).name for name in files if name != FRAME_NAME)),
        int(table_rows),
        _means(encoder, data),
        tasks,
        task_rows,
        _of_series(encoder, data) if predictor.needs_time else _of_levels(encoder, data),
    )


def _means(encoder: Encoder, data: Dataset) -> Floats:
    width, weights = len(encoder.outputs), encoder.row_weights(data)
    values, output = (
        data.y > 0 if encoder.classes else encoder.totals(data.y, data),
        data.tasks[:, -1] % width,
    )
    return np.bincount(output, values * weights, width) / np.bincount(output, weights, width).clip(1e-300)


def _of_levels(encoder: Encoder, data: Dataset) -> dict[str, Usual]:
    """All levels get the same values, except of what belongs to them, as a price does to a product."""
    is_sampled = np.zeros(len(data), dtype=bool)
    most = min(SAMPLED_ROWS, SAMPLED_CELLS // (data.n_features + 1) + 1)
    is_sampled[np.random.default_rng(0).choice(len(data), min(most, len(data)), replace=False)] = True
    is_kept, modes = is_sampled.copy(), range(len(encoder.roles.tasks))
    for mode in modes:  # so that every level has a row
        example = np.zeros(data.shape[mode], dtype=np.intp)
        example[data.tasks[:, mode]] = np.arange(len(data))
        is_kept[example] = True
    tasks, even, found = data.tasks[is_kept], is_sampled[is_kept], {}
    for name, values, are_labels in _columns(encoder, data, np.flatnonzero(is_kept)):
        overall = _usual(np.zeros(even.sum(), dtype=int), values[even], are_labels)[0]
        shares = [_share_between(tasks[:, mode], values, are_labels) for mode in modes]
        found[name] = Usual(overall, (), np.empty((0, 0), dtype=int), np.empty(0))
        if max(shares) > OWNED and name != encoder.roles.exposure:
            units, unit = distinct_rows(tasks[:, [owner := int(np.argmax(shares))]])
            found[name] = Usual(overall, (owner,), units, _usual(unit, values, are_labels))
    return found


def _of_series(encoder: Encoder, data: Dataset) -> dict[str, Usual]:
    """The most common of each series' latest values. A mean, such as half a promotion, may never occur."""
    if not (encoder.features or encoder.exposure) or data.time is None:
        return {}
    modes = tuple(mode for mode, name in enumerate(encoder.roles.tasks) if name != encoder.roles.time)
    units, series = distinct_rows(data.tasks[:, modes])
    order = np.lexsort((data.time, series))
    later = np.cumsum(np.bincount(series))[series[order]] - np.arange(len(order))
    recent = order[later <= RECENT_ROWS * len(encoder.outputs)]
    return {
        name: Usual(
            _usual(0 * recent, values, True)[0], modes, units, _usual(series[recent], values, by_count=True)
        )
        for name, values, _ in _columns(encoder, data, recent)
    }


def _columns(encoder: Encoder, data: Dataset, rows: Ints) -> Iterator[tuple[str, Floats, bool]]:
    """Each one's name, its values in these rows, and whether those are the positions of labels."""
    start = coded = 0
    for code in encoder.features:
        if isinstance(code, CategoryCodes):
            assert data.categories is not None
            yield code.reading.name, data.categories[rows, coded].astype(float), True
            coded += 1
            continue
        centres, scales = np.array(code.scaling).reshape(-1, 2).T
        own = data.x[rows, start : start + len(centres)] * scales + centres
        start += len(centres)
        if isinstance(code, Categories):
            marked = own.argmax(axis=1) + len(code.labels) - own.shape[1]
            yield code.reading.name, np.where(own.max(axis=1) > 0.5, marked, 0.0), True
            continue
        values = own[:, 0] if code.varies else np.full(len(rows), code.mean)
        values = values.round(11 - int(np.log10(abs(code.centre) + code.scale)))  # what scaling left
        is_blank = code.missing_centre is not None and own[:, -1] > 0.5
        yield code.reading.name, np.where(is_blank, BLANK, values), False
    if encoder.exposure and data.exposure is not None:
        values = data.exposure[rows] * encoder.exposure.scale
        yield encoder.exposure.reading.name, values.round(11 - int(np.log10(encoder.exposure.scale))), False


def _share_between(levels: Ints, values: Floats, are_labels: bool) -> float:
    """Of the variance, or for labels of the chance that two rows differ."""
    levels, values = levels[values != BLANK], values[values != BLANK]
    counts = np.bincount(levels)
    if len(values) == np.count_nonzero(counts):  # no level has a second row, so each has its own value
        return 1.0
    if are_labels:
        codes = np.unique(values, return_inverse=True)[1]
        pairs, pair = distinct_rows(np.column_stack([levels, codes]))
        within = len(values) - np.sum(np.bincount(pair) ** 2 / counts[pairs[:, 0]])
        total = 1 - np.sum((np.bincount(codes) / len(codes)) ** 2)
    else:
        within = np.sum((values - (np.bincount(levels, values) / counts.clip(1))[levels]) ** 2)
        total = values.var()
    return float(1 - within / (len(values) - np.count_nonzero(counts)) / total) if total > 0 else 0.0


def _usual(groups: Ints, values: Floats, by_count: bool) -> Floats:
    """Each group's middle value or, `by_count`, the middle one of its most common. None may be empty."""
    order = np.argsort(values)
    order = order[stable_order(groups[order], groups.max() + 1)]
    groups, values = groups[order], values[order]
    starts = groups.searchsorted(np.arange(groups[-1] + 1))
    if not by_count:
        return values[starts + (np.bincount(groups, values != BLANK).astype(int) - 1).clip(0) // 2]
    run = np.cumsum(np.r_[False, (groups[1:] != groups[:-1]) | (values[1:] != values[:-1])])
    counts = np.bincount(run)[run]
    is_common = counts == np.maximum.reduceat(counts, starts)[groups]
    return _usual(groups[is_common], values[is_common], by_count=False)
