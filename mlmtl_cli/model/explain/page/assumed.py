"""The values of the features at which the page's figures are worked out."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.model.explain.wording import in_full
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.overview import BLANK, Usual
from mlmtl_cli.tables.encoding.codes import Categories, Numbers
from mlmtl_cli.tables.table import Table
from mlmtl_cli.tables.timing import shown_time


@dataclass(frozen=True, eq=False)
class Assumed:
    code: Numbers | Categories
    usual: Usual

    @property
    def name(self) -> str:
        return self.code.reading.name

    def written_into(self, table: Table, tasks: Ints) -> Table:
        values = self.usual.of(tasks)
        if isinstance(self.code, Numbers):
            return self.code.reading.written_into(table, np.where(values == BLANK, np.nan, values))
        frame = table.frame.copy(deep=False)
        frame[self.name] = np.array([*self.code.labels.names, ""], dtype=object)[values.astype(np.intp)]
        return replace(table, frame=frame)

    def words(self, value: float) -> str:
        reading = self.code.reading
        if isinstance(self.code, Categories):
            return in_full([*self.code.labels.names, ""][int(value)]) or "blank"
        if value == BLANK:
            return "blank"
        if reading.kind == "boolean":
            return "yes" if value else "no"
        if reading.kind == "date":
            return shown_time(value, is_date=True)
        if reading.unit == "%":
            return f"{100 * value:.6g}%"
        return f"{value:.{6 if abs(value) < 1e5 else 12}g} {in_full(reading.unit)}".strip()

    def for_script(self, tasks: Ints) -> dict[str, Any]:
        """Its distinct values in words, and which of them each task has."""
        values, position = np.unique(self.usual.of(tasks), return_inverse=True)
        return {"name": in_full(self.name), "words": list(map(self.words, values)), "at": position.tolist()}


def assumptions(model: Model, wanted: Collection[str]) -> list[Assumed]:
    """For the features and the exposure among `wanted`, the most important first."""
    encoder, stored = model.encoder, model.overview.usual if model.overview else {}
    rank = {each["name"]: at for at, each in enumerate(model.record.importance)} | {
        encoder.roles.exposure: -1
    }
    codes = [*encoder.features, *([encoder.exposure] if encoder.exposure else [])]
    found = [
        Assumed(code, stored.get(code.reading.name) or _average(code))
        for code in codes
        if code.reading.name in wanted and code.reading.name not in encoder.roles.tasks
    ]
    return sorted(found, key=lambda each: rank.get(each.name, len(rank)))


def _average(code: Numbers | Categories) -> Usual:
    """All that a model of an earlier format knows. A label that it cannot choose is left blank."""
    if isinstance(code, Categories):
        shares: Floats = np.array([1 - sum(code.centres), *code.centres])[-len(code.labels) :]
        value = float(shares.argmax()) if any(code.centres) else -1.0
    elif code.reading.kind in ("boolean", "date") or abs(code.scale**2 - code.mean * (1 - code.mean)) < 0.01:
        value = round(code.mean)  # the last is a column of 0 and 1
    else:
        value = float(f"{code.mean:.6g}")
    return Usual(value, (), np.empty((0, 0), dtype=int), np.empty(0))


def task_table(model: Model, tasks: Ints, assumed: list[Assumed]) -> Table:
    """A row for each task, as a user would give it to `predict`. The columns of views are blank."""
    encoder = model.encoder
    columns: dict[str, Any] = dict.fromkeys(encoder.needed_columns, "")
    for name, levels, codes in zip(encoder.roles.tasks, encoder.levels, tasks.T, strict=False):
        columns[name] = np.array(levels, dtype=object)[codes]
    table = Table.from_frame(pd.DataFrame(columns), "the page")
    for each in assumed:
        table = each.written_into(table, tasks)
    return table
