"""A table in memory: its cells as read, and where each row came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Ints, Mask
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import Column, to_arrow
from mlmtl_cli.tables.cells.value_labels import ValueLabels, are_labels
from mlmtl_cli.tables.reading.layout import column_names, first_name
from mlmtl_cli.tables.roles import Header, Roles


@dataclass(frozen=True, eq=False)
class Places:
    """Names a row in a message."""

    prefix: str  # such as "sales.csv:" or "X, row "
    numbers: Ints

    @property
    def lines(self) -> Ints:
        return self.numbers

    def __call__(self, row: int) -> str:
        return f"{self.prefix}{self.numbers[row]}"


@dataclass(frozen=True, eq=False)
class Table:
    frame: pd.DataFrame  # cells as read: all text if the file is text, with "" for a blank
    name: str
    place: Places
    decimal: str = ""  # as in Column
    notes: tuple[str, ...] = ()  # what the reader passed over
    day_order: Callable[[str], str] | None = None  # as in Column
    missing: tuple[str, ...] = ()  # as in Column
    keys: tuple[str, ...] = ()  # the columns in which `missing` does not count: a shop may be number 999
    computed: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # each such Column's notation
    value_labels: Mapping[str, ValueLabels] = field(default_factory=dict)
    _columns: dict[str, Column] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, name: str = "X", first_row: int = 1) -> "Table":
        frame = with_index_columns(frame)
        names = column_names([str(label) for label in frame.columns], name)
        if names != list(frame.columns):
            frame = frame.set_axis(names, axis=1)
        return cls(frame, name, Places(f"{name}, row ", np.arange(first_row, first_row + len(frame))))

    def __len__(self) -> int:
        return len(self.frame)

    @cached_property
    def header(self) -> Header:
        """Without the later columns of a repeated name."""
        names = self.frame.columns
        return Header(
            (name for name in names if first_name(name) == name or first_name(name) not in names), self.name
        )

    def take(self, rows: Ints | Mask | slice) -> "Table":
        place = replace(self.place, numbers=self.place.numbers[rows])
        return replace(self, frame=self.frame.iloc[rows].reset_index(drop=True), place=place)

    def without(self, names: Sequence[str]) -> "Table":
        return replace(self, frame=self.frame.drop(columns=list(self.header.find_all(names))))

    def pieces(self, rows: int) -> list["Table"]:
        return [self.take(slice(start, start + rows)) for start in range(0, len(self), rows)] or [self]

    def under(self, roles: Roles) -> "Table":
        """The same table, in which the codes of `roles` too stand for a missing value."""
        missing = tuple(dict.fromkeys(filter(None, (*self.missing, *roles.missing))))
        if not missing and not self.value_labels:
            return self
        names = [*roles.tasks, *roles.group, *filter(None, [roles.time])]
        keys = tuple(self.header.find(name) for name in names if name in self.header)
        return (
            self
            if (missing, keys) == (self.missing, self.keys)
            else replace(self, missing=missing, keys=keys)
        )

    def labelled(self, as_labels: Callable[[str, ValueLabels], bool | None]) -> "Table":
        """The same table, with each labelled column as its labels or as its values; None leaves it."""
        changed = {}
        for name, labels in self.value_labels.items():
            wanted = as_labels(name, labels) if name in self.frame else None
            if wanted is not None and wanted != are_labels(self.frame[name]):
                changed[name] = labels.shown(self.frame[name], wanted)
        return replace(self, frame=self.frame.assign(**changed)) if changed else self

    def _refuse_if_repeated(self, name: str) -> None:
        if len(self.header.names) < len(self.frame.columns):
            same = [at for at, other in enumerate(self.frame.columns, 1) if first_name(other) == name]
            if len(same) > 1:
                raise InputError(
                    f"{self.name}: columns {same[0]} and {same[1]} are both named {name!r}. Rename one, or "
                    "leave both out with --ignore."
                )

    def column(self, name: str) -> Column:
        """Always the same object, so that its cells are parsed once."""
        name = self.header.find(name)
        if name not in self._columns:
            self._refuse_if_repeated(name)
            missing = () if name in self.keys or name in self.computed else self.missing
            if name in self.value_labels and name not in self.keys and not are_labels(self.frame[name]):
                missing += self.value_labels[name].no_answers
            source, is_first = self.frame[name], name == next(iter(self.header.names))
            self._columns[name] = Column(
                name,
                to_arrow(source),
                self.place,
                self.decimal,
                self.day_order,
                missing,
                source,
                is_first,
                self.computed.get(name),
            )
        return self._columns[name]


def with_index_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """`frame` with the named levels of its index as its last columns, as a file of it would hold them."""
    named = [name for name in frame.index.names if isinstance(name, str) and name not in frame.columns]
    if not named:
        return frame
    levels = pd.DataFrame(
        {name: frame.index.get_level_values(frame.index.names.index(name)) for name in named}
    )
    return pd.concat([frame.reset_index(drop=True), levels], axis=1)
