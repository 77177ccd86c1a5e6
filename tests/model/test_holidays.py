import numpy as np
import pandas as pd
import pytest
from dateutil.easter import easter

from mlmtl_cli.core.errors import InputError
from tests.panels import fit, grid


def sales(peaks, first, last, days=3):
    """Twice as much in the days before a peak, and little on the day itself."""
    frame = grid(pd.date_range(first, last), 2, 1)
    before = frame.time.isin([day - pd.Timedelta(days=back) for day in peaks for back in range(1, days + 1)])
    frame["truth"] = 300 * (1 + frame.s) * (1 + before) * np.where(frame.time.isin(peaks), 0.3, 1)
    frame["truth"] *= 1 + 0.3 * (frame.time.dt.day_of_week == 5)
    return frame.assign(y=np.random.default_rng(0).poisson(frame.truth))


def worst_error(frame, end, **options):
    future = frame[frame.time > end]
    ahead = fit(frame[frame.time <= end], intervals=False, **options).forecast(
        future.time.nunique(), level=None
    )
    return np.abs(ahead.prediction.to_numpy() / future.truth - 1).max()


def test_one_easter_is_enough_with_a_country():
    frame = sales([pd.Timestamp(easter(year)) for year in (2023, 2024)], "2023-02-01", "2024-04-10")
    assert worst_error(frame, "2024-03-15", holidays="de-by") < 0.15
    assert worst_error(frame, "2024-03-15") > 0.4


def test_a_table_names_days_that_follow_no_rule(tmp_path):
    peaks = pd.to_datetime(["2024-02-07", "2024-03-22", "2024-05-14"])
    pd.DataFrame({"day": peaks, "name": "fair"}).to_csv(path := tmp_path / "fairs.csv", index=False)
    assert worst_error(sales(peaks, "2024-01-01", "2024-05-20"), "2024-05-01", holidays=path) < 0.15


def test_the_friday_after_the_fourth_thursday_is_found_unnamed():
    """In these years it was also the fourth Friday, which in 2024 came a week earlier."""
    peaks = pd.to_datetime(["2022-11-25", "2023-11-24", "2024-11-29"])
    assert worst_error(sales(peaks, "2022-10-01", "2024-12-03", days=0), "2024-11-10") < 0.2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holidays": "QQ"}, "no such country"),
        ({"holidays": "DE-ZZ"}, "no region 'ZZ'.*'BY'"),
        ({"holidays": "absent.csv"}, "no such file"),
        ({"holidays": "US", "time": None}, "needs a time column"),
        ({"holidays": "US", "time": "step"}, "plain numbers"),
        ({"holidays": 3}, "a country's code"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(InputError, match=message):
        fit(sales([], "2024-01-01", "2024-01-20"), "step", **options)


def test_a_cell_that_is_no_date_is_named(tmp_path):
    (path := tmp_path / "days.csv").write_text("day,name\n2024-01-05,fair\nsoon,fair\n")
    with pytest.raises(InputError, match=r"days.csv:3.*first column"):
        fit(sales([], "2024-01-01", "2024-01-20"), holidays=path)
