"""Fit a sum of terms under any likelihood, as a series of weighted least squares."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.core.keys import sample_rows
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.predictors.additive import Additive, Term
from mlmtl_cli.solvers.additive import structure, uncertainty
from mlmtl_cli.solvers.additive.basis import choose_basis
from mlmtl_cli.solvers.additive.equations import Equations
from mlmtl_cli.solvers.additive.low_rank import LowRankPart, choose_columns, largest_ranks, shows_low_rank
from mlmtl_cli.solvers.additive.rows import Filter, Rows, Units
from mlmtl_cli.solvers.additive.variances import REDUCTION, Grouping, Reml
from mlmtl_cli.solvers.additive.working import first_scores, least_noise, working_rows

MAX_ROUNDS, REFIT_ROUNDS = 60, 8
SEARCH_ROUNDS = 3  # before the residuals are asked for further terms
SEARCHES = 4
LEARNING_ROWS = 50_000  # enough for a likelihood's parameters
STILL = 1e-3  # a fit has settled once a round moves the scores by this share of the noise variance
UNCAPPED_ROUNDS = 5  # in which a robust fit may travel far, to reach levels that are truly far out
MARGIN = 0.5  # how far a log or logit score may pass those of the training rows
ROUGH, EXACT = 1e-4, 1e-10  # of the noise variance, for each row


class Fitting:
    """One table's fit, which its caller takes a step at a time: terms, further terms, the interaction."""

    def __init__(self, rows: Rows, likelihood: Likelihood, seed: int = 0) -> None:
        self.rows, self.likelihood, self.seed = rows, likelihood, seed
        self.scores = first_scores(rows.data, likelihood)
        self.rounds, self.converged = 0, True
        self.low_rank: LowRankPart | None = None
        self.spread: Floats = np.empty(0)
        self.grouping: Grouping | None = None
        self.integrates = False  # the likelihood is averaged over what is unknown of each row's levels
        self.known_noise = 1.0 if likelihood.classifies and (np.abs(rows.data.y) == 1).all() else None
        self.reml: Reml

    @classmethod
    def started(
        cls, rows: Rows, likelihood: Likelihood, seed: int = 0, all_slopes: bool = False
    ) -> "Fitting":
        """With the first terms. Slopes wait for evidence, unless `all_slopes` are asked for."""
        fitting = cls(rows, likelihood, seed)
        columns = rows.columns(np.arange(rows.basis.curve_starts[-1]))
        fitting.spread = np.einsum("nq,nq->q", columns, columns).astype(float) / len(rows)
        fitting.grouping = structure.grouping_of(rows)
        targets, weights = working_rows(rows.data, fitting.scores, likelihood)
        shared, *others = structure.first_terms(
            rows, fitting.grouping, fitting.spread * weights.mean(), all_slopes
        )
        fitting.use([structure.started_from_data(shared, rows, fitting.grouping, targets, weights), *others])
        return fitting

    def use(self, terms: Sequence[Term], fixed: Ints | None = None) -> None:
        """The variances of the `fixed` places in the shared term are not learned."""
        self.reml = Reml(Equations(self.rows, terms), self.grouping, self.seed, self.known_noise, fixed)
        self.reml.least_noise += least_noise(self.rows.data, self.likelihood)

    def run(self, max_rounds: int, held: int = 0) -> None:
        """Reweight, solve and update the variances, until nothing moves. The interaction stays as it is for
        the first `held` rounds."""
        reml, data, part = self.reml, self.rows.data, self.low_rank
        self.converged = False
        for turn in range(1, max_rounds + 1):
            self.rounds += 1
            uncapped = self.likelihood.robust and self.rounds <= UNCAPPED_ROUNDS
            targets, weights = working_rows(data, self.scores, self.likelihood, uncapped, self._unknown())
            reml.equations.weights = weights
            if uncapped:  # these rounds do not count towards the widening of tolerances
                reml.updates = 0
            self._left = targets - (offset := part.scores() if part else 0.0)
            reml.step(self._left, part.uncertainty if part else 0.0)
            before, self.scores = self.scores, reml.scores + offset
            if not np.isfinite(self.scores).all():
                raise FitError("the effects are not finite. Check the data for extreme values.")
            interacts = part is not None and part.interaction.alive
            moved = weights @ (self.scores - before) ** 2 / len(data)
            still = moved <= STILL * reml.noise * reml.slack or (self.likelihood.quadratic and not interacts)
            if (
                reml.settled
                and still
                and not uncapped
                and turn > held + interacts * (2 if self.grouping else 1)
            ):
                self.converged = True
                return
            if part is not None and interacts and held < turn < max_rounds:
                part.update(reml)

    def _unknown(self) -> Floats | None:
        """(n,) the standard deviation of each score, through its units' intercepts."""
        equations, variances = self.reml.equations, np.zeros(len(self.rows))
        if not self.integrates or not self.reml.effects.any():
            return None
        for number, (term, units) in enumerate(zip(equations.terms, equations.units, strict=True)):
            if number and term.columns[0] == 0:
                variances += np.append(equations.block_variances(number)[:, 0], 0.0)[units.of_row]
        return np.sqrt(self.reml.noise * variances)

    def search_terms(self, max_rounds: int) -> None:
        """Add the terms that the residuals support, the clearest first, and drop any that fade."""
        assert self.grouping is not None
        for search in range(SEARCHES):
            self.run(min(SEARCH_ROUNDS if search or self.rounds < SEARCH_ROUNDS else 1, max_rounds))
            old, kept = self.reml, structure.without_dead(self.reml, self.grouping)
            self.use(terms := structure.with_supported(kept, old, self.grouping))
            self.reml.continue_from(old)
            if sum(len(term.columns) for term in terms) == sum(len(term.columns) for term in kept):
                break
        self.reml.updates = SEARCH_ROUNDS * 2
        self.run(max_rounds)

    def adopt_terms(self, other: "Fitting", max_rounds: int) -> None:
        """Those of a fit of the same rows under another likelihood."""
        unit = other.reml.equations.weights.mean() / self.reml.equations.weights.mean()
        self.use([replace(term, variances=unit * term.variances) for term in other._terms()])
        self.reml.updates = SEARCH_ROUNDS * 2
        self.run(max_rounds)
        self.converged = other.converged

    def cap_targets(self, most: float) -> None:
        """Lower each target to `most` times its fitted mean."""
        data = self.rows.data
        self.rows.data = replace(data, y=np.minimum(data.y, most * self.likelihood.mean(self.scores)))

    def branch(self) -> "Fitting":
        """A copy that can go on without changing this one."""
        other = copy.copy(self)
        other.use(self._terms())
        other.reml.continue_from(self.reml)
        return other

    def shows_interaction(self) -> bool:
        return shows_low_rank(self.reml, self.seed)

    def add_interaction(self, max_rounds: int) -> bool:
        """Whether any of it was kept."""
        columns = choose_columns(self.reml.equations)
        if not (ranks := largest_ranks(self.rows.data, len(columns))):
            return False
        self.run(1)
        self.low_rank = LowRankPart(self.reml.equations, columns)
        self.low_rank.start_from_terms(self.reml, ranks)
        self.reml.updates = 0
        # Until the terms give up what the interaction took, their variances would hide its weak components.
        self.run(max_rounds, held=1)
        return self.low_rank.interaction.alive

    def drop_dead_terms(self, max_rounds: int) -> None:
        """Those that only stood in for the interaction."""
        assert self.grouping is not None and self.low_rank is not None
        old, interaction = self.reml, self.low_rank.interaction
        self.use(structure.without_dead(old, self.grouping))
        self.reml.continue_from(old)
        self.reml.updates, self.low_rank = (
            old.updates,
            LowRankPart(self.reml.equations, self.low_rank.columns),
        )
        self.low_rank.interaction = interaction
        self.run(max_rounds)

    def _terms(self) -> list[Term]:
        equations = self.reml.equations
        return [
            Term(term.index, term.columns, equations.variances[equations.slots(at)])
            for at, term in enumerate(equations.terms)
        ]

    def model(self, tolerance: float = EXACT, with_errors: bool = False) -> Additive:
        reml, equations, data = self.reml, self.reml.equations, self.rows.data
        reml.polish(self._left, tolerance)
        terms, middle = [], float(np.median(self.scores))
        for number, (term, units) in enumerate(zip(self._terms(), equations.units, strict=True)):
            effects, other = equations.of_term(reml.effects[0], number), np.zeros(len(term.columns))
            if number and term.columns[0] == 0 and len(effects):
                own = effects[:, 0] + self._interaction_by(term, units)
                other[0] = self.likelihood.typical_score(own, middle)
            counts = np.bincount(units.of_row + 1)[1:]
            terms.append(replace(term, units=units.codes, effects=np.vstack([effects, other]), rows=counts))
        model = Additive(self.rows.basis, data.shape, tuple(terms), reml.noise, self.spread)
        if self.low_rank:
            model = replace(model, interaction=self.low_rank.result(data.shape))
        if not self.likelihood.quadratic:
            model = replace(
                model, limits=(float(self.scores.min() - MARGIN), float(self.scores.max() + MARGIN))
            )
        if with_errors:
            residuals = None if self.known_noise else self._left - reml.scores
            model = uncertainty.with_errors(model, equations, residuals, self.likelihood, self.seed)
        return model if data.groups is None else _without_groups(model, self.rows.group_key)

    def _interaction_by(self, term: Term, units: Units) -> Floats | float:
        """How far the interaction moves each level of a mode, which a new level's mean must allow for too."""
        if not self.low_rank or len(term.index) > 1 or term.index[0] >= self.rows.modes:
            return 0.0
        means = np.bincount(units.of_row, self.low_rank.scores()) / np.bincount(units.of_row)
        return means - means.mean()


def _without_groups(model: Additive, key: int) -> Additive:
    """Rows to predict are of new groups, so only the groups' variance is kept."""
    terms = (term.without_units() if term.index == (key,) else term for term in model.terms)
    return replace(model, terms=tuple(terms), group_key=key)


def prepared_rows(data: Dataset, curved: bool) -> Rows:
    return Rows.ordered(data, choose_basis(data, curved))


def with_learned_parameters(likelihood: Likelihood, data: Dataset, seed: int) -> Likelihood:
    """Those that suit an additive model of the rows. Every method then takes them as given."""
    rows = prepared_rows(data.take(sample_rows(data, LEARNING_ROWS, seed)), curved=True)
    fitting, data = Fitting.started(rows, likelihood, seed), rows.data
    for step in fitting.run, fitting.search_terms, fitting.run:
        step(REFIT_ROUNDS)
        used = min(fitting.reml.freedom.sum() / len(data), 1.0)
        fitting.likelihood = likelihood.refitted(
            data.y, fitting.scores, data.row_weights, data.exposure, used
        )
    return fitting.likelihood


def refit_additive(
    model: Additive, data: Dataset, likelihood: Likelihood, within: Filter | None = None
) -> Additive:
    """The terms and variances of `model`, fitted to other rows. Its effects are not used; its interaction is
    only a start, which every sweep replaces."""
    return refit_rows(model, Rows(data, model.basis, within), likelihood)


def refit_rows(model: Additive, rows: Rows, likelihood: Likelihood, noise: float | None = None) -> Additive:
    fitting, grouped = Fitting(rows, likelihood), rows.data.groups is not None
    fitting.spread, fitting.known_noise = model.spread, noise or fitting.known_noise
    fitting.use([term for term in model.terms if grouped or term.index != (model.group_key,)])
    fitting.reml.reduction = REDUCTION if likelihood.quadratic else 10 * REDUCTION  # the weights will change
    if model.interaction:
        fitting.low_rank = LowRankPart(fitting.reml.equations, model.interaction.columns)
        fitting.low_rank.start_at(model.interaction.whole(model.basis), model.noise)
    fitting.run(REFIT_ROUNDS)
    return replace(fitting.model(ROUGH), group_key=model.group_key, directions=model.directions)
