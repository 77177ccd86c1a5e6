"""Fits ever longer histories of one panel. A fit may take something over from a shorter one."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.context import Context
from mlmtl_cli.predictors.blend import Link
from mlmtl_cli.predictors.explanation import Explanation
from mlmtl_cli.predictors.forecast import Forecast, SeriesHistory
from mlmtl_cli.predictors.series import Closures, FeatureEffects, LinkName
from mlmtl_cli.predictors.series_trees import TreeSmoother
from mlmtl_cli.solvers.forecast.closures import find_closures, open_cells
from mlmtl_cli.solvers.forecast.cycles import cycles_of, season_of
from mlmtl_cli.solvers.forecast.effects import EffectsFit, has_features
from mlmtl_cli.solvers.forecast.members import TREES, Members, Shared
from mlmtl_cli.solvers.forecast.panel import Panel, target_shifts
from mlmtl_cli.solvers.forecast.profiles import Learned

GROWTH = 1.15  # of the history, after which a backtest fits the features' effects and the trees again
EFFECT_ROWS, EFFECT_CELLS = 300_000, 12  # enough rows for the effects, and the fewest cells of each series
TREE_CELLS = 3000  # a smaller panel has too little to teach trees
TESTED_PAIRS, FINAL_PAIRS = 8000, (16_000, 30_000)  # that they are grown from; finally, half the cells
ADDING_MARGIN = 0.5  # of deviance for each row, by which effects that add must win among unlike series


class Forecaster:
    def __init__(self, panel: Panel, horizon: int, context: Context) -> None:
        self.horizon, self.context, self._has_trees = horizon, context, len(panel.series) >= TREE_CELLS
        self._effects: FeatureEffects | None = None
        self._trees: TreeSmoother | None = None
        self._rows = 0  # of the history that gave them
        self._seasons: Learned = {}
        self._leader: EffectsFit | None = None  # under the link that suits the target
        self.shared: Shared  # of the last fit

    def fit(self, history: Panel, is_final: bool = False) -> Forecast:
        """The members, with equal shares."""
        closures = find_closures(history)
        history, live = prepared(history, closures)
        cycles, uses_features = cycles_of(live), has_features(live.data)
        if is_final or len(live.cell) > GROWTH * self._rows:
            self._rows, self._trees = len(live.cell), None
            if is_final or uses_features:
                self._fit_effects(live, season_of(cycles))
        multiplies = self._leader is None or self._leader.link == "log" or live.has_unlike_sizes
        self.shared = Shared(
            self.horizon,
            season_of(cycles),
            tuple(each for each in cycles if each < live.length),
            self._effects if uses_features else None,
            closures,
            multiplies and live.is_positive,
            self.context.holidays,
            self._has_trees * (int(np.clip(len(live.cell) // 2, *FINAL_PAIRS)) if is_final else TESTED_PAIRS),
            self._trees,
            self._seasons,
        )
        forecast = Members(live, self.shared).fit(self.context.seed)
        self._trees = trees if isinstance(trees := forecast.members.get(TREES), TreeSmoother) else None
        return replace(with_history(forecast, history), explained=self._effects if is_final else None)

    def _fit_effects(self, history: Panel, season: int) -> None:
        links: list[LinkName] = ["identity", "log"] if history.is_positive else ["identity"]
        recent, known = _latest(history), {self._effects.link: self._effects} if self._effects else {}
        fits = [EffectsFit(recent, link, season, self.horizon, known.get(link)) for link in links]
        self._leader = self._suited(fits)
        self._effects = self._leader.fit(self.context.seed)

    def _suited(self, fits: list[EffectsFit]) -> EffectsFit:
        """The user's loss fixes the link. Otherwise the likelier one is taken, but series of unlike sizes
        can hardly share effects that add."""
        if not self.context.open_likelihood:
            return fits[-1] if self.context.likelihood.link_name == "log" else fits[0]
        handicap = -ADDING_MARGIN if fits[0].panel.has_unlike_sizes else 4 / len(fits[0].rows)
        return min(fits, key=lambda each: each.deviance + handicap * (each.link == "log"))

    def explanation(self) -> Explanation:
        """Of the last fit."""
        leader, likelihood = self._leader, self.context.likelihood
        assert leader is not None and self._effects is not None
        models, loss = leader.explaining(self._effects, self.context.seed), likelihood.name
        if leader.link == "log" and likelihood.link_name != "log":
            values = leader.panel.rows.actual
            loss = "poisson" if not (values % 1).any() else "gamma" if values.min() > 0 else "tweedie"
        shifts = target_shifts(leader.rows)
        return Explanation(models, Link(loss, len(leader.rows.shape) - 1, -shifts, np.ones(len(shifts))))


def prepared(panel: Panel, closures: Closures | None) -> tuple[Panel, Panel]:
    """The open cells with their doubtful targets moved, and those of them that came after a launch."""
    history = open_cells(panel, closures).tamed()
    return history, history if history.is_launched.all() else history.take(history.is_launched)


def with_history(forecast: Forecast, history: Panel) -> Forecast:
    """With the cells before the launches, at a level of 0."""
    levels = np.zeros(len(history.series))
    levels[history.is_launched] = forecast.history.levels
    values = history.cell_means(history.data.y)
    return replace(
        forecast, history=SeriesHistory(history.tasks, history.starts, history.period, values, levels)
    )


def _latest(panel: Panel) -> Panel:
    """Of a very large panel, each series' latest cells."""
    share = EFFECT_ROWS / len(panel.cell)
    return (
        panel
        if share >= 1
        else panel.take(panel.latest(np.maximum(share * np.diff(panel.starts), EFFECT_CELLS)))
    )
