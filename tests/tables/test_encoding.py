import json
from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import InputError
from mlmtl_cli.core.dataset import UNSEEN
from mlmtl_cli.tables.encoding import encoder as encoder_module
from mlmtl_cli.tables.encoding import learning, survey
from mlmtl_cli.tables.encoding.encoder import Encoder
from mlmtl_cli.tables.encoding.learning import fit_encoder, with_leak_warnings
from mlmtl_cli.tables.encoding.marks import Finding
from mlmtl_cli.tables.roles import Roles
from mlmtl_cli.tables.table import Table

N = 60
NUMBERS = np.random.default_rng(0).normal(size=(2, N))


def table(**columns):
    """Lists are repeated to fill the rows."""
    columns = {"task": ["a", "b"], "y": NUMBERS[0]} | columns
    return Table.from_frame(
        pd.DataFrame(
            {
                name: cells * (N // len(cells)) if isinstance(cells, list) else cells
                for name, cells in columns.items()
            }
        )
    )


def learn(rows, preprocess=True, **roles):
    return fit_encoder(
        [rows], Roles(**{"targets": ("y",), "tasks": ("task",)} | roles), preprocess=preprocess
    )


@pytest.mark.parametrize(
    ("name", "cells", "reading"),
    [
        ("c", ["1.5", "2", "7"], "number"),
        ("c", ["1.5", "2", "?"], "number, blanks filled and marked"),
        ("c", ["Yes", "no"], "boolean"),
        ("c", [True, False, None], "boolean, blanks filled and marked"),
        ("c", ["M", "F"], "2 categories ('F', 'M')"),
        ("c", ["1", "2", "low", "mid", "high"], "5 categories"),
        ("c", pd.Categorical([1, 2, 3] * 20), "3 categories"),
        ("c", ["2025-01-01", "2025-02-01"], "date, as a trend in days"),
        ("c", pd.date_range("2025-01-01", periods=N, tz="Europe/Paris"), "date, as a trend in days"),
        ("c", pd.to_timedelta(np.arange(N), "h"), "number"),
        ("c", ["Q1", "Q2"], "2 categories"),
        ("c", ["10-20", "20-30", "30-40"], "3 categories"),
        ("c", ["1.2.3", "1.10.0", "2.0.1"], "3 categories"),
        ("order date", [20250101, 20250201], "date, as a trend in days"),
        ("month", [201912, 202001], "date, as a trend in days, YYYYMM"),
        ("period", ["201952", "202001"], "date, as a trend in days, YYYYWW"),
        ("month", [2019.1, 2019.11, 2020.01], "date, as a trend in days, YYYY.MM"),
        ("month", ["12.2019", "1.2020"], "date, as a trend in days, MM.YYYY"),
        ("month", ["12/19", "01/20"], "date, as a trend in days, MM/YY"),
        ("week", ["2019-52", "2020-01"], "date, as a trend in days, YYYY-WW"),
        ("quarter", [2019.4, 2020.1], "date, as a trend in days, YYYY.Q"),
        ("period", [201912, 201913], "number"),
        ("months", [2.5, 11.25], "number"),
        ("period", ["2010-11", "2011-12", "2012-13"], "3 categories"),
        ("c", [201912, 202001], "number"),
        ("c", ["Dec-19", "Jan-20"], "date"),
        ("c", ["2019M12", "2020M01"], "date"),
        ("placeID", [11, 12, 13], "3 categories"),
        ("place_id", [11, 12, 13], "3 categories"),
        ("store code", [11, 12, 13], "3 categories"),
        ("c", ["00501", "90210", "10001"], "3 categories"),
        ("c", ["K", "1", "2", "3"], "4 categories"),
        ("c", ["0", "1", "2"] * 19 + ["0", "1", "3+"], "4 categories"),
        ("c", ["0.5", "1", "2", "placebo"], "4 categories"),
        ("c", ["10115", "75001", "90210", "1011 MM", "N 0150"], "5 categories"),
        ("c", [*map(str, range(10100, 10124)), *["SW1A 1AA", "N 0150", "S-958 22"] * 2], "27 categories"),
        ("c", [*map(str, range(29)), "7a"], "30 categories"),
        ("PostalCode", ["10115", "75001", "1011 MM"], "3 categories"),
        ("c", ["1 b", "2 b", "1 c"], "3 categories"),
        ("c", ["*", "**", "***"], "3 categories"),
        ("c", ["08:00:00", "12:00:00"], "2 categories"),
        ("X", range(1, N + 1), "left out, counts the rows"),
        ("Sl. No", [row * 3 // 2 for row in range(N)][::-1], "left out, counts the rows"),
        ("X", range(0, 50 * N, 50), "number"),
        ("week", range(1, N + 1), "number"),
        ("c", [999, 20, 500, 999], "number"),
        ("c", ["01", "02", "12"], "number"),
        ("c", ["2025-W01", "2025-W02"], "date, as a trend in days"),
        ("paid", [11, 12, 13], "number"),
        ("c", ["same"], "left out, constant"),
        ("c", [0.1 + 0.2, 0.3], "left out, constant"),
        ("c", [""], "left out, empty"),
        ("c", [f"order {row}" for row in range(N)], "left out, nearly unique labels"),
    ],
)
def test_what_a_column_is_taken_for(name, cells, reading):
    assert learn(table(**{name: cells})).describe()[-1].startswith(f"{name}: {reading}")


def test_the_time_is_described_once():
    lines = learn(table(month=[201912, 202001]), time="month").describe()
    assert [line for line in lines if line.startswith("month")] == ["month: time, date, YYYYMM"]


@pytest.mark.parametrize(("stray", "problem"), [("twelve", "not a number"), ("inf", "not a finite number")])
def test_a_stray_word_among_numbers_is_refused_and_not_expanded(stray, problem):
    rows = table(c=[*map(str, range(N - 1)), stray])
    with pytest.raises(InputError, match=f"row {N}: column 'c' holds '{stray}', {problem}"):
        learn(rows)
    assert len(learn(rows, categorical=["c"]).feature_names) == N + 1


@pytest.mark.parametrize(
    "cells",
    [
        ["1", "2", "3"] * 19 + ["1", "2", "tree"],
        ["2 kg", "3 kg", "300 g"],
        [*map(str, NUMBERS[1][:24]), *["broken"] * 6],
    ],
)
def test_a_slip_a_second_unit_or_a_remark_among_measurements_is_no_label(cells):
    with pytest.raises(InputError, match="not a number"):
        learn(table(c=cells))


def test_one_message_names_every_troublesome_column():
    good = {name: [*map(str, NUMBERS[1])] for name in ("y", "a", "b")}
    bad = {name: [*cells[1:], f"{name}?!"] for name, cells in good.items()}
    with pytest.raises(InputError) as error:
        learn(table(**bad, c=[1.0, 2.0, -999.0]))
    assert [line.split("'")[1] for line in str(error.value).splitlines()] == ["y", "a", "b", "c"]
    with pytest.raises(InputError, match=r"'a' holds 'a\?!'.*\n.*'b' holds 'b\?!'"):
        learn(table(**good)).encode(table(**bad), with_target=False)


def test_a_first_column_that_counts_the_rows_is_left_out_unless_it_is_named():
    rows = Table.from_frame(pd.DataFrame({"entry": range(N), "task": "a", "y": NUMBERS[0]}))
    assert learn(rows).left_out == {"entry": "counts the rows"}
    assert learn(rows, features=["entry"]).left_out == learn(rows, time="entry").left_out == {}


@pytest.mark.parametrize("column", ["c", "y"])
@pytest.mark.parametrize(
    ("cells", "code"),
    [
        ([1.5, 2.5, -999], "-999"),
        (["1,5", "2,5", "9999,0"], "9999"),
        ([0, 50_000, -99], "-99"),
        (np.float32([1.5, 2.5, -999.9] * 20), "-999.9"),
    ],
)
def test_a_round_number_far_outside_its_column_is_not_taken_for_a_value(column, cells, code):
    rows = table(task=[code, "a", "b", "c"], **{column: cells})
    with pytest.raises(InputError, match=f"row 3: column '{column}'.*--missing={code} "):
        learn(rows)
    encoder = Encoder.from_json(json.loads(json.dumps(learn(rows, missing=[code]).to_json())))
    finding = "blank target" if column == "y" else "blank feature"
    assert encoder.encode(rows, with_target=True).notes.lines()[0].startswith(f"{N // 3} {finding}")
    assert code in encoder.levels[0]
    assert not learn(rows, missing=[""]).encode(rows, with_target=True).notes.lines()


@pytest.mark.parametrize("as_cell", [str, date.fromisoformat])
def test_so_is_a_date_that_stands_for_none(as_cell):
    rows = table(c=[*map(as_cell, ["1970-01-01", "1970-01-03", "9999-12-31"])])
    with pytest.raises(InputError, match="--missing=9999-12-31 "):
        learn(rows)
    assert learn(rows, missing=["9999-12-31"]).features[0].mean == 1


@pytest.mark.parametrize("cells", [[201910, 202001], [2019.1, 2020.01], [10.2019, 1.202], ["10/19", "01/20"]])
def test_numbered_months_in_the_time_column_are_their_first_days(cells):
    rows = table(c=cells)
    data = learn(rows, preprocess=False, time="c").encode(rows, with_target=True).data
    assert data.time[:2].tolist() == data.x[:2, 0].tolist() == [18170, 18262]


def test_a_single_typo_is_no_code():
    assert learn(table(y=[*range(N - 1), 9999])).targets[0].mean > N


def later(before, cells, decimals=".."):
    first, second = (
        replace(table(c=each), decimal=mark) for each, mark in zip((before, cells), decimals, strict=True)
    )
    return learn(first, preprocess=False).encode(second, with_target=False).data.x[: len(cells), 0].tolist()


@pytest.mark.parametrize(
    ("before", "cells", "decimals", "values"),
    [
        (["23.000,5", "14.000,5"], ["10.000"], "..", [10000]),
        (["2,5", "1,25"], ["1.234"], ",.", [1.234]),
        (["2.5", "1.25"], ["1,234"], ".,", [1.234]),
        (["2500.5", "1250"], ["1,234"], ".,", [1234]),
        (["10%", "25%"], [0.2], "..", [0.2]),
        ([0.1, 0.25], ["20%"], "..", [0.2]),
    ],
)
def test_a_number_spelt_another_way_later_is_read_rightly(before, cells, decimals, values):
    assert later(before, cells, decimals) == values


@pytest.mark.parametrize(
    ("before", "cells", "message"),
    [
        (["10%", "25%"], ["10"], "hold percentages"),
        (["10%", "25%"], [10], "hold percentages"),
        (["10", "25"], ["10%"], "hold plain numbers"),
        (["0%", "100%"], ["1"], "hold percentages"),
        (["0,5", "23.000,5"], ["10.000"], "decimal mark"),
        (["0 days 01:00:00", "0 days 02:00:00"], [0.0625], "hold durations"),
    ],
)
def test_or_else_it_is_refused(before, cells, message):
    with pytest.raises(InputError, match=f"row 1: column 'c'.*{message}"):
        later(before, cells)


def test_categorical_merges_nothing():
    rows = table(task=["1", "1.0", "a", "a."])
    encoder = learn(rows, categorical=["task"])
    assert encoder.levels == (("1", "1.0", "a", "a."),) and not encoder.warnings
    assert encoder.encode(table(task=["1.0", "1.00"]), with_target=False).data.tasks[:2, 0].tolist() == [
        1,
        UNSEEN,
    ]


def test_features_are_filled_marked_and_scaled_by_the_training_rows():
    encoder = learn(table(number=[1.0, 3.0, 8.0, None], colour=["red", "red", "blue", "green"]))
    encoded = encoder.encode(table(number=[10.0, None], colour=["red", "pink"]), with_target=False)
    expected = {
        "colour=blue": [-0.25, 0],
        "colour=green": [-0.25, 0],
        "colour=red": [0.5, 0],
        "number": [(10 - 4) / (2 * np.std([1, 3, 8])), 0],
        "number (missing)": [-0.25, 0.75],
        "intercept": [1, 1],
    }
    assert encoder.feature_names == tuple(expected)
    np.testing.assert_allclose(encoded.data.x[:2].T, list(expected.values()), atol=1e-12)
    assert (encoded.notes.count(Finding.FILLED), encoded.notes.count(Finding.UNSEEN)) == (N / 2, N / 2)


def test_without_preprocessing_values_are_as_given():
    rows = table(number=[1.0, 3.0], colour=["red", "blue"])
    data = learn(rows, preprocess=False).encode(rows, with_target=True).data
    assert data.x[:2].tolist() == [[0, 1, 1], [1, 0, 3]]
    np.testing.assert_array_equal(data.y, NUMBERS[0])


def test_a_row_without_a_target_is_skipped_before_anything_is_learned():
    rows = table(task=["a", "b", "only here", ""], y=["1", "2", "", "NA"], c=["0", "2", "1000", "oops"])
    encoder = learn(rows)
    encoded = encoder.encode(rows, with_target=True)
    assert (encoder.levels, encoded.notes.count(Finding.SKIPPED)) == ((("a", "b"),), N / 2)
    assert encoded.data.x[:2, 0].tolist() == [-0.5, 0.5]


def test_a_blank_task_names_its_row():
    with pytest.raises(InputError, match="row 2: column 'task' is blank"):
        learn(table(task=["NA", " "]))


def test_levels_come_from_the_model_whatever_their_type_or_order():
    encoder = learn(table(task=["7", "8", "9"]))
    for cells in ["9", "7", "70"], [9, 7, 70], [9.0, 7.0, 70.0]:
        assert encoder.encode(table(task=cells), with_target=False).data.tasks[:3, 0].tolist() == [
            2,
            0,
            UNSEEN,
        ]


def test_merged_spellings_are_reported_and_can_be_kept_apart():
    rows = table(task=["a", "a", "A"])
    assert "'A' is read as 'a'" in learn(rows).warnings[0]
    assert learn(rows, categorical=["task"]).levels == (("A", "a"),)


def test_a_wide_row_is_an_observation_for_each_filled_target_in_one_group():
    rows = table(y=[1.0, 3.0], z=[100.0, None, 300.0])
    encoder = learn(rows, targets=("y", "z"))
    data = encoder.encode(rows, with_target=True).data
    assert data.tasks[:5].tolist() == [[0, 0], [0, 1], [1, 0], [0, 0], [0, 1]]
    assert data.y[:5].tolist() == [-1, -1, 1, -1, 1]
    assert encoder.restore(data.y, data.tasks)[:5].tolist() == [1, 100, 3, 1, 300]
    assert data.groups[0] == data.groups[1] and len(set(data.groups)) == N


def test_a_feature_that_gives_the_target_away_is_pointed_out():
    rows = table(honest=NUMBERS[0] + NUMBERS[1], leaky=NUMBERS[0] + NUMBERS[1] / 5)
    encoder = learn(rows)
    (warning,) = with_leak_warnings(encoder, encoder.encode(rows, with_target=True).data).warnings
    assert warning.startswith("'leaky' nearly determines the target 'y'")


def test_chunks_and_json_give_the_same_encoder():
    late = [""] * 30 + ["1,5", "2,5"] * 15
    rows = table(
        late=late, colour=[""] * 40 + ["red", "blue"] * 10, big=1e9 + NUMBERS[1], words=["x y", "y z"]
    )
    roles = Roles(("y",), ("task",), views={"text": ["words"]})
    whole = fit_encoder([rows], roles).encode(rows, with_target=True).data
    chunked = fit_encoder([rows.take(slice(start, start + 20)) for start in (0, 20, 40)], roles)
    data = Encoder.from_json(json.loads(json.dumps(chunked.to_json()))).encode(rows, with_target=True).data
    np.testing.assert_allclose(data.x, whole.x, atol=1e-6)
    np.testing.assert_allclose(data.views["text"].toarray()[:2], np.sqrt([[0.5, 0.5, 0], [0, 0.5, 0.5]]))


@pytest.mark.parametrize(
    ("module", "limit", "message"),
    [
        (survey, "MAX_CATEGORIES", "column 'c' has 5 categories, more than the limit of 3"),
        (survey, "MAX_LEVELS", "column 'task' has more distinct values than the limit of 3"),
        (learning, "MAX_FEATURES", "encode to 6 features, more than the limit of 3"),
        (encoder_module, "MAX_ENCODED_CELLS", "the encoded table would take"),
    ],
)
def test_limits(monkeypatch, module, limit, message):
    monkeypatch.setattr(module, limit, 3)
    rows = table(task=list("abcd"), c=list("vwxyz"))
    with pytest.raises(InputError, match=message):
        learn(rows).encode(rows, with_target=True)


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"features": ["prise"]}, "no column 'prise'; the nearest is 'price'"),
        ({"tasks": ["y"]}, "'y' is in both --target and --tasks"),
        ({"features": ["unit cost"]}, "could be 'unit_cost', 'Unit-Cost'"),
        ({"time": "task"}, "column 'task' holds 'a', not a date"),
    ],
)
def test_wrong_roles(roles, message):
    with pytest.raises(InputError, match=message):
        learn(table(price=[1, 2], unit_cost=[1, 2], **{"Unit-Cost": [1, 2]}), **roles)
