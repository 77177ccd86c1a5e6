"""Each row's distribution: a quantile function through nodes, tilted until its mean is the prediction.

An outcome is the nodes' value at a standard normal score plus the row's tilt, kept within the limits and
rounded if it is a count. Tilting only moves chances between outcomes, so every outcome stays possible.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from mlmtl_cli.core.arrays import Floats, Mask
from mlmtl_cli.core.threads import in_pieces

SCORES = np.linspace(-4, 4, 51)  # of the nodes; the function is straight between them, and flat beyond
TILTS = 8 * np.linspace(-1, 1, 81) * np.abs(np.linspace(-1, 1, 81))
COUNT_SPREAD = 0.15  # the least for whole numbers, so that both neighbours of a prediction can be reached
PIECE_ROWS = 2**10  # few enough for the processor's cache


@dataclass(frozen=True, eq=False)
class Marginals:
    """In the user's units. A row's nodes are its mean plus a weighted sum of shapes."""

    means: Floats  # (n,)
    low: Floats
    high: Floats
    whole: Mask
    shapes: Floats  # (cases, B, SCORES)
    places: Floats  # (n,) among the B shapes of a case
    scales: Floats  # (n, cases)
    further: Floats  # (n,) the standard deviation of a normal error that moves with the others

    def pieces(self, rows: int = PIECE_ROWS) -> Iterator[tuple[slice, Floats, Floats]]:
        """Some rows, with their nodes (rows, SCORES) and their tilts."""
        for start in range(0, len(self.means), rows):
            piece = slice(start, start + rows)
            nodes = self._nodes(piece)
            yield piece, nodes, self._tilts(piece, nodes)

    def quantiles(self, scores: Floats) -> Floats:
        """(n, Q) for the normal scores (Q,) of some shares."""
        found = np.empty((len(self.means), len(scores)))
        for piece, nodes, tilts in self.pieces():
            place = ((scores + tilts[:, None] - SCORES[0]) / (SCORES[1] - SCORES[0])).clip(0, len(SCORES) - 1)
            left = np.minimum(place.astype(np.intp), len(SCORES) - 2)
            below, above = (np.take_along_axis(nodes, left + step, axis=1) for step in (0, 1))
            values = (below + (place - left) * (above - below)).clip(
                self.low[piece, None], self.high[piece, None]
            )
            found[piece] = np.where(self.whole[piece, None], values.round(), values) + 0.0
        return found

    def score_ranges(self, values: Floats) -> Floats:
        """(2, n) the least and the greatest normal score that give each row's value."""
        half = 0.5 * self.whole
        ends = (
            np.where(values <= self.low, -np.inf, values - half),
            np.where(values >= self.high, np.inf, values + half),
        )

        def ranges(piece: slice) -> Floats:
            nodes, end = self._nodes(piece), np.array([each[piece] for each in ends])
            left = (np.count_nonzero(nodes < end[..., None], axis=2) - 1).clip(0, len(SCORES) - 2)
            below, above = (nodes[np.arange(len(nodes)), left + step] for step in (0, 1))
            share = ((end - below) / np.maximum(above - below, 1e-100)).clip(0, 1)
            return SCORES[left] + share * (SCORES[1] - SCORES[0]) - self._tilts(piece, nodes)

        found = np.hstack(in_pieces(ranges, len(values), PIECE_ROWS))
        return np.where(np.isinf(ends), ends, found)

    def _nodes(self, piece: slice) -> Floats:
        places, scales = self.places[piece].round(5), _coarse(self.scales[piece])
        left, errors = places.astype(np.intp), np.zeros((len(places), len(SCORES)))
        for case in np.flatnonzero(scales.any(axis=0)):
            below, above = (self.shapes[case].take(left + step, axis=0, mode="clip") for step in (0, 1))
            errors += scales[:, case, None] * (below + (places - left)[:, None] * (above - below))
        missing = self.whole[piece] * np.maximum(COUNT_SPREAD - np.ptp(errors, axis=1) / np.ptp(SCORES), 0)
        return (
            errors
            + np.outer(_coarse(self.further[piece]) + missing, SCORES)
            + _coarse(self.means[piece, None])
        )

    def _tilts(self, piece: slice, nodes: Floats) -> Floats:
        means, whole = self.means[piece, None], self.whole[piece, None]
        origin = np.where(whole, means.round(), means)  # measuring from here keeps the digits
        nodes = nodes - origin
        nodes += 1e-6 * SCORES * (nodes[:, -1:] - nodes[:, :1]) + 1e-100 * SCORES
        kept = nodes.clip(self.low[piece, None] - origin, self.high[piece, None] - origin)
        rounding = whole * (kept - kept.round())
        # The integral of an outcome over its node's value gives its mean between two nodes.
        between = np.diff(kept * (nodes - kept / 2) - rounding**2 / 2) / np.diff(nodes)
        ends = (kept - rounding)[:, [0, -1]]
        excess = np.hstack([ends[:, :1], between, ends[:, 1:]]) @ _chances() - (means - origin)
        right = np.count_nonzero(excess < 0, axis=1).clip(1, len(TILTS) - 1)
        below, above = (excess[np.arange(len(right)), right + step] for step in (-1, 0))
        share = (-below / np.maximum(above - below, 1e-100)).clip(0, 1)
        return (TILTS[right - 1] + share * np.diff(TILTS)[right - 1]).round(5)


def _coarse(values: Floats) -> Floats:
    """Without the last bits, which depend on the other rows in a product of matrices. No draw may."""
    fraction, exponent = np.frexp(values)
    return np.ldexp((fraction * 2**38).round(), exponent - 38)


@cache
def _chances() -> Floats:
    """(SCORES + 1, TILTS) of a score below the nodes, between each two, and above them."""
    below = np.vectorize(math.erfc)((TILTS - SCORES[:, None]) / math.sqrt(2)) / 2
    return np.diff(below, axis=0, prepend=0.0, append=1.0)
