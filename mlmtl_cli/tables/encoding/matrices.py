"""A table's features and views as matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask
from mlmtl_cli.tables.encoding.codes import (
    Categories,
    CategoryCodes,
    Code,
    Numbers,
    Tokens,
)
from mlmtl_cli.tables.encoding.marks import Marks
from mlmtl_cli.tables.table import Table

_BLOCK_ROWS, _BLOCK_CELLS = 8192, 2**20  # at most, so that a block stays in the processor's cache


def dense_columns(
    codes: Sequence[Numbers | Categories], table: Table, marks: Marks, *, constant: bool
) -> tuple[Floats, Ints | None, Mask]:
    """x, the categories and x's blanks. Columns go through a small transposed block into whole rows of x."""
    cells: list[Any] = [code.read(table.column(code.reading.name), marks) for code in codes]
    coded = [values for code, values in zip(codes, cells, strict=True) if isinstance(code, CategoryCodes)]
    edges = np.cumsum([0, *(len(code.names) for code in codes)]).tolist()
    x = np.empty((len(table), edges[-1] + constant))
    centre, scale = column_scaling(codes)
    is_scaled = centre.any() or (scale != 1).any()
    # An odd number of cache lines: at a power of two, the block's rows would evict each other.
    step = min(_BLOCK_ROWS, _BLOCK_CELLS // max(x.shape[1], 1)) // 16 * 16 + 8
    block = np.empty((x.shape[1], min(step, len(x))))
    block[edges[-1] :] = 1.0
    for start in range(0, len(x), step):
        rows: Any = slice(start, start + step)
        part = block[:, : len(x[rows])]
        for code, values, first, end in zip(codes, cells, edges, edges[1:], strict=False):
            code.write(values, rows, part[first:end])
        if is_scaled:
            part[: len(scale)] -= centre[:, None]
            part[: len(scale)] *= 1 / scale[:, None]
        x[rows] = part.T
    blank = np.zeros(x.shape, dtype=bool)
    for code, values, first in zip(codes, cells, edges, strict=False):
        rows, width = code.blanks(values)
        if rows.any():
            blank[rows, first : first + width] = True
    return x, np.column_stack(coded) if coded else None, blank


def column_scaling(codes: Sequence[Numbers | Categories]) -> tuple[Floats, Floats]:
    """The centre and the scale of each encoded column."""
    pairs = np.array([pair for code in codes for pair in code.scaling]).reshape(-1, 2)
    return pairs[:, 0], pairs[:, 1]


def view_columns(codes: Sequence[Code], table: Table, marks: Marks) -> Any:
    own = Marks()
    dense = dense_columns(
        [code for code in codes if not isinstance(code, Tokens)], table, own, constant=False
    )[0]
    marks += [mark for mark in own if mark.caution]  # a blank in a view is a missing view, not a filled cell
    blocks = [
        code.encode(table.column(code.reading.name), marks) for code in codes if isinstance(code, Tokens)
    ]
    if not blocks:
        return dense
    if len(blocks) == 1 and not dense.shape[1]:
        return blocks[0]
    from scipy import sparse

    return sparse.hstack([sparse.csr_matrix(dense), *blocks], format="csr")
