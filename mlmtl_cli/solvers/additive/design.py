"""The design matrix of some terms, and its products with several systems at once."""

from collections.abc import Callable, Sequence

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.compiling import compiled
from mlmtl_cli.core.threads import Item, Result, in_parallel
from mlmtl_cli.solvers.additive.lanes import LANES, bundled, gather, scatter, unbundled
from mlmtl_cli.solvers.additive.rows import Units

TILE = 256  # rows, which stay in the cache between the two halves of a pass
# A pass is cut into two parts from this many cells, however many cores there are, so that all round alike.
SPLIT_CELLS = 2**21
_NO_WEIGHTS, _NO_VALUES = np.empty(0, np.float32), np.empty((0, 0), np.float32)
_NO_EFFECTS = np.empty((0, 0, LANES), np.float32)


class Design:
    """Each term has columns (n, k) in float32, and k effects for each of its units."""

    def __init__(self, z: Sequence[Floats], units: Sequence[Units]) -> None:
        # One array holds all but the first, which is the widest and so is not copied.
        distinct, self.count = {id(each): each for each in z[1:]}, len(z[0])
        others = np.concatenate([np.empty(0, np.float32), *(each.ravel() for each in distinct.values())])
        places = dict(zip(distinct, np.cumsum([0, *(each.size for each in distinct.values())]), strict=False))
        self.z = [z[0], *(others[places[id(each)] :][: each.size].reshape(each.shape) for each in z[1:])]
        widths = [each.shape[1] for each in z]
        self.starts = np.cumsum([0, *(len(each) * k for each, k in zip(units, widths, strict=True))])
        layout = np.column_stack([[0, *(places[id(each)] for each in z[1:])], widths, self.starts[:-1]])
        self._terms = z[0].ravel(), others, layout, np.array([each.of_row for each in units])
        is_long = self.count * (sum(widths) + 4 * len(widths)) >= SPLIT_CELLS
        self._parts = [(0, self.count // 2), (self.count // 2, self.count)] if is_long else [(0, self.count)]

    def each(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """`map`, on several cores if the rows are enough to be worth it."""
        return in_parallel(work, items) if len(self._parts) > 1 else list(map(work, items))

    def scores(self, effects: Floats) -> Floats:
        """(systems, P) → (systems, n)"""
        scores = np.empty((len(effects), self.count), np.float32)
        self._passed(bundled(effects, np.float32), scores, _NO_WEIGHTS)
        return scores

    def moments(self, values: Floats) -> Floats:
        """The transpose of `scores`."""
        return unbundled(self.bundled_moments(values, np.ones(self.count, np.float32)), len(values))

    def bundled_moments(self, values: Floats, weights: Floats) -> Floats:
        return self._passed(_NO_EFFECTS, np.ascontiguousarray(values, np.float32), weights)

    def normal(self, effects: Floats, weights: Floats) -> Floats:
        """ZᵀWZ times a bundle, in single precision."""
        return self._passed(effects.astype(np.float32), _NO_VALUES, weights)

    def _passed(self, effects: Floats, values: Floats, weights: Floats) -> Floats:
        shape = len(effects) or -(-len(values) // LANES), self.starts[-1] * bool(len(weights)), LANES

        def part(rows: tuple[int, int]) -> Floats:
            sums = np.zeros(shape, np.float32)
            _pass(*self._terms, *rows, effects, values, weights, sums)
            return sums

        sums, *others = self.each(part, self._parts)
        for each in others:
            sums += each
        return sums


@compiled
def _pass(
    first: Floats, others: Floats, layout: Ints, units: Ints, start: int, end: int,
    effects: Floats, values: Floats, weights: Floats, sums: Floats,
) -> None:  # fmt: skip
    """The rows' values come from `effects`, or else from `values`. With `weights` they go on into `sums`,
    and otherwise into `values`."""
    tile = np.empty((TILE, LANES), np.float32)
    for low in range(start, end, TILE):
        size = min(TILE, end - low)
        for bundle in range(len(sums)):
            for i in range(TILE):
                for lane in range(LANES):
                    tile[i, lane] = 0.0
            for term in range(len(layout) * (len(effects) > 0)):
                z, own, unit = others if term else first, effects[bundle], units[term, low:]
                at, k, place = layout[term, 0], layout[term, 1], layout[term, 2]
                for i in range(size * (k == 1)):  # a loop of its own lets intercepts go without inner loops
                    if unit[i] >= 0:
                        gather(z, at + low + i, 1, own, place + unit[i], tile, i)
                for i in range(size * (k > 1)):
                    if unit[i] >= 0:
                        gather(z, at + (low + i) * k, k, own, place + unit[i] * k, tile, i)
            for lane in range(min(LANES, len(values) - bundle * LANES)):
                given = values[bundle * LANES + lane, low:]
                for i in range(size):
                    if len(effects):
                        given[i] = tile[i, lane]
                    else:
                        tile[i, lane] = given[i]
            if not len(weights):
                continue
            for i in range(size):
                weight = weights[low + i]
                for lane in range(LANES):
                    tile[i, lane] *= weight
            for term in range(len(layout)):
                z, own, unit = others if term else first, sums[bundle], units[term, low:]
                at, k, place = layout[term, 0], layout[term, 1], layout[term, 2]
                for i in range(size * (k == 1)):
                    if unit[i] >= 0:
                        scatter(z, at + low + i, 1, own, place + unit[i], tile, i)
                for i in range(size * (k > 1)):
                    if unit[i] >= 0:
                        scatter(z, at + (low + i) * k, k, own, place + unit[i] * k, tile, i)
