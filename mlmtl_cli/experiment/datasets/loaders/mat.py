"""One draw in the MATLAB layout of Lu et al. (2017): cells of features × rows, one for each task."""

import zlib
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io, sparse

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError

SIDES = ("train", "valid", "test")
VARIABLES = ("view_index", *(f"{side}_{part}" for side in SIDES for part in ("data", "label")))


def read_draw(path: Path) -> list[Dataset]:
    """The training, validation and test rows."""
    try:
        content = io.loadmat(path, variable_names=VARIABLES)
    except (ValueError, TypeError, OSError, NotImplementedError, zlib.error, io.matlab.MatReadError) as error:
        raise InputError(f"{path}: cannot be read ({error}). Save it from MATLAB with -v7.") from error
    try:
        if absent := [name for name in VARIABLES if name not in content]:
            raise ValueError(f"there is no variable {absent[0]}")
        ends = [0, *_flat(content["view_index"]).astype(int).tolist()]
        if len(ends) < 2 or min(np.diff(ends)) <= 0:
            raise ValueError(f"view_index is {ends[1:]}, not the rising ends of the views")
        return [_rows(content, side, ends) for side in SIDES]
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: {error}. See docs/datasets.md for the layout.") from error


def _flat(cells: Any) -> Any:
    return np.ravel(cells.toarray() if sparse.issparse(cells) else cells)


def _rows(content: dict[str, Any], side: str, ends: list[int]) -> Dataset:
    tasks = content["train_data"].size
    for name in f"{side}_data", f"{side}_label":
        if content[name].dtype != object or content[name].size != tasks:
            raise ValueError(f"{name} is not a cell array with one cell for each task")
    labels = [_flat(cell).astype(float) for cell in content[f"{side}_label"].ravel()]
    blocks = list(content[f"{side}_data"].ravel())
    for task, (block, y) in enumerate(zip(blocks, labels, strict=True), 1):
        if block.shape != (ends[-1], len(y)):
            raise ValueError(
                f"{side}_data{{{task}}} is {block.shape}, but view_index and its labels call for "
                f"{(ends[-1], len(y))}"
            )
    x = sparse.vstack([sparse.csr_matrix(block.T, dtype=float) for block in blocks], format="csr")
    y = np.concatenate(labels)
    if not (len(y) and np.isfinite(y).all() and np.isfinite(x.data).all()):
        raise ValueError(f"the {side} rows are empty or hold a number that is not finite")
    return Dataset(
        x=np.empty((len(y), 0)),
        y=y,
        tasks=np.repeat(np.arange(tasks), [len(cell) for cell in labels])[:, None],
        shape=(tasks,),
        views={f"view{index}": x[:, start:end] for index, (start, end) in enumerate(pairwise(ends), 1)},
    )
