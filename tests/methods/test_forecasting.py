import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import MultilinearClassifier, load
from mlmtl_cli.core.errors import InputError
from tests.panels import TASKS, covered, fit, grid, months, relative_error, rmse, seasonal_sales, split


@pytest.fixture(scope="module")
def sales():
    past, future = split(seasonal_sales(shops=6), 12)
    return past, future, fit(past)


def overall(model, feature):
    return model.effects_.set_index(["term", "feature"]).sort_index().loc[("overall", feature)].squeeze()


def test_it_follows_seasons_and_trends_far_better_than_the_seasonal_naive_forecast(sales):
    past, future, model = sales
    naive = fit(past, method="seasonal-naive")
    np.testing.assert_allclose(naive.predict(future), past[past.step >= 36].y)
    assert relative_error(model, future) < 0.035 < 0.07 < relative_error(naive, future)
    assert relative_error(model, past) < 0.04  # fitted values are nearer the truth than the rows are


def test_intervals_scale_with_the_series_and_widen_as_its_level_wanders():
    rng, frame = np.random.default_rng(0), grid(np.arange(72), 30, 4)
    walks = rng.normal(0, 0.03, (120, 72)).cumsum(axis=1).ravel()
    frame["y"] = 10 ** (frame.s / 7) * np.exp(walks + rng.normal(0, 0.02, len(frame)))
    past, future = split(frame, 12)
    model = fit(past, horizon=12)
    inside, (lower, upper) = covered(model, future), model.predict_interval(future)
    for part in future.s >= 0, future.s < 5, future.s >= 25, future.step == 60, future.step == 71:
        assert 0.83 < inside[part].mean() < 0.98
    widths = pd.Series((upper - lower) / model.predict(future)).groupby(future.step.to_numpy()).mean()
    assert widths.is_monotonic_increasing
    assert widths.iloc[-1] > 2 * widths.iloc[0]


@pytest.mark.filterwarnings("ignore:.*below 0")
def test_the_intervals_of_series_that_fall_through_zero_neither_vanish_nor_explode():
    widths = []
    for seed in range(12):
        frame = grid(months(48), 3, 2)
        frame["y"] = 38 - frame.step + np.random.default_rng(seed).normal(0, 0.5, len(frame))
        past, future = split(frame, 12)
        lower, upper = fit(past).predict_interval(future)
        widths.append(pd.Series(upper - lower).groupby(future.step.to_numpy()).mean())
    shares = np.mean(widths, axis=0) / (2 * 1.645 * 0.5)  # of the width that the noise alone needs
    assert shares.min() > 0.5
    assert shares.max() < 9


def test_daily_series_have_a_weekly_and_a_yearly_cycle():
    frame = grid(pd.date_range("2020-01-01", periods=900), 2, 2)
    frame["truth"] = (
        5 * frame.s + 10 * np.sin(2 * np.pi * frame.step / 365.25) + 4 * (frame.time.dt.day_of_week > 4)
    )
    frame["y"] = frame.truth + np.random.default_rng(0).normal(0, 1, len(frame))
    past, future = split(frame, 60)
    model = fit(past)
    assert rmse(model, future) < 0.8
    assert covered(model, future).mean() > 0.85


@pytest.mark.parametrize(("length", "count"), [(7, 40), (9, 60), (12, 40), (52, 140), (1, 60)])
def test_plain_period_numbers_show_their_season(length, count):
    frame = grid(np.arange(count) + 1)
    frame["y"] = 20 + 0.1 * frame.step + 3 * np.sin(2 * np.pi * frame.step / length)
    frame["y"] += np.random.default_rng(0).normal(0, 1, len(frame))
    assert fit(frame, method="seasonal-naive").model_.predictor.season == length
    assert fit(frame, method="seasonal-naive", season=5).model_.predictor.season == 5


@pytest.mark.parametrize("multiplies", [False, True])
def test_a_price_effect_is_recovered_though_price_follows_the_trend_and_the_season(multiplies):
    rng, frame = np.random.default_rng(0), grid(months(54), 6, 3)
    is_december = frame.step % 12 == 11
    frame["price"] = 3 + 0.02 * frame.step - 0.5 * is_december + rng.uniform(-0.5, 0.5, len(frame))
    level = (
        5 * frame.s + 0.5 * frame.step + 15 * is_december + rng.normal(0, 1, (18, 54)).cumsum(axis=1).ravel()
    )
    score = 100 + level - 8 * frame.price + rng.normal(0, 1, len(frame))
    frame["y"] = np.exp(score / 20) if multiplies else score
    model = fit(frame, "price")
    effect, planted = overall(model, "price"), -8 / (20 if multiplies else 1)
    assert model.model_.likelihood.link_name == ("log" if multiplies else "identity")
    assert abs(effect.estimate - planted) < 3 * effect.std_error < 0.2 * abs(planted)
    assert model.weights_.price.mean() == pytest.approx(planted, rel=0.07)


def test_series_with_little_or_no_history_borrow_from_their_shop_and_product():
    past, future = split(seasonal_sales(shops=6), 12)
    kept = (
        ~((past.s == 0) & (past.p == 0)) & ((past.s != 1) | (past.p != 1) | (past.step > 44)) & (past.s != 3)
    )
    model = fit(past[kept])
    combination, late, shop = (
        future.query("s == 0 and p == 0"),
        future.query("s == 1 and p == 1"),
        future.query("s == 3"),
    )
    assert relative_error(model, combination) < 0.12
    assert relative_error(model, late) < 0.06
    assert np.corrcoef(model.predict(shop), shop.truth)[0, 1] > 0.97
    assert covered(model, pd.concat([combination, late, shop])).mean() > 0.85

    rows = past.query("s == 3 and step > 43")
    extended = model.extend(rows, rows.y)
    assert relative_error(extended, shop) < 0.1
    assert covered(extended, shop).mean() > 0.8
    known = future[future.s != 3]
    np.testing.assert_array_equal(extended.predict_interval(known), model.predict_interval(known))


def test_gaps_repeated_rows_and_their_order_do_no_harm(sales):
    past, future, _ = sales
    rows = pd.concat([past, split(seasonal_sales(shops=6, seed=1), 12)[0]]).sample(frac=0.5, random_state=0)
    model = fit(rows)
    assert relative_error(model, future) < 0.035
    np.testing.assert_allclose(fit(rows[::-1]).predict(future), model.predict(future), rtol=1e-6)


@pytest.mark.parametrize("step", [20, 47])
def test_a_mistyped_target_is_named_and_changes_little(sales, step):
    past, future, clean = sales
    row = np.flatnonzero((past.s == 0) & (past.p == 0) & (past.step == step))[0]
    model = fit(past.assign(y=past.y.where(np.arange(len(past)) != row, 99999)))
    assert f"row {row + 1}: 'y' is 99999" in model.model_.record.wild
    np.testing.assert_allclose(model.predict(future), clean.predict(future), rtol=0.03)


def test_series_that_are_mostly_zero_get_their_rate():
    frame = grid(pd.date_range("2024-01-01", periods=154), 8, 3)
    frame["truth"] = 0.05 * (1 + frame.s) * (1 + (frame.time.dt.day_of_week == 5)) * (frame.p > 0)
    frame["y"] = np.random.default_rng(0).poisson(frame.truth)
    past, future = split(frame, 14)
    model = fit(past)
    assert rmse(model, future) < 0.1
    assert model.predict(future).sum() == pytest.approx(future.truth.sum(), rel=0.15)
    assert model.predict_interval(future)[0].min() == 0
    assert model.predict(future[future.p == 0]).max() < 0.01


@pytest.mark.parametrize("tasks", [["shop"], ["shop", "time"], ["time", "shop"]])
def test_a_short_trend_goes_on_also_if_time_is_a_task_column(tasks):
    frame = grid(months(16), 8, 1)
    frame["truth"] = 30 + 2 * frame.s + 0.5 * frame.step
    frame["y"] = frame.truth + np.random.default_rng(0).normal(0, 0.3, len(frame))
    past, future = split(frame, 6)
    assert rmse(fit(past, tasks=tasks), future) < 0.6  # a flat forecast misses by about 2


@pytest.mark.parametrize("loss", ["squared", "huber", "poisson", "gamma"])
def test_a_named_loss_fixes_the_link(sales, loss):
    past, future, _ = sales
    model = fit(past, loss=loss)
    assert model.model_.likelihood.name == loss
    assert relative_error(model, future) < 0.03


def test_several_targets_keep_their_own_units_and_limits(sales, tmp_path):
    past, future, _ = sales
    model = fit(
        past.assign(share=np.minimum(past.step / 50, 1), loss=-past.y / 1000), target=["y", "share", "loss"]
    )
    model.save(tmp_path / "model")
    y, share, loss = load(tmp_path / "model").predict(future).T
    assert np.abs([y / future.truth - 1, -1000 * loss / future.truth - 1]).mean() < 0.05
    assert share.min() > 0.93
    assert [each.low for each in model.model_.limits] == [None, 0, None]


def test_exposure_weights_and_groups():
    rng, frame = np.random.default_rng(0), seasonal_sales()
    frame["days"], frame["trust"] = (
        rng.integers(1, 20, len(frame)),
        np.where(rng.random(len(frame)) < 0.3, 1e-4, 1),
    )
    frame["truth"] *= frame.days
    frame["y"] = rng.poisson(frame.truth) * np.where(frame.trust < 1, 1.5, 1)
    past, future = split(frame.assign(batch=frame.step // 3), 12)
    assert (
        relative_error(
            fit(past, "days", "trust", "batch", exposure="days", weight="trust", group="batch"), future
        )
        < 0.04
    )


def test_classes_and_two_periods_get_the_general_model():
    frame = seasonal_sales(12)
    labels = np.where(frame.y > frame.y.median(), "high", "low")
    columns = frame[[*TASKS, "time"]]
    assert MultilinearClassifier(tasks=TASKS, time="time").fit(columns, labels).score(columns, labels) > 0.8
    with pytest.raises(InputError, match="at least three periods"):
        fit(frame[frame.step < 2]).forecast(1)


def test_a_row_without_a_time_is_refused(sales):
    past, future, _ = sales
    model = fit(past, features=[], method="seasonal-naive")
    with pytest.raises(InputError, match="no column 'time'"):
        model.predict(future[TASKS])
    with pytest.raises(InputError, match=r"row 2.*needs a time"):
        model.predict(future.assign(time=future.time.where(future.step != 49)))


def test_holidays_return_on_their_date_or_on_their_weekday():
    frame = grid(pd.date_range("2021-01-01", "2023-12-31"), 2, 1)
    date = frame.time.dt
    is_holiday = (date.strftime("%m-%d") == "12-25") | (
        (date.month == 11) & (date.day_of_week == 3) & date.day.between(22, 28)
    )
    frame["truth"] = (100 + 50 * frame.s) * np.where(is_holiday, 0.3, 1)
    frame["y"] = frame.truth + np.random.default_rng(0).normal(0, 2, len(frame))
    past, future = split(frame, 45)
    assert (
        np.abs(
            fit(past).predict(future) / (100 + 50 * future.s) - np.where(is_holiday[future.index], 0.3, 1)
        ).max()
        < 0.3
    )


def test_a_mistyped_year_is_refused(sales):
    past = sales[0]
    with pytest.raises(InputError, match="'time' jumps from 2018-12-01 to 2108-03-01"):
        fit(past.assign(time=past.time.where(np.arange(len(past)) != 5, pd.Timestamp("2108-03-01"))))


def test_one_exact_series_does_not_set_the_slope_of_all():
    frame = grid(np.arange(14), 12, 1)
    frame["truth"] = 50 + (frame.s - 6) * frame.step / 4
    frame["y"] = frame.truth + np.random.default_rng(0).normal(0, 0.1, len(frame)) * np.where(
        frame.s, 1, 1e-4
    )
    past, future = split(frame, 3)
    model = fit(past)
    assert rmse(model, future) < 0.12
