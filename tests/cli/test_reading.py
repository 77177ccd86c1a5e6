"""The options that say how a table is read, and the streams around a command."""

import io
import os

import numpy as np
import pandas as pd
import pytest
import yaml

from mlmtl_cli import MultilinearClassifier, MultilinearRegressor

ROLES = "--target", "y", "--tasks", "shop"
RIDGE = "--method", "rr", "--penalty", "1e-6"


@pytest.fixture
def frame(tmp_path):
    x = np.arange(60) % 7 + 1.0
    frame = pd.DataFrame({"shop": np.resize(["a", "b", "Łódź"], 60), "x": x, "y": 2 * x})
    frame.loc[[3, 4], "y"] = frame.loc[[8, 9], "x"] = -999
    frame.to_csv(tmp_path / "t.csv", index=False)
    return frame


@pytest.mark.parametrize("options", [("bare.csv", "--columns", "shop,x,y"), ("t.xlsx", "--sheet", "Sales")])
def test_every_command_takes_the_options_and_the_model_keeps_the_codes(options, frame, mlmtl):
    frame.to_csv("bare.csv", index=False, header=False)
    with pd.ExcelWriter("t.xlsx", engine="openpyxl") as book:
        frame.assign(y=0).to_excel(book, sheet_name="Plan", index=False)
        frame.to_excel(book, sheet_name="Sales", index=False)
    refused = mlmtl("fit", *options, *ROLES, *RIDGE, "-o", "m")
    assert refused.exit_code == 2 and refused.stderr.count("--missing=-999") == 2
    assert mlmtl("fit", *options, *ROLES, *RIDGE, "--missing", "-999", "-o", "m").exit_code == 0

    predicted = pd.read_csv(io.StringIO(mlmtl("predict", "m", *options).stdout))
    known = frame.x > 0
    np.testing.assert_allclose(predicted.prediction[known], 2 * frame.x[known], atol=1e-3)
    assert predicted.x[8] == -999 and 0 < predicted.prediction[8] < 14
    assert '"rows": 58' in mlmtl("evaluate", "m", *options, "--json").stdout
    assert '"rows": 50' in mlmtl("evaluate", "m", *options, "--json", "--missing", "14").stdout


def test_extend_takes_them_too(frame, mlmtl):
    method = "--method", "mlmtl-nc", "--ranks", "2,2", "--penalty", "1e-6"
    assert mlmtl("fit", "t.csv", *ROLES, *method, "--missing", "-999", "-o", "m").exit_code == 0
    frame[:8].assign(shop="new").replace(2.0, -1).query("x > 0").to_csv("new.csv", index=False, header=False)
    options = "new.csv", "--columns", "shop,x,y"
    assert mlmtl("extend", "m", *options, "--missing", "-1", "-o", "m2").exit_code == 0
    predicted = pd.read_csv(io.StringIO(mlmtl("predict", "m2", *options).stdout))
    np.testing.assert_allclose(predicted.prediction, 2 * predicted.x, atol=1.5)


def test_compare_and_its_spec_take_them_too(frame, mlmtl):
    frame.to_csv("bare.csv", index=False, header=False)
    options = "--columns", "shop,x,y", "--missing", "-999", "--methods", "rr", "--trials", 2, "--jobs", 1
    assert mlmtl("compare", "bare.csv", *ROLES, *options, "--out", "out").exit_code == 0
    assert pd.read_csv("out/trials.csv").rmse.max() < 5


def test_the_estimators_take_missing(frame):
    X = frame[["shop", "x"]]
    with pytest.warns(UserWarning, match="blank"):
        regressor = MultilinearRegressor("shop", "rr", 1e-6, missing=-999).fit(X, frame.y)
        classes = np.where(frame.y < 0, -999, frame.y > 7)
        classifier = MultilinearClassifier("shop", "rr", 1e-3, missing=[-999]).fit(X, classes)
    np.testing.assert_allclose(regressor.predict(X[:5]), 2 * X.x[:5], atol=1e-3)
    assert classifier.classes_.tolist() == [0, 1]


def test_a_console_without_a_letter_stops_nothing(frame, mlmtl_process, tmp_path):
    options = {"env": os.environ | {"PYTHONIOENCODING": "cp1252"}, "encoding": "utf-8"}
    frame.assign(town=frame.shop, x=1, y=range(60)).to_csv(tmp_path / "t.csv", index=False)
    fitted = mlmtl_process("fit", "t.csv", *ROLES, *RIDGE, "-o", "m", **options, errors="replace")
    assert fitted.returncode == 0 and r"\u0141" in fitted.stdout and (tmp_path / "m").exists()
    options["env"]["PYTHONIOENCODING"] = "utf-16"
    assert "methods" in yaml.safe_load(mlmtl_process("spec", "restaurant", **options).stdout)


def test_an_output_never_replaces_standard_input_or_joins_a_folder(frame, mlmtl_process, mlmtl, tmp_path):
    with open(tmp_path / "t.csv") as table:
        result = mlmtl_process("fit", "-", *ROLES, "-o", "t.csv", stdin=table)
    assert result.returncode == 2 and "also the standard input" in result.stderr
    assert pd.read_csv(tmp_path / "t.csv").equals(frame)
    frame.to_parquet(tmp_path / "folder", partition_cols=["shop"])
    assert "lies in folder" in mlmtl("fit", "folder", *ROLES, "-o", "folder/m").stderr
    assert mlmtl("fit", "folder", *ROLES, *RIDGE, "--missing", "-999", "-o", "m").exit_code == 0


def test_targets_near_the_limit_are_compared_as_small_ones_are(frame, mlmtl):
    summaries = []
    for unit in 1, 1e97:
        frame.assign(x=range(60), y=(np.arange(60) + np.arange(60) % 7) * unit).to_csv("t.csv", index=False)
        options = "--methods", "rr,pooled", "--trials", 3, "--jobs", 1, "--out", unit
        assert mlmtl("compare", "t.csv", *ROLES, *options).exit_code == 0
        summaries.append(pd.read_csv(f"{unit}/summary.csv").query("metric == 'mse'")["sem"] / unit**2)
    np.testing.assert_allclose(*summaries, rtol=1e-6)
