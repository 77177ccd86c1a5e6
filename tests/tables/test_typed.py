"""Tables that store types: workbooks, Parquet, Feather, statistical files and DataFrames."""

import gzip
import io
import lzma
import pickle
import uuid
import zipfile
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import feather, parquet

from mlmtl_cli import InputError, MultilinearRegressor, load
from mlmtl_cli.core.dataset import UNSEEN
from mlmtl_cli.model.file import load_model
from mlmtl_cli.model.fitting import fit_model
from mlmtl_cli.model.settings import Settings
from mlmtl_cli.tables.cells.labels import Labels
from mlmtl_cli.tables.encoding.learning import fit_encoder
from mlmtl_cli.tables.encoding.readings import Reading
from mlmtl_cli.tables.reading import reader
from mlmtl_cli.tables.reading.reader import Chunks, read_table
from mlmtl_cli.tables.roles import Roles
from mlmtl_cli.tables.table import Table

pytestmark = pytest.mark.filterwarnings("ignore")

N = 24
ROLES = Roles(("y",), ("task",))
RIDGE = {"method": "rr", "penalty": 0.1}
FIT = "--target", "y", "--method", "rr", "--penalty", 0.1, "-o", "m"


def workbook(*sheets):
    """Each sheet is its title, its state and its rows."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, state, rows in sheets:
        sheet = book.create_sheet(title)
        sheet.sheet_state = state
        for row in rows:
            sheet.append([None if cell is pd.NA or cell != cell else cell for cell in row])
    return book


def rows_of(frame):
    return [list(frame.columns), *frame.astype(object).to_numpy().tolist()]


def values(table, name):
    encoder = fit_encoder([table], Roles(("y",), ("task",), (name,)), preprocess=False)
    return encoder.encode(table, with_target=False).data.x[:, 0].tolist()


def frame_with(**columns):
    rng = np.random.default_rng(0)
    return pd.DataFrame({"task": np.resize(["a", "b", "c"], N), "y": rng.normal(size=N).round(3)} | columns)


CELLS = {
    "whole": st.integers(-(10**6), 10**6),
    "thousandths": st.integers(1000, 9999).map(lambda number: number / 1000),
    "fraction": st.floats(-1e6, 1e6)
    .map(lambda number: float(f"{number:.12g}"))
    .filter(lambda x: abs(x) > 1e-9),
    "boolean": st.booleans(),
    "date": st.dates(date(1990, 1, 1), date(2040, 1, 1)),
    "moment": st.integers(0, 10**9).map(lambda seconds: pd.Timestamp(seconds, unit="s").to_pydatetime()),
    "duration": st.integers(1, 10**6).map(lambda seconds: timedelta(seconds=seconds)),
    "label": st.sampled_from(["north", "Łódź", "a, b", 'say "hi"', "two\nlines", "x y", "K", "n 1"]),
    "id": st.sampled_from(["007", "070", "700", "0007"]),
}


@st.composite
def typed_tables(draw):
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    kinds = draw(st.lists(st.sampled_from(list(CELLS)), min_size=2, max_size=5))
    columns = {"y": rng.normal(size=N).round(6).tolist()}
    for at, kind in enumerate(kinds):
        pool = draw(st.lists(CELLS[kind], min_size=2, max_size=4, unique=True))
        pool += [None] * (at > 0 and draw(st.booleans()))
        columns[f"c{at}" if at else "task"] = [pool[row % len(pool)] for row in rng.permutation(N)]
    return columns


@given(typed_tables())
def test_one_table_gives_one_model_whichever_way_it_arrives(tmp_path_factory, columns):
    folder, frame, polars = tmp_path_factory.mktemp("t"), pd.DataFrame(columns), pl.DataFrame(columns)
    frame.to_csv(folder / "t.csv", index=False)
    workbook(("t", "visible", [list(columns), *zip(*columns.values(), strict=True)])).save(folder / "t.xlsx")
    frame.to_parquet(folder / "t.parquet")
    polars.write_parquet(folder / "polars.parquet")
    polars.write_ipc(folder / "t.feather")
    tables = [read_table(path, expect=ROLES.named) for path in sorted(folder.iterdir())]
    estimators = [MultilinearRegressor("task", **RIDGE, missing="").fit(X, X["y"]) for X in (frame, polars)]
    expected = estimators[0].predict(frame)

    settings = Settings("rr", {"penalty": 0.1}, intervals=False)
    models = [fit_model([table], Roles(("y",), ("task",), missing=("",)), settings) for table in tables]
    for model, own in zip(models, tables, strict=True):
        np.testing.assert_allclose(model.predict(own).scores[:, 0], expected, atol=1e-6, err_msg=own.name)
        np.testing.assert_allclose(models[0].predict(own).scores[:, 0], expected, atol=1e-6, err_msg=own.name)
    for estimator in estimators:
        np.testing.assert_allclose(estimator.predict(polars), expected, atol=1e-6)


MONTHS = pd.Series(np.resize(pd.period_range("2024-02", periods=4, freq="M"), N), dtype="period[M]")
INSTANTS = MONTHS.dt.to_timestamp().dt.tz_localize("Europe/Paris")
TYPED = {
    "periods": MONTHS,
    "quarters": pd.Series(np.resize(pd.period_range("2024Q1", periods=4, freq="Q"), N), dtype="period[Q]"),
    "weeks": MONTHS.dt.asfreq("W"),
    "zoned times": INSTANTS.dt.as_unit("ns"),
    "times to a part of a second": INSTANTS.dt.as_unit("ms") + pd.Timedelta(milliseconds=500),
    "durations": pd.Series(pd.to_timedelta(np.resize([-90, 45, 1440, 4000], N), "min")),
    "whole days": pd.Series(pd.to_timedelta(np.resize([1, 2, 7], N), "D")),
    "categories of integers": pd.Series(np.resize([10, 2, 30, 4], N), dtype="category"),
    "formulas": pd.Series(np.resize(["=a", "-b", "+c", "@d"], N)),
}


@pytest.mark.parametrize("role", ["task", "feature"])
@pytest.mark.parametrize("kind", TYPED)
def test_a_frame_its_files_and_what_predict_writes_predict_alike(kind, role, mlmtl, tmp_path):
    frame, tasks = frame_with(c=TYPED[kind]), "c" if role == "task" else "task"
    expected = MultilinearRegressor(tasks, **RIDGE).fit(frame, frame.y).predict(frame)
    frame.to_parquet("t.parquet")
    frame.to_csv("t.csv", index=False)
    assert mlmtl("fit", "t.parquet", "--tasks", tasks, *FIT).exit_code == 0
    for written in "out.csv", "out.parquet":
        assert mlmtl("predict", "m", "t.parquet", "-o", written).exit_code == 0
    model = load("m").model_
    for name in "t.parquet", "t.csv", "out.csv", "out.parquet":
        np.testing.assert_allclose(model.predict(read_table(name)).scores[:, 0], expected, err_msg=name)
    if kind in ("periods", "categories of integers"):
        assert pd.read_parquet("out.parquet").c.tolist() == frame.c.tolist()
        assert (
            fit_encoder(
                [read_table("out.parquet")], Roles(("y",), (tasks,), tuple({"c", "task"} - {tasks}))
            ).describe()
            == model.encoder.describe()
        )


@pytest.mark.parametrize(
    ("before", "later"),
    [
        (INSTANTS.dt.as_unit("ns"), INSTANTS.dt.tz_convert("UTC").dt.as_unit("s")),
        (INSTANTS, INSTANTS.dt.tz_convert("UTC").dt.strftime("%Y-%m-%dT%H:%M:%SZ")),
        (MONTHS, MONTHS.dt.to_timestamp()),
        (MONTHS, MONTHS.dt.strftime("%b %Y")),
        ([100000, 12000000, 7], ["1e+05", "1.2E7", "7.0000"]),
        (["1e+05", "1.2e+07", "7.0"], [100000, 12000000, 7]),
        ([100000, 1200, 7], ["100,000", "1 200", "7.000"]),
        (["00501", "0.50", "1e-04"], [501, 0.5, 0.0001]),
        ([0.5, 1.25, 2], ["0.50", "1.250", "2.00"]),
    ],
)
def test_a_level_stays_one_whichever_program_wrote_it(before, later):
    before, later = (
        Table.from_frame(frame_with(task=pd.Series(list(cells) * (N // len(cells)))))
        for cells in (before, later)
    )
    encoder = fit_encoder([before], ROLES)
    first, second = (encoder.encode(table, with_target=False).data.tasks for table in (before, later))
    assert UNSEEN not in first and first.tolist() == second.tolist()


def test_ids_and_versions_that_only_look_alike_stay_apart():
    encoder = fit_encoder([Table.from_frame(frame_with(task=["7", "3.1", "100000"] * 8))], ROLES)
    later = Table.from_frame(frame_with(task=["007", "3.10", "1E5"] * 8))
    assert (encoder.encode(later, with_target=False).data.tasks == UNSEEN).all()


@pytest.mark.parametrize(
    ("learned", "cells"),
    [
        (["649", "650", "651", "652"], MONTHS),
        ([f"2024-0{month}-01" for month in range(2, 6)], MONTHS),
        (["60", "120"], pd.Series(np.array([60, 120] * 12, "timedelta64[s]"))),
        (["1 day, 1:00:00", "2:00:00"], pd.Series(["1 days 01:00:00", "0 days 02:00:00"] * 12)),
        (["2024-02-01 00:00:00Z"], INSTANTS[:1].dt.tz_localize(None).dt.tz_localize("UTC").dt.as_unit("s")),
        ([str(uuid.UUID(int=2**127).bytes)], pd.Series([uuid.UUID(int=2**127)])),
    ],
)
def test_a_model_of_format_1_knows_typed_cells_as_it_learned_them(learned, cells):
    column = Table.from_frame(cells.to_frame("c")).column("c")
    assert Labels(tuple(learned), format_1=True).codes(column)[: len(learned)].tolist() == [
        *range(len(learned))
    ]


def test_a_model_of_format_1_reads_numbers_as_it_did():
    path = next(Path(__file__).parent.parent.glob("fixtures/models/**/*.mlmtl"))
    encoder = load_model(path).encoder
    assert all(each.format_1 for each in (*encoder.task_labels, *(code.reading for code in encoder.features)))
    table = Table.from_frame(frame_with(month=MONTHS, share="10"))
    assert Reading("month", "number", format_1=True).read(table.column("month"))[0][0] == 649
    assert Reading("share", "number", unit="%", format_1=True).read(table.column("share"))[0][0] == 10


def test_uuids_are_text(tmp_path):
    ids = [uuid.UUID(int=2**127 + row % 3) for row in range(N)]
    stored = pa.array([each.bytes for each in ids], pa.uuid() if hasattr(pa, "uuid") else pa.binary(16))
    parquet.write_table(pa.table({"task": stored, "y": range(N)}), tmp_path / "t")
    for table in read_table(tmp_path / "t"), Table.from_frame(frame_with(task=ids)):
        assert fit_encoder([table], ROLES).levels == (tuple(map(str, ids[:3])),)


@pytest.mark.parametrize("index", ["task", "week", ["task", "week"]])
def test_a_named_index_is_a_column(index, tmp_path):
    plain = frame_with(week=range(5, 5 + N))
    frame = plain.set_index(index)
    if index == "week":
        frame.index = pd.RangeIndex(5, 5 + N, name="week")  # which Parquet holds only in a description
    frame.to_parquet(tmp_path / "t")
    fitted = [MultilinearRegressor("task", **RIDGE).fit(X, X.y) for X in (plain, frame)]
    np.testing.assert_allclose(fitted[1].predict(frame), fitted[0].predict(plain))
    assert values(read_table(tmp_path / "t"), "week") == plain.week.tolist()


@pytest.mark.parametrize("library", [pl.DataFrame, pa.table])
def test_a_target_that_is_also_a_column_of_another_library_is_no_feature(library):
    columns = {
        "task": ["a", "b"] * 12,
        "x": np.arange(N) % 5,
        "units": [None, *range(1, N)],
        "cost": np.arange(N) ** 2.0,
    }
    X = library(columns)
    for y, names in (
        (X["units"], ("units",)),
        (X.select(["units", "cost"]), ("units", "cost")),
        (columns["cost"], ("cost",)),
    ):
        encoder = MultilinearRegressor("task", **RIDGE).fit(X, y).model_.encoder
        assert encoder.roles.targets == names
        assert set(encoder.feature_names) == {"x", "units", "cost", "intercept", "units (missing)"} - {
            *names,
            f"{names[0]} (missing)",
        }


def test_a_typed_cell_keeps_its_value_beside_text(mlmtl):
    frame = frame_with(kg=pd.Series([2.375, "2,5", 1.125, "NA"] * 6, dtype=object), other=["1,5", "2,5"] * 12)
    workbook(("t", "visible", [*rows_of(frame), ["Source: us"]])).save("t.xlsx")
    assert mlmtl("fit", "t.xlsx", "--tasks", "task", *FIT).exit_code == 0
    for written in "out.csv", "out.parquet":
        assert mlmtl("predict", "m", "t.xlsx", "-o", written).exit_code == 0
    for table in Table.from_frame(frame), *map(read_table, ["t.xlsx", "out.csv", "out.parquet"]):
        assert values(table, "kg")[:4] == [2.375, 2.5, 1.125, 2]


def test_a_hidden_sheet_is_read_only_when_it_is_named(tmp_path):
    sheets = [("Old", "hidden", 1), ("New", "visible", 2), ("Next year", "visible", 3)]
    book = workbook(*((title, state, [["task", "y"], ["a", y]]) for title, state, y in sheets))
    book.create_chartsheet("Chart", 0).add_chart(openpyxl.chart.BarChart())
    book.active = 2
    book.save(path := tmp_path / "t.xlsx")
    for sheet, y in (None, 2), ("Old", 1), ("next_year", 3):
        assert read_table(path, expect=ROLES.named, sheet=sheet).frame.y.tolist() == [y]
    with pytest.raises(InputError, match=r"no sheet 'Sales'\. The sheets are 'Old', 'New', 'Next year'"):
        read_table(path, sheet="Sales")


def test_a_sheet_without_a_header_needs_names(tmp_path):
    workbook(("t", "visible", rows_of(frame_with())[1:])).save(path := tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"no header.*--columns"):
        read_table(path, expect=ROLES.named)
    table = read_table(path, columns=["task", "y"])
    assert table.frame.y.tolist() == frame_with().y.tolist() and table.place(0).endswith(":1")


@pytest.mark.parametrize("writer", ["write_dta", "write_sav", "write_por", "write_xport"])
def test_statistical_files_come_with_their_value_labels(writer, tmp_path):
    frame = frame_with(task=np.resize([1.0, 2.0, 3.0], N), mood=np.resize([1.0, 2, 3, 4, 5, np.nan], N))
    frame["day"] = [date(2024, 1, 1 + row) for row in range(N)]
    labels = {"task": {1: "north", 2: "south", 3: "west"}, "mood": {1: "bad", 5: "good"}}
    has_labels = writer in ("write_dta", "write_sav")
    getattr(pyreadstat, writer)(
        frame, str(tmp_path / "t"), **{"variable_value_labels": labels} if has_labels else {}
    )
    table = read_table(tmp_path / "t")
    assert fit_encoder([table], ROLES).levels == (
        ("north", "south", "west") if has_labels else ("1", "2", "3"),
    )
    assert values(table, "mood")[:6] == [1, 2, 3, 4, 5, 3]
    assert values(table, "day")[0] == (date(2024, 1, 1) - date(1970, 1, 1)).days


def test_a_value_labelled_as_no_answer_is_missing(tmp_path):
    frame = frame_with(age=np.resize([20.0, 40, 60, 99], N))
    pyreadstat.write_sav(frame, str(tmp_path / "t"), variable_value_labels={"age": {99: "Don't know"}})
    assert values(read_table(tmp_path / "t"), "age")[:4] == [20, 40, 60, 40]


def test_a_percentage_typed_as_text_goes_only_with_fractions():
    assert values(Table.from_frame(frame_with(c=[0.1, "25%"] * 12)), "c")[:2] == [0.1, 0.25]
    with pytest.raises(InputError, match="holds '10', not a number in %"):
        values(Table.from_frame(frame_with(c=[10, "25%"] * 12)), "c")


def test_statas_months_are_dates(tmp_path):
    frame = frame_with(month=MONTHS.dt.to_timestamp())
    frame.to_stata(tmp_path / "t", convert_dates={"month": "tm"}, write_index=False)
    assert values(read_table(tmp_path / "t"), "month") == values(Table.from_frame(frame), "month")


@pytest.mark.parametrize("form", ["feather", "folder", "folder with keys"])
def test_feather_and_folders_whole_and_in_chunks(form, tmp_path, monkeypatch):
    frame, path = frame_with(task=np.repeat(["007", "a b", "c"], 8), month=MONTHS), tmp_path / "t"
    if form == "feather":
        feather.write_feather(frame, path)
    elif form == "folder":
        path.mkdir()
        for name, part in frame.groupby("task"):
            part.to_parquet(path / f"{name}.parquet")
    else:
        frame.to_parquet(path, partition_cols=["task"])
        (path / "_SUCCESS").touch()
    monkeypatch.setattr(reader, "WHOLE_ROWS", 10)
    assert len(list(Chunks(path))) > 2
    for tables in [read_table(path)], Chunks(path):
        read = pd.concat(table.frame for table in tables)
        assert read[frame.columns].astype(str).to_numpy().tolist() == frame.astype(str).to_numpy().tolist()


def test_a_folder_of_unlike_files_is_refused(tmp_path):
    frame_with().to_parquet(tmp_path / "a.parquet")
    frame_with(extra=1).to_parquet(tmp_path / "b.parquet")
    with pytest.raises(InputError, match=r"b\.parquet: only one of .* has a column 'extra'"):
        read_table(tmp_path)
    (tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(InputError, match=r"notes\.txt: not a Parquet file"):
        read_table(tmp_path)


def zipped(name):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(name, "task,y\n")
    return content.getvalue()


RDS = b"X\n\0\0\0\3\0\4\3\1\0\3\5\0\0\0\0\5UTF-8"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(RDS), "this R file cannot be read"),
        (pickle.dumps({"y": 1}), "a Python pickle"),
        (b"SQLite format 3\0 and no more", "this SQLite database cannot be read"),
        (zipped("t.npy"), "a NumPy archive"),
        (lzma.compress(b"task,y\n"), "packed with xz.*Unpack"),
        (gzip.compress(b"PAR1 and more"), "a Parquet file packed with gzip"),
        (b"\7\0\0\0\xfe\1\2\3\0\0\0\0", "a binary file"),
        (b"<stata_dta> and no more", "this Stata file cannot be read"),
        (b"$FL2 and no more", "this SPSS file cannot be read"),
        (b"\0" * 12 + b"\xc2\xea\x81\x60 and no more", "this SAS file cannot be read"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_any_other_file_is_named_as_what_it_is(content, message, tmp_path):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / "t")
