"""Columns whose numbers may not be negative: weights, exposures, and targets under a log link."""

import numpy as np

from mlmtl_cli.core.arrays import Floats, Mask
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.tables.cells.column import Column
from mlmtl_cli.tables.encoding.readings import Reading


def read_amounts(column: Column, reading: Reading, needed: Mask | np.bool | bool) -> Floats:
    """Weights or exposures. They may be blank, and are then NaN, where they are not `needed`."""
    values = reading.read(column, "Correct the cell.")[0]
    if (wrong := (values < 0) | (np.isnan(values) & needed)).any():
        raise column.error(wrong.argmax(), "but it needs a number of at least 0. Correct the cell.")
    return values


def training_amounts(column: Column, reading: Reading, y: Floats, *, is_exposure: bool) -> Floats:
    """The weights or exposures of rows whose targets are y (n, targets)."""
    values = read_amounts(column, reading, ~np.isnan(y).all(axis=1))
    if is_exposure and (wrong := (values == 0) & np.nan_to_num(y).any(axis=1)).any():
        raise column.error(wrong.argmax(), "but this row's target is not 0. Correct one of the two.")
    return values


def check_support(column: Column, values: Floats, likelihood: Likelihood) -> None:
    if likelihood.support[0] == 0 and (wrong := ~likelihood.accepts(values) & ~np.isnan(values)).any():
        wanted = "of at least 0" if likelihood.accepts(np.zeros(1))[0] else "above 0"
        raise column.error(
            wrong.argmax(),
            f"but the {likelihood.name} loss needs targets {wanted}. Correct the cell, or use --loss auto.",
        )


def check_range(column: Column, values: Floats, ends: tuple[float | None, float | None] | None) -> None:
    low, high = np.array(ends or (None, None), dtype=float)
    if (wrong := (values < low) | (values > high)).any():
        raise column.error(
            wrong.argmax(), "which is outside the given range. Correct the cell, or widen --range."
        )
