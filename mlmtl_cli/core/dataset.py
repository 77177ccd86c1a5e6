"""Rows indexed by task: what every method learns from and predicts for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, Mask, distinct_rows, find_rows
from mlmtl_cli.core.schema import Schema
from mlmtl_cli.core.stats import TaskStats, merge, reduce_rows

UNSEEN = -1  # the code of a level that the model does not know


class Status(IntEnum):
    """What the training rows say about a task."""

    SEEN = 0
    NEW_COMBINATION = 1
    NEW_LEVEL = 2

    @property
    def label(self) -> str:
        return self.name.lower()


@dataclass(frozen=True, eq=False)
class Dataset:
    x: Floats  # (n, d); d may be 0
    y: Floats  # (n,); ±1 for two classes, zeros when only predicting
    tasks: Ints  # (n, modes) level codes, or UNSEEN
    shape: tuple[int, ...]  # levels in each task mode, those without rows included
    weights: Floats | None = None  # (n,) multiplies each row's loss; about 1
    groups: Ints | None = None  # (n,) non-negative ids, the same in every table; a group stays on one side
    time: Floats | None = None  # (n,) larger is later
    views: Mapping[str, Any] = field(default_factory=dict)  # (n, width) dense or CSR; a zero row is missing
    categories: Ints | None = None  # (n, c) codes, or UNSEEN, of the features with too many for indicators
    # (n,) y is then a rate, and `weights` include the likelihood's `exposure_weights`.
    exposure: Floats | None = None
    schema: Schema | None = None
    blank: Mask | None = None  # (n, d) the cells of x that the table left empty, and that hold a stand-in
    doubted: Floats | None = None  # (n,) what was taken off doubtful targets
    unchanged: Floats | None = None  # (n, d) x before a what-if, which still tells what its level is like
    described: Ints | None = None  # (n, a) each level's row in the schema's attributes, or -1

    def __post_init__(self) -> None:
        # Narrow types would overflow in products.
        for name, dtype in ("x", np.float64), ("y", np.float64), ("tasks", np.int64):
            object.__setattr__(self, name, np.asarray(getattr(self, name), dtype=dtype))

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def stats(self) -> TaskStats:
        return reduce_rows(self.x, self.y, self.tasks, self.shape, self.weights)

    @cached_property
    def task_index(self) -> tuple[Ints, Ints]:
        """The observed tasks (T, modes), and the position (n,) of each row's task among them."""
        return distinct_rows(self.tasks)

    @property
    def rows(self) -> "Dataset":
        return self

    @property
    def n_features(self) -> int:
        return self.x.shape[1]

    @property
    def observed(self) -> Ints:
        """The tasks (T, modes) that have rows."""
        return self.task_index[0]

    def level_rows(self) -> tuple[Ints, ...]:
        """For each mode, the rows of each level."""
        pairs = zip(self.tasks.T, self.shape, strict=True)
        return tuple(np.bincount(codes + 1, minlength=size + 1)[1:] for codes, size in pairs)

    def of_tasks(self, keep: Mask) -> "Dataset":
        """The rows of the `observed` tasks where `keep` (T,) holds."""
        return self.take(keep[self.task_index[1]])

    def pooled(self, mode: int) -> "Dataset":
        """Task mode `mode` dropped."""
        return replace(
            self, tasks=np.delete(self.tasks, mode, 1), shape=self.shape[:mode] + self.shape[mode + 1 :]
        )

    @property
    def row_weights(self) -> Floats:
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def target(self) -> Ints:
        """(n,) which of the targets each row has: several are the last mode."""
        is_wide = self.schema is not None and len(self.schema.targets) > 1
        return self.tasks[:, -1] if is_wide else np.zeros(len(self), dtype=np.int64)

    @cached_property
    def units(self) -> tuple[Floats, Floats]:
        """(n,) centres and scales that take y to the user's units, at each row's exposure."""
        pairs = np.array(self.schema.targets if self.schema else [(0.0, 1.0)]).T
        centre, scale = np.broadcast_to(pairs, (2, len(self))) if pairs.size == 2 else pairs[:, self.target]
        return (centre, scale) if self.exposure is None else (centre * self.exposure, scale * self.exposure)

    @cached_property
    def actual(self) -> Floats:
        """(n,) y in the user's units, free of the rounding that scaling left at whole numbers."""
        centre, scale = self.units
        values = self.y * scale + centre
        is_whole = np.abs(values - values.round()) < 1e-13 * (np.abs(centre) + np.abs(values))
        return np.where(is_whole, values.round(), values)

    def with_doubts(self, rows: Ints, y: Floats) -> "Dataset":
        """With nearer targets `y` in these rows."""
        if not len(rows):
            return self
        mended, before = self.y.copy(), 0.0 if self.doubted is None else self.doubted
        mended[rows] = y
        return replace(self, y=mended, doubted=before + (self.y - mended))

    def as_given(self) -> "Dataset":
        return self if self.doubted is None else replace(self, y=self.y + self.doubted, doubted=None)

    def take(self, rows: Ints | Mask | slice) -> "Dataset":
        """A slice makes no copy."""
        columns: dict[str, Any]
        if not isinstance(rows, slice):
            rows = np.flatnonzero(rows) if rows.dtype == bool else rows
            columns = {name: column.take(rows, axis=0) for name, column in self._columns().items()}
        elif rows.indices(len(self)) == (0, len(self), 1):
            return self
        else:
            columns = {name: column[rows] for name, column in self._columns().items()}
        return replace(self, **columns, views={name: view[rows] for name, view in self.views.items()})

    def stats_by_side(self, held: Mask) -> TaskStats:
        """With `held` as one more task mode, so that one pass over the rows serves both sides."""
        return reduce_rows(
            self.x, self.y, np.column_stack([self.tasks, held]), (*self.shape, 2), self.weights
        )

    def stats_without(self, held: Mask) -> TaskStats:
        """The statistics of the rows that are not `held`. The same pass gives `stats`."""
        both = self.stats_by_side(held)
        kept = both.at_last_level(0)
        if "stats" not in vars(self):
            vars(self)["stats"] = merge([kept, both.at_last_level(1)])
        return kept

    def _columns(self) -> dict[str, Any]:
        return {
            each.name: own for each in fields(self) if isinstance(own := getattr(self, each.name), np.ndarray)
        }


# Both have a length in rows, `shape`, `n_features`, `observed`, `of_tasks`, `pooled`, `stats` and `rows`,
# which is None for statistics.
Sample = Dataset | TaskStats


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    first = parts[0]
    if len(parts) == 1:
        return first
    if any(part.doubted is not None for part in parts):
        parts = [part if part.doubted is not None else replace(part, doubted=0 * part.y) for part in parts]
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in parts[0]._columns()
    }
    views = {name: _stack([part.views[name] for part in parts]) for name in first.views}
    return replace(first, **columns, views=views)


def _stack(blocks: Sequence[Any]) -> Any:
    if isinstance(blocks[0], np.ndarray):
        return np.concatenate(blocks)
    from scipy import sparse

    return sparse.vstack(blocks, format="csr")


def observed_share(tasks: Ints) -> float:
    """The share of `tasks` (T, modes) among all combinations of their levels."""
    levels = (np.count_nonzero(np.bincount(codes)) for codes in tasks.T)
    return len(tasks) / math.prod(map(float, levels))


def task_status(seen: Ints, tasks: Ints) -> Ints:
    """The Status of each row of `tasks` for a model trained on the tasks `seen`."""
    return np.minimum(task_cases(seen, tasks, (1,) * tasks.shape[1]), Status.NEW_LEVEL)


def task_cases(seen: Ints, tasks: Ints, shape: tuple[int, ...]) -> Ints:
    """The Status, but NEW_LEVEL + m where m is the mode with the fewest levels of those with a new one."""
    cases = np.where(find_rows(seen, tasks) >= 0, Status.SEEN, Status.NEW_COMBINATION)
    for mode in np.argsort(shape, kind="stable")[::-1]:  # the coarsest is written last
        cases[~np.isin(tasks[:, mode], seen[:, mode])] = Status.NEW_LEVEL + mode
    return cases
