"""The sampler's conditional distributions, and what it stores."""

from dataclasses import fields, replace

import numpy as np
import pytest
from scipy import sparse

from mlmtl_cli.core.likelihoods import probability
from mlmtl_cli.solvers.machines.design import design_of
from mlmtl_cli.solvers.machines.gibbs import MAX_STORED_BYTES, Noise, fit_gibbs, polya_gamma
from mlmtl_cli.solvers.machines.start import Objective, start
from mlmtl_cli.solvers.machines.sweep import Sweep
from mlmtl_cli.solvers.problem import Problem
from tests.view_problems import dense, from_views, mixed_views


def test_draws_of_one_block_have_the_closed_form_mean_and_covariance():
    data, rng = mixed_views(), np.random.default_rng(0)
    design = design_of(Problem(data))
    machine = start(design, Objective("anchored", 1), rng)
    for term in machine.terms:
        term.strength[:] = np.inf
    machine.constants[0].values[:] = 1.0
    words = machine.factors[1]
    words.strength[:], words.centre[:], words.values[:] = 30.0, 0.4, 0.0
    model = machine.predictor()
    slopes = model.factors[3][data.tasks[:, 0], 0]
    for v, name in (0, "a"), (2, "c"):
        slopes = slopes * (data.views[name] @ model.factors[v][:, 0] + model.constants[v][0])
    columns = dense(data.views["b"]) * slopes[:, None]
    covariance = np.linalg.inv(2 * columns.T * data.weights @ columns + 30 * np.eye(3))
    mean = covariance @ (2 * columns.T * data.weights @ (data.y - model.predict(data)) + 30 * 0.4)

    sweep, draws = Sweep(machine, rng), np.empty((6000, 3))
    for draw in draws:
        sweep.run(2 * design.weights, design.y - sweep.scores)
        draw[:] = words.values[0]
    white = (draws - mean) @ np.linalg.cholesky(np.linalg.inv(covariance))
    np.testing.assert_allclose(white.mean(axis=0), 0, atol=0.06)
    np.testing.assert_allclose(np.cov(white.T), np.eye(3), atol=0.07)


@pytest.mark.parametrize(("shape", "score"), [(1.0, 0.0), (1.0, 2.0), (0.3, -7.0)])
def test_polya_gamma_draws_have_the_known_laplace_transform(shape, score):
    draws = polya_gamma(np.full(100_000, shape), np.full(100_000, score), np.random.default_rng(0))
    for t in 1.0, 10.0:
        expected = (np.cosh(score / 2) / np.cosh(np.sqrt(score**2 / 4 + t / 2))) ** shape
        assert np.exp(-t * draws).mean() == pytest.approx(expected, rel=0.01)


def test_the_noise_of_each_task_is_recovered():
    rng, deviations = np.random.default_rng(0), np.array([0.5, 1.0, 2.0])
    task = rng.integers(3, size=6000)
    design = design_of(Problem(from_views([], deviations[task] * rng.normal(size=6000), task)))
    noise = Noise(design, rng)
    precisions = np.mean([noise.draw(design.y) for _ in range(30)][10:], axis=0)
    np.testing.assert_allclose(precisions**-0.5, deviations[design.task], rtol=0.05)


def test_class_probabilities_approach_the_frequencies():
    rng, chances = np.random.default_rng(0), np.array([[0.1, 0.5, 0.8], [0.9, 0.3, 0.6]])
    task, item = rng.integers(2, size=3000), rng.integers(3, size=3000)
    y = np.where(rng.random(3000) < chances[task, item], 1.0, -1.0)
    data = from_views([sparse.eye_array(3, format="csr")[item]], y, task)
    scores = fit_gibbs(Problem(data), rank=2, logistic=True).predictor.predict(data)
    np.testing.assert_allclose(probability(scores), chances[task, item], atol=0.05)


def test_the_units_of_the_target_and_of_a_view_do_not_matter():
    data = mixed_views()
    rescaled = replace(data, y=1000 * data.y + 50, views={**data.views, "c": 64 * data.views["c"]})
    first, second = (
        fit_gibbs(Problem(rows), rank=3, sweeps=10).predictor.predict(rows) for rows in (data, rescaled)
    )
    np.testing.assert_allclose(first, (second - 50) / 1000, atol=1e-4)


def stored_bytes(value):
    if isinstance(value, tuple):
        return sum(map(stored_bytes, value))
    if hasattr(value, "kind"):
        return sum(stored_bytes(getattr(value, field.name)) for field in fields(value))
    return getattr(value, "nbytes", 0)


@pytest.mark.parametrize("logistic", [False, True])
def test_draws_are_thinned_to_fit_the_limit(logistic):
    data = mixed_views(logistic=logistic)
    whole = fit_gibbs(Problem(data), sweeps=50, logistic=logistic).predictor
    limit = stored_bytes(whole) // 2
    thin = fit_gibbs(Problem(data), sweeps=50, logistic=logistic, max_bytes=limit).predictor
    assert whole.draws == 40
    assert 0.6 * limit < stored_bytes(thin) <= limit
    assert np.corrcoef(thin.predict(data), whole.predict(data))[0, 1] > 0.97


def test_a_wide_view_is_stored_in_500_megabytes():
    data = mixed_views()
    data.views["a"].resize(len(data), 2_000_000)  # 160 MB a draw
    model = fit_gibbs(Problem(data), sweeps=10).predictor
    assert MAX_STORED_BYTES / 2 < stored_bytes(model) <= 500e6
