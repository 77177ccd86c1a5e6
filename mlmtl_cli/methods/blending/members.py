"""The candidates for `auto`'s blend, each trained on the folds and given up if it adds nothing."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from mlmtl_cli.core import progress
from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, concatenate
from mlmtl_cli.core.keys import sample_rows
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.core.threads import in_parallel
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.predictors.blend import Member, Outlet, member_scores
from mlmtl_cli.predictors.explanation import Explanation
from mlmtl_cli.solvers.additive.basis import choose_basis
from mlmtl_cli.solvers.additive.explaining import explaining_models
from mlmtl_cli.solvers.additive.fit import Fitting, prepared_rows
from mlmtl_cli.solvers.additive.long_tables import refit_at_any_length
from mlmtl_cli.solvers.additive.rows import Rows, in_content_order
from mlmtl_cli.solvers.additive.working import working_rows
from mlmtl_cli.solvers.trees import Grower, Growth, grow_while_gaining
from mlmtl_cli.validation.stacking import fair_weights, lead

E = lambda n, d: type(d)(os.environ.get(n, d))
PILOT_ROWS = E("PR", 1500)  # held out, on which candidates are first judged
RELEARNED_ROWS = E(
    "RL", 150
)  # in a smaller table, the variances tell too much of the rows that a fold holds out
FEWEST_FOR_INTERACTION = 50
FIRST_ROUNDS = 6
CLOSE = E("CLOSE", 1.1)  # a likelihood with up to this multiple of the least error stays in the race
MOST_TREES = E("MT", 300)
EDGE_ROWS = 10  # a feature's usual range leaves out this many rows at each end
TREE_ROWS = 600_000

Members = dict[str, Member]
Refit = Callable[[Dataset, Members], Member]  # from rows, and the earlier members of those rows


@dataclass(frozen=True, eq=False)
class Fold:
    train: Dataset
    valid: Dataset
    members: Members = field(default_factory=dict)


class Candidates:
    """Terms and variances are learned on `rows`. On a fold whose training rows those are, nothing is refitted."""

    def __init__(
        self, rows: Dataset, folds: Sequence[Fold], context: Context, counts: bool, max_rounds: int
    ) -> None:
        self.rows, self.folds, self.context, self.counts, self.max_rounds = (
            rows,
            folds,
            context,
            counts,
            max_rounds,
        )
        enough = np.searchsorted(np.cumsum([len(fold.valid) for fold in folds]), PILOT_ROWS) + 1
        self.pilots = folds[:enough]
        self.refits: dict[str, Refit] = {}
        self.learned: Members = {}  # the additive members, on `rows`
        self.fittings: dict[str, Fitting] = {}
        self.left_out: dict[str, str] = {}
        self.leader, self.basis = "terms", choose_basis(rows, curved=True)

    def add_terms(self, outlets: Sequence[Outlet | None]) -> None:
        """The additive model under the best of `outlets`, and under the next if that is close."""
        progress.report("fitting the terms")
        ordered = self.rows.take(in_content_order(self.rows, self.basis))
        first = Rows(ordered, self.basis)

        def start(outlet: Outlet | None) -> Fitting:
            rows = first.with_targets(_inward(ordered, outlet))
            return Fitting.started(rows, self._likelihood(outlet), self.context.seed)

        racing = [(outlet, start(outlet)) for outlet in (outlets if self.folds else outlets[:1])]
        if len(racing) > 1:
            in_parallel(lambda pair: pair[1].run(min(FIRST_ROUNDS, self.max_rounds)), racing)
            racing = self._closest(racing, E("KEEP", 2), CLOSE)
        in_parallel(lambda pair: pair[1].search_terms(self.max_rounds), racing)
        if len(racing) > 1:
            racing = self._closest(racing, 2, CLOSE)
        for number, (outlet, fitting) in enumerate(racing):
            self._add_additive(f"{fitting.likelihood.name} terms" if number else "terms", fitting, outlet)

    def add_interaction(self) -> None:
        fitting, outlet = self.fittings["terms"], self.learned["terms"].outlet
        progress.report("fitting the interaction")
        if (
            len(self.rows) < FEWEST_FOR_INTERACTION
            or not fitting.shows_interaction()
            or not (fitting := fitting.branch()).add_interaction(self.max_rounds)
        ):
            self.left_out["interaction"] = "(the residuals showed none)"
            return
        fitting.drop_dead_terms(self.max_rounds)
        self._add_additive("interaction", fitting, outlet)
        if not self.folds or np.argmin(self._errors([self._scores(["terms", "interaction"])])) == 1:
            self.leader = "interaction"

    def add_trees(self) -> None:
        """Trees on their own, and trees for what the leading additive model misses."""
        progress.report("growing trees")
        leaves = int(np.clip(len(self.rows) ** 0.5 / E("LV", 2.5), 4, 127))
        edges = np.quantile(
            self.rows.x, [share := min(EDGE_ROWS / len(self.rows), 0.01), 1 - share], axis=0, method="nearest"
        )
        is_rare = (self.rows.x.min(axis=0) < edges[0]) & (edges[0] == edges[1]) | (edges[0] == edges[1])
        edges[:, is_rare] = [[-np.inf], [np.inf]]
        empty = Member(self.learned[self.leader].predictor, self.learned[self.leader].outlet, self.leader)
        jobs = [
            (
                "corrections",
                empty,
                Growth(
                    int(leaves * E("CL", 1.0)), E("CLR", 0.1), E("BINS", 255), E("Q", 100.0), bool(E("CX", 0))
                ),
            ),
            (
                "trees",
                replace(empty, edges=edges),
                Growth(leaves, E("LR", 0.1), E("BINS", 255), E("Q", 100.0), bool(E("TX", 0))),
            ),
        ]
        for (name, _, _), found in zip(
            jobs, in_parallel(lambda job: self._grow(*job[1:]), jobs), strict=True
        ):
            if found is None:
                self.left_out[name] = "(they brought no gain on held-out rows)"
                continue
            self.refits[name], members = found
            for fold, member in zip(self.pilots, members, strict=True):
                fold.members[name] = member

    def fitted(self, data: Dataset, names: Sequence[str], members: Members | None = None) -> Members:
        """The members `names` for these rows, besides the `members` that are at hand."""
        members = dict(members or {})
        for wave in True, False:
            missing = [name for name in names if name not in members and (name in self.learned) == wave]
            members |= zip(
                missing, in_parallel(lambda name: self.refits[name](data, members), missing), strict=True
            )
        return {name: members[name] for name in names}

    def explanation(self, data: Dataset) -> Explanation:
        model, outlet = self.learned["terms"].predictor, self.learned["terms"].outlet
        assert isinstance(model, Additive)
        rows, likelihood = _inward(data, outlet), self._likelihood(outlet)
        return Explanation(explaining_models(model, rows, likelihood, self.context.seed), outlet)

    def _likelihood(self, outlet: Outlet | None) -> Likelihood:
        return outlet.likelihood if outlet else self.context.likelihood

    def _refit_terms(self, learned: Member, data: Dataset, _: Members) -> Member:
        if data is self.rows:
            return learned
        assert isinstance(learned.predictor, Additive)
        if len(self.rows) < RELEARNED_ROWS and not learned.predictor.interaction:
            fitting = Fitting.started(
                prepared_rows(_inward(data, learned.outlet), True), self._likelihood(learned.outlet)
            )
            fitting.search_terms(self.max_rounds)
            return replace(learned, predictor=fitting.model())
        model = refit_at_any_length(
            learned.predictor, _inward(data, learned.outlet), self._likelihood(learned.outlet)
        )
        return replace(learned, predictor=model)

    def _add_additive(self, name: str, fitting: Fitting, outlet: Outlet | None) -> None:
        self.fittings[name], self.learned[name] = fitting, Member(fitting.model(), outlet)
        self.refits[name] = partial(self._refit_terms, self.learned[name])
        for fold, member in zip(
            self.pilots, in_parallel(lambda fold: self.refits[name](fold.train, {}), self.pilots), strict=True
        ):
            fold.members[name] = member

    def _closest(
        self, racing: list[tuple[Outlet | None, Fitting]], most: int, close: float
    ) -> list[tuple[Outlet | None, Fitting]]:
        def scores(pair: tuple[Outlet | None, Fitting]) -> Floats:
            member = Member(pair[1].model(tolerance=1e-4), pair[0])
            return np.concatenate(
                [
                    member_scores({"": self._refit_terms(member, fold.train, {})}, fold.valid)
                    for fold in self.pilots
                ]
            )

        columns = in_parallel(scores, racing)
        errors = self._errors(columns)
        order = np.argsort(errors, kind="stable").tolist()
        # The plainer likelihood is the easier to explain, so it gives way only to a real lead.
        rows = concatenate([fold.valid for fold in self.pilots])
        rows = replace(
            rows, weights=fair_weights(rows, np.hstack(columns), self.context.likelihood, self.counts)
        )
        ahead = lead(
            rows, columns[order[0]][:, 0], columns[0][:, 0], np.arange(len(rows)), self.context.likelihood
        )
        if ahead < E("AHEAD", 1.5) and errors[0] <= close * errors.min():
            order.sort(key=bool)
        return [racing[at] for at in order[:most] if errors[at] <= close * errors.min()]

    def _scores(self, names: list[str]) -> Floats:
        return np.concatenate([member_scores(fold.members, fold.valid, names) for fold in self.pilots])

    def _errors(self, columns: Sequence[Floats]) -> Floats:
        rows, scores = concatenate([fold.valid for fold in self.pilots]), np.hstack(columns)
        weights = fair_weights(rows, scores, self.context.likelihood, self.counts)
        return weights @ self.context.likelihood.errors(rows.y[:, None], scores)

    def _grow(self, member: Member, growth: Growth) -> tuple[Refit, list[Member]] | None:
        assert member.base is not None
        outlet, base, likelihood = member.outlet, member.base, self._likelihood(member.outlet)

        def grower(data: Dataset, members: Members) -> Grower:
            data = data.take(sample_rows(data, TREE_ROWS, self.context.seed))
            data = data.take(in_content_order(data, self.basis))
            start = member.start(members[base].predictor, data)
            return Grower(
                _inward(data, outlet), likelihood, growth, self.context.seed, start, member.edges is not None
            )

        growers = [grower(fold.train, fold.members) for fold in self.pilots]
        for each, fold in zip(growers, self.pilots, strict=True):
            each.watch(fold.valid)
        rows, rival = concatenate([fold.valid for fold in self.pilots]), self._scores([base])
        start = np.concatenate(
            [member.start(fold.members[base].predictor, fold.valid) for fold in self.pilots]
        )
        weights = fair_weights(rows, rival, self.context.likelihood, self.counts)

        judge, base_scores = self.context.likelihood, rival[:, 0]
        targets, pull = working_rows(replace(rows, weights=weights), base_scores, judge)

        def error(added: list[Floats]) -> float:
            """That of the best mix with the base. Trees count for what they add, however they do alone."""
            scores = start + np.concatenate(added)
            change = (outlet.outward(scores, rows.tasks) if outlet else scores) - base_scores
            share = np.clip(
                (pull * change) @ (targets - base_scores) / ((pull * change) @ change + 1e-300),
                E("MINS", 0.0),
                1.0,
            )
            return float(weights @ judge.errors(rows.y, base_scores + share * change))

        rounds = grow_while_gaining(
            growers, error, MOST_TREES, least=0 if member.edges is None else E("LEAST", 40)
        )
        if not rounds:
            return None
        grown = [replace(member, predictor=each.trees(rounds)) for each in growers]
        added = [each.predictor.predict(fold.valid) for each, fold in zip(grown, self.pilots, strict=True)]
        if error(added) > (1 - E("USE", 0.002)) * (weights @ judge.errors(rows.y, base_scores)):
            return None

        def refit(data: Dataset, members: Members) -> Member:
            return replace(member, predictor=grower(data, members).grow(rounds).trees(rounds))

        return refit, grown


def _inward(data: Dataset, outlet: Outlet | None) -> Dataset:
    return outlet.inward(data) if outlet else data
