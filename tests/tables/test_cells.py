from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlmtl_cli import InputError
from mlmtl_cli.tables.cells.column import TEXT, Column
from mlmtl_cli.tables.cells.dates import DAY_FIRST, MONTH_FIRST, parse_dates
from mlmtl_cli.tables.cells.labels import Tally
from mlmtl_cli.tables.cells.numbers import parse_numbers

NAN = float("nan")


def column(cells, decimal=""):
    return Column("c", pa.array(cells, TEXT), lambda row: f"row {row + 1}", decimal)


def days(moment):
    return (datetime.fromisoformat(moment) - datetime(1970, 1, 1)) / timedelta(days=1)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", " 2.5 ", "+3", "-.5", "1e3", "2.E-1"], [1, 2.5, 3, -0.5, 1000, 0.2]),
        (["1", "", "NA", "?", "n/a", "NaN", "#DIV/0!", "-"], [1, *[NAN] * 7]),
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1.234,5", "1.234", "2,5"], [1234.5, 1234, 2.5]),
        (["1 234,5", "1\u202f234", "1'000"], [1234.5, 1234, 1000]),
        (["$5", "-$1,200.00", "($3)", "$-4", "6"], [5, -1200, -3, -4, 6]),
        (["2,50 €", "3 €"], [2.5, 3]),
        (["12%", "0", "1.5 %"], [0.12, 0, 0.015]),
        (["−2", "3-", "１２"], [-2, -3, 12]),
        (["2 kg", "3kg"], [2, 3]),
        (["1", ":", ": c", ".a", "._", "(X)", "[x]", "*", "n.d."], [1, *[NAN] * 8]),
        (["6.3 p", "6.4 be", "7", "6,5 (r)", "6.6*", "6.7E", "6.8 s"], [6.3, 6.4, 7, 6.5, 6.6, 6.7, 6.8]),
        (
            ["0 days 01:30:00", "1 day, 0:00:01", "26:00:00", "PT1H30M", "0:00:05"],
            [5400, 86401, 93600, 5400, 5],
        ),
    ],
)
def test_spellings_of_numbers(cells, values):
    parsed = parse_numbers(column(cells))
    assert parsed.stray is None
    np.testing.assert_allclose(parsed.values, values)


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "twelve"],
        ["$1", "€2"],
        ["2 kg", "3 g"],
        ["5%", "7"],
        ["1", "1.2.3"],
        ["1", "<5"],
        ["1", "3-4"],
        ["5 h", "3 d"],
    ],
)
def test_a_cell_that_would_change_meaning_is_a_stray(cells):
    assert parse_numbers(column(cells)).stray.tolist() == [False, True]


@pytest.mark.parametrize(("cell", "decimal"), [("1,234", ""), ("1.234", "?"), ("1,234", "?")])
def test_a_mark_that_nothing_settles_is_refused(cell, decimal):
    with pytest.raises(InputError, match=r"row 2.*decimal mark or a thousands separator"):
        parse_numbers(column(["7", cell], decimal))


def test_the_mark_of_the_table_or_of_the_training_rows_settles_a_doubt():
    assert parse_numbers(column(["1,234"], ".")).values == 1234
    assert parse_numbers(column(["1,234"], ",")).values == 1.234
    assert parse_numbers(column(["1,234"], "?"), style=",").values == 1.234


@given(st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]))
def test_formatted_amounts_come_back(cents, marks):
    cells = [f"{each / 100:,.2f}".translate(str.maketrans(",.", marks)) for each in cents]
    np.testing.assert_allclose(parse_numbers(column(cells)).values, np.divide(cents, 100))


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        *[
            (cell, "2024-01-31")
            for cell in (
                *("2024-01-31", "2024/1/31", "20240131", "31/01/2024", "1/31/24", "31.01.2024", "31-Jan-24"),
                *(
                    "January 31st, 2024",
                    "Wed, 31 Jan 2024",
                    "31JAN2024",
                    "2024年1月31日",
                    "45322",
                    "1706659200",
                ),
            )
        ],
        ("03.04.2024", "2024-04-03"),
        ("2024-02", "2024-02-01"),
        ("Feb 2024", "2024-02-01"),
        *[
            (cell, "2019-02-01")
            for cell in (
                "Feb-19",
                "19-Feb",
                "Feb 19",
                "feb19",
                "2019M02",
                "2019m2",
                "2019-M02",
                "2019 FEB",
                "2019_02",
            )
        ],
        *[
            (cell, "2019-04-01")
            for cell in ("2019 Q2", "2019:Q2", "2019K2", "2Q2019", "Q2-19", "2nd quarter 2019")
        ],
        *[(cell, "2019-01-28") for cell in ("2019-W05", "2019w5", "Week 5, 2019", "2019-01-28/2019-02-03")],
        ("2019-W05-3", "2019-01-30"),
        ("2019-S2", "2019-07-01"),
        ("31JAN24:18:30:00", "2024-01-31 18:30"),
        ("2024Q2", "2024-04-01"),
        ("Q4 2024", "2024-10-01"),
        ("2025-W01", "2024-12-30"),
        ("2021-W01", "2021-01-04"),
        ("2020W53", "2020-12-28"),
        ("2024-01-31T18:30:00+01:00", "2024-01-31 17:30"),
        ("1/31/2024 12:15 AM", "2024-01-31 00:15"),
    ],
)
def test_spellings_of_dates(cell, moment):
    assert parse_dates(column([cell])).values[0] == pytest.approx(days(moment), abs=1e-6)


def test_the_order_of_day_and_month_is_shown_or_remembered_and_never_guessed():
    assert parse_dates(column(["01/02/2024", "13/02/2024"])).values[0] == days("2024-02-01")
    assert parse_dates(column(["01/02/2024", "02/13/2024"])).style == MONTH_FIRST
    assert parse_dates(column(["01/02/2024"]), DAY_FIRST).values[0] == days("2024-02-01")
    with pytest.raises(InputError, match=r"row 1.*whether the day or the month comes first"):
        parse_dates(column(["01/02/2024"]))
    with pytest.raises(InputError, match=r"row 2.*other order than at row 1"):
        parse_dates(column(["13/02/2024", "02/13/2024"]))


@pytest.mark.parametrize("form", ["01/{month:02}/{year}", "{month}/1/{year}"])
def test_dates_that_are_always_on_the_first_are_months(form):
    cells = [form.format(year=year, month=month) for year, month in ((2019, 11), (2019, 12), (2020, 1))]
    assert parse_dates(column(cells)).values.tolist() == [
        *map(days, ["2019-11-01", "2019-12-01", "2020-01-01"])
    ]
    with pytest.raises(InputError, match="whether the day or the month comes first"):
        parse_dates(column(cells[:2]))  # these may as well be two days of January


def test_days_without_a_year_are_not_taken_for_months():
    assert parse_dates(column(["Jan-19", "Jan-26", "Feb-02"])).stray.all()


def test_a_day_that_does_not_exist_is_a_stray():
    cells = ["2024-02-29", "2023-02-29", "2024-01-01 25:00", "2024-W54", ""]
    assert parse_dates(column(cells)).stray.tolist() == [False, True, True, True, False]


@pytest.mark.parametrize(
    ("cells", "names"),
    [
        (["007", "07", "7"], ("007", "07", "7")),
        (["NA", "None", "nan"], ("NA", "nan", "None")),
        (["1.1", "1.10", "7", "7", "7.0"], ("1.1", "1.10", "7")),
        (["Tea", "Tea", " tea ", "TEA.", "Ｔｅａ"], ("Tea",)),
        (["Caf\u00e9", "Caf\u00e9", "Cafe\u0301"], ("Caf\u00e9",)),
        (["aB3x", "AB3x"], ("AB3x", "aB3x")),
        (["9007199254740993", "9007199254740992"], ("9007199254740992", "9007199254740993")),
    ],
)
def test_which_spellings_are_one_label(cells, names):
    tally = Tally()
    tally.add_column(column(cells))
    labels = tally.labels()[0]
    assert labels.names == names
    assert set(labels.codes(column(cells))) == set(range(len(names)))
