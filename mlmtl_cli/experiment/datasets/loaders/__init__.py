"""Readers of the public data sets. Each gives the same tables from every form of its set."""

import hashlib
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import scramble
from mlmtl_cli.core.errors import InputError

Tables = dict[str, pd.DataFrame]
Sketch = tuple[str, tuple[float, ...]]

ROUNDING = 5e-4  # of a column's largest value: how far a copy's fractions may differ, all taken together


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


def sketch(tables: Tables) -> Sketch:
    """A digest that rounding does not move: a hash of all but the fractions, and four weighted sums of those.

    Each column counts in units of its largest value, so the sums of two copies differ by about as much as
    their values do.
    """
    exact, sums, count = {}, np.zeros(4), 0
    for name, frame in sorted(tables.items()):
        exact[name] = frame.copy()
        for column, cells in frame.select_dtypes("float").items():
            values = cells.to_numpy()
            unit = 10 ** (np.floor(np.log10(np.abs(values) + 1e-300)) - 4)
            values = np.round(values / unit) * unit  # to five digits
            if (np.abs(values - np.round(values)) > 1e-9).any():
                exact[name][column] = scale = 2 ** np.ceil(np.log2(1.001 * np.abs(values).max()))
                bits = scramble(np.arange(count, count := count + len(values)))
                sums += (values / scale) @ ((bits[:, None] >> 15 * np.arange(4) & 0x7FFF) / 0x4000 - 1)
    return digest(exact)[:32], tuple(sums.round(5).tolist())


def is_like(found: Sketch, expected: Sketch) -> bool:
    return found[0] == expected[0] and np.allclose(found[1], expected[1], rtol=0, atol=ROUNDING)
