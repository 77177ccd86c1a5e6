from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import MultilinearClassifier, MultilinearRegressor, load
from mlmtl_cli.core.dataset import UNSEEN
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Context
from mlmtl_cli.methods.blending import blend as blend_module
from mlmtl_cli.solvers.additive import equations, long_tables
from mlmtl_cli.validation.splits import cross_validation
from tests.problems import all_tasks, draw, low_rank, mse, validated

AUTO = get_method("auto")


def trial(train, valid, name="auto"):
    """As in a spec: the rows to predict are like the validation rows."""
    return get_method(name).train(validated(train, valid), {}, {}, Context(unlabelled=valid))


def frame(data):
    columns = {"shop": data.tasks[:, 0], "product": data.tasks[:, 1]}
    return pd.DataFrame(columns).astype(str).join(pd.DataFrame(data.x).add_prefix("x"))


@pytest.fixture(scope="module")
def structured():
    """Low-rank weights, rows of 9 of the 10 shops without a few of their tasks, and the model of those."""
    rng = np.random.default_rng(0)
    truth = low_rank(rng, (10, 6, 4), (2, 2, 2))
    train = draw(rng, truth, 10)
    train = train.take((train.tasks[:, 0] < 9) & (train.tasks.sum(axis=1) % 8 > 0))
    model = MultilinearRegressor(tasks=["shop", "product"]).fit(frame(train), train.y)
    return draw(rng, truth, 30), model


def test_low_ranks_are_found_for_seen_tasks_and_new_combinations(structured):
    test, model = structured

    errors = (
        pd.Series((model.predict(frame(test)) - test.y) ** 2).groupby(model.task_status(frame(test))).mean()
    )

    facts = model.model_.predictor.describe()
    assert errors["seen"] < 0.0125 and errors["new_combination"] < 0.0135  # the noise is 0.01
    assert facts["blend"]["new_combination"]["interaction"] > 0.8 and facts["likelihood"] == "squared"
    assert model.model_.record.validation_error == pytest.approx(errors["seen"], rel=0.25)


def test_the_listed_weights_give_the_predictions(structured):
    test = structured[0].take(np.arange(600))
    rows = frame(test)
    model = MultilinearRegressor(tasks=["shop", "product"], method="bayes", intervals=False).fit(rows, test.y)

    own = model.weights_.loc[list(zip(rows["shop"], rows["product"], strict=True))]

    features = rows.filter(regex="^x")
    by_hand = own["intercept"].to_numpy() + (own[features.columns].to_numpy() * features.to_numpy()).sum(
        axis=1
    )
    np.testing.assert_allclose(model.predict(rows), by_hand, atol=1e-9)


def test_a_saved_blend_is_extended_and_inspected(structured, mlmtl, tmp_path):
    test, model = structured
    rows, is_new = frame(test), test.tasks[:, 0] == 9
    given = is_new & (test.tasks[:, 1] < 3)
    model.save(tmp_path / "first.mlmtl")

    load(tmp_path / "first.mlmtl").extend(rows[given], test.y[given]).save(tmp_path / "second.mlmtl")

    second = load(tmp_path / "second.mlmtl")
    np.testing.assert_array_equal(
        second.predict_interval(rows[~is_new]), model.predict_interval(rows[~is_new])
    )
    before, after = (np.mean((each.predict(rows) - test.y)[is_new & ~given] ** 2) for each in (model, second))
    assert after < 0.02 and after < before / 3
    shown = mlmtl("inspect", "second.mlmtl").stdout
    assert "blend" in shown and "interaction" in shown


def test_nothing_costly_stays_where_tasks_are_unrelated():
    rng = np.random.default_rng(3)
    truth = rng.normal(size=(8, 6, 5))
    train, valid, test = (draw(rng, truth, rows, noise=1.0) for rows in (12, 5, 50))

    fit = trial(train, valid).fit

    assert fit.predictor.describe()["blend"]["seen"]["terms"] > 0.5
    assert mse(fit, test) < 1.02 * mse(trial(train, valid, "rr").fit, test)


def test_few_rows_of_a_low_rank_tensor_are_enough():
    rng = np.random.default_rng(2)
    truth = low_rank(rng, (10, 10, 8), (3, 3, 3))
    train, valid, test = (draw(rng, truth, rows) for rows in (8, 5, 20))

    fit = trial(train, valid).fit

    assert fit.predictor.describe()["blend"]["seen"]["interaction"] > 0.8 and mse(fit, test) < 0.013


def test_a_table_too_wide_for_a_dense_solve_still_gets_a_model_that_extends(monkeypatch):
    monkeypatch.setattr(equations, "DENSE_COLUMNS", 2)
    rng = np.random.default_rng(3)
    truth = low_rank(rng, (7, 5, 4), (2, 2, 2))
    train, valid, new = draw(rng, truth[:6], 10), draw(rng, truth[:6], 5), draw(rng, truth, 10)

    extended = AUTO.extend(trial(train, valid).fit.predictor, new, {}, Context())

    assert np.mean((extended.predict(new) - new.y) ** 2) < 0.015


def test_validation_targets_reach_the_shares_but_no_members_weights():
    rng = np.random.default_rng(4)
    truth = low_rank(rng, (6, 5, 4), (2, 2, 2))
    train, valid = draw(rng, truth, 8), draw(rng, truth, 8)

    blend, other = (trial(train, replace(valid, y=valid.y + shift)).fit.predictor for shift in (0, 0.1))

    assert blend.errors != other.errors
    own, others = (each.members["interaction"].predictor.predict(valid) for each in (blend, other))
    np.testing.assert_array_equal(own, others)


def test_a_trial_hides_training_tasks_for_a_status_that_validation_lacks():
    rng = np.random.default_rng(5)
    truth = low_rank(rng, (8, 6, 3), (2, 2, 2))
    train, valid, test = (draw(rng, truth, 8) for _ in range(3))
    train, valid = (part.take(part.tasks.sum(axis=1) % 7 > 0) for part in (train, valid))

    fit = AUTO.train(validated(train, valid), {}, {}, Context(unlabelled=test)).fit

    assert mse(fit, test.take(test.tasks.sum(axis=1) % 7 == 0)) < 0.02


def test_the_latest_target_is_used_where_tasks_wander():
    rng = np.random.default_rng(6)
    walks = rng.normal(size=(40, 30)).cumsum(axis=1)
    data = draw(rng, np.zeros((40, 1)), 30)
    data = replace(
        data, tasks=all_tasks((40,)).repeat(30, axis=0), y=walks.ravel(), time=np.arange(1200) % 30.0
    )

    past, future = data.take(data.time < 29), data.take(data.time == 29)

    assert mse(AUTO.fit(past, {}, Context()), future) < 1.3 * np.mean((walks[:, -1] - walks[:, -2]) ** 2)


def test_a_sample_of_a_long_table_chooses_and_all_rows_fit(monkeypatch):
    monkeypatch.setattr(blend_module, "LEARNING_CELLS", 0)
    monkeypatch.setattr(blend_module, "FEWEST_LEARNING", 400)
    monkeypatch.setattr(long_tables, "MOST_CELLS", 20_000)
    rng = np.random.default_rng(7)
    truth = low_rank(rng, (6, 5, 3), (2, 2, 2))
    whole = draw(rng, truth, 300)
    whole = whole.take(whole.tasks.sum(axis=1) != 4)

    trained = AUTO.train(cross_validation(whole, 0), {}, {}, Context())

    assert mse(trained.fit, draw(rng, truth, 100, noise=0.0)) < 2e-4 and len(trained.plan.final) == 400
    assert set(trained.fit.predictor.errors) == {"seen", "new_combination", "new_level"}


def test_tasks_of_one_row_are_blended_as_new_combinations_are():
    rng = np.random.default_rng(8)
    truth = low_rank(rng, (16, 12, 1), (1, 1, 1))
    data = draw(rng, truth, 1)
    data = replace(data, x=np.ones((192, 1)), y=truth[(*data.tasks.T, 0)] + 0.1 * rng.normal(size=192))

    fit = AUTO.fit(data, {}, Context(intercept=True))

    assert mse(fit, data) < 0.012


def test_two_classes():
    rng = np.random.default_rng(9)
    truth = 2 + rng.normal(size=(4, 1, 2)) * np.ones((4, 2, 2))
    train, test = (draw(rng, truth, rows, noise=0.0) for rows in (100, 100))
    labels = np.where(train.y + rng.logistic(size=800) > 0, "yes", "no")

    model = MultilinearClassifier(tasks=["shop", "product"]).fit(frame(train), labels)

    assert np.abs(model.predict_proba(frame(test))[:, 1] - 1 / (1 + np.exp(-test.y))).mean() < 0.05


def test_huber_loss_is_not_led_astray_by_the_squared_loss_baselines():
    rng = np.random.default_rng(10)
    truth = 1 + 0.1 * rng.normal(size=(3, 2, 2))
    train, test = (draw(rng, truth, 50) for _ in range(2))
    train = replace(train, y=train.y + 100 * (rng.random(300) < 0.05))

    fit = AUTO.fit(train, {}, Context(get_likelihood("huber")))

    assert mse(fit, test) < 0.013 and mse(fit, replace(test, tasks=np.full((300, 2), UNSEEN))) < 0.05


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_handful_of_rows_gives_a_finite_model(count):
    data = draw(np.random.default_rng(11), np.ones((3, 2, 2)), 1)

    trained = AUTO.train(cross_validation(data.take(np.arange(count)), 0), {}, {}, Context())

    assert np.isfinite(trained.fit.predictor.predict(data)).all()
    assert (trained.validation is None) == (count == 1)


def test_a_member_that_did_not_converge_is_reported():
    rng = np.random.default_rng(12)
    truth = rng.normal(size=(4, 3, 2))
    train, valid = (draw(rng, truth, 10) for _ in range(2))

    trained = AUTO.train(validated(train, valid), {"max_iter": 1}, {}, Context(unlabelled=valid))

    assert not trained.fit.converged and trial(train, valid).fit.converged
