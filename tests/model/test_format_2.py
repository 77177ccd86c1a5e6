"""What release 0.2.0 stored still opens, and gives what it gave then."""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

STORED = Path(__file__).parents[1] / "fixtures" / "format_2"


def assert_as_stored(written, name):
    expected = pd.read_csv(STORED / name)
    pd.testing.assert_frame_equal(pd.read_csv(written)[expected.columns], expected, rtol=1e-5)


def predicted(mlmtl, model, name):
    rows = "periods.csv" if name.startswith(("forecast", "seasonal")) else "rows.csv"
    interval = [] if "classes" in name else ["--interval", 0.8]
    return io.StringIO(mlmtl("predict", model, STORED / rows, *interval).stdout)


@pytest.mark.parametrize("path", sorted(STORED.glob("*.mlmtl")), ids=lambda path: path.stem)
def test_a_model_gives_the_same_predictions_and_intervals(mlmtl, path):
    assert_as_stored(predicted(mlmtl, path, path.stem), f"{path.stem}.csv")
    assert json.loads(mlmtl("inspect", path, "--json").stdout)["method"] in mlmtl("inspect", path).stdout


@pytest.mark.parametrize("name", ["identity", "log", "forecast_with_features"])
def test_a_model_keeps_its_effects(mlmtl, name):
    mlmtl("inspect", STORED / f"{name}.mlmtl", "--effects", "effects.csv")
    earlier = pd.read_csv("effects.csv").query("feature != '(whole effect)'")
    assert_as_stored(io.StringIO(earlier.to_csv(index=False)), f"{name}.effects.csv")


def test_a_forecast_looks_ahead_as_it_did(mlmtl):
    written = mlmtl("predict", STORED / "forecast.mlmtl", "--ahead", 3, "--interval", 0.8).stdout
    assert_as_stored(io.StringIO(written), "forecast.ahead.csv")


@pytest.mark.parametrize(("name", "added"), [("log", "table"), ("forecast_with_features", "series")])
def test_a_model_can_still_be_extended(mlmtl, name, added):
    mlmtl("extend", STORED / f"{name}.mlmtl", STORED / f"{added}_to_add.csv", "-o", "extended.mlmtl")
    found, expected = map(
        pd.read_csv, [predicted(mlmtl, "extended.mlmtl", name), STORED / f"{name}_extended.csv"]
    )

    assert found.task_status.equals(expected.task_status)
    for column in "prediction", "lower", "upper":
        pd.testing.assert_series_equal(found[column], expected[column], rtol=0.1, atol=0.1)


def test_a_results_folder_still_reports(mlmtl, tmp_path):
    shutil.copytree(STORED / "results", tmp_path / "results" / "old")
    assert mlmtl("report", "results").exit_code == 0
    assert "A format-2 run" in (tmp_path / "results" / "README.md").read_text()
