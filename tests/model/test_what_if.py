"""Effects, what-ifs, directions and limits, against known truths."""

import io

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import InputError, MultilinearRegressor


@pytest.fixture(scope="module")
def priced():
    """Dear shops sell more, yet within each shop a unit of price costs 2 sales."""
    rng = np.random.default_rng(0)
    level, shop = rng.normal(size=30), np.arange(600) % 30
    X = pd.DataFrame(
        {"shop": [f"S{each}" for each in shop], "price": 10 + level[shop] + rng.normal(size=600) / 2}
    )
    X["display"] = rng.choice(["no", "yes"], 600)
    y = 50 + 6 * level[shop] - 2 * X.price + 3 * (X.display == "yes") + rng.normal(size=600)
    return MultilinearRegressor(tasks=["shop"]).fit(X, y), X, y


def test_an_effect_is_the_one_within_levels(priced):
    row = priced[0].effects_.query("term == 'overall' and feature == 'price'").iloc[0]
    assert row.std_error == pytest.approx(1 / (0.5 * np.sqrt(570)), rel=0.35)
    assert abs(row.estimate + 2) < 3 * row.std_error


@pytest.mark.parametrize(
    ("changes", "versus", "truth"),
    [({"price": "+0.5"}, None, -1), ({"display": "yes"}, {"display": "no"}, 3)],
)
def test_a_change_is_bounded_closely_around_the_truth(priced, changes, versus, truth):
    found = priced[0].what_if(priced[1], changes, versus, level=0.99).iloc[0]
    assert found.lower < truth < found.upper < found.lower + 0.7


def test_the_command_gives_what_python_gives(priced, mlmtl):
    model, X, _ = priced
    model.save("m.mlmtl")
    X.to_csv("rows.csv", index=False)
    written = mlmtl("what-if", "m.mlmtl", "rows.csv", "--change", "price=-10%", "--by", "display").stdout
    expected = model.what_if(X, {"price": "-10%"}, by="display").drop(columns="caution")
    pd.testing.assert_frame_equal(
        pd.read_csv(io.StringIO(written))[expected.columns], expected, rtol=1e-4, check_dtype=False
    )


def test_groups_that_turn_up_piece_by_piece_get_the_same_answers(priced, monkeypatch):
    model, X, _ = priced
    rows = X.sort_values("shop").head(100)
    whole = model.what_if(rows, {"price": "-10%"}, by="shop")
    monkeypatch.setattr("mlmtl_cli.model.what_if.PIECE_ROWS", 13)
    pd.testing.assert_frame_equal(model.what_if(rows, {"price": "-10%"}, by="shop"), whole)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shop": "S11x"}, "Did you mean 'S11'"),
        ({"price": "+a"}, "a step is"),
        ({}, "nothing"),
        ({"price": "10%"}, "does not hold percentages"),
    ],
)
def test_a_bad_change_names_its_cause(priced, changes, cause):
    with pytest.raises(InputError, match=cause):
        priced[0].what_if(priced[1], changes)


def test_a_stated_direction_holds_against_the_data(priced):
    _, X, y = priced
    y = y + 2 * X.price + 3 * np.sin(2 * X.price)
    model = MultilinearRegressor(tasks=["shop"], falling=["price"]).fit(X, y)
    along = model.predict(pd.DataFrame({"shop": "S1", "price": np.linspace(7, 13, 200), "display": "no"}))
    assert np.diff(along).max() < 1e-9


def test_a_price_far_from_the_shops_own_gets_a_caution(priced):
    model, X, _ = priced
    means = X.groupby("shop").price.mean()
    rows = pd.DataFrame({"shop": means.idxmin(), "price": [means.min(), X.price.max()], "display": "no"})
    assert [bool(each) for each in model.caution(rows)] == [False, True]


def test_one_mistyped_target_changes_little(priced):
    model, X, y = priced
    typo = MultilinearRegressor(tasks=["shop"]).fit(X, y.where(y.index != 7, y * 1000))
    assert np.abs(typo.predict(X) - model.predict(X)).mean() < 0.1


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X.assign(price=100 * X.price),
        lambda X: X.assign(shop="Z" + X.shop.str[::-1]),
        lambda X: X.assign(again=X.price),
        lambda X: X[X.columns[::-1]],
    ],
    ids=["units", "names", "repeated column", "order"],
)
def test_how_a_table_is_written_changes_little(priced, change):
    model, X, y = priced
    other = MultilinearRegressor(tasks=["shop"]).fit(change(X), y)
    assert np.abs(other.predict(change(X)) - model.predict(X)).mean() < 0.1


def test_a_stated_range_bounds_predictions_and_intervals(priced, mlmtl):
    _, X, y = priced
    X.assign(y=y).to_csv("rows.csv", index=False)
    X.assign(price=40).to_csv("new.csv", index=False)
    mlmtl("fit", "rows.csv", "--target", "y", "--tasks", "shop", "--range", "0,100", "-o", "m.mlmtl")
    found = pd.read_csv(io.StringIO(mlmtl("predict", "m.mlmtl", "new.csv", "--interval", 0.9).stdout))
    assert found.lower.min() == 0 <= found.prediction.min()


def test_a_target_that_never_varies_has_no_effects(priced):
    model = MultilinearRegressor(tasks=["shop"]).fit(priced[1], np.full(600, 5.0))
    np.testing.assert_allclose(model.effects_.query("feature == 'price'").estimate, 0, atol=1e-6)


def test_a_new_levels_bounds_allow_for_the_slopes_that_levels_have():
    rng, level = np.random.default_rng(0), np.repeat(np.arange(120), 30)
    slopes, x = rng.normal(1, 0.5, 120), rng.normal(size=len(level))
    rows, y = pd.DataFrame({"shop": level, "x": x}), slopes[level] * x + rng.normal(0, 0.5, len(x))
    model = MultilinearRegressor("shop").fit(rows[level < 60], y[level < 60])
    each, whole = (model.what_if(rows[level >= 60], {"x": "+1"}, by=by) for by in ("shop", ()))
    assert each.lower.le(slopes[60:]).mul(each.upper.ge(slopes[60:])).mean() > 0.85
    assert (whole.upper - whole.lower)[0] == pytest.approx(2 * 1.96 * 0.5 * (2 / 60) ** 0.5, rel=0.3)
