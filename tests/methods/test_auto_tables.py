"""The default on the kinds of table that analysts bring: curves, counts, shares, typos and unequal tasks."""

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import MultilinearRegressor, load

TASKS = ["shop", "product"]


def shops(seed, n=1200):
    """Rows, and a standardised score with an effect for each shop and product."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(0).normal(size=(2, 12))
    shop, product, price = rng.integers(12, size=n), rng.integers(4, size=n), rng.uniform(1, 5, n)
    rows = pd.DataFrame(
        {"shop": [f"s{s}" for s in shop], "product": [f"p{p}" for p in product], "price": price}
    )
    return rng, rows, (effects[0, shop] + effects[1, product] - (price - 3)) / 2


def fitted(rows, y, **options):
    return MultilinearRegressor(tasks=TASKS, **options).fit(rows, y)


def rmse(model, rows, truth):
    return np.sqrt(np.mean((model.predict(rows) - truth) ** 2))


def covered(model, rows, y):
    lower, upper = model.predict_interval(rows)
    return (lower <= y) & (y <= upper)


def likelihood(model):
    return model.model_.predictor.describe()["likelihood"]


def test_counts_are_never_negative_and_their_total_is_unbiased():
    (rng, rows, score), (_, new, new_score) = shops(1), shops(2)
    model = fitted(rows, counts := rng.poisson(np.exp(1.5 * score - 0.5)))

    assert likelihood(model) == "poisson"
    assert model.predict(new).min() > 0 and model.predict_interval(new)[0].min() == 0
    assert model.predict(rows).sum() == pytest.approx(counts.sum(), rel=0.02)
    assert covered(model, new, rng.poisson(np.exp(1.5 * new_score - 0.5))).mean() > 0.87


@pytest.mark.parametrize("trials", [1, 20])
def test_shares_stay_between_zero_and_one(trials):
    rng, rows, score = shops(3)
    chance = 1 / (1 + np.exp(-3 * score))

    model = fitted(rows, rng.binomial(trials, chance) / trials)

    asked = pd.concat([rows, rows.head(20).assign(price=-2.0), rows.head(20).assign(price=8.0)])
    values = np.array([model.predict(asked), *model.predict_interval(asked)])
    assert likelihood(model) == "logistic" and values.min() >= 0 and values.max() <= 1
    assert rmse(model, rows, chance) < 0.06


def test_a_typo_is_named_and_does_no_harm():
    (rng, rows, score), (_, new, new_score) = shops(4, 500), shops(5)
    clean = 70 + 10 * score + rng.normal(size=500)

    with pytest.warns(UserWarning, match=r"row 18\b.*9999"):
        model = fitted(rows, np.where(np.arange(500) == 17, 9999, clean))

    assert rmse(model, new, 70 + 10 * new_score) < 1.2 * rmse(fitted(rows, clean), new, 70 + 10 * new_score)


def test_the_peaks_of_a_heavy_tail_keep_their_pull():
    rng, rows, score = shops(6, 3000)
    sizes = np.exp(score + 1.2 * rng.normal(size=3000))

    model = fitted(rows, sizes)

    assert not model.model_.record.wild
    assert model.predict(rows).sum() == pytest.approx(sizes.sum(), rel=0.05)


@pytest.mark.parametrize("centre", [0, 20])
def test_a_huge_shop_does_not_harm_the_others(centre):
    def table(seed):
        rng, rows, score = shops(seed)
        size = np.where(rows["shop"] == "s3", 1e4, 1.0)
        return rows, size * (centre + 5 * score + rng.normal(size=len(rows))), size > 1

    (rows, y, _), (new, new_y, is_huge) = table(7), table(8)

    model = fitted(rows, y)

    assert rmse(model, new[~is_huge], new_y[~is_huge]) < 1.1
    assert rmse(model, new[is_huge], new_y[is_huge]) < 1.3e4
    inside = covered(model, new, new_y)
    assert inside[is_huge].mean() > 0.8 and 0.87 < inside[~is_huge].mean() < 0.94


def test_curves_and_what_only_trees_can_find():
    def table(seed):
        rng, rows, score = shops(seed, 3000)
        rows = rows.assign(heat=rng.normal(size=3000), rain=rng.normal(size=3000))
        return rng, rows, score + np.sin(2 * rows["price"]) + np.sign(rows["heat"] * rows["rain"])

    (rng, rows, truth), (_, new, new_truth) = table(9), table(10)

    assert rmse(fitted(rows, truth + 0.3 * rng.normal(size=3000)), new, new_truth) < 0.3


def test_a_line_goes_on_beyond_the_training_range():
    rng, rows, score = shops(11)
    model = fitted(
        rows, score + np.sign(rows["price"] - 3) * (rows["shop"] < "s4") + 0.1 * rng.normal(size=1200)
    )

    with pytest.warns(UserWarning, match="price"):
        near, far = (model.predict(rows.assign(price=price)).mean() for price in (6, 16))

    assert (far - near) / 10 == pytest.approx(-0.5, abs=0.1)


def test_a_feature_that_describes_a_level_predicts_a_new_one_and_may_be_left_blank():
    rng = np.random.default_rng(12)
    floor, shop = rng.uniform(100, 900, 60), rng.integers(60, size=900)
    rows = pd.DataFrame({"shop": [f"s{s}" for s in shop], "product": "p", "floor": floor[shop]})
    truth = floor[shop] / 50 + 0.3 * rng.normal(size=60)[shop]

    model = fitted(rows[shop < 45], (truth + 0.3 * rng.normal(size=900))[shop < 45])

    assert rmse(model, rows[shop >= 45], truth[shop >= 45]) < 0.5
    with pytest.warns(UserWarning, match="blank"):
        np.testing.assert_allclose(
            model.predict(rows[shop < 45].assign(floor=np.nan)), model.predict(rows[shop < 45])
        )


def test_a_feature_may_have_thousands_of_categories():
    rng, rows, score = shops(13, 9000)
    brand = rng.integers(1500, size=9000)
    truth = score + rng.normal(size=1500)[brand]
    rows = rows.assign(brand=[f"b{b}" for b in brand])

    assert rmse(fitted(rows, truth + 0.3 * rng.normal(size=9000), intervals=False), rows, truth) < 0.15


def test_order_and_units_hardly_matter_and_a_repeat_is_identical():
    rng, rows, score = shops(14)
    rows = rows.assign(heat=rng.normal(size=1200))
    y = score + np.sign(rows["heat"] * (rows["price"] - 3)) + 0.5 * rng.normal(size=1200)
    other, order = (
        rows.assign(price=100 * rows["price"], heat=rows["heat"] * 1.8 + 32).iloc[:, ::-1],
        rng.permutation(1200),
    )

    first, again, moved = (
        fitted(rows, y, n_jobs=1),
        fitted(rows, y, n_jobs=2),
        fitted(other.iloc[order], 1000 * y[order]),
    )

    assert {"trees", "corrections"} & set(first.model_.predictor.members)
    np.testing.assert_array_equal(again.predict_interval(rows), first.predict_interval(rows))
    np.testing.assert_allclose(moved.predict(other) / 1000, first.predict(rows), atol=0.05)


def test_intervals_hold_on_tables_of_a_dozen_rows():
    inside = []
    for seed in range(25):
        rng, rows, score = shops(seed, 212)
        rows, y = rows.assign(shop=rows["shop"] < "s4", product="p"), score + rng.normal(size=212)
        inside.append(covered(fitted(rows[:12], y[:12]), rows[12:], y[12:]).mean())

    assert 0.87 < np.mean(inside) < 0.97


def test_sparse_counts_beat_a_constant_and_rare_ones_are_no_typos():
    (rng, rows, score), (_, new, new_score) = shops(15, 600), shops(16)
    truth = np.exp(new_score - 2.5)

    model, rare = fitted(rows, rng.poisson(np.exp(score - 2.5))), fitted(rows, np.pad([1, 2, 8], (0, 597)))

    assert rmse(model, new, truth) < 0.85 * truth.std()  # from only about 40 events
    assert rare.predict(rows).sum() > 5 and not rare.model_.record.wild


@pytest.mark.parametrize("seed", range(3))
def test_an_interaction_keeps_its_weak_components_in_the_fit_and_in_the_folds(seed):
    rng = np.random.default_rng(seed)
    shop, product = rng.integers(12, size=900), rng.integers(10, size=900)
    urban, treat = np.linspace(0, 1, 12)[shop], np.linspace(0, 1, 10)[product]
    price, promoted = rng.uniform(-1, 1, 900), rng.random(900) < 0.25
    truth = 10 * urban - 25 * treat + 45 * urban * treat - (4 + 10 * treat * (1 - urban) + 3 * urban) * price
    truth += (4 + 22 * urban * treat + 6 * (1 - urban) * (1 - treat)) * promoted
    rows = pd.DataFrame({"shop": shop, "product": product, "price": price, "promoted": promoted})

    model = fitted(rows, truth + (noise := rng.normal(0, 3, 900)))

    assert rmse(model, rows, truth) < 0.9
    assert model.model_.record.validation_error < 1.17 * noise.var()


def test_more_features_than_rows():
    rng, rows, _ = shops(17, 400)
    rows = rows.join(pd.DataFrame(rng.normal(size=(400, 80))).add_prefix("x"))
    y = rows["x3"] - rows["x9"] + 0.5 * rng.normal(size=400)

    model = fitted(rows[:60], y[:60])

    assert rmse(model, rows[60:], y[60:]) < 0.9 and covered(model, rows[60:], y[60:]).mean() > 0.75


def test_each_of_several_targets_keeps_its_own_support():
    rng, rows, score = shops(18, 400)
    targets = pd.DataFrame(
        {"profit": score + rng.normal(size=400), "sold": 1 * (score > 0), "n": rng.poisson(np.exp(2 * score))}
    )

    lower, upper = fitted(rows, targets).predict_interval(rows)

    assert lower[:, 0].min() < 0 == lower[:, 1:].min() and upper[:, 1].max() == 1 < upper[:, 2].max()


def test_extend_learns_a_shop_far_larger_than_any_before():
    rng, rows, score = shops(19, 1800)
    is_new = (rows["shop"] == "s0").to_numpy()
    y = rng.poisson(np.exp(score + 1) * np.where(is_new, 50, 1))
    given, asked = is_new & (np.arange(1800) < 900), is_new & (np.arange(1800) >= 900)
    model = fitted(rows[~is_new], y[~is_new])

    extended = model.extend(rows[given], y[given])

    assert extended.predict(rows[asked]).mean() == pytest.approx(y[asked].mean(), rel=0.1)
    assert covered(extended, rows[asked], y[asked]).mean() > 0.75
    np.testing.assert_array_equal(
        extended.predict_interval(rows[~is_new]), model.predict_interval(rows[~is_new])
    )


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_a_constant_target_under_a_log_link(loss):
    rows = shops(20, 120)[1]

    np.testing.assert_allclose(
        fitted(rows, np.full(120, 2.5), loss=loss).predict_interval(rows), 2.5, rtol=1e-3
    )


@pytest.mark.parametrize(("shape", "method"), [(0.7, "auto"), (5.0, "pooled")])
def test_the_negative_binomial_learns_its_shape_and_keeps_it_in_the_file(shape, method, tmp_path):
    rng, rows, score = shops(21, 3000)
    means = (days := rng.integers(1, 8, 3000)) * np.exp(score + 0.5)
    counts = rng.poisson(means * rng.gamma(shape, 1 / shape, 3000))

    fitted(rows.assign(days=days), counts, loss="negative-binomial", exposure="days", method=method).save(
        tmp_path / "m"
    )

    model = load(tmp_path / "m")
    assert model.model_.likelihood.shape == pytest.approx(shape, rel=0.15)
    assert rmse(model, rows.assign(days=days), means) < 0.2 * means.std()


def test_trees_find_a_rule_among_more_features_than_they_may_see(monkeypatch):
    monkeypatch.setattr("mlmtl_cli.methods.blending.trees.MOST_FEATURES", 5)
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(2400, 20))).add_prefix("x")
    truth = 4.0 * ((rows.x7 > 0) & (rows.x13 > 0) & (rows.x19.abs() < 1))
    rows = rows.assign(shop=rng.integers(4, size=len(rows)))

    model = MultilinearRegressor("shop").fit(rows[:2000], (truth + rng.normal(size=len(rows)))[:2000])

    assert np.mean((model.predict(rows[2000:]) - truth[2000:]) ** 2) < 0.3


def test_levels_keep_their_slopes_on_many_features_that_go_together():
    rng = np.random.default_rng(0)
    shop, product = rng.integers([5, 4], size=(2000, 2)).T
    x = rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 60)) / 2 + 0.1 * rng.normal(size=(2000, 60))
    weights = rng.normal(size=(4, 60))[product] + 0.3 * rng.normal(size=(5, 4, 60))[shop, product]
    truth = (x * weights).sum(axis=1) / 60**0.5
    rows, y = pd.DataFrame(x).add_prefix("x").assign(shop=shop, product=product), rng.normal(truth, 0.7)
    own, linear = (
        rmse(fitted(rows[:1000], y[:1000], method=method, intervals=False), rows[1000:], truth[1000:])
        for method in ("auto", "effects")
    )
    assert own < 1.25 * linear


def test_an_added_level_is_predicted_beside_a_new_combination():
    rng = np.random.default_rng(0)
    shop, product = rng.integers([60, 6], size=(1500, 2)).T
    rows = pd.DataFrame({"shop": shop, "product": product, "price": rng.normal(size=60)[shop]})
    rows["price"] += rng.normal(0, 0.4, 1500)
    y = rng.normal(rng.normal(size=60)[shop] + product / 5 - rows.price / 2, 0.5)
    is_added, is_gap = shop >= 50, (shop < 50) & ((shop + product) % 6 == 0)
    model = fitted(rows[~is_added & ~is_gap], y[~is_added & ~is_gap]).extend(rows[is_added], y[is_added])
    apart = np.append(model.predict(rows[is_gap]), model.predict(rows[is_added]))
    np.testing.assert_allclose(model.predict(pd.concat([rows[is_gap], rows[is_added]])), apart)
