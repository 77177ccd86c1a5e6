"""Moves of the effects that change no score.

Only the prior resists them, so each unit's own block would precondition them badly. One kind goes from a unit
to the units nested in it. The other goes from a shared column to the intercepts of units that it describes.
"""

from collections.abc import Iterator, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.predictors.additive import Term
from mlmtl_cli.solvers.additive import kernels
from mlmtl_cli.solvers.additive.design import Design
from mlmtl_cli.solvers.additive.lanes import LANES, bundled
from mlmtl_cli.solvers.additive.rows import Rows

TRIED_ROWS = 500


class Shifts:
    """A sparse matrix S (moves, P). It is held as runs: entries of one effect, in consecutive moves."""

    def __init__(self, rows: Rows, terms: Sequence[Term], design: Design) -> None:
        self._count = 0
        runs, entries = [np.empty((3, 0), int)], [np.empty(0)]

        def add(moves: Ints, places: Ints, values: Any) -> None:
            """`values` are (places, length of each run), or one for all."""
            length = values.shape[1] if isinstance(values, np.ndarray) else 1
            run, entry = np.empty((3, places.size), int), np.empty((places.size, length))
            run[0], run[1], run[2], entry[:] = length, self._count + moves.ravel(), places.ravel(), values
            runs.append(run)
            entries.append(entry.ravel())

        def places(term: int, units: int, columns: Any) -> Ints:
            return design.starts[term] + np.arange(units)[:, None] * len(terms[term].columns) + columns

        columns = [set(term.columns.tolist()) for term in terms]
        for outer, inner in permutations(range(len(terms)), 2):
            both = sorted(columns[outer] & columns[inner])
            if not both or (parent := rows.parents(terms[inner].index, terms[outer].index)) is None:
                continue
            moves = np.arange(len(rows.units(terms[outer].index)) * len(both)).reshape(-1, len(both))
            add(moves, places(outer, len(moves), terms[outer].columns.searchsorted(both)), 1.0)
            add(moves[parent], places(inner, len(parent), terms[inner].columns.searchsorted(both)), -1.0)
            self._count += moves.size
        for inner, shared, values in _described(rows, terms, design.z[0]):
            add(np.arange(len(shared)), shared, 1.0)
            add(np.zeros(1, int), places(inner, len(values), 0), -values)
            self._count += len(shared)
        self._runs, self._entries = np.hstack(runs), np.concatenate(entries)

    def freedom(self, precision: Floats, free: Floats | None) -> Floats:
        """(moves, LANES) each move's prior variance, or 0 if it touches an effect that is not `free`."""
        held = np.zeros(len(precision)) if free is None else 1 - free
        sums = self._times(self._entries**2, bundled(np.array([precision, held])))[0]
        return ((sums[:, 1] == 0) / sums[:, 0]).repeat(LANES).reshape(-1, LANES)

    def add_solutions(self, freedom: Floats, right: Floats, solutions: Floats) -> None:
        """Sᵀ·diag(freedom)·S times a bundle."""
        pulls = self._times(self._entries, right)
        pulls *= freedom
        kernels.add_runs(*self._runs, self._entries, pulls, solutions, True)

    def _times(self, entries: Floats, bundle: Floats) -> Floats:
        pulls = np.zeros((len(bundle), self._count, LANES))
        kernels.add_runs(*self._runs, entries, pulls, bundle, False)
        return pulls


def _described(rows: Rows, terms: Sequence[Term], z: Floats) -> Iterator[tuple[int, Ints, Floats]]:
    """For each shared column that is constant within units, the coarsest such term: the term, its columns,
    and their values (units, columns)."""
    is_open, units_of = np.arange(z.shape[1]) > 0, [rows.units(term.index) for term in terms]
    tried = np.linspace(0, len(z) - 1, min(len(z), TRIED_ROWS)).astype(int)
    on_tried = z[tried]
    for term in np.argsort([len(units) for units in units_of], kind="stable"):
        units = units_of[term]
        if term and terms[term].columns[0] == 0 and len(units) and units.of_row.min() >= 0:
            example = np.empty(len(units), dtype=int)
            example[units.of_row] = np.arange(len(z))
            same = (np.abs(z[example[units.of_row[tried]]] - on_tried) < 1e-6).all(axis=0) & is_open
            if same.any():
                is_open &= ~same
                yield term, np.flatnonzero(same), z[np.ix_(example, same)]
