"""Standard errors of the effects, each allowing for the uncertainty of all other terms."""

from dataclasses import replace

import numpy as np

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.predictors.additive import Additive
from mlmtl_cli.solvers.additive.equations import Equations

DRAWS = 6, 48  # the fewest and the most
EFFORT = 1200  # draws × √rows
SYSTEM_CELLS = 5e6  # bounds the arrays of one solve
PRECISION = 1e-3  # of a variance
MAX_STEPS = 40


def with_errors(model: Additive, equations: Equations, seed: int) -> Additive:
    """`equations` are those that gave the terms of `model`."""
    equations.refresh()
    lines = int(equations.terms[0].columns.searchsorted(1 + len(model.basis.lines)))
    draws = int(np.clip(EFFORT / len(equations.rows) ** 0.5, *DRAWS))
    rng, size, width = np.random.default_rng(seed), equations.starts[-1], equations.starts[1]
    step = max(int(SYSTEM_CELLS // (len(equations.rows) + size)), 1)

    # The shared lines are what is quoted, so their covariances with all else are solved for. Those that
    # levels also have, the constant among them, cause most of the uncertainty of a level with many rows.
    varying = np.concatenate([[0], *(term.columns for term in equations.terms[1:])])
    anchors = np.flatnonzero(np.isin(equations.terms[0].columns[:lines], varying))[:step]
    exact, anchored = np.empty((lines, width)), np.empty((len(anchors), size))
    for first in range(0, lines, step):
        chosen = np.arange(first, min(first + step, lines))
        solved = _solved(equations, _unit_vectors(equations, chosen, size), 0.0)
        exact[chosen] = solved[:, :width]
        anchored[np.isin(anchors, chosen)] = solved[np.isin(chosen, anchors)]
    regression = np.linalg.lstsq(anchored[:, anchors], anchored, rcond=1e-8)[0]

    # A draw from the posterior solves the equations for a random right-hand side. A unit's own part of it is
    # known exactly, and so is the anchors' part. Only the rest is estimated from the draws.
    others, shared = np.einsum("ap,ap->p", anchored, regression), []
    for count in np.diff([*range(0, draws, step), draws]):
        right_side = equations.moments(
            rng.standard_normal((count, len(equations.rows))) * np.sqrt(equations.weights)
        )
        right_side += equations.prior.apply(equations.prior.draw(rng.standard_normal(right_side.shape)))
        draw = _solved(equations, right_side, PRECISION * 100)
        caused = draw - equations.block_inverse(right_side)
        shared.append(caused[:, :width].copy())
        others += np.square(caused - draw[:, anchors] @ regression).sum(axis=0) / draws

    covariance = equations.block_inverse(_unit_vectors(equations, np.arange(width), width))
    covariance += sum(each.T @ each for each in shared) / draws
    covariance[:lines], covariance[:, :lines] = exact, exact.T
    variances = [np.diag(covariance)[None]]
    variances += [
        equations.block_variances(at) + equations.of_term(others, at) for at in range(1, len(model.terms))
    ]
    terms = (
        replace(term, errors=np.sqrt(model.noise * np.maximum(each, 0.0)).astype(np.float32))
        for term, each in zip(model.terms, variances, strict=True)
    )
    return replace(model, terms=tuple(terms), covariance=model.noise * covariance)


def _unit_vectors(equations: Equations, chosen: np.ndarray, width: int) -> Floats:
    vectors = np.zeros((len(chosen), width))
    vectors[np.arange(len(chosen)), chosen] = 1.0
    return vectors


def _solved(equations: Equations, right_side: Floats, enough: float) -> Floats:
    effects = equations.zeros(len(right_side))

    def done(steps: int, excess: Floats) -> bool:
        reached = np.einsum("kp,kp->k", right_side, effects)
        return steps >= MAX_STEPS or bool((excess <= enough + PRECISION * reached).all())

    equations.solve(
        np.zeros((len(right_side), len(equations.rows)), dtype=np.float32), effects, done, right_side
    )
    return effects
