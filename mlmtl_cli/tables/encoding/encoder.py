"""A fitted Encoder: tables to Datasets, and scores and weights back to the user's units."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, scramble
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.keys import content_keys
from mlmtl_cli.tables.cells.column import MISSING_WORDS, Column, among
from mlmtl_cli.tables.cells.labels import Labels, Tally, label_hashes
from mlmtl_cli.tables.encoding.codes import (
    Categories,
    Code,
    Numbers,
    Tokens,
    code_from_json,
    labels_from_json,
)
from mlmtl_cli.tables.encoding.readings import Reading
from mlmtl_cli.tables.roles import Roles, listed
from mlmtl_cli.tables.table import Table

MAX_ENCODED_CELLS = 2_000_000_000  # rows × features held at once: 16 GB
_BLOCK_ROWS, _BLOCK_CELLS = 4096, 2**20  # at most, so that a block stays in the processor's cache


@dataclass(frozen=True, eq=False)
class Encoded:
    data: Dataset
    rows: Ints  # the table's row behind each row of `data`; a wide row gives one for each target, in order
    skipped: int = 0  # blank targets
    filled: int = 0  # blank feature cells
    unseen: int = 0  # cells with a category or id that the training rows lack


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

    @property
    def is_wide(self) -> bool:
        return len(self.roles.targets) > 1

    @property
    def levels(self) -> tuple[tuple[str, ...], ...]:
        return tuple(labels.names for labels in self.task_labels) + (self.roles.targets,) * self.is_wide

    @property
    def mode_names(self) -> tuple[str, ...]:
        targets = "(target)" if "target" in self.roles.tasks else "target"
        return self.roles.tasks + (targets,) * self.is_wide

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels))

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each column of x, the constant included."""
        return tuple(name for code in self.features for name in code.names) + ("intercept",) * self.preprocess

    @property
    def classes(self) -> tuple[str, ...] | None:
        """The labels coded -1 and +1."""
        return None if self.class_labels is None else self.class_labels.names

    @property
    def needed_columns(self) -> tuple[str, ...]:
        """The columns that a table must have to be predicted for."""
        codes = [*self.features, *(code for view in self.views.values() for code in view)]
        return tuple(dict.fromkeys([*self.roles.tasks, *(code.reading.name for code in codes)]))

    def encode(self, table: Table, *, with_target: bool) -> Encoded:
        """With targets, observations whose target is blank are skipped; without, y is zero."""
        table.header.find_all(self.needed_columns + self.roles.targets * with_target)
        width = len(self.roles.targets)
        y = self._read_targets(table) if with_target else np.zeros((len(table), width))
        observed, rows = ~np.isnan(y), np.arange(len(table))
        skipped = y.size - int(np.count_nonzero(observed))
        if skipped:
            kept = np.flatnonzero(observed.any(axis=1))
            table, y, observed, rows = table.take(kept), y[kept], observed[kept], rows[kept]
        if (cells := np.count_nonzero(observed) * len(self.feature_names)) > MAX_ENCODED_CELLS:
            raise InputError(
                f"{table.name}: the encoded table would take {cells * 8e-9:,.0f} GB, more than the limit of "
                f"{MAX_ENCODED_CELLS * 8e-9:.0f} GB. Use fewer rows or categories."
            )
        counts: Counter[str] = Counter()
        tasks = np.empty((len(table), len(self.task_labels)), dtype=np.int64)
        for mode, (name, labels) in enumerate(zip(self.roles.tasks, self.task_labels, strict=True)):
            tasks[:, mode] = labels.codes(required(table.column(name), "a task"))
        x = _dense(self.features, table, counts, constant=self.preprocess)
        views = {name: _view(codes, table, counts) for name, codes in self.views.items()}
        groups = self._groups(table) if with_target else None
        if with_target and self.is_wide and groups is None:
            groups = content_keys([x, np.nan_to_num(y), *views.values()], tasks)
        time = self._times(table, with_target)
        data = Dataset(x, y[:, 0], tasks, self.shape, groups=groups, time=time, views=views)
        if self.is_wide:
            row, target = np.nonzero(observed)
            data, rows = data.take(row), rows[row]
            data = replace(data, y=y[observed], tasks=np.column_stack([data.tasks, target]))
        return Encoded(data, rows, skipped, counts["filled"], counts["unseen"])

    def _read_targets(self, table: Table) -> Floats:
        """(n, targets) in the Dataset's units, NaN where blank."""
        y = np.empty((len(table), len(self.roles.targets)))
        for at, name in enumerate(self.roles.targets):
            column = table.column(name)
            if self.class_labels is None:
                code = self.targets[at]
                y[:, at] = (code.reading.read(column)[0] - code.centre) / code.scale
                continue
            text, position = column.distinct
            codes = self.class_labels.find(text)
            if (stray := ((codes < 0) & ~among(column.plain, MISSING_WORDS))[position]).any():
                classes = listed(self.class_labels.names)
                raise column.error(stray.argmax(), f"not one of the classes {classes}. Correct the cell.")
            y[:, at] = np.where(codes < 0, np.nan, 2.0 * codes - 1)[position]
        return y

    def _groups(self, table: Table) -> Ints | None:
        if not self.roles.group:
            return None
        groups: Ints = np.zeros(len(table), dtype=np.int64)
        for name in self.roles.group:
            groups = scramble(groups ^ label_hashes(required(table.column(name), "a group")))
        return groups

    def _times(self, table: Table, with_target: bool) -> Floats | None:
        if self.time is None or not (with_target or self.time.name in table.header):
            return None
        column = table.column(self.time.name)
        times = self.time.read(column)[0]
        if not (missing := np.isnan(times)).any():
            return times
        if with_target:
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
        """(n,) scores in the user's units; those of classes are unchanged."""
        centre, scale = self._target_scaling(tasks)
        return scores * scale + centre

    def raw_coefficients(
        self, weights: Floats, intercepts: Floats | float, tasks: Ints
    ) -> tuple[Floats, Floats]:
        """Slopes and intercepts (T,) in the columns' own units, for the scores x·weights (T, d) + intercepts.

        The slopes are those of `feature_names` without the constant, whose weight joins the intercept.
        """
        centre, scale = _scaling(self.features)
        slopes = weights[:, : len(scale)] / scale
        at_zero = intercepts + weights[:, len(scale) :].sum(axis=1) - slopes @ centre
        return slopes * self.target_scale(tasks)[:, None], self.restore(at_zero, tasks)

    def with_levels_of(self, table: Table) -> "Encoder":
        """This encoder with the new levels of the table's rows that have a target, after the known ones."""
        if all(name in table.header for name in self.roles.targets):
            table = table.take(np.flatnonzero(~np.isnan(self._read_targets(table)).all(axis=1)))
        extended = []
        for name, labels in zip(self.roles.tasks, self.task_labels, strict=True):
            text, position = required(table.column(name), "a task").distinct
            new = Tally()
            new.add(text, np.bincount(position, minlength=len(text)) * (labels.find(text) < 0))
            extended.append(replace(labels, names=labels.names + new.labels(labels.exact)[0].names))
        return replace(self, task_labels=tuple(extended))

    def describe(self) -> list[str]:
        """A line for each column: how it is read."""
        roles = self.roles
        lines = [f"{code.reading.name}: target, {code.describe()}" for code in self.targets]
        if self.classes:
            lines = [f"{name}: target, classes {listed(self.classes)}" for name in roles.targets]
        for name, labels in zip(roles.tasks, self.task_labels, strict=True):
            lines.append(f"{name}: task, {len(labels):,} level{'s' * (len(labels) != 1)}")
        lines += [f"{name}: group" for name in roles.group]
        lines += [f"{self.time.name}: time, {self.time.kind}"] if self.time else []
        lines += [f"{code.reading.name}: {code.describe()}" for code in self.features]
        for view, codes in self.views.items():
            if len(codes) > 3 and all(isinstance(code, Numbers) for code in codes):
                lines.append(f"{listed([code.reading.name for code in codes], 3)}: view {view}, numbers")
            else:
                lines += [f"{code.reading.name}: view {view}, {code.describe()}" for code in codes]
        return lines + [f"{name}: left out, {why}" for name, why in self.left_out.items()]

    def to_json(self) -> dict[str, Any]:
        """Plain values for `json.dump`."""
        return _plain(self)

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
        )


def required(column: Column, what: str) -> Column:
    text, position = column.distinct
    if (blank := among(text, ("",))).any() and blank[position].any():
        raise column.error(
            blank[position].argmax(), f"but every row needs {what}. Fill the cell or delete the row."
        )
    return column


def _dense(
    codes: Sequence[Numbers | Categories], table: Table, counts: Counter[str], *, constant: bool
) -> Floats:
    """Columns are written into a small transposed block, which then fills whole rows of the result."""
    cells: list[Any] = [code.read(table.column(code.reading.name), counts) for code in codes]
    edges = np.cumsum([0, *(len(code.names) for code in codes)]).tolist()
    x = np.empty((len(table), edges[-1] + constant))
    centre, scale = _scaling(codes)
    is_scaled = centre.any() or (scale != 1).any()
    # An odd number of cache lines: at a power of two, the block's rows would evict each other.
    step = min(_BLOCK_ROWS, _BLOCK_CELLS // max(x.shape[1], 1)) // 16 * 16 + 8
    block = np.ones((x.shape[1], min(step, len(x))))
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        part = block[:, : len(x[rows])]
        for code, values, first, end in zip(codes, cells, edges, edges[1:], strict=False):
            code.write(values, rows, part[first:end])
        if is_scaled:
            part[: len(scale)] -= centre[:, None]
            part[: len(scale)] *= 1 / scale[:, None]
        x[rows] = part.T
    return x


def _scaling(codes: Sequence[Numbers | Categories]) -> tuple[Floats, Floats]:
    """The centre and the scale of each encoded column."""
    pairs = np.array([pair for code in codes for pair in code.scaling]).reshape(-1, 2)
    return pairs[:, 0], pairs[:, 1]


def _view(codes: Sequence[Code], table: Table, counts: Counter[str]) -> Any:
    # A blank in a view is a missing view, not a filled cell.
    dense = _dense([code for code in codes if not isinstance(code, Tokens)], table, Counter(), constant=False)
    blocks = [
        code.encode(table.column(code.reading.name), counts) for code in codes if isinstance(code, Tokens)
    ]
    if not blocks:
        return dense
    if len(blocks) == 1 and not dense.shape[1]:
        return blocks[0]
    from scipy import sparse

    return sparse.hstack([sparse.csr_matrix(dense), *blocks], format="csr")


def _plain(value: Any) -> Any:
    if isinstance(value, Labels):
        return {"names": list(value.names), "exact": value.exact}
    if is_dataclass(value):
        return {field.name: _plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, tuple) else value
