"""Readers of the public data sets. Each gives the same tables from every form of its set."""

import hashlib
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlmtl_cli.core.errors import InputError

Tables = dict[str, pd.DataFrame]


def read_csv(path: Path, **options: Any) -> pd.DataFrame:
    # Copies differ in text encoding, but only in columns that no loader uses.
    try:
        return pd.read_csv(path, encoding_errors="replace", keep_default_na=False, **options)
    except (ValueError, EOFError, OSError, zlib.error) as error:
        cause = " ".join(str(error).split())[:160]
        raise InputError(f"{path}: cannot be read ({cause}). Replace it with a fresh copy.") from error


def read_columns(path: Path, types: Mapping[str, type]) -> pd.DataFrame:
    """The named columns, in that order, with no number missing."""
    frame = read_csv(path, usecols=list(types), dtype=dict(types), skipinitialspace=True)[list(types)]
    return checked(frame, path)


def checked(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    finite = np.isfinite(frame.select_dtypes("number").to_numpy(float)).all(axis=1)
    if not finite.all():
        raise InputError(
            f"{path}: data row {finite.argmin() + 1} lacks a finite number. Replace it with a fresh copy."
        )
    if frame.empty:
        raise InputError(f"{path}: has no rows. Replace it with a fresh copy.")
    return frame


def digest(tables: Tables) -> str:
    """A hash of the names and values, which line ends and packing do not move."""
    content = hashlib.sha256()
    for name, frame in sorted(tables.items()):
        content.update(repr((name, len(frame), [str(column) for column in frame])).encode())
        content.update((frame.select_dtypes("number").to_numpy("<f8") + 0.0).tobytes())  # −0.0 → 0.0
        for _, text in frame.select_dtypes(exclude="number").items():
            content.update("\0".join(text.tolist()).encode())
    return content.hexdigest()
