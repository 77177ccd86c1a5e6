"""Fits ever longer histories of one panel. A fit may take something over from a shorter one."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.context import Context
from mlmtl_cli.predictors.blend import Link
from mlmtl_cli.predictors.explanation import Explanation
from mlmtl_cli.predictors.forecast import Forecast
from mlmtl_cli.predictors.series import FeatureEffects, LinkName
from mlmtl_cli.solvers.forecast.cycles import cycles_of, season_of
from mlmtl_cli.solvers.forecast.effects import EffectsFit, has_features
from mlmtl_cli.solvers.forecast.members import Members
from mlmtl_cli.solvers.forecast.panel import Panel, target_shifts
from mlmtl_cli.solvers.forecast.profiles import Learned

GROWTH = 1.15  # of the history, after which a backtest fits the features' effects again
EFFECT_ROWS, EFFECT_CELLS = 300_000, 12  # enough rows for them, and the fewest cells of each series


class Forecaster:
    def __init__(self, horizon: int, context: Context) -> None:
        self.horizon, self.context = horizon, context
        self._effects: dict[str, FeatureEffects] = {}
        self._rows = 0  # of the history that gave them
        self._seasons: Learned = {}
        self._leader: EffectsFit | None = None  # under the link that suits the target

    def fit(self, history: Panel, is_final: bool = False) -> Forecast:
        """The members, with equal shares."""
        history = history.tamed()
        cycles, uses_features = cycles_of(history), has_features(history.data)
        links: list[LinkName] = ["identity", "log"] if history.is_positive else ["identity"]
        if is_final or (uses_features and len(history.cell) > GROWTH * self._rows):
            earlier, half_life = {} if is_final else self._effects, max(4 * self.horizon, 24)
            recent, season, self._rows = _latest(history), season_of(cycles), len(history.cell)
            fits = [EffectsFit(recent, link, season, half_life, earlier.get(link)) for link in links]
            self._leader = self._suited(fits)
            fits = fits if uses_features else [self._leader]
            self._effects = {each.link: each.fit(self.context.seed) for each in fits}
        effects: dict[str, FeatureEffects] = {
            link: each for link, each in self._effects.items() if uses_features and link in links
        }
        multiplies = "log" in links and (self._leader is None or self._leader.link == "log")
        forecast = Members(history, self.horizon, effects, {} if is_final else self._seasons).fit(
            cycles, multiplies
        )
        explained = self._effects[self._leader.link] if is_final and self._leader else None
        return replace(forecast, explained=explained, horizon=self.horizon)

    def _suited(self, fits: list[EffectsFit]) -> EffectsFit:
        """The user's loss fixes the link. Otherwise effects multiply only if that is clearly likelier."""
        if not self.context.open_likelihood:
            return fits[-1] if self.context.likelihood.link_name == "log" else fits[0]
        return min(fits, key=lambda each: each.deviance * len(each.rows) + 4 * (each.link == "log"))

    def explanation(self) -> Explanation:
        """Of the last fit."""
        leader, likelihood = self._leader, self.context.likelihood
        assert leader is not None
        models = leader.explaining(self._effects[leader.link], self.context.seed)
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
