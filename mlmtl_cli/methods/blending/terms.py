"""The additive candidates: the terms under the likelihood that does best, and the interaction."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mlmtl_cli.core import progress
from mlmtl_cli.core.arrays import Floats, find_rows
from mlmtl_cli.core.caching import cached_property
from mlmtl_cli.core.dataset import Dataset, Status, observed_share, task_status
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.core.threads import in_parallel, side_by_side
from mlmtl_cli.methods.blending.candidates import USEFUL, Candidate, Candidates, Members, linked_rows
from mlmtl_cli.methods.blending.directions import add_directions, directed, given_directions
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.predictors.blend import Link, Member
from mlmtl_cli.predictors.explanation import Explanation
from mlmtl_cli.solvers.additive.basis import bent
from mlmtl_cli.solvers.additive.explaining import explaining_models
from mlmtl_cli.solvers.additive.fit import ROUGH, SEARCH_ROUNDS, Fitting
from mlmtl_cli.solvers.additive.long_tables import refit_at_any_length
from mlmtl_cli.solvers.additive.rows import Rows
from mlmtl_cli.validation.stacking import lead

FIRST_ROUNDS = 5  # after which likelihoods are compared
CLOSE = 1.1  # a likelihood with up to this multiple of the least error stays in the race
AHEAD = 1.5  # standard errors, by which a model must lead to replace one that is easier to explain
FEWEST_FOR_INTERACTION = 50  # rows
NONE_SHOWN = "(the residuals showed none)"
RELEARNED_ROWS, RELEARNED_TASKS = 150, 50  # with fewer, variances are learned anew when some are hidden


class Terms:
    """One additive model as its fitting stands. On other rows, its terms and variances are kept."""

    def __init__(
        self, candidates: Candidates, fitting: Fitting, link: Link | None, searched: bool = True
    ) -> None:
        self.candidates, self.fitting, self.link, self.searched = candidates, fitting, link, searched
        self.likelihood, self.seed = fitting.likelihood, fitting.seed
        self.rounds, self.converged = fitting.rounds, fitting.converged
        self.model = fitting.model(ROUGH / 10)
        self._in_advance = {candidates.rows: Member(self.model, link)}

    @cached_property
    def on_pilots(self) -> list[Member]:
        return in_parallel(lambda fold: self.refit(fold.train, fold.members), self.candidates.pilots)

    @cached_property
    def scores(self) -> Floats:
        return self.candidates.scores(self.on_pilots)

    def refit(self, data: Dataset, members: Members) -> Member:
        member = self._in_advance.get(data) or self._refitted(data, members)
        return directed(member, self.candidates.directions)

    def fit_in_advance(self, tables: Sequence[Dataset]) -> None:
        for data in tables:
            self._in_advance[data] = self._in_advance.get(data) or self._refitted(data, {})

    def _refitted(self, data: Dataset, members: Members) -> Member:
        likelihood = self.likelihood
        data = linked_rows(data, self.link)
        if not self._would_remember(data):
            return Member(refit_at_any_length(self.model, data, likelihood), self.link)
        fitting = Fitting.started(Rows.ordered(data, self.model.basis), likelihood, self.seed)
        if self.model.interaction:
            without = members["terms"].predictor
            assert isinstance(without, Additive)
            fitting.use(without.terms)
            fitting.run(SEARCH_ROUNDS)
            fitting.add_interaction(2 * FIRST_ROUNDS)
        else:
            (fitting.search_terms if self.searched else fitting.run)(FIRST_ROUNDS)
        return Member(fitting.model(ROUGH), self.link)

    def _would_remember(self, data: Dataset) -> bool:
        """Whether the variances, or the interaction's start, tell too much of what `data` leaves out."""
        learned = self.candidates.rows
        of_tasks = self.model.interaction or len(learned.observed) < RELEARNED_TASKS
        return len(learned) < RELEARNED_ROWS or bool(of_tasks and _hides_tasks(data, learned))

    def enter(self, name: str) -> None:
        base = "terms" if self.model.interaction else None
        self.candidates.enter(name, Candidate(self.refit, base, self.converged), self.on_pilots)
        del self.fitting  # it holds the columns of every term

    def explainer(self, data: Dataset) -> Callable[[], Explanation]:
        """It holds on to nothing but the rows and the model."""
        model, link = (
            replace(
                self.model,
                basis=self.candidates.basis.with_units_of(data),
                directions=self.candidates.directions,
            ),
            self.link,
        )  # in the features' own units
        likelihood, seed = self.likelihood, self.seed
        return lambda: Explanation(explaining_models(model, linked_rows(data, link), likelihood, seed), link)


def _hides_tasks(data: Dataset, learned: Dataset) -> bool:
    """Whether `data` lacks just some whole tasks of several rows each, and no level."""
    if not 2 * len(learned.observed) < len(learned) or len(data) >= len(learned):
        return False
    hidden = learned.tasks[find_rows(data.observed, learned.tasks) < 0]
    if len(hidden) != len(learned) - len(data):
        return False
    return bool((task_status(data.observed, hidden) == Status.NEW_COMBINATION).all())


def add_terms(
    candidates: Candidates, links: Sequence[Link | None], max_rounds: int, later: Sequence[Dataset]
) -> Terms:
    """Enter the leading additive model, which is returned, and the interaction. Fitting that leaves cores
    idle, on which the terms are fitted to the tables that will need them `later`."""
    progress.report("fitting the terms")
    candidates.directions = given_directions(candidates.rows)
    plain = Rows.ordered(candidates.rows, candidates.basis)
    curbed = bent(plain.basis, plain.data.x)
    for_log_link = plain if curbed is plain.basis else Rows(plain.data, curbed)
    rounds = min(FIRST_ROUNDS, max_rounds)

    def rows_for(link: Link | None) -> Rows:
        shared = for_log_link if candidates.likelihood(link).link_name == "log" else plain
        return shared.with_targets(linked_rows(plain.data, link))

    def first_terms(entry: tuple[Link | None, Rows]) -> Terms:
        link, rows = entry
        fitting = Fitting.started(rows, candidates.likelihood(link), candidates.context.seed)
        fitting.run(rounds)
        return Terms(candidates, fitting, link, searched=False)

    # The rows come first, or each thread would compute the shared columns for itself.
    tried = links if candidates.pilots else links[:1]
    simple, *others = _ranked(
        candidates, in_parallel(first_terms, [(each, rows_for(each)) for each in tried])
    )
    searched = simple.fitting
    searched.search_terms(max_rounds)
    racing = [Terms(candidates, searched, simple.link)]
    for other in others[:1]:  # it takes the terms that were found, and learns only their variances
        other.fitting.adopt_terms(searched, rounds)
        racing.append(Terms(candidates, other.fitting, other.link))
        racing.sort(key=lambda each: links.index(each.link))
    leader = _ranked(candidates, racing)[0]
    fitting = leader.fitting
    leader.enter("terms")
    pooled = Candidate(lambda _, members: _pooled(members["terms"]), base="terms")
    candidates.enter("pooled", pooled, [_pooled(each) for each in leader.on_pilots])
    mean = Candidate(lambda data, members: _mean(members["terms"], data, leader.likelihood), base="terms")
    candidates.enter("mean", mean, [mean.refit(fold.train, fold.members) for fold in candidates.pilots])
    progress.report("fitting the interaction")
    if len(candidates.rows) >= FEWEST_FOR_INTERACTION and fitting.shows_interaction():
        side_by_side(
            partial(_add_interaction, candidates, leader, fitting.branch(), max_rounds),
            partial(leader.fit_in_advance, later),
        )
    else:
        candidates.left_out["interaction"] = NONE_SHOWN
    if candidates.pilots:
        add_directions(candidates)
    return leader


def _pooled(member: Member) -> Member:
    """What all tasks share. Tasks without rows fall back on it where the others tell little of them."""
    model = member.predictor
    assert isinstance(model, Additive)
    of_tasks = range(len(model.shape))
    terms = (term.without_units() if set(term.index) & set(of_tasks) else term for term in model.terms)
    return replace(member, predictor=replace(model, terms=tuple(terms)))


def _mean(member: Member, data: Dataset, likelihood: Likelihood) -> Member:
    """The last resort, where even what tasks share may be chance."""
    model, data = member.predictor, linked_rows(data, member.link)
    assert isinstance(model, Additive)
    shared, effects = model.terms[0], np.full((2, 1), likelihood.best_constant(data.y, data.row_weights))
    constant = replace(shared, columns=shared.columns[:1], variances=shared.variances[:1], effects=effects)
    return replace(member, predictor=replace(model, terms=(constant,)))


def _add_interaction(candidates: Candidates, terms: Terms, fitting: Fitting, max_rounds: int) -> None:
    if not fitting.add_interaction(max_rounds):
        candidates.left_out["interaction"] = NONE_SHOWN
        return
    fitting.drop_dead_terms(max_rounds)
    found = Terms(candidates, fitting, terms.link)
    if candidates.pilots:
        rows, tasks = candidates.weighed(terms.scores, found.scores), candidates.rows.observed
        # Rows of seen tasks do not show what it does for tasks without rows.
        fills_gaps = observed_share(tasks) < 1 and len(candidates.rows) > 2 * len(tasks)
        if not fills_gaps and candidates.error_with_leader()(found.scores) > 1 - USEFUL:
            candidates.left_out["interaction"] = "(it brought no gain on held-out rows)"
            return
    found.enter("interaction")
    if candidates.pilots and candidates.error(rows, terms.scores) < candidates.error(rows, found.scores):
        return
    candidates.leader = "interaction"


def _ranked(candidates: Candidates, racing: list[Terms]) -> list[Terms]:
    """The best first, without those far behind. The first given is the plainest, and wins a near tie."""
    if len(racing) == 1:
        return racing
    rows = candidates.weighed(*in_parallel(lambda each: each.scores, racing))
    errors = {each: candidates.error(rows, each.scores) for each in racing}
    close = sorted(
        (each for each in racing if errors[each] <= CLOSE * min(errors.values())), key=errors.__getitem__
    )
    if (
        lead(rows, close[0].scores, racing[0].scores, np.arange(len(rows)), candidates.context.likelihood)
        < AHEAD
    ):
        close.sort(key=lambda each: each is not racing[0])
    return close
