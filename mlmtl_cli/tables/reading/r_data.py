"""A data frame or a matrix from R's .rds and .rda files. No R code is run."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import rdata

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.value_labels import ValueLabels
from mlmtl_cli.tables.reading.records import Found, as_dates, as_durations, chosen_table

_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86400, "weeks": 604800}
_ONLY = "(the object)"
_CLASSES = "data.frame", "factor", "Date", "POSIXct", "difftime", "integer64", "haven_labelled"


@dataclass(frozen=True, eq=False)
class _Classed:
    """An object whose class gives it a meaning that rdata would drop."""

    kind: str
    values: Any
    attributes: Mapping[str, Any]


def read_r(
    content: bytes, name: str, encoding: str | None, expect: Sequence[str], title: str | None
) -> Found:
    constructors = dict(rdata.conversion.DEFAULT_CLASS_MAP)
    for kind in _CLASSES:
        constructors[kind] = lambda values, attributes, kind=kind: _Classed(kind, values, attributes)  # type: ignore[misc]
    try:
        with warnings.catch_warnings(action="ignore"):  # of each class that is read as the one it extends
            parsed = rdata.parser.parse_data(content)
            assumed = encoding or parsed.extra.encoding or "utf-8"
            objects = {
                key: rdata.conversion.convert(each, constructors, default_encoding=assumed)
                for key, each in _objects(parsed.object)
            }
    except Exception as error:  # rdata meets a damaged file with whatever its next line raises
        cause = str(error).partition("\n")[0][:100] or type(error).__name__
        raise InputError(
            f"{name}: this R file cannot be read ({cause}). In R, save the table as CSV."
        ) from None
    if isinstance(listed := objects.get(_ONLY), dict):
        objects = listed
    tables = {str(key): columns for key, each in objects.items() if (columns := _columns(each, name))}
    title, notes = chosen_table(tables, name, expect, title)
    cells = {column: _cells(values, name, column) for column, values in tables[title].items()}
    labels = {}
    for column, values in tables[title].items():
        named: Any = values.attributes.get("labels") if isinstance(values, _Classed) else None
        if hasattr(named, "dims"):  # as haven keeps those of SPSS and Stata
            labels[column] = ValueLabels(
                dict(zip(named.data.tolist(), named["dim_0"].data.tolist(), strict=True))
            )
    return Found(pd.DataFrame(cells), labels, notes)


def _objects(node: Any) -> Iterator[tuple[str, Any]]:
    """Those of a workspace that may be tables, since rdata cannot convert every function; or the only one."""
    if node.info.type.name != "LIST":
        yield _ONLY, node
    while node.info.type.name == "LIST":
        if node.value[0].info.type.name in ("VEC", "INT", "REAL"):
            yield rdata.conversion.convert(node.tag, default_encoding="utf-8"), node.value[0]
        node = node.value[1]


def _columns(value: Any, name: str) -> dict[str, Any]:
    """Nothing unless it is a table. Row names come first, without a name, as `write.csv` has them."""
    if isinstance(value, _Classed) and value.kind == "data.frame" and isinstance(value.values, dict):
        columns, rows = value.values, np.asarray(value.attributes["row.names"])
        if len(columns) < len(value.attributes["names"]):
            raise InputError(f"{name}: two columns have the same name. In R, rename one.")
    elif len(getattr(value, "dims", ())) == 2:
        rows, names = (value[each].values for each in value.dims)
        columns = dict(zip(names, value.values.T, strict=True))
    else:
        return {}
    return ({"": rows} if rows.dtype.kind == "U" else {}) | {str(key): each for key, each in columns.items()}


def _cells(values: Any, name: str, column: str) -> Any:
    kind, attributes = "", {}
    if isinstance(values, _Classed):
        kind, attributes, values = values.kind, dict(values.attributes), values.values
    values = values.data if hasattr(values, "dims") else values  # a vector with names
    if kind == "factor":
        return pd.Categorical(
            np.array([None, *attributes["levels"].tolist()], object)[np.ma.filled(values, 0)]
        )
    if isinstance(values, pd.Categorical | pd.Series):
        return pd.Series(values).array
    if isinstance(values, list):
        return pd.Series(map(str, values), dtype=object)
    if not isinstance(values, np.ndarray) or values.size != len(values):
        raise InputError(f"{name}: column {column!r} has several parts. In R, make it a plain column.")
    values = values.ravel()
    if values.dtype.kind == "f" and kind != "integer64":
        values = np.where(np.isnan(values), np.nan, values)  # R's NA makes NumPy warn in every sum
    if kind in ("Date", "POSIXct", "difftime"):
        unit = "days" if kind == "Date" else str(attributes.get("units", ["secs"])[0])
        seconds = np.ma.filled(values.astype(float), np.nan) * _SECONDS[unit]
        times = pd.Series((as_durations if kind == "difftime" else as_dates)(seconds, name, column))
        zone = str(attributes.get("tzone", [""])[0]) if kind == "POSIXct" else ""
        try:
            return times.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else times
        except KeyError:
            raise InputError(
                f"{name}: column {column!r} is in the unknown time zone {zone!r}. Correct it."
            ) from None
    if kind == "integer64":  # kept in the bits of a double
        values = np.ma.masked_equal(np.ascontiguousarray(values, float).view(np.int64), -(2**63))
    if np.ma.is_masked(values) or values.dtype.kind in "OSU":
        if any(isinstance(cell, bytes) for cell in values.tolist()):
            raise InputError(
                f"{name}: column {column!r} is not UTF-8 text. Name its encoding with --encoding."
            )
        return pd.Series(values.tolist(), dtype=object)
    return np.asarray(values)
