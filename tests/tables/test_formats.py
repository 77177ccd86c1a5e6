"""Zip archives, JSON, SQLite, R's files, and the Parquet and Arrow of other programs."""

import gzip
import io
import json
import sqlite3
import zipfile
from contextlib import closing
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import rdata
from pyarrow import feather, parquet
from rdata.conversion.to_r import build_r_list, build_r_object
from rdata.parser import RObjectType

from mlmtl_cli import InputError
from mlmtl_cli.tables.encoding.learning import fit_encoder
from mlmtl_cli.tables.reading import archives
from mlmtl_cli.tables.reading.reader import read_table
from mlmtl_cli.tables.roles import Roles

RECORDS = [{"shop": "Zoë", "id": 2**60 + 1, "y": 1.5}, {"shop": "007", "id": None, "y": 2}]
CELLS = {"shop": ["Zoë", "007"], "id": [str(2**60 + 1), ""], "y": ["1.5", "2"]}
CSV = pd.DataFrame(CELLS).to_csv(index=False)


@pytest.fixture
def read(tmp_path):
    def cells(content=None, **options):
        if content is not None:
            (tmp_path / "t").write_bytes(content if isinstance(content, bytes) else content.encode())
        table = read_table(tmp_path / "t", **options)
        columns = {name: table.column(name).distinct for name in table.header.names}
        return {name: text.take(position).to_pylist() for name, (text, position) in columns.items()}

    return cells


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        zipped({"data/": "", "data/t.csv": CSV, "__MACOSX/data/._t.csv": "\0", "README.txt": "Sales"}),
        zipped({"../t.json": json.dumps(RECORDS)}),
        "\ufeff" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n"),
        gzip.compress("\n\n".join(["// exported today", *map(json.dumps, RECORDS)]).encode()),
        json.dumps({"count": 2, "links": [{"next": None}], "results": RECORDS}),
    ],
    ids=["zip", "JSON in a zip", "records", "lines", "wrapped"],
)
def test_a_packed_or_json_table_has_the_cells_of_its_csv(read, content):
    assert read(content, expect=["shop", "y"]) == CELLS


def test_inner_objects_are_columns_and_absent_keys_are_blank(read):
    assert read('{"a": {"b": 1}, "c": [1, 2]}\n{"d": true}') == {
        "a.b": ["1", ""],
        "c": ["[1, 2]", ""],
        "d": ["", "True"],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"a.csv": CSV, "b.csv": CSV}), r"holds 2 files \('a.csv', 'b.csv'\)"),
        (zipped({"a.zip": zipped({"t.csv": CSV})}), "holds another"),
        (zipped({"t.csv": CSV * 10_000}), "more than the limit"),
        (zipped({"xl/sheet.xml": CSV * 10_000}), "more than the limit"),
        (gzip.compress(json.dumps(RECORDS * 10_000).encode()), "more than the limit"),
        (zipped({"t.csv": CSV})[:40] + b"?" + zipped({"t.csv": CSV})[41:], "zip archive cannot be read"),
        ('{"a":' * 21 + "1" + "}" * 21, "nested deeper than the limit of 20"),
        ("[" * 100_000, "nested deeper than the limit of 20"),
        ('{"a": 1}\n{"a": 2,}\n', "t:2: this is not valid JSON"),
        ('[{"a": 1, "a": 2}]', "the key 'a' twice"),
        (pd.DataFrame(RECORDS).to_json(), "not a list of records"),
        ('[{"a": "\\ud800"}]', "not UTF-8"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_no_single_table_is_refused(read, monkeypatch, content, message):
    monkeypatch.setattr(archives, "MAX_UNPACKED", 200_000)
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_a_database_is_only_read_and_its_names_stay_names(read, tmp_path, journal):
    with closing(sqlite3.connect(tmp_path / "t")) as database, database:
        database.execute(f"pragma journal_mode = {journal}")
        database.execute('create table "x""; drop" (shop text, id integer, y real)')
        database.executemany('insert into "x""; drop" values (:shop, :id, :y)', RECORDS)
        database.execute("create table shops as select 'a' as shop")
    before = (tmp_path / "t").read_bytes()

    assert read(expect=["shop", "y"]) == read(sheet='x"; drop') == CELLS
    assert read(sheet="Shops") == {"shop": ["a"]}
    with pytest.raises(InputError, match=r"suit equally well\. Name one with --sheet"):
        read(expect=["shop"])
    with pytest.raises(InputError, match="there is no table 'shops where 0'"):
        read(sheet="shops where 0")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


@pytest.mark.parametrize("compression", ["gzip", "bzip2", "xz", None])
def test_r_files_give_their_data_frame(read, tmp_path, compression):
    frame = pd.DataFrame(
        {"shop": pd.Categorical(["Zoë", None]), "n": pd.array([None, 3], "Int32"), "y": [1.5, 2]}
    )
    expected = {"shop": ["Zoë", ""], "n": ["", "3"], "y": ["1.5", "2"]}
    rdata.write_rds(tmp_path / "t", frame, compression=compression)
    assert read() == expected
    rdata.write_rda(
        tmp_path / "t", {"seed": 1, "other": frame[["n"]], "sales": frame}, compression=compression
    )
    assert read(expect=["y"]) == expected and read(sheet="other") == {"n": ["", "3"]}


@pytest.mark.parametrize(
    ("number", "attributes", "cell"),
    [
        (19814.0, {"class": "Date"}, "2024-04-01"),
        (
            19814.0 * 86400,
            {"class": ["POSIXct", "POSIXt"], "tzone": "Asia/Tokyo"},
            "2024-04-01 09:00:00+09:00",
        ),
        (26.0, {"class": "difftime", "units": "hours"}, "1 days 02:00:00"),
        (np.array(2**60 + 1).view(float), {"class": "integer64"}, str(2**60 + 1)),
    ],
)
def test_an_r_columns_class_gives_its_numbers_their_meaning(read, number, attributes, cell):
    convert = rdata.conversion.convert_python_to_r_object
    whole = rdata.conversion.convert_python_to_r_data(pd.DataFrame({"c": [0.0]}))
    tagged = [
        (build_r_object(RObjectType.SYM, value=convert(key).value[0]), convert(np.atleast_1d(value)))
        for key, value in attributes.items()
    ]
    whole.object.value[0] = build_r_object(
        RObjectType.REAL, value=np.atleast_1d(number), is_object=True, attributes=build_r_list(tagged)
    )
    assert read(rdata.unparser.unparse_data(whole, file_type="rds")) == {"c": [cell]}


@pytest.mark.parametrize("path", ["t", "t/part.parquet"])
def test_sparks_last_day_is_a_suspected_code(tmp_path, path):
    days = [*(datetime(2024, 1, day) for day in range(1, 29)), datetime(9999, 12, 31)]
    (tmp_path / path).parent.mkdir(exist_ok=True)
    rows = pa.table({"shop": ["a"] * 29, "until": days, "y": range(29)})
    parquet.write_table(rows, tmp_path / path, use_deprecated_int96_timestamps=True)
    with pytest.raises(InputError, match="--missing=9999-12-31"):
        fit_encoder([read_table(tmp_path / "t")], Roles(("y",), ("shop",)))


def test_a_folders_keys_are_decoded_and_its_old_versions_refused(read, tmp_path):
    (folder := tmp_path / "t" / "r%C3%A9gion%20name=a%2Fb").mkdir(parents=True)
    parquet.write_table(pa.table({"y": [1]}), folder / "part.parquet")
    assert read() == {"y": ["1"], "région name": ["a/b"]}
    (tmp_path / "t" / ".hoodie").mkdir()
    with pytest.raises(InputError, match="a Hudi table"):
        read()


def test_runs_of_a_value_are_read_as_its_cells(read, tmp_path):
    feather.write_feather(pa.table({"c": pc.run_end_encode(pa.array(["a", "a", None]))}), tmp_path / "t")
    assert read() == {"c": ["a", "a", ""]}
