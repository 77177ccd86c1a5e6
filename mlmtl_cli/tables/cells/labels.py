"""Cells as labels: task levels, categories, classes, ids and words."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlmtl_cli.core.arrays import Floats, Ints, scramble
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import TEXT, UNESCAPING, Column, filled, mask, matches, plain_text
from mlmtl_cli.tables.cells.dates import parse_dates
from mlmtl_cli.tables.cells.format_1 import former_spellings
from mlmtl_cli.tables.cells.numbers import durations

_RESPELLINGS = (
    (r"\x00+$", ""),
    (r"\s+", " "),
    (r"^(-?\d+)[.,]00?$", r"\1"),
    (r"^(-?\d+),(\d+)$", r"\1.\2"),
    (r"([a-zA-Z]{2})\.$", r"\1"),
    UNESCAPING,
)
_EXPONENT = r"^-?\d(\.\d+[eE][+-]?|[eE][+-])\d\d?$"  # as programs write it; 1E5 may be a code
_MORE_ZEROS = r"^(-?\d+)\.0{4,}$|^(-?\d{4,})\.000$"  # 1.000 may be a thousand
_NO_TEXT = pa.array([], TEXT)


def label_keys(text: pa.Array, keep_case: bool = False, *, format_1: bool = False) -> pa.Array:
    """What spellings of one label share: no case, single spaces, no full stop after a word, 7 for 7.0."""
    if pc.all(pc.ascii_is_decimal(text)).as_py():
        return text
    keys = text if keep_case else plain_text(text)
    if not matches(keys, r"\s\s|[\x00-\x1f]|[.,]\d*$|^'|\d[eE][+-]?\d\d?$").any():
        return keys
    for pattern, replacement in _RESPELLINGS:
        keys = pc.replace_substring_regex(keys, pattern, replacement)
    if format_1:
        return keys
    if (powers := matches(keys, _EXPONENT)).any():
        in_full = [f"{Decimal(key).normalize():f}" for key in keys.filter(powers).to_pylist()]
        keys = pc.replace_with_mask(keys, powers, pa.array(in_full, keys.type))
    return pc.replace_substring_regex(keys, _MORE_ZEROS, r"\1\2")


def _typed_amounts(text: pa.Array) -> pa.Array:
    """Numbers as a typed column holds them, with no zeros at either end; null for other text."""
    digits = pc.replace_substring_regex(
        label_keys(text), r"^(-?)0*(\d+?)(?:(\.\d*[1-9])0*|\.0+)?$", r"\1\2\3"
    )
    return pc.if_else(matches(digits, r"^-?\d+(\.\d+)?$"), digits, pa.scalar(None, digits.type))


def _written_amounts(text: pa.Array) -> pa.Array:
    """Numbers less their formatting, as in 0.50 and 10,000. The id 007 and the version 3.10 have none."""
    digits = pc.if_else(
        matches(text, r"^[1-9]\d{0,2}([,' ]\d{3})+$"), pc.replace_substring_regex(text, r"\D", ""), text
    )
    is_version = matches(text, r"\.10$") & ~matches(text, r"^0\.")
    return pc.if_else(
        matches(text, r"^-?0\d") | is_version, pa.scalar(None, text.type), _typed_amounts(digits)
    )


def _instants(text: pa.Array) -> pa.Array:
    dated = matches(text, r"\d{4}") & ~matches(text, r"^[\d.]{5,}$")  # plain numbers are no dates here
    days = np.full(len(text), np.nan)
    if dated.any():
        with suppress(InputError):  # the order of day and month may be in doubt
            days[dated] = parse_dates(Column("", text.filter(dated), str)).values
    return _milliseconds(days * 86400)


def _milliseconds(seconds: Floats) -> pa.Array:
    return pa.array(np.round(seconds * 1000) + 0.0, from_pandas=True)


def _spans(text: pa.Array) -> pa.Array:
    return _milliseconds(durations(plain_text(text)))


def positions(text: pa.Array, known: pa.Array) -> Ints:
    return filled(pc.index_in(text, known, skip_nulls=True), -1).to_numpy().astype(np.int64)


@dataclass(frozen=True)
class Labels:
    """Distinct labels, each standing for its position."""

    names: tuple[str, ...]
    exact: bool = False  # whether letter case tells labels apart
    verbatim: bool = False  # whether every difference in spelling does
    format_1: bool = False  # learned by a model of that format, which matches fewer spellings

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def _text(self) -> pa.Array:
        return pa.array(self.names, TEXT)

    @cached_property
    def _keys(self) -> pa.Array:
        return label_keys(self._text, self.exact, format_1=self.format_1)

    @cached_property
    def _values(self) -> dict[Callable[[pa.Array], pa.Array], pa.Array]:
        return {}

    def find(self, text: pa.Array) -> Ints:
        """The position of each text, or -1."""
        found = positions(text, self._text)
        if not self.verbatim and len(unknown := np.flatnonzero(found < 0)):
            keys = label_keys(text.take(unknown), self.exact, format_1=self.format_1)
            found[unknown] = positions(keys, self._keys)
            respelled = unknown[found[unknown] >= 0]
            for at, spelling in zip(respelled, text.take(respelled).to_pylist(), strict=True):
                if _case_matters(spelling, self.names[found[at]]):
                    found[at] = -1
        return found

    def find_distinct(self, column: Column) -> Ints:
        """The position of each distinct cell, or -1: by its spelling, or else by its value."""
        text = column.distinct[0]
        found = self.find(text)
        if self.verbatim or (found >= 0).all():
            return found
        if self.format_1:
            for spelling in former_spellings(column):
                found = np.where(found < 0, self.find(spelling), found)
            return found
        for value_of in [_typed_amounts] if column.is_number else [_written_amounts, _instants, _spans]:
            unknown = np.flatnonzero(found < 0)
            if (values := value_of(text.take(unknown))).null_count < len(values):
                found[unknown] = self._find_values(values, value_of)
        return found

    def _find_values(self, values: pa.Array, value_of: Callable[[pa.Array], pa.Array]) -> Ints:
        """The position of the one label with each value."""
        if value_of not in self._values:
            self._values[value_of] = value_of(self._text)
        known = self._values[value_of]
        first, last = positions(values, known), len(known) - 1 - positions(values, known[::-1])
        return np.where(first == last, first, -1)

    def codes(self, column: Column) -> Ints:
        return self.find_distinct(column)[column.distinct[1]]


class Tally:
    """Counts of labels, added chunk by chunk."""

    def __init__(self) -> None:
        self.text = _NO_TEXT
        self.counts: Any = np.zeros(0)

    def __len__(self) -> int:
        return len(self.text)

    def add(self, text: pa.Array, counts: Ints) -> None:
        coded = pa.concat_arrays([self.text, text.filter(counts > 0)]).dictionary_encode()
        weights = np.concatenate([self.counts, counts[counts > 0]])
        self.text, self.counts = coded.dictionary, np.bincount(coded.indices.to_numpy(), weights)

    def add_column(self, column: Column) -> None:
        text, position = column.distinct
        self.add(text, np.bincount(position, minlength=len(text)))

    def labels(
        self, keep_case: bool = False, *, verbatim: bool = False
    ) -> tuple[Labels, Ints, list[tuple[str, str]]]:
        """The sorted labels in their commonest spelling, their counts, and (other spelling, label) pairs."""
        keys = self.text if verbatim else label_keys(self.text, keep_case)
        spellings = pa.table({"key": keys, "rarity": -self.counts, "text": self.text})
        order = pc.sort_indices(spellings, [(name, "ascending") for name in spellings.column_names])
        keys, text = keys.take(order), self.text.to_numpy(zero_copy_only=False)[order.to_numpy()]
        counts = self.counts[order.to_numpy()]
        first = np.ones(len(keys), dtype=bool)
        first[1:] = mask(pc.not_equal(keys[1:], keys[:-1]))
        label = np.cumsum(first) - 1
        names = tuple(text[first])
        merged = [(other, names[at]) for other, at in zip(text[~first], label[~first], strict=True)]
        if not keep_case and any(_case_matters(*pair) for pair in merged):
            return self.labels(keep_case=True)
        exact = (keep_case or verbatim) and len(label_keys(self.text).unique()) < len(names)
        return Labels(names, exact, exact and verbatim), np.bincount(label, counts).astype(np.int64), merged


def _case_matters(*spellings: str) -> bool:
    """Whether neither spelling is a plain recasing, as with the codes 'aB3x' and 'Ab3X'."""
    plain = any(text in (text.lower(), text.upper(), text.title(), text.capitalize()) for text in spellings)
    return not plain and len(set(spellings)) > len({text.lower() for text in spellings})


def label_hashes(column: Column) -> Ints:
    """A non-negative number for each cell's label, the same in every table."""
    text, position = column.distinct
    keys = label_keys(text).to_numpy(zero_copy_only=False)
    return scramble(pd.util.hash_array(keys, categorize=False))[position]


def split_words(text: pa.Array) -> tuple[pa.Array, Ints]:
    """The words of all texts in lower case, and the text that each comes from."""
    spaced = pc.replace_substring_regex(plain_text(text), r"[^\pL\pN\pM ]+", " ")
    lists = pc.ascii_split_whitespace(spaced)
    words, source = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
    real = mask(pc.not_equal(words, ""))
    return (words, source) if real.all() else (words.filter(real), source[real])
