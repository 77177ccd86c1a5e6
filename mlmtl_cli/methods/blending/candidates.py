"""The candidates for `auto`'s blend: how each is fitted to any rows, and how they compare."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.context import Context
from mlmtl_cli.core.dataset import Dataset, concatenate
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.core.threads import in_parallel
from mlmtl_cli.predictors.blend import Link, Member, member_scores
from mlmtl_cli.predictors.directions import Direction
from mlmtl_cli.solvers.additive.basis import choose_basis
from mlmtl_cli.solvers.additive.blocks import with_blocks
from mlmtl_cli.solvers.additive.working import working_rows
from mlmtl_cli.validation.stacking import fair_weights

PILOT_ROWS = 1500  # held out, on which candidates are first judged
USEFUL = 0.003  # the share of the error that a further candidate must take off

Members = dict[str, Member]


@dataclass(frozen=True, eq=False)
class Fold:
    train: Dataset
    valid: Dataset
    members: Members = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Candidate:
    refit: Callable[[Dataset, Members], Member]  # from rows, and the members already fitted to those
    base: str | None = None  # the member that it needs
    converged: bool = True


class Candidates:
    """Settings are learned on `rows`. For counts, `zero` is the y of a count of none."""

    def __init__(self, rows: Dataset, folds: Sequence[Fold], context: Context, zero: float | None) -> None:
        self.rows, self.context, self.zero = rows, context, zero
        self.basis = with_blocks(choose_basis(rows, curved=True), rows)
        self.directions: tuple[Direction, ...] = ()
        self.pilots = folds[
            : int(np.searchsorted(np.cumsum([len(fold.valid) for fold in folds]), PILOT_ROWS)) + 1
        ]
        self.entered: dict[str, Candidate] = {}
        self.left_out: dict[str, str] = {}
        self.leader = "terms"

    def enter(self, name: str, candidate: Candidate, on_pilots: Sequence[Member]) -> None:
        self.entered[name] = candidate
        for fold, member in zip(self.pilots, on_pilots, strict=True):
            fold.members[name] = member

    def fitted(self, data: Dataset, at_hand: Members | None = None) -> Members:
        """Every candidate for these rows."""
        members = dict(at_hand or {})

        def refit(name: str) -> Member:
            return self.entered[name].refit(data, members)

        while missing := [name for name in self.entered if name not in members]:
            ready = [name for name in missing if self.entered[name].base in (None, *members)]
            members |= zip(ready, in_parallel(refit, ready), strict=True)
        return {name: members[name] for name in self.entered}

    def likelihood(self, link: Link | None) -> Likelihood:
        return link.likelihood if link else self.context.likelihood

    @cached_property
    def held(self) -> Dataset:
        return concatenate([fold.valid for fold in self.pilots])

    def scores(self, on_pilots: Sequence[Member]) -> Floats:
        """(held rows,) of one member for each pilot fold."""
        pairs = zip(self.pilots, on_pilots, strict=True)
        return np.concatenate(
            [member_scores(fold.members | {"": each}, fold.valid, [""])[:, 0] for fold, each in pairs]
        )

    def leading_scores(self) -> Floats:
        return self.scores([fold.members[self.leader] for fold in self.pilots])

    def weighed(self, *scores: Floats) -> Dataset:
        """The held rows, with the weights under which these scores are compared."""
        weights = fair_weights(self.held, np.column_stack(scores), self.context.likelihood, self.zero)
        return replace(self.held, weights=weights)

    def error(self, rows: Dataset, scores: Floats) -> float:
        return float(rows.row_weights @ self.context.likelihood.errors(rows.y, scores))

    def error_with_leader(self) -> Callable[[Floats], float]:
        """From scores to the error of their best mix with the leader's, over the leader's own. A candidate
        counts for what it adds, however it does alone."""
        rows = self.weighed(leading := self.leading_scores())
        targets, weights = working_rows(rows, leading, self.context.likelihood)
        alone = self.error(rows, leading) + 1e-300

        def error(scores: Floats) -> float:
            change = weights * (scores - leading)
            share = np.clip(change @ (targets - leading) / (change @ (scores - leading) + 1e-300), 0.0, 1.0)
            return self.error(rows, leading + share * (scores - leading)) / alone

        return error


def linked_rows(data: Dataset, link: Link | None) -> Dataset:
    return link.for_likelihood(data) if link else data
