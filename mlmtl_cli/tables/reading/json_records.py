"""JSON: a list of records, an object that holds such a list, or a record on each line."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.reading.layout import column_names
from mlmtl_cli.tables.reading.records import Found, chosen_table, frame_of

MAX_DEPTH = 20  # of objects and lists within a record
_SPACE = re.compile(r"([\s\ufeff]|(```|//|#).*)*+")  # code fences and comments may lie around the values
_AS_RECORDS = 'Save one object for each row, as pandas does with to_json(orient="records").'


def read_json(
    content: bytes, name: str, encoding: str | None, expect: Sequence[str], title: str | None
) -> Found:
    too_deep = f"{name}: the JSON is nested deeper than the limit of {MAX_DEPTH} levels. {_AS_RECORDS}"
    try:
        tables = _tables(list(_values(content.decode(encoding or "utf-8"))), name)
        flat = {key: [dict(_cells(record, "", 1)) for record in records] for key, records in tables.items()}
    except RecursionError:
        raise InputError(too_deep) from None
    except InputError:
        raise
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}:{error.lineno}: this is not valid JSON ({error.msg.removesuffix(' at')}, at column "
            f"{error.colno}). Correct it, or export it again."
        ) from None
    except UnicodeError:
        raise InputError(
            f"{name}: the file is not {(encoding or 'utf-8').upper()} text. Save it as UTF-8, or name its "
            "encoding, such as --encoding cp1252."
        ) from None
    except ValueError as error:
        raise InputError(f"{name}: the JSON cannot be read ({error}). Correct it.") from None
    keys = {key: list(dict.fromkeys(each for row in rows for each in row)) for key, rows in flat.items()}
    title, notes = chosen_table(keys, name, expect, title)
    names = column_names(keys[title], name)  # which refuses too many before their cells are made
    return Found(frame_of([list(map(row.get, keys[title])) for row in flat[title]], names, name), notes=notes)


def _values(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(object_pairs_hook=_object), 0
    while (space := _SPACE.match(text, at)) and space.end() < len(text):
        value, at = decoder.raw_decode(text, space.end())
        yield value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError(
            f"an object has the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} twice"
        )
    return found


def _tables(values: list[Any], name: str) -> dict[str, list[dict[str, Any]]]:
    def are_records(value: Any) -> bool:
        return isinstance(value, list) and bool(value) and all(isinstance(each, dict) for each in value)

    if len(values) == 1 and isinstance(whole := values[0], dict):
        if tables := {key: value for key, value in whole.items() if are_records(value)}:
            return tables
        if all(isinstance(value, dict | list) for value in whole.values()):
            _check_depth(whole, 1)
            values = []  # columns, or rows by their names: nothing tells which
    elif all(isinstance(value, list) for value in values):
        values = [record for value in values for record in value]
    if not are_records(values):
        _check_depth(values, 1)
        raise InputError(f"{name}: the JSON is not a list of records. {_AS_RECORDS}")
    return {"records": values}


def _cells(record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    """An inner object gives columns such as `shop.name`, and a list stays text."""
    if depth > MAX_DEPTH:
        raise RecursionError
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{key}.", depth + 1)
            continue
        if isinstance(value, list):
            _check_depth(value, depth + 1)
            value = json.dumps(value, ensure_ascii=False)
        if isinstance(value, str) and not value.isascii():
            value.encode()  # raises for half a character, which JSON can spell and Arrow cannot hold
        yield prefix + key, value


def _check_depth(value: Any, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise RecursionError
        for each in value.values() if isinstance(value, dict) else value:
            _check_depth(each, depth + 1)
