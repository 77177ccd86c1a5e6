"""Totals over groups of rows, with bounds from joint draws. Only the totals are held in memory."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlmtl_cli.core.arrays import Floats, Ints, scramble, sum_by
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model.drawing import check_count, draws, level_keys
from mlmtl_cli.model.fitted import Model, Predictions, check_level
from mlmtl_cli.tables.table import Table

DRAWS = 1000  # from which bounds and quantiles are read, unless more are asked for
PIECE_TOTALS = 1000


class Grouping:
    """Numbers the combinations of some columns over a table's chunks, and keeps the first cells of each."""

    def __init__(self, model: Model, by: Sequence[str]) -> None:
        self.model, self.by = model, by
        self.keys, self.numbers = np.empty((2, 0), dtype=np.int64)  # by rising key
        self.cells: list[pd.DataFrame] = []

    def __len__(self) -> int:
        return len(self.keys)

    def add(self, table: Table) -> Ints:
        """The group of each row. A level is one group, however its rows spell it."""
        names = table.header.find_all(self.by)
        keys: Ints = np.zeros(len(table), dtype=np.int64)
        modes = {table.header.find(name): mode for mode, name in enumerate(self.model.encoder.roles.tasks)}
        for name in names:
            if name in modes:
                keys = scramble(keys ^ level_keys(self.model, table, modes[name]))
            else:
                text, position = table.column(name).distinct
                keys = scramble(
                    keys ^ scramble(pd.util.hash_array(text.to_numpy(zero_copy_only=False)))[position]
                )
        distinct, first, position = np.unique(keys, return_index=True, return_inverse=True)
        places = self.keys.searchsorted(distinct)
        is_new = places == self.keys.searchsorted(distinct, "right")
        self.numbers = np.insert(self.numbers, places[is_new], len(self) + np.arange(is_new.sum()))
        self.keys = np.insert(self.keys, places[is_new], distinct[is_new])
        self.cells.append(table.frame[list(names)].iloc[first[is_new]])
        return self.numbers[self.keys.searchsorted(distinct)][position]

    def frame(self, columns: dict[str, Any]) -> pd.DataFrame:
        """The groups in order, beside `columns` that have a value for each."""
        frame = pd.concat([each for each in self.cells if len(each)] or self.cells[:1], ignore_index=True)
        if taken := [name for name in columns if name in frame.columns]:
            raise InputError(f"the output would overwrite the column {taken[0]!r}. Rename it.")
        order = (
            frame.sort_values(list(frame.columns), key=_sortable, kind="stable").index
            if self.by
            else frame.index
        )
        return pd.concat([frame, pd.DataFrame(columns)], axis=1).iloc[order].reset_index(drop=True)


def _sortable(cells: pd.Series) -> pd.Series:
    """Text that is all numbers goes by its values."""
    if cells.dtype.kind != "O" or isinstance(cells.dtype, pd.CategoricalDtype):
        return cells
    numbers = pd.to_numeric(cells.astype(str), errors="coerce")
    return numbers if numbers.notna().all() else cells.astype(str)


def outputs_of(model: Model, predictions: Predictions) -> Floats:
    """(rows, outputs) the expected targets, or the chance of the second class or of each of several."""
    if not model.classifies:
        return predictions.scores
    return (
        predictions.probabilities[:, 0] if model.encoder.is_multiclass else predictions.probabilities[..., 1]
    )


def by_output(model: Model, columns: Mapping[str, Floats]) -> dict[str, Floats]:
    """From columns (n, outputs). Several outputs each get their name added."""
    outputs = model.encoder.outputs
    return {
        f"{name}_{output}" if len(outputs) > 1 else name: values[:, at]
        for at, output in enumerate(outputs)
        for name, values in columns.items()
    }


class Sums:
    """Of classes, the sum is the number of rows in each."""

    def __init__(
        self,
        model: Model,
        by: Sequence[str],
        level: float | None,
        quantiles: Sequence[float] = (),
        shown: int = 0,
        seed: int = 0,
    ) -> None:
        """`shown` is the number of draws that become columns."""
        self.model, self.groups, self.shown, self.seed = model, Grouping(model, by), shown, seed
        self.shares = {f"quantile_{each!r}": each for each in quantiles}
        if level is not None:
            check_level(level)
            self.shares = {"lower": 0.5 - level / 2, "upper": 0.5 + level / 2} | self.shares
        if self.shares or shown:
            model.check_quantiles(quantiles)
        self.count, self.first = max(shown, DRAWS * bool(self.shares)), 0
        # For each group and output: the rows, the prediction, and then the draws.
        self.totals = np.zeros((0, len(model.encoder.outputs), 2 + self.count))

    def add(self, table: Table, predictions: Predictions) -> None:
        group, (_, width, columns) = self.groups.add(table), self.totals.shape
        check_count(self.count or 1, len(self.groups) * width)
        if self.model.encoder.roles.add_up:
            self._refuse_repeats(table, group)
        self.totals.resize((len(self.groups), width, columns), refcheck=False)  # in place: no second copy
        self.totals[:, :, 0] += np.bincount(group, minlength=len(self.groups))[:, None]
        self.totals[:, :, 1] += sum_by(group, outputs_of(self.model, predictions), len(self.groups))
        if self.count:
            from mlmtl_cli.core.draw_kernels import add_rows  # loads numba

            for rows, outcomes in draws(self.model, table, predictions, self.first, self.count, self.seed):
                if self.model.encoder.is_multiclass:
                    outcomes = 1.0 * (outcomes == np.arange(width)[:, None])
                add_rows(self.totals, group[rows], outcomes, 2)
        self.first += len(table)

    def _refuse_repeats(self, table: Table, group: Ints) -> None:
        """Each row is predicted as its period's total, which a list of sales would count many times."""
        encoder = self.model.encoder
        keys = scramble(group ^ scramble(np.asarray(encoder.times(table, required=True)).view(np.int64)))
        for mode, name in enumerate(encoder.roles.tasks):
            keys = (
                keys if name == encoder.roles.time else scramble(keys ^ level_keys(self.model, table, mode))
            )
        if (repeats := pd.Index(keys).duplicated()).any():
            period = encoder.roles.add_up
            raise InputError(
                f"{table.place(int(repeats.argmax()))}: an earlier row has the same series and {period}, so "
                f"the sum would count that total twice. Give one row for each series and {period}, or use "
                "--ahead."
            )

    def frame(self) -> pd.DataFrame:
        columns, drawn = {"prediction": self.totals[:, :, 1]}, self.totals[:, :, 2:]
        if self.shares:
            pieces = np.array_split(drawn, len(drawn) // PIECE_TOTALS + 1)
            found = [
                np.quantile(each, list(self.shares.values()), axis=2, method="inverted_cdf")
                for each in pieces
            ]
            columns |= zip(self.shares, np.concatenate(found, axis=1), strict=True)
        columns |= {f"draw_{number + 1}": drawn[:, :, number] for number in range(self.shown)}
        return self.groups.frame(
            {"rows": self.totals[:, 0, 0].astype(np.int64)} | by_output(self.model, columns)
        )
