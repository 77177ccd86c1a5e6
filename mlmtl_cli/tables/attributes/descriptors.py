"""A table of attributes as vectors: one each for its numbers, its labels and lists, and its words."""

import re
from collections import Counter
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.stored import Stored
from mlmtl_cli.tables.cells.column import Column, is_missing
from mlmtl_cli.tables.encoding.guessing import guess_values
from mlmtl_cli.tables.encoding.readings import Reading
from mlmtl_cli.tables.table import Table

MOST_TOKENS = 2000
FARTHEST = 5.0  # standard deviations, so that one cell cannot make a level unlike all others
_SPLITS = {"labels": r"\s*[|;,]\s*", "words": r"\W+"}
_NUMBER = re.compile(r".*(?<![\d.])(\d+(?:\.\d+)?)")  # the last in a text


class Descriptors(Stored):
    def vectors(self, table: Table) -> Floats:
        """(levels, p) of mean squared length about 1; a blank adds nothing."""
        raise NotImplementedError

    @property
    def names(self) -> list[str]:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class NumberDescriptors(Descriptors):
    kind = "number_descriptors"

    readings: list[dict[str, Any]]  # a reading of the kind "words" takes the last number of a text
    centres: Floats
    scales: Floats

    @property
    def names(self) -> list[str]:
        return [each["name"] for each in self.readings]

    def vectors(self, table: Table) -> Floats:
        values = np.array([_numbers(Reading(**each), table.column(each["name"])) for each in self.readings]).T
        values = np.nan_to_num((values - self.centres) / self.scales).clip(-FARTHEST, FARTHEST)
        return (values / np.sqrt(len(self.readings))).astype(np.float32)


@dataclass(frozen=True, eq=False)
class TokenDescriptors(Descriptors):
    kind = "token_descriptors"

    split: str  # "labels" or "words"
    columns: list[str]
    tokens: list[str]  # each after its column's name; the commonest first

    @property
    def names(self) -> list[str]:
        return self.columns

    def of_rows(self, table: Table) -> list[set[str]]:
        found: list[set[str]] = [set() for _ in range(len(table))]
        for name in self.columns:
            for own, cell in zip(found, _texts(table.column(name)), strict=True):
                own.update(f"{name}={token}" for token in re.split(_SPLITS[self.split], cell) if token)
        return found

    def vectors(self, table: Table) -> Floats:
        vectors, place = (
            np.zeros((len(table), len(self.tokens)), np.float32),
            {token: at for at, token in enumerate(self.tokens)},
        )
        for row, own in zip(vectors, self.of_rows(table), strict=True):
            row[[place[token] for token in own if token in place]] = 1 / np.sqrt(max(len(own), 1))
        return vectors


def learn_descriptors(table: Table, names: list[str], used: Ints) -> tuple[Descriptors, ...]:
    """From the rows `used`, which are those of levels with training rows."""
    readings, texts = [], {split: list[str]() for split in _SPLITS}
    for name in names:
        if guess := guess_values(column := table.column(name)):
            readings.append(Reading(name, guess[0]).accept(column, guess[1], "Correct the cell.")[1])
        elif cells := [cell for cell in _texts(column) if cell]:
            parts = [part for cell in cells for part in re.split(_SPLITS["labels"], cell)]
            texts["labels" if len(set(parts)) <= len(parts) / 2 else "words"].append(name)
            if name in texts["words"] and np.mean([bool(_NUMBER.match(cell)) for cell in cells]) > 0.9:
                readings.append(Reading(name, "words"))  # such as the year after a title
    found: list[Descriptors] = []
    values = np.ma.masked_invalid(
        [_numbers(each, table.column(each.name))[used] for each in readings]
    ).reshape(-1, len(used))
    if len(varying := np.flatnonzero((np.ma.ptp(values, axis=1) > 0).filled(False))):
        own = [asdict(readings[at]) for at in varying]
        found.append(
            NumberDescriptors(own, values[varying].mean(axis=1).data, values[varying].std(axis=1).data)
        )
    for split, columns in texts.items():
        reader = TokenDescriptors(split, columns, [])
        counts = Counter(token for own in reader.of_rows(table.take(used)) for token in own)
        tokens = sorted(
            (token for token, count in counts.items() if 1 < count < len(used)),
            key=lambda token: (-counts[token], token),
        )
        found += [replace(reader, tokens=tokens[:MOST_TOKENS])] * bool(tokens)
    return tuple(found)


def _texts(column: Column) -> list[str]:
    plain = column.plain
    texts = np.where(is_missing(plain), "", np.array(plain.to_pylist(), dtype=object))
    return texts[column.distinct[1]].tolist()


def _numbers(reading: Reading, column: Column) -> Floats:
    if reading.kind != "words":
        return reading.read(column)[0]
    return np.array(
        [float(found[1]) if (found := _NUMBER.match(cell)) else np.nan for cell in _texts(column)]
    )
