"""Expected targets of rows and of their totals, as `predict` gives them, and how many a page holds."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.model.ahead import AHEAD_ROWS
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.predicting import USUAL_LEVEL
from mlmtl_cli.model.sums import Sums, outputs_of
from mlmtl_cli.tables.table import Table

MOST_OUTPUTS = 12
# Beyond either, counted for each output, totals have no interval: it would take minutes, or gigabytes.
MOST_DRAWN_ROWS, MOST_DRAWN_TOTALS = 250_000, 40_000
GROUP = "(group on the page)"
SPARE_DIGITS = 2  # that the data holds beyond those shown


@dataclass(frozen=True)
class Room:
    """The most that a page holds."""

    levels: int = 100_000  # of each column
    tasks: int = 60_000
    points: int = 1_200_000  # numbers in the charts of series

    def times(self, share: float) -> "Room":
        return Room(*(max(int(each * share), 1) for each in astuple(self)))

    def shared_by(self, outputs: int) -> "Room":
        return self.times(1 / min(outputs, MOST_OUTPUTS))


def largest(sizes: Floats | Ints, most: int) -> Ints:
    """The positions of the largest, in their own order."""
    return np.sort(np.argsort(-sizes, kind="stable")[:most])


def predicted(model: Model, table: Table) -> Floats:
    """(rows, outputs, 3) the expected target or the chance, and the bounds, which are NaN if it has none."""
    level = USUAL_LEVEL if model.intervals and not model.classifies else None
    parts = []
    for piece in table.pieces(AHEAD_ROWS):
        predictions = model.predict(piece, level)
        values = outputs_of(model, predictions)
        parts.append(np.stack([values, *(predictions.bounds or [np.nan * values] * 2)], axis=-1))
    return np.concatenate(parts)


def totals(model: Model, table: Table, groups: Ints) -> Floats:
    """(groups, outputs, 3) as `predict --sum-by`. The groups are numbered from 0, and none is empty."""
    width, counts = len(model.encoder.outputs), np.bincount(groups)
    if (counts == 1).all():
        return predicted(model, table.take(np.argsort(groups)))
    is_small = len(table) * width <= MOST_DRAWN_ROWS and len(counts) * width <= MOST_DRAWN_TOTALS
    is_drawn = is_small and model.shocks is not None and not model.classifies
    sums = Sums(model, [GROUP], USUAL_LEVEL if is_drawn else None)
    for piece in replace(table, frame=table.frame.assign(**{GROUP: groups})).pieces(AHEAD_ROWS):
        sums.add(piece, model.predict(piece))
    found = np.full((len(counts), width, 3), np.nan)
    found[..., : 3 if is_drawn else 1] = sums.frame().iloc[:, 2:].to_numpy().reshape(len(counts), width, -1)
    return found


def digits_for(values: Floats) -> int:
    """Three significant digits, and more where the values differ little beside their size."""
    size, spread = float(np.nanmax(np.abs(values))), float(np.nanmax(values) - np.nanmin(values))
    return min(3 + max(math.floor(math.log10(size / spread)), 0), 12) if spread > 1e-10 * size else 3


def plain(values: Floats, digits: int = 3) -> list[Any]:
    """(n,) as short JSON values. No digit before the point is lost, and NaN is null."""

    def short_number(value: float) -> float | None:
        if not math.isfinite(value):
            return None
        if abs(value) < 10**kept:
            # A last digit of 5 would be rounded up again when shown, so such a value keeps more.
            is_tie = f"{value:.{kept - 1}e}".partition("e")[0].rstrip("0").endswith("5")
            value = float(f"{value:.{kept + 3 * is_tie}g}")
        return round(value) if abs(value) < 1e15 and (abs(value) >= 10**kept or not value % 1) else value

    kept = digits + SPARE_DIGITS
    return list(map(short_number, values.tolist()))


def with_bounds(figures: Floats, digits: Sequence[int]) -> list[dict[str, Any]]:
    """For each output, from (n, outputs, 3). Bounds that none has are left out."""
    return [
        {
            name: plain(values, own)
            for name, values in zip(("value", "lower", "upper"), figures[:, output].T, strict=True)
            if not np.isnan(values).all()
        }
        for output, own in enumerate(digits)
    ]
