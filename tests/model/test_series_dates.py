"""A forecast keeps to the dates that its series really have."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import MultilinearRegressor, load
from mlmtl_cli.core.errors import InputError

SEASON = np.array([100, 80, 90, 95, 100, 110, 120, 110, 100, 100, 120, 180.0])
WEEKS_OF_YEARS = pd.to_datetime(
    [f"{2021 + week // 52}-{week % 52 * 7 + 1}" for week in range(107)], format="%Y-%j"
)


def table(**times):
    return pd.concat(
        [pd.DataFrame({"shop": shop, "date": own}) for shop, own in times.items()], ignore_index=True
    )


def fit(rows, y=None, **options):
    y = 50.0 + np.arange(len(rows)) % 2 if y is None else y
    model = MultilinearRegressor("shop", "seasonal-naive", time="date", intervals=False, **options)
    return model.fit(rows, np.asarray(y))


def dates(model, count):
    return {shop: list(rows.date) for shop, rows in model.forecast(count).groupby("shop")}


def days_of_months(*days):
    every = pd.date_range("2021-01-01", "2023-12-31")
    return every[every.day.isin(days) | (every.is_month_end & (31 in days))]


def without(weekday):
    every = pd.date_range("2024-01-01", periods=90)
    return every[every.day_of_week != weekday]


def every(freq, start="2020-01-01", count=40):
    return pd.date_range(start, periods=count, freq=freq)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (days_of_months(1, 15), days_of_months(1, 15)),
        (days_of_months(15, 31), days_of_months(15, 31)),
        (days_of_months(1, 11, 21), days_of_months(1, 11, 21)),
        (every("W-MON"), every("W-THU")),
        (every("2W-MON"), every("2W-MON", "2020-01-08")),
        (days_of_months(1), days_of_months(15)),
        (days_of_months(10), days_of_months(31)),
        (every("QS-JAN"), every("QS-FEB")),
        (every("MS", count=36)[:-2], every("QS", count=16)),
        (without(6), without(0)),
        (WEEKS_OF_YEARS, WEEKS_OF_YEARS),
        (np.arange(0, 200, 7), np.arange(3, 203, 7)),
    ],
    ids=lambda times: str(times[-1])[:10],
)
def test_each_series_goes_on_with_its_own_dates(a, b, tmp_path):
    fit(table(a=a[:-6], b=b[:-6])).save(tmp_path / "m")
    assert dates(load(tmp_path / "m"), 6) == {"a": list(a[-6:]), "b": list(b[-6:])}


def test_half_months_have_a_season_of_24():
    rows = table(a=days_of_months(1, 15))
    y = SEASON[rows.date.dt.month - 1] * np.where(rows.date.dt.day == 15, 1.5, 1)
    np.testing.assert_allclose(fit(rows, y).forecast(24).prediction, y[:24])


def test_weekly_and_monthly_series_are_fitted_apart():
    with pytest.raises(InputError, match=r"1 series, such as 'b', go by months, but 'a' .* Fit them apart"):
        fit(table(a=every("W", count=150), b=every("MS", count=36)))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Pacific/Auckland", "America/Denver"])
@pytest.mark.parametrize("as_text", [False, True])
def test_times_with_a_zone_keep_their_local_date(zone, as_text):
    times = every("MS", count=46).tz_localize(zone)
    model = fit(table(a=times.astype(str) if as_text else times), SEASON[times.month - 1])

    ahead = model.forecast(2)
    assert list(zip(ahead.date.astype(str), ahead.prediction.round(), strict=True)) == [
        ("2023-11-01", 120),
        ("2023-12-01", 180),
    ]
    december = pd.DatetimeIndex(["2023-12-01"], tz=zone)
    for spelled in december, december.astype(str), december.tz_convert("UTC"), december.tz_localize(None):
        assert model.predict(table(a=spelled)) == pytest.approx([180])


@pytest.mark.parametrize("first", [1, 1850, 1990])
def test_the_numbering_of_periods_does_not_hide_their_cycle(first):
    step = np.arange(70)
    y = 20 + 8 * (step % 7 >= 5) + np.random.default_rng(0).normal(0, 0.1, 70)
    np.testing.assert_allclose(fit(table(a=first + step), y).forecast(7).prediction, y[:7], atol=0.6)


def seasonal(last):
    rows = table(**dict.fromkeys("abcd", every("MS", count=last)))
    return rows, SEASON[rows.date.dt.month - 1] * np.random.default_rng(0).normal(1, 0.04, len(rows))


@pytest.mark.parametrize("months", [11, 42, 48])
def test_an_unfinished_last_period_is_named_and_left_out(months):
    rows, y = seasonal(months)
    last = rows.date.max()
    with pytest.warns(UserWarning, match=f"the last period, {last:%Y-%m-%d}, looks unfinished"):
        model = fit(rows, np.where(rows.date == last, 0.4 * y, y))
    ahead = model.forecast(12)
    assert ahead.date.min() == last + pd.DateOffset(months=1) and ahead.prediction.min() > 70


def test_a_seasonal_low_or_one_series_fall_is_kept():
    rows, y = seasonal(37)  # January follows the peak
    assert fit(rows, y).model_.record.rows == len(rows)
    rows, y = seasonal(42)
    y[-1] = 0
    assert fit(rows, y).model_.record.rows == len(rows)


def test_a_late_row_stops_no_other_series():
    days = every("D")
    rows = table(**dict.fromkeys("bcdefgh", days), a=days.append(days[-1:] + pd.Timedelta(days=9)))
    ahead = dates(fit(rows), 1)
    assert ahead.pop("a") == [days[-1] + pd.Timedelta(days=10)]
    assert ahead == {shop: [days[-1] + pd.Timedelta(days=1)] for shop in "bcdefgh"}


def test_series_that_stopped_are_counted(mlmtl):
    days = every("D")
    model = fit(table(a=days, b=days[:-2], c=days[:15], d=days[:20]))
    with pytest.warns(UserWarning, match="left out 2 of 4 series"):
        assert list(dates(model, 1)) == ["a", "b"]
    model.save("m")
    assert "left out 2 of 4 series" in mlmtl("predict", "m", "--ahead", 1).stderr


def test_a_newer_series_stops_none_of_those_that_it_extends():
    rows, later = table(a=every("W-MON", count=12), b=every("W-MON", count=12)), table(c=every("W-FRI"))
    model = MultilinearRegressor("shop", time="date").fit(rows, 50.0 + np.arange(24) % 3)
    ahead = dates(model.extend(later, 50.0 + np.arange(40) % 3), 1)
    assert ahead["a"] == ahead["b"] == [every("W-MON")[12]] and ahead["c"] == [every("W-FRI", count=41)[-1]]


def test_several_targets_need_no_tasks(mlmtl):
    pd.DataFrame({"month": every("MS", count=24), "tea": np.tile(SEASON, 2), "jam": 7.0}).to_csv(
        "t.csv", index=False
    )
    columns = "t.csv", "--time", "month", "--method", "seasonal-naive", "-o", "m"
    assert "with --tasks" in mlmtl("fit", *columns, "--target", "tea").stderr
    mlmtl("fit", *columns, "--target", "tea,jam")
    ahead = pd.read_csv(io.StringIO(mlmtl("predict", "m", "--ahead", 2).stdout))
    assert ahead[["prediction_tea", "prediction_jam"]].to_numpy().tolist() == [[100, 7], [80, 7]]
    assert json.loads(mlmtl("evaluate", "m", "t.csv", "--json").stdout)["rows"] == 48
