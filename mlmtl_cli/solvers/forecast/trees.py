"""Boosted trees over all series, which learn what follows from a series' past in units of its usual step.

Every column at a cell comes from that cell and earlier ones, so any cell can serve as an origin.
"""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.likelihoods import Squared
from mlmtl_cli.predictors.series import KNOTS, Placed, Smoother, along, cell_keys
from mlmtl_cli.predictors.series_trees import TreeInputs, TreeSmoother
from mlmtl_cli.predictors.trees import Trees
from mlmtl_cli.solvers.forecast.effects import directions_of
from mlmtl_cli.solvers.forecast.kernels import running_means
from mlmtl_cli.solvers.forecast.panel import Panel
from mlmtl_cli.solvers.forecast.smoothing import KEPT, memory
from mlmtl_cli.solvers.trees import Grower, Growth

FEWEST_PAIRS, ROUNDS = 200, 50
# Series share their shocks and pairs overlap, so the best split is often a chance one. Random ones do better.
GROWTH = Growth(15, 0.19, 63, further={"extra_trees": True, "min_data_in_leaf": 50, "lambda_l2": 30.0})
BASE = 3  # the one of the running means from which the trees start
LONGEST = 168  # periods of a cycle, up to which each place in it has its own past


class Pasts:
    """Each cell's past, from values (C,) without the features' effects, the holidays and a long season."""

    def __init__(self, panel: Panel, values: Floats, weights: Floats, inputs: TreeInputs) -> None:
        self.panel, self.values, self.weights, self.inputs = panel, values, weights, inputs
        is_later = np.diff(panel.series, prepend=-1) == 0
        changes = np.diff(values, prepend=0) * is_later
        means = self._running(values, *KEPT)
        self.base = means[:, BASE]
        self.steps = np.sqrt(
            running_means(panel.starts, changes**2, weights * is_later + 1e-9, np.array([0.98]))
        )[:, 0]
        self.unit = np.where(self.steps > 1e-9 * np.abs(self.base), self.steps, np.inf)
        self.departures = (np.delete(means, BASE, axis=1) - self.base[:, None]) / self.unit[:, None]
        self.others = np.column_stack(
            [
                self.base / self.unit,
                self._running(np.abs(changes), 0.8)[:, 0] / self.unit,
                self.steps,
                self._running(1.0 * (values == 0), 0.9),
            ]
        )
        at = np.unique(panel.period, return_inverse=True)[1]
        shared = [np.bincount(at, each.clip(-3, 3)) / np.bincount(at) for each in self.departures.T[[1, 4]]]
        self.shared = np.column_stack(shared)[at]
        self.by_phase = {
            round(each): self._by_phase(round(each)) for each in inputs.cycles if each <= LONGEST
        }

    def grow(self, pairs: int, seed: int) -> Trees | None:
        """On so many pairs of an origin and a later cell, drawn mostly from the recent ones."""
        panel, horizon, rng = self.panel, self.inputs.horizon, np.random.default_rng(seed)
        chances = np.exp2(np.maximum((panel.period - panel.end) / (12 * memory(horizon)), -60))
        later = rng.choice(len(chances), 2 * pairs, p=chances / chances.sum())
        origins = np.maximum(later - rng.integers(1, horizon + 1, len(later)), 0)
        is_usable = (origins > panel.starts[panel.series[later]] + 1) & np.isfinite(self.unit[origins])
        later, origins = np.divmod(
            np.unique((later * len(chances) + origins)[is_usable][:pairs]), len(chances)
        )
        if len(later) < FEWEST_PAIRS:
            return None
        series, periods = panel.series[later], panel.period[later]
        x = panel.data.x[panel.cell.searchsorted(later)]
        placed = Placed(series, periods, periods - panel.period[origins], {}, later >= 0, x)
        past = [self._states(origins), *(self._phase(each, origins, periods) for each in self.by_phase)]
        rows = self.inputs.rows(panel.calendar, placed, panel.tasks[series], past)
        # After a quiet spell, a usual change is a great many steps.
        usual = np.sqrt(panel.series_means(self.steps**2, self.weights))[series]
        weights = self.weights[later] * np.minimum(self.steps[origins] / usual, 1) ** 2
        y = (self.values[later] - self.base[origins]) / self.steps[origins]
        rows = replace(rows, y=y, weights=weights / weights.mean(), groups=periods - periods.min())
        signs = dict(enumerate(directions_of(panel.data)[self.inputs.flags].tolist()))
        grower = Grower(rows, Squared(), GROWTH, seed, signs=signs if any(signs.values()) else None)
        return grower.grow(ROUNDS).trees(ROUNDS)

    def member(self, trees: Trees | None, like: Smoother) -> TreeSmoother:
        """With the seasons and the link of `like`, and beyond the horizon its trend."""
        last, count = self.panel.starts[1:] - 1, len(self.panel.tasks)
        reached = along(like.paths, np.arange(count), np.full(count, self.inputs.horizon))
        paths = self.base[last, None] + (like.paths - reached[:, None]) * (self.inputs.horizon < KNOTS)
        phases = tuple(
            self._phase(each, np.repeat(last, each), np.tile(np.arange(each), count)).reshape(count, each, -1)
            for each in self.by_phase
        )
        return TreeSmoother(
            like.scale,
            paths,
            like.seasons,
            like.link,
            stops_at_zero=like.stops_at_zero,
            trees=trees,
            inputs=self.inputs,
            tasks=self.panel.tasks,
            steps=self.steps[last],
            states=self._states(last),
            phases=phases,
        )

    def _running(self, values: Floats, *kept: float) -> Floats:
        return running_means(self.panel.starts, values, self.weights, np.array(kept))

    def _states(self, cells: Ints) -> Floats:
        first = self.panel.starts[self.panel.series[cells], None]
        latest = self.values[np.maximum(cells[:, None] - np.arange(7), first)]
        robust = np.column_stack(
            [np.median(latest[:, :3], axis=1), np.median(latest, axis=1), latest.min(axis=1)]
        )
        robust = (robust - self.base[cells, None]) / self.unit[cells, None]
        return _coarse(np.hstack([robust, self.departures[cells], self.others[cells], self.shared[cells]]))

    def _by_phase(self, length: int) -> tuple[Ints, Floats]:
        """The cells' keys by series, place in the cycle and period; and in that order their values, how far
        those left the level, and the running mean of that over the earlier turns."""
        panel = self.panel
        places = panel.series * length + panel.period % length
        order = np.argsort(places, kind="stable")
        starts = np.append(np.flatnonzero(np.diff(places[order], prepend=-1)), len(order))
        left = (self.values - self._running(self.values, 1 - 1 / max(length / 2, 4))[:, 0]) / self.unit
        means = running_means(starts, left[order], self.weights[order], np.array([0.0, 0.8]))
        return cell_keys(places, panel.period)[order], np.column_stack([self.values[order], means])

    def _phase(self, length: int, origins: Ints, periods: Ints) -> Floats:
        """(n, 3) of the latest cell up to each origin that has the period's place in the cycle; else 0."""
        keys, columns = self.by_phase[length]
        places = self.panel.series[origins] * length + periods % length
        at = keys.searchsorted(cell_keys(places, self.panel.period[origins]), "right") - 1
        found = columns[at]
        found[:, 0] = (found[:, 0] - self.base[origins]) / self.unit[origins]
        is_known = (at >= 0) & (keys[at] >= cell_keys(places, self.panel.period.min()))
        return _coarse(found * is_known[:, None])


def _coarse(columns: Floats) -> Floats:
    """Rounding must not part equal values, or the target's unit would move the splits."""
    return np.where(np.abs(columns) < 1e-9, 0, columns).astype(np.float32)


def tree_inputs(panel: Panel, cycles: tuple[float, ...], horizon: int, features: Ints) -> TreeInputs:
    x = panel.data.x[:, features]
    is_flag = ((x == x.min(axis=0)) | (x == x.max(axis=0))).all(axis=0)
    return TreeInputs(features[is_flag], cycles, horizon, panel.data.shape)
