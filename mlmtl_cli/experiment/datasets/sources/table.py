"""A user's own table, cross-validated or backtested over the trials."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, create_model, model_validator

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, sum_by
from mlmtl_cli.core.dataset import Dataset, concatenate
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.keys import FOLDS
from mlmtl_cli.experiment.datasets.sources.base import Source
from mlmtl_cli.experiment.sections import SpecPath
from mlmtl_cli.model.period_totals import by_period
from mlmtl_cli.model.rows import load_chunks
from mlmtl_cli.model.series_checks import checked_series
from mlmtl_cli.predictors.series import series_tasks
from mlmtl_cli.tables.encoding.encoder import Encoder
from mlmtl_cli.tables.encoding.learning import fit_encoder, with_leak_warnings
from mlmtl_cli.tables.reading.reader import read_table
from mlmtl_cli.tables.reading.several import SeveralFiles
from mlmtl_cli.tables.roles import COUNTRY_CODE, ROLES, TABLE_OPTIONS, Role, Roles, missing_codes
from mlmtl_cli.tables.table import Table
from mlmtl_cli.validation.trial_splits import Folds, SplitKind, TimeSplits, subsample


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value] * (value != "")


def _codes(value: Any) -> Any:
    return missing_codes(value, if_empty=())


Columns = Annotated[tuple[str, ...], BeforeValidator(_listed)]


def _key(role: Role) -> tuple[Any, Any]:
    """The type and the default of a role's key."""
    if role.required:
        return Annotated[Columns, Field(min_length=1)], ...
    default = getattr(Roles((), ()), role.name)
    kind: Any = {"columns": Columns, "column": str, "views": dict[str, Columns]}[role.holds]
    return kind | None if default is None else kind, default


_KEYS: dict[str, Any] = {role.key: _key(role) for role in ROLES}
_WithRoles: Any = create_model("_WithRoles", __base__=Source, **_KEYS)


class TableSource(_WithRoles):
    """The keys are the options of `mlmtl fit`. A size is a share or a count of training rows."""

    kind: Literal["table"] = "table"
    path: SpecPath | Annotated[tuple[SpecPath, ...], Field(min_length=1)]
    encoding: str | None = None
    sheet: str | None = None
    columns: Columns = ()
    missing: Annotated[tuple[str, ...], BeforeValidator(_codes)] = ()
    preprocess: bool = True
    classify: bool | None = None  # None: numbers, unless the target turns out to be labels
    split: SplitKind | None = None
    folds: int = Field(FOLDS, ge=2)
    horizon: int | None = Field(None, ge=1)
    season: int | None = Field(None, ge=1)
    gaps: str | None = None
    add_up: str | None = None
    range: str | tuple[float | None, float | None] | None = None
    unpivot: str | None = None
    attributes: Annotated[tuple[SpecPath, ...], BeforeValidator(_listed)] = ()
    holidays: Annotated[str, Field(pattern=COUNTRY_CODE)] | SpecPath | None = Field(
        None, union_mode="left_to_right"
    )

    size_label: ClassVar[str] = "Training rows used"

    @model_validator(mode="after")
    def _split_has_its_column(self) -> Self:
        if self.split in ("group", "time") and not getattr(self, self.split):
            raise ValueError(f"a split by {self.split} needs `{self.split}` to name a column")
        if self.split in ("task", "level") and not self.tasks:
            raise ValueError(f"a split by {self.split} needs `tasks` to name a column")
        return self

    @property
    def paths(self) -> tuple[Path, ...]:
        return self.path if isinstance(self.path, tuple) else (self.path,)

    @property
    def loss(self) -> str:
        return "logistic" if self.classify else "auto"

    @property
    def roles(self) -> Roles:
        columns = {role.name: getattr(self, role.key) for role in ROLES}
        return Roles(**columns, missing=self.missing, **{name: getattr(self, name) for name in TABLE_OPTIONS})

    @property
    def modes(self) -> int:
        return len(self.tasks) + (len(self.target) > 1)

    @property
    def split_kind(self) -> SplitKind:
        return self.split or ("time" if self.time else "group" if self.group else "rows")

    def check_size(self, size: float) -> None:
        if size > 1 and size != int(size):
            raise ValueError(f"{size} is neither a share of the training rows (up to 1) nor a number of rows")

    def load(self, data_dir: Path) -> "LoadedTable":
        loaded = self.read()
        if loaded.encoder.classes and not self.classify:
            raise InputError(
                f"{loaded.name}: the target holds labels. Add `classify: true` to the spec's data."
            )
        return loaded

    def read(self) -> "LoadedTable":
        """The table, whatever kind of target it turns out to have."""
        for path in *self.paths, *self.attributes:
            if not path.exists():
                raise InputError(f"{path}: there is no such table. A spec's path is relative to the spec.")
        roles, reading = self.roles, self.model_dump(include={"encoding", "sheet", "columns"})
        tables = list(
            SeveralFiles(
                self.paths, lambda path: [read_table(path, **reading, expect=roles.named, roles=roles)]
            )
        )
        return self.of_tables(tables)

    def of_tables(self, tables: list[Table]) -> "LoadedTable":
        roles = self.roles
        tables = list(by_period(tables, roles)[0])
        encoder = fit_encoder(tables, roles, classify=self.classify, takes_codes=True)
        tables = list(map(encoder.prepared, tables))  # a split may part a level's rows from its facts
        if self.split_kind == "time":
            tables, encoder = _checked(tables, encoder)
        encoded = [encoder.encode(table, with_target=True) for table in tables]
        used = [table.take(np.unique(part.rows)) for table, part in zip(tables, encoded, strict=True)]
        rows = concatenate([_one_for_each_row(part.data, part.rows, len(self.tasks)) for part in encoded])
        rows = rows if self.group else replace(rows, groups=None)
        encoder = with_leak_warnings(encoder, concatenate([part.data for part in encoded]))
        try:
            if self.split_kind == "time":
                splitter: Folds | TimeSplits = TimeSplits.of(rows)
            else:
                splitter = Folds.of(rows, self.split_kind, self.folds)
        except InputError as error:
            raise InputError(f"{tables[0].name}: {error}") from error
        return LoadedTable(self, used, encoder, rows, splitter, sum(map(len, tables)) - len(rows))


def _checked(tables: list[Table], encoder: Encoder) -> tuple[list[Table], Encoder]:
    """As a forecast would have them: an unfinished last period is no more tested on than learned from."""
    rows, encoder = checked_series(
        load_chunks(tables, encoder, sum(map(len, tables))), encoder, tables[0].name
    )
    if encoder.timing.unfinished is not None:
        tables = [table.take(np.unique(kept)) for table, (_, kept) in zip(tables, rows.origins, strict=True)]
    return tables, encoder


def _one_for_each_row(data: Dataset, rows: Ints, modes: int) -> Dataset:
    """So that no split can part the targets, or the classes, of one row of the table."""
    used, first, position = np.unique(rows, return_index=True, return_inverse=True)
    y = sum_by(position, data.y * np.sqrt(2 + data.tasks[:, -1]), len(used))
    return replace(data.take(first), y=y, tasks=data.tasks[first, :modes], shape=data.shape[:modes])


@dataclass(frozen=True, eq=False)
class LoadedTable:
    source: TableSource
    tables: Sequence[Table]  # each file's rows that have a target
    encoder: Encoder  # of the whole table, to split it and to read its targets; no fit uses it
    rows: Dataset  # one for each row of `tables`
    splitter: Folds | TimeSplits
    skipped: int  # rows without a target
    _encoded: dict[tuple[bool, str], Dataset] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_encoded": {}}

    @property
    def name(self) -> str:
        return self.tables[0].name

    @property
    def independent_trials(self) -> int:
        return self.splitter.independent

    @cached_property
    def hashes(self) -> Ints:
        """Of each row's cells."""
        used = sorted(self.encoder.roles.named)
        frames = (table.frame[list(table.header.find_all(used))] for table in self.tables)
        return np.concatenate([pd.util.hash_pandas_object(frame, index=False) for frame in frames])

    @property
    def digest(self) -> str:
        parts = repr(self.encoder.roles.named).encode(), np.sort(self.hashes).tobytes()
        return hashlib.sha256(b"".join([*parts, *map(Path.read_bytes, self.source.attributes)])).hexdigest()

    @cached_property
    def attributes(self) -> list[Table]:
        source = self.source
        return [
            read_table(path, encoding=source.encoding, missing=source.missing) for path in source.attributes
        ]

    @cached_property
    def actual(self) -> Floats:
        """(rows, targets) in the user's units, or each class's position; NaN where blank."""
        return np.concatenate([self.encoder.read_targets(table) for table in self.tables])

    @cached_property
    def weights(self) -> Floats:
        return self.encoder.row_weights(self.rows)

    @cached_property
    def series(self) -> Ints:
        """Numbers each row's task. A task column that is also the time does not count."""
        return distinct_rows(series_tasks(self.rows))[1]

    def encoded(self, takes_codes: bool, loss: str) -> Dataset:
        """All rows, much as a fit would encode them, for a method to refuse before any work."""
        if (takes_codes, loss) not in self._encoded:
            encoder = fit_encoder(
                self.tables,
                self.source.roles,
                preprocess=self.source.preprocess,
                classify=bool(self.encoder.classes),
                loss="squared" if loss == "auto" else loss,
                takes_codes=takes_codes,
            )
            parts = [encoder.encode(table, with_target=True).data for table in self.tables]
            self._encoded[takes_codes, loss] = concatenate(parts)
        return self._encoded[takes_codes, loss]

    def take(self, rows: Ints) -> list[Table]:
        """For ascending `rows`."""
        starts = np.cumsum([0, *map(len, self.tables)])
        parts = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        pairs = zip(self.tables, parts, starts, strict=False)
        return [table.take(part - start) for table, part, start in pairs if len(part)]

    def draw_trial(self, size: float, trial: int, seed: int) -> "TableSplit":
        train, test = self.splitter.split(trial, seed)
        if size > len(train):
            raise InputError(
                f"{self.name}: size {size:g} exceeds the {len(train)} training rows of a trial. "
                "Lower it, or give sizes as shares such as [0.25, 0.5, 1]."
            )
        if size != 1:
            count = int(size) if size > 1 else max(1, round(size * len(train)))
            train = subsample(self.rows, train, count, seed + trial)
        return TableSplit(self, trial, train, test)


@dataclass(frozen=True, eq=False)
class TableSplit:
    loaded: LoadedTable
    number: int
    train: Ints  # positions among the table's rows
    test: Ints

    @cached_property
    def training(self) -> list[Table]:
        return self.loaded.take(self.train)

    @cached_property
    def asked(self) -> list[Table]:
        """The test rows as `predict` would be given them: without targets, groups or weights."""
        roles = self.loaded.encoder.roles
        read = {*roles.tasks, *(roles.features or ()), roles.time, roles.exposure}
        read |= {name for names in roles.views.values() for name in names}
        hidden = {*roles.targets, *roles.group, *filter(None, [roles.weight])} - read
        return [
            replace(table, frame=table.frame.drop(columns=list(table.header.find_all(hidden))))
            for table in self.loaded.take(self.test)
        ]

    @cached_property
    def content_order(self) -> Ints:
        """An order of the test rows that survives a reordering of the table, as stored results do."""
        return np.argsort(self.loaded.hashes[self.test], kind="stable")

    @cached_property
    def scales(self) -> Floats:
        """For each series and target, the root mean square of its changes from one training row to the next.

        A series that has no such change takes the median of the others.
        """
        loaded = self.loaded
        assert loaded.rows.time is not None
        rows = self.train[
            np.lexsort([each[self.train] for each in (loaded.hashes, loaded.rows.time, loaded.series)])
        ]
        scales = np.ones((loaded.series.max() + 1, loaded.actual.shape[1]))
        for at, values in enumerate(loaded.actual[rows].T):
            values, series = values[~np.isnan(values)], loaded.series[rows][~np.isnan(values)]
            follows = np.diff(series) == 0
            squares = np.bincount(series[1:][follows], np.diff(values)[follows] ** 2, len(scales))
            own = np.sqrt(squares / np.maximum(np.bincount(series[1:][follows], minlength=len(scales)), 1))
            scales[:, at] = np.where(own > 0, own, np.median(own[own > 0]) if own.any() else 1.0)
        return scales.ravel()
