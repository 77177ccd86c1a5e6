"""Predictions and weights as CSV, formatted by Arrow a whole column at a time."""

import gzip
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlmtl_cli import escaping
from mlmtl_cli.arrays import Ints
from mlmtl_cli.data.cells.column import TEXT, as_text, to_arrow
from mlmtl_cli.data.tables.table import Table
from mlmtl_cli.dataset import Status
from mlmtl_cli.errors import InputError
from mlmtl_cli.files import atomic_path
from mlmtl_cli.losses import probability
from mlmtl_cli.model.fitted import Model, Predictions
from mlmtl_cli.model.threads import blas_threads, overlapped

Columns = Sequence[tuple[str, Any]]  # names, with NumPy, pandas or Arrow arrays

CHUNK_SHARE = 0.2  # of the usual chunk: rows are predicted apart, and their text takes much memory
PIECE_CELLS = 2**20  # formatted at once
NOT_CSV = (".parquet", ".pq", ".xlsx", ".xlsm", ".xls", ".ods", ".json", ".zip", ".bz2", ".xz", ".zst")


@dataclass(frozen=True)
class CsvOutput:
    path: Path | None  # None for standard output
    raw: bool = False  # leave text that a spreadsheet would run as a formula

    def __post_init__(self) -> None:
        if self.path is not None and self.path.suffix.lower() in NOT_CSV:
            raise InputError(f"{self.path}: the output is CSV. End its name in .csv, .tsv or .csv.gz.")

    @property
    def separator(self) -> str:
        return "\t" if self.path and self.path.name.lower().endswith((".tsv", ".tsv.gz")) else ","

    @contextmanager
    def open(self) -> Iterator[Any]:
        if self.path is None:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
            return
        with atomic_path(self.path) as partial, open(partial, "wb") as file:
            if self.path.suffix.lower() == ".gz":
                with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed:
                    yield packed
            else:
                yield file

    def header(self, names: Iterable[str]) -> bytes:
        return (self.separator.join(self._cells(pa.array(list(names))).to_pylist()) + "\n").encode()

    def lines(self, columns: Columns) -> list[Any]:
        """Buffers that hold the rows of `columns`."""
        arrays = [_as_arrow(values) for _, values in columns]
        separator, nothing, end = (pa.scalar(text, TEXT) for text in (self.separator, "", "\n"))
        step, buffers = max(PIECE_CELLS // len(arrays), 1), []
        for start in range(0, len(arrays[0]), step):
            *cells, last = (self._cells(array[start : start + step]) for array in arrays)
            last = pc.binary_join_element_wise(last, end, nothing)
            buffers.append(_bytes(pc.binary_join_element_wise(*cells, last, separator)))
        return buffers

    def write(self, columns: Columns) -> None:
        with self.open() as file:
            file.writelines([self.header(name for name, _ in columns), *self.lines(columns)])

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


def _as_arrow(values: Any) -> Any:
    if not isinstance(values, pd.Series):
        return values if isinstance(values, pa.Array) else pa.array(values)
    cells = to_arrow(values)
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    is_number = pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type)
    return cells if is_number else as_text(cells)


def labels(names: Sequence[str], codes: Ints) -> Any:
    return pa.array(list(names), TEXT).take(np.ascontiguousarray(codes))


def status_labels(status: Ints) -> Any:
    return labels([each.label for each in Status], status)


@dataclass(frozen=True, eq=False)
class Written:
    status_counts: Ints
    notes: Counter[str]
    warnings: list[str]


def write_predictions(
    model: Model,
    chunks: Iterable[Table],
    output: CsvOutput,
    interval: float | None = None,
    clip: tuple[float, float] | None = None,
) -> Written:
    """Write each input row with its predictions."""

    def predict(chunk: Table) -> tuple[bytes, list[Any], Predictions, tuple[str, ...]]:
        predictions = model.predict(chunk, interval)
        added = _prediction_columns(model, predictions, clip)
        if taken := [name for name, _ in added if name in chunk.frame.columns]:
            raise InputError(f"{chunk.name}: the output would overwrite the column {taken[0]!r}. Rename it.")
        columns = [*chunk.frame.items(), *added]
        return output.header(name for name, _ in columns), output.lines(columns), predictions, chunk.notes

    counts, notes, warnings = np.zeros(len(Status), dtype=int), Counter[str](), list[str]()
    with blas_threads(1), output.open() as file:
        for index, (header, lines, predictions, passed_over) in enumerate(overlapped(predict, chunks)):
            file.writelines(lines if index else [header, *lines])
            del lines
            counts += predictions.status_counts
            notes.update(predictions.notes)
            warnings += passed_over
    return Written(counts, notes, [*dict.fromkeys(warnings), *model.transfer_warnings(counts)])


def _prediction_columns(model: Model, predictions: Predictions, clip: tuple[float, float] | None) -> Columns:
    targets = model.encoder.roles.targets
    columns = []
    for index, target in enumerate(targets):
        scores = predictions.scores[:, index]
        own = {"prediction": scores, "task_status": status_labels(predictions.status[:, index])}
        if predictions.bounds is not None:
            own["lower"], own["upper"] = (bound[:, index] for bound in predictions.bounds)
        if clip is not None:
            own |= {name: np.clip(own[name], *clip) for name in own.keys() - {"task_status"}}
        if model.encoder.classes:
            own["prediction"] = labels(model.encoder.classes, (scores > 0).astype(np.int8))
            own["probability"] = probability(scores)
        columns += [
            (f"{name}_{target}" if len(targets) > 1 else name, values) for name, values in own.items()
        ]
    return columns
