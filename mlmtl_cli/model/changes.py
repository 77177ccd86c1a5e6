"""A table with some of its columns set to a value, or moved by a step."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from mlmtl_cli.core.errors import InputError, nearest
from mlmtl_cli.tables.encoding.codes import Numbers
from mlmtl_cli.tables.encoding.encoder import Encoder
from mlmtl_cli.tables.roles import listed, name_key
from mlmtl_cli.tables.table import Table

_STEP = re.compile(r"\s*([+-]?)\s*(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+)\s*(%?)\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Step:
    factor: float
    shift: float

    @classmethod
    def of(cls, text: str) -> "Step":
        if not (found := _STEP.fullmatch(text.replace("−", "-"))):
            raise InputError(f"a step is a number such as +0.5, or a share such as -10%, not {text!r}.")
        size = float(found[1] + found[2])
        return cls(1 + size / 100, 0.0) if found[3] else cls(1.0, size)


class Changes:
    """By column, a Step or a value for every row. With `signed_steps`, a text such as "-10%" is a step."""

    def __init__(self, encoder: Encoder, given: Mapping[str, Any], signed_steps: bool = False) -> None:
        self.encoder, self.each = encoder, dict[str, Any]()
        codes = [
            *encoder.features,
            *(code for view in encoder.views.values() for code in view),
            encoder.exposure,
        ]
        self.readings = {code.reading.name: code.reading for code in codes if isinstance(code, Numbers)}
        self.readings |= {encoder.time.name: encoder.time} if encoder.time else {}
        labels = {
            code.reading.name: code.labels
            for code in codes
            if code and not isinstance(code, Numbers) and code.reading.kind != "words"
        }
        labels |= zip(encoder.roles.tasks, encoder.task_labels, strict=True)
        used = {name_key(name): name for name in (*encoder.needed_columns, *self.readings)}
        for spelt, value in given.items():
            if (name := used.get(name_key(spelt))) is None:
                raise InputError(
                    f"the model does not use a column {spelt!r}. It uses {listed(list(used.values()))}."
                )
            if name in self.each:
                raise InputError(f"{name!r} is changed twice. Give it one value or step.")
            if (
                signed_steps
                and name in self.readings
                and isinstance(value, str)
                and value.strip()[:1] in ("+", "-", "−")
            ):
                value = Step.of(value)
            if (
                name in self.readings
                and self.readings[name].unit != "%"
                and isinstance(value, str)
                and value.endswith("%")
            ):
                raise InputError(
                    f"{name!r} does not hold percentages, so it cannot be set to {value}. To move it by a "
                    "share, give a step with its sign, as in --change price=+10%."
                )
            if isinstance(value, Step) and name not in self.readings:
                raise InputError(f"{name!r} holds labels, which cannot take a step. Give it a value.")
            if isinstance(value, Step) and value.factor != 1 and self.readings[name].kind == "date":
                raise InputError(f"{name!r} holds dates, which have no percentages. Give a step in days.")
            if not isinstance(value, Step):
                column = Table.from_frame(pd.DataFrame({name: [value]}), "the what-if").column(name)
                if name in self.readings:
                    value = Step(0.0, float(self.readings[name].read(column, "Give such a value.")[0][0]))
                elif name in labels and all(
                    known.codes(column)[0] < 0
                    for known in (
                        labels[name],
                        *(each.labels for each in encoder.attributes if each.column == name),
                    )
                ):
                    raise InputError(
                        f"the model has not seen {value!r} in {name!r}. "
                        f"Did you mean {nearest(str(value), labels[name].names)!r}?"
                    )
            self.each[name] = value

    def applied(self, table: Table) -> Table:
        for name, value in self.each.items():
            is_step = isinstance(value, Step)
            if is_step and value.factor:
                values = self.readings[name].read(table.column(name))[0] * value.factor + value.shift
                table = self.readings[name].written_into(table, values)
                continue
            own = table.header.find(name) if name in table.header else name
            table = replace(table, frame=table.frame.assign(**{own: value.shift if is_step else value}))
            table = self.readings[name].written_into(table, table.frame[own].to_numpy()) if is_step else table
        return table
