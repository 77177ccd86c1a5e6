from dataclasses import replace

import numpy as np
import pytest

from mlmtl_cli.core.errors import FitError
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Context
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Stop
from mlmtl_cli.solvers.tensor.linalg import svd
from mlmtl_cli.solvers.tensor.tucker import fit_tucker
from tests.problems import convex_optimum, draw, loss_value, ragged


def objective(data, core, matrices, penalty, **loss):
    letters = "abcde"[: len(matrices)] if core is not None else "a" * len(matrices)
    rows = [matrix[levels] for matrix, levels in zip(matrices, data.tasks.T, strict=False)] + [
        data.x @ matrices[-1]
    ]
    parts, subscripts = ([], []) if core is None else ([core], [letters])
    scores = np.einsum(",".join(subscripts + [f"n{letter}" for letter in letters]) + "->n", *parts, *rows)
    return loss_value(data, scores, **loss) + penalty * sum(np.sum(part**2) for part in (*parts, *matrices))


def largest_slope(data, factors, penalty, **loss):
    core = None if factors.core is None else factors.core.copy()
    matrices = [matrix.copy() for matrix in factors.matrices]
    slopes = []
    for part in matrices + ([] if core is None else [core]):
        for index in np.ndindex(part.shape):
            values, kept = [], part[index]
            for step in 1e-6, -1e-6:
                part[index] = kept + step
                values.append(objective(data, core, matrices, penalty, **loss))
            part[index] = kept
            slopes.append((values[0] - values[1]) / 2e-6)
    return np.abs(slopes).max()


@pytest.mark.parametrize(
    ("sizes", "ranks"),
    [
        ((4, 5, 6), (3, 2, 3)),
        ((3, 2, 4, 5), (2, 2, 2, 3)),
        ((7, 6, 32), (3, 3, 3)),
        ((4, 5, 6), 3),
        ((20, 6), 3),
        ((2, 3, 70), (2, 2, 2)),  # far more features than rows
    ],
)
@pytest.mark.parametrize("penalty", [0.05, 1.0])
def test_the_objective_never_rises_and_its_gradient_vanishes(sizes, ranks, penalty):
    data = ragged(sizes)
    fit = fit_tucker(Problem(data.stats), penalty, ranks, tol=1e-14, max_iter=20_000)
    history = [objective for _, objective in fit.history]
    factors = fit.state.factors
    assert fit.stop is Stop.STATIONARY
    assert np.diff(history).max() <= 1e-10 * history[0]
    assert fit.objective < 0.7 * data.y @ data.y  # zero is stationary too
    assert fit.objective == pytest.approx(objective(data, factors.core, factors.matrices, penalty))
    assert largest_slope(data, factors, penalty) < 1e-4


@pytest.mark.parametrize("loss", ["logistic", "huber"])
def test_the_gradient_vanishes_under_other_losses(loss):
    data = ragged((4, 5, 6), most=20)
    data = replace(data, y=np.sign(data.y)) if loss == "logistic" else data
    params = {"penalty": 0.5, "ranks": 2, "delta": 0.05, "tol": 1e-13}
    fit = get_method("mlmtl-nc").fit(data, params, Context(get_likelihood(loss)))
    assert fit.converged
    assert np.corrcoef(fit.predictor.predict(data), data.y)[0, 1] > 0.5
    assert largest_slope(data, fit.state.factors, 0.5, loss=loss, delta=0.05) < 1e-3


def test_a_full_rank_matrix_factorisation_is_the_trace_norm_problem():
    data = ragged((3, 4, 5))
    fit = get_method("mtl-nc").fit(data, {"penalty": 1.0, "ranks": 5, "tol": 1e-10}, Context())
    assert fit.objective == pytest.approx(convex_optimum(data, [2.0, 0, 0]), rel=1e-6)


def test_factorising_one_mode_alone_is_that_modes_trace_norm_problem():
    data = ragged((3, 4, 5))
    params = {"penalty": 1.0, "ranks": 4, "mode_weights": (0.0, 0.0, 4.0), "tol": 1e-10}
    fit = get_method("mlmtl-nc").fit(data, params, Context())
    # min |G|² + 4|A|² over AG = W is 2·√4 times the trace norm of W.
    assert fit.objective == pytest.approx(convex_optimum(data, [0, 0, 4.0]), rel=1e-6)


def test_a_rank_above_a_modes_size_is_cut_and_reported():
    rng = np.random.default_rng(0)
    fit = fit_tucker(Problem(draw(rng, rng.normal(size=(5, 8, 7)), 20)), 0.01, (6, 6, 6))
    assert fit.predictor.describe() == {"ranks": [6, 5, 6]}


def test_components_that_died_at_a_high_penalty_return_at_a_lower_one():
    stats = ragged((6, 5, 6), most=20).stats
    high = fit_tucker(Problem(stats), 25.0, (2, 2, 2))
    assert high.predictor.describe()["ranks"] != [2, 2, 2]
    warm = fit_tucker(Problem(stats), 0.1, (2, 2, 2), warm=high.state)
    assert warm.objective == pytest.approx(fit_tucker(Problem(stats), 0.1, (2, 2, 2)).objective, rel=1e-4)


def test_a_failed_svd_is_retried_once(monkeypatch):
    def fail(*args, **options):
        raise np.linalg.LinAlgError

    monkeypatch.setattr("numpy.linalg.svd", fail)
    np.testing.assert_allclose(svd(np.diag([1.0, 3.0]))[1], [3.0, 1.0])
    monkeypatch.setattr("scipy.linalg.svd", fail)
    with pytest.raises(FitError, match="SVD"):
        svd(np.eye(2))
