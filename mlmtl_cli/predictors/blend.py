"""A weighted mean of any predictors, with other weights for each task status."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset, Status, task_cases
from mlmtl_cli.core.likelihoods import Likelihood, get_likelihood
from mlmtl_cli.core.stored import Stored
from mlmtl_cli.predictors.base import LinearPredictor, Predictor
from mlmtl_cli.predictors.traits import Trait, filled


@dataclass(frozen=True, eq=False)
class Link(Stored):
    """Takes scores under a likelihood of the blend's own choice to y: centre + scale·mean(score).

    The centre and the scale are those of the row's level of `mode`, and the last serve any other level.
    """

    kind = "link"

    loss: str
    mode: int
    centres: Floats
    scales: Floats

    @property
    def likelihood(self) -> Likelihood:
        return get_likelihood(self.loss)

    def of(self, tasks: Ints) -> tuple[Floats, Floats]:
        level = np.minimum(tasks[:, self.mode], len(self.scales) - 1)
        return self.centres[level], self.scales[level]

    def to_target(self, scores: Floats, tasks: Ints) -> Floats:
        centre, scale = self.of(tasks)
        return centre + scale * self.likelihood.mean(scores)

    def for_likelihood(self, data: Dataset) -> Dataset:
        """`data` as the likelihood takes it. Its weights must be those for squared loss."""
        (centre, scale), likelihood = self.of(data.tasks), self.likelihood
        y = np.clip((data.y - centre) / scale, *likelihood.support)
        for edge in np.array(likelihood.support)[np.isfinite(likelihood.support)]:
            y[np.abs(y - edge) < 1e-12 * np.abs(centre / scale).clip(1)] = edge  # undo rounding
        if data.exposure is None:
            return replace(data, y=y)
        return replace(
            data,
            y=y,
            weights=data.row_weights * likelihood.exposure_weights(data.exposure) / data.exposure**2,
        )


@dataclass(frozen=True, eq=False)
class Member(Stored):
    kind = "member"

    predictor: Predictor
    link: Link | None = None
    base: str | None = None  # a member without a base, to whose scores this one's are added
    # (2, d) the usual range of x. If given, only what the base gains beyond that range is added, which is
    # what trees cannot learn.
    edges: Floats | None = None
    params: dict[str, Any] = field(default_factory=dict)

    def times(self, factor: float) -> "Member":
        """Under a log link, with its predictions so many times as large."""
        return replace(self, link=self.link and replace(self.link, scales=self.link.scales * factor))

    def start(self, base: Predictor, data: Dataset, scores: Floats | None = None) -> Floats:
        """What the member's own scores are added to. `scores` are the base's, if they are at hand."""
        if self.edges is None:
            return base.predict(data) if scores is None else scores
        start = np.zeros(len(data))
        if len(far := np.flatnonzero(((data.x < self.edges[0]) | (data.x > self.edges[1])).any(axis=1))):
            both = data.take(np.tile(far, 2))
            both.x[len(far) :] = np.clip(data.x[far], *self.edges)
            start[far] = np.subtract(*base.predict(both).reshape(2, -1))
        return start


def member_scores(members: dict[str, Member], data: Dataset, wanted: list[str] | None = None) -> Floats:
    """(n, wanted members), all on the blend's scale."""

    own = cache(lambda name: members[name].predictor.predict(data))

    def on_target_scale(name: str) -> Floats:
        member, scores = members[name], own(name)
        if member.base is not None:
            known = own(member.base) if member.edges is None else None
            scores = scores + member.start(members[member.base].predictor, data, known)
        return scores if member.link is None else member.link.to_target(scores, data.tasks)

    return np.column_stack([on_target_scale(name) for name in wanted or members])


@dataclass(frozen=True, eq=False)
class Blend(LinearPredictor):
    """As a linear predictor it is the members that explain it, on the scale of their link."""

    kind = "blend"

    members: dict[str, Member]
    # (cases + 1, members) for each of the `task_cases`, or only for each Status; then for tasks with a level
    # that `extend` added.
    shares: Floats
    explaining: Floats  # likewise, the shares in `coefficients`
    seen: Ints  # (T, modes) the tasks with training rows
    shape: tuple[int, ...]  # before any extension
    errors: dict[str, dict[str, float]] = field(default_factory=dict)  # by status, over the blend's
    left_out: dict[str, str] = field(default_factory=dict)  # why a candidate was not tried, or was given up
    traits: tuple[Trait, ...] = ()

    def _row_of(self, tasks: Ints) -> Ints:
        cases = np.minimum(task_cases(self.seen, tasks, self.shape), len(self.shares) - 2)
        return np.where((tasks >= self.shape).any(axis=1), -1, cases)

    def predict(self, data: Dataset) -> Floats:
        tasks, position = data.task_index
        cases = self._row_of(tasks)
        if (is_added := (cases < 0)[position]).any() and not is_added.all():  # only some members know those
            values = np.empty(len(data))
            for rows in is_added, ~is_added:
                values[rows] = self.predict(data.take(rows))
            return values
        shares = self.shares[cases]
        wanted = [name for name, own in zip(self.members, shares.T, strict=True) if own.any()]
        if not wanted:
            return np.empty(0)
        scores = member_scores(self.members, data := filled(data, self.traits), wanted)
        if "mean" in wanted and data.unchanged is not None:
            scores[:, wanted.index("mean")] = self._changed_mean(data, data.unchanged)
        return np.sum(shares[:, shares.any(axis=0)][position] * scores, axis=1)

    def _changed_mean(self, data: Dataset, unchanged: Floats) -> Floats:
        """The mean says where a task stands. What a what-if does to it is for the leader to say."""
        mean, leader = self.members["mean"], self.leader.predictor
        before = filled(replace(data, x=unchanged), self.traits)
        scores = mean.predictor.predict(data) + leader.predict(data) - leader.predict(before)
        return scores if mean.link is None else mean.link.to_target(scores, data.tasks)

    @property
    def multiplies(self) -> bool:
        return self.leader.link is not None and self.leader.link.likelihood.link_name == "log"

    def explained_rows(self, data: Dataset) -> Dataset:
        return filled(data, self.traits)

    @property
    def leader(self) -> Member:
        """The member that explains the blend."""
        return list(self.members.values())[int(np.argmax(self.explaining[-1]))]

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        weights: Any = 0.0
        intercepts: Any = 0.0
        for at in np.flatnonzero(self.explaining.any(axis=0)):
            member, share = list(self.members.values())[at], self.explaining[self._row_of(tasks), at]
            assert isinstance(member.predictor, LinearPredictor)
            slopes, at_zero = member.predictor.coefficients(np.where(share[:, None] > 0, tasks, -1))
            if member.link and member.link.likelihood.link_name == "identity":
                slopes, at_zero = (
                    slopes * member.link.of(tasks)[1][:, None],
                    member.link.to_target(at_zero, tasks),
                )
            weights, intercepts = weights + share[:, None] * slopes, intercepts + share * at_zero
        return weights, intercepts

    def level_factors(self) -> list[Floats] | None:
        return self.leader.predictor.level_factors()

    def describe(self) -> dict[str, Any]:
        of_modes = self.shares[Status.NEW_LEVEL : -1]
        of_statuses = *self.shares[: Status.NEW_LEVEL], np.average(of_modes, 0, self.shape[: len(of_modes)])
        chosen = {
            status.label: {
                name: round(float(share), 3)
                for name, share in zip(self.members, shares, strict=True)
                if share
            }
            for status, shares in zip(Status, of_statuses, strict=True)
        }
        members = {
            name: ({"loss": each.link.loss} if each.link else {}) | each.params | each.predictor.describe()
            for name, each in self.members.items()
        }
        facts = {"blend": chosen, "members": members, "error_ratios": self.errors, "left_out": self.left_out}
        facts |= {"likelihood": self.leader.link and self.leader.link.loss}
        return {name: value for name, value in facts.items() if value}
