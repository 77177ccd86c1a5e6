"""A fitted Encoder: tables to Datasets, and scores and weights back to the user's units."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from mlmtl_cli.core.arrays import Floats, Ints, scramble
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError, with_others
from mlmtl_cli.core.keys import content_keys
from mlmtl_cli.core.likelihoods import Likelihood, get_likelihood
from mlmtl_cli.core.memory import available_memory
from mlmtl_cli.core.schema import Feature, Schema
from mlmtl_cli.tables.attributes.levels import Attributes
from mlmtl_cli.tables.cells.column import MISSING_WORDS, TEXT, Column, among, is_missing
from mlmtl_cli.tables.cells.labels import Labels, Tally, label_hashes
from mlmtl_cli.tables.cells.value_labels import ValueLabels
from mlmtl_cli.tables.encoding.amounts import check_range, check_support, read_amounts, training_amounts
from mlmtl_cli.tables.encoding.codes import (
    AS_TREND,
    Categories,
    CategoryCodes,
    Code,
    Numbers,
    code_from_json,
    labels_from_json,
)
from mlmtl_cli.tables.encoding.facts import with_facts
from mlmtl_cli.tables.encoding.marks import Finding, Marks, Notes
from mlmtl_cli.tables.encoding.matrices import column_scaling, dense_columns, view_columns
from mlmtl_cli.tables.encoding.readings import Reading
from mlmtl_cli.tables.roles import Roles, listed, name_key
from mlmtl_cli.tables.table import Table
from mlmtl_cli.tables.timing import Timing, period_places, period_starts

UNLIKE_WIDENING = 0.5
MAX_ENCODED_CELLS = 2_000_000_000  # rows × features held at once: 16 GB


@dataclass(frozen=True, eq=False)
class Encoded:
    data: Dataset
    rows: Ints  # the table's row behind each row of `data`; a row gives one for each output, in order
    marks: Marks

    @property
    def notes(self) -> Notes:
        return Notes(self.marks)


@dataclass(frozen=True, eq=False)
class Encoder:
    roles: Roles  # resolved
    preprocess: bool
    task_labels: tuple[Labels, ...]  # of each task column
    targets: tuple[Numbers, ...]  # empty for classes
    class_labels: Labels | None
    features: tuple[Numbers | Categories, ...]
    views: Mapping[str, tuple[Code, ...]]
    time: Reading | None
    left_out: Mapping[str, str]  # column: why
    warnings: tuple[str, ...] = ()
    loss: str = "squared"  # it sets the targets that are allowed, and how exposure weighs a row
    loss_parameters: Mapping[str, float] = field(default_factory=dict)  # those that the fit learned
    weight: Numbers | None = None
    exposure: Numbers | None = None  # with preprocessing, in multiples of the mean exposure
    timing: Timing = field(default_factory=Timing)
    attributes: tuple[Attributes, ...] = ()  # they hold arrays, so they are no part of `to_json`
    facts: Mapping[str, str] = field(default_factory=dict)  # feature: the column whose levels it describes

    @property
    def likelihood(self) -> Likelihood:
        return get_likelihood(self.loss, **self.loss_parameters)

    @property
    def is_wide(self) -> bool:
        return len(self.roles.targets) > 1

    @property
    def is_multiclass(self) -> bool:
        return len(self.classes or ()) > 2

    @property
    def outputs(self) -> tuple[str, ...]:
        """What a row of the table gets a score for: each target, or each of three or more classes."""
        return self.classes if self.classes and self.is_multiclass else self.roles.targets

    @property
    def levels(self) -> tuple[tuple[str, ...], ...]:
        """Several outputs are one more mode."""
        return tuple(labels.names for labels in self.task_labels) + (self.outputs,) * (len(self.outputs) > 1)

    @property
    def mode_names(self) -> tuple[str, ...]:
        name = "class" if self.is_multiclass else "target"
        name = f"({name})" if name in self.roles.tasks else name
        return self.roles.tasks + (name,) * (len(self.outputs) > 1)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels))

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each column of x, the constant included."""
        return tuple(name for code in self.features for name in code.names) + ("intercept",) * self.preprocess

    @property
    def classes(self) -> tuple[str, ...] | None:
        """Two are coded -1 and +1. Of more, a row's own class is +1 and the others are -1."""
        return None if self.class_labels is None else self.class_labels.names

    @property
    def needed_columns(self) -> tuple[str, ...]:
        """The columns that a table must have to be predicted for."""
        codes = [*self.features, *(code for view in self.views.values() for code in view)]
        codes += [self.exposure] if self.exposure else []
        return tuple(dict.fromkeys([*self.roles.tasks, *(code.reading.name for code in codes)]))

    @cached_property
    def schema(self) -> Schema:
        features, width, n_coded = [], 0, 0
        for code in self.features:
            name, columns = code.reading.name, tuple(range(width, width + len(code.names)))
            width += len(columns)
            if isinstance(code, CategoryCodes):
                features.append(Feature(name, "codes", (n_coded,)))
                n_coded += 1
                continue
            if isinstance(code, Numbers) and code.varies:
                features.append(_numbers(code.reading, columns[:1], code.centre, code.scale))
                columns = columns[1:]
            features += [Feature(name, "indicators", columns)] if columns else []
        time = time_mode = None
        if self.time is not None:
            own = (
                each for each in features if each.name == self.time.name and each.kind in ("number", "date")
            )
            time = next(own, _numbers(self.time, ()))
            time_mode = self.roles.tasks.index(time.name) if time.name in self.roles.tasks else None
        return Schema(
            tuple(features),
            tuple((code.centre, code.scale) for code in self.targets)
            or ((0.0, 1.0),) * len(self.roles.targets),
            time,
            time_mode,
            classes=len(self.outputs) * self.is_multiclass,
            horizon=self.roles.horizon,
            season=self.roles.season,
            range=self.roles.range,
            directions=dict.fromkeys(self.roles.rising, 1) | dict.fromkeys(self.roles.falling, -1),
            attributes=tuple(each.for_schema for each in self.attributes),
            percentages=tuple(code.reading.unit == "%" for code in self.targets),
        )

    def prepared(self, table: Table) -> Table:
        """`table` with missing codes, value labels and facts as the training rows had them."""
        return with_facts(table.under(self.roles).labelled(self._knows_labels), self.facts)

    def _knows_labels(self, name: str, labels: ValueLabels) -> bool | None:
        """Whether the model learned a column by its value labels; None if it does not use the column."""
        codes = [*self.targets, *self.features, *(code for view in self.views.values() for code in view)]
        known = {code.reading.name: getattr(code, "labels", None) for code in codes}
        known |= dict(zip(self.roles.tasks, self.task_labels, strict=True))
        known |= dict.fromkeys(self.roles.targets, self.class_labels)
        known = dict.fromkeys(filter(None, [self.roles.time, self.roles.weight, self.roles.exposure])) | known
        for column, own in known.items():
            if name_key(column) == name_key(name):
                return own is not None and bool((own.find(pa.array(labels.names.values(), TEXT)) >= 0).any())
        return None

    def encode(self, table: Table, *, with_target: bool) -> Encoded:
        """With targets, observations with a blank target or no weight are skipped; without, y is 0."""
        table = self.prepared(table)
        table.header.find_all(self.needed_columns + self.roles.targets * with_target)
        try:
            return self._encode(table, with_target)
        except InputError as first:
            raise with_others(
                first, self._checks(rows_with_targets(table, self.roles) if with_target else table)
            ) from None

    def _checks(self, table: Table) -> Iterator[Callable[[], object]]:
        for name in self.roles.tasks:
            yield partial(required, table.column(name), "a task")
        for code in (*self.features, *(code for view in self.views.values() for code in view)):
            if isinstance(code, Numbers):
                yield partial(code.reading.read, table.column(code.reading.name))

    def _encode(self, table: Table, with_target: bool) -> Encoded:
        marks, rows, width = Marks(), np.arange(len(table)), len(self.outputs)
        y = self._training_targets(table, marks) if with_target else np.zeros((len(table), width))
        observed = ~np.isnan(y)
        if not observed.all():
            rows = np.flatnonzero(observed.any(axis=1))
            table, y, observed = table.take(rows), y[rows], observed[rows]
        self.check_size(int(np.count_nonzero(observed)), table.name)
        tasks = np.empty((len(table), len(self.task_labels)), dtype=np.int64)
        for mode, (name, labels) in enumerate(zip(self.roles.tasks, self.task_labels, strict=True)):
            tasks[:, mode] = labels.codes(required(table.column(name), "a task"))
        x, categories, blank = dense_columns(self.features, table, marks, constant=self.preprocess)
        views = {name: view_columns(codes, table, marks) for name, codes in self.views.items()}
        weights, exposure = self._weights_and_exposure(table)
        if with_target and self.targets:
            y = self._scaled_targets(y, exposure)
        groups = self.groups(table) if with_target else None
        if with_target and width > 1 and groups is None:
            codes = tasks if categories is None else np.hstack([tasks, categories])
            own = y @ np.arange(width)[:, None] if self.is_multiclass else np.nan_to_num(y)
            groups = content_keys([x, own, *views.values()], codes)
        time = self.times(table, required=with_target)
        data = Dataset(
            x,
            y[:, 0],
            tasks,
            self.shape,
            weights,
            groups,
            time,
            views,
            categories,
            exposure,
            self.schema,
            blank,
        )
        data = self._described(data, table, marks) if self.attributes else data
        if width > 1:
            row, output = np.nonzero(observed)
            data, rows = data.take(row), rows[row]
            data = replace(data, y=y[observed], tasks=np.column_stack([data.tasks, output]))
        return Encoded(data, rows, marks)

    def _described(self, data: Dataset, table: Table, marks: Marks) -> Dataset:
        """With each level's attributes. A new level brings its own, if they are columns of the table."""
        found, codes = [], []
        for each in self.attributes:
            own = each.labels.codes(column := table.column(each.column))
            if each.is_joined and (own < 0).any() and any(name in table.header for name in each.names):
                first = np.unique(label_hashes(column), return_index=True)[1]
                own = (each := each.with_levels(table.take(first))).labels.codes(column)
            oddness = np.append(each.oddness, 0.0)[own] * (data.tasks[:, each.mode] < 0)
            caution = f"{each.column} is unlike every level that had training rows"
            marks.add(Finding.UNLIKE, column, oddness > 1, caution, UNLIKE_WIDENING)
            is_unlisted = (own < 0) & (data.tasks[:, each.mode] < 0)
            caution = f"{each.column} has neither training rows nor attributes"
            marks.add(Finding.UNLISTED, column, is_unlisted, caution, UNLIKE_WIDENING)
            found.append(each.for_schema)
            codes.append(own)
        return replace(
            data, described=np.column_stack(codes), schema=replace(self.schema, attributes=tuple(found))
        )

    def check_size(self, n_rows: int, name: str) -> None:
        cells = n_rows * len(self.feature_names)
        most = min(MAX_ENCODED_CELLS, available_memory() // 8) if cells > 2**23 else MAX_ENCODED_CELLS
        if cells > most:
            raise InputError(
                f"{name}: the encoded table would take {cells * 8e-9:,.1f} GB, more than the limit of "
                f"{most * 8e-9:.1f} GB here. Use fewer rows or categories."
            )

    def read_targets(self, table: Table) -> Floats:
        """(n, targets) in the user's units, or each class's position; NaN where blank."""
        table, y = self.prepared(table), np.empty((len(table), len(self.roles.targets)))
        for at, name in enumerate(self.roles.targets):
            column = table.column(name)
            if self.class_labels is None:
                y[:, at] = self.targets[at].reading.read(column)[0]
                continue
            codes, position = self.class_labels.find_distinct(column), column.distinct[1]
            if (stray := ((codes < 0) & ~among(column.plain, MISSING_WORDS))[position]).any():
                classes = listed(self.class_labels.names)
                raise column.error(stray.argmax(), f"not one of the classes {classes}. Correct the cell.")
            y[:, at] = np.where(codes < 0, np.nan, codes)[position]
        return y

    def _training_targets(self, table: Table, marks: Marks) -> Floats:
        """(n, outputs) in the user's units, or ±1 for classes; NaN where there is nothing to learn from."""
        y = self.read_targets(table)
        for name, values in zip(self.roles.targets, y.T, strict=True):
            marks.add(Finding.SKIPPED, table.column(name), np.isnan(values))
        for code in filter(None, [self.weight, self.exposure]):
            column = table.column(code.reading.name)
            amounts = training_amounts(column, code.reading, y, is_exposure=code is self.exposure)
            marks.add(Finding.WEIGHTLESS, column, (amounts == 0) & ~np.isnan(y).all(axis=1))
            y[amounts == 0] = np.nan
        if self.is_multiclass:
            return np.where(np.isnan(y), np.nan, 2.0 * (y == np.arange(len(self.outputs))) - 1)
        if self.classes:
            return 2 * y - 1
        for name, values in zip(self.roles.targets, y.T, strict=True):
            check_support(table.column(name), values, self.likelihood)
            check_range(table.column(name), values, self.roles.range)
        return y

    def _scaled_targets(self, y: Floats, exposure: Floats | None) -> Floats:
        centre, scale = np.array(self.schema.targets).T
        return ((y if exposure is None else y / exposure[:, None]) - centre) / scale

    def _weights_and_exposure(self, table: Table) -> tuple[Floats | None, Floats | None]:
        """A row that is only predicted may lack a weight, and then has the mean one."""
        weights: Floats | None = None
        exposure = None
        if self.weight and self.weight.reading.name in table.header:
            given = read_amounts(table.column(self.weight.reading.name), self.weight.reading, False)
            weights = np.where(given > 0, given, self.weight.mean) / self.weight.scale
        if self.exposure:
            given = read_amounts(table.column(self.exposure.reading.name), self.exposure.reading, True)
            exposure = given / self.exposure.scale
            factor = self.likelihood.exposure_weights(exposure)
            weights = factor if weights is None else weights * factor
        return weights, exposure

    def groups(self, table: Table) -> Ints | None:
        if not self.roles.group:
            return None
        groups: Ints = np.zeros(len(table), dtype=np.int64)
        for name in self.roles.group:
            groups = scramble(groups ^ label_hashes(required(table.column(name), "a group")))
        return groups

    def times(self, table: Table, *, required: bool) -> Floats | None:
        if self.time is None or not (required or self.time.name in table.header):
            return None
        column = table.column(self.time.name)
        times = self.time.read(column)[0]
        if not (missing := np.isnan(times)).any():
            period = self.roles.add_up
            return period_starts(period_places(times, period), period) if period else times
        if required:
            raise column.error(
                missing.argmax(), "but every row needs a time. Fill the cell or delete the row."
            )
        return None

    def _target_scaling(self, tasks: Ints) -> tuple[Floats, Floats]:
        # A constant target has no unit in which to take anything from the others.
        pairs = np.array([(code.centre, code.scale * code.varies) for code in self.targets] or [(0.0, 1.0)])
        target = tasks[:, -1] if len(pairs) > 1 else np.zeros(len(tasks), dtype=np.intp)
        return pairs[:, 0][target], pairs[:, 1][target]

    def target_scale(self, tasks: Ints) -> Floats:
        """(n,) the user's units in one unit of y."""
        return self._target_scaling(tasks)[1]

    def restore(self, scores: Floats, tasks: Ints) -> Floats:
        """(n,) values of y in the user's units, at an exposure of 1; those of classes are unchanged."""
        centre, scale = self._target_scaling(tasks)
        return scores * scale + centre

    def totals(self, values: Floats, data: Dataset) -> Floats:
        """(n,) values of y in the user's units, at each row's own exposure."""
        restored = self.restore(values, data.tasks)
        return restored if data.exposure is None else restored * data.exposure

    def row_weights(self, data: Dataset) -> Floats:
        """(n,) the rows' weights without what exposure adds to them."""
        if data.exposure is None:
            return data.row_weights
        return data.row_weights / self.likelihood.exposure_weights(data.exposure)

    def raw_coefficients(self, weights: Floats, intercepts: Floats) -> tuple[Floats, Floats]:
        """Slopes and intercepts (T,) in the features' own units, of scores x·weights (T, d) + intercepts.

        The slopes are those of `feature_names` without the constant, whose weight joins the intercept.
        """
        centre, scale = column_scaling(self.features)
        slopes = weights[:, : len(scale)] / scale
        return slopes, intercepts + weights[:, len(scale) :].sum(axis=1) - slopes @ centre

    def within_range(self, x: Floats) -> Floats:
        """x with each number moved to the nearest value of its training range."""
        x, width = x.copy(), 0
        for code in self.features:
            if isinstance(code, Numbers) and code.low is not None and code.high is not None:
                x[:, width] = x[:, width].clip(*(np.array([code.low, code.high]) - code.centre) / code.scale)
            width += len(code.names)
        return x

    def with_levels_of(self, table: Table) -> "Encoder":
        """This encoder with the new levels of the table's rows that have a target, after the known ones."""
        table = self.prepared(table)
        if all(name in table.header for name in self.roles.targets):
            table = table.take(np.flatnonzero(~np.isnan(self._training_targets(table, Marks())).all(axis=1)))
        extended = []
        for name, labels in zip(self.roles.tasks, self.task_labels, strict=True):
            column = required(table.column(name), "a task")
            text, position = column.distinct
            new = Tally()
            new.add(text, np.bincount(position, minlength=len(text)) * (labels.find_distinct(column) < 0))
            extended.append(
                replace(
                    labels, names=labels.names + new.labels(labels.exact, verbatim=labels.verbatim)[0].names
                )
            )
        return replace(self, task_labels=tuple(extended))

    def describe(self) -> list[str]:
        """A line for each column: how it is read."""
        roles = self.roles
        lines = [f"{code.reading.name}: target, {code.describe()}" for code in self.targets]
        if self.classes:
            lines = [f"{name}: target, classes {listed(self.classes)}" for name in roles.targets]
        for name, labels in zip(roles.tasks, self.task_labels, strict=True):
            lines.append(f"{name}: task, {len(labels):,} level{'s' * (len(labels) != 1)}")
        lines += [f"{name}: stated once for each {key}" for name, key in self.facts.items()]
        lines += [f"{name}: group" for name in roles.group]
        lines += [f"{roles.weight}: weight"] if roles.weight else []
        lines += [f"{roles.exposure}: exposure"] if roles.exposure else []
        features = {code.reading.name: code.describe() for code in self.features}
        if self.time:
            how = features.pop(self.time.name, self.time.kind).replace(AS_TREND, "")
            lines.append(f"{self.time.name}: time, {how}{roles.period_words}")
        lines += [f"{name}: {how}" for name, how in features.items()]
        lines += [each.describe(self.task_labels[each.mode]) for each in self.attributes]
        for view, codes in self.views.items():
            if len(codes) > 3 and all(isinstance(code, Numbers) for code in codes):
                lines.append(f"{listed([code.reading.name for code in codes], 3)}: view {view}, numbers")
            else:
                lines += [f"{code.reading.name}: view {view}, {code.describe()}" for code in codes]
        return lines + [f"{name}: left out, {why}" for name, why in self.left_out.items()]

    def to_json(self) -> dict[str, Any]:
        """Plain values for `json.dump`."""
        return _plain(replace(self, attributes=()))

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "Encoder":
        def codes(entries: Sequence[dict[str, Any]]) -> Any:
            return tuple(map(code_from_json, entries))

        return cls(
            roles=Roles(**saved["roles"]),
            preprocess=saved["preprocess"],
            task_labels=tuple(map(labels_from_json, saved["task_labels"])),
            targets=codes(saved["targets"]),
            class_labels=saved["class_labels"] and labels_from_json(saved["class_labels"]),
            features=codes(saved["features"]),
            views={name: codes(entries) for name, entries in saved["views"].items()},
            time=saved["time"] and Reading(**saved["time"]),
            left_out=saved["left_out"],
            warnings=tuple(saved["warnings"]),
            loss=saved["loss"],
            loss_parameters=saved.get("loss_parameters", {}),
            timing=Timing(**saved.get("timing", {})),
            facts=saved.get("facts", {}),
            **{role: saved[role] and codes([saved[role]])[0] for role in ("weight", "exposure")},
        )


def rows_with_targets(table: Table, roles: Roles) -> Table:
    """The rows with anything in a target's cell, even what cannot be read."""
    columns = map(table.column, roles.targets)
    filled = [~is_missing(column.plain)[column.distinct[1]] for column in columns]
    return table.take(np.flatnonzero(np.any(filled, axis=0)))


def required(column: Column, what: str) -> Column:
    if column.blank.any() and (blank := column.blank[column.distinct[1]]).any():
        raise column.error(blank.argmax(), f"but every row needs {what}. Fill the cell or delete the row.")
    return column


def _numbers(reading: Reading, columns: tuple[int, ...], centre: float = 0.0, scale: float = 1.0) -> Feature:
    return Feature(reading.name, "date" if reading.kind == "date" else "number", columns, centre, scale)


def _plain(value: Any) -> Any:
    if isinstance(value, Labels):
        return {each.name: getattr(value, each.name) for each in fields(value)} | {"names": list(value.names)}
    if is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, tuple) else value
