"""The multilinear machine as a hierarchical model, sampled by the same sweep. It has nothing to tune.

Each component of each view or task mode has a normal prior whose precision is sampled too, after
the libFM sampler. Two classes use the Pólya-Gamma augmentation of Polson et al. (2013).
"""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.solvers.machines.design import Design, design_of
from mlmtl_cli.solvers.machines.model import Machine, ProductTerm, diverged
from mlmtl_cli.solvers.machines.start import Objective, start
from mlmtl_cli.solvers.machines.sweep import Sweep
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Fit, Stop

MAX_STORED_BYTES = 500 * 10**6
BURN_IN = 0.2  # the share of the sweeps that is dropped
RATE = 0.1  # twice the rate of each precision's Gamma(1/2, ·) prior
CONSTANT_PRECISION = 10.0
LOOSE, TIGHT = 3.0, 100.0  # precisions in the first sweep
NOISE_FREEDOM = 10.0  # the noise of an id or a level is shrunk as by so many typical rows


@np.errstate(over="ignore", invalid="ignore")  # reported as divergence
def fit_gibbs(
    problem: Problem,
    *,
    rank: int = 20,
    sweeps: int = 100,
    draws: int = 40,
    logistic: bool = False,
    seed: int = 0,
    max_bytes: int = MAX_STORED_BYTES,
) -> Fit:
    design, rng = problem.once(design_of, not logistic), np.random.default_rng(seed)
    machine = _start(design, rank, logistic, rng)
    y, unit, mean = design.y, 1.0, float(machine.offset.values[0, 0])
    if not logistic:  # the priors suit a target of unit variance
        unit = float(np.sqrt(np.average((y - mean) ** 2, weights=design.weights))) or 1.0
        y, machine.offset.values[:] = (y - mean) / unit, 0.0
    sweep, noise, burn_in = Sweep(machine, rng), Noise(design, rng), int(BURN_IN * sweeps)
    draws = min(draws, _affordable(machine, logistic, max_bytes))
    store = _Store(machine, sweeps - burn_in, draws, logistic, machine.factors[sweep.order[-1]])
    for done in range(sweeps):
        if not np.isfinite(sweep.scores).all():
            raise diverged()
        if logistic:
            precision = polya_gamma(design.weights, sweep.scores, rng)
            sweep.run(precision, design.weights * y / (2 * precision) - sweep.scores)
        else:
            residual = y - sweep.scores
            sweep.run(noise.draw(residual), residual)
        _draw_priors(machine, rng)
        if done >= burn_in:
            store.add(done - burn_in)
    for term in machine.factors[-1], *machine.specific:
        store.arrays[term] *= unit
    predictor = machine.predictor(logistic, list(store.arrays.values()))
    return Fit(replace(predictor, offset=np.array([mean])), Stop.SAMPLED, sweeps)


def _start(design: Design, rank: int, logistic: bool, rng: np.random.Generator) -> Machine:
    """Only a view's own component, and those of all views at once, are loose in the first sweep.

    Precisions mix slowly, so a chain that starts by spreading each effect over many components stays noisy.
    """
    objective = Objective("anchored", rank, TIGHT, TIGHT, anchor=TIGHT, logistic=logistic, unit_rows=True)
    machine, views = start(design, objective, rng), len(design.views)
    for view, block in enumerate(design.views):
        strength = machine.factors[view].strength
        strength[view : view + 1] = strength[views :: views + 1] = LOOSE * block.size
        machine.constants[view].strength[:] = CONSTANT_PRECISION
        if logistic and block.rows is None:  # numbers often all but separate the classes, by large weights
            machine.specific[view].strength[:] = LOOSE / 10 * block.size
    for term in *machine.factors, *machine.specific:
        term.best = term.values.copy()
    return machine


class Noise:
    """A row's precision is a common one, times a factor for each of its levels and each id that recurs."""

    def __init__(self, design: Design, rng: np.random.Generator) -> None:
        self.weights, self.rng = design.weights, rng
        blocks = design.modes if design.is_condensed else design.blocks
        recurring = [block for block in blocks if self.weights.sum() >= NOISE_FREEDOM * block.height]
        self.indices = [block.index.astype(np.intp) for block in recurring]
        self.counts = [np.bincount(index, self.weights) for index in self.indices]
        self.factors = [np.ones_like(count) for count in self.counts]
        self.relative = self.weights.copy()

    def draw(self, residual: Floats) -> Floats:
        """(n,) precisions, times the row weights."""
        squares = residual**2
        common = _precision(self.weights.sum(), self.relative @ squares, 1.0, self.rng)
        for index, count, factor in zip(self.indices, self.counts, self.factors, strict=True):
            sums = common * np.bincount(index, self.relative * squares) / factor
            drawn = self.rng.gamma((NOISE_FREEDOM + count) / 2, 2 / (NOISE_FREEDOM + sums))
            self.relative *= (drawn / factor)[index]
            factor[:] = drawn
        return common * self.relative


def _precision(count: float, squares: Floats | float, rate: float, rng: np.random.Generator) -> Floats:
    """Draw the precision of `count` normal values, under the prior Gamma(1/2, rate/2)."""
    return rng.standard_gamma((1 + count) / 2, np.shape(squares)) * 2 / (rate + squares)


def _draw_priors(machine: Machine, rng: np.random.Generator) -> None:
    design = machine.design
    for block, term in *zip(design.views, machine.factors, strict=False), *machine.linear:
        term.strength[:] = _precision(len(block.features), term.squares(), RATE / block.size, rng)
    # Levels scatter about a mean, which a view has as its constant.
    for term in machine.factors[len(design.views) :]:
        levels = term.values.shape[1]
        term.strength[:] = _precision(levels + 1, term.squares() + term.centre**2, RATE, rng)
        spread = 1 / np.sqrt((levels + 1) * term.strength)
        term.centre[:] = rng.normal(term.values.sum(axis=1) / (levels + 1), spread)


def polya_gamma(shape: Floats, scores: Floats, rng: np.random.Generator) -> Floats:
    """Draws of PG(shape, scores), an infinite sum of gamma variables.

    Two terms are exact, and one gamma variable with the right mean and variance stands for the rest.
    """
    size = np.maximum(np.abs(scores), 1e-2)
    tanh = np.tanh(size / 2)
    mean, variance = tanh / (2 * size), (2 * tanh - size * (1 - tanh**2)) / (4 * size**3)
    scales = 2 / (size**2 + (np.pi * np.array([[1.0], [3.0]])) ** 2)
    mean, variance = mean - scales.sum(axis=0), variance - np.square(scales).sum(axis=0)
    head = (scales * rng.standard_gamma(shape, scales.shape)).sum(axis=0)
    return np.maximum(head + rng.gamma(shape * mean**2 / variance, variance / mean), 1e-300)


def _affordable(machine: Machine, logistic: bool, max_bytes: int) -> int:
    """How many single-precision draws fit in `max_bytes`; at least one."""
    rank = len(machine.factors[0].values)
    each = 4 * (rank + 1) * sum(block.width + 2 for block in machine.design.blocks)
    # A task's own weight takes an 8-byte key or a blank neighbour, and may bring a mean with it.
    own = 4 * sum(term.values.size for term in machine.specific)
    return max((max_bytes - 8 * own) // (each + 4 * own * logistic), 1)


class _Store:
    """Evenly spaced draws. Predictions are averaged, never factors, whose signs and scales drift.

    For numbers, the linear terms and each component's last factor are kept as conditional means. That has the
    same expectation as the draw and less noise, and the linear terms need only their running average.
    """

    def __init__(self, machine: Machine, sweeps: int, draws: int, logistic: bool, last: ProductTerm) -> None:
        kept = np.linspace(sweeps - 1, 0, min(draws, sweeps), dtype=int)
        self.slots = {int(done): slot for slot, done in enumerate(kept)}
        self.sweeps, self.averaged = sweeps, [] if logistic else machine.specific
        self.last = None if logistic else last
        self.arrays = {
            term: np.zeros_like(term.values)
            if term in self.averaged
            else np.empty((len(kept) * len(term.values), term.values.shape[1]), dtype=np.float32)
            for term in machine.terms
        }

    def add(self, done: int) -> None:
        for term, array in self.arrays.items():
            if term in self.averaged:
                array += term.best / self.sweeps
            elif done in self.slots:
                top = self.slots[done] * len(term.values)
                array[top : top + len(term.values)] = term.best if term is self.last else term.values
