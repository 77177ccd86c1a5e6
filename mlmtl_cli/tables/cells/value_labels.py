"""The names that a statistical file gives to a variable's values."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from mlmtl_cli.tables.cells.column import cell_text

LABELLED_SHARE = 2 / 3  # of a column's values; with fewer labels, as at the ends of a scale, it stays numbers
# A whole label, or a whole part of one such as "Don't know / Refused". "No teeth missing" is an answer.
_NO_ANSWER = re.compile(
    r"(?i)(^|[/,;:.(\[–-]|\bor\b|^\d+)\s*((respondent )?refus(ed?|al)( to answer)?|"
    r"(do(es)? ?n.?t|do(es)? not) know|"
    r"not (known|answered|ascertained|asked|stated)|unknown|missing( data| values?)?|no (answer|response)|"
    r"prefer not to (say|answer)|(in|not )applicable|dk|n/?a)\s*($|[/,;:.()\[\]–-]|\bor\b)"
)


@dataclass(frozen=True, eq=False)
class ValueLabels:
    """A column is shown either as its values or as their labels, and can change from one to the other."""

    labels: Mapping[Any, str]

    @cached_property
    def names(self) -> dict[Any, str]:
        """A label that several values share is told apart by the value."""
        counts = Counter(self.labels.values())
        named = {value: label for value, label in self.labels.items() if label}
        return {
            value: f"{own} ({cell_text(value)})" if counts[own] > 1 else own for value, own in named.items()
        }

    @cached_property
    def no_answers(self) -> tuple[str, ...]:
        return tuple(cell_text(value) for value, label in self.labels.items() if _NO_ANSWER.search(label))

    def cover(self, values: pd.Series) -> bool:
        distinct = values.dropna().unique()
        return sum(value in self.labels for value in distinct) > LABELLED_SHARE * len(distinct)

    def shown(self, cells: pd.Series, as_labels: bool) -> pd.Series:
        if as_labels == are_labels(cells):
            return cells
        if as_labels:
            names = {
                value: self.names.get(value) or cell_text(value) for value in cells.dropna().unique().tolist()
            }
            return cells.map(names).astype("category")
        values = cells.astype(object).map({name: value for value, name in self.names.items()})
        values = values.where(values.notna(), cells.astype(object))
        numbers = pd.to_numeric(values, errors="coerce")
        return numbers if numbers.count() == values.count() and not self._are_texts else values

    @property
    def _are_texts(self) -> bool:
        return all(isinstance(value, str) for value in self.labels)


def are_labels(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.CategoricalDtype)
