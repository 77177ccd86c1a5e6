"""One pass over every parameter of a machine, at a cost of rank·(rows·views + distinct non-zeros)."""

from typing import Any

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.solvers.machines import kernels
from mlmtl_cli.solvers.machines.design import Block
from mlmtl_cli.solvers.machines.model import Machine, ProductTerm

NO_NOISE = np.empty(0)


class Sweep:
    """Keeps a machine's projections and training scores in step with its parameters.

    Without `rng` each parameter moves to its minimum; with it, to a draw from its conditional distribution.
    """

    def __init__(self, machine: Machine, rng: np.random.Generator | None = None) -> None:
        self.machine, self.rng, design = machine, rng, machine.design
        self.blocks, rows = design.blocks, len(design.y)
        # The widest block goes last: see `gibbs` for what that gains.
        self.order = sorted(range(len(self.blocks)), key=lambda v: len(self.blocks[v].features))
        self.projections = [
            block.project(term.values) for block, term in zip(self.blocks, machine.factors, strict=True)
        ]
        for projection, constant in zip(self.projections, machine.constants, strict=True):
            projection += constant.values
        self._ones, self._left = np.ones(rows), np.empty(rows)
        self._right = [*np.empty((len(self.blocks) - 1, rows)), self._ones]
        every, fields = self.blocks + design.by_task, 7 if machine.pairwise else 3
        space = np.empty(fields * max(block.height for block in every))
        self._cells = {block: _cells(block, space, fields) for block in every}
        sizes = {block: (5 if machine.pairwise else 2) * block.lanes * block.height for block in every}
        tally = np.empty(max(sizes.values()))
        self._tally = {block: tally[:size] for block, size in sizes.items()}
        self.scores = self._score()

    def run(self, weights: Floats, residual: Floats) -> None:
        """Lower Σ weights·residual² + penalties, where `residual` is a working target less the scores."""
        machine = self.machine
        self.scores += residual
        if not machine.offset.fixed:
            noise = self.rng.standard_normal() if self.rng else 0.0
            shift = (weights @ residual + noise * np.sqrt(weights.sum())) / weights.sum()
            machine.offset.values += shift
            residual -= shift
        for block, term in machine.linear:
            self._linear(block, term, weights, residual)
        for r in range(len(self.projections[0])):
            (self._pairs if machine.pairwise else self._product)(r, weights, residual)
        self.scores -= residual

    def _linear(self, block: Block, term: ProductTerm, weights: Floats, residual: Floats) -> None:
        cells, _ = self._cells[block]
        tally, ones = self._tally[block][: 2 * block.lanes * block.height], self._ones
        kernels.collect(cells, tally, np.zeros(block.height), block.slots, ones, ones, weights, residual)
        if self.machine.is_grouped(term):
            kernels.sweep_groups(
                block.columns, block.rows, cells, term.values[0], block.groups, term.strength[0]
            )
        else:
            self._update(block, term, 0, None)
        kernels.subtract(residual, cells[2], block.index)

    def _product(self, r: int, weights: Floats, residual: Floats) -> None:
        """A view's slope is the product of those before it and those after: no division, as one may be 0."""
        left, right, order = self._left, self._right, self.order
        for place in reversed(range(len(order))):
            v = order[place]
            kernels.multiply(
                right[place - 1] if place else left,
                right[place],
                self.projections[v][r],
                self.blocks[v].index,
            )
        residual += left  # now the target of this component alone
        before = self._ones
        for v, after in zip(order, right, strict=True):
            block, projection, constant = self.blocks[v], self.projections[v][r], self.machine.constants[v]
            cells, _ = self._cells[block]
            kernels.collect(
                cells, self._tally[block], projection, block.slots, before, after, weights, residual
            )
            if constant.strength[r] < np.inf:
                noise = self.rng.standard_normal() if self.rng else 0.0
                constant.values[r, 0] = kernels.move_constant(
                    cells, constant.values[r, 0], constant.centre[r], constant.strength[r], noise
                )
            self._update(block, self.machine.factors[v], r, None)
            projection[:] = cells[2]
            kernels.multiply(left, before, projection, block.index)
            before = left
        residual -= left

    def _pairs(self, r: int, weights: Floats, residual: Floats) -> None:
        total = self._total(r)
        for block, term, projections in zip(self.blocks, self.machine.factors, self.projections, strict=True):
            (cells, pairs), projection = self._cells[block], projections[r]
            kernels.collect_pairs(
                cells, pairs, self._tally[block], projection, block.slots, total, weights, residual
            )
            self._update(block, term, r, pairs)
            kernels.spread_pairs(cells[2], pairs[3], projection, block.index, total, residual)
            projection[:] = cells[2]

    def _total(self, r: int) -> Floats:
        self._left[:] = 0.0
        for block, projections in zip(self.blocks, self.projections, strict=True):
            kernels.subtract(self._left, -projections[r], block.index)
        return self._left

    def _update(self, block: Block, term: ProductTerm, r: int, pairs: Any) -> None:
        if term.strength[r] < np.inf:
            noise = self.rng.standard_normal(len(block.features)) if self.rng else NO_NOISE
            cells, values, best = self._cells[block][0], term.values[r], term.best[r]
            kernels.sweep_columns(
                block.columns, block.rows, cells, pairs, values, best, term.centre[r], term.strength[r], noise
            )

    def _score(self) -> Floats:
        machine = self.machine
        scores = np.full(len(self._ones), machine.offset.values[0, 0])
        for block, term in machine.linear:
            scores += block.project(term.values[0])[block.index]
        for r in range(len(self.projections[0])):
            if machine.pairwise:
                scores += self._total(r) ** 2 / 2
            else:
                self._left[:] = 1.0
                for block, projections in zip(self.blocks, self.projections, strict=True):
                    kernels.multiply(self._left, self._left, projections[r], block.index)
                scores += self._left
        for block, term in zip(self.blocks, machine.factors if machine.pairwise else (), strict=False):
            scores -= (block.matrix().power(2) @ np.square(term.values).sum(axis=0))[block.index] / 2
        return scores


def _cells(block: Block, space: Floats, fields: int) -> tuple[Any, Any]:
    """The sums of `kernels`. A dense column reads each in order, so they lie apart, where loops vectorise.

    A sparse column jumps between rows, so a row's sums lie together, in one cache line.
    """
    space = space[: fields * block.height]
    arrays = tuple(space.reshape(fields, -1) if block.rows is None else space.reshape(-1, fields).T)
    return arrays[:3], arrays[3:]
