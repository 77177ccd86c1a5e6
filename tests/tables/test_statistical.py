"""What the numbers in the files of Stata, SPSS and SAS stand for."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from mlmtl_cli import InputError
from mlmtl_cli.tables.encoding.learning import fit_encoder
from mlmtl_cli.tables.encoding.readings import Reading
from mlmtl_cli.tables.reading.reader import read_table
from mlmtl_cli.tables.roles import Roles

ROLES = Roles(("y",), ("task",))
SAS_DAY = (pd.Timestamp("2024-04-01") - pd.Timestamp("1960-01-01")).days
SPSS_SECOND = (np.datetime64("2024-04-01") - np.datetime64("1582-10-14")).astype(int) * 86400


@pytest.fixture
def saved(tmp_path):
    def save(writer, values, encoding=None, **options):
        frame = pd.DataFrame({"task": "a", "c": values, "y": np.arange(len(values)) % 3})
        getattr(pyreadstat, f"write_{writer}")(frame, str(tmp_path / "t"), **options)
        return read_table(tmp_path / "t", encoding=encoding)

    return save


def encoded(encoder, table):
    return encoder.encode(table, with_target=False).data.x


@pytest.mark.parametrize(
    ("trained", "asked"),
    [([1, 2, 3, 4, 5, 6, 7], [5, 7]), ([1, 2, 4, 5, 7, 9], [2, 9])],
    ids=["numbers", "labels"],
)
def test_value_labels_apply_as_they_did_in_training(saved, trained, asked):
    labels = {1: "never", 4: "often", 5: "mostly", 7: "always", 9: "Refused"}
    rows, later = (
        saved("sav", np.array(each, float), variable_value_labels={"c": labels}) for each in (trained, asked)
    )
    assert rows.frame.c.dtype != later.frame.c.dtype
    encoder = fit_encoder([rows], ROLES)
    expected = encoded(encoder, rows)[[trained.index(value) for value in asked]]
    np.testing.assert_array_equal(encoded(encoder, later), expected)
    assert len(fit_encoder([rows, later], ROLES).feature_names) == len(encoder.feature_names)


@pytest.mark.parametrize(
    ("label", "is_blank"),
    [
        ("No teeth missing", False),
        ("Never refused", False),
        ("Unknown primary site", False),
        ("Don't know / Refused", True),
        ("0. Not applicable", True),
        ("N/A", True),
    ],
)
def test_only_a_label_that_is_no_answer_makes_a_blank(saved, label, is_blank):
    table = saved("sav", [0.0, 3, 8, 12], variable_value_labels={"c": {0: label}})
    assert np.isnan(Reading("c", "number").read(table.column("c"))[0]).tolist() == [
        is_blank,
        False,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("writer", "shown", "number"),
    [
        *(
            ("xport", shown, SAS_DAY)
            for shown in ("MONYY7.", "MMYY7.", "YEAR4.", "YYQ6.", "DATE9.", "E8601DA10.")
        ),
        ("xport", "DTDATE9.", SAS_DAY * 86400),
        *(("sav", shown, SPSS_SECOND) for shown in ("MOYR8", "QYR8", "WKYR10", "DATETIME20")),
        ("dta", "%-td", SAS_DAY),
        ("dta", "%-tm", 64 * 12 + 3),
        ("dta", "%tq", 64 * 4 + 1),
        ("dta", "%tw", 64 * 52 + 13),
        ("dta", "%tC", SAS_DAY * 864e5),
    ],
)
def test_a_number_in_a_date_format_is_a_date(saved, writer, shown, number):
    cells = saved(writer, [float(number), np.nan], variable_format={"c": shown}).frame.c
    assert cells[0] == pd.Timestamp("2024-04-01") and pd.isna(cells[1])


@pytest.mark.parametrize(("writer", "shown"), [("sav", "TIME8"), ("sav", "DTIME11"), ("xport", "TIME8.")])
def test_durations_go_on_past_a_day(saved, writer, shown):
    seconds = 3600.0 * np.array([2, 26, 50])
    table = saved(writer, seconds, variable_format={"c": shown})
    np.testing.assert_array_equal(Reading("c", "number").read(table.column("c"))[0], seconds)


def test_a_date_beyond_all_calendars_names_its_column(saved):
    with pytest.raises(InputError, match="row 2: column 'c' holds a date outside the years"):
        saved("sav", [float(SPSS_SECOND), 1e12], variable_format={"c": "DATE11"})


@pytest.mark.parametrize(
    ("encoding", "text"), [("utf-8-sig", "Köln"), ("latin-1", "Köln".encode().decode("latin-1"))]
)
def test_spss_takes_pythons_names_of_encodings(saved, encoding, text):
    assert saved("sav", ["Köln"], encoding).frame.c[0] == text


def test_an_old_stata_file_is_read_in_the_named_encoding(tmp_path):
    cells = ["Москва".encode("cp1251").decode("latin-1")]
    pd.DataFrame({"c": cells}).to_stata(tmp_path / "t", version=114, write_index=False)
    assert read_table(tmp_path / "t", encoding="cp1251").frame.c[0] == "Москва"
