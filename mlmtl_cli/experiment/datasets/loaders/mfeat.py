"""UCI Multiple Features: 2000 handwritten digits in six views."""

from pathlib import Path

import numpy as np
import pandas as pd

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.loaders import Tables, checked, read_csv

WIDTHS = {"fou": 76, "fac": 216, "kar": 64, "pix": 240, "zer": 47, "mor": 6}
DIGITS = 10


def read(folder: Path) -> Tables:
    """One table for each view. The rows are in order of digit, equally many of each."""
    views = {name: _read_view(folder / f"mfeat-{name}", width) for name, width in WIDTHS.items()}
    rows = {len(view) for view in views.values()}
    if len(rows) > 1 or min(rows) % DIGITS:
        raise InputError(
            f"{folder}: the views have {sorted(rows)} rows, not equally many for each digit. "
            "Replace the files with fresh copies."
        )
    return views


def digit_of_rows(rows: int) -> np.ndarray:
    return np.arange(rows) * DIGITS // rows


def _read_view(path: Path, width: int) -> pd.DataFrame:
    if path.exists():
        values = read_csv(path, sep=r"\s+", header=None, dtype=float).to_numpy()
        # The CSV form keeps five significant digits, and three below 1e-4; so must this, for equal results.
        distinct, position = np.unique(values, return_inverse=True)
        rounded = np.char.mod(np.where(np.abs(distinct) < 1e-4, "%.3g", "%.5g"), distinct)
        values = rounded.astype(float)[position].reshape(values.shape)
    else:  # mvlearn's form: a header of numbers, and the digit in a last column
        path = path.with_suffix(".csv")
        values = read_csv(path, dtype=float).to_numpy()
        values, labels = values[:, :-1], values[:, -1]
        if not np.array_equal(labels, digit_of_rows(len(labels))):
            raise InputError(f"{path}: the last column is not the digits in order. Use a fresh copy.")
    if values.shape[1] != width:
        raise InputError(f"{path}: has {values.shape[1]} features, not {width}. Use a fresh copy.")
    return checked(pd.DataFrame(values), path)
