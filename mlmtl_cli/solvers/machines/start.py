"""Where a machine starts, and the penalties that define each objective."""

from dataclasses import dataclass
from itertools import cycle

import numpy as np

from mlmtl_cli.core.arrays import Floats, sum_by
from mlmtl_cli.core.likelihoods import Logistic
from mlmtl_cli.solvers.machines.design import Block, Design
from mlmtl_cli.solvers.machines.model import Machine, ProductTerm

SPREAD = 0.1  # of the projection of a typical row, at the start
LEVEL_SPREAD = 0.3  # of the task factors about 1; equal ones could not learn tasks that want opposite weights
OFFSET_PENALTY = 0.25  # on a level's offset, in rows: it only keeps a level of one class finite


@dataclass(frozen=True)
class Objective:
    """Σ w·loss + penalty·|factors|² + linear_penalty·Ω(U), where U is each task's own linear term.

    published  w gives every task the total weight 1 (Lu et al. 2017).
    anchored   w is the row weight, and scores start from the mean target. `anchor` pulls the task factors
               towards 1 and the views' constants towards `plain_constants`.
    highest    published, but with no constants, and scores that start from the mean target.
    pairwise   Rendle's (2010) machine, where w is the row weight and `linear_penalty` is on shared weights.
               It always has an intercept.
    """

    form: str = "published"
    rank: int = 20
    penalty: float = 1.0
    linear_penalty: float | None = None  # None leaves the linear term out
    grouped: bool = False  # Ω sums the norms of U's features; otherwise it is |U|²
    anchor: float = 300.0
    logistic: bool = False
    unit_rows: bool = False  # penalties act as if each view's rows had a mean squared length of 1
    intercept: bool = False  # add a free constant, and an offset for each level

    @property
    def condenses(self) -> bool:
        return not self.logistic and self.form != "pairwise"

    def row_weights(self, design: Design) -> Floats:
        if self.form in ("anchored", "pairwise"):
            return design.weights
        return design.weights / sum_by(design.task, design.weights, len(design.tasks))[design.task]


def mean_score(design: Design, logistic: bool) -> float:
    if logistic:
        return Logistic().best_constant(design.y, design.weights)
    return float(np.average(design.y, weights=design.weights))


def plain_constants(views: int, rank: int) -> Floats:
    """(views, rank) zeros and ones. A component multiplies the views at 0; one at 1 only modifies it.

    The components go round each view's own effect, then the product of all views.
    """
    constants = np.ones((views, rank))
    singles = [[view] for view in range(views)]
    for r, members in zip(range(rank), cycle([*singles, list(range(views))]), strict=False):
        constants[members, r] = 0.0
    return constants


def start(design: Design, objective: Objective, rng: np.random.Generator) -> Machine:
    form, rank, penalty = objective.form, objective.rank, objective.penalty
    anchored, pairwise = form == "anchored", form == "pairwise"
    hold = objective.anchor if anchored else penalty

    def noise(block: Block, spread: float) -> Floats:
        return rng.normal(scale=spread / np.sqrt(block.size), size=(rank, len(block.features)))

    def linear(blocks: tuple[Block, ...]) -> list[ProductTerm]:
        strength = objective.linear_penalty
        if strength is None:
            return []
        power = objective.unit_rows * (0.5 if objective.grouped else 1.0)
        return [
            ProductTerm.of(np.zeros((1, len(block.features))), strength * block.size**power)
            for block in blocks
        ]

    def absent() -> ProductTerm:
        return ProductTerm.of(np.zeros((rank, 1)), np.inf)

    free = pairwise or objective.intercept
    mean = mean_score(design, objective.logistic)
    offset = ProductTerm.of(
        np.full((1, 1), mean if free or form != "published" else 0.0), 0.0 if free else np.inf
    )
    if pairwise:
        factors = [
            ProductTerm.of(noise(block, SPREAD), penalty * block.size**objective.unit_rows)
            for block in design.blocks
        ]
        constants = [absent() for _ in factors]
        return Machine(
            design, offset, factors, constants, linear(design.views), linear(design.modes), [], True
        )
    factors, constants, levels = [], [], []
    for block, plain in zip(design.views, plain_constants(len(design.views), rank), strict=True):
        values = noise(block, 1.0 if form == "highest" else SPREAD)
        if form == "highest" and block.entries.size and block.entries.min() >= 0:
            # Ids and counts can stand in for a constant, which lets the other views' own effects through.
            values[plain > 0] = block.height / block.entries.sum(dtype=float)
        factors.append(ProductTerm.of(values, penalty * block.size**objective.unit_rows))
        constants.append(
            absent() if form == "highest" else ProductTerm.of(plain[:, None].copy(), hold, plain * anchored)
        )
    for block in design.modes:
        factors.append(ProductTerm.of(1 + noise(block, LEVEL_SPREAD), hold, float(anchored)))
        constants.append(absent())
        if objective.intercept:
            row = objective.row_weights(design).sum() / design.weights.sum()
            levels.append(ProductTerm.of(np.zeros((1, len(block.features))), OFFSET_PENALTY * row))
    if form == "published" and not free:  # shared out, the mean would leave every component too small to last
        for constant in constants[: len(design.views)]:
            constant.values[-1] = 1.0
        for factor in factors[len(design.views) :]:
            factor.values[-1] = 1.0
        factors[-1].values[-1] = mean
    specific = linear(design.by_task)
    return Machine(design, offset, factors, constants, [], levels, specific, grouped=objective.grouped)
