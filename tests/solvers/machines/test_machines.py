"""The factorization machines against explicit tensors, sums over pairs and closed forms."""

from dataclasses import replace
from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import approx_fprime
from sklearn.linear_model import Ridge

from mlmtl_cli.core.errors import FitError
from mlmtl_cli.solvers.machines import adagrad
from mlmtl_cli.solvers.machines.descent import Descent, fit_descent
from mlmtl_cli.solvers.machines.design import design_of
from mlmtl_cli.solvers.machines.gibbs import fit_gibbs
from mlmtl_cli.solvers.machines.kernels import CACHED_ROWS
from mlmtl_cli.solvers.machines.start import Objective, plain_constants, start
from mlmtl_cli.solvers.machines.sweep import Sweep
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.result import Stop
from tests.view_problems import dense, from_views, mixed_views, side_by_side, weight_table

OBJECTIVES = {
    "mfm-t": Objective("published", 2, 0.02),
    "mfm-f": Objective("published", 2, 0.02, 0.1),
    "mfm-f-s": Objective("published", 2, 0.02, 0.1, grouped=True),
    "intercept": Objective("published", 2, 0.02, 0.1, grouped=True, intercept=True),
    "anchored": Objective("anchored", 2, 1.0, 3.0, anchor=5.0),
    "tf": Objective("highest", 2, 0.005),
    "fm": Objective("pairwise", 2, 1.0, 3.0),
}
every_machine = pytest.mark.parametrize("name", OBJECTIVES)
both_losses = pytest.mark.parametrize("logistic", [False, True])


def objective_of(name, logistic):
    """The logistic loss is the smaller, so it takes a lower penalty to keep the products alive."""
    objective = OBJECTIVES[name]
    return replace(objective, logistic=True, penalty=objective.penalty / 4) if logistic else objective


def parameters(predictor):
    """Plain arrays, without the rows that stand for unseen levels."""
    views = len(predictor.constants)
    return {
        "offset": [predictor.offset],
        "theta": list(predictor.factors[:views]),
        "b": list(predictor.constants),
        "phi": [table[:-1] for table in predictor.factors[views:]],
        "w": [table[:, 0] for table in predictor.shared],
        "levels": [table[:-1, 0] for table in predictor.levels],
        "u": [
            weight_table(weights, len(predictor.tasks), len(table))
            for weights, table in zip(predictor.specific, predictor.factors, strict=False)
        ],
    }


def task_of(data):
    return np.unique(data.tasks, axis=0, return_inverse=True)[1].ravel()


def naive_scores(p, data, pairwise):
    """By the whole weight tensor, or by the sum over all pairs of columns."""
    views = [dense(view) for view in data.views.values()]
    levels = [np.eye(size)[codes] for size, codes in zip(data.shape, data.tasks.T, strict=True)]
    scores = p["offset"][0] + sum(x @ w for x, w in zip(views, p["w"], strict=False))
    scores = scores + sum(x @ w for x, w in zip(levels, p["levels"], strict=False))
    scores = scores + sum((x * u[task_of(data)]).sum(axis=1) for x, u in zip(views, p["u"], strict=False))
    if pairwise:
        x, v = np.hstack(views + levels), np.vstack(p["theta"] + p["phi"])
        return scores + sum(v[i] @ v[j] * x[:, i] * x[:, j] for i, j in combinations(range(len(v)), 2))
    factors = [np.vstack(pair) for pair in zip(p["b"], p["theta"], strict=True)] + p["phi"]
    inputs = [np.column_stack([np.ones(len(x)), x]) for x in views] + levels
    axes = "abcde"[: len(inputs)]
    tensor = np.einsum(",".join(f"{axis}r" for axis in axes) + f"->{axes}", *factors)
    return scores + np.einsum(f"{axes}," + ",".join(f"n{axis}" for axis in axes) + "->n", tensor, *inputs)


def naive_objective(p, data, objective):
    def squares(arrays):
        return sum(np.square(array).sum() for array in arrays)

    scores, weights = naive_scores(p, data, objective.form == "pairwise"), data.weights
    if objective.form in ("published", "highest"):
        weights = weights / np.bincount(task_of(data), weights)[task_of(data)]
    value = weights @ (np.log1p(np.exp(-data.y * scores)) if objective.logistic else (data.y - scores) ** 2)
    value += objective.penalty * squares(p["theta"])
    if objective.form == "anchored":
        away = [
            *(np.array(p["b"]) - plain_constants(len(p["b"]), objective.rank)),
            *(f - 1 for f in p["phi"]),
        ]
        value += objective.anchor * squares(away)
    else:
        value += objective.penalty * squares(p["b"] + p["phi"])
    if objective.form == "pairwise":
        return value + objective.linear_penalty * squares(p["w"] + p["levels"])
    value += weights.sum() / data.weights.sum() / 4 * squares(p["levels"])
    if objective.grouped:
        return value + objective.linear_penalty * sum(np.linalg.norm(u, axis=0).sum() for u in p["u"])
    return value + (objective.linear_penalty or 0) * squares(p["u"])


def gradient(p, key, index, data, objective):
    """By finite differences, for the array p[key][index]."""
    array = p[key][index]

    def value(flat):
        arrays = [*p[key][:index], flat.reshape(array.shape), *p[key][index + 1 :]]
        return naive_objective(p | {key: arrays}, data, objective)

    return approx_fprime(array.ravel(), value).reshape(array.shape)


@both_losses
@pytest.mark.parametrize(
    ("name", "solve"),
    [(name, fit_descent) for name in OBJECTIVES]
    + [(name, adagrad.fit_adagrad) for name in OBJECTIVES if name != "fm"],
)
def test_scores_and_objective_are_those_of_the_explicit_model(name, logistic, solve):
    data = mixed_views(shape=(3, 2), logistic=logistic)
    objective = objective_of(name, logistic)
    fit = solve(Problem(data), objective, max_iter=6)
    p = parameters(fit.predictor)
    assert min(np.abs(theta).max() for theta in p["theta"]) > 1e-3
    np.testing.assert_allclose(fit.predictor.predict(data), naive_scores(p, data, name == "fm"), atol=1e-12)
    assert fit.objective == pytest.approx(naive_objective(p, data, objective), rel=1e-10)


@both_losses
@every_machine
def test_the_objective_never_rises_and_cached_scores_do_not_drift(name, logistic):
    data, objective = mixed_views(logistic=logistic), objective_of(name, logistic)
    machine = start(design_of(Problem(data)), objective, np.random.default_rng(0))
    descent = Descent(machine, objective)
    values = [descent.value]
    for _ in range(40):
        descent.step()
        values.append(descent.value)
    assert np.diff(values).max() <= 1e-12
    assert values[-1] < 0.95 * values[0]
    np.testing.assert_allclose(descent.sweep.scores, Sweep(machine).scores, atol=1e-11)


@both_losses
@every_machine
def test_finite_differences_vanish_at_convergence(name, logistic):
    data, objective = mixed_views(logistic=logistic), objective_of(name, logistic)
    fit = fit_descent(Problem(data), objective, tol=1e-13, max_iter=5000)
    p = parameters(fit.predictor)
    assert fit.stop is Stop.STATIONARY
    held = {"b"} if name in ("tf", "fm") else set()
    held |= set() if name in ("fm", "intercept") else {"offset"}
    for key in p.keys() - held:
        for index, array in enumerate(p[key]):
            slopes = gradient(p, key, index, data, objective)
            smooth = array.any(axis=0) if key == "u" and objective.grouped else ...
            assert np.abs(slopes.T[smooth]).max(initial=0) < 1e-4, key


def without_products(data, objective):
    machine = start(design_of(Problem(data)), objective, np.random.default_rng(0))
    machine.factors[-1].values[:], machine.factors[-1].strength[:] = 0.0, np.inf
    descent = Descent(machine, objective)
    descent.balanced = False
    for _ in range(200):
        descent.step()
    return np.hstack(parameters(machine.predictor())["u"])


def test_with_task_factors_held_at_zero_mfm_f_is_a_ridge_for_each_task():
    data = mixed_views()
    found = without_products(data, OBJECTIVES["mfm-f"])
    for task, weights in enumerate(found):
        rows = data.take(data.tasks[:, 0] == task)
        ridge = Ridge(0.1, fit_intercept=False).fit(
            side_by_side(rows), rows.y, rows.weights / rows.weights.sum()
        )
        np.testing.assert_allclose(weights, ridge.coef_, atol=1e-8)


def test_with_task_factors_held_at_zero_mfm_f_s_is_a_group_lasso_over_features():
    data = mixed_views()
    task, u = data.tasks[:, 0], cp.Variable((3, 9))
    residuals = data.y - cp.sum(cp.multiply(side_by_side(data), u[task]), axis=1)
    loss = data.weights / np.bincount(task, data.weights)[task] @ cp.square(residuals)
    cp.Problem(cp.Minimize(loss + 0.5 * cp.sum(cp.norm(u, axis=0)))).solve(cp.SCS, eps=1e-10)
    found = without_products(data, replace(OBJECTIVES["mfm-f-s"], linear_penalty=0.5))
    assert 0 < found.any(axis=0).sum() < 9
    np.testing.assert_allclose(found, u.value, atol=1e-6)


def test_tf_on_one_identity_view_shrinks_the_singular_values():
    targets = np.random.default_rng(0).normal(size=(4, 6))
    task, column = np.indices(targets.shape).reshape(2, -1)
    data = from_views([sparse.eye_array(6, format="csr")[column]], targets.ravel(), task)
    fit = fit_descent(
        Problem(data), Objective("highest", 2, 0.5 / 6), tol=1e-15, max_iter=2000
    )  # each row weighs 1/6
    left, values, right = np.linalg.svd(targets - targets.mean())
    expected = targets.mean() + left[:, :2] * (values[:2] - 0.5) @ right[:2]
    np.testing.assert_allclose(fit.predictor.predict(data), expected.ravel(), atol=1e-6)


def test_a_view_too_tall_for_the_cache_is_swept_correctly():
    rng, rows = np.random.default_rng(0), CACHED_ROWS + 10
    view = sparse.csr_array(
        (np.arange(1.0, rows + 1) / 2**17, rng.integers(50, size=rows), np.arange(rows + 1))
    )
    data = from_views([view], view @ rng.normal(size=50) + rng.normal(size=rows), np.zeros(rows, dtype=int))
    fit = fit_descent(Problem(data), Objective("anchored", 1, 1e15, 2.0, anchor=1e15), max_iter=2)
    expected = view @ (view.T @ (data.y - data.y.mean()) / (view.power(2).sum(axis=0) + 2.0)) + data.y.mean()
    np.testing.assert_allclose(fit.predictor.predict(data), expected, atol=1e-8)


def test_fm_without_factors_is_ridge():
    data = mixed_views()
    fit = fit_descent(Problem(data), Objective("pairwise", 1, 1e12, 3.0), tol=0, max_iter=500)
    columns = np.hstack([side_by_side(data), np.eye(3)[data.tasks[:, 0]]])
    expected = Ridge(3.0).fit(columns, data.y, data.weights).predict(columns)
    np.testing.assert_allclose(fit.predictor.predict(data), expected, atol=1e-6)


@both_losses
@pytest.mark.parametrize("name", ["mfm-f", "mfm-f-s"])
def test_adagrad_takes_the_published_steps(name, logistic):
    data, objective = mixed_views(logistic=logistic), objective_of(name, logistic)
    p, squares = parameters(adagrad.fit_adagrad(Problem(data), objective, max_iter=0).predictor), {}
    np.testing.assert_allclose(p["b"][0] ** 2 + np.square(p["theta"][0]).sum(axis=0), 1.0)
    blocks = [[("theta", v), ("b", v)] for v in range(3)] + [[("phi", 0)], [("u", v) for v in range(3)]]
    for block in 3 * blocks:
        for (key, index), slopes in [(place, gradient(p, *place, data, objective)) for place in block]:
            squares[key, index] = squares.get((key, index), 0) + slopes**2
            p[key][index] = p[key][index] - 0.1 * slopes / (np.sqrt(squares[key, index]) + 1e-6)
    fit = adagrad.fit_adagrad(Problem(data), objective, max_iter=3)
    np.testing.assert_allclose(fit.predictor.predict(data), naive_scores(p, data, False), atol=1e-3)


@every_machine
def test_a_weight_of_two_is_a_repeated_row_and_the_order_of_rows_is_irrelevant(name):
    data, rng = mixed_views(), np.random.default_rng(0)
    counts = np.where(np.arange(len(data)) % 3, 1, 2)
    repeated = replace(data, weights=None).take(rng.permutation(np.repeat(np.arange(len(data)), counts)))
    first, second = (
        fit_descent(Problem(rows), OBJECTIVES[name], tol=0, max_iter=8).predictor.predict(data)
        for rows in (replace(data, weights=1.0 * counts), repeated)
    )
    np.testing.assert_allclose(first, second, atol=1e-9)


@pytest.mark.parametrize(
    "solve",
    [
        lambda data: fit_descent(Problem(data), OBJECTIVES["mfm-f"]),
        lambda data: fit_descent(Problem(data), OBJECTIVES["fm"]),
        lambda data: adagrad.fit_adagrad(Problem(data), OBJECTIVES["mfm-f"]),
        lambda data: fit_gibbs(Problem(data), sweeps=5),
    ],
)
@pytest.mark.parametrize("fault", ["overflow", "huge view", "nan"])
def test_divergence_is_an_error(solve, fault):
    data = mixed_views()
    if fault == "overflow":
        data = replace(data, y=data.y * 1e200)
    else:
        data.views["c"][3, 0] = np.nan if fault == "nan" else 1e100
    with pytest.raises(FitError, match="not finite"):
        solve(data)
