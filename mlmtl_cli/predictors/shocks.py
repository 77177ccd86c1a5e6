"""What rows' errors have in common, as a Gaussian copula.

A row's normal score is a sum of shocks: its own, and one for each key that it shares with other rows, such as
its shop. A shock is a function of its key alone, so nothing is stored and no other row matters.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, distinct_rows, find_rows, scramble
from mlmtl_cli.core.stored import Stored

WALK_STEPS = 512  # periods, after which a random walk stays where it is
LASTING, WALKING, PASSING = range(3)  # the ways in which a shock can run over the horizon


@dataclass(frozen=True, eq=False)
class Identities:
    """What tells the rows to draw for apart."""

    tasks: Ints  # (n, modes) level codes, or UNSEEN
    levels: Ints  # (n, modes) the same, with a number of its own for each unknown label
    cases: Ints  # (n,) as in a Distribution
    horizons: Ints
    groups: Ints
    positions: Ints

    def take(self, rows: slice) -> "Identities":
        return Identities(*(each[rows] for each in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Shocks(Stored):
    kind = "shocks"

    indexes: tuple[tuple[int, ...], ...]  # the modes of each key, the coarsest first; a last key is the group
    variances: Floats  # (cases, keys, 3) where nothing is known of a unit, over that of a row's own shock
    # For each index, its units and their training rows. Empty for rows over time, whose shocks are to come.
    units: tuple[Ints, ...] = ()
    rows: tuple[Floats, ...] = ()

    def loadings(self, rows: Identities) -> tuple[Ints, Floats]:
        """(n, J) the keys of each row's shocks and their weights, whose squares add up to 1."""
        variances = self.variances[rows.cases]
        variances[:, :, WALKING] *= rows.horizons.clip(1, WALK_STEPS)[:, None]
        if self.units:
            variances[:, :-1, LASTING] = self._left_unknown(rows.tasks, variances[:, :-1, LASTING])
        keys = [scramble(rows.positions)]
        weights: list[Floats] = [np.ones(len(rows.cases))]
        for number, index in enumerate([*self.indexes, None]):
            unit = np.full(len(rows.cases), number + 1) << 48
            for codes in [rows.groups] if index is None else rows.levels.T[list(index)]:
                unit = scramble(unit ^ codes)
            for way in np.flatnonzero(variances[:, number].any(axis=0)).tolist():
                for step, weight in _steps(way, rows.horizons):
                    keys.append(scramble(unit ^ scramble(3 * step + way)))
                    weights.append(weight * np.sqrt(variances[:, number, way]))
        return np.column_stack(keys), np.column_stack(weights) / np.sqrt(1 + variances.sum(axis=(1, 2)))[
            :, None
        ]

    def extended(self, tasks: Ints) -> "Shocks":
        """With the units that further training rows add."""
        units, rows = list(self.units), list(self.rows)
        for at, index in enumerate(self.indexes[: len(units)]):
            added, position = distinct_rows(tasks[find_rows(units[at], tasks[:, index]) < 0][:, index])
            units[at], rows[at] = np.vstack([units[at], added]), np.append(rows[at], np.bincount(position))
        return replace(self, units=tuple(units), rows=tuple(rows))

    def _left_unknown(self, tasks: Ints, variances: Floats) -> Floats:
        """(n, indexes) as in a mixed model, r rows leave 1 / (1 / variance + r) of an effect unknown."""
        pairs = zip(self.indexes, self.units, self.rows, strict=True)
        counts = np.column_stack(
            [np.append(rows, 0)[find_rows(units, tasks[:, index])] for index, units, rows in pairs]
        )
        unknown = variances / (1 + variances * counts)
        learned = unknown * counts
        # A new level is given the mean of the known ones, which is itself an estimate.
        of_mean = (counts == 0) * variances / [len(units) for units in self.units]
        unknown[:, 0] = np.maximum(1 - learned[:, 1:].sum(axis=1), 0) / counts[:, 0].clip(1)
        unknown[:, :-1] *= (
            1 - learned[:, -1:]
        )  # what a task has learned for itself does not rest on its levels
        unknown[:, 0] += of_mean[:, 1:].sum(axis=1)
        return unknown


def _steps(way: int, horizons: Ints) -> Iterator[tuple[Ints, Floats | float]]:
    """Numbers for the independent parts of a shock, with weights whose squares add up to 1."""
    if way != WALKING:
        yield horizons * (way == PASSING), 1.0
        return
    # Lévy's construction: the walk's end, then its middle given the ends, and so on.
    horizons = horizons.clip(1, WALK_STEPS)
    yield 0 * horizons, np.sqrt(horizons / WALK_STEPS)
    for width in 2 ** np.arange(1, WALK_STEPS.bit_length()):
        inside = horizons % width
        yield horizons - inside + width // 2, np.minimum(inside, width - inside) / np.sqrt(width * horizons)
