"""A machine's parameters, each with the penalty or prior that holds it, and their export as a predictor."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.predictors.machines import FactorMachine
from mlmtl_cli.predictors.views import TaskWeights
from mlmtl_cli.solvers.machines.design import Block, Design


@dataclass(eq=False)
class ProductTerm:
    """Parameters under the penalty Σ strength·(value − centre)², with one strength and centre a row."""

    values: Floats  # (rank, k), or (1, k) for a linear term
    strength: Floats  # (rank,); infinite holds the values fixed
    centre: Floats  # (rank,)
    best: Floats = field(init=False)  # each value's conditional mean when it was last drawn

    def __post_init__(self) -> None:
        self.best = self.values

    @classmethod
    def of(cls, values: Floats, strength: float, centre: Floats | float = 0.0) -> "ProductTerm":
        return cls(values, np.full(len(values), strength, dtype=float), np.zeros(len(values)) + centre)

    @property
    def fixed(self) -> bool:
        return bool(np.isinf(self.strength).all())

    def squares(self) -> Floats:
        """(rank,) squared distances from the centre."""
        values = self.values - self.centre[:, None] if self.centre.any() else self.values
        return np.einsum("rk,rk->r", values, values)

    def penalties(self) -> Floats:
        return np.zeros(len(self.values)) if self.fixed else self.strength * self.squares()


@dataclass(eq=False)
class Machine:
    design: Design
    offset: ProductTerm  # (1, 1)
    factors: list[ProductTerm]  # for each of design.blocks
    constants: list[ProductTerm]  # (rank, 1) for each of design.blocks
    shared: list[ProductTerm]  # linear weights for each of design.views, or none
    levels: list[ProductTerm]  # offsets for each of design.modes, or none
    specific: list[ProductTerm]  # for each of design.by_task, or none
    pairwise: bool = False
    grouped: bool = False  # `specific` is penalised by strength·Σ|a feature's weights in all tasks|

    @property
    def terms(self) -> list[ProductTerm]:
        return [self.offset, *self.factors, *self.constants, *self.shared, *self.levels, *self.specific]

    @property
    def linear(self) -> list[tuple[Block, ProductTerm]]:
        return [
            *zip(self.design.modes, self.levels, strict=False),
            *zip(self.design.views, self.shared, strict=False),
            *zip(self.design.by_task, self.specific, strict=False),
        ]

    def is_grouped(self, term: ProductTerm) -> bool:
        return self.grouped and term in self.specific

    def penalty(self) -> float:
        total = sum(term.penalties().sum() for term in self.terms if not self.is_grouped(term))
        for block, term in self.linear:
            if self.is_grouped(term):
                total += term.strength[0] * group_norms(block, term.values[0]).sum()
        return total

    def predictor(self, log_odds: bool = False, draws: Sequence[Floats] = ()) -> FactorMachine:
        """The present values, or `draws`: for each of `terms`, its values in several draws, stacked."""
        arrays = dict(zip(self.terms, draws or [term.values for term in self.terms], strict=True))
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise diverged()
        design, views = self.design, len(self.design.views)

        def tables(blocks: tuple[Block, ...], terms: list[ProductTerm]) -> tuple[Floats, ...]:
            return tuple(
                _table(block, arrays[term], block in design.modes)
                for block, term in zip(blocks, terms, strict=False)
            )

        specific = tuple(
            TaskWeights.from_pairs(
                block.tasks, block.features, arrays[term].T, (len(design.tasks), block.width)
            )
            for block, term in zip(design.by_task, self.specific, strict=False)
            if block.tasks is not None
        )
        rank = len(self.factors[0].values)
        return FactorMachine(
            design.columns,
            design.tasks,
            arrays[self.offset][:, 0],
            tables(design.blocks, self.factors),
            tuple(arrays[term][:, 0] for term in self.constants[:views]),
            tables(design.views, self.shared),
            tables(design.modes, self.levels),
            specific,
            len(arrays[self.factors[0]]) // rank,
            self.pairwise,
            log_odds,
        )


def _table(block: Block, values: Floats, is_mode: bool) -> Floats:
    """A row for every feature. Those without training rows get zero or, if they are levels, the mean."""
    table = np.zeros((block.width + is_mode, len(values)), dtype=values.dtype)
    if is_mode:
        table[:] = values.mean(axis=1)
    table[block.features] = values.T
    return table


def group_norms(block: Block, values: Floats) -> Floats:
    return np.sqrt(np.add.reduceat(values * values, block.groups[:-1]))


def diverged() -> FitError:
    return FitError("the fit diverged to values that are not finite. Scale the features or raise the penalty")
