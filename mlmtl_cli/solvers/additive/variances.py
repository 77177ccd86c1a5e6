"""Variances of a mixed model by Monte Carlo REML (García-Cortés et al. 1992).

At the REML estimate, each term's estimated effects are as large as they would be on data drawn from the
model. So a few such data sets, made from fixed random signs, are solved beside the real one, and each
variance moves by the ratio of the two sizes. Unlike mean-field updates, this is unbiased where terms overlap.
"""

from dataclasses import dataclass

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.solvers.additive.mixed_model import MixedModel, Variances

FLAT = 1e6  # the variance of the overall intercept
SMALLEST, LARGEST = 1e-9, 1e7
FEATURE_PRIOR = 3.0  # degrees of freedom that tie each feature's variance to its term's
LIFT = 0.5  # a weak prior that keeps a variance off zero, where the likelihood alone often puts it
SETTLED = 0.25  # standard errors
PATIENCE = 8  # updates, after which that tolerance has doubled
MAX_STEP, MAX_PACE = np.log(8.0), 4.0
# Between updates, a solve ends within TOLERANCE noise variances of its minimum, or on cutting its excess to
# REDUCTION of what it was, or after MAX_SOLVE steps. The last one ends within EXACT of them for each row.
TOLERANCE, REDUCTION, MAX_SOLVE, EXACT = 0.1, 0.01, 15, 1e-9


@dataclass(frozen=True, eq=False)
class Components:
    """A term's slopes have a common variance times a factor for each feature; its intercept has its own."""

    common: Floats  # (2·terms + 1,) the terms' slopes, their intercepts, the groups
    relevance: Floats  # (terms, slopes) with harmonic mean 1
    intercept: bool

    @classmethod
    def initial(cls, model: MixedModel, intercept: bool, size: float) -> "Components":
        """Each term explains `size` times the noise."""
        terms, slopes = len(model.sizes), model.rows.x.shape[1] - intercept
        power = np.diag(model.task_stats.total_gram)[:slopes].sum() / model.rows.count
        common = np.repeat([size / max(power, 1e-3), size, size], [terms, terms, 1])
        return cls(common, np.ones((terms, slopes)), intercept)

    @property
    def variances(self) -> Variances:
        terms = len(self.relevance)
        table = np.clip(self.common[:terms, None] * self.relevance, SMALLEST, LARGEST)
        if self.intercept:
            table = np.column_stack([table, np.append(FLAT, self.common[terms + 1 : -1])])
        return Variances(table, float(self.common[-1]))


class Reml:
    """Column 0 of `effects` belongs to the real targets, and the others to the simulated ones."""

    def __init__(
        self, model: MixedModel, components: Components, seed: int, noise: float | None, learn: bool = True
    ) -> None:
        """`noise` is the noise variance, if known. Unless it may `learn`, only the noise is estimated."""
        rows, units = model.rows, len(model.term_of_unit)
        self.model, self.components = model, components
        self.known_noise = noise
        self.noise = noise or 1.0
        self.settled, self._updates = False, 0
        d = rows.x.shape[1]
        draws = (
            int(np.clip(2**16 // ((units + len(rows.y)) * d), 3 if rows.x.size < 2**22 else 1, 15)) * learn
        )
        rng = np.random.default_rng(seed)
        self._signs = [
            rng.integers(2, size=shape) * 2.0 - 1
            for shape in ((units, draws, d), (len(rows.groups), draws), (len(rows.y), draws))
        ]
        self._signs[2] *= rows.real[:, None]
        if components.intercept:
            # The overall intercept absorbs a term's mean, so a few equal signs would look like no variance.
            for signs in np.split(self._signs[0][:, :, -1], model.starts[1:]):
                signs[0] = -signs[-1] if len(signs) < 16 else signs[0]
                signs -= signs.mean(axis=0)
                signs *= np.sqrt((len(signs) - 1) / np.maximum(np.square(signs).sum(axis=0), 1e-9))
        self.effects: Floats = np.zeros((units, 1 + draws, d))
        self._pace, self._last = np.ones(len(components.common)), np.zeros(len(components.common))
        self._freedom = max(rows.count - components.intercept, 1)

    def noise_for(self, squared_error: float) -> float:
        return self.known_noise or max(squared_error / self._freedom, 1e-12)

    def posterior_mean(self, y: Floats) -> Floats:
        """(units, 1, d) under the current variances, solved closely."""
        enough = EXACT * self.noise * self.model.rows.count
        return self.model.solve(
            y[:, None],
            self.components.variances,
            self.effects[:, :1],
            lambda steps, excess: steps >= 300 or excess[0] <= enough,
        )

    def step(self, y: Floats, uncertainty: float = 0.0) -> None:
        """Solve for the targets `y` and update the variances. `uncertainty` adds to the squared error."""
        model, rows, variances = self.model, self.model.rows, self.components.variances
        unit_signs, group_signs, row_signs = self._signs
        drawn = model.scores(unit_signs * np.sqrt(variances.terms)[model.term_of_unit, None, :]) + row_signs
        drawn += rows.group_of_row @ (group_signs * np.sqrt(variances.group))
        targets = np.column_stack([y, drawn])
        first: list[Floats] = []

        def done(steps: int, excess: Floats) -> bool:
            first.append(excess)
            allowed = np.append(self.noise, np.ones(len(excess) - 1)) * TOLERANCE
            return steps >= MAX_SOLVE or (
                steps > 0 and bool((excess <= allowed + REDUCTION * first[0]).all())
            )

        self.effects = model.solve(targets, variances, self.effects, done)
        residuals = targets - model.scores(self.effects)
        groups = np.square(model.group_effects(residuals, variances.group)).sum(axis=0) / variances.group
        self.residuals = model.without_groups(residuals, variances.group)
        sizes = np.add.reduceat(np.square(self.effects), model.starts) / variances.terms[:, None, :]
        objectives = np.square(self.residuals).sum(axis=0) + sizes.sum(axis=(0, 2)) + groups

        self.objective = float(objectives[0])
        self.noise, drawn_noise = self.noise_for(self.objective + uncertainty), 1.0
        if not drawn.size:
            self.settled = True
            return
        if self.known_noise is None:
            # Judging the draws by their own estimate of the noise cancels much of their randomness.
            drawn_noise = np.clip(
                (objectives[1:].mean() + rows.count - rows.real.sum()) / self._freedom, 0.5, 2
            )
        # What an interaction fitted is missing from the effects as it is from the residuals.
        left = self.noise_for(self.objective)
        seen, expected = sizes[:, 0] / left, sizes[:, 1:].mean(axis=1) / drawn_noise
        self._update(seen, expected, groups[0] / left, groups[1:].mean() / drawn_noise)

    def _update(self, seen: Floats, expected: Floats, group_seen: float, group_expected: float) -> None:
        """`seen` and `expected` (terms, d) are sums of squared effects over their variance."""
        old = self.components
        slopes = old.relevance.shape[1]

        def by_component(table: Floats, group: float) -> Floats:
            return np.concatenate([table[:, :slopes].sum(axis=1), table[:, slopes:].sum(axis=1), [group]])

        size, freedom = by_component(seen, group_seen), by_component(expected, group_expected)
        active = freedom > 1e-9
        active[len(seen)] = False
        lift = LIFT / (1 + old.common / self._ceiling)
        move = np.where(active, np.log((size + lift) / np.maximum(freedom, 1e-9)), 0.0)
        # The plain update creeps where the data say little, so the pace grows while the direction holds.
        self._pace = np.where(move * self._last > 0, np.minimum(self._pace * 1.5, MAX_PACE), 1.0)
        common = np.clip(
            old.common * np.exp(np.clip(self._pace * move, -MAX_STEP, MAX_STEP)), SMALLEST, LARGEST
        )
        self._last, self._updates = move, self._updates + 1

        relevance = (seen[:, :slopes] * old.relevance + FEATURE_PRIOR) / (
            expected[:, :slopes] + FEATURE_PRIOR
        )
        relevance *= (1 / relevance).sum(axis=1, keepdims=True) / max(slopes, 1)
        self.components = Components(common, relevance, old.intercept)
        moved = np.abs(move) * (common != old.common) * np.sqrt(freedom / 2)
        shifted = np.abs(np.log(relevance / old.relevance)) * np.sqrt(expected[:, :slopes] / 2)
        self.settled = max(moved.max(), shifted.max(initial=0.0)) < SETTLED * self.slack

    @property
    def slack(self) -> float:
        """Widens tolerances as updates add up: terms that the data cannot tell apart would trade for ever."""
        return 1 + (self._updates / PATIENCE) ** 2

    @property
    def _ceiling(self) -> float:
        """The targets' own variance, past which the lift fades."""
        rows = self.model.rows
        return max(float(rows.y @ rows.y) / rows.count / self.noise, 1e-3)
