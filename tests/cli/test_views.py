"""Views from a user's table, through the commands and the estimators."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import MultilinearClassifier, MultilinearRegressor, load

VIEWS = {"user": ["user"], "words": ["review"], "size": ["width", "height"]}
COLUMNS = ["--tasks", "shop", "--features", "", *(f"--view={k}={','.join(v)}" for k, v in VIEWS.items())]
STARS = "reviews.csv", "--target", "stars", *COLUMNS
LIKED = "reviews.csv", "--target", "liked", *COLUMNS


@pytest.fixture
def reviews(tmp_path):
    """Half the users mean the opposite of what they write. Some cells of each view are blank."""
    rng, n = np.random.default_rng(0), 500
    user, tone, size = rng.integers(10, size=n), rng.choice([-1, 1], n), rng.normal(size=(n, 2))
    table = pd.DataFrame(
        {
            "shop": rng.choice(["north", "south"], n),
            "user": [f"u{each}" for each in user],
            "review": [f"{'good' if t > 0 else 'bad'} {rng.choice(['tea', 'jam', 'pie'])}" for t in tone],
            "width": size[:, 0],
            "height": size[:, 1],
            "stars": 3 + tone * (0.5 + (-1.0) ** user) + 0.2 * size[:, 0] + 0.1 * rng.normal(size=n),
        }
    )
    table["liked"] = np.where(table.stars > 3, "yes", "no")
    for start, columns in enumerate(VIEWS.values()):
        table.loc[start::50, columns] = None
    table.to_csv(tmp_path / "reviews.csv", index=False)
    return pd.read_csv(tmp_path / "reviews.csv")


@pytest.fixture
def ok(mlmtl, reviews):
    def run(*args):
        result = mlmtl(*args)
        assert result.exit_code == 0, result.stderr
        return result

    return run


def predictions(ok, rows):
    rows.to_csv("rows.csv", index=False)
    ok("predict", "m.mlmtl", "rows.csv", "-o", "out.csv")
    return pd.read_csv("out.csv").prediction.to_numpy()


def test_fit_and_predict_use_ids_words_and_numbers(ok, reviews):
    output = ok("fit", *STARS, "-o", "m.mlmtl").stdout
    assert "mfm-bayes" in output
    new = pd.DataFrame(
        {
            "shop": "north",
            "user": ["u0", "u1", "stranger", None, "u0", "u0"],
            "review": ["Good jam", "good jam", "good jam", "good jam", "good jam", "good jam unheard"],
            "width": [0, 0, 0, 0, 2, 0],
            "height": 0,
        }
    )
    sincere, ironic, stranger, blank, wide, more_words = predictions(ok, new)
    assert [sincere, ironic, wide] == pytest.approx([4.5, 2.5, 4.9], abs=0.2)
    assert stranger == blank == pytest.approx(3.5, abs=0.4)
    assert more_words == sincere


@pytest.mark.parametrize("method", ["mfm-bayes", "mfm-f-s", "fm", "csl-mtmv"])
def test_the_estimator_and_the_saved_model_agree(ok, reviews, method):
    given = {} if method == "mfm-bayes" else {"penalty": 0.01}
    given |= {} if method == "csl-mtmv" else {"ranks": 3}
    ok("fit", *STARS, "--method", method, *(f"--{k}={v}" for k, v in given.items()), "-o", "m.mlmtl")
    x = reviews.drop(columns=["stars", "liked"])
    model = MultilinearRegressor(tasks="shop", views=VIEWS, method=method, **given).fit(x, reviews.stars)
    np.testing.assert_allclose(predictions(ok, x), model.predict(x), rtol=1e-5)
    np.testing.assert_allclose(load("m.mlmtl").predict(x), model.predict(x), rtol=1e-5)


def test_the_classifier_takes_views(reviews):
    x, y = reviews.drop(columns=["stars", "liked"]), reviews.liked
    model = MultilinearClassifier(tasks="shop", views=VIEWS).fit(x[:350], y[:350])
    assert model.score(x[350:], y[350:]) > 0.9


def scores(ok, *args):
    ok("compare", *args, "--trials", 2, "--jobs", 1, "--out", "out")
    return pd.read_csv("out/trials.csv").groupby("method")


def test_compare_finds_the_interaction_that_the_bias_model_lacks(ok):
    errors = scores(ok, *STARS, "--methods", "pooled,rmtfl,mfm-bayes").mse.mean()
    assert 4 * errors["mfm-bayes"] < min(errors["pooled"], errors["rmtfl"])


def test_item2_runs_in_compare_but_makes_no_model(ok, mlmtl):
    tokens = [arg for arg in LIKED if "size=" not in arg]
    assert scores(ok, *tokens, "--methods", "item2").error.count().item() == 0
    result = mlmtl("fit", *tokens, "--method", "item2", "-o", "m.mlmtl")
    assert result.exit_code == 2
    assert "transductive" in result.stderr
    assert not Path("m.mlmtl").exists()


def test_a_diverging_fit_saves_nothing(mlmtl, reviews):
    reviews.assign(width=reviews.width * 1e60).to_csv("reviews.csv", index=False)
    result = mlmtl("fit", *STARS, "--method", "mfm-f", "--no-preprocess", "-o", "m.mlmtl")
    assert result.exit_code == 1
    assert "not finite" in result.stderr
    assert not Path("m.mlmtl").exists()
