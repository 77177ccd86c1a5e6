"""The expected target of each task, the average of each level's tasks, and the grid of two task columns."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, find_rows
from mlmtl_cli.model.explain.page.assumed import Assumed, task_table
from mlmtl_cli.model.explain.page.figures import Room, largest, predicted, totals
from mlmtl_cli.model.explain.page.levels import Column, seen_tasks
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.grid import is_nested, possible_tasks, reading_order

LONGEST_SIDE = 1000  # of a grid, which then has about a pixel for each level


@dataclass(frozen=True, eq=False)
class Tasks:
    codes: Ints  # (T, task columns)
    rows: Ints  # (T,) 0 for a task without any
    figures: Floats  # (T, outputs, 3)
    sides: list[Ints] | None  # the levels of two crossed columns that the grid shows
    note: str = ""


def listed_tasks(model: Model, columns: list[Column], assumed: list[Assumed], room: Room) -> Tasks:
    """All that can exist or, of too many, the grid of the largest levels and the tasks with most rows."""
    (every, every_rows), modes = seen_tasks(model), [each for each in columns if each.mode is not None]
    is_kept = np.all([np.isin(every[:, each.mode], each.codes) for each in modes], axis=0)
    is_kept[np.abs(every_rows).argmax()] |= not is_kept.any()
    seen, rows = every[is_kept], every_rows[is_kept]
    tasks = possible_tasks(seen, room.tasks) if model.record.transfers else seen
    sides = grid_sides(every, modes, room)
    if sides and model.record.transfers:
        cells = np.stack(np.meshgrid(*sides), axis=-1).reshape(-1, 2)
        tasks = distinct_rows(np.vstack([tasks, cells]))[0]
    own_rows, notes = np.append(rows, 0)[find_rows(seen, tasks)], []
    if len(tasks) > room.tasks:
        in_grid = (
            np.all([np.isin(*pair) for pair in zip(tasks.T, sides, strict=True)], axis=0) if sides else 0
        )
        kept = largest(np.where(in_grid, np.inf, np.abs(own_rows)), room.tasks)
        tasks, own_rows = tasks[kept], own_rows[kept]
    if len(modes) > 1 and (shown := np.count_nonzero(own_rows)) < len(every):
        notes.append(f"Of the {len(every):,} combinations with rows, this page keeps {shown:,}.")
    if not model.record.transfers:
        notes += ["This method predicts only combinations with rows."] * (len(modes) > 1)
    elif len(modes) > 1 and _crossings(every) > room.tasks:
        notes.append(
            "There are too many combinations without rows to list" + " beyond the grid" * bool(sides) + "."
        )
    order = reading_order(tasks, model.encoder.levels[: tasks.shape[1]])
    figures = predicted(model, task_table(model, tasks[order], assumed))
    return Tasks(tasks[order], own_rows[order], figures, sides, " ".join(notes))


def _crossings(seen: Ints) -> int:
    """The combinations of the columns that hold no other one; 0 if only one does."""
    modes = range(seen.shape[1])
    inner = [a for a in modes if not any(a != b and is_nested(seen, b, a) for b in modes)]
    return math.prod(len(np.unique(seen[:, mode])) for mode in inner) * (len(inner) > 1)


def grid_sides(seen: Ints, modes: list[Column], room: Room) -> list[Ints] | None:
    if len(modes) != 2 or not _crossings(seen.take([each.mode or 0 for each in modes], axis=1)):
        return None
    sizes = [min(len(each.codes), LONGEST_SIDE) for each in modes]
    if math.prod(sizes) > room.tasks:
        cells, shorter = room.tasks // 2 + 1, int(np.argmin(sizes))  # the rest is for tasks with rows
        sizes[shorter] = min(sizes[shorter], math.isqrt(cells))
        sizes[1 - shorter] = cells // sizes[shorter]
    return [each.codes[largest(np.abs(each.rows), size)] for each, size in zip(modes, sizes, strict=True)]


def grid_of(tasks: Tasks, modes: list[Column]) -> dict[str, Any] | None:
    """The two columns, the longer first, with the places of their levels."""
    if tasks.sides is None:
        return None
    order = [0, 1] if len(tasks.sides[0]) >= len(tasks.sides[1]) else [1, 0]
    cut = [
        f"the {len(side):,} of {each.size:,} in {each.name}"
        for each, side in zip(modes, tasks.sides, strict=True)
        if len(side) < each.size
    ]
    return {
        "columns": order,
        "sides": [modes[at].places(tasks.sides[at]).tolist() for at in order],
        "note": f"It shows {' and '.join(cut)} that have most rows." * bool(cut),
    }


def level_averages(model: Model, columns: list[Column], assumed: list[Assumed]) -> dict[int | None, Floats]:
    """For each mode, (levels, outputs, 3): the average over one row of each of a level's tasks with rows."""
    seen, found = seen_tasks(model)[0], dict[int | None, Floats]()
    seen = seen[reading_order(seen, model.encoder.levels[: seen.shape[1]])]
    for column in (each for each in columns if each.mode is not None):
        places = column.places(seen[:, column.mode])
        present, groups, counts = np.unique(places[places >= 0], return_inverse=True, return_counts=True)
        sums = totals(model, task_table(model, seen[places >= 0], assumed), groups)
        found[column.mode] = np.full((len(column.codes), *sums.shape[1:]), np.nan)
        found[column.mode][present] = sums / counts[:, None, None]
    return found
