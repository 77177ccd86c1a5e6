"""What all five baselines promise, then each against an oracle."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge

from mlmtl_cli import MultilinearRegressor
from mlmtl_cli.core.dataset import UNSEEN, Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Context
from mlmtl_cli.validation.splits import Holdout, Plan, cross_validation

BASELINES = ["mean", "task-mean", "last", "pooled", "boosting"]
LOSSES = ["squared", "logistic"]


def make_rows(n=300, shape=(6, 3), d=2, loss="squared", seed=0):
    rng = np.random.default_rng(seed)
    tasks, x = rng.integers(shape, size=(n, len(shape))), rng.normal(size=(n, d))
    y = x.sum(axis=1) + np.sin(7.0 * tasks + 1).sum(axis=1) + 0.5 * rng.normal(size=n)
    y = np.sign(y) if loss == "logistic" else y
    return Dataset(x, y, tasks, shape, weights=rng.uniform(0.5, 1.5, n), time=rng.permutation(n) * 1.0)


def train(name, rows, loss="squared", valid=None, grids=None, **fixed):
    plan = cross_validation(rows, 0) if valid is None else Plan(rows, lambda: [Holdout(rows, valid)])
    return get_method(name).train(plan, fixed, grids or {}, Context(get_likelihood(loss)))


def predict(name, rows, loss="squared", **options):
    return train(name, rows, loss, **options).fit.predictor.predict(rows)


def indicators(rows):
    return np.hstack([np.eye(size)[levels] for levels, size in zip(rows.tasks.T, rows.shape, strict=True)])


def reference_ridge(columns, rows, loss, penalty):
    if loss == "squared":
        return Ridge(alpha=penalty).fit(columns, rows.y, rows.weights).predict(columns)
    model = LogisticRegression(C=0.5 / penalty, solver="newton-cholesky", tol=1e-12)
    return model.fit(columns, rows.y, rows.weights).decision_function(columns)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", BASELINES)
class TestEveryBaseline:
    def test_the_features_units_do_not_matter(self, name, loss):
        rows = make_rows(loss=loss)
        rescaled = replace(rows, x=rows.x * [1e6, 1e-6] + [1e9, 0])
        np.testing.assert_allclose(predict(name, rescaled, loss), predict(name, rows, loss), atol=1e-6)

    def test_without_features_it_predicts_unseen_levels_and_is_storable(self, name, loss):
        rows = replace(make_rows(d=0, loss=loss), shape=(7, 3))
        predictor = train(name, rows, loss).fit.predictor
        strangers = Dataset(np.empty((3, 0)), np.zeros(3), [[UNSEEN, 1], [6, 1], [UNSEEN, UNSEEN]], (7, 3))

        scores = predictor.predict(strangers)

        assert np.isfinite(scores).all()
        assert scores[0] == pytest.approx(scores[1])  # level 6 has no rows
        assert predictor.storable().kind
        np.testing.assert_allclose(predictor.storable().predict(strangers), scores)

    @pytest.mark.parametrize("n", [1, 2, 7])
    def test_a_handful_of_rows_will_do(self, name, loss, n):
        assert np.isfinite(predict(name, make_rows(n, loss=loss), loss)).all()


@pytest.mark.parametrize("name", BASELINES)
def test_predictions_follow_the_targets_units(name):
    rows = make_rows()
    moved = replace(rows, y=rows.y * 1e-3 + 1000)
    np.testing.assert_allclose((predict(name, moved) - 1000) * 1e3, predict(name, rows), atol=1e-4)


def test_mean_is_the_weighted_mean():
    rows = Dataset(np.empty((2, 0)), [1, -1], [[0], [1]], (2,), weights=np.array([3.0, 1.0]))
    np.testing.assert_allclose(predict("mean", rows), 0.5)
    np.testing.assert_allclose(predict("mean", rows, "logistic"), np.log(3.5 / 1.5))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shape", [(6, 3), (120, 3)])
def test_task_mean_is_a_ridge_on_level_and_task_indicators(loss, shape):
    rows = make_rows(shape=shape, loss=loss)
    own = np.eye(np.prod(shape))[np.ravel_multi_index(rows.tasks.T, shape)]
    expected = reference_ridge(np.hstack([indicators(rows), own / 2]), rows, loss, 2.0)
    np.testing.assert_allclose(
        predict("task-mean", rows, loss, penalty=2, task_penalty=8), expected, atol=1e-6
    )


@pytest.mark.parametrize("name", ["task-mean", "last", "pooled"])
def test_a_task_without_rows_gets_the_sum_of_its_levels_effects(name):
    rows = Dataset(np.empty((3, 0)), [1, 3, 11], [[0, 0], [0, 1], [1, 0]], (2, 2), time=np.zeros(3))
    fixed = {"task_penalty": 1.0} if name == "task-mean" else {}
    predictor = train(name, rows, penalty=1e-7, **fixed).fit.predictor
    assert predictor.coefficients(np.array([[1, 1]]))[1] == pytest.approx(13, abs=1e-3)


def test_last_is_the_latest_value_and_averages_ties():
    rows = make_rows()
    rows = replace(rows, time=rows.time // 40, weights=None)
    frame = pd.DataFrame({"task": rows.tasks @ [3, 1], "y": rows.y, "time": rows.time})
    latest = frame[frame.time == frame.groupby("task").time.transform("max")].groupby("task").y.mean()

    np.testing.assert_allclose(predict("last", rows), latest[frame.task])
    with pytest.raises(InputError, match="--time"):
        train("last", replace(rows, time=None))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("shape", [(6, 3), (400, 3)])
def test_pooled_is_a_ridge_on_scaled_features_views_and_indicators(loss, shape):
    rows, rng = make_rows(shape=shape, loss=loss), np.random.default_rng(1)
    rare, ids = rng.random((300, 1)) < 0.05, np.eye(9)[rng.integers(9, size=300), :8]
    views = {"id": sparse.csr_matrix(5 * ids), "dense": rows.x[:, 1:]}
    deviations = np.sqrt(np.diag(np.cov(rows.x.T, aweights=rows.weights, ddof=0)))
    columns = np.hstack([rows.x / (2 * deviations), rare, ids, indicators(rows)])
    rows = replace(rows, x=np.hstack([rows.x[:, :1], 7 * rare, np.ones((300, 1))]), views=views)

    expected = reference_ridge(columns, rows, loss, 3.0)
    np.testing.assert_allclose(predict("pooled", rows, loss, penalty=3.0), expected, atol=1e-6)


def test_pooled_at_penalty_zero_is_least_squares():
    rows = make_rows()
    rows = replace(rows, x=rows.x[:, [0, 0, 1]], weights=None)
    columns = np.hstack([rows.x, indicators(rows)])
    expected = columns @ np.linalg.lstsq(columns, rows.y)[0]
    np.testing.assert_allclose(predict("pooled", rows, penalty=0.0), expected, atol=1e-6)


def test_pooled_tunes_as_well_as_a_full_grid():
    rows, valid = (make_rows(shape=(60, 3), seed=seed) for seed in (0, 1))
    grid = np.geomspace(0.01, 100, 9)
    best = min(
        train("pooled", rows, valid=valid, grids={"penalty": list(grid)}, level_penalty=level).validation
        for level in grid
    )
    assert train("pooled", rows, valid=valid).validation < 1.005 * best


def test_pooled_handles_100_000_levels():
    rows = make_rows(200_000, shape=(100_000, 3))
    fit = train("pooled", rows, penalty=0.5).fit
    residuals = rows.weights * (rows.y - fit.predictor.predict(rows))
    balance = np.bincount(rows.tasks[:, 0], residuals, 100_000) - 0.5 * fit.predictor.level_offsets[0]
    assert np.abs(balance).max() < 1e-4  # the normal equations of the levels


@pytest.mark.parametrize("loss", LOSSES)
def test_exported_trees_predict_what_scikit_learn_does(loss):
    rng = np.random.default_rng(0)
    rows = make_rows(4000, shape=(70, 300), loss=loss)
    views = {
        "id": sparse.csr_matrix(np.eye(5)[(rows.x[:, 0] > 0) + 2 * rng.integers(2, size=4000) + 1, :4]),
        "words": sparse.csr_matrix((rng.random((4000, 50)) < 0.05) * rows.x[:, 1:]),
        "dense": rows.x[:, 1:],
    }
    rows = replace(rows, x=np.empty((4000, 0)), views=views)
    grown = train(
        "boosting", rows.take(np.flatnonzero(rows.tasks[:, 0] != 3)), loss, rounds=12, leaves=20
    ).fit
    rows.tasks[::9] = UNSEEN

    trees = grown.predictor

    expected = trees.baseline + (grower := grown.state.grower).booster.predict(
        grower.inputs(trees.columns.matrix(rows)), 0, 12, raw_score=True
    )
    assert (trees.category_set >= 0).any()
    np.testing.assert_allclose(trees.predict(rows), expected, atol=1e-12)
    np.testing.assert_allclose(
        trees.baseline + trees.walked(trees.columns.matrix(rows)), expected, atol=1e-12
    )


def test_boosting_learns_more_than_255_levels_without_memorising_them():
    rows, valid = (make_rows(5000, shape=(1000,), d=0, seed=seed) for seed in (0, 1))
    assert train("boosting", rows, valid=valid).validation < 0.5 * valid.y.var()

    noise = replace(rows, y=np.random.default_rng(2).normal(size=5000))
    scores = train("boosting", noise, rounds=30, leaves=8).fit.predictor.predict(valid)
    assert scores.std() < 0.2


def test_boosting_chooses_its_rounds_from_one_fit(monkeypatch):
    from lightgbm import Booster

    rows, valid, fits, start = make_rows(), make_rows(seed=1), [], Booster.__init__
    monkeypatch.setattr(Booster, "__init__", lambda self, *a, **k: fits.append(self) or start(self, *a, **k))
    trained = train("boosting", rows, valid=valid, leaves=8)
    assert len(fits) == 1

    refit = train("boosting", rows, valid=valid, **trained.params).fit.predictor
    np.testing.assert_allclose(trained.fit.predictor.storable().predict(valid), refit.predict(valid))
    grid = train("boosting", rows, valid=valid, leaves=8, grids={"rounds": [3, 10, 30, 60, 100]})
    assert trained.validation < 1.01 * grid.validation


@pytest.mark.parametrize("name", BASELINES)
def test_a_saved_model_predicts_as_the_fitted_one(name, mlmtl):
    rows = make_rows(120)
    table = {"shop": rows.tasks[:, 0], "item": rows.tasks[:, 1], "price": rows.x[:, 0], "day": rows.time}
    frame = pd.DataFrame(table | {"brand": (rows.x[:, 1] > 0).astype(str), "sold": rows.y})
    frame.to_csv("sales.csv", index=False)
    columns = "--target", "sold", "--tasks", "shop,item", "--time", "day", "--view", "brand=brand"

    assert mlmtl("fit", "sales.csv", *columns, "--method", name, "-o", "sales.mlmtl").exit_code == 0
    assert mlmtl("predict", "sales.mlmtl", "sales.csv", "-o", "out.csv").exit_code == 0

    options = {"tasks": ["shop", "item"], "time": "day", "views": {"brand": ["brand"]}, "method": name}
    inputs = frame.drop(columns="sold")
    expected = MultilinearRegressor(**options).fit(inputs, frame.sold).predict(inputs)
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected, atol=1e-5)
