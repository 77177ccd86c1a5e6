"""From the X, y and column references of scikit-learn to the named table that a Model reads."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.utils import check_array

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.reading.columnar import to_frame
from mlmtl_cli.tables.table import Table, with_index_columns

ONLY_TASK = "(all rows)"  # the task column of an estimator without one
SAMPLE_WEIGHT = "(sample weight)"


def as_frame(X: Any) -> pd.DataFrame:
    """X with its own column labels, or with positions as labels. Nothing is copied that need not be."""
    if isinstance(X, pd.DataFrame):
        return X
    if _is_foreign_frame(X):
        if isinstance(X, pa.Table | pa.RecordBatch):
            return to_frame(pa.table(X))
        is_polars = type(X).__module__.startswith("polars")  # whose integers with blanks would become floats
        return X.to_pandas(use_pyarrow_extension_array=True) if is_polars else X.to_pandas()
    if isinstance(X, list):  # NumPy would turn the numbers beside a label into text
        X = np.array(X, dtype=object)
    array = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    return pd.DataFrame(array, copy=False).infer_objects()


def _is_foreign_frame(X: Any) -> bool:
    return hasattr(X, "columns") and hasattr(X, "to_pandas")


def has_names(frame: pd.DataFrame) -> bool:
    return any(isinstance(label, str) for label in frame.columns)


def column_names(frame: pd.DataFrame) -> list[str]:
    prefix = "" if has_names(frame) else "x"
    return [f"{prefix}{label}" for label in frame.columns]


def with_index(frame: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """A frame that shares the cells of `frame` under `names`, and may be given more columns.

    The named levels of the index are further columns.
    """
    frame = frame.copy(deep=False)
    if frame.columns.tolist() != list(names):
        frame.columns = pd.Index(names)
    frame = with_index_columns(frame)
    frame.index = pd.RangeIndex(len(frame))
    return frame


def resolve(references: Any, frame: pd.DataFrame, names: Sequence[str]) -> tuple[str, ...]:
    """The names of the columns that one or several labels or positions refer to."""
    if references is None:
        return ()
    if isinstance(references, str) or not isinstance(references, Iterable):
        references = [references]
    resolved = []
    for reference in references:
        if isinstance(reference, str):
            if not has_names(frame) and reference not in names:
                raise InputError(f"X has no column names, so give {reference!r} by its position.")
            resolved.append(reference)
        elif reference in frame.columns:
            resolved.append(names[list(frame.columns).index(reference)])
        elif isinstance(reference, int | np.integer) and -len(names) <= reference < len(names):
            resolved.append(names[int(reference)])
        else:
            raise InputError(f"X has {len(names)} feature(s), so there is no column {reference!r}.")
    return tuple(resolved)


def as_targets(y: Any, n_rows: int) -> list[pd.Series]:
    """y as a named column for each target, matched to X by position."""
    if y is None:
        raise InputError("this estimator requires y to be passed, but the target y is None.")
    if hasattr(y, "to_pandas"):  # Polars and Arrow
        y = y.to_pandas()
    if isinstance(y, pd.Series):
        named = [(y.name if isinstance(y.name, str) and y.name else "y", y)]
    elif isinstance(y, pd.DataFrame):
        named = [(label if isinstance(label, str) else f"y{label}", cells) for label, cells in y.items()]
    else:
        y = check_array(y, dtype=None, ensure_2d=False, ensure_all_finite=False, input_name="y")
        named = [("y", y)] if y.ndim == 1 else [(f"y{at}", cells) for at, cells in enumerate(y.T)]
    if len(y) != n_rows:
        raise InputError(f"X has {n_rows:,} rows but y has {len(y):,}. Give one target for each row.")
    columns = [pd.Series(getattr(cells, "array", cells), name=name) for name, cells in named]
    return [column.infer_objects() if column.dtype == object else column for column in columns]


def unpivoted(name: str | None, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Any, Any]:
    """A row for each filled cell of the grid y, whose headers become the column `name` of X."""
    if name is None or name in (frame := as_frame(X)).columns:
        return X, y, sample_weight
    if np.ndim(y) != 2 or not has_names(frame):
        raise InputError(
            "with unpivot, X is a DataFrame that describes the rows, and y holds the grid's columns."
        )
    targets = as_targets(y, len(frame))
    grid = pd.DataFrame(dict(enumerate(targets)))
    row, column = np.nonzero(grid.notna().to_numpy())
    headers = y.columns if isinstance(y, pd.DataFrame) else pd.Index([each.name for each in targets])
    weights = None if sample_weight is None else as_weights(sample_weight, len(frame))[row]
    return frame.take(row).assign(**{name: headers[column]}), grid.to_numpy()[row, column], weights


def join_targets(frame: pd.DataFrame, targets: Sequence[pd.Series], *, find_unnamed: bool) -> tuple[str, ...]:
    """Add `targets` to `frame`, and return their names there.

    A column of X that is the target under the same name becomes that target, and so no feature. With
    `find_unnamed`, so does one that equals a target without a name.
    """
    names = []
    for column in targets:
        name = column.name
        if find_unnamed and re.fullmatch(r"y\d*", name):
            name = next(
                (own for own in _begin_alike(frame, column) if _same_values(frame[own], column)), name
            )
        while name in names or (name in frame.columns and not _same_values(frame[name], column)):
            name = f"{name}_"
        frame[name] = column
        names.append(name)
    return tuple(names)


def _begin_alike(frame: pd.DataFrame, column: pd.Series) -> Iterable[str]:
    """The names of the columns whose first number does not rule out that they equal `column`."""
    if not len(column) or not isinstance(first := column.iat[0], np.floating | np.integer):
        return frame.columns
    return [
        name
        for name, cell in frame.iloc[0].items()
        if not (isinstance(cell, Real) and abs(float(cell) - float(first)) > 1e-6 * abs(float(first)))
    ]


def _same_values(left: pd.Series, right: pd.Series) -> bool:
    """Whatever types hold them. A few rows settle it for most columns."""
    for rows in slice(16), slice(None):
        first, second = left.iloc[rows], right.iloc[rows]
        known = first.notna().to_numpy()
        if (known != second.notna().to_numpy()).any():
            return False
        both = [each[known] for each in (first, second)]
        if all(each.dtype.kind in "biuf" for each in both):
            same = np.allclose(both[0].to_numpy(float), both[1].to_numpy(float), 2**-23, 0)  # as float32
        else:
            same = np.array_equal(*(each.to_numpy(object) for each in both))
        if not same:
            return False
    return True


def as_weights(sample_weight: Any, n_rows: int) -> Any:
    weights = np.asarray(sample_weight, dtype=float)
    weights = np.full(n_rows, weights) if weights.ndim == 0 else weights
    if weights.shape != (n_rows,):
        raise InputError(f"sample_weight has shape {weights.shape}, but X has {n_rows:,} rows.")
    if not np.isfinite(weights).all() or (weights < 0).any() or not weights.any():
        raise InputError("sample_weight must be finite and not negative, and not all weights may be zero.")
    return weights


def as_attributes(given: Any) -> list[Table]:
    """From a frame or several. A named index is a column."""
    frames = [] if given is None else given if isinstance(given, list | tuple) else [given]
    names = ["attributes"] if len(frames) == 1 else [f"attributes[{at}]" for at in range(len(frames))]
    if wrong := [each for each in frames if not hasattr(each, "columns")]:
        raise InputError(
            f"attributes are DataFrames with a row for each level, not {type(wrong[0]).__name__}."
        )
    return [Table.from_frame(as_frame(each), name) for each, name in zip(frames, names, strict=True)]


def type_name(cells: pd.Series) -> list[str]:
    """The types through which a level's text goes back to what it was."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        return [str(cells.cat.categories.dtype), "category"]
    return [str(cells.dtype)]


def with_types(frame: pd.DataFrame, types: dict[str, list[str]]) -> pd.DataFrame:
    for name, steps in types.items():
        with suppress(ValueError, TypeError):  # a level that was added later may be of another type
            for step in steps:
                frame[name] = (
                    frame[name].str.lower() == "true"
                    if step in ("bool", "boolean")
                    else frame[name].astype(step)
                )
    return frame
