"""Lists of sales: periods without a row, and totals."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import MultilinearRegressor
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.model.ahead import history_frame
from mlmtl_cli.model.period_totals import by_period
from mlmtl_cli.tables.roles import Roles
from mlmtl_cli.tables.table import Table

COLUMNS = "--target", "units", "--tasks", "shop", "--time", "date", "--method", "seasonal-naive"


def daily(mean, days=70):
    dates = pd.date_range("2024-01-01", periods=days)  # from a Monday
    rows = pd.MultiIndex.from_product([list("abc"), dates], names=["shop", "date"]).to_frame(index=False)
    return rows.assign(units=np.random.default_rng(0).poisson(mean, len(rows)))


def sales(start, end, count=1500):
    rng, minutes = np.random.default_rng(0), pd.date_range(start, end, freq="min")
    minutes = minutes[(minutes.day_of_week < 6) & (minutes.hour >= 9) & (minutes.hour < 18)]
    return pd.DataFrame(
        {
            "shop": rng.choice(["a", "b"], count),
            "date": rng.choice(minutes, count),
            "units": rng.integers(1, 4, count),
        }
    )


def fit(rows, **options):
    model = MultilinearRegressor("shop", "seasonal-naive", time="date", intervals=False, **options)
    return model.fit(rows.drop(columns="units"), rows.units)


def history(model):
    return history_frame(model.model_).set_index(["shop", "date"]).units.round(6)


def test_an_export_without_its_zeros_asks_what_the_gaps_mean():
    rows = daily(0.4)
    sold = rows[rows.units > 0]
    with pytest.raises(InputError, match=r"often 1 but never 0, and \d\d% .* --gaps zero .* --gaps unknown"):
        fit(sold)
    assert len(history(fit(sold, gaps="unknown"))) == len(sold)
    since_first_sale = rows[rows.groupby("shop").units.cumsum() > 0]
    assert (
        history(fit(sold, gaps="zero")).to_dict()
        == since_first_sale.set_index(["shop", "date"]).units.to_dict()
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows.assign(units=rows.units + 1)[rows.date.dt.day_of_week < 4],
        lambda rows: rows.assign(units=rows.units + 1)[rows.date.dt.day_of_week % 3 != rows.index // 70],
        lambda rows: rows.assign(units=rows.units + 1).sample(frac=0.9, random_state=0),
        lambda rows: rows.assign(units=rows.units + 2).sample(frac=0.5, random_state=0),
        lambda rows: rows.assign(units=rows.units / 2 + 1).sample(frac=0.5, random_state=0),
        lambda rows: rows.sample(frac=0.5, random_state=0),
    ],
    ids=["closures", "own closures", "few gaps", "never 1", "no count", "has zeros"],
)
def test_other_tables_with_gaps_fit_as_they_are(change):
    rows = change(daily(0.4))
    assert len(history(fit(rows))) == len(rows)


def test_an_empty_period_takes_shared_columns_from_others_and_the_rest_from_before():
    text = "shop,date,units,fair,price\na,1,2,no,5\na,3,,no,6\nb,1,1,no,7\nb,2,1,yes,8\nb,4,1,no,9"
    table = Table.from_frame(pd.read_csv(io.StringIO(text)))
    tables = by_period(table.pieces(2), Roles(("units",), ("shop",), time="date", gaps="zero"))[0]
    rows = pd.concat([each.frame for each in tables]).sort_values(["shop", "date"]).fillna(-1)
    assert rows[rows.shop == "a"].to_numpy().tolist() == [
        ["a", 1, 2, "no", 5],
        ["a", 2, 0, "yes", 5],
        ["a", 3, -1, "no", 6],
        ["a", 4, 0, "no", 6],
    ]


@pytest.mark.parametrize(
    ("period", "freq", "end"),
    [
        ("hour", "h", "2024-01-03"),
        ("day", "D", "2024-02-01"),
        ("week", "W", "2024-03-03"),
        ("quarter", "Q", "2025-01-01"),
    ],
)
def test_totals_are_those_of_pandas_with_zeros_between(period, freq, end):
    rows = sales("2024-01-01", end)
    totals = rows.groupby(["shop", rows.date.dt.to_period(freq)]).units.sum().unstack(0)
    totals = totals.reindex(pd.period_range(totals.index[0], totals.index[-1])).fillna(0).to_timestamp()
    assert history(fit(rows, add_up=period)).to_dict() == totals.unstack().to_dict()


def test_a_total_keeps_its_series_traits_and_the_mean_of_a_named_feature():
    text = "shop,date,units,area,price\na,2024-01-01,2,9,5\na,2024-01-01,1,9,6\na,2024-01-03,1,9,7"
    table = Table.from_frame(pd.read_csv(io.StringIO(text)))
    plain, named = (
        by_period([table], Roles(("units",), ("shop",), features, time="date", add_up="day"))[0][0].frame
        for features in (None, ("price",))
    )
    assert "price" not in plain and list(plain.area) == [9, 9, 9]
    assert list(named.units) == [3, 0, 1] and list(named.price) == [5.5, 6, 7]


def test_incomplete_periods_are_named_and_left_out():
    with pytest.warns(UserWarning) as told:
        model = fit(sales("2024-01-04", "2024-03-06"), add_up="week")
    assert [str(each.message)[:34] for each in told] == [
        "X: left out the week of 2024-01-01",
        "X: left out the week of 2024-03-04",
    ]
    assert list(history(model)["a"].index) == list(pd.date_range("2024-01-08", "2024-02-26", freq="7D"))
    week = pd.DataFrame({"shop": "a", "date": pd.date_range("2024-01-08", periods=7)})
    np.testing.assert_allclose(model.predict(week), history(model)["a"].iloc[0])


def test_a_mistyped_year_is_not_filled_with_zeros():
    rows = sales("2024-01-01", "2024-03-03")
    rows.loc[4, "date"] = pd.Timestamp("2014-02-02")
    with pytest.raises(InputError, match="row 5: column 'date' holds '2014-02-02"):
        fit(rows, add_up="week")


def test_later_transactions_are_added_up_as_the_first_were(mlmtl):
    rows = sales("2024-01-01", "2024-03-10").assign(till=lambda rows: rows.index % 5)
    rare = pd.DataFrame({"shop": "c", "date": pd.to_datetime(["2024-01-02 10:00"]), "units": 1})
    rows = pd.concat([rows, rare])
    later = rows.date >= "2024-03-04"
    for name, own in (
        ("old.csv", rows[~later]),
        ("new.csv", rows[later]),
    ):  # only the first shows the day's place
        own.to_csv(name, index=False, date_format="%d/%m/%Y %H:%M")

    assert "left out 'till'," in mlmtl("fit", "old.csv", *COLUMNS, "--add-up", "week", "-o", "m").stderr
    ahead = pd.read_csv(io.StringIO(mlmtl("predict", "m", "--ahead", 1).stdout), index_col="shop")
    errors = ahead.prediction.sub(rows[later].groupby("shop").units.sum(), fill_value=0)
    facts = json.loads(mlmtl("evaluate", "m", "new.csv", "--json").stdout)
    assert (facts["rows"], facts["mae"]) == (3, pytest.approx(errors.abs().mean()))


def test_compare_scores_the_totals(mlmtl):
    sales("2024-01-01", "2024-03-10").to_csv("t.csv", index=False)
    result = mlmtl("compare", "t.csv", *COLUMNS, "--add-up", "week", "--trials", 2, "--jobs", 1)
    assert result.exit_code == 0 and "on 20 rows" in " ".join(result.output.split())


def test_a_sum_does_not_count_a_weeks_total_for_each_sale():
    rows = sales("2024-01-01", "2024-03-03")
    model = fit(rows, add_up="week")
    with pytest.raises(InputError, match=r"row \d+: an earlier row has the same series and week"):
        model.predict_total(rows, level=None)
    plans = pd.DataFrame({"shop": "a", "date": pd.Timestamp("2024-03-04"), "plan": ["one", "other"]})
    assert list(model.predict_total(plans, by="plan", level=None).prediction) == list(model.predict(plans))


def test_a_hole_in_a_busy_export_is_named():
    rows = sales("2024-01-01", "2024-03-03")
    with pytest.warns(UserWarning, match="no series has a row in the 14 days from 2024-01-22"):
        fit(rows[~rows.date.between("2024-01-22", "2024-02-05")], add_up="week")


@pytest.mark.parametrize("options", [{"add_up": "day", "features": ["price"]}, {"gaps": "zero"}])
def test_prices_that_only_sales_show_are_doubted(options):
    rows = daily(0.7).query("units > 0").assign(price=lambda rows: 1.0 + rows.index % 3)
    with pytest.warns(UserWarning, match=r"\d\d% of the periods have no row, and repeat the last 'price'"):
        fit(rows, **options)
