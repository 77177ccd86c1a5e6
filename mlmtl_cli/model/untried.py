"""The combinations of a model's levels that had no training rows, as tables to predict."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, find_rows
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.grid import is_nested
from mlmtl_cli.predictors.blend import Blend
from mlmtl_cli.tables.cells.column import TEXT
from mlmtl_cli.tables.roles import Header, listed
from mlmtl_cli.tables.table import Table

ALL_TRIED = 3_000_000  # up to so many combinations, each is predicted
MOST_COMBINATIONS = 2_000_000_000
SLICES = 96  # rows and columns of a larger grid, from which the rest of it is estimated
SHORTLIST = 10  # times as many candidates as are wanted, which are then predicted
PIECE_CELLS = 2**22


def untried(model: Model, per: Sequence[str], count: int, sign: int) -> Iterator[Table]:
    """All of them, or of a large grid those that may be among the `count` highest for each `per`."""
    grid = _Grid(model)
    modes = [
        model.encoder.roles.tasks.index(name)
        for name in Header(model.encoder.roles.tasks, "the task columns").find_all(per)
    ]
    if (size := math.prod(grid.sizes)) > MOST_COMBINATIONS:
        raise InputError(
            f"there are {size:,} combinations; the limit is {MOST_COMBINATIONS:,}. Give a table of rows."
        )
    down = [at for at, chain in enumerate(grid.chains) if set(chain) & set(modes)] or [
        int(np.argmax(grid.sizes))
    ]
    if size <= ALL_TRIED or len(down) == len(grid.chains):
        pieces: Iterator[Ints] = (
            np.arange(start, min(start + 2**16, size)) for start in range(0, size, 2**16)
        )
    else:
        pieces = _shortlisted(grid, down, SHORTLIST * count, sign)
    for numbers in pieces:
        tasks = grid.tasks(numbers)
        if len(tasks := tasks[find_rows(model.seen, tasks) < 0]):
            yield grid.table(tasks)


class _Grid:
    """Numbers the combinations. A *chain* is a mode with those that it is nested in."""

    def __init__(self, model: Model) -> None:
        self.model, encoder, seen = model, model.encoder, model.seen
        traits = model.predictor.traits if isinstance(model.predictor, Blend) else ()
        described = {trait.columns[0] for trait in traits}
        known = {
            each.name
            for each in encoder.schema.features
            if each.columns[0] in described and each.kind != "codes"
        }
        if needed := [
            name for name in encoder.needed_columns if name not in {*encoder.roles.tasks, *known}
        ] + [*filter(None, [encoder.roles.time])]:
            raise InputError(
                f"the model needs {listed(list(dict.fromkeys(needed)))} too. Give a table of rows to rank."
            )
        self.blank, self.levels = known, [list(each) for each in encoder.levels]
        modes = range(seen.shape[1])
        above = {tuple(outer for outer in modes if is_nested(seen, inner, outer)) for inner in modes}
        self.chains = [own for own in sorted(above) if not any(set(own) < set(other) for other in above)]
        self.parts = [distinct_rows(seen[:, chain])[0] for chain in self.chains]
        for each in encoder.attributes:  # their levels are known too
            unknown = encoder.task_labels[each.mode].find(pa.array(each.levels, TEXT)) < 0
            self.levels[each.mode] = list(
                dict.fromkeys([*self.levels[each.mode], *np.array(each.levels, dtype=object)[unknown]])
            )
            if (each.mode,) in self.chains:
                self.parts[self.chains.index((each.mode,))] = np.arange(len(self.levels[each.mode]))[:, None]
        self.sizes = [len(part) for part in self.parts]

    def tasks(self, numbers: Ints, keeps_all: bool = False) -> Ints:
        """Without those in which two chains disagree on a mode that they share."""
        tasks, agrees = np.full((len(numbers), len(self.levels)), -1), np.ones(len(numbers), dtype=bool)
        for chain, part, codes in zip(
            self.chains, self.parts, np.unravel_index(numbers, self.sizes), strict=True
        ):
            agrees &= ((tasks[:, chain] < 0) | (tasks[:, chain] == part[codes])).all(axis=1)
            tasks[:, chain] = part[codes]
        return tasks if keeps_all else tasks[agrees]

    def table(self, tasks: Ints) -> Table:
        names = self.model.encoder.roles.tasks
        columns = {
            name: np.array(own, dtype=object)[codes]
            for name, own, codes in zip(names, self.levels, tasks.T, strict=True)
        }
        return Table.from_frame(
            pd.DataFrame(columns | dict.fromkeys(self.blank, "")), "the untried combinations"
        )

    def scores(self, numbers: Ints) -> Floats:
        pieces = np.array_split(numbers.ravel(), numbers.size // 2**17 + 1)
        found = [
            self.model.predict(self.table(self.tasks(each, keeps_all=True))).scores[:, 0] for each in pieces
        ]
        return np.concatenate(found).reshape(numbers.shape)


def _shortlisted(grid: _Grid, down: list[int], count: int, sign: int) -> Iterator[Ints]:
    """The grid as a matrix whose rows are the chains `down`. It is nearly of low rank, so a few rows and
    columns give the rest of it closely enough to shortlist each row's best."""
    strides = np.cumprod([1, *grid.sizes[:0:-1]])[::-1]
    sides = down, [at for at in range(len(grid.sizes)) if at not in down]
    rows, columns = (
        strides[side] @ np.indices([grid.sizes[at] for at in side]).reshape(len(side), -1) for side in sides
    )
    rng = np.random.default_rng(0)
    some_rows, some_columns = (np.sort(rng.permutation(len(each))[:SLICES]) for each in (rows, columns))
    tall, wide = (
        grid.scores(rows[:, None] + columns[some_columns]),
        grid.scores(rows[some_rows, None] + columns),
    )
    left, singular, right = np.linalg.svd(tall[some_rows], full_matrices=False)
    rank = max(np.count_nonzero(singular[: SLICES // 3] > 1e-6 * singular[0]), 1)
    wide = (left[:, :rank] / (singular[:rank] + 1e-300)).T @ wide
    tall, seen = sign * tall @ right[:rank].T, _numbers_of(grid, grid.model.seen)
    for own in np.array_split(np.arange(len(rows)), len(rows) * len(columns) // PIECE_CELLS + 1):
        numbers, estimates = rows[own, None] + columns, tall[own] @ wide
        estimates[seen[seen.searchsorted(numbers).clip(max=len(seen) - 1)] == numbers] = -np.inf
        kept = np.argpartition(-estimates, min(count, len(columns)) - 1, axis=1)[:, :count]
        yield np.take_along_axis(numbers, kept, axis=1).ravel()


def _numbers_of(grid: _Grid, tasks: Ints) -> Ints:
    codes = [find_rows(part, tasks[:, chain]) for chain, part in zip(grid.chains, grid.parts, strict=True)]
    return np.sort(np.ravel_multi_index(codes, grid.sizes))
