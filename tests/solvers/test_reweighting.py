"""The log links, through the one driver, against independent solvers of the totals' own likelihood."""

from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import xlogy
from scipy.stats import nbinom
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance

from mlmtl_cli.core.context import Context
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import Gamma, NegativeBinomial, Poisson, Tweedie
from mlmtl_cli.methods import get_method
from mlmtl_cli.solvers.result import Stop
from tests.problems import draw, low_rank, ragged, validated, whole_tensor

LOG_LINKS = [Poisson(), Tweedie(), Gamma()]


def exposed(sizes, likelihood):
    """Encoded rows, with the totals, exposures and weights that they stand for."""
    rng, data = np.random.default_rng(0), ragged(sizes, most=20)
    exposure, weights = rng.uniform(0.5, 6, len(data)), rng.uniform(0.5, 2, len(data))
    totals = rng.poisson(exposure * np.exp(data.y / 2)) + 0.1 * (not likelihood.accepts(np.zeros(1))[0])
    rates = replace(data, y=totals / exposure, weights=weights * exposure ** (2 - likelihood.power))
    return rates, totals, exposure, weights


@pytest.mark.parametrize("likelihood", LOG_LINKS)
def test_ridge_is_a_glm_with_an_offset_for_the_exposure(likelihood):
    data, totals, exposure, weights = exposed((2, 3), likelihood)

    def objective(w):
        mean = exposure * np.exp(data.x @ w)
        return (
            weights.sum() * mean_tweedie_deviance(totals, mean, sample_weight=weights, power=likelihood.power)
            + 2 * w @ w
        )

    best = minimize(objective, np.zeros(3), tol=1e-10)
    fit = get_method("rr").fit(data, {"penalty": 2.0, "tol": 1e-11}, Context(likelihood))

    assert fit.stop is Stop.DUALITY_GAP
    assert fit.objective == pytest.approx(best.fun, rel=1e-8)
    np.testing.assert_allclose(fit.predictor.weights[0], best.x, atol=1e-5)


@pytest.mark.parametrize("likelihood", LOG_LINKS)
def test_pooled_is_scikit_learns_glm(likelihood):
    data = exposed((4, 3, 2), likelihood)[0]
    deviations = np.sqrt(np.diag(np.cov(data.x.T, aweights=data.weights, ddof=0)))
    columns = np.hstack([data.x / (2 * deviations), np.eye(4)[data.tasks[:, 0]], np.eye(3)[data.tasks[:, 1]]])
    glm = TweedieRegressor(
        power=likelihood.power, alpha=3 / data.weights.sum(), solver="newton-cholesky", tol=1e-12
    )
    expected = glm.fit(columns, data.y, sample_weight=data.weights).predict(columns)

    fit = get_method("pooled").fit(data, {"penalty": 3.0, "level_penalty": 3.0}, Context(likelihood))

    np.testing.assert_allclose(np.exp(fit.predictor.predict(data)), expected, rtol=1e-6)


def test_poisson_under_the_trace_norm_reaches_cvxpys_optimum():
    data, totals, exposure, weights = exposed((3, 2, 3), Poisson())
    cells = np.arange(18).reshape(3, 2, 3)
    w = cp.Variable(18)
    logs = cp.sum(cp.multiply(data.x, w[cells[tuple(data.tasks.T)]]), axis=1) + np.log(exposure)
    deviances = 2 * (cp.exp(logs) - cp.multiply(totals, logs) + xlogy(totals, totals) - totals)
    norms = [
        cp.normNuc(w[np.moveaxis(cells, axis, 0).reshape(size, -1)]) for axis, size in enumerate(cells.shape)
    ]
    best = cp.Problem(cp.Minimize(weights @ deviances + 15 * sum(norms) / 3)).solve(cp.SCS, eps=1e-9)

    usual, exact = (
        get_method("mlmtl-c").fit(data, {"penalty": 15.0} | tol, Context(Poisson()))
        for tol in ({}, {"tol": 1e-9})
    )

    assert usual.stop is Stop.DUALITY_GAP
    assert usual.objective == pytest.approx(best, rel=1e-4)
    np.testing.assert_allclose(whole_tensor(exact.predictor, (3, 2)).ravel(), w.value, atol=1e-4)


@pytest.mark.parametrize("name", ["rr", "mtl-c", "mlmtl-nc", "cp", "gmtl-nc", "task-mean"])
@pytest.mark.parametrize("size", [0.3, 3000.0])
def test_tuning_copes_with_rare_events_and_with_large_counts(name, size):
    rng = np.random.default_rng(0)
    truth = low_rank(rng, (3, 3, 2), (1, 2, 2)) / 2
    train, valid = (draw(rng, truth, 300, noise=0) for _ in range(2))
    means = size * np.exp(valid.y)
    train, valid = (
        replace(rows, x=np.column_stack([rows.x, np.ones(len(rows))]), y=rng.poisson(size * np.exp(rows.y)))
        for rows in (train, valid)
    )

    fit = get_method(name).train(validated(train, valid), {}, {}, Context(Poisson(), intercept=True)).fit

    error, flat = (
        Poisson().value(means, f).mean() for f in (fit.predictor.predict(valid), np.log(means.mean()))
    )
    assert fit.converged
    assert error < {"task-mean": 1.05, "gmtl-nc": 1.05}.get(name, 0.25) * flat


@pytest.mark.parametrize("name", ["mfm-f", "rmtfl", "last"])
def test_a_method_without_the_likelihood_says_so(name):
    data = exposed((3, 3), Poisson())[0]
    with pytest.raises(InputError, match=f"{name} has no poisson loss"):
        get_method(name).train(validated(data, data), {}, {}, Context(Poisson()))


def test_the_negative_binomial_is_that_of_the_totals_with_an_offset():
    data, totals, exposure, weights = exposed((2, 3), Poisson())

    def objective(w):
        return (
            -2 * weights @ nbinom.logpmf(totals, 1.5, 1.5 / (1.5 + exposure * np.exp(data.x @ w))) + 2 * w @ w
        )

    fit = get_method("rr").fit(
        replace(data, exposure=exposure), {"penalty": 2.0, "tol": 1e-11}, Context(NegativeBinomial(1.5))
    )

    assert fit.stop is Stop.DUALITY_GAP
    np.testing.assert_allclose(
        fit.predictor.weights[0], minimize(objective, np.zeros(3), tol=1e-10).x, atol=1e-5
    )
