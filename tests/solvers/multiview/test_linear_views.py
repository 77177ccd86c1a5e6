"""rMTFL, IteM² and CSL-MTMV against their optimality conditions and general solvers."""

from dataclasses import astuple, replace
from itertools import combinations, product

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.linear_model import MultiTaskLasso, Ridge

from mlmtl_cli.core.dataset import concatenate
from mlmtl_cli.solvers.multiview.graph_labels import fit_graph_labels
from mlmtl_cli.solvers.multiview.robust_features import fit_robust_features, largest_penalties
from mlmtl_cli.solvers.multiview.shared_subspace import best_subspace, fit_shared_subspace
from mlmtl_cli.solvers.problem import Problem
from tests.view_problems import dense, from_views, mixed_views, side_by_side, weight_table


def test_rmtfl_meets_the_optimality_conditions():
    data = mixed_views()
    fit = fit_robust_features(Problem(data), 12.0, 22.0, tol=1e-15, max_iter=20_000)
    (shared, outlying), task = astuple(fit.state), data.tasks[:, 0]
    residuals, intercepts = data.y - fit.predictor.predict(data), fit.predictor.intercepts[:3]
    linear = (side_by_side(data) * (shared + outlying)[task]).sum(axis=1)
    np.testing.assert_allclose(data.y - residuals, linear + intercepts[task], atol=1e-12)
    mean = np.average(data.y, weights=data.weights)
    np.testing.assert_allclose(np.bincount(task, data.weights * residuals), intercepts - mean, atol=1e-9)
    slopes = -2 * np.eye(3)[task].T * data.weights * residuals @ side_by_side(data)
    for groups, gradients, penalty in (shared.T, slopes.T, 12.0), (outlying, slopes, 22.0):
        norms = np.linalg.norm(groups, axis=1)
        used = norms > 0
        assert used.any() and not used.all()
        np.testing.assert_allclose(gradients[used], -penalty * groups[used] / norms[used, None], atol=1e-4)
        assert np.linalg.norm(gradients[~used], axis=1).max() <= penalty


def test_rmtfl_without_outliers_is_the_multitask_lasso():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 6))
    x -= x.mean(axis=0)
    y = x[:, :2] @ rng.normal(size=(2, 3)) + 0.3 * rng.normal(size=(30, 3))
    data = from_views([np.tile(x, (3, 1))], y.T.ravel(), np.repeat(np.arange(3), 30))
    shared, outlying = astuple(fit_robust_features(Problem(data), 8.0, 1e9, tol=1e-15).state)
    assert not outlying.any()
    np.testing.assert_allclose(shared, MultiTaskLasso(8.0 / 60, tol=1e-12).fit(x, y).coef_, atol=1e-6)


def test_rmtfl_s_largest_penalties_are_where_the_weights_vanish():
    data = mixed_views()
    shared, outlying = largest_penalties(Problem(data))
    for first, second in product([0.99, 1.01], repeat=2):
        weights = astuple(fit_robust_features(Problem(data), first * shared, second * outlying).state)
        assert np.any(weights) == (min(first, second) < 1)


def positive_views(seed):
    """The last task lacks the first view altogether."""
    data = mixed_views(n=45, logistic=True, seed=seed)
    ids = sparse.csr_array(dense(data.views["a"]) * (data.tasks < 2))
    return replace(data, views={**data.views, "a": ids, "c": np.abs(data.views["c"])})


def test_item2_solves_its_stationarity_equations_and_cuts_at_the_labelled_share():
    labelled, unlabelled, mu, coupling = positive_views(0), positive_views(1), 0.7, 0.3
    rows = concatenate([labelled, replace(unlabelled, y=np.zeros(45), weights=np.ones(45))])
    task, g = rows.tasks[:, 0], cp.Variable(90)
    objective = mu * rows.weights @ cp.square(g - rows.y)
    for view in map(dense, rows.views.values()):
        features = []
        for own in (task == t for t in range(3) if view[task == t].any()):
            x = view[own]
            s = x / np.sqrt(np.maximum(np.outer(x.sum(axis=1), x.sum(axis=0)), 1e-300))
            features.append(cp.Variable(x.shape[1]))
            form = np.block([[np.eye(len(s)), -s], [-s.T, np.eye(len(s.T))]])
            objective += cp.quad_form(cp.hstack([g[own], features[-1]]), cp.psd_wrap(form))
        objective += coupling * sum(cp.sum_squares(f - other) for f, other in combinations(features, 2))
    cp.Problem(cp.Minimize(objective)).solve(cp.OSQP, eps_abs=1e-10, eps_rel=1e-10)

    fit = fit_graph_labels(Problem(labelled), unlabelled, mu, coupling, tol=1e-12)
    np.testing.assert_allclose(fit.state.values, g.value, atol=1e-7)
    scores = fit.predictor.predict(unlabelled)
    for t in range(3):
        known, wanted = labelled.tasks[:, 0] == t, unlabelled.tasks[:, 0] == t
        assert np.corrcoef(scores[wanted], g.value[45:][wanted])[0, 1] == pytest.approx(1)
        share = np.average(labelled.y[known] < 0, weights=labelled.weights[known])
        assert (scores[wanted] < 0).sum() == round(share * wanted.sum())


@pytest.mark.parametrize(("tasks", "width", "size"), [(4, 6, 2), (6, 4, 1), (2, 5, 3)])
def test_the_subspace_step_agrees_with_a_constrained_optimiser(tasks, width, size):
    u, eta = np.random.default_rng(0).normal(size=(tasks, width)), 0.3
    m, identity = cp.Variable((width, width), PSD=True), np.eye(width)
    problem = cp.Problem(
        cp.Minimize(cp.matrix_frac(u.T, eta * identity + m)), [cp.trace(m) == size, m << identity]
    )
    space = best_subspace(u, size, eta)
    assert np.vdot(u, space.solve(u, eta)) == pytest.approx(problem.solve(cp.SCS, eps=1e-9), rel=1e-6)
    assert np.trace(np.linalg.inv(space.solve(identity, eta)) - eta * identity) == pytest.approx(size)


def test_csl_mtmv_without_agreement_or_sharing_is_a_ridge_for_each_task_and_view():
    data = mixed_views()
    model = fit_shared_subspace(Problem(data), 0.2, 0.0, 4, 0.5, tol=1e-16).predictor
    for t, (name, weights) in product(range(3), zip("abc", model.weights, strict=True)):
        rows = data.take(data.tasks[:, 0] == t)
        x, y = dense(rows.views[name]), rows.y - model.intercepts[t]
        ridge = Ridge(0.2, fit_intercept=False).fit(x, y, rows.weights / rows.weights.sum())
        np.testing.assert_allclose(weight_table(weights, 3, x.shape[1])[t], ridge.coef_, atol=1e-7)


def test_csl_mtmv_descends_to_the_joint_convex_optimum():
    data, others = mixed_views(), mixed_views(n=40, seed=1)
    penalty, agreement, eta = 0.1, 0.3, 0.5

    def fit(rounds):
        return fit_shared_subspace(
            Problem(data), penalty, agreement, 1, eta, unlabelled=others, tol=1e-14, max_iter=rounds
        )

    def parts(rows):
        task, views = rows.tasks[:, 0], [dense(view) for view in rows.views.values()]
        scores = [cp.sum(cp.multiply(x, u[task]), axis=1) for x, u in zip(views, weights, strict=True)]
        shares = rows.weights / np.bincount(task, rows.weights)[task]
        return shares, list(zip(scores, (x.any(axis=1) for x in views), strict=True))

    best = fit(500)
    weights = [cp.Variable((3, view.shape[1])) for view in data.views.values()]
    intercepts = best.predictor.intercepts[data.tasks[:, 0]]
    shares, fitted = parts(data)
    objective = sum(shares * has @ cp.square(scores + intercepts - data.y) for scores, has in fitted)
    shares, unlabelled = parts(others)
    for (first, has_first), (second, has_second) in combinations(unlabelled, 2):
        objective += agreement * (shares * has_first * has_second) @ cp.square(first - second)
    constraints = []
    for u in weights:
        m, identity = cp.Variable((u.shape[1],) * 2, PSD=True), np.eye(u.shape[1])
        objective += penalty * (1 + eta) * cp.matrix_frac(u.T, eta * identity + m)
        constraints += [cp.trace(m) == 1, m << identity]
    optimum = cp.Problem(cp.Minimize(objective), constraints).solve(cp.SCS, eps=1e-9)

    assert (np.diff([fit(rounds).objective for rounds in range(1, 6)]) < 0).all()
    assert best.objective == pytest.approx(optimum, rel=1e-6)
    mean = sum(scores.value for scores, _ in fitted) / np.maximum(sum(has for _, has in fitted), 1)
    np.testing.assert_allclose(best.predictor.predict(data), mean + intercepts, atol=1e-4)
