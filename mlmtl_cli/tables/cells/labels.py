"""Cells as labels: task levels, categories, classes, ids and words."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlmtl_cli.core.arrays import Ints, scramble
from mlmtl_cli.tables.cells.column import TEXT, Column, mask, matches, plain_text

_RESPELLINGS = (
    (r"\x00+$", ""),
    (r"\s+", " "),
    (r"^(-?\d+)[.,]00?$", r"\1"),
    (r"^(-?\d+),(\d+)$", r"\1.\2"),
    (r"([a-zA-Z]{2})\.$", r"\1"),
)


def label_keys(text: pa.Array, keep_case: bool = False) -> pa.Array:
    """What spellings of one label share: no case, single spaces, no full stop after a word, 7 for 7.0."""
    keys = text if keep_case else plain_text(text)
    if matches(keys, r"\s\s|[\x00-\x1f]|[.,]\d*$").any():
        for pattern, replacement in _RESPELLINGS:
            keys = pc.replace_substring_regex(keys, pattern, replacement)
    return keys


def positions(text: pa.Array, known: pa.Array) -> Ints:
    return pc.index_in(text, known).fill_null(-1).to_numpy().astype(np.int64)


@dataclass(frozen=True)
class Labels:
    """Distinct labels, each standing for its position."""

    names: tuple[str, ...]
    exact: bool = False  # whether letter case tells labels apart

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def _text(self) -> pa.Array:
        return pa.array(self.names, TEXT)

    @cached_property
    def _keys(self) -> pa.Array:
        return label_keys(self._text, self.exact)

    def find(self, text: pa.Array) -> Ints:
        """The position of each text, or -1."""
        found = positions(text, self._text)
        if len(unknown := np.flatnonzero(found < 0)):
            found[unknown] = positions(label_keys(text.take(unknown), self.exact), self._keys)
            respelled = unknown[found[unknown] >= 0]
            for at, spelling in zip(respelled, text.take(respelled).to_pylist(), strict=True):
                if _case_matters(spelling, self.names[found[at]]):
                    found[at] = -1
        return found

    def codes(self, column: Column) -> Ints:
        text, position = column.distinct
        return self.find(text)[position]


class Tally:
    """Counts of labels, added chunk by chunk."""

    def __init__(self) -> None:
        self.text = pa.array([], TEXT)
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

    def labels(self, keep_case: bool = False) -> tuple[Labels, Ints, list[tuple[str, str]]]:
        """The sorted labels in their commonest spelling, their counts, and (other spelling, label) pairs."""
        keys = label_keys(self.text, keep_case)
        spellings = pa.table({"key": keys, "rarity": -self.counts, "text": self.text})
        order = pc.sort_indices(spellings, [(name, "ascending") for name in spellings.column_names])
        keys, text, counts = keys.take(order), self.text.take(order), self.counts[order.to_numpy()]
        first = np.ones(len(keys), dtype=bool)
        first[1:] = mask(pc.not_equal(keys[1:], keys[:-1]))
        label = np.cumsum(first) - 1
        names = tuple(text.filter(first).to_pylist())
        merged = [
            (other, names[at])
            for other, at in zip(text.filter(~first).to_pylist(), label[~first], strict=True)
        ]
        if not keep_case and any(_case_matters(*pair) for pair in merged):
            return self.labels(keep_case=True)
        exact = keep_case and len(label_keys(self.text).unique()) < len(names)
        return Labels(names, exact), np.bincount(label, counts).astype(np.int64), merged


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
