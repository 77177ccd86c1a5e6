"""Standard errors of the effects, each allowing for the uncertainty of all other terms."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.solvers.additive.equations import Equations

DRAWS = 6, 150  # the fewest and the most
EFFORT = 5000  # draws × √rows
LANE_CELLS = 2e7  # bounds the arrays of one solve
PRECISION = 1e-3  # of a variance
MAX_STEPS = 40


def with_errors(model: Additive, equations: Equations, seed: int) -> Additive:
    """`equations` are those that gave the terms of `model`. Its interaction is taken as known."""
    equations.refresh()
    lines = int(equations.terms[0].columns.searchsorted(1 + len(model.basis.lines)))
    draws = int(np.clip(EFFORT / len(equations.rows) ** 0.5, *DRAWS))
    rng, step = (
        np.random.default_rng(seed),
        max(int(LANE_CELLS // (len(equations.rows) + equations.starts[-1])), 1),
    )

    # A draw from the posterior solves the equations for a random pull. Only the part of it that other units
    # cause is estimated from the draws; a unit's own part is known exactly.
    caused = []
    for count in np.diff([*range(0, draws, step), draws]):
        pull = equations.moments(
            rng.standard_normal((count, len(equations.rows))) * np.sqrt(equations.weights)
        )
        pull += rng.standard_normal(pull.shape) / np.sqrt(equations.variances)[equations.slot]
        caused.append(_solved(equations, pull, PRECISION * 100) - equations.block_inverse(pull))
    shared = np.vstack([each[:, : equations.starts[1]] for each in caused])
    others = sum(np.square(each).sum(axis=0) for each in caused) / draws

    covariance = equations.block_inverse(_unit_pulls(equations, np.arange(shared.shape[1]), shared.shape[1]))
    covariance += shared.T @ shared / draws
    for first in range(0, lines, step):  # the lines' own errors are what is quoted, so they are exact
        chosen = np.arange(first, min(first + step, lines))
        exact = _solved(equations, _unit_pulls(equations, chosen, equations.starts[-1]), 0.0)[
            :, : shared.shape[1]
        ]
        covariance[chosen], covariance[:, chosen] = exact, exact.T
    variances = [np.diag(covariance)[None]]
    variances += [
        equations.block_variances(at) + equations.of_term(others, at) for at in range(1, len(model.terms))
    ]
    terms = (
        replace(term, errors=np.sqrt(model.noise * np.maximum(each, 0.0)).astype(np.float32))
        for term, each in zip(model.terms, variances, strict=True)
    )
    return replace(model, terms=tuple(terms), covariance=model.noise * covariance)


def _unit_pulls(equations: Equations, chosen: np.ndarray, width: int) -> Floats:
    pulls = np.zeros((len(chosen), width))
    pulls[np.arange(len(chosen)), chosen] = 1.0
    return pulls


def _solved(equations: Equations, pull: Floats, enough: float) -> Floats:
    effects = equations.zeros(len(pull))

    def done(steps: int, excess: Floats) -> bool:
        reached = np.einsum("kp,kp->k", pull, effects)
        return steps >= MAX_STEPS or bool((excess <= enough + PRECISION / 10 * reached).all())

    equations.solve(np.zeros((len(pull), len(equations.rows)), dtype=np.float32), effects, done, pull)
    return effects
