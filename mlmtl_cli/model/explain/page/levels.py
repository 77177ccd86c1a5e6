"""The levels that a page lists: those of each task column, and of each feature with many categories."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Ints, distinct_rows, find_rows
from mlmtl_cli.model.explain.effects import Deviations, Effects
from mlmtl_cli.model.explain.page.effect_sections import Changes, single_terms
from mlmtl_cli.model.explain.page.figures import Room, largest
from mlmtl_cli.model.explain.wording import in_full
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.grid import reading_order

UNKNOWN = -1  # the rows of a task that has some, where the model does not know how many


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    mode: int | None  # None for a feature
    size: int  # with the levels that are left out
    codes: Ints  # of those that are kept, in reading order
    names: list[str]
    rows: list[int]
    effects: list[dict[str, Any] | None]  # for each output

    @property
    def note(self) -> str:
        if len(self.codes) == self.size:
            return ""
        kept = f"the {len(self.codes):,} with most rows"
        return f"Of the {self.size:,} names in {self.name}, this page keeps {kept}."

    def places(self, codes: Ints) -> Ints:
        """Among the kept levels, or -1."""
        return find_rows(self.codes[:, None], codes[:, None])


def seen_tasks(model: Model) -> tuple[Ints, Ints]:
    """The tasks with rows, without the mode of the outputs, and the rows of each."""
    tasks, known = distinct_rows(model.seen[:, : len(model.encoder.roles.tasks)])[0], model.overview
    if known is None:
        return tasks, np.full(len(tasks), UNKNOWN)
    return tasks, np.append(known.task_rows, UNKNOWN)[find_rows(known.tasks, tasks)]


def level_columns(model: Model, effects: list[Effects], room: Room) -> list[Column]:
    """The task columns come first."""
    encoder, (tasks, task_rows) = model.encoder, seen_tasks(model)
    terms = [{term.name: term for term in single_terms(each)} for each in effects]
    changes = list(map(Changes.of, effects))

    def column(name: str, mode: int | None, labels: Any, sizes: Any, rows: Any) -> Column:
        codes = largest(sizes, room.levels)
        codes = codes[reading_order(codes[:, None], [labels])]
        own = [_effects(each.get(name), codes, words) for each, words in zip(terms, changes, strict=True)]
        names = [in_full(labels[code]) or "(blank)" for code in codes]
        return Column(in_full(name), mode, len(labels), codes, names, rows[codes].astype(int).tolist(), own)

    columns = []
    for mode, (name, labels) in enumerate(zip(encoder.roles.tasks, encoder.levels, strict=False)):
        if not (model.predictor.needs_time and name == encoder.roles.time):
            sizes = np.bincount(tasks[:, mode], np.abs(task_rows), len(labels))
            is_unknown = np.bincount(tasks[:, mode], task_rows == UNKNOWN, len(labels)) > 0
            columns.append(column(name, mode, labels, sizes, np.where(is_unknown, UNKNOWN, sizes)))
    for name, term in terms[0].items() if terms else ():
        if name not in encoder.roles.tasks:
            rows = np.bincount(term.units[:, 0], np.nan_to_num(term.rows, nan=UNKNOWN), len(term.levels[0]))
            columns.append(column(name, None, term.levels[0], rows, rows))
    return columns


def _effects(term: Deviations | None, codes: Ints, changes: Changes) -> dict[str, Any] | None:
    if term is None or (whole := term.whole()) is None or not np.ptp(whole[0]):
        return None
    units = find_rows(term.units, codes[:, None])
    ranks = np.argsort(np.argsort(-whole[0], kind="stable")) + 1
    pairs = list(zip(*(np.append(each, np.nan)[units].tolist() for each in whole), strict=True))
    return {
        "change": [changes.words(value) for value, _ in pairs],
        "interval": [changes.interval(*pair) for pair in pairs],
        "rank": np.append(ranks, 0)[units].tolist(),
        "count": len(ranks),
    }
