"""Tables as spreadsheets, forms and laboratories lay them out."""

import io
import json
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pandas as pd
import pytest
from matplotlib.figure import Figure

from mlmtl_cli import InputError, MultilinearRegressor
from mlmtl_cli.core.escaping import plot_label
from mlmtl_cli.core.figures import save_figure
from mlmtl_cli.tables.encoding.learning import fit_encoder
from mlmtl_cli.tables.encoding.marks import Finding
from mlmtl_cli.tables.encoding.readings import Reading
from mlmtl_cli.tables.reading.reader import read_table
from mlmtl_cli.tables.roles import Roles
from mlmtl_cli.tables.table import Table

ROLES = Roles(("y",), ("shop",))
GRID = ",hela,a549,mcf7,Total\nasp,1,2,,3\nibu,11,,13,24\npar,21,22,23,66\n"
UNPIVOT = "--target", "kill", "--tasks", "drug,line", "--unpivot", "line", "--method", "task-mean"


@pytest.fixture
def read(tmp_path):
    def table(text):
        (tmp_path / "t.csv").write_text(text)
        return read_table(tmp_path / "t.csv", expect=ROLES.named)

    return table


def table(**columns):
    return Table.from_frame(pd.DataFrame(columns).assign(shop="a", y=lambda rows: rows.index % 3))


def test_a_dash_is_zero_only_beside_a_currency():
    cells = table(c=[" $-   ", "$ -", "-", "$1,200.50"]).column("c")
    np.testing.assert_array_equal(Reading("c", "number").read(cells)[0], [0, 0, np.nan, 1200.5])


def test_a_forms_timestamps_and_times_of_day_are_read():
    hours = np.arange(24)
    halves = [f"{(hour - 1) % 12 + 1}:30 {'AP'[hour // 12]}M" for hour in hours]
    rows = table(
        sent=[f"2025/07/01 {time} GMT+6" for time in halves],
        half=halves,
        full=[f"{hour}:30" for hour in hours],
    )
    found = {
        code.reading.name: code.reading.read(rows.column(code.reading.name))[0]
        for code in fit_encoder([rows], ROLES).features
    }
    for seconds in found["sent"] % 1 * 86400, found["half"], found["full"]:
        np.testing.assert_allclose(seconds, 3600 * hours + 1800, atol=0.01)


def test_a_reading_saved_without_a_zone_stays_in_utc():
    cells = table(c=["1970-01-02 06:00+06:00"]).column("c")
    assert [Reading("c", "date", **saved).read(cells)[0][0] for saved in ({"low": 0, "high": 9}, {})] == [
        1,
        1.25,
    ]


def test_a_repeated_name_matters_only_if_it_is_used(read):
    rows = read("shop,note,x,note,y\na,1,2,3,4\na,2,3,5,6\n")
    for roles in Roles(("y",), ("shop",), ("x",)), Roles(("y",), ("shop",), ignore=("note",)):
        assert fit_encoder([rows], roles).feature_names == ("x", "intercept")
    with pytest.raises(InputError, match="columns 2 and 4 are both named 'note'"):
        fit_encoder([rows], ROLES)


@pytest.mark.parametrize(
    "headers",
    [["Which shop?,1. Hours a week,How content?"], ["Shop,,y", ",".join(['"{""ImportId"":1}"'] * 3)]],
)
def test_a_surveys_further_headers_are_passed_over(read, headers):
    rows = read("\n".join(["shop,x,y", *headers, *(f"a,{row},2" for row in range(6))]))
    assert len(rows) == 6 and "as more of the header" in rows.notes[0]


def test_a_first_row_with_words_for_numbers_is_no_header(read):
    assert len(read("shop,x,y\na,low,none given\n" + "a,1,2\n" * 6)) == 7


def test_a_second_table_in_a_sheet_is_named(tmp_path):
    book, block = openpyxl.Workbook(), [[None, "shop", "y"], [None, "a", 1], [None, "b", 2]]
    for row in *block, [], ["Second run"], [], *block:
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match=r"t\.xlsx:7: a second table starts here"):
        read_table(tmp_path / "t.xlsx", expect=ROLES.named)


def test_facts_on_a_row_without_a_target_reach_the_other_rows():
    visit = np.arange(40) % 4
    arm = np.where(np.arange(40) // 4 % 2, "placebo", "drug")
    rows = pd.DataFrame({"site": "x", "patient": np.arange(40) // 4, "arm": np.where(visit, None, arm)})
    model = MultilinearRegressor("site", "rr", 1e-6, group="patient")
    with pytest.warns(UserWarning, match="blank target"):
        model.fit(rows, np.where(visit, 10 + 3 * (arm == "placebo"), np.nan))
    np.testing.assert_allclose(
        model.predict(rows[:8].assign(patient=rows.patient + 50)), [10] * 4 + [13] * 4, rtol=1e-3
    )


def test_a_value_that_changes_within_a_level_is_no_fact(read):
    assert fit_encoder([read("shop,price,y\na,,1\na,,2\na,5,\na,6,\n")], ROLES).left_out == {"price": "empty"}


@pytest.mark.parametrize(("trained", "count"), [(["p", "q", ""], 0), (["p", "q", "q"], 1)])
def test_a_blank_category_is_not_filled(trained, count):
    notes = fit_encoder([table(c=trained)], ROLES).encode(table(c=["p", ""]), with_target=False).notes
    assert (notes.count(Finding.FILLED), notes.count(Finding.BLANK)) == (0, count)


def test_a_control_character_leaves_a_plot_valid(tmp_path):
    (figure := Figure()).text(0, 0, plot_label("a\x01b\uffff"))
    save_figure(figure, tmp_path / "t.svg")
    assert ElementTree.parse(tmp_path / "t.svg").getroot().tag.endswith("svg")


def test_a_grid_is_fitted_as_its_cells_and_its_empty_ones_are_predicted(mlmtl, tmp_path):
    (tmp_path / "grid.csv").write_text(GRID)
    assert "passed over the column 'Total'" in mlmtl("fit", "grid.csv", *UNPIVOT, "-o", "m").stderr
    cells = pd.read_csv(io.StringIO(mlmtl("predict", "m", "grid.csv").stdout))
    assert cells.kill.fillna(0).tolist() == [1, 2, 0, 11, 0, 13, 21, 22, 23]
    assert list(cells.line[:3]) == ["hela", "a549", "mcf7"]
    assert list(cells.task_status == "new_combination") == list(cells.kill.isna())
    assert json.loads(mlmtl("evaluate", "m", "grid.csv", "--json").stdout)["rows"] == 7

    grid = pd.read_csv(io.StringIO(GRID)).rename(columns={"Unnamed: 0": "drug"})
    model = MultilinearRegressor(["drug", "line"], "task-mean", unpivot="line").fit(
        grid[["drug"]], grid.iloc[:, 1:4]
    )
    np.testing.assert_allclose(model.predict(cells), cells.prediction, rtol=1e-6)


def test_a_grids_wrong_cell_is_named_by_line_and_header(mlmtl, tmp_path):
    (tmp_path / "grid.csv").write_text(GRID.replace("13", "high"))
    assert (
        "grid.csv:3, under 'mcf7': column 'kill' holds 'high'"
        in mlmtl("fit", "grid.csv", *UNPIVOT, "-o", "m").stderr
    )


def test_a_grids_column_of_labels_gets_the_options_that_set_it_aside(mlmtl, tmp_path):
    (tmp_path / "grid.csv").write_text("drug,family,hela,a549\na,taxane,1,2\nb,kinase,3,4\nc,kinase,5,7\n")
    fit = "fit", "grid.csv", *UNPIVOT, "-o", "m"
    assert "name it in --features or --ignore" in mlmtl(*fit).stderr
    assert mlmtl(*fit, "--ignore", "family").exit_code == 0


def test_months_across_are_forecast_once_they_are_unpivoted(mlmtl, tmp_path):
    (tmp_path / "t.csv").write_text("shop,Nov-23,Dec-23,Jan-24,Feb-24\na,1,2,3,4\nb,5,6,7,8\n")
    fit = "fit", "t.csv", "--tasks", "shop", "--method", "seasonal-naive", "-o", "m", "--target"
    assert "add --unpivot month" in mlmtl(*fit, "units", "--time", "month").stderr
    assert "--unpivot" not in mlmtl(*fit, "Feb-25").stderr
    mlmtl(*fit, "units", "--time", "month", "--unpivot", "month")
    assert "b,2024-03-01,8," in mlmtl("predict", "m", "--ahead", 1).stdout
