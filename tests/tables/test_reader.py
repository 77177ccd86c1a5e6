import bz2
import gzip
import io
import tracemalloc
from dataclasses import replace
from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest

from mlmtl_cli import InputError
from mlmtl_cli.tables.encoding.learning import fit_encoder
from mlmtl_cli.tables.reading import layout, reader, text
from mlmtl_cli.tables.reading.reader import Chunks, read_table
from mlmtl_cli.tables.roles import Roles

HEADER = "shop", "day", "price", "units"
ROWS = [
    ("007", "2025-01-13", "2.5", "10"),
    ("NA", "2025-01-20", "1.25", "20"),
    ("Café", "2025-02-03", "-3", "35"),
    ("7", "2025-02-10", "1200.5", "40"),
]
ROLES = Roles(targets=("units",), tasks=("shop",))


def saved(separator=",", end="\n", cell=str, rows=(HEADER, *ROWS)):
    return "".join(separator.join(map(cell, row)) + end for row in rows)


PLAIN = saved()
LINES = PLAIN.splitlines(keepends=True)


def meaning(tables, row_names=False):
    """Each row as the encoder understands it: its level, its day since 1970, its price and its target."""
    encoder = fit_encoder(
        tables, replace(ROLES, features=("day", "price")) if row_names else ROLES, preprocess=False
    )
    parts = [encoder.encode(table, with_target=True).data for table in tables]
    return [
        (encoder.levels[0][task], *x, y)
        for part in parts
        for task, x, y in zip(part.tasks[:, 0], part.x, part.y, strict=True)
    ]


EXPECTED = [
    (shop, (date.fromisoformat(day) - date(1970, 1, 1)).days, float(price), float(units))
    for shop, day, price, units in ROWS
]


@pytest.fixture
def read(tmp_path):
    def run(content, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **{"expect": ROLES.named} | options)

    return run


SAME_TABLE = {
    "plain": PLAIN,
    "windows line ends": saved(end="\r\n"),
    "old mac line ends": saved(end="\r"),
    "doubled carriage returns": saved(end="\r\r\n"),
    "no last line end": PLAIN.rstrip(),
    "tabs": saved("\t"),
    "bars": saved("|"),
    "aligned by spaces": saved(" ", cell="{:>12}".format),
    "semicolons with decimal commas": saved(";").replace(".", ","),
    "grouped thousands": PLAIN.replace("1200.5", '"1,200.5"'),
    "european thousands": saved(";").replace(".", ",").replace("1200", "1.200"),
    "byte-order mark before quotes": "\ufeff" + saved(cell='"{}"'.format),
    "spaces after separators": saved(", "),
    "spaces before quotes": saved(", ", cell='"{}"'.format),
    "a separator ends each line": saved(end=",\n"),
    "an empty first column": "".join("," + line for line in LINES),
    "excel's sep line": "sep=;\n" + saved(";"),
    "title": "Weekly sales\n\n" + PLAIN,
    "padded title": "Weekly sales,,,\n,,,\n" + PLAIN,
    "title with a stray quote": 'Sales of 12" pizzas\n' + PLAIN,
    "comments": "# exported, as asked\n" + PLAIN + "# the end\n",
    "source line": PLAIN + "\nSource: the tills\n",
    "padded source line": PLAIN + ",,,\nSource: the tills,,,\n",
    "code fence": f"```csv\n{PLAIN}```\n",
    "empty rows": "".join(line + ",,,\n \n\n" for line in LINES),
    "units": LINES[0] + ",,(EUR),pcs\n" + "".join(LINES[1:]),
    "totals": PLAIN + "Total,,,105\n\n",
    "totals and source": PLAIN + "Total,,,105\n\nSource: the tills\n",
    "header in capitals": " SHOP ,Day,Price,UNITS\n" + "".join(LINES[1:]),
    "columns reversed": saved(rows=[row[::-1] for row in (HEADER, *ROWS)]),
    "double colons": saved("::"),
    "r's write.table": saved(
        " ", cell='"{}"'.format, rows=[HEADER, *((at, *row) for at, row in enumerate(ROWS, 1))]
    ),
    "row names and tabs": saved("\t", rows=[HEADER, *((at, *row) for at, row in enumerate(ROWS, 1))]),
    "flags": PLAIN.replace("2.5", "2.5 p").replace("1.25", "1.25 (r)").replace("35", "35*"),
    "gzip": gzip.compress(PLAIN.encode()),
    "bzip2": bz2.compress(PLAIN.encode(), 1),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_way_of_saving_a_table_reads_alike(read, form):
    assert meaning([read(SAME_TABLE[form])], form in ("r's write.table", "row names and tabs")) == EXPECTED


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_named_and_never_guessed(read, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(PLAIN.encode(encoding))
    assert meaning([read(PLAIN.encode(encoding), encoding=encoding)]) == EXPECTED


def test_a_wrong_byte_far_into_the_file_names_the_option(read):
    with pytest.raises(InputError, match="--encoding"):
        read((LINES[0] + LINES[1] * 2000 + LINES[3]).encode("cp1252"))


def typed_rows():
    return [(shop, date.fromisoformat(day), float(price), int(units)) for shop, day, price, units in ROWS]


def test_a_workbook_is_read_from_the_sheet_with_the_columns(read):
    book = openpyxl.Workbook()
    book.active.append(["Read me", "first"])
    sheet = book.create_sheet("Sales")
    for row in (
        ["Weekly sales"],
        [],
        HEADER,
        *typed_rows(),
        [],
        ["Total", None, None, 105],
        [],
        ["Source: us"],
    ):
        sheet.append([None, *row])
    book.save(file := io.BytesIO())
    table = read(file.getvalue())
    assert meaning([table]) == EXPECTED
    assert table.place(0).endswith("t.csv:4")
    assert "'Sales'" in table.notes[0] and "t.csv:9: passed over a row of totals" in " ".join(table.notes)


@pytest.mark.parametrize("types", [{}, {"shop": "category", "day": "datetime64[ns]", "units": "Int8"}])
def test_parquet_keeps_its_types_and_drops_the_index(read, types):
    frame = pd.DataFrame(typed_rows(), columns=HEADER, index=[9, 3, 5, 1]).astype(types)
    assert meaning([read(frame.to_parquet())]) == EXPECTED


@pytest.mark.parametrize("form", ["title", "gzip"])
def test_standard_input(monkeypatch, form):
    content = SAME_TABLE[form]
    stream = io.BytesIO(content if isinstance(content, bytes) else content.encode())
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(stream))
    assert meaning(Chunks("-", expect=ROLES.named)) == EXPECTED


def test_a_shop_called_total_is_kept(read):
    assert meaning([read(PLAIN + "Total,2025-02-10,1,55\n")])[-1] == ("Total", EXPECTED[-1][1], 1, 55)


def test_a_last_row_with_only_its_task_is_kept(read):
    assert len(read(PLAIN + "Riverside,,,\n")) == 5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("shop,price,units\nb,1,2\na,1,2,\n", r"t.csv:3: the row has 4 cell\(s\), but the header has 3"),
        ("shop,price,units\na,1,2,\nb,1,2,\n", r"t.csv:2: the row has 4 cell\(s\), but the header has 3"),
        ('shop,price,units\n"two\nlines",1,2\n\nb,1\n', r"t.csv:5: the row has 2 cell\(s\)"),
        ("shop,price,units\na,1,2\nb\n", r"t.csv:3: the row has 1 cell\(s\)"),
        ("shop,price,units\na,1,2\n\nb\nc,1,2\n", r"t.csv:4: the row has 1 cell\(s\)"),
        ('shop,units,note\na,1,x\nb,2,"open\nc,3,y\n', r"t.csv:3: a quote is never closed"),
        (
            'shop\tnote\tunits\na\t"open\t1\nb\tx\t2\nc\t12" pipe\t3\nd\tx\t4\n',
            r"t.csv:2: a quote is never closed",
        ),
        ('shop,units\rd,4\r"a,1\rb",2\r', r"t.csv:3: a quote is never closed"),
        ('shop note units\na "open 1\nb 12" 2\nc x 3\n', r"t.csv:2: a quote is never closed"),
        ("shop,price,units\n1,2,5,10\n2,3,5,20\n", r"t.csv:2: the row has 4 cell\(s\)"),
        ("a,2.5,10\nb,1.5,20\na,3,15\nb,2,12\n", "there is no header.*--columns"),
        ('shop,units,"note\na,1,x\nb,2,5"\nc,3,y\n', "a quote in the header is never closed"),
        ("shop,units\na,1\nb,2\nshop,units\nc,3\n", "t.csv:4: a second table starts here"),
        ("shop,x,y\na,1,2\nb,2,3\n\nsite,low,high\nc,3,4\n", "t.csv:5: a second table starts here"),
        ("shop,x,y\na,1,2\nb,2,3\n\nsite,low\nc,3\n", "t.csv:5: .* If a second table starts"),
        ("", "the file is empty"),
        (gzip.compress(PLAIN.encode())[:-20], "cannot be read"),
        (b"PAR1 and no more", "cannot be read"),
        (b"PK\x03\x04 and no more", "not a workbook"),
    ],
)
def test_a_broken_file_is_refused_with_its_place(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_r_escapes_a_quote_with_a_backslash(read):
    assert read('"shop" "units"\n"1" "the \\"Big\\" one" 2\n"2" "b" 3\n').frame.shop[0] == 'the "Big" one'


def test_a_cell_may_hold_lines_and_separators(read):
    table = read('note,units\nplain,1\n"Hello, world\nbye",2\nplain,3\n', expect=["units"])
    assert table.frame.note[1] == "Hello, world\nbye"
    assert len(read('"shop\nname",price,units\na,1,2\n')) == 1


def test_a_row_of_data_never_becomes_the_header(read):
    content = saved("\t", rows=[(user, film, user % 3 + 2, 0) for user in (1, 2, 3) for film in (1, 2, 3)])
    with pytest.raises(InputError, match=r"there is no header.*--columns"):
        read(content, expect=["3", "1", "2"])
    assert len(read("0\t1\t2\t3\n" + content, expect=["3", "1", "2"])) == 9
    with pytest.raises(InputError, match="there is no header"):
        read("1,2,3\n1,3,4\n2,2,5\n2,3,1\n", expect=["3", "1", "2"])
    assert len(read("id,2019\na,2000\nb,2100\nc,1900\n", expect=["id", "2019"])) == 3


@pytest.mark.parametrize("above", ["", "Weekly sales\n\n", "# a, b\n", LINES[0]])
@pytest.mark.parametrize("separator", [",", "\t", "::", " "])
def test_columns_names_a_file_without_a_header(read, above, separator):
    content = above.replace(",", separator) + saved(separator, rows=ROWS)
    assert meaning([read(content, columns=HEADER)]) == EXPECTED
    with pytest.raises(InputError, match=r"4 cell\(s\), but --columns names 3"):
        read(saved(separator, rows=ROWS), columns=HEADER[:3])


@pytest.mark.parametrize("before", ["", LINES[0], PLAIN * 30, saved(" ") * 30])
def test_an_endless_line_is_refused_before_it_is_read(tmp_path, before):
    (tmp_path / "t").write_bytes(gzip.compress(before.encode()) + gzip.compress(b"x" * 2**22) * 12)
    tracemalloc.start()
    with pytest.raises(InputError, match="longer than the limit of 4 MB"):
        read_table(tmp_path / "t")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 24 * 2**20


def test_lines_are_counted_through_titles_gaps_and_breaks_in_cells(read):
    table = read('Title\n\nshop,units\n"two\nlines",1\n\nb,twelve\nc,3\n')
    with pytest.raises(InputError, match=r"t\.csv:7: column 'units' holds 'twelve'"):
        fit_encoder([table], ROLES)


def test_the_limits_of_columns_and_of_a_row(read, monkeypatch):
    with pytest.raises(InputError, match="20,001 columns are more than the limit of 20,000"):
        read(saved(rows=[[f"c{at}" for at in range(layout.MAX_COLUMNS + 1)]]))
    monkeypatch.setattr(text, "MAX_ROW_BYTES", 256)
    with pytest.raises(InputError, match="longer than the limit"):
        read(PLAIN + "x" * 2000 + ",2025-01-01,1,1\n")


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_chunks_read_as_the_whole_table_does(tmp_path, monkeypatch, kind):
    days = np.repeat(pd.date_range("2025-03-01", periods=20), 20)  # only the later chunks show the order
    frame = pd.DataFrame({"shop": "a", "day": days.strftime("%d/%m/%Y"), "price": 1.5, "units": range(400)})
    path = tmp_path / "t"
    if kind == "csv":
        header, rows = frame.to_csv(index=False).split("\n", 1)
        path.write_text(f"{header}\n,,(EUR),\n{rows}Total,,,{frame.units.sum()}\n" + ",,,\n" * 200)
    else:
        frame.to_parquet(path)
    monkeypatch.setattr(text, "MAX_ROW_BYTES", 256)
    monkeypatch.setattr(reader, "WHOLE_ROWS", 50)
    chunks = Chunks(path, expect=ROLES.named)
    assert len(list(chunks)) > 8
    assert meaning(chunks) == [("a", 20148 + row // 20, 1.5, row) for row in range(400)]
    assert list(chunks)[-1].place(-1).endswith("t:402" if kind == "csv" else "t, row 400")
