import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

ROOT = Path(__file__).parents[2]
FIT = "fit", "old.csv", "--tasks", "shop,product", "--penalty", 0.3, "--ranks", 2, "-o", "m"


@pytest.fixture
def later(mlmtl):
    sales = pd.read_csv(ROOT / "data" / "sales.csv")
    held = (sales.index % 4 == 0) | (sales["shop"] == "Central")
    sales[~held].to_csv("old.csv", index=False)
    return sales[held].reset_index(drop=True)


def run(mlmtl, frame, *args):
    result = mlmtl(*args[:1], "m", "-", *args[1:], stdin=frame.to_csv(index=False))
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout) if "--json" in args else result.stdout


def test_the_figures_are_those_of_the_predictions(mlmtl, later):
    mlmtl(*FIT, "--target", "units")
    later.loc[0, "units"] = np.nan
    facts = run(mlmtl, later, "evaluate", "--json", "--plot", "p.png")
    rows = pd.read_csv(io.StringIO(run(mlmtl, later[1:], "predict", "--interval", 0.9)))
    for own, part in [(facts, rows), *((facts["by_status"][k], v) for k, v in rows.groupby("task_status"))]:
        misses, inside = part.prediction - part.units, part.units.between(part.lower, part.upper)
        expected = [len(part), (misses**2).mean() ** 0.5, misses.abs().mean(), inside.mean()]
        assert [own[name] for name in ("rows", "rmse", "mae", "coverage")] == pytest.approx(expected)
    assert run(mlmtl, later[later["shop"] != "Central"], "evaluate", "--json")["holds"] is True
    assert facts["worst_levels"][0]["level"] == "Central"
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")

    said = " ".join(run(mlmtl, later.assign(units=later.units + 25), "evaluate").split())
    assert "no longer holds" in said and "too low" in said
    assert "'units'" in mlmtl("evaluate", "m", "-", stdin=later.drop(columns="units").to_csv()).stderr


def test_classes(mlmtl, later):
    mlmtl(*FIT, "--target", "promotion")
    later = later[later["shop"] != "Central"]
    facts = run(mlmtl, later, "evaluate", "--json", "--plot", "p.svg")
    rows = pd.read_csv(io.StringIO(run(mlmtl, later, "predict")))
    assert facts["log_loss"] == pytest.approx(log_loss(rows.promotion, rows.probability))
    assert facts["accuracy"] == (rows.prediction == rows.promotion).mean()


@pytest.mark.parametrize("name", ["auto", "wide"])
def test_models_of_format_1(mlmtl, name):
    result = mlmtl(
        "evaluate", ROOT / "tests/fixtures/models" / f"{name}.mlmtl", ROOT / "data/sales.csv", "--json"
    )
    assert json.loads(result.stdout)["by_status"]["seen"]["coverage"] > 0.75
