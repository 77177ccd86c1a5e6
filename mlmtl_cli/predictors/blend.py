"""A weighted mean of linear predictors, with other weights for each task status."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset, Status, task_status
from mlmtl_cli.predictors.base import LinearPredictor
from mlmtl_cli.predictors.hierarchical import Hierarchical


@dataclass(frozen=True, eq=False)
class Blend(LinearPredictor):
    kind = "blend"

    members: dict[str, LinearPredictor]
    shares: Floats  # (4, members) for each Status, then for tasks with a level that `extend` added
    seen: Ints  # (T, modes) the tasks with training rows
    shape: tuple[int, ...]  # before any extension
    params: dict[str, dict[str, Any]]  # of each member
    errors: dict[str, dict[str, float]]  # by status, each candidate's held-out error over the blend's
    left_out: dict[str, str]  # why a candidate was not tried, or was given up

    def _shares(self, tasks: Ints) -> Floats:
        added = (tasks >= self.shape).any(axis=1)
        return self.shares[np.where(added, -1, task_status(self.seen, tasks))]

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        weights, intercepts = next(iter(self.members.values())).coefficients(tasks[:0])
        weights, intercepts = np.zeros((len(tasks), weights.shape[1])), np.zeros(len(tasks))
        for member, shares in zip(self.members.values(), self._shares(tasks).T, strict=True):
            if (used := np.flatnonzero(shares)).size:
                own_weights, own_intercepts = member.coefficients(tasks[used])
                weights[used] += shares[used, None] * own_weights
                intercepts[used] += shares[used] * own_intercepts
        return weights, intercepts

    def predict(self, data: Dataset) -> Floats:
        scores = super().predict(data)
        if data.groups is not None:
            tasks, position = data.task_index
            for member, shares in zip(self.members.values(), self._shares(tasks).T, strict=True):
                if isinstance(member, Hierarchical):
                    scores += shares[position] * member.intercepts_of(data.groups)
        return scores

    def _leader(self, among: Floats) -> LinearPredictor:
        return list(self.members.values())[int(np.argmax(among))]

    def level_factors(self) -> list[Floats] | None:
        """Those of the largest member that knows every level."""
        return self._leader(self.shares[-1]).level_factors()

    def describe(self) -> dict[str, Any]:
        chosen = {
            status.label: {
                name: round(float(share), 3)
                for name, share in zip(self.members, shares, strict=True)
                if share
            }
            for status, shares in zip(Status, self.shares, strict=False)
        }
        members = {name: self.params[name] | member.describe() for name, member in self.members.items()}
        facts = {"blend": chosen, "members": members, "error_ratios": self.errors, "left_out": self.left_out}
        return {name: value for name, value in facts.items() if value}
