import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import MultilinearClassifier, MultilinearRegressor
from mlmtl_cli.solvers.additive import uncertainty

MODELS = Path(__file__).parents[1] / "fixtures" / "models"


def table(seed=0, levels=12, each=20):
    rng = np.random.default_rng(seed)
    shop, n = np.repeat(np.arange(levels), each), levels * each
    frame = pd.DataFrame({"shop": shop, "price": rng.uniform(1, 5, n), "size": rng.choice(list("LMS"), n)})
    return frame, rng.normal(size=levels)[shop] + 0.3 * (frame["size"] == "S"), rng


def overall(model, **rows):
    effects = model.effects_.query("term == 'overall'")
    for name, value in rows.items():
        effects = effects[effects[name] == value]
    return effects.set_index("feature")


def test_balanced_slopes_agree_with_the_mean_of_each_levels_own_line():
    # With the same x at every level, the mixed model's slope and its error are those of the levels' slopes.
    rng, days = np.random.default_rng(1), np.tile(np.arange(10.0), 20)
    level = np.repeat(np.arange(20), 10)
    y = -250 + 25 * rng.normal(size=20)[level] + rng.normal(10, 6, 20)[level] * days + rng.normal(0, 25, 200)
    slopes = np.polyfit(days[:10], y.reshape(20, 10).T, 1)[0]
    found = overall(MultilinearRegressor("level").fit(pd.DataFrame({"level": level, "days": days}), y))
    assert found.estimate["days"] == pytest.approx(slopes.mean(), rel=0.01)
    assert found.std_error["days"] == pytest.approx(slopes.std(ddof=1) / 20**0.5, rel=0.15)


def test_with_two_rows_a_level_an_effect_is_that_of_their_differences():
    # All prices rose, so the levels' means differ less than rows of one level do.
    rng, later = np.random.default_rng(0), np.arange(120) % 2
    usual = rng.normal(size=60).repeat(2)
    X = pd.DataFrame({"shop": np.arange(120) // 2, "later": later})
    X["price"] = 8 * later + usual + rng.normal(size=120) / 2
    y = 2 * usual + rng.normal(size=60).repeat(2) - X.price + rng.normal(size=120)
    slope = np.polyfit(np.diff(X.price)[::2], np.diff(y)[::2], 1)[0]
    found = overall(MultilinearRegressor("shop", "effects", intervals=False).fit(X, y))
    assert found.estimate["price"] == pytest.approx(slope, abs=0.05)


def test_under_a_log_link_effects_and_weights_are_those_of_the_rate():
    X, others, rng = table()
    X["days"] = rng.uniform(100, 900, len(X))
    y = rng.poisson(X.days * np.exp(-2 - 0.4 * X.price + others))
    model = MultilinearRegressor("shop", exposure="days").fit(X, y)
    found, weights = overall(model), model.weights_
    assert list(found.index) == ["intercept", "price", "size=M", "size=S"]
    assert (abs(found.estimate - [-2, -0.4, 0, 0.3]) < 3 * found.std_error).all()
    assert found.std_error["price"] < 0.03
    own = weights.loc[X.shop.astype(str)].reset_index()
    scores = own.intercept + own.price * X.price + sum(own[f"size={s}"] * (X["size"] == s) for s in "LMS")
    np.testing.assert_allclose(X.days * np.exp(scores), model.predict(X), rtol=0.15)


def test_each_target_and_class_has_effects_of_its_own():
    X, others, rng = table()
    Y = pd.DataFrame({"a": others - X.price, "b": 100 * (others + 2 * X.price)}) + rng.normal(
        size=(len(X), 2)
    )
    model = MultilinearRegressor("shop", "effects").fit(X, Y)
    assert overall(model, target="a").estimate["price"] == pytest.approx(-1, abs=0.15)
    assert overall(model, target="b").estimate["price"] == pytest.approx(200, abs=1)
    classes = np.digitize(X.price + rng.normal(size=len(X)), [2.3, 3.7])
    model = MultilinearClassifier("shop", "effects").fit(X, classes)
    low, high = (overall(model, **{"class": name}).loc["price"] for name in "02")
    assert low.estimate < -4 * low.std_error and high.estimate > 4 * high.std_error


def test_a_column_that_another_replaces_within_levels_is_not_important():
    rng, year = np.random.default_rng(0), np.tile(np.arange(6), 60)
    X = pd.DataFrame({"person": np.arange(360) // 6, "year": year, "hours": rng.normal(size=360)})
    X["age"] = rng.integers(20, 60, 60).repeat(6) + year
    y = 3 * rng.normal(size=60).repeat(6) + 2 * year + X.hours + rng.normal(size=360)
    model = MultilinearRegressor("person", "effects").fit(X, y).model_
    rises = {each["name"]: each["rise"] for each in model.record.importance}
    assert rises["year"] < 0.1 and rises["hours"] == pytest.approx(2**0.5 - 1, abs=0.2)


def test_schools_matter_little_beside_their_pupils_and_are_named_with_them():
    rng, pupil = np.random.default_rng(0), np.arange(600) // 10
    X = pd.DataFrame({"school": pupil // 4, "pupil": pupil})
    y = 3 * rng.normal(size=15)[X.school] + rng.normal(size=60)[pupil] + rng.normal(size=600)
    model = MultilinearRegressor(["school", "pupil"], "effects").fit(X, y).model_
    rises = {each["name"]: each["rise"] for each in model.record.importance}
    assert rises["school"] < 0.05 < rises["pupil"] < 1 < rises["school and pupil"]


def test_days_without_sales_mislead_no_error_rank_or_wording(mlmtl):
    rng, shop = np.random.default_rng(0), np.arange(400) % 4
    X = pd.DataFrame({"shop": shop, "wing": rng.integers(1, 3, 400), "grade": rng.integers(1, 6, 400)})
    X["open"] = 1 * ((shop != 3) | (rng.random(400) < 0.8))  # even so, shop 3 sells the most
    y = rng.poisson(X.open * np.exp(2 + shop / 2 + X.wing / 5))
    MultilinearRegressor("shop", "effects", loss="poisson", intervals=False).fit(X, y).save("m")
    shown = mlmtl("inspect", "m", "--effects", "e.csv").stdout
    assert re.search(r"wing +per 1 ", shown) and re.search(r"grade +per 1 ", shown) and "shop: 3 +" in shown
    assert pd.read_csv("e.csv").query("term == 'overall' and feature == 'open'").std_error.item() > 0.5


def test_the_summary_and_the_table_keep_users_text_as_text(mlmtl):
    X, others, rng = table()
    X["shop"] = X.shop.map(lambda at: f"=<script>{at}$x$")
    X.assign(y=others + (X.price - 3) ** 2 + rng.normal(size=len(X)) / 3 - 9).rename(
        columns={"price": "<b>price"}
    ).to_csv("t.csv", index=False)
    mlmtl("fit", "t.csv", "--target", "y", "--tasks", "shop", "-o", "m")
    shown = mlmtl("inspect", "m", "--effects", "e.csv").stdout
    assert re.search(r"<b>price +per 1, on average \(curved\)", shown) and "associations" in shown
    effects = pd.read_csv("e.csv")
    assert list(effects) == ["term", "level", "feature", "estimate", "std_error", "rows"]
    levels = effects.query("term == 'shop' and feature == 'intercept'")
    assert levels.level.str.startswith("'=").all() and (levels.rows == 20).all() and len(levels) == 12


@pytest.mark.parametrize("name", ["auto", "wide", "classes", "boosting"])
def test_a_model_of_format_1_gives_what_it_holds(mlmtl, name):
    result = mlmtl("inspect", MODELS / f"{name}.mlmtl")
    written = mlmtl("inspect", MODELS / f"{name}.mlmtl", "--effects", "e.csv")
    if name == "boosting":
        assert "no additive part" in written.stderr
    else:
        assert "need a new fit" in result.stdout
        assert pd.read_csv("e.csv").std_error.isna().all()


def test_standard_errors_are_those_of_the_dense_equations(monkeypatch):
    monkeypatch.setattr(uncertainty, "DRAWS", (500, 500))  # so that a gap is not the draws' own noise
    X, others, rng = table(each=30)
    X = X.drop(columns="size").assign(day=rng.integers(8, size=len(X)))
    y = others + rng.normal(size=8)[X.day] + X.price * rng.normal(size=12)[X.shop] + rng.normal(size=len(X))
    model = MultilinearRegressor(["shop", "day"], "effects", intervals=False).fit(X, y).model_
    (additive,) = model.explanation.models
    columns = np.c_[np.ones(len(X)), (X.price - X.price.mean()) / (2 * X.price.std(ddof=0))]
    tasks = np.column_stack(
        [
            [names.index(str(each)) for each in X[name]]
            for name, names in zip(["shop", "day"], model.encoder.levels, strict=True)
        ]
    )
    columns = np.hstack([columns, *(means.of_tasks(tasks) for means in additive.basis.blocks)])
    blocks, priors = [], []
    for term in additive.terms:
        member = (tasks[:, None, term.index] == term.units).all(axis=2)
        blocks.append((member[:, :, None] * columns[:, None, term.columns]).reshape(len(X), -1))
        priors.append(np.tile(1 / term.variances, len(term.units)))
    design = np.hstack(blocks)
    expected = np.sqrt(
        additive.noise * np.diag(np.linalg.inv(design.T @ design + np.diag(np.concatenate(priors))))
    )
    np.testing.assert_allclose(
        np.concatenate([term.errors.ravel() for term in additive.terms]), expected, rtol=0.04
    )


def test_a_forecast_has_its_price_effect(mlmtl):
    rng, series, periods = np.random.default_rng(0), 8, 24
    frame = pd.DataFrame({"shop": np.repeat(range(series), periods), "t": np.tile(range(periods), series)})
    frame["price"] = rng.uniform(2, 4, len(frame))
    walks = rng.normal(size=(series, periods)).cumsum(axis=1).ravel()  # for which the last value is best
    frame["open"] = 1 * (rng.random(len(frame)) < 0.9)
    frame.assign(y=frame.open * (30 + walks - 2 * frame.price)).to_csv("t.csv", index=False)
    mlmtl("fit", "t.csv", "--target", "y", "--tasks", "shop", "--time", "t", "-o", "m")
    mlmtl("inspect", "m", "--effects", "e.csv", "--weights", "w.csv")
    price = pd.read_csv("e.csv").query("term == 'overall' and feature == 'price'").iloc[0]
    assert abs(price.estimate + 2) < 3 * price.std_error < 0.6
    np.testing.assert_allclose(pd.read_csv("w.csv").price, -2, atol=0.6)
    frame.query("t == 0").assign(t=periods, open=1).to_csv("next.csv", index=False)
    for change, has_bounds in ("price=2", True), ("open=0", False):
        mlmtl("what-if", "m", "next.csv", "--set", change, "-o", "c.csv")
        found = pd.read_csv("c.csv").iloc[0]
        assert (found.lower < found.change < found.upper) == has_bounds != ("close" in str(found.caution))
