"""What the terms of an additive model are made of: columns that they weigh, and keys that index them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import UNSEEN, Dataset
from mlmtl_cli.core.stored import Stored
from mlmtl_cli.predictors.blocks import Block, LevelKernel

SAME_VALUE = 1e-6  # of a signal's range
Kind = TypeVar("Kind", bound=Block)


@dataclass(frozen=True, eq=False)
class Signal(Stored):
    """One number for each row: a feature, a category's number, or a date's place in a cycle."""

    kind = "signal"

    columns: Ints  # of x
    weights: Floats
    shift: float = 0.0
    period: float = 0.0  # 0: none
    whole: bool = False  # rounded down

    def values(self, x: Floats) -> Floats:
        values = x[:, self.columns] @ self.weights + self.shift
        values = np.floor(values + SAME_VALUE) if self.whole else values
        return (values + SAME_VALUE) % self.period if self.period else values


@dataclass(frozen=True, eq=False)
class Curve(Stored):
    """Functions of a signal that are straight between the knots, and beyond them.

    Over the training rows they have mean zero and no slope, so a feature's line is its average effect.
    """

    kind = "curve"

    signal: Signal
    knots: Floats  # (G,) rising
    table: Floats  # (G, functions), the smoothest first
    beyond: Floats | None = None  # (2, functions) their slopes below and above the knots, unless flat

    def functions(self, values: Floats, wanted: Ints) -> Floats:
        place = np.interp(values, self.knots, np.arange(len(self.knots), dtype=float))
        left, table = place.astype(np.intp), self.table[:, wanted]
        functions = np.diff(table, axis=0, append=table[-1:]).take(left, axis=0)
        functions *= (place - left).astype(table.dtype)[:, None]
        functions += table.take(left, axis=0)
        if self.beyond is not None and (far := (values < self.knots[0]) | (values > self.knots[-1])).any():
            excess = values[far] - np.clip(values[far], self.knots[0], self.knots[-1])
            functions[far] += excess.clip(-1e30, 1e30)[:, None] * self.beyond[:, wanted][1 * (excess > 0)]
        return functions


@dataclass(frozen=True, eq=False)
class Factor(Stored):
    """A signal whose values repeat, read as categories."""

    kind = "factor"

    signal: Signal
    values: Floats  # rising

    def codes(self, x: Floats) -> Ints:
        values = self.signal.values(x)
        nearest = np.searchsorted((self.values[1:] + self.values[:-1]) / 2, values)
        known = np.abs(self.values[nearest] - values) <= SAME_VALUE * np.ptp(self.values)
        return np.where(known, nearest, UNSEEN)


@dataclass(frozen=True, eq=False)
class Basis(Stored):
    """Columns are numbered: 0 for the constant, then the lines, then each curve's functions, then the blocks.

    Keys are numbered: the task modes, the columns of `Dataset.categories`, the factors, and last the group.
    """

    kind = "basis"

    n_features: int  # of x
    lines: Ints  # line j is (x[:, lines[j]] − centre[j]) / scale[j]
    centre: Floats
    scale: Floats
    curves: tuple[Curve, ...] = ()
    factors: tuple[Factor, ...] = ()
    # (2, lines) a floor and a bend; where the bend is not 0, arcsinh((x − floor) / bend) stands in for x
    bends: Floats | None = None
    blocks: tuple[Block, ...] = ()

    @cached_property
    def curve_starts(self) -> Ints:
        """The first column of each curve and of each block, and then the number of columns."""
        widths = [*(curve.table.shape[1] for curve in self.curves), *(block.width for block in self.blocks)]
        return np.cumsum([1 + len(self.lines), *widths])

    def blocks_of(self, kind: type[Kind]) -> list[tuple[Kind, Ints]]:
        """Each with its columns."""
        pairs = zip(self.blocks, self.curve_starts[len(self.curves) :], strict=False)
        return [(block, start + np.arange(block.width)) for block, start in pairs if isinstance(block, kind)]

    @property
    def kernels(self) -> list[LevelKernel]:
        return [block for block in self.blocks if isinstance(block, LevelKernel)]

    def response_columns(self, column: int) -> Ints:
        """Those that are a function of this column of x alone, without its cycles."""
        found = [1 + np.flatnonzero(self.lines == column)]
        for curve, start in zip(self.curves, self.curve_starts, strict=False):
            if curve.signal.columns.tolist() == [column] and not curve.signal.period:
                found.append(start + np.arange(curve.table.shape[1]))
        return np.concatenate(found)

    def along(self, column: int, values: Floats, wanted: Ints) -> Floats:
        """The `wanted` ones of those, at some values of it."""
        x = np.zeros((len(values), self.n_features))
        x[:, column] = values
        return self.columns(x, wanted)

    def with_units_of(self, data: Dataset) -> "Basis":
        return replace(self, blocks=tuple(block.with_units_of(data) for block in self.blocks))

    def columns(self, x: Floats, wanted: Ints, dtype: type = float, data: Dataset | None = None) -> Floats:
        """(n, len(wanted)), for rising column numbers. The blocks need the rows' `data` too."""
        columns: Floats = np.empty((len(x), len(wanted)), dtype=dtype)
        first, *edges = np.searchsorted(wanted, [1, *self.curve_starts])
        lines = wanted[first : edges[0]] - 1
        columns[:, :first] = 1.0
        values = x[:, self.lines[lines]]
        if self.bends is not None:
            floor, bend = self.bends[:, lines]
            values[:, bend > 0] = np.arcsinh((values - floor)[:, bend > 0] / bend[bend > 0])
        columns[:, first : edges[0]] = (values - self.centre[lines]) / self.scale[lines]
        for curve, start, low, high in zip(self.curves, self.curve_starts, edges, edges[1:], strict=False):
            if high > low:
                columns[:, low:high] = curve.functions(curve.signal.values(x), wanted[low:high] - start)
        for block, own in self.blocks_of(Block):
            if (high := wanted.searchsorted(own[-1] + 1)) > (low := wanted.searchsorted(own[0])):
                assert data is not None
                columns[:, low:high] = block.values(data)[:, wanted[low:high] - own[0]]
        return columns

    def key(self, data: Dataset, number: int) -> Ints:
        """(n,) codes, UNSEEN where the row has none."""
        modes = data.tasks.shape[1]
        given = modes + (0 if data.categories is None else data.categories.shape[1])
        if number < modes:
            return data.tasks[:, number]
        if number < given and data.categories is not None:
            return data.categories[:, number - modes]
        if number < given + len(self.factors):
            factor = self.factors[number - given]
            codes = factor.codes(data.x)
            # A price that a what-if moves to a new value keeps what else went with the old one.
            return (
                codes if data.unchanged is None else np.where(codes < 0, factor.codes(data.unchanged), codes)
            )
        return np.full(len(data), UNSEEN)  # a row to predict is of a new group

    def restore(self, weights: Floats) -> tuple[Floats, Floats]:
        """Weights (T, 1 + lines) of the first columns → weights for x, and intercepts."""
        slopes = weights[:, 1:] / self.scale
        restored = np.zeros((len(weights), self.n_features))
        restored[:, self.lines] = slopes
        return restored, weights[:, 0] - slopes @ self.centre
