import numpy as np
import pandas as pd
import pytest

from mlmtl_cli.solvers.forecast.calendar import read_calendar


def days(times):
    return ((pd.DatetimeIndex(times) - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()


@pytest.mark.parametrize(
    ("freq", "words", "cycles"),
    [
        ("15min", "15 minutes", [96, 672, 35064]),
        ("h", "1 hour", [24, 168, 8766]),
        ("D", "1 day", [7, 365]),
        ("W-TUE", "1 week", [52]),
        ("14D", "2 weeks", [26]),
        ("28D", "4 weeks", [13]),
        ("MS", "1 month", [12]),
        ("ME", "1 month", [12]),
        ("QE", "1 quarter", [4]),
        ("YS", "1 year", []),
    ],
)
def test_dates_with_gaps_give_their_period_and_go_on_as_pandas_does(freq, words, cycles):
    times = days(pd.date_range("1965-01-01", periods=70, freq=freq))
    seen = np.flatnonzero(np.random.default_rng(0).random(60) < 0.75)
    calendar = read_calendar(times[seen], 0 * seen, dated=True)

    assert (calendar.describe(), [round(each) for each in calendar.cycles]) == (words, cycles)
    periods = calendar.periods(times)
    assert (np.diff(periods) == 1).all()
    np.testing.assert_allclose(calendar.times(periods), times, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "times", [np.arange(30.0), 1950 + 5.0 * np.arange(12), (2001 + np.arange(200) / 12).round(2)]
)
def test_evenly_spaced_numbers_are_consecutive_periods(times):
    assert (np.diff(read_calendar(times, np.zeros(len(times), int), dated=False).periods(times)) == 1).all()


def test_rare_sales_stay_on_their_daily_grid():
    rng = np.random.default_rng(0)
    assert (
        read_calendar(rng.integers(300, size=400) + 18000.0, rng.integers(20, size=400), dated=True).step == 1
    )


@pytest.mark.parametrize("dated", [False, True])
def test_several_readings_at_irregular_weekly_visits_give_weeks(dated):
    rng = np.random.default_rng(0)
    visits = 7 * np.arange(25) + rng.uniform(0, 7, (10, 1)) + rng.uniform(-1, 1, (10, 25))
    times = (visits[:, :, None] + rng.uniform(0, 0.01, (10, 25, 6))).ravel()
    assert read_calendar(times, np.repeat(np.arange(10), 150), dated).step == pytest.approx(7, abs=0.5)


def test_a_date_has_the_same_place_in_every_year():
    calendar = read_calendar(np.arange(10.0), np.zeros(10, int), dated=True)
    christmases = calendar.periods(days([f"{year}-12-25" for year in range(2018, 2026)]))
    assert len(set(calendar.phases(christmases, calendar.cycles[-1]))) == 1
