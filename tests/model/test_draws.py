"""Draws, quantiles and totals, against tables whose distribution is known."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from mlmtl_cli import InputError, MultilinearClassifier, MultilinearRegressor

TASKS = ["shop", "item"]


def shops(seed, count, first=0):
    """Shops differ with a standard deviation of 2, and the noise has 1."""
    rng = np.random.default_rng(seed)
    shop, item = np.divmod(np.arange(count * 24) // 4, 6)
    X = pd.DataFrame({"shop": [f"S{first + s}" for s in shop], "item": [f"I{i}" for i in item]})
    X["x"] = rng.normal(size=len(X))
    return X, 2 * rng.normal(size=count)[shop] + item / 3 + X.x.to_numpy() + rng.normal(size=len(X))


@pytest.fixture(scope="module")
def fitted():
    X, y = shops(0, 60)
    return MultilinearRegressor(tasks=TASKS).fit(X, y), X


def test_quantiles_are_those_of_the_noise_and_agree_with_the_interval(fitted):
    model, X = fitted
    found = model.predict_quantiles(X, [0.05, 0.5, 0.95])
    np.testing.assert_allclose(found[:, [0, 2]].T, model.predict_interval(X, 0.9))
    offsets = (found - model.predict(X)[:, None]).mean(axis=0)
    np.testing.assert_allclose(offsets, norm.ppf([0.05, 0.5, 0.95]), atol=0.2)


def test_draws_follow_the_quantiles_and_the_seed(fitted):
    model, X = fitted
    draws, (low, high) = model.sample(X[:50], 2000), model.predict_interval(X[:50], 0.8)
    assert np.mean((low[:, None] <= draws) & (draws <= high[:, None])) == pytest.approx(0.8, abs=0.02)
    np.testing.assert_array_equal(draws, model.sample(X[:50], 2000))
    assert not np.array_equal(draws, model.sample(X[:50], 2000, random_state=1))


def test_the_rows_of_a_new_shop_err_together(fitted):
    X, _ = shops(1, 2, first=100)
    totals = fitted[0].predict_total(X, by="shop")
    spread = (totals.upper - totals.lower) / (2 * norm.ppf(0.95))
    np.testing.assert_allclose(spread, np.sqrt(24**2 * 4 + 24), rtol=0.25)  # 11, were they independent
    np.testing.assert_allclose(totals.prediction, fitted[0].predict(X).reshape(2, -1).sum(axis=1))


def test_the_command_gives_what_python_gives(fitted, mlmtl):
    model, X = fitted
    model.save("m.mlmtl")
    X[:48].to_csv("new.csv", index=False)
    rows = pd.read_csv(io.StringIO(mlmtl("predict", "m.mlmtl", "new.csv", "--quantiles", "0.1,0.9").stdout))
    np.testing.assert_allclose(
        rows.filter(regex="^q"), model.predict_quantiles(X[:48], [0.1, 0.9]), rtol=1e-4
    )
    sums = pd.read_csv(io.StringIO(mlmtl("predict", "m.mlmtl", "new.csv", "--sum-by", "shop").stdout))
    columns = ["prediction", "lower", "upper"]
    np.testing.assert_allclose(sums[columns], model.predict_total(X[:48], by="shop")[columns], rtol=1e-4)


def test_counts_are_drawn_whole():
    X, y = shops(2, 15)
    counts = np.random.default_rng(0).poisson(np.exp(y / 4))
    draws = MultilinearRegressor(tasks=TASKS, loss="poisson").fit(X, counts).sample(X, 50)
    assert (draws == draws.round()).all() and draws.min() == 0
    assert draws.mean() == pytest.approx(counts.mean(), rel=0.1)


def test_a_classifier_counts_its_second_class():
    X, y = shops(3, 15)
    model = MultilinearClassifier(tasks=TASKS).fit(X, y > 1)
    total = model.predict_total(X).iloc[0]
    assert total.prediction == pytest.approx(model.predict_proba(X)[:, 1].sum())
    assert total.lower < (y > 1).sum() < total.upper


@pytest.mark.parametrize("quantiles", [[0], [1.5], ["x"]])
def test_a_quantile_must_be_a_share(fitted, quantiles):
    with pytest.raises(InputError):
        fitted[0].predict_quantiles(fitted[1], quantiles)


def test_an_old_model_asks_for_a_new_fit_before_it_draws(mlmtl):
    folder = Path(__file__).parents[1] / "fixtures" / "models"
    result = mlmtl("predict", folder / "mlmtl-nc.mlmtl", folder / "rows.csv", "--draws", 5)
    assert result.exit_code and "again" in result.stderr


@pytest.mark.parametrize(("shift", "holds"), [(0, True), (1.5, False)])
def test_evaluate_tells_a_shift_from_chance(fitted, mlmtl, shift, holds):
    model, X = fitted
    model.save("m.mlmtl")
    noise = np.random.default_rng(5).normal(size=len(X))
    X.assign(y=model.predict(X) + noise + shift).to_csv("later.csv", index=False)
    assert json.loads(mlmtl("evaluate", "m.mlmtl", "later.csv", "--json").stdout)["holds"] is holds
