import json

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
        ("c", [201912, 202001], "number"),
        ("c", ["Dec-19", "Jan-20"], "date"),
        ("c", ["2019M12", "2020M01"], "date"),
        ("placeID", [11, 12, 13], "3 categories"),
        ("place_id", [11, 12, 13], "3 categories"),
        ("store code", [11, 12, 13], "3 categories"),
        ("c", ["00501", "90210", "10001"], "3 categories"),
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


@pytest.mark.parametrize(("stray", "problem"), [("twelve", "not a number"), ("inf", "not a finite number")])
def test_a_stray_word_among_numbers_is_refused_and_not_expanded(stray, problem):
    rows = table(c=[*map(str, range(N - 1)), stray])
    with pytest.raises(InputError, match=f"row {N}: column 'c' holds '{stray}', {problem}"):
        learn(rows)
    assert len(learn(rows, categorical=["c"]).feature_names) == N + 1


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
