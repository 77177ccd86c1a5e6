"""The model file: a zip of model.json and .npy arrays. Opening one runs no code from it."""

import json
import zipfile
import zlib
from dataclasses import asdict, fields, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from mlmtl_cli import __version__
from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.core.files import atomic_path
from mlmtl_cli.core.limits import Limit
from mlmtl_cli.core.stored import Stored
from mlmtl_cli.model.fitted import Model, Record
from mlmtl_cli.model.old_formats.migrations import FORMAT, Node, map_nodes, migrate
from mlmtl_cli.predictors import LinearPredictor, Predictor, predictor_kinds
from mlmtl_cli.tables.encoding.encoder import Encoder

HEADER = "model.json"
MAX_BYTES = 8 * 2**30  # unpacked
MAX_HEADER_BYTES = 2**30
_PACKED = "seen", "intervals", "shocks", "ranges", "predictor", "explanation", "overview"
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, TokenError, SyntaxError),  # the bytes
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, MemoryError),  # what they say
)


def save_model(model: Model, path: Path) -> None:
    arrays: dict[str, Any] = {}
    header = {
        "mlmtl_model_format": FORMAT,
        "written_by": __version__,
        "record": asdict(model.record),
        "limits": list(map(asdict, model.limits)),
        "estimator": model.estimator,
        "encoder": model.encoder.to_json(),
        "attributes": _pack(model.encoder.attributes, arrays),
        **{name: _pack(getattr(model, name), arrays) for name in _PACKED},
    }
    text = json.dumps(header).encode()
    _check_size(path, len(text), sum(array.nbytes for array in arrays.values()))
    with atomic_path(path) as partial, zipfile.ZipFile(partial, "w") as archive:
        archive.writestr(zipfile.ZipInfo(HEADER), text)  # undated, so that equal models are equal files
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load_model(path: Path) -> Model:
    with open(path, "rb") as file:
        start = file.read(30 + len(HEADER))  # a zip's first entry names its file at byte 30
        try:
            archive = (
                zipfile.ZipFile(file) if start[30:] == HEADER.encode() or zipfile.is_zipfile(file) else None
            )
            if archive is None or HEADER not in archive.namelist():
                raise _foreign(path)
            return _read(archive, path)
        except InputError:
            raise
        except _DAMAGE as error:
            cause = " ".join(f"{type(error).__name__}: {error}".split())[:120]
            raise InputError(
                f"{path}: the model is damaged ({cause}). Copy it again, or refit it."
            ) from error


def _read(archive: zipfile.ZipFile, path: Path) -> Model:
    header_bytes = archive.getinfo(HEADER).file_size
    _check_size(path, header_bytes, sum(member.file_size for member in archive.infolist()) - header_bytes)
    with archive.open(HEADER) as member:
        header = json.loads(member.read(header_bytes + 1))
    if not isinstance(header, dict) or "mlmtl_model_format" not in header:
        raise _foreign(path)
    if header["mlmtl_model_format"] > FORMAT:
        raise _newer(path, f"is in format {header['mlmtl_model_format']}")
    kinds: dict[str, Any] = predictor_kinds()
    unread = set(archive.namelist())

    def unpack(value: Any) -> Any:
        match value:
            case {"array": name}:
                unread.remove(name)  # each is read once, so the size limit bounds the memory
                with archive.open(name) as member:
                    array = np.lib.format.read_array(member, allow_pickle=False)
                if array.shape != (stated := tuple(value.get("shape", array.shape))):  # since format 3
                    raise ValueError(f"{name} has the shape {array.shape}, not {stated}")
                return array
            case {"kind": kind, "fields": values}:
                return Node(kind, {name: unpack(each) for name, each in values.items()})
            case {"tuple": values}:
                return tuple(map(unpack, values))
            case {"dict": pairs}:
                return {unpack(key): unpack(each) for key, each in pairs}
            case list():
                return list(map(unpack, value))
        return value

    def build(node: Node) -> Any:
        if node.kind not in kinds:
            raise _newer(path, f"holds a predictor of kind {node.kind!r}")
        return kinds[node.kind](**node.fields)

    header |= {name: unpack(header[name]) for name in (*_PACKED, "attributes") if name in header}
    migrate(header)
    model = Model(
        replace(Encoder.from_json(header["encoder"]), attributes=map_nodes(header["attributes"], build)),
        **{
            name: map_nodes(header[name], build)
            for name in _PACKED
            if name not in ("explanation", "overview")
        },
        explaining=map_nodes(header["explanation"], build),
        surveying=map_nodes(header["overview"], build),
        record=Record(**header["record"]),
        limits=tuple(Limit(**each) for each in header["limits"]),
        estimator=header["estimator"],
    )
    if not isinstance(model.predictor, Predictor) or (model.seen.max(axis=0) >= model.encoder.shape).any():
        raise ValueError("its parts do not belong together")
    if isinstance(model.predictor, LinearPredictor):
        model.coefficients(model.seen[model.seen.argmax(axis=0)])  # raises if the arrays' shapes disagree
    return model


def _pack(value: Any, arrays: dict[str, Any]) -> Any:
    """`value` as JSON, its arrays moved to `arrays`."""
    if isinstance(value, Stored):
        record: Any = value.storable() if isinstance(value, Predictor) else value
        values = {
            each.name: _pack(getattr(record, each.name), arrays) for each in fields(record) if each.init
        }
        return {"kind": record.kind, "fields": values}
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "f" and np.isnan(value).any():
            raise FitError("the fit diverged, so no model was saved. Give a larger penalty.")
        arrays[name := f"arrays/{len(arrays)}.npy"] = value
        return {"array": name, "shape": value.shape}
    if isinstance(value, tuple):
        return {"tuple": _pack(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": [_pack(list(pair), arrays) for pair in value.items()]}
    if isinstance(value, list):
        return [_pack(each, arrays) for each in value]
    return value.item() if isinstance(value, np.generic) else value


def _check_size(path: Path, header_bytes: int, array_bytes: int) -> None:
    if header_bytes > MAX_HEADER_BYTES or array_bytes > MAX_BYTES:
        raise InputError(
            f"{path}: the model takes {(header_bytes + array_bytes) / 2**30:,.1f} GiB; the limit is "
            f"{MAX_BYTES >> 30} GiB of arrays and {MAX_HEADER_BYTES >> 30} GiB of names. "
            "Fit it with lower ranks, or fewer levels or features."
        )


def _foreign(path: Path) -> InputError:
    return InputError(f"{path}: this is not an mlmtl model. Give a file written by `mlmtl fit -o MODEL`.")


def _newer(path: Path, fact: str) -> InputError:
    return InputError(f"{path}: the model {fact}, which mlmtl {__version__} cannot read. Upgrade mlmtl.")
