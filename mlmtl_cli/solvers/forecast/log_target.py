"""A panel's targets in logs. A series with zeros takes the tangent of the log at each row's mean instead."""

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.solvers.forecast.panel import Panel

WINDOW = 25  # periods
OFTEN = 0.02  # of a series' rows that are zero
NEAR, MOST_MOVES = 0.1, 5  # a tangent errs by half the square of its distance
LEAST_STEP = 0.1  # of a factor, in one move


class LogTarget:
    """A tangent overstates a large effect, unless it touches where the features put the mean."""

    def __init__(self, panel: Panel) -> None:
        self.panel, self.y, self.series = panel, panel.data.y.clip(0), panel.series[panel.cell]
        self._sells = self._series_means(1.0 * (self.y > 0))
        self._is_tangent = (self._sells < 1 - OFTEN) | (self.y == 0)
        self.has_tangents, self._moves = bool(self._is_tangent.any()), 0
        self._place(np.ones(len(self.y)))

    def moves_to(self, scores: Floats) -> bool:
        """Whether the `scores` that were fitted to the values lay so far off that those have changed."""
        if not self.has_tangents or self._moves >= MOST_MOVES:
            return False
        steps = scores - np.log(self._factors)
        steps -= self._series_means(steps)
        # Large effects are rare, so their distance is judged by a high power.
        if np.mean(self._is_tangent * steps**4) < NEAR**4:
            return False
        self._moves += 1
        self._place(self._factors * np.maximum(1 + steps, LEAST_STEP))
        return True

    def _place(self, factors: Floats) -> None:
        panel, self._factors = self.panel, factors
        sold, expected = (
            panel.moving_mean(panel.cell_means(each), panel.weights, WINDOW)[panel.cell]
            for each in (self.y, factors)
        )
        size = self._series_means(self.y) / self._series_means(factors)
        size = np.where(size > 0, size, size.mean() or 1.0)
        # Among few sales, a row's own would make much of the mean that it is compared with.
        level = np.maximum(self._sells * sold / expected + (1 - self._sells) * size, size / 10)
        self.touch = np.where(self._is_tangent, level * factors, self.y)
        self.values = np.log(self.touch) + self.y / self.touch - 1

    def _series_means(self, values: Floats) -> Floats:
        """(n,) for each row."""
        return self.panel.series_means(self.panel.cell_means(values), self.panel.weights)[self.series]
