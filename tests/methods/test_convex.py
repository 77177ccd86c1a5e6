import pickle
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.core.tensor import unfold
from mlmtl_cli.experiment.datasets.synthetic import draw_rows, tucker_weights
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Context
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Stop
from mlmtl_cli.solvers.tensor.trace_norm import fit_trace_norm
from tests.problems import convex_optimum, loss_value, ragged, trace_norms, whole_tensor

SIZES = [(3, 4, 5), (2, 3, 2, 4)]  # features last


def fit(name, data, loss="squared", **params):
    return get_method(name).fit(data, params, Context(get_likelihood(loss)))


def objective(result, data, penalties, **loss):
    tensor = whole_tensor(result.predictor, data.shape)
    return loss_value(data, result.predictor.predict(data), **loss) + trace_norms(tensor) @ penalties


def penalties_of(name, penalty, modes):
    return [penalty / modes] * modes if name == "mlmtl-c" else [penalty] + [0.0] * (modes - 1)


@pytest.mark.parametrize("name", ["mtl-c", "mlmtl-c"])
@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("penalty", [1e-3, 1.0, 15.0, 1e6])
def test_the_optimum_is_cvxpys(name, sizes, penalty):
    data = ragged(sizes)
    penalties = penalties_of(name, penalty, len(sizes))
    result = fit(name, data, penalty=penalty)
    assert result.stop is Stop.DUALITY_GAP
    assert objective(result, data, penalties) == pytest.approx(convex_optimum(data, penalties), rel=1e-4)
    assert objective(result, data, penalties) == pytest.approx(result.objective, rel=1e-5)


@pytest.mark.parametrize("max_iter", [1, 3, 10])
def test_the_gap_bounds_the_distance_to_the_optimum(max_iter):
    data = ragged(SIZES[0])
    result = fit("mlmtl-c", data, penalty=3.0, max_iter=max_iter)
    assert result.stop is Stop.MAX_ITER
    assert 0 < 1 - convex_optimum(data, [1.0] * 3) / result.objective <= result.gap


def test_the_sharp_gap_proves_the_same_in_fewer_iterations():
    rng = np.random.default_rng(0)
    problem = Problem(draw_rows(tucker_weights((12, 12, 12), 3, rng), 6, rng))
    plain, sharp = (fit_trace_norm(problem, [1.0] * 3, tol=1e-6, sharp=each) for each in (False, True))
    assert 1 - plain.objective / sharp.objective <= sharp.gap <= 1e-6
    assert sharp.iterations < 0.75 * plain.iterations


@pytest.mark.parametrize("latent", [False, True])
@pytest.mark.parametrize("kept_cells", [0, 200, 2**22])
def test_the_history_has_each_iterates_objective_whenever_it_is_computed(latent, kept_cells, monkeypatch):
    monkeypatch.setattr("mlmtl_cli.solvers.result.KEPT_CELLS", kept_cells)
    solve = partial(fit_trace_norm, Problem(ragged(SIZES[0])), [1.0] * 3, latent=latent)
    history = pickle.loads(pickle.dumps(solve(max_iter=6, traced=True).history))
    expected = [solve(max_iter=count).objective for count in range(1, 7)]
    assert [each.objective for each in history] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("unit", [1e-40, 1.0, 1e40])
def test_single_precision_limits_neither_the_range_nor_the_accuracy(unit):
    data = ragged(SIZES[0])
    result = fit("mlmtl-c", replace(data, x=data.x * unit), penalty=3.0 * unit, tol=1e-9)
    assert result.stop is Stop.DUALITY_GAP
    assert result.objective == pytest.approx(convex_optimum(data, [1.0] * 3), rel=1e-6)


def test_the_weights_have_the_ranks_that_a_high_penalty_leaves():
    rng = np.random.default_rng(0)
    data = draw_rows(tucker_weights((8, 8, 8), 2, rng), 20, rng)
    predictor = fit("mlmtl-c", data, penalty=60.0).predictor
    tensor = predictor.weights[:-1, :-1]
    assert [np.linalg.matrix_rank(unfold(tensor, axis), 1e-9) for axis in (2, 0, 1)] == list(predictor.ranks)


@pytest.mark.parametrize("weights", [(3.0, 0.5, 1.0), (0.0, 2.0, 0.0)])
def test_each_mode_can_have_its_own_penalty(weights):
    data = ragged(SIZES[0])
    result = fit("mlmtl-c", data, penalty=3.0, mode_weights=weights)
    assert objective(result, data, weights) == pytest.approx(convex_optimum(data, weights), rel=1e-4)


@pytest.mark.parametrize("name", ["latent", "scaled-latent"])
@pytest.mark.parametrize("sizes", SIZES)
@pytest.mark.parametrize("penalty", [0.05, 5.0])
def test_the_latent_norms_reach_cvxpys_optimum(name, sizes, penalty):
    data = ragged(sizes)
    penalties = penalty / np.roll(sizes, 1) ** (0.5 if name == "scaled-latent" else 0.0)
    result = fit(name, data, penalty=penalty)
    assert result.stop is Stop.DUALITY_GAP
    assert result.objective == pytest.approx(convex_optimum(data, penalties, latent=True), rel=1e-4)
    assert loss_value(data, result.predictor.predict(data)) == pytest.approx(
        result.objective - result.penalty_term
    )


@pytest.mark.parametrize("name", ["rr", "mtl-c", "mlmtl-c"])
@pytest.mark.parametrize("loss", ["logistic", "huber"])
@pytest.mark.parametrize("penalty", [0.05, 2.0])
def test_other_losses_reach_cvxpys_optimum(name, loss, penalty):
    data = ragged(SIZES[0], most=14)
    rng = np.random.default_rng(1)
    y = data.y + 0.3 * rng.standard_t(2, len(data))
    data = replace(data, y=np.sign(y) if loss == "logistic" else y, weights=rng.uniform(0.5, 2, len(data)))
    penalties, ridge = ([0.0] * 3, penalty) if name == "rr" else (penalties_of(name, penalty, 3), 0.0)
    result = fit(name, data, loss, penalty=penalty, delta=0.3)
    reached = objective(result, data, penalties, loss=loss, delta=0.3)
    reached += ridge * np.sum(whole_tensor(result.predictor, data.shape) ** 2)
    assert result.stop is Stop.DUALITY_GAP
    assert reached == pytest.approx(
        convex_optimum(data, penalties, ridge=ridge, loss=loss, delta=0.3), rel=1e-4
    )


@pytest.mark.parametrize("name", ["rr", "mtl-c", "mlmtl-c"])
@pytest.mark.parametrize("d", [3, 60])
def test_penalty_zero_gives_the_minimum_norm_fit(name, d):
    data = ragged((3, 4, d))
    data = replace(data, x=np.column_stack([data.x, data.x[:, 0]]))
    rows = data.take((data.tasks == data.tasks[0]).all(axis=1))
    weights, _ = fit(name, data, penalty=0.0).predictor.coefficients(data.tasks[:1])
    np.testing.assert_allclose(weights[0], np.linalg.pinv(rows.x) @ rows.y, atol=1e-8)


def test_a_tensor_too_large_for_memory_is_refused_before_any_work():
    rng = np.random.default_rng(0)
    data = Dataset(rng.normal(size=(2000, 5)), np.ones(2000), rng.integers(1000, size=(2000, 3)), (1000,) * 3)
    with pytest.raises(InputError, match=r"GB for .*5 × 1,000 × 1,000 × 1,000.*mlmtl-nc"):
        get_method("mlmtl-c").check(data, Context())
    assert fit("mlmtl-nc", data, penalty=1.0, ranks=2, max_iter=3).objective <= 2000.001
    assert fit("mtl-c", data, penalty=1.0).converged
