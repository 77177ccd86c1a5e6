"""Panels whose right forecast is known, and which a rule of thumb gets wrong."""

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import load
from mlmtl_cli.model.explain.effects import Effects
from mlmtl_cli.predictors.calendar import Calendar
from tests.panels import covered, fit, grid, months, relative_error, split


def weeks(count):
    return pd.date_range("2021-01-04", periods=count, freq="7D")


def test_a_falling_line_crosses_zero_with_its_interval():
    frame = grid(months(42), 5, 1)
    frame["y"] = 68 - 2 * frame.step + np.random.default_rng(0).normal(0, 1, len(frame))
    past, future = split(frame, 10)
    model = fit(past)
    assert past.y.min() > 0 > model.predict(future).min()
    assert covered(model, future).mean() > 0.75
    assert np.ptp(model.predict_interval(future), axis=0).max() < 15


def test_forecasts_of_rare_sales_add_up_to_their_mean():
    rng, frame = np.random.default_rng(0), grid(months(36), 100, 1)
    frame["y"] = (rng.random(len(frame)) < 0.12) * rng.gamma(1, 40, len(frame))
    ahead = fit(frame).forecast(6)
    assert ahead.prediction.mean() == pytest.approx(frame.y.mean(), rel=0.1)
    assert ahead.lower.max() == 0


def test_rare_sales_without_a_season_are_given_none():
    rng, frame = np.random.default_rng(0), grid(months(45), 60, 1)
    frame["y"] = (rng.random(len(frame)) < 0.2) * rng.geometric(0.4, len(frame))
    members = fit(frame, intervals=False).model_.predictor.members
    assert members["multiplied smoothing"].seasons[0].table.std() < 0.25


def test_a_peak_that_keeps_its_date_is_found_in_weeks_that_begin_on_other_dates():
    rng, frame = np.random.default_rng(0), grid(weeks(128), 12, 1)
    frame["truth"] = 100 * (1 + 2 * np.exp(-(((frame.time.dt.dayofyear - 125) / 14) ** 2) / 2))
    past, future = split(frame.assign(y=frame.truth * rng.normal(1, 0.02, len(frame))), 13)
    assert relative_error(fit(past, intervals=False), future) < 0.025


def test_the_error_stated_after_two_years_is_not_that_of_backtests_that_knew_no_season():
    rng, frame = np.random.default_rng(0), grid(weeks(117), 12, 1)
    truth = 100 * (1 + 2 * np.exp(-(((frame.time.dt.dayofyear - 280) / 14) ** 2) / 2))
    past, future = split(frame.assign(y=truth + rng.normal(0, 5, len(frame))), 13)
    model = fit(past)
    real = np.mean((model.predict(future) - future.y) ** 2)
    assert model.model_.record.validation_error == pytest.approx(real, rel=1)


def test_series_that_have_nearly_died_keep_their_few_sales():
    rng, frame = np.random.default_rng(0), grid(weeks(120), 60, 1)
    sizes, ends = rng.lognormal(3, 0.7, 60)[frame.s], rng.uniform(48, 90, 60)[frame.s]
    past, future = split(
        frame.assign(y=rng.poisson(np.where((frame.s < 15) & (frame.step > ends), 0.3, sizes))), 12
    )
    model, future = fit(past), future[future.s < 15]
    assert model.predict(future).min() > 0
    assert model.predict(future).mean() == pytest.approx(0.3, rel=0.35)
    assert covered(model, future).mean() > 0.9


def test_steady_growth_keeps_its_rate():
    rng, frame = np.random.default_rng(0), grid(np.arange(60), 12, 1)
    frame["truth"] = 10 * (1 + frame.s) * 1.03**frame.step
    past, future = split(frame.assign(y=frame.truth * rng.normal(1, 0.02, len(frame))), 12)
    forecast = fit(past, horizon=12, intervals=False).predict(future)
    assert np.mean(forecast / future.truth) == pytest.approx(1, abs=0.015)


def test_a_step_that_all_series_take_is_followed_though_each_is_too_noisy_to_show_it():
    rng, frame = np.random.default_rng(0), grid(np.arange(44), 60, 1)
    frame["truth"] = (
        100 * np.exp(np.append(rng.normal(0, 0.04, 38), [0.25, 0, 0, 0, 0, 0]).cumsum())[frame.step]
    )
    past, future = split(frame.assign(y=frame.truth * rng.gamma(8, 1 / 8, len(frame))), 4)
    forecast = fit(past, intervals=False).model_.predictor
    level = forecast.members["level"]
    found = (np.exp(level.paths[:, 1]) - level.offsets).mean() / forecast.history.values.mean()
    assert found == pytest.approx(future.truth.mean() / past.y.mean(), rel=0.06)


def test_a_slow_seller_that_once_sells_a_few_is_not_doubted():
    frame = grid(months(40), 30, 1)
    frame["y"] = frame.step.isin([9, 10, 11]) + 4 * ((frame.s == 0) & (frame.step == 30))
    assert not fit(frame, intervals=False).model_.record.wild


def test_forecasts_for_new_products_add_up_to_what_products_sell():
    rng, frame = np.random.default_rng(0), grid(np.arange(12), 2, 60)
    frame["y"] = rng.poisson(rng.lognormal(2, 1.3, 60)[frame.p])
    past, future = split(frame, 1)
    guesses = fit(past, intervals=False).predict(future.assign(product=future["product"] + " new"))
    assert guesses.sum() == pytest.approx(future.y.sum(), rel=0.15)


def test_a_launch_is_no_mistake_and_sets_the_level():
    frame = grid(weeks(60), 6, 1)
    frame["y"] = np.random.default_rng(0).poisson(80 * ((frame.s > 0) | (frame.step > 55)))
    model = fit(frame)
    assert not model.model_.record.wild
    assert model.forecast(4).prediction[:4].mean() == pytest.approx(80, rel=0.1)
    assert model.predict(frame.query("s == 0 and step < 50")).mean() < 4


def test_a_strong_promotion_in_the_last_week_stays_out_of_the_level():
    rng, frame = np.random.default_rng(0), grid(weeks(54), 12, 1)
    frame["truth"] = 200 * np.exp(rng.normal(0, 0.03, (12, 54)).cumsum(axis=1).ravel())
    frame["promoted"] = (frame.step == 49) | (rng.random(len(frame)) < 0.1) & (frame.step < 49)
    lifts = rng.lognormal(1, 0.4, len(frame)) * np.where(frame.step == 49, 1.6, 1)
    frame["y"] = rng.poisson(frame.truth * lifts**frame.promoted)
    past, future = split(frame, 4)
    assert fit(past, "promoted", intervals=False).predict(future).sum() == pytest.approx(
        future.truth.sum(), rel=0.04
    )


@pytest.mark.parametrize("values", [(0, 1), ("shut", "trading")])
def test_a_closed_shop_sells_nothing_and_its_zeros_do_not_lower_the_other_days(values):
    rng, frame = np.random.default_rng(0), grid(np.arange(50), 4, 1)
    is_open = rng.random(len(frame)) > 0.2
    frame["state"], frame["y"] = np.array(values)[1 * is_open], rng.poisson(300 * is_open)
    past, future = split(frame, 8)
    model, is_open = fit(past, "state"), is_open[future.index]
    assert not np.any([model.predict(future[~is_open]), *model.predict_interval(future[~is_open])])
    assert model.predict(future[is_open]) == pytest.approx(300, rel=0.04)


def test_a_disruption_does_not_return_as_a_season():
    frame = grid(months(52), 4, 1)
    frame["truth"] = 400 * (1 + frame.s) * (1 + 0.25 * np.cos(frame.step * np.pi / 6))
    frame["y"] = np.random.default_rng(0).poisson(frame.truth * np.where(frame.step.between(31, 32), 0.1, 1))
    past, future = split(frame, 12)
    assert fit(past, intervals=False).predict(future) == pytest.approx(future.truth, rel=0.1)


def priced(seed=0, count=40):
    """Products cost from 1 to 27, and all have the elasticity −2. A display mostly is on or off."""
    rng, frame = np.random.default_rng(seed), grid(np.arange(count), 5, 4)
    cut = rng.choice([1, 0.9, 0.75], len(frame))
    frame["price"], frame["display"] = 3.0**frame.p * cut, rng.integers(0, 2, len(frame)) * 1.0
    frame["y"] = 50 * (1 + frame.s) * cut**-2 * np.exp(0.5 * frame.display + rng.normal(0, 0.1, len(frame)))
    return frame


def test_a_discount_means_the_same_for_a_cheap_and_a_dear_product_and_few_rows_raise_no_spike():
    past, future = split(priced(), 4)
    is_odd = (past.step == 20) & (past.p == 0)
    model = fit(
        past.assign(display=past.display.mask(is_odd, 0.03), y=past.y * 4.0**is_odd), "price", "display"
    )
    gain = model.predict(future.assign(price=0.9 * future.price)) / model.predict(future)
    assert gain == pytest.approx(0.9**-2, rel=0.05)
    off, slight = (model.predict(future.assign(display=share)) for share in (0, 0.03))
    assert (slight / off).max() < 1.25


def test_a_response_that_really_turns_is_followed():
    rng, frame = np.random.default_rng(0), grid(np.arange(50), 6, 1)
    frame["heat"] = rng.uniform(-10, 30, len(frame))
    frame["truth"] = 40 + (frame.heat - 12) ** 2 / 20
    past, future = split(frame.assign(y=frame.truth + rng.normal(0, 1, len(frame))), 5)
    assert np.abs(fit(past, "heat", intervals=False).predict(future) - future.truth).mean() < 0.6


def test_a_stated_direction_holds_in_every_row_though_one_product_goes_the_other_way():
    past, future = split(priced(), 4)
    past = past.assign(y=past.y * np.exp(-1.0 * past.display * (past.p == 0)))
    model = fit(past, "price", "display", intervals=False, rising="display")
    steps = np.diff([model.predict(future.assign(display=share)) for share in (-1, 0, 0.3, 1, 2)], axis=0)
    assert steps.min() > -1e-9
    assert steps[:, future.p > 0].min() > 1


def test_the_standard_error_of_an_elasticity_is_that_of_a_regression_clustered_by_series():
    frame = priced()
    frame["y"] *= (frame.price / 3.0**frame.p) ** (0.5 * frame.p)
    logs = np.log(frame[["price", "y"]])
    x, y = (logs - logs.groupby([frame.s, frame.p]).transform("mean")).to_numpy().T
    slope = x @ y / (x @ x)
    error = np.linalg.norm(np.bincount(4 * frame.s + frame.p, x * (y - slope * x))) / (x @ x)
    effects = fit(frame, "price", "display", intervals=False).effects_
    found = effects.query("term == 'overall' and feature == 'price'").iloc[0]
    assert found.std_error / found.estimate == pytest.approx(error / slope, rel=0.25)


@pytest.mark.parametrize("marking", ["weight", "blank"])
def test_periods_out_of_stock_do_not_lower_the_forecast(marking):
    frame = grid(weeks(30), 3, 1)
    frame["stocked"] = 1.0 * (frame.step < 26)
    frame["y"] = np.random.default_rng(0).poisson(np.where(frame.stocked, 200, 20))
    past, future = split(frame, 1)
    if marking == "weight":
        model = fit(past, "stocked", weight="stocked", intervals=False)
    else:
        model = fit(past.assign(y=past.y.where(past.stocked > 0)), intervals=False)
    assert model.predict(future) == pytest.approx(200, rel=0.07)


def test_trees_learn_what_a_promotion_does_on_each_weekday_and_keep_to_a_direction(tmp_path):
    rng, frame = np.random.default_rng(0), grid(pd.date_range("2024-01-01", periods=210), 16, 1)
    frame["promoted"] = 1 * (rng.random(len(frame)) < 0.4)
    frame["truth"] = 500 * (1 + frame.s) * (1 + frame.promoted * np.where(frame.step % 7 < 2, 0.8, -0.1))
    past, future = split(frame.assign(y=rng.poisson(frame.truth)), 14)
    fit(past, "promoted", intervals=False).save(tmp_path / "model")
    assert relative_error(load(tmp_path / "model"), future) < 0.08  # one effect for all days leaves 0.18
    rising = fit(past, "promoted", intervals=False, rising="promoted")
    assert (rising.predict(future.assign(promoted=1)) >= rising.predict(future.assign(promoted=0))).all()


def test_the_stated_elasticity_is_the_one_that_the_forecasts_have():
    frame = priced()
    model = fit(frame, "price", "display", intervals=False)
    (effects,) = Effects.of(model.model_)
    stated, _ = effects.elasticity(next(each for each in effects.quantities if each.name == "price"))
    ratios = model.predict(frame.assign(price=1.01 * frame.price)) / model.predict(frame)
    assert stated == pytest.approx(np.log(ratios).mean() / np.log(1.01), rel=0.03)


def test_a_month_with_more_working_days_sells_more():
    frame = grid(months(60), 3, 2)
    first = frame.time.to_numpy().astype("datetime64[M]")
    days = np.busday_count(first.astype("datetime64[D]"), (first + 1).astype("datetime64[D]"))
    frame["truth"] = 10.0 * (1 + frame.s) * days
    frame["y"] = frame.truth * np.random.default_rng(0).normal(1, 0.02, len(frame))
    past, future = split(frame, 12)
    assert relative_error(fit(past, intervals=False), future) < 0.015  # 0.04 from the season alone


def test_a_peak_of_one_week_returns_52_weeks_later_whatever_its_date():
    calendar = Calendar("day", 19_000.0, 7.0, aligned=True)
    coming, (year,) = np.arange(1, 53), calendar.cycles
    for back in 52, 104, 157:
        np.testing.assert_array_equal(calendar.phases(coming - back, year), calendar.phases(coming, year))


def discounted(products, mean, cuts):
    """List prices run from 1 to 20 and say nothing of sales. A discount has an elasticity of −1.5."""
    rng, frame = np.random.default_rng(0), grid(weeks(100), 2, products)
    cut = rng.choice(cuts, len(frame))
    frame["list_price"] = np.geomspace(1, 20, products)[frame.p]
    return rng, frame.assign(price=frame.list_price * cut, y=rng.poisson(mean * cut**-1.5))


@pytest.mark.parametrize("time", ["time", None])
def test_a_new_cheap_product_is_not_taken_for_a_discounted_one(time):
    _, frame = discounted(40, 50, [1, 0.9, 0.75])
    model = fit(frame, "price", time=time)
    new = pd.DataFrame(
        {"shop": "s0", "product": list("abc"), "time": frame.time.max(), "price": [1.5, 5, 15]}
    )
    np.testing.assert_allclose(model.predict(new), frame.y.mean(), rtol=0.15)
    change = model.what_if(new.iloc[[1]], {"price": "-25%"}).relative_change[0]
    assert change == pytest.approx(0.75**-1.5 - 1, abs=0.15)


def test_products_are_ranked_as_they_sell_at_their_own_prices():
    _, frame = discounted(6, 50, [1, 0.9, 0.75])
    sizes = np.array([4, 1, 3, 6, 2, 5])
    effects = fit(frame.assign(y=frame.y * sizes[frame.p]), "price").effects_
    whole = effects.query("term == 'product' and feature == '(whole effect)'").estimate
    np.testing.assert_allclose(whole, np.log(sizes) - np.log(sizes).mean(), atol=0.12)


def test_zeros_do_not_inflate_a_large_effect():
    rng, frame = discounted(20, 20, [1] * 5 + [0.5])
    frame["y"] *= rng.random(len(frame)) > 0.1
    plan = frame.query("step == 99").assign(time=weeks(101)[-1], price=lambda rows: rows.list_price)
    change = fit(frame, "price").what_if(plan, {"price": "-50%"}).relative_change[0]
    assert 1 + change == pytest.approx(0.5**-1.5, rel=0.08)


def test_each_products_promotion_is_right_among_rare_sales():
    rng, frame = np.random.default_rng(0), grid(pd.date_range("2023-01-01", periods=300), 12, 3)
    lifts, frame["promotion"] = np.array([2, 4, 10]), 1 * (rng.random(len(frame)) < 0.1)
    frame["y"] = rng.poisson(0.2 * lifts[frame.p] ** frame.promotion)
    past, future = split(frame, 7)
    found = fit(past, "promotion").what_if(future, {"promotion": 1}, versus={"promotion": 0}, by="product")
    np.testing.assert_allclose(found.after / found.before, lifts, rtol=0.25)


def test_each_target_has_its_own_relation_between_products():
    rng, frame = discounted(16, 20, [1, 0.9, 0.75])
    frame = frame.assign(other=rng.poisson(20, len(frame)), y=rng.poisson(frame.y * frame.list_price**0.5))
    is_new = frame.p.isin([1, 14])
    model = fit(frame[~is_new], "price", target=["y", "other"])
    for _, rows in frame[is_new].groupby("p"):
        np.testing.assert_allclose(model.predict(rows).mean(axis=0), rows[["y", "other"]].mean(), rtol=0.2)


def test_an_added_series_is_no_surer_than_a_known_one():
    rng, frame = np.random.default_rng(0), grid(weeks(110), 12, 6)
    frame["y"] = rng.poisson(50 * rng.lognormal(0, 0.1, 12)[frame.s] * (1 + frame.p))
    past, future = split(frame, 10)
    rows = past.query("s < 4 and step >= 90")
    model = fit(past.query("s >= 4")).extend(rows, rows.y)
    assert covered(model, future.query("s < 4")).mean() > 0.87
