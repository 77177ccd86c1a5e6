"""Variances of a mixed model by Monte Carlo REML (García-Cortés et al. 1992).

At the REML estimate, each term's estimated effects are as large as they would be on data drawn from the
model. So a few such data sets, made from fixed random signs, are solved beside the real one, and each
variance moves by the ratio of the two sizes. Unlike mean-field updates, this is unbiased where terms overlap.
"""

from dataclasses import dataclass

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, sum_by
from mlmtl_cli.solvers.additive.equations import Equations

FLAT = 1e30  # the variance of the overall intercept
SMALLEST, LARGEST = 1e-9, 1e7  # for rows of weight 1
TIE = 3.0  # degrees of freedom that tie a component's variance to its family's
OFF_ZERO = 0.5  # a weak prior that keeps a variance off zero, where the likelihood alone often puts it
SETTLED = 0.25  # standard errors
PATIENCE = 8  # updates, after which that tolerance has doubled
MAX_STEP, MAX_STEP_SIZE = np.log(8.0), 4.0
# Between updates, a solve ends within TOLERANCE noise variances of its minimum, or on cutting its excess to
# REDUCTION of what it was, or after MAX_SOLVE steps.
TOLERANCE, REDUCTION, MAX_SOLVE = 0.1, 0.01, 12


@dataclass(frozen=True, eq=False)
class Grouping:
    """Which columns of the Basis share a variance within a term.

    A *component* is the constant, a feature's lines or a band of a curve. A *family* is the constant, all
    lines or one curve; its components' variances are tied.
    """

    component: Ints  # (columns,)
    family: Ints  # (columns,) 0 for the constant, 1 for the lines


class Reml:
    """System 0 of `effects` and `residuals` belongs to the real targets, and the others to simulated ones."""

    def __init__(
        self,
        equations: Equations,
        grouping: Grouping | None,
        seed: int,
        noise: float | None,
        fixed: Ints | None = None,
    ) -> None:
        """`noise` is the noise variance, if known. Without a `grouping`, only the noise is estimated.

        The variances of the `fixed` slots of the shared term stay as they are, as does that of its constant.
        """
        self.equations, self.known_noise, self.noise = equations, noise, noise or 1.0
        count, size = len(equations.rows), int(equations.starts[-1])
        draws = 0 if grouping is None else int(np.clip(2**14 // count, 3 if count < 2**15 else 1, 15))
        self.effects = equations.zeros(1 + draws)
        self.least_noise = 1e-14
        self.settled, self.updates, self.reduction = False, 0, REDUCTION
        self._fitted = np.zeros((1 + draws, count))
        self._freedom = max(count - 1, 1)
        rng = np.random.default_rng(seed)
        self._signs, self._row_signs = (
            rng.integers(2, size=(draws, each)) * 2.0 - 1 for each in (size, count)
        )
        if grouping is None:
            return
        self._fixed = np.zeros(1, dtype=int) if fixed is None else np.union1d(0, fixed)
        self._signs[:, self._fixed] = 0.0
        for term in range(1, len(equations.terms)):
            # The shared term absorbs a term's mean, so a few equal signs would look like no variance.
            signs = equations.of_term(self._signs, term)
            signs[:, 0] = -signs[:, -1] if signs.shape[1] < 16 else signs[:, 0]
            signs -= signs.mean(axis=1, keepdims=True)
            signs *= np.sqrt(
                (signs.shape[1] - 1) / np.maximum(np.square(signs).sum(axis=1, keepdims=True), 1e-9)
            )
        owner = np.repeat(np.arange(len(equations.terms)), np.diff(equations.slot_starts))
        columns, width = (
            np.concatenate([each.columns for each in equations.terms]),
            len(grouping.component) + 2,
        )
        _, self._first, self.component = np.unique(
            owner * width + grouping.component[columns], return_index=True, return_inverse=True
        )
        families, self.family = np.unique(
            (owner * width + grouping.family[columns])[self._first], return_inverse=True
        )
        self._off_zero = OFF_ZERO * (families % width < 2)  # a curve must earn its place
        self._is_own_curve = (families % width >= 2) & (families >= width)
        self._step_size, self._last = np.ones(len(families)), np.zeros(len(families))
        self.freedom = np.zeros(len(self._first))  # of each component: how many effects the rows determine

    def continue_from(self, old: "Reml") -> None:
        """Start where `old` stopped, in the columns that both have."""
        equations, before = self.equations, {term.index: at for at, term in enumerate(old.equations.terms)}
        for at, term in enumerate(equations.terms):
            if (there := before.get(term.index)) is not None:
                _, new, kept = np.intersect1d(term.columns, old.equations.terms[there].columns, True, True)
                for own, given in (self.effects, old.effects), (self._signs, old._signs):
                    equations.of_term(own, at)[..., new] = old.equations.of_term(given, there)[..., kept]
        self._row_signs, self.noise = old._row_signs, old.noise
        self._fitted = equations.scores(self.effects).astype(float)

    def noise_for(self, squared_error: float) -> float:
        return self.known_noise or max(squared_error / self._freedom, self.least_noise)

    @property
    def scores(self) -> Floats:
        return self._fitted[0]

    def step(self, y: Floats, uncertainty: float = 0.0) -> None:
        """Solve for the targets `y` and update the variances. `uncertainty` adds to the squared error."""
        equations, targets = self.equations, y[None]
        shares = equations.weights / equations.weights.sum()
        variance = float(shares @ (y - (mean := shares @ y)) ** 2)
        if not self.effects.any():  # a start that does not depend on the targets' origin and unit
            self.effects[0, 0] = mean
            self._fitted[0] = self.effects[0, 0] * equations.z[0][:, 0].astype(float)
            self.noise = self.noise_for(variance * equations.weights.sum())
        if len(self._signs):
            drawn = equations.scores(equations.prior.draw(self._signs)) + self._row_signs / np.sqrt(
                equations.weights
            )
            targets = np.vstack([targets, drawn])
        self.residuals, noises = targets - self._fitted, np.append(self.noise, np.ones(len(targets) - 1))
        excesses: list[Floats] = []  # before each step

        def done(steps: int, excess: Floats, _: Floats) -> bool:
            excesses.append(excess)
            allowed = noises * TOLERANCE + self.reduction * excesses[0]
            return steps >= MAX_SOLVE or (steps > 0 and bool((excess <= allowed).all()))

        equations.solve(self.residuals, self.effects, done)
        self._fitted = targets - self.residuals
        pulls = equations.pulls(self.effects)
        sizes = np.array([np.bincount(equations.slot, each) for each in self.effects * pulls])
        objectives = np.square(self.residuals) @ equations.weights + sizes.sum(axis=1)
        self.objective = float(objectives[0])
        self.noise, self.drawn_noise = self.noise_for(self.objective + uncertainty), 1.0
        if not len(self._signs):
            self.settled = len(excesses) <= 2 or excesses[0][0] <= TOLERANCE * self.noise * len(y) / 100
            return
        if self.known_noise is None:
            # Judging the draws by their own estimate of the noise cancels much of their randomness.
            self.drawn_noise = np.clip(objectives[1:].mean() / self._freedom, 0.5, 2)
        # What an interaction fitted is missing from the effects as it is from the residuals.
        seen, expected = sizes[0] / self.noise_for(self.objective), sizes[1:].mean(axis=0) / self.drawn_noise
        ceiling = variance / self.noise + 1e-3 / equations.weights.mean()
        self._update(
            sum_by(self.component, seen, len(self._first)),
            sum_by(self.component, expected, len(self._first)),
            float(ceiling),
        )

    def polish(self, y: Floats, tolerance: float) -> None:
        """Solve the real targets alone, to within `tolerance` noise variances for each row."""
        residuals, enough = (y - self._fitted[0])[None], tolerance * self.noise * len(y)
        self.equations.solve(
            residuals,
            self.effects[:1],
            lambda steps, excess, _: steps >= -8 * np.log10(tolerance) or excess[0] <= enough,
        )
        self._fitted[0] = y - residuals[0]

    def _update(self, seen: Floats, expected: Floats, ceiling: float) -> None:
        """`seen` and `expected` are each component's sums of squared effects over their variance.

        `ceiling` is the targets' own variance, past which the prior against zero fades.
        """
        family, old = self.family, self.equations.variances[self._first]
        members, (low, high) = (
            np.bincount(family),
            np.array([SMALLEST, LARGEST]) / self.equations.weights.mean(),
        )
        # A unit's curve that could swing wider than the targets do would go astray where it has few rows.
        high = np.where(self._is_own_curve, min(high, ceiling), high)
        common = members / np.bincount(family, 1 / old)
        size, freedom = np.bincount(family, seen), np.bincount(family, expected)
        off_zero = self._off_zero / (1 + common / (4 * ceiling))
        move = np.where(freedom > 1e-9, np.log((size + off_zero + 1e-12) / np.maximum(freedom, 1e-9)), 0.0)
        move[family[self.component[self._fixed]]] = 0.0
        # The plain update creeps where the data say little, so the step size grows while the direction holds.
        self._step_size = np.where(
            move * self._last > 0, np.minimum(self._step_size * 1.5, MAX_STEP_SIZE), 1.0
        )
        updated = np.clip(common * np.exp(np.clip(self._step_size * move, -MAX_STEP, MAX_STEP)), low, high)
        self._last, self.updates, self.freedom = move, self.updates + 1, np.minimum(seen, expected)

        before = old / common[family]
        relevance = (seen * before / np.exp(np.clip(move, -MAX_STEP, MAX_STEP))[family] + TIE) / (
            expected + TIE
        )
        relevance *= (np.bincount(family, 1 / relevance) / members)[family]
        variances = np.clip(updated[family] * relevance, low, high[family])[self.component]
        variances[self._fixed] = self.equations.variances[self._fixed]
        self.equations.variances = np.append(FLAT, variances[1:])
        moved = np.abs(move) * (updated > low) * (updated < high) * np.sqrt(freedom / 2)
        shifted = np.abs(np.log(relevance / before)) * np.sqrt(expected / 2)
        self.settled = max(moved.max(), shifted.max()) < SETTLED * self.slack

    @property
    def slack(self) -> float:
        """Widens tolerances as updates add up: terms that the data cannot tell apart would trade for ever."""
        return 1 + (self.updates / PATIENCE) ** 2
