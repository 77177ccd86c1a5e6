import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parent.parent


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL
    )


def test_the_tutorial_and_the_python_page_run_and_do_what_they_say(mlmtl):
    Path("data").mkdir()
    for path in (ROOT / "data").glob("*.csv"):
        shutil.copy(path, "data")
    for line in "".join(blocks("tutorial.md", "sh")).splitlines():
        result = mlmtl(*shlex.split(line)[1:])
        assert result.exit_code == 0, (line, result.stderr)
    names = {}
    for block in blocks("tutorial.md", "python") + blocks("python.md", "python"):
        exec(block, names)

    forecast, extended = pd.read_csv("forecast.csv"), pd.read_csv("extended.csv")
    assert set(forecast.task_status) == {"seen", "new_combination", "new_level"}
    assert ((forecast.lower < forecast.prediction) & (forecast.prediction < forecast.upper)).all()
    assert "new_level" not in set(extended.task_status)
    old = extended["shop"] != "Riverside"
    np.testing.assert_allclose(extended.prediction[old], names["forecast"][old], rtol=1e-6)
    assert "What each feature does to units" in Path("sales.html").read_text(encoding="utf-8")
    assert (pd.read_csv("weights.csv").price < 0).all()


def test_the_example_tables_are_those_of_their_generator():
    for name, table in runpy.run_path(ROOT / "data" / "make_example.py")["generate"]().items():
        pd.testing.assert_frame_equal(pd.read_csv(ROOT / "data" / name), table.reset_index(drop=True))


def test_the_forecasting_page_runs_and_does_what_it_says(mlmtl):
    shutil.copytree(
        ROOT / "data", "data", ignore=lambda _, names: [name for name in names if ".csv" not in name]
    )
    for line in "".join(blocks("forecasting.md", "sh")).splitlines():
        result = mlmtl(*shlex.split(line)[1:])
        assert result.exit_code == 0, (line, result.stderr)
    exec("".join(blocks("forecasting.md", "python")), names := {})

    next_year = pd.read_csv("next_year.csv")
    assert (len(next_year), set(next_year.month.str[:4])) == (5 * 4 * 12, {"2025"})
    np.testing.assert_allclose(names["ahead"].prediction, next_year.prediction, rtol=1e-6)
    juice = next_year.query("shop == 'Riverside' and product == 'juice'").prediction.to_numpy()
    assert juice[6] > 1.5 * juice[0]
    price = pd.read_csv("effects.csv").query("term == 'overall' and feature == 'price'").estimate.item()
    assert round(100 * np.expm1(price)) in (-34, -35, -36)
    assert Path("forecast.png").stat().st_size


def test_the_explaining_page_runs_and_does_what_it_says(mlmtl):
    shutil.copytree(ROOT / "data", "data")
    for line in "".join(blocks("explaining.md", "sh")).splitlines():
        result = mlmtl(*shlex.split(line)[1:])
        assert result.exit_code == 0, (line, result.stderr)

    assert "The model " in result.stdout
    cut = pd.read_csv("cut.csv")
    assert list(cut["product"]) == sorted(set(pd.read_csv("data/next_week.csv")["product"]))
    assert ((cut.lower > 0) & (cut.lower < cut.change) & (cut.change < cut.upper)).all()
    page = (ROOT / "docs" / "explaining.md").read_text(encoding="utf-8")
    assert all(f"`{name}`" in page for name in [*cut.columns[1:], *pd.read_csv("effects.csv")])
