"""A user's own table, cross-validated over the trials."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field, create_model, model_validator

from mlmtl_cli.core.arrays import Ints, sum_by
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.keys import FOLDS
from mlmtl_cli.experiment.datasets.sources.base import Source, Split
from mlmtl_cli.experiment.sections import SpecPath
from mlmtl_cli.tables.encoding.encoder import Encoder
from mlmtl_cli.tables.encoding.learning import fit_encoder, with_leak_warnings
from mlmtl_cli.tables.reading.reader import read_table
from mlmtl_cli.tables.roles import ROLES, Role, Roles, missing_codes
from mlmtl_cli.tables.table import Table
from mlmtl_cli.validation.trial_splits import SplitKind, count_units, split_rows, subsample, with_units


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
    """The keys are the column options of `mlmtl fit`. A size is a share or a count of training rows."""

    kind: Literal["table"] = "table"
    path: SpecPath
    encoding: str | None = None
    sheet: str | None = None
    columns: Columns = ()
    missing: Annotated[tuple[str, ...], BeforeValidator(_codes)] = ()
    classify: bool | None = None  # None: numbers, unless the target turns out to be two labels
    split: SplitKind | None = None
    folds: int = Field(FOLDS, ge=2)

    size_label: ClassVar[str] = "Training rows used"

    @model_validator(mode="after")
    def _split_has_its_column(self) -> Self:
        if self.split in ("group", "time") and not getattr(self, self.split):
            raise ValueError(f"a split by {self.split} needs `{self.split}` to name a column")
        return self

    @property
    def loss(self) -> str:
        return "logistic" if self.classify else "squared"

    @property
    def roles(self) -> Roles:
        return Roles(**{role.name: getattr(self, role.key) for role in ROLES}, missing=self.missing)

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
                f"{self.path}: the target holds two labels. Add `classify: true` to the spec's data."
            )
        return loaded

    def read(self) -> "LoadedTable":
        """The table, whatever kind of target it turns out to have."""
        if not self.path.exists():
            raise InputError(f"{self.path}: there is no such table. A spec's path is relative to the spec.")
        roles = self.roles
        table = read_table(
            self.path, encoding=self.encoding, sheet=self.sheet, columns=self.columns, expect=roles.named
        )
        encoder = fit_encoder([table], roles, classify=self.classify)
        encoded = encoder.encode(table, with_target=True)
        used, first, position = np.unique(encoded.rows, return_index=True, return_inverse=True)
        data = encoded.data
        # One row for each row of the table, so that a wide row's targets cannot be parted.
        rows = replace(
            data.take(first),
            y=sum_by(position, data.y * np.sqrt(2 + data.tasks[:, -1]), len(used)),
            tasks=data.tasks[first, : len(self.tasks)],
            shape=data.shape[: len(self.tasks)],
        )
        if not self.group:
            rows = replace(rows, groups=None)
        loaded = LoadedTable(
            table.take(used),
            with_leak_warnings(encoder, data),
            with_units(rows, self.split_kind),
            self.split_kind,
            self.folds,
            len(table) - len(used),
        )
        loaded.check()
        return loaded


@dataclass(frozen=True, eq=False)
class LoadedTable:
    table: Table  # the rows that have a target
    encoder: Encoder  # of the whole table: it fixes only how columns are read, and the task levels
    rows: Dataset  # one for each row of `table`, only to draw the splits
    kind: SplitKind
    folds: int
    skipped: int  # rows without a target

    @property
    def digest(self) -> str:
        used = self.encoder.roles.named
        cells = pd.util.hash_pandas_object(self.table.frame[sorted(used)], index=False)
        return hashlib.sha256(repr(used).encode() + np.sort(cells.to_numpy()).tobytes()).hexdigest()

    def check(self) -> None:
        """Refuse a table too small to give every trial its three parts."""
        if self.kind == "time":
            if not all(len(part) for trial in range(self.folds) for part in self._parts(trial, seed=0)):
                raise InputError(
                    f"{self.table.name}: too few rows or distinct times in {self.encoder.roles.time!r} "
                    f"to give {self.folds} trials earlier and later rows. Use fewer trials, or another split."
                )
        elif (units := count_units(self.rows)) < max(self.folds, 4 if self.folds == 2 else 3):
            fix = (
                f"Use {units} trials (in a spec, folds), or another split"
                if units >= 3
                else "Use another split, or more rows"
            )
            raise InputError(
                f"{self.table.name}: {units} {self.kind.removesuffix('s')}(s) are too few for "
                f"{self.folds} folds. {fix}."
            )

    def _parts(self, trial: int, seed: int) -> tuple[Ints, Ints, Ints]:
        return split_rows(self.rows, self.kind, self.folds, trial, seed)

    def draw(self, size: float, rng: np.random.Generator) -> Split:
        return self.draw_trial(size, 0, int(rng.integers(2**32)))

    def draw_trial(self, size: float, trial: int, seed: int) -> Split:
        train, valid, test = self._parts(trial, seed)
        if size > len(train):
            raise InputError(
                f"{self.table.name}: size {size:g} exceeds the {len(train)} training rows of a trial. "
                "Lower it, or give sizes as shares such as [0.25, 0.5, 1]."
            )
        if size != 1:
            count = int(size) if size > 1 else max(1, round(size * len(train)))
            train = subsample(self.rows, train, count, seed + trial)
        encoder = fit_encoder([self.table.take(train)], self.encoder.roles, classify=None, like=self.encoder)
        # Encoded in one go: a wide row's group is a hash of its content, targets included, which is distinct
        # only within one table. A test row that shared one with a training row would give its targets away.
        encoded = encoder.encode(self.table, with_target=True)
        return Split(
            train=encoded.data.take(np.isin(encoded.rows, train)),
            valid=encoded.data.take(np.isin(encoded.rows, valid)),
            test=encoded.data.take(np.isin(encoded.rows, test)),
            intercept=True,
            restore=encoder.restore,
            target_names=encoder.roles.targets if encoder.is_wide else (),
        )
