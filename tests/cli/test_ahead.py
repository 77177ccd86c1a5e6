import io

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import load
from mlmtl_cli.model.ahead import forecast_frame, history_frame
from tests.panels import TASKS, fit, grid, seasonal_sales

COLUMNS = "--target", "y", "--tasks", "shop,product", "--time", "time"


def test_ahead_is_predict_on_the_next_periods_of_the_series_that_go_on(mlmtl):
    frame = seasonal_sales(30).assign(
        area=lambda rows: 1.5 * rows.s, kind=lambda rows: np.where(rows.p, "food", "drink")
    )
    frame = frame[(frame.s < 3) | (frame.step < 20)]
    past, future = frame[frame.step < 27], frame[frame.step >= 27]
    for name, rows in ("old.csv", past[past.step < 26]), ("new.csv", past[past.step == 26]):
        rows[[*TASKS, "time", "area", "kind", "y"]].to_csv(name, index=False)
    future[[*TASKS, "time", "area", "kind"]].to_csv("future.csv", index=False)

    assert (
        "up to 3 period(s) ahead"
        in mlmtl("fit", "old.csv", "new.csv", *COLUMNS, "--horizon", 3, "-o", "m").stdout
    )
    ahead, given = (
        pd.read_csv(io.StringIO(mlmtl("predict", "m", *rows, "--interval", 0.9).stdout))
        for rows in (["--ahead", 3], ["future.csv"])
    )

    pd.testing.assert_frame_equal(ahead, given)
    np.testing.assert_allclose(ahead.prediction, future.truth, rtol=0.15)
    from_python = load("m").forecast(3)
    assert list(from_python.time) == list(future.time)
    np.testing.assert_allclose(
        from_python[["prediction", "lower", "upper"]], ahead[["prediction", "lower", "upper"]], rtol=1e-6
    )
    np.testing.assert_allclose(history_frame(load("m").model_).y, past.y)


def test_ahead_names_the_features_that_it_cannot_know(mlmtl):
    frame = seasonal_sales(12).assign(price=lambda rows: 2 + rows.step % 3 / 10, area=lambda rows: rows.s)
    model = fit(frame, "price", "area")
    model.save("m")
    result = mlmtl("predict", "m", "--ahead", 2)
    assert result.exit_code == 2
    assert "needs 'price', which it cannot know ahead. Give a table" in result.stderr
    assert forecast_frame(model.model_, 2, None, as_usual=True).price.between(2, 2.2).all()
    assert "either a TABLE" in mlmtl("predict", "m").stderr


@pytest.mark.parametrize(
    "times",
    [
        pd.bdate_range("2024-01-01", periods=29),
        pd.date_range("2020-01-31", periods=14, freq="ME"),
        pd.date_range("2024-01-01", periods=60, freq="h"),
        np.arange(0, 70, 5),
    ],
    ids=["working days", "month ends", "hours", "numbers"],
)
def test_ahead_keeps_to_the_calendar(times):
    frame = grid(times[:-6], 1, 1)
    assert list(fit(frame.assign(y=frame.step), method="seasonal-naive").forecast(6).time) == list(times[-6:])


def test_a_horizon_needs_a_time_column(mlmtl):
    seasonal_sales(6).to_csv("t.csv", index=False)
    assert "needs a time column" in mlmtl("fit", "t.csv", *COLUMNS[:4], "--horizon", 2, "-o", "m").stderr
