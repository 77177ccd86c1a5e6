"""The posterior mean of a hierarchical model: crossed effects, an optional interaction, group intercepts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints, find_rows
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.predictors.base import LinearPredictor
from mlmtl_cli.predictors.tensors import Tucker


@dataclass(frozen=True, eq=False)
class Basis:
    """The model sees (x[:, columns] − centre) / scale, and (y − y_centre) / y_scale."""

    n_features: int
    columns: Ints
    centre: Floats
    scale: Floats
    y_centre: float = 0.0
    y_scale: float = 1.0
    appended: bool = False  # a column of ones follows, which the caller's features lack
    intercept: bool = True  # the model's last column is constant

    def restore(self, weights: Floats) -> tuple[Floats, Floats]:
        """The model's weights → weights and intercepts for the caller's features and target."""
        slopes = weights[:, : len(self.columns)] * (self.y_scale / self.scale)
        restored = np.zeros((len(weights), self.n_features))
        restored[:, self.columns] = slopes
        intercepts = self.y_centre - slopes @ self.centre
        return restored, intercepts + self.y_scale * weights[:, -1] if self.appended else intercepts


@dataclass(frozen=True, eq=False)
class Hierarchical(LinearPredictor):
    """Everything is in the model's basis. What has no rows has the prior's mean: no deviation."""

    kind = "hierarchical"

    scaling: dict[str, Any]  # the fields of a Basis
    shared: Floats  # (d,)
    levels: tuple[Floats, ...]  # (p_m + 1, d); UNSEEN selects the last row
    tasks: Ints  # (T, modes), or empty where a level is a task
    own: Floats  # (T + 1, d), ending in zeros
    groups: Ints  # (G,) sorted
    group_intercepts: Floats  # (G,)
    variances: Floats  # (terms, d), over the noise variance
    group_variance: float  # likewise
    noise: float
    spread: Floats  # (d,) each feature's mean square
    interaction: Tucker | None = None
    factor_covariances: tuple[Floats, ...] = ()  # (k_m, k_m) of a level's row in the interaction

    @cached_property
    def basis(self) -> Basis:
        return Basis(**self.scaling)

    def model_weights(self, tasks: Ints) -> Floats:
        weights = self.shared + self.own[find_rows(self.tasks, tasks)]
        for deviations, codes in zip(self.levels, tasks.T, strict=True):
            weights += deviations[codes]
        return weights if self.interaction is None else weights + self.interaction.coefficients(tasks)[0]

    def coefficients(self, tasks: Ints) -> tuple[Floats, Floats]:
        return self.basis.restore(self.model_weights(tasks))

    def predict(self, data: Dataset) -> Floats:
        scores = super().predict(data)
        return scores if data.groups is None else scores + self.intercepts_of(data.groups)

    def intercepts_of(self, groups: Ints) -> Floats:
        """In the target's units; zero for a group without training rows."""
        if not len(self.groups):
            return np.zeros(len(groups))
        place = np.minimum(np.searchsorted(self.groups, groups), len(self.groups) - 1)
        return self.basis.y_scale * self.group_intercepts[place] * (self.groups[place] == groups)

    def level_factors(self) -> list[Floats]:
        factors = [deviations[:-1] * np.sqrt(self.spread) for deviations in self.levels]
        if self.interaction is None:
            return factors
        # The interaction's coordinates measure whole slices of the tensor; these are for one task.
        sizes = [len(factor) for factor in factors]
        return [
            np.hstack([own, other * np.sqrt(self.spread.mean() * len(own) / np.prod(sizes, dtype=float))])
            for own, other in zip(factors, self.interaction.level_factors(), strict=True)
        ]

    def describe(self) -> dict[str, Any]:
        """The variance that each term adds to the target, as a share of the total."""
        names = [f"mode {mode + 1}" for mode in range(len(self.levels))] + ["task"]
        slopes = len(self.spread) - self.basis.intercept
        parts = {"noise": 1.0, "group": self.group_variance if len(self.groups) else 0.0}
        for name, added in zip(names, self.variances[1:] * self.spread, strict=False):
            parts |= {f"{name} intercepts": added[slopes:].sum(), f"{name} slopes": added[:slopes].sum()}
        total = sum(parts.values())
        shares = {name: round(float(part / total), 3) for name, part in parts.items() if part}
        return {"variance_shares": shares} | (self.interaction.describe() if self.interaction else {})
