"""Predictions and weights as Parquet, or as CSV formatted by Arrow a whole column at a time."""

import gzip
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlmtl_cli.core import escaping
from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.core.dataset import Status
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.files import atomic_path
from mlmtl_cli.tables.cells.column import TEXT, as_text, matches, to_arrow, typed_numbers

Columns = Sequence[tuple[str, Any]]  # names, with NumPy, pandas or Arrow arrays

PIECE_CELLS = 2**20  # formatted at once
NOT_WRITTEN = (".xlsx", ".xlsm", ".xls", ".ods", ".json", ".zip", ".bz2", ".xz", ".zst")


class Output:
    """A table's destination. Chunks are formatted in any thread, and then written in their order."""

    is_text = True

    def format(self, columns: Columns) -> Any:
        raise NotImplementedError

    def open(self) -> AbstractContextManager[Callable[[Any], None]]:
        """Gives the function that writes a formatted chunk."""
        raise NotImplementedError

    def write(self, columns: Columns) -> None:
        with self.open() as write:
            write(self.format(columns))


def output_to(path: Path | None, raw: bool = False) -> Output:
    """Chosen by the name's ending; None is standard output."""
    suffix = "" if path is None else path.suffix.lower()
    if suffix in NOT_WRITTEN:
        raise InputError(
            f"{path}: this format is not written. End the name in .csv, .tsv, .csv.gz or .parquet."
        )
    return _Parquet(path) if path and suffix in (".parquet", ".pq") else _Csv(path, raw)


@dataclass(frozen=True)
class _Parquet(Output):
    path: Path

    is_text = False

    def format(self, columns: Columns) -> pa.Table:
        arrays = {name: _typed(values) for name, values in columns}
        # Parquet stores categories of numbers as plain numbers; pandas' description says what they are.
        categories = {
            name: pd.Categorical([]) for name, cells in arrays.items() if pa.types.is_dictionary(cells.type)
        }
        periods = {
            name: values[:0]
            for name, values in columns
            if isinstance(getattr(values, "dtype", None), pd.PeriodDtype)
        }
        described = pa.Schema.from_pandas(pd.DataFrame(categories | periods), preserve_index=False)
        return pa.table(arrays, metadata=described.metadata if categories or periods else None)

    @contextmanager
    def open(self) -> Iterator[Callable[[pa.Table], None]]:
        from pyarrow.parquet import ParquetWriter

        writer = None

        def write(rows: pa.Table) -> None:
            nonlocal writer
            if writer is None:
                repeating = [field.name for field in rows.schema if not pa.types.is_floating(field.type)]
                writer = closing.enter_context(ParquetWriter(partial, rows.schema, use_dictionary=repeating))
            writer.write_table(rows)

        with atomic_path(self.path) as partial, ExitStack() as closing:
            yield write


@dataclass(frozen=True)
class _Csv(Output):
    path: Path | None
    raw: bool  # leave text that a spreadsheet would run as a formula

    @property
    def separator(self) -> str:
        return "\t" if self.path and self.path.name.lower().endswith((".tsv", ".tsv.gz")) else ","

    def format(self, columns: Columns) -> list[Any]:
        """Buffers: the header, then the rows."""
        names = self._cells(pa.array([name for name, _ in columns])).to_pylist()
        buffers = [(self.separator.join(names) + "\n").encode()]
        arrays = [_as_arrow(values) for _, values in columns]
        separator, nothing, end = (pa.scalar(text, TEXT) for text in (self.separator, "", "\n"))
        step = max(PIECE_CELLS // len(arrays), 1)
        for start in range(0, len(arrays[0]), step):
            *cells, last = (self._cells(array[start : start + step]) for array in arrays)
            last = pc.binary_join_element_wise(last, end, nothing)
            buffers.append(_bytes(pc.binary_join_element_wise(*cells, last, separator)))
        return buffers

    @contextmanager
    def open(self) -> Iterator[Callable[[list[Any]], None]]:
        file: Any = sys.stdout.buffer
        written = itertools.count()
        with ExitStack() as closing:
            if self.path is not None:
                file = closing.enter_context(closing.enter_context(atomic_path(self.path)).open("wb"))
                if self.path.suffix.lower() == ".gz":
                    file = closing.enter_context(gzip.GzipFile("", "wb", compresslevel=1, fileobj=file))
            yield lambda buffers: file.writelines(buffers[1:] if next(written) else buffers)
            file.flush()

    def _cells(self, array: Any) -> Any:
        text = array.cast(TEXT).fill_null("")
        if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
            return text
        text = text if self.raw else _without_formulas(text)
        special = f'{self.separator}"\r\n'
        content = _bytes(text).to_pybytes()
        if any(character.encode() in content for character in special):
            quote, nothing = pa.scalar('"', TEXT), pa.scalar("", TEXT)
            quoted = pc.binary_join_element_wise(quote, pc.replace_substring(text, '"', '""'), quote, nothing)
            text = pc.if_else(pc.match_substring_regex(text, f"[{special}]"), quoted, text)
        return text


def _without_formulas(text: Any) -> Any:
    # Cells are sifted by their first byte, and negative numbers set aside, before any reaches Python.
    first = pc.binary_slice(text.view(pa.large_binary()), 0, 1)
    risky = pc.is_in(first, pa.array([start.encode() for start in escaping.FORMULA_STARTS], first.type))
    found = text.filter(risky)
    if not len(found) or _are_numbers(found):
        return text
    coded = found.dictionary_encode()
    safe = pa.array(map(escaping.spreadsheet, coded.dictionary.to_pylist()), TEXT)
    return pc.replace_with_mask(text, risky, safe.take(coded.indices))


def _are_numbers(text: Any) -> bool:
    try:
        return pc.all(pc.is_finite(text.cast(pa.float64()))).as_py()
    except pa.ArrowInvalid:
        return pc.all(pc.match_substring_regex(text, r"^-\d[\d.,]*$")).as_py()


def _bytes(text: Any) -> Any:
    """The cells of a large_string array, end to end."""
    _, offsets, content = text.buffers()
    start, stop = np.frombuffer(offsets, np.int64, len(text) + 1, 8 * text.offset)[[0, -1]].tolist()
    return content[start:stop]


def _typed(values: Any) -> Any:
    """The cells in their own type; as text if they have several."""
    if isinstance(values, pd.Series) and (values.dtype == object or values.dtype == "category"):
        return _as_arrow(values) if typed_numbers(values) is not None else to_arrow(values)
    return values if isinstance(values, pa.Array) else pa.array(values)


def _as_arrow(values: Any) -> Any:
    if not isinstance(values, pd.Series):
        return _typed(values)
    cells = to_arrow(values)
    if (numbers := typed_numbers(values)) is not None and matches(cells, r"\d,\d").any():
        # Beside the text 2,5 the number 2.375 would be read back as 2375.
        padded = pc.replace_substring_regex(cells, r"^(-?\d{1,3}\.\d{3})$", r"\10")
        return pc.if_else(np.isnan(numbers), cells, padded)
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    is_number = pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)
    return cells if is_number else as_text(cells)


def labels(names: Sequence[str], codes: Ints) -> Any:
    return pa.array(list(names), TEXT).take(np.ascontiguousarray(codes))


def status_labels(status: Ints) -> Any:
    return labels([each.label for each in Status], status)
