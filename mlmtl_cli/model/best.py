"""The most promising rows of a table, or the most promising combinations of levels that were never tried."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model.drawing import mean_draws
from mlmtl_cli.model.fitted import Model
from mlmtl_cli.model.predicting import USUAL_LEVEL, Request, prediction_columns
from mlmtl_cli.model.sums import Grouping, outputs_of
from mlmtl_cli.model.untried import untried
from mlmtl_cli.tables.table import Table

PIECE_ROWS = 2**16
EXPLORED = 20  # candidates for each row of a batch
BOLDNESS = 1 / 3  # of the draws' spread; all of it pays only over very many batches (Chapelle and Li, 2011)


@dataclass(frozen=True)
class Wish:
    top: int
    per: tuple[str, ...] = ()
    lowest: bool = False
    explore: bool = False
    seed: int = 0


def best(model: Model, chunks: Iterable[Table] | None, wish: Wish) -> pd.DataFrame:
    """Among the rows of `chunks`, or else the untried combinations. Each group's best comes first."""
    if isinstance(wish.top, bool) or not isinstance(wish.top, Integral) or wish.top < 1:
        raise InputError(f"top is a whole number of at least 1, not {wish.top!r}.")
    if len(model.encoder.outputs) > 1:
        raise InputError(
            "the best row needs one target, which is a number or has two classes. Fit such a model."
        )
    if wish.explore:
        model.check_draws()
    count, sign = wish.top * (EXPLORED if wish.explore else 1), -1 if wish.lowest else 1
    groups, kept, values, group = Grouping(model, wish.per), None, np.empty(0), np.empty(0, dtype=np.intp)
    for chunk in untried(model, wish.per, count, sign) if chunks is None else chunks:
        for table in model.encoder.prepared(chunk).pieces(PIECE_ROWS):
            values = np.append(values, sign * outputs_of(model, model.predict(table))[:, 0])
            group = np.append(group, groups.add(table))
            rows = _highest(values, group, count)
            kept, values, group = (
                (table if kept is None else _joined(kept, table)).take(rows),
                values[rows],
                group[rows],
            )
    if kept is None or not len(kept):
        raise InputError(
            "there is no row to choose from: every combination has been tried. Give a table of candidates."
        )
    if wish.explore:
        rows = _explored(sign * mean_draws(model, kept, wish.top, wish.seed, BOLDNESS), group, wish.top)
        kept, values, group = kept.take(rows), values[rows], group[rows]
    place = np.argsort(groups.frame({"(group)": np.arange(len(groups))})["(group)"].to_numpy())
    kept = kept.take(np.lexsort([-values, place[group]]))
    predictions = model.predict(kept, level := USUAL_LEVEL if model.intervals else None)
    added = {
        name: np.asarray(cells)
        for name, cells in prediction_columns(model, predictions, Request(level), False)
    }
    added["task_status"], (texts, codes) = added.pop("task_status"), predictions.cautions()
    shown = list(kept.frame.columns) if chunks is not None else list(model.encoder.roles.tasks)
    return kept.frame[shown].assign(**added, caution=np.array(texts, dtype=object)[codes])


def _highest(values: Floats, group: Ints, count: int) -> Ints:
    """The rising positions of each group's `count` highest values. Of equal ones, the earlier wins."""
    order = np.lexsort([-values, group])
    return np.sort(order[np.arange(len(order)) - group[order].searchsorted(group[order]) < count])


def _joined(first: Table, second: Table) -> Table:
    place = replace(second.place, numbers=np.append(first.place.numbers, second.place.numbers))
    return replace(second, frame=pd.concat([first.frame, second.frame], ignore_index=True), place=place)


def _explored(drawn: Floats, group: Ints, count: int) -> Ints:
    """Thompson sampling: each draw of the means picks its best row that no earlier one picked."""
    is_picked = np.zeros(len(group), dtype=bool)
    for values in drawn.T[:count]:
        left = np.flatnonzero(~is_picked)
        is_picked[left[_highest(values[left], group[left], 1)]] = True
    return np.flatnonzero(is_picked)
