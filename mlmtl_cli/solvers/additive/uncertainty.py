"""What is uncertain about the effects, all together.

The few effects that get quoted are solved for exactly, with a sandwich for uneven noise. What they leave
uncertain about all the others comes from draws from the posterior.
"""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.likelihoods import Likelihood
from mlmtl_cli.core.threads import in_parallel
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.solvers.additive.equations import Equations
from mlmtl_cli.solvers.additive.lanes import LANES, bundled, unbundled
from mlmtl_cli.solvers.additive.structure import kernel_columns

DRAWS = 8, 48  # the fewest and the most
EFFORT = 1500  # draws × √rows
SYSTEM_CELLS = 5e6  # bounds the arrays of one solve, and what is kept of one term
FEW_EFFECTS = 40  # a term of features' values with no more than these is quoted too
FEWEST_CLUSTERS = 10
MOST_LEVERAGE = 0.5  # it comes from a few draws, and so may pass 1
PRECISION = 1e-4  # of a variance
MAX_STEPS = 80


def with_errors(
    model: Additive, equations: Equations, residuals: Floats | None, likelihood: Likelihood, seed: int
) -> Additive:
    """`equations` gave the terms of `model`. Without `residuals`, the likelihood fixes the noise."""
    equations.refresh()
    quoted, size, count = _quoted(model, equations), equations.starts[-1], len(equations.rows)
    step = max(int(SYSTEM_CELLS // (count + size)) // LANES, 1) * LANES

    def of_units(first: int) -> Floats:
        units = 1.0 * (np.arange(size) == quoted[first : first + step, None])
        return _solved(equations, units, PRECISION).astype(np.float32)

    solved = np.vstack(in_parallel(of_units, range(0, len(quoted), step)))
    exact = solved[:, quoted].astype(float)
    exact, spread = (exact + exact.T) / 2, np.sqrt(np.abs(np.diag(exact))) + 1e-150
    regression = (
        np.linalg.pinv(exact / np.outer(spread, spread), 1e-7, True) / np.outer(spread, spread)
    ) @ solved
    regression[:, quoted] = np.eye(len(quoted))

    def of_quoted(covariance: Floats) -> Floats:
        values, vectors = np.linalg.eigh(covariance / np.outer(spread, spread))
        return (vectors * np.sqrt(values.clip(0))).T * spread @ regression

    # A draw from the posterior solves the equations for a random right-hand side. A unit's own part of it is
    # known exactly, so only the rest is estimated from the draws.
    rng, draws = np.random.default_rng(seed), int(np.clip(EFFORT / count**0.5, *DRAWS))
    others, doubts = np.zeros(size), [of_quoted(exact)]
    for systems in np.diff([*range(0, draws, step), draws]):
        right_side = equations.moments(rng.standard_normal((systems, count)) * np.sqrt(equations.weights))
        drawn = equations.prior.draw(rng.standard_normal(right_side.shape))
        right_side += equations.pulls(drawn)
        draw = _solved(equations, right_side, PRECISION / 10, 0.1)  # it spans many variances
        draw -= draw[:, quoted] @ regression
        alone = unbundled(equations.block_inverse(bundled(right_side)), systems)
        others += np.square(draw - alone).sum(axis=0) / draws
        doubts.append(draw / np.sqrt(draws))
    if residuals is not None and len(quoted) * count <= 10 * SYSTEM_CELLS:
        residuals = residuals / np.sqrt(model.noise)
        noises = _noises(residuals, doubts, equations, model.noise * (likelihood.link_name != "identity"))
        doubts[0] = of_quoted(_sandwich(exact, solved, residuals, noises, equations, model))
    others += np.square(doubts[0]).sum(axis=0)

    every, terms = np.vstack(doubts, dtype=np.float32), []
    for number, term in enumerate(model.terms):
        own = equations.of_term(every, number)
        if number and equations.starts[number] not in quoted:
            variances = equations.block_variances(number) + equations.of_term(others, number)
        else:
            variances = np.square(own).sum(axis=0)
        errors = np.sqrt(model.noise * variances).astype(np.float32)
        terms.append(
            replace(
                term, errors=errors, doubts=own[-draws * bool(number and own.size > SYSTEM_CELLS) :].copy()
            )
        )
    shared = every[:, : equations.starts[1]].astype(float)
    return replace(model, terms=tuple(terms), covariance=model.noise * shared.T @ shared)


def _quoted(model: Additive, equations: Equations) -> Ints:
    """The places of the shared effects but for curves and kernels, and of small terms of features."""
    columns, starts = equations.terms[0].columns, model.basis.curve_starts[[0, len(model.basis.curves)]]
    found = [
        np.flatnonzero(
            (columns < starts[0]) | (columns >= starts[1]) & ~np.isin(columns, kernel_columns(model.basis))
        )
    ]
    for number, term in enumerate(equations.terms[1:], 1):
        own = np.arange(*equations.starts[number : number + 2])
        if min(term.index) >= equations.rows.first_factor and len(own) <= FEW_EFFECTS:
            found.append(own)
    return np.concatenate(found)


def _noises(residuals: Floats, doubts: list[Floats], equations: Equations, link_unit: float) -> Floats:
    """Each row's noise variance over the usual one. `link_unit` turns a score's variance into the link's."""
    weights = equations.weights
    of_quoted, *of_others = (np.square(equations.scores(each)).sum(axis=0) for each in doubts)
    # The rows that weigh most in an estimate are fitted most closely, and so look the least noisy.
    leverage = (weights * (of_quoted + sum(of_others))).clip(0, MOST_LEVERAGE)
    squares = weights * (residuals / (1 - leverage)) ** 2
    # A category's only row shows no noise at all, and nor do rows whose counts are all 0.
    unknown = np.minimum(of_quoted * np.maximum(weights, link_unit), 1.0) ** 2
    return unknown + (1 - unknown) * squares / (squares.mean() + 1e-300)


def _sandwich(
    covariance: Floats,
    solved: Floats,
    residuals: Floats,
    noises: Floats,
    equations: Equations,
    model: Additive,
) -> Floats:
    """With each row's own noise in place of the usual one. An effect whose errors go together within the
    tasks by more than chance, as in a series, gets the variance that is clustered by task."""
    weights = equations.weights
    influence = equations.scores(solved) * np.sqrt(weights).astype(np.float32)
    covariance = covariance + (influence * (noises - 1).astype(np.float32)) @ influence.T
    of_tasks = [
        at for at, term in enumerate(equations.terms) if at and max(term.index) < equations.rows.modes
    ]
    number = max(of_tasks, key=lambda at: len(equations.units[at]), default=0)
    if (clusters := len(equations.units[number])) < FEWEST_CLUSTERS:
        return covariance
    unit, span = equations.units[number].of_row, slice(*equations.starts[number : number + 2])
    own = np.einsum("nk,nk->n", equations.z[number], model.terms[number].effects[unit]) / np.sqrt(model.noise)
    sums = np.array([np.bincount(unit, each * np.sqrt(weights) * (residuals + own)) for each in influence])
    of_priors = np.square(solved) * equations.prior.precision
    clustered = (
        np.square(sums).sum(axis=1) * clusters / (clusters - 1)
        + of_priors.sum(axis=1)
        - of_priors[:, span].sum(axis=1)
    )
    ratios = clustered / np.maximum(np.diag(covariance), 1e-300)
    factors = np.sqrt(np.where(ratios > 1 + 2 * np.sqrt(2 / clusters), ratios, 1.0))
    return covariance * np.outer(factors, factors)


def _solved(equations: Equations, right_side: Floats, precision: float, enough: float = 0.0) -> Floats:
    effects = equations.zeros(len(right_side))

    def done(steps: int, excess: Floats, fallen: Floats) -> bool:
        return steps >= MAX_STEPS or bool((excess <= enough + precision * fallen).all())

    equations.solve(
        np.zeros((len(right_side), len(equations.rows)), dtype=np.float32), effects, done, right_side
    )
    return effects
