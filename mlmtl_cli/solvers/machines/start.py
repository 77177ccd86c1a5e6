"""Where a machine starts, and the penalties that define each objective."""

from dataclasses import dataclass
from itertools import combinations, cycle, islice

import numpy as np

from mlmtl_cli.arrays import Floats, sum_by
from mlmtl_cli.solvers.machines.design import Block, Design
from mlmtl_cli.solvers.machines.model import Machine, Term

K = dict(
    spread=0.1,
    pattern="singles",
    phi=0.1,
    shared=False,
    rate=0.1,
    urate=0.1,
    prate=0.1,
    free_b=1.0,
    trans=True,
    big=1.0,
)


@dataclass(frozen=True)
class Objective:
    """Σ w·loss + penalty·|factors|² + linear_penalty·Ω(U), where U is each task's own linear term.

    published  w gives every task the total weight 1 (Lu et al. 2017).
    anchored   w is the row weight, and scores start from the mean target. `anchor` pulls the task factors
               towards 1 and the views' constants towards `plain_constants`.
    highest    published, but with no constants, and scores that start from the mean target.
    pairwise   Rendle's (2010) machine, where w is the row weight and `linear_penalty` is on shared weights.
    """

    form: str = "published"
    rank: int = 20
    penalty: float = 1.0
    linear_penalty: float | None = None  # None leaves the linear term out
    grouped: bool = False  # Ω sums the norms of U's features; otherwise it is |U|²
    anchor: float = 300.0
    logistic: bool = False
    unit_rows: bool = False  # penalties act as if each view's rows had a mean squared length of 1

    def row_weights(self, design: Design) -> Floats:
        if self.form in ("anchored", "pairwise"):
            return design.weights
        return design.weights / sum_by(design.task, design.weights, len(design.tasks))[design.task]


def mean_score(design: Design, logistic: bool) -> float:
    if not logistic:
        return float(np.average(design.y, weights=design.weights))
    positive, negative = (design.weights[design.y * sign > 0].sum() + 0.5 for sign in (1, -1))
    return float(np.log(positive / negative))


def plain_constants(views: int, rank: int) -> Floats:
    """(views, rank) zeros and ones. A component multiplies the views at 0; one at 1 only modifies it.

    The first components hold each view's own effect, and the others go round the pairs, triples and so on.
    """
    constants = np.ones((views, rank))
    if K["pattern"] == "ones":
        return constants
    sets = (chosen for size in range(1, views + 1) for chosen in combinations(range(views), size))
    sets = list(islice(sets, rank))
    if K["pattern"] == "singles":
        chosen = cycle(sets[:views])
    elif K["pattern"] == "mix":
        chosen = sets[:views] + list(islice(cycle([tuple(range(views)), *sets[:views]]), rank))
    elif K["pattern"] == "zeros":
        chosen = sets[:views] + [tuple(range(views))] * rank
    elif K["pattern"] == "note":
        chosen = sets[:views] + [(0, 2)] * rank
    else:
        chosen = sets[:views] + list(islice(cycle(sets[views:] or sets), rank))
    for r, members in zip(range(rank), chosen):
        constants[list(members), r] = 0.0
    return constants


def start(design: Design, objective: Objective, rng: np.random.Generator) -> Machine:
    form, rank, penalty = objective.form, objective.rank, objective.penalty
    anchored, pairwise = form == "anchored", form == "pairwise"
    hold = objective.anchor if anchored else penalty

    def noise(block: Block, spread: float) -> Floats:
        return rng.normal(scale=spread / np.sqrt(block.size), size=(rank, len(block.features)))

    def linear(blocks: tuple[Block, ...]) -> list[Term]:
        strength = objective.linear_penalty
        if strength is None:
            return []
        power = objective.unit_rows * (0.5 if objective.grouped else 1.0)
        return [Term.of(np.zeros((1, len(block.features))), strength * block.size**power) for block in blocks]

    def absent() -> Term:
        return Term.of(np.zeros((rank, 1)), np.inf)

    offset = 0.0 if form == "published" else mean_score(design, objective.logistic)
    level = Term.of(np.full((1, 1), offset), 0.0 if pairwise else np.inf)
    if pairwise:
        factors = [
            Term.of(noise(block, 0.1), penalty * block.size**objective.unit_rows) for block in design.blocks
        ]
        return Machine(design, level, factors, [absent() for _ in factors], linear(design.blocks), [], True)
    factors, constants = [], []
    for block, plain in zip(design.views, plain_constants(len(design.views), rank), strict=True):
        spread = 1.0 if form == "highest" else K["spread"]
        factors.append(Term.of(noise(block, spread), penalty * block.size**objective.unit_rows))
        constants.append(
            absent() if form == "highest" else Term.of(plain[:, None].copy(), hold, plain * anchored)
        )
    for block in design.modes:
        factors.append(Term.of(1 + noise(block, K["phi"]), hold, float(anchored)))
        constants.append(absent())
    return Machine(
        design,
        level,
        factors,
        constants,
        linear(design.blocks) if K["shared"] else [],
        linear(design.by_task),
        grouped=objective.grouped,
    )


def resume(machine: Machine, earlier: Machine) -> None:
    """Take over the values of `earlier`, which may have seen other rows or have another rank.

    Zero is a local minimum of a product, so a component that a high penalty has removed starts afresh.
    """
    blocks, old_blocks = machine.design.blocks, earlier.design.blocks
    if [block.width for block in blocks] != [block.width for block in old_blocks]:
        return
    rank = min(len(machine.factors[0].values), len(earlier.factors[0].values))
    sizes = [
        np.square(factor.values[:rank]).sum(axis=1) * block.size + constant.values[:rank, 0] ** 2
        for block, factor, constant in zip(old_blocks, earlier.factors, earlier.constants, strict=True)
    ]
    alive = np.flatnonzero((np.max if machine.pairwise else np.min)(sizes, axis=0) > 1e-6)[:, None]
    for block, old_block, term, old in zip(blocks, old_blocks, machine.factors, earlier.factors, strict=True):
        _, here, there = np.intersect1d(block.features, old_block.features, True, return_indices=True)
        term.values[alive, here] = old.values[alive, there]
    for term, old in zip(machine.constants, earlier.constants, strict=True):
        term.values[alive] = old.values[alive]
    if machine.design is earlier.design:
        machine.offset.values[:] = earlier.offset.values
        for (_, term), (_, old) in zip(machine.linear, earlier.linear, strict=False):
            term.values[:] = old.values
