"""Fits ever longer histories of one panel. A fit may take something over from a shorter one."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.context import Context
from mlmtl_cli.predictors.blend import Link
from mlmtl_cli.predictors.explanation import Explanation
from mlmtl_cli.predictors.forecast import Forecast, SeriesHistory
from mlmtl_cli.predictors.series import FeatureEffects, LinkName
from mlmtl_cli.solvers.forecast.closures import find_closures, open_cells
from mlmtl_cli.solvers.forecast.cycles import cycles_of, season_of
from mlmtl_cli.solvers.forecast.effects import EffectsFit, has_features
from mlmtl_cli.solvers.forecast.members import Members
from mlmtl_cli.solvers.forecast.panel import Panel, target_shifts
from mlmtl_cli.solvers.forecast.profiles import Learned

GROWTH = 1.15  # of the history, after which a backtest fits the features' effects again
EFFECT_ROWS, EFFECT_CELLS = 300_000, 12  # enough rows for them, and the fewest cells of each series
ADDING_MARGIN = 0.5  # of deviance for each row, by which they must then fit better


class Forecaster:
    def __init__(self, horizon: int, context: Context) -> None:
        self.horizon, self.context = horizon, context
        self._effects: FeatureEffects | None = None
        self._rows = 0  # of the history that gave them
        self._seasons: Learned = {}
        self._leader: EffectsFit | None = None  # under the link that suits the target

    def fit(self, history: Panel, is_final: bool = False) -> Forecast:
        """The members, with equal shares."""
        closures = find_closures(history)
        history = open_cells(history, closures).tamed()
        live = history.take(has_begun := history.is_launched)
        cycles, uses_features = cycles_of(live), has_features(live.data)
        if is_final or (uses_features and len(live.cell) > GROWTH * self._rows):
            self._fit_effects(live, season_of(cycles), None if is_final else self._effects)
        effects = self._effects if uses_features else None
        multiplies = live.is_positive and (self._leader is None or self._leader.link == "log")
        members = Members(
            live, self.horizon, effects, {} if is_final else self._seasons, self.context.holidays
        )
        forecast = members.fit(cycles, multiplies)
        values, levels = history.cell_means(history.data.y), np.zeros(len(has_begun))
        values[has_begun], levels[has_begun] = forecast.history.values, forecast.history.levels
        return replace(
            forecast,
            history=SeriesHistory(history.tasks, history.starts, history.period, values, levels),
            explained=self._effects if is_final else None,
            horizon=self.horizon,
            closures=closures,
        )

    def _fit_effects(self, history: Panel, season: int, earlier: FeatureEffects | None) -> None:
        links: list[LinkName] = ["identity", "log"] if history.is_positive else ["identity"]
        recent, half_life, self._rows = _latest(history), max(4 * self.horizon, 24), len(history.cell)
        self._leader = self._suited(
            [
                EffectsFit(
                    recent, link, season, half_life, earlier if earlier and earlier.link == link else None
                )
                for link in links
            ]
        )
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
        models = leader.explaining(self._effects, self.context.seed)
        loss = "gamma" if leader.link == "log" and likelihood.link_name != "log" else likelihood.name
        shifts = target_shifts(leader.rows)
        return Explanation(models, Link(loss, len(leader.rows.shape) - 1, -shifts, np.ones(len(shifts))))


def _latest(panel: Panel) -> Panel:
    """Of a very large panel, each series' latest cells."""
    share, counts = EFFECT_ROWS / len(panel.cell), np.diff(panel.starts)
    from_end = panel.starts[1:][panel.series] - np.arange(len(panel.series))
    return (
        panel
        if share >= 1
        else panel.take(from_end <= np.maximum(share * counts, EFFECT_CELLS)[panel.series])
    )
