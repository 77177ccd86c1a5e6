"""The multi-view methods as they are tuned and used."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from mlmtl_cli.core.dataset import UNSEEN
from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.core.likelihoods import get_likelihood, probability
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Context
from tests.problems import mse, validated
from tests.view_problems import dense, from_views, mixed_views, three_way

MULTILINEAR = ["mfm-t", "mfm-f", "mfm-f-s", "mfm-bayes"]
INDUCTIVE = [*MULTILINEAR, "fm", "tf", "rmtfl", "csl-mtmv"]


def thirds(data):
    """Half for training, then validation and test rows."""
    return [data.take(rows) for rows in np.split(np.arange(len(data)), [len(data) // 2, 2 * len(data) // 3])]


def train(name, rows, valid, context=None, **fixed):
    method = get_method(name)
    rank = {"ranks": 6} if "ranks" in method.parameters else {}
    return method.train(validated(rows, valid), rank | fixed, {}, context or Context()).fit


def test_only_the_multilinear_machines_find_an_interaction_of_three_views():
    rows, valid, test = thirds(three_way(4000, noise=0.3))
    errors = {name: mse(train(name, rows, valid, ranks=20), test) for name in [*MULTILINEAR, "fm"]}
    errors["rmtfl"] = mse(train("rmtfl", rows, valid), test)
    assert max(errors[name] for name in MULTILINEAR) < 1.5 * 0.3**2
    assert min(errors["fm"], errors["rmtfl"]) > 5 * 0.3**2


@pytest.fixture(scope="module")
def ratings():
    """Rows of a user and an item, a fifth of the users blank. Also each item's mean over all users."""
    rng = np.random.default_rng(0)
    user, item = rng.integers(40, size=3000), rng.integers(12, size=3000)
    bias, taste = (values - values.mean() for values in rng.normal(size=(2, 40)))
    quality, style = rng.normal(size=(2, 12))
    y = 3 + bias[user] + quality[item] + taste[user] * style[item] + 0.1 * rng.normal(size=3000)
    users = sparse.csr_array(np.eye(41)[user] * (rng.random((3000, 1)) < 0.8))
    return from_views(
        [users, sparse.eye_array(12, format="csr")[item]], y, rng.integers(2, size=3000)
    ), quality


@pytest.mark.parametrize("name", [*MULTILINEAR, "fm", "rmtfl"])
def test_an_unseen_id_is_a_missing_view_and_leaves_the_lower_orders(name, ratings):
    (rows, valid, test), quality = thirds(ratings[0]), ratings[1]
    model = train(name, rows, valid).predictor
    unseen, blank = (
        model.predict(replace(test, views={**test.views, "a": users}))
        for users in (sparse.eye_array(41, format="csr")[[40] * len(test)], 0 * test.views["a"])
    )
    np.testing.assert_allclose(unseen, blank, atol=1e-6)
    assert np.mean((unseen - 3 - test.views["b"] @ quality) ** 2) < 0.15 * quality.var()


def test_tf_keeps_the_other_views_where_one_is_missing(ratings):
    rows, valid, test = thirds(ratings[0])
    predicted, missing = train("tf", rows, valid).predictor.predict(test), ~dense(test.views["a"]).any(axis=1)
    assert np.mean((predicted - 3 - test.views["b"] @ ratings[1])[missing] ** 2) < 0.15 * ratings[1].var()
    assert np.mean((predicted - test.y)[~missing] ** 2) < 0.1


@pytest.mark.parametrize("name", [*INDUCTIVE, "item2"])
def test_classes_are_learned_with_views_missing_and_an_unseen_task_is_predicted(name):
    rng = np.random.default_rng(0)
    task, y = rng.integers(3, size=900), np.where(rng.random(900) < 0.3, 1.0, -1.0)
    topic = np.eye(6)[(task + 3 * (y > 0)) % 6]
    views = [rng.poisson(3 * topic + 0.2) * (rng.random((900, 1)) < 0.9) * 1.0 for _ in range(2)]
    rows, valid, test = thirds(from_views([sparse.csr_array(views[0]), views[1]], y, task))
    context = Context(get_likelihood("logistic"), unlabelled=replace(test, y=0 * test.y))
    model = train(name, rows, valid, context).predictor
    brier = np.mean((probability(model.predict(test)) - (test.y > 0)) ** 2)
    assert brier < (0.12 if name == "tf" else 0.06)  # the base rate scores 0.21
    assert np.isfinite(model.predict(replace(test, tasks=0 * test.tasks + UNSEEN))).all()


@pytest.mark.parametrize("name", INDUCTIVE)
def test_a_view_that_no_training_row_has_does_no_harm(name):
    rows, valid, test = thirds(mixed_views())
    rows = replace(rows, views={**rows.views, "a": 0 * rows.views["a"], "c": 0 * rows.views["c"]})
    model = train(name, rows, valid).predictor
    without = replace(test, views={**test.views, "a": 0 * test.views["a"], "c": 0 * test.views["c"]})
    np.testing.assert_allclose(model.predict(test), model.predict(without), atol=1e-9)


@pytest.mark.parametrize("name", INDUCTIVE)
def test_a_value_that_is_not_finite_is_an_error(name):
    rows, valid, _ = thirds(mixed_views())
    rows.views["c"][0, 0] = np.inf
    with pytest.raises(FitError, match="not finite"):
        train(name, rows, valid)


def test_the_chosen_penalties_alone_give_the_tuned_model():
    rows, valid, test = thirds(mixed_views(300))
    tuned = get_method("mfm-f").train(validated(rows, valid), {"ranks": 3}, {}, Context())
    again = train("mfm-f", rows, valid, **tuned.params)
    np.testing.assert_array_equal(again.predictor.predict(test), tuned.fit.predictor.predict(test))


def test_item2_says_how_it_is_misused():
    rows, valid, test = thirds(mixed_views(logistic=True))
    for context, message in [
        (Context(get_likelihood("squared"), unlabelled=test), "only classifies"),
        (Context(get_likelihood("logistic")), "transductive"),
        (Context(get_likelihood("logistic"), unlabelled=test), "negative values in the view 'c'"),
    ]:
        with pytest.raises(InputError, match=message):
            train("item2", rows, valid, context)
    assert train("item2", rows, valid, context, signed="split").converged


def test_tf_learns_from_and_predicts_rows_that_lack_a_view():
    rng = np.random.default_rng(0)
    user, tag, effects = rng.integers(20, size=1500), rng.integers(8, size=1500), rng.normal(size=20)
    views = [sparse.eye_array(20, format="csr")[user], sparse.eye_array(8, 2, format="csr")[tag]]
    rows, valid, test = thirds(from_views(views, effects[user] + 0.1 * rng.normal(size=1500), 0 * tag))

    fit = train("tf", rows, valid)

    untagged = test.take(test.views["b"].sum(axis=1) == 0)
    assert mse(fit, untagged) < 0.05 * untagged.y.var()
