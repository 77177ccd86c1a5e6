"""Weights, exposure, links, many categories and classes, from a table to its predictions."""

import io
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import get_scorer

from mlmtl_cli import InputError, MultilinearClassifier, MultilinearRegressor, load
from mlmtl_cli.core.dataset import UNSEEN
from mlmtl_cli.model.fitting import fit_model
from mlmtl_cli.model.rows import load_chunks, load_table
from mlmtl_cli.model.settings import Settings
from mlmtl_cli.tables.encoding.learning import fit_encoder
from mlmtl_cli.tables.roles import Roles
from mlmtl_cli.tables.table import Table

N = 300


@pytest.fixture
def claims():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"area": rng.choice(["a", "b"], N), "age": rng.normal(size=N).round(2)})
    frame["days"], frame["w"] = rng.uniform(20, 700, N).round(), rng.integers(1, 4, N)
    return frame.assign(y=rng.poisson(frame.days / 100 * np.exp(0.4 * frame.age + (frame.area == "a"))))


def encoder_of(frame, roles=None, **options):
    table = Table.from_frame(frame)
    encoder = fit_encoder([table], Roles(("y",), ("area",), **roles or {}), **options)
    return encoder, encoder.encode(table, with_target=True).data


def test_weights_and_exposure_give_weighted_least_squares_on_totals(claims, mlmtl):
    claims.to_csv("t.csv", index=False)
    options = "--target y --tasks area --weight w --exposure days --method rr --penalty 1e-9 -o m"
    assert mlmtl("fit", "t.csv", *options.split()).exit_code == 0
    stdin = claims.drop(columns="w").to_csv(index=False)
    predicted = pd.read_csv(io.StringIO(mlmtl("predict", "m", "-", stdin=stdin).stdout)).prediction
    for area, rows in claims.groupby("area"):
        design, root = np.c_[rows.days, rows.days * rows.age], np.sqrt(rows.w.to_numpy())
        solution = np.linalg.lstsq(design * root[:, None], rows.y * root)[0]
        np.testing.assert_allclose(predicted[rows.index], design @ solution, atol=1e-4)
        np.testing.assert_allclose(
            load("m").weights_.loc[area, ["intercept", "age"]].tolist(), solution, 1e-5
        )
    assert "'days'" in mlmtl("predict", "m", "-", stdin=claims.drop(columns="days").to_csv()).stderr


def test_poisson_with_exposure_and_weights_is_a_glm(claims):
    X = claims.drop(columns=["y", "area"])
    model = MultilinearRegressor(None, "rr", 1e-9, loss="poisson", weight="w", exposure="days")
    model.fit(X, claims.y)
    glm = PoissonRegressor(alpha=0, tol=1e-10).fit(X[["age"]], claims.y / X.days, X.w * X.days)
    np.testing.assert_allclose(model.predict(X), X.days * glm.predict(X[["age"]]), rtol=1e-4)
    np.testing.assert_allclose(model.weights_.iloc[0, 1:].tolist(), [glm.intercept_, *glm.coef_], rtol=1e-4)


def test_extend_weighs_the_new_rows(claims):
    model = MultilinearRegressor("area", "effects", weight="w", exposure="days")
    model.fit(claims.drop(columns="y"), claims.y)
    new = pd.DataFrame({"area": "c", "age": 0.0, "days": 300, "w": [300, 0.001]})
    low, high = (model.extend(new, y).predict(new)[0] for y in ([1, 12], [12, 1]))
    assert (low, high) == pytest.approx((1, 12), abs=0.5)


def test_a_stream_takes_weights_and_exposure(claims):
    roles, settings = Roles(("y",), ("area",), weight="w", exposure="days"), Settings("rr", {"penalty": 3.0})
    table = Table.from_frame(claims)
    whole, streamed = (fit_model(chunks, roles, settings) for chunks in ([table], table.pieces(70)))
    np.testing.assert_allclose(streamed.predict(table).scores, whole.predict(table).scores)
    assert streamed.record.training_error == pytest.approx(whole.record.training_error)


def test_sample_weight_is_the_weight_role(claims):
    X, options = claims[["area", "age", "w"]], {"tasks": "area", "method": "rr"}
    by_role = MultilinearRegressor(**options, weight="w").fit(X, claims.y)
    by_argument = MultilinearRegressor(**options, ignore="w").fit(X, claims.y, 7 * claims.w)
    np.testing.assert_allclose(by_role.predict(X), by_argument.predict(X))


def test_under_a_log_link_the_target_is_a_plain_rate(claims):
    _, data = encoder_of(claims, {"exposure": "days", "ignore": ["w"]}, loss="poisson")
    np.testing.assert_allclose(data.y * data.exposure, claims.y)
    np.testing.assert_allclose(data.weights, claims.days / claims.days.mean())
    assert [feature.name for feature in data.schema.features] == ["age"]


@pytest.mark.parametrize(
    ("column", "value", "loss", "message"),
    [
        (
            "y",
            -1,
            "poisson",
            "row 4: column 'y' holds '-1', but the poisson loss needs targets of at least 0",
        ),
        ("y", 0, "gamma", "row 4: column 'y' holds '0', but the gamma loss needs targets above 0"),
        ("w", -2, "squared", "row 4: column 'w' holds '-2', but it needs a number of at least 0"),
        ("days", np.nan, "squared", "row 4: column 'days' is blank"),
        ("days", 0, "squared", "row 4: column 'days' holds '0', but this row's target is not 0"),
    ],
)
def test_impossible_cells_are_named(claims, column, value, loss, message):
    claims.y += 1
    claims.loc[3, column] = value
    with pytest.raises(InputError, match=message):
        encoder_of(claims, {"weight": "w", "exposure": "days"}, loss=loss)


def test_many_categories_are_codes_and_the_schema_finds_each_column():
    rng, n = np.random.default_rng(0), 6000
    frame = pd.DataFrame({"area": "a", "y": rng.normal(size=n), "town": [f"t{i % 1500}" for i in range(n)]})
    frame["size"] = np.where(np.arange(n) % 9, rng.normal(5, 2, n), np.nan)
    frame["vat"] = np.where(np.arange(n) % 2, 0.19, float(np.float32(0.19)))
    encoder, data = encoder_of(frame, takes_codes=True)
    size, missing, town = data.schema.features
    assert (data.x.shape[1], missing.kind, town.kind, town.columns) == (3, "indicators", "codes", (0,))
    assert encoder.left_out == {"vat": "constant"}
    np.testing.assert_allclose(data.x[1:9, size.columns[0]] * size.scale + size.centre, frame["size"][1:9])
    assert len(set(data.categories[:, 0])) == 1500
    later = Table.from_frame(frame.head(2).assign(town=["t1", "elsewhere"]))
    codes = encoder.encode(later, with_target=False).data.categories
    assert codes.tolist() == [[data.categories[1, 0]], [UNSEEN]]


def test_chunks_fill_the_same_rows_and_keep_their_places(claims):
    claims.loc[::7, "y"] = np.nan
    table, (encoder, _) = Table.from_frame(claims), encoder_of(claims, {"weight": "w"})
    whole, chunked = load_table(table, encoder), load_chunks(table.pieces(70), encoder, N)
    for name in "x", "y", "tasks", "weights":
        np.testing.assert_array_equal(getattr(chunked.data, name), getattr(whole.data, name))
    assert chunked.place(200) == f"X, row {claims.dropna().index[200] + 1}"
    assert chunked.notes.lines() == ["43 blank target(s) skipped, in 'y'; the first is X, row 1"]


def test_doubtful_rows_are_marked_and_get_wider_intervals(claims):
    X = claims[["area", "age"]].assign(kind=np.where(claims.w > 1, "old", "new"))
    model = MultilinearRegressor("area", "rr").fit(X, 50 - 5 * X.age + 2 * (claims.w > 1) + claims.days / 300)
    rows = pd.DataFrame({"area": "a", "age": [1, 100, 1], "kind": ["old", "old", "other"]})
    with warnings.catch_warnings(record=True) as told:
        warnings.simplefilter("always")
        lower, upper = model.predict_interval(rows)
    assert "in 'age'; the first is '100' at X, row 2" in str(told[0].message)
    assert [text.split(" ")[0] for text in model.caution(rows)] == ["", "age", "kind"]
    assert lower[1] < -440 and upper[1] > 40  # whether the slope goes on or not
    assert upper[2] - lower[2] > 1.3 * (upper[0] - lower[0])


def test_three_classes(claims, mlmtl):
    labels = np.array(["low", "mid", "high"])[np.digitize(claims.age + (claims.area == "a"), [0, 1])]
    claims[["area", "age"]].assign(y=labels).to_csv("t.csv", index=False)
    options = "--target y --tasks area --method effects -o m"
    assert mlmtl("fit", "t.csv", *options.split()).exit_code == 0
    rows = pd.read_csv(io.StringIO(mlmtl("predict", "m", "t.csv").stdout))
    chances = rows[["probability_high", "probability_low", "probability_mid"]]
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-5)
    assert (rows.prediction == chances.idxmax(axis=1).str.removeprefix("probability_")).all()
    assert (rows.prediction == labels).mean() > 0.8
    model = MultilinearClassifier("area", "effects").fit(claims[["area", "age"]], labels)
    np.testing.assert_allclose(model.predict_proba(claims), chances, atol=1e-5)


def test_scorers_read_the_probabilities_of_several_targets(claims):
    X, Y = claims[["area", "age"]], np.c_[claims.age > 0, claims.age < -0.5].astype(int)
    model = MultilinearClassifier("area", "rr", 0.1).fit(X, Y)
    assert [each.shape for each in model.predict_proba(X)] == [(N, 2)] * 2
    assert get_scorer("roc_auc_ovr")(model, X, Y) > 0.99
    assert get_scorer("roc_auc")(model, X, Y) > 0.99


def test_a_doubtful_target_is_named_and_counts_in_the_stated_errors(claims):
    X, y = claims[["area", "age"]], claims.age + claims.w - 9
    with pytest.warns(UserWarning, match="X, row 41: 'y' is 9999"):
        model = MultilinearRegressor("area").fit(X, y.mask(X.index == 40, 9999))
    assert model.model_.record.accuracy["y"]["seen"]["rmse"] == pytest.approx(9999 / len(y) ** 0.5, rel=0.02)


@pytest.mark.parametrize(
    ("labels", "classes"),
    [(["none", "mild", "severe"], ("mild", "none", "severe")), (["None", "yes", "no"], ("no", "yes"))],
)
def test_none_is_a_class_among_words(claims, labels, classes):
    encoder, _ = encoder_of(claims.assign(y=labels * 100), classify=None)
    assert encoder.classes == classes


def test_doubtful_classes(claims):
    encoder, _ = encoder_of(claims.assign(y=["cat", "dog"] * 149 + ["cat", "dgo"]), classify=None)
    assert "'dgo' has only one row" in encoder.warnings[0]
    for y in [f"name {at}x" for at in range(100)], np.linspace(0, 1, 5).repeat(20):
        with pytest.raises(InputError, match="use --loss auto for numbers"):
            encoder_of(claims[:100].assign(y=y), classify=True)


@pytest.mark.parametrize("column", ["heat", "wrap"])
def test_a_blank_that_training_never_had_is_marked_and_still_covered(column):
    rng, count = np.random.default_rng(0), 2800
    X = pd.DataFrame({"shop": rng.integers(12, size=count), "heat": rng.normal(size=count)})
    X["wrap"] = rng.choice(["box", "bag", "tin"], count)
    y = X.shop + 2 * X.heat + X.wrap.map({"box": 0, "bag": 1, "tin": 4}) + rng.normal(size=count)
    model, blank = MultilinearRegressor("shop").fit(X[:800], y[:800]), X[800:].assign(**{column: None})

    with pytest.warns(UserWarning, match="blank") as told:
        lower, upper = model.predict_interval(blank)

    assert 0.85 < np.mean((lower <= y[800:]) & (y[800:] <= upper)) < 0.98
    assert set(model.caution(blank)) == {f"{column} is blank, which it never was in training"}
    assert told[0].filename == __file__
