"""Parquet, folders of Parquet and Feather, with the types that they store."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.threads import cores
from mlmtl_cli.tables.cells.column import TEXT
from mlmtl_cli.tables.reading.layout import column_names

ARROW_FORMATS = "Parquet", "folder", "Feather", "Arrow stream"
_SPARK_TIMES = {"coerce_int96_timestamp_unit": "us"}  # in nanoseconds, 9999-12-31 wraps round to 1816
_VERSIONED = {"_delta_log": "a Delta", ".hoodie": "a Hudi"}
_UNNAMED_INDEX = "__index_level_"


def read_columnar(
    path: Path, name: str, kind: str, chunk_rows: Callable[[int], int]
) -> Iterator[tuple[pd.DataFrame, bool]]:
    """Frames of at most `chunk_rows(columns)` rows, each with whether it is the only one."""
    import_module("pandas.core.arrays.arrow.extension_types")  # teaches Arrow pandas' periods and intervals
    schema, rows, batches = _open(path, name, kind)
    stored = [field for field in schema.names if not field.startswith(_UNNAMED_INDEX)]
    names = column_names(stored, name)
    size, first = chunk_rows(len(names)), 0
    pieces = batches(min(-(-size // 2), max(rows, 1)))
    for cells in _joined(pieces, schema, np.inf if rows <= size else size / 4):
        frame = to_frame(cells).set_axis(names, axis=1)
        for index in (schema.pandas_metadata or {}).get("index_columns", ()):
            # pandas stores an index that counts as its start and step alone.
            counts = (
                isinstance(index, dict) and len(range(index["start"], index["stop"], index["step"])) == rows
            )
            if counts and index["name"] and index["name"] not in names:
                frame[index["name"]] = index["start"] + index["step"] * np.arange(first, first + len(frame))
        first += len(frame)
        yield frame, rows <= size


def _open(
    path: Path, name: str, kind: str
) -> tuple[pa.Schema, int, Callable[[int], Iterable[pa.RecordBatch]]]:
    """The columns, the number of rows, and a function from a number of rows to batches of at most as many."""
    if kind == "Parquet":
        from pyarrow import parquet

        file = parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False, **_SPARK_TIMES)
        return file.schema_arrow, file.metadata.num_rows, partial(file.iter_batches, use_threads=cores() > 1)
    if kind == "folder":
        folder = _folder(path, name)
        return (
            folder.schema,
            folder.count_rows(),
            lambda rows: folder.to_batches(batch_size=rows, use_threads=False),
        )
    from pyarrow import feather

    whole = (
        feather.read_table(path, use_threads=cores() > 1)
        if kind == "Feather"
        else pa.ipc.open_stream(pa.memory_map(str(path))).read_all()
    )
    return whole.schema, len(whole), whole.to_batches


def _folder(path: Path, name: str) -> Any:
    """The Parquet files below `path` as one table, with a column for each key of folders named key=value."""
    from pyarrow import dataset

    files = [
        file
        for file in sorted(path.rglob("*"))
        if file.is_file() and not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
    ]
    for file in files:
        with file.open("rb") as opened:
            if opened.read(4) != b"PAR1":
                raise InputError(
                    f"{file}: not a Parquet file, as all in the folder {name} must be. Move it away."
                )
    if not files:
        raise InputError(
            f"{name}: the folder has no Parquet files. Give a table's file, or a folder of them."
        )
    for log, what in _VERSIONED.items():
        if any(each.is_dir() for each in path.rglob(log)):
            raise InputError(
                f"{name}: this is {what} table, whose files include deleted rows. Export it as Parquet."
            )
    files_format = dataset.ParquetFileFormat(dataset.ParquetReadOptions(**_SPARK_TIMES))
    paths = [file.as_posix() for file in files]
    schemas = [part.physical_schema for part in dataset.dataset(paths, format=files_format).get_fragments()]
    for file, schema in zip(files, schemas, strict=True):
        if odd := [
            field for field in set(schema.names) ^ set(schemas[0].names) if not field.startswith("__")
        ]:
            raise InputError(
                f"{file}: only one of this file and {files[0]} has a column {min(odd)!r}. Make them alike."
            )
    # The keys stay text, so that the shop 007 keeps its zeros.
    keys = {
        unquote(part.split("=")[0]): TEXT
        for file in files
        for part in file.relative_to(path).parent.parts
        if "=" in part
    }
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    keys = {key: kind for key, kind in keys.items() if key not in schema.names}
    return dataset.dataset(
        paths,
        pa.schema([*schema, *pa.schema(keys)], schema.metadata),
        format=files_format,
        partitioning=dataset.partitioning(pa.schema(keys), flavor="hive"),
        partition_base_dir=path.as_posix(),
    )


def _joined(batches: Iterable[pa.RecordBatch], schema: pa.Schema, rows: float) -> Iterator[pa.Table]:
    """Tables of `rows` rows or more, but for the last; one table if there are no rows."""
    pending: list[pa.RecordBatch] = []
    count = 0
    for batch in filter(len, batches):
        if count >= rows:
            yield pa.Table.from_batches(pending, schema)
            pending, count = [], 0
        pending.append(batch)
        count += len(batch)
    yield pa.Table.from_batches(pending, schema)


def to_frame(cells: pa.Table) -> pd.DataFrame:
    """The columns in the types that they were stored from, without pandas' unnamed index."""
    described = (cells.schema.pandas_metadata or {}).get("columns", ())
    categories = {column.get("field_name") for column in described if column["pandas_type"] == "categorical"}
    kept = [at for at, name in enumerate(cells.column_names) if not name.startswith(_UNNAMED_INDEX)]
    names = cells.select(kept).column_names
    columns = [_restored(cells[at], name in categories) for at, name in zip(kept, names, strict=True)]
    return plain_frame(pa.table(columns, names))


def plain_frame(cells: pa.Table) -> pd.DataFrame:
    """Arrow's buffers under pandas' columns: nothing is copied, and integers with blanks stay exact."""
    return cells.to_pandas(use_threads=False, types_mapper=_pandas_type)


def _restored(cells: pa.ChunkedArray, is_category: bool) -> pa.ChunkedArray:
    """The column as it was before Parquet, which stores numbered categories as numbers and UUIDs as bytes."""
    if pa.types.is_run_end_encoded(cells.type):
        cells = pc.run_end_decode(cells)
    kind = cells.type
    if pa.types.is_dictionary(kind):
        cells, is_category = _decoded(cells), True
    if getattr(kind, "storage_type", kind) == pa.binary(16):
        coded = cells.cast(pa.binary(16)).combine_chunks().dictionary_encode()
        text = pa.array([str(UUID(bytes=cell)) for cell in coded.dictionary.to_pylist()], TEXT)
        cells = pa.chunked_array([text.take(coded.indices)])
    elif cells.type == pa.string_view():
        cells = pa.chunked_array([pa.array(cells.to_numpy(), TEXT)])
    if is_category and not isinstance(cells.type, pa.BaseExtensionType):
        return pa.chunked_array([cells.combine_chunks().dictionary_encode()])
    return cells


def _decoded(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Each chunk has categories of its own, and programs differ in the types that they give them."""
    kind = TEXT if cells.type.value_type == pa.string_view() else cells.type.value_type
    chunks = [
        (pa.array(chunk.dictionary.to_pylist(), TEXT) if kind == TEXT else chunk.dictionary).take(
            chunk.indices
        )
        for chunk in cells.chunks
    ]
    return pa.chunked_array(chunks, kind)


def _pandas_type(kind: pa.DataType) -> Any:
    if getattr(kind, "extension_name", "").startswith("pandas."):
        return kind.to_pandas_dtype()
    return pd.StringDtype("pyarrow") if kind in (TEXT, pa.string()) else pd.ArrowDtype(kind)
