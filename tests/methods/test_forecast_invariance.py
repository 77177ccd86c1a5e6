"""What must never matter to a forecast or to its interval."""

import numpy as np
import pandas as pd
import pytest

from tests.panels import fit, grid, split

FEATURES = ["price", "heat"]
CHANGES = {
    "units of features": lambda rows: rows.assign(price=rows.price * 100, heat=rows.heat / 7),
    "origin of a feature that is not logged": lambda rows: rows.assign(heat=rows.heat - 40),
    "units of the target": lambda rows: rows.assign(y=rows.y / 1000),
    "order of rows": lambda rows: rows.sample(frac=1, random_state=0),
    "names of levels": lambda rows: rows.assign(shop=rows.shop.map({"s0": "z", "s1": "m", "s2": "a"})),
    "zone": lambda rows: rows.assign(time=rows.time.dt.tz_localize("Asia/Tokyo")),
    "numbering": lambda rows: rows.assign(time=rows.step + 1900),
}


def forecast(frame, features=FEATURES):
    """(3, n) predictions and bounds over the mean target, in the order of the rows' labels."""
    past, future = split(frame, 7)
    model, future = fit(past, *features), future.sort_index()
    return np.array([model.predict(future), *model.predict_interval(future)]) / future.y.mean()


@pytest.fixture(scope="module")
def days():
    rng, frame = np.random.default_rng(0), grid(pd.date_range("2024-03-04", periods=56), 3, 2)
    frame["price"], frame["heat"] = rng.uniform(2, 3, len(frame)), rng.normal(0, 5, len(frame))
    score = 0.3 * (frame.step % 7 > 4) + 0.02 * frame.heat + rng.normal(0, 0.08, len(frame))
    frame["y"] = 90 * (1 + frame.s) * np.exp(score) / frame.price
    return frame, forecast(frame)


def assert_alike(found, expected, within):
    np.testing.assert_allclose(found[0], expected[0], rtol=within)
    np.testing.assert_allclose(found[1:], expected[1:], rtol=3 * within)


@pytest.mark.parametrize("name", CHANGES)
def test_how_the_table_is_written(days, name):
    # The variances are found by simulation, which follows the levels' order, and a short backtest finds no
    # week in plain numbers.
    assert_alike(
        forecast(CHANGES[name](days[0])), days[1], 0.025 if name in ("names of levels", "numbering") else 1e-3
    )


def test_the_order_of_columns(days):
    assert_alike(forecast(days[0], FEATURES[::-1]), days[1], 1e-3)


def test_a_repeated_column(days):
    assert_alike(forecast(days[0].assign(again=days[0].price), [*FEATURES, "again"]), days[1], 0.01)


@pytest.mark.parametrize(("column", "value"), [("y", -1), ("y", 1e5), ("heat", np.nan)])
def test_one_cell_moves_the_other_series_only_slightly(days, column, value):
    frame = days[0].copy()
    frame.loc[30, column] = value
    assert_alike(forecast(frame)[:, 7:], days[1][:, 7:], 0.02)
