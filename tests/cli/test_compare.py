import numpy as np
import pandas as pd
import pytest

from mlmtl_cli.core.likelihoods import Squared
from mlmtl_cli.experiment.comparison import plan_comparison
from mlmtl_cli.experiment.report import outputs
from mlmtl_cli.methods import get_method

COLUMNS = "--target", "units", "--tasks", "shop,item", "--jobs", 1, "--trials", 3, "--folds", 3


@pytest.fixture
def sales(tmp_path):
    """Each task's slope is the product of a shop's factor and an item's."""
    rng = np.random.default_rng(0)
    shop, item, price = rng.integers(6, size=600), rng.integers(5, size=600), rng.normal(size=600)
    slope = np.array([2, -2, 1, -1, 1.5, -1.5])[shop] * np.array([1, -1, 2, -2, 1.5])[item]
    units = 100 + slope * price + rng.normal(0, 0.3, 600)
    frame = pd.DataFrame({"shop": shop, "item": item, "price": price, "units": units})
    frame.to_csv(tmp_path / "sales.csv", index=False)
    return frame


@pytest.fixture
def _no_figure(monkeypatch):
    monkeypatch.setattr(outputs, "draw_figure", lambda *arguments: None)


def test_sharing_wins_on_tasks_without_rows(mlmtl, sales, tmp_path):
    result = mlmtl("compare", "sales.csv", *COLUMNS, "--split", "task", "--methods", "mean,MLMTL-NC")

    assert result.exit_code == 0, result.stderr
    assert "shop: task, 6 levels" in result.stderr
    assert "Split by task" in result.stdout and "new_combination" in result.stdout
    assert "mlmtl-nc" in result.stdout.splitlines()[1]
    folder = tmp_path / "results/compare/sales"
    mse = pd.read_csv(folder / "trials.csv").groupby("method")["mse"].mean()
    assert mse["mean"] == pytest.approx(sales.units.var(), rel=0.2)  # in the user's units
    assert mse["mlmtl-nc"] < mse["mean"] / 2
    assert (folder / "curve.png").exists()


@pytest.mark.usefixtures("_no_figure")
def test_two_labels_from_standard_input(mlmtl, sales):
    table = sales.assign(units=np.where(sales.units > 100, "high", "low")).to_csv(index=False)
    result = mlmtl("compare", "-", *COLUMNS, "--methods", "mean,rr", stdin=table)
    assert result.exit_code == 0, result.stderr
    assert "AUC" in result.stdout
    assert result.stdout.splitlines()[-1].startswith("rr won with log loss")


@pytest.mark.usefixtures("_no_figure")
def test_a_spec_can_name_a_table(mlmtl, sales, tmp_path):
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs/mine.yaml").write_text(
        "name: mine\ntrials: 2\nsizes: [0.2, 1]\nmethods: [rr]\n"
        "data: {kind: table, path: ../sales.csv, target: units, tasks: [shop, item]}\n"
    )
    result = mlmtl("run", "specs/mine.yaml", "--jobs", 1)
    assert result.exit_code == 0, result.stderr
    assert "20%" in result.stdout and "100%" in result.stdout
    few, whole = pd.read_csv(tmp_path / "results/mine/summary.csv")["mean"]
    assert whole < 0.15 < few


def plan(path, loss=None, plugins=(), **data):
    data = {"path": path, "target": "units", "tasks": ["shop", "item"], **data}
    comparison = plan_comparison(data, methods=(), trials=5, seed=0, loss=loss, plugins=plugins)
    return [entry.name for entry in comparison.spec.methods], comparison.warnings


def test_default_methods_suit_the_split_the_views_and_the_plugin(sales, tmp_path):
    path, plugin = tmp_path / "sales.csv", tmp_path / "mine.py"
    plugin.write_text("from sklearn.linear_model import Ridge\nclass Mine(Ridge): pass\n")
    names, _ = plan(path, plugins=[plugin])
    assert {"boosting", "mlmtl-nc", "auto", "Mine"} <= set(names) and not {"last", "Ridge"} & set(names)
    assert "last" in plan(path, time="price")[0]
    names, _ = plan(path, views={"cost": ["price"]})
    assert "mfm-bayes" in names and "mlmtl-nc" not in names


def test_a_default_method_that_refuses_is_left_out_with_the_reason(sales, tmp_path, monkeypatch):
    monkeypatch.setattr(get_method("rr"), "likelihoods", (Squared,))
    names, warnings = plan(tmp_path / "sales.csv", loss="huber")
    assert "rr" not in names and "mlmtl-nc" in names
    assert any(warning.startswith("Left out rr: rr has no huber loss") for warning in warnings)


@pytest.mark.parametrize(
    ("options", "message"),
    [(("--split", "time"), "--time"), (("--methods", "mlmtl-n"), "mlmtl-nc"), (("--group", "shp"), "'shop'")],
)
def test_wrong_usage_exits_2(mlmtl, sales, options, message):
    result = mlmtl("compare", "sales.csv", *COLUMNS, *options)
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.usefixtures("_no_figure")
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("effects", ["--ignore", "visit,days"]),
        ("auto", ["--group", "visit", "--ignore", "days"]),
        ("mlmtl-nc", ["--group", "visit", "--weight", "days", "--ranks", "2"]),
        ("pooled", ["--ignore", "visit", "--exposure", "days", "--loss", "poisson"]),
    ],
)
def test_a_score_is_that_of_fit_then_predict_on_the_same_rows(mlmtl, sales, tmp_path, method, options):
    """A visit's rows share a large effect, which a method that read the test rows' groups would recover."""
    rng = np.random.default_rng(1)
    visit = rng.integers(100, size=600)
    frame = sales.assign(
        visit=visit, days=rng.integers(1, 4, 600), units=sales.units + rng.normal(0, 5, 100)[visit]
    )
    frame.to_csv(tmp_path / "sales.csv", index=False)
    common = *COLUMNS[:4], *options, "--method", method, "--jobs", 1
    result = mlmtl("compare", "sales.csv", *common, "--split", "rows", "--trials", 1, "--out", "out")
    assert result.exit_code == 0, result.stderr

    saved = pd.read_csv(tmp_path / "out/predictions.csv")
    test = frame.iloc[saved["line"] - 2]
    frame.drop(test.index).to_csv(tmp_path / "train.csv", index=False)
    test.drop(columns=["units", "visit"]).to_csv(tmp_path / "test.csv", index=False)
    assert mlmtl("fit", "train.csv", *common, "-o", "m.mlmtl").exit_code == 0
    assert mlmtl("predict", "m.mlmtl", "test.csv", "-o", "p.csv").exit_code == 0
    predicted = pd.read_csv(tmp_path / "p.csv")["prediction"].to_numpy()

    np.testing.assert_allclose(saved[["actual", method]], np.column_stack([test.units, predicted]), rtol=1e-5)
    mse = np.average((test.units - predicted) ** 2, weights=test.days if "--weight" in options else None)
    assert pd.read_csv(tmp_path / "out/trials.csv")["mse"][0] == pytest.approx(mse, rel=1e-4)
    assert mse > 15


@pytest.mark.usefixtures("_no_figure")
def test_more_trials_and_reordered_rows_reuse_what_is_stored(mlmtl, sales, tmp_path):
    def compare(trials):
        result = mlmtl("compare", "sales.csv", *COLUMNS, "--methods", "mean,rr", "--trials", trials)
        saved = pd.read_csv(tmp_path / "results/compare/sales/predictions.csv")
        return result.stderr, saved.query("trial < 3").drop(columns="line").sort_values("actual").to_numpy()

    first = compare(3)[1]
    sales.iloc[::-1].to_csv(tmp_path / "sales.csv", index=False)
    message, again = compare(7)
    assert "Computed 8 results and reused 6" in message
    np.testing.assert_array_equal(first, again)


@pytest.mark.usefixtures("_no_figure")
def test_three_classes_from_two_files_with_an_estimator(mlmtl, sales, tmp_path):
    frame = sales.assign(
        units=pd.cut(sales.price, [-9, -0.5, 0.5, 9], labels=["low", "mid", "=high"]).astype(str)
    )
    frame.loc[0, "units"] = "rare"  # some training rows lack it
    frame[:200].to_csv(tmp_path / "a.csv", index=False)
    frame[200:].to_parquet(tmp_path / "b.parquet")
    methods = "mean,rr,sklearn.tree.DecisionTreeClassifier"
    result = mlmtl("compare", "a.csv", "b.parquet", *COLUMNS, "--methods", methods)
    assert result.exit_code == 0, result.stderr
    saved = pd.read_csv(tmp_path / "results/compare/a/predictions.csv")
    np.testing.assert_allclose(saved.filter(like="rr:probability").sum(axis=1), np.ones(600))
    assert set(saved["actual"]) == {"low", "mid", "'=high", "rare"}
    accuracy = pd.read_csv(tmp_path / "results/compare/a/trials.csv").groupby("label")["acc"].mean()
    assert accuracy["rr"] == pytest.approx((saved["rr"] == saved["actual"]).mean())
    assert accuracy["mean"] < 0.5 < accuracy["rr"]


@pytest.mark.usefixtures("_no_figure")
def test_the_transductive_method_is_compared(mlmtl, sales, tmp_path):
    frame = sales.assign(word=np.where(sales.price > 0, "up", "down"), units=sales.price > 0)
    frame.drop(columns="price").to_csv(tmp_path / "sales.csv", index=False)
    options = "--view", "w=word", "--methods", "item2"
    result = mlmtl("compare", "sales.csv", *COLUMNS, *options)
    assert result.exit_code == 0, result.stderr
    assert pd.read_csv(tmp_path / "results/compare/sales/trials.csv")["auc"].min() > 0.75


SPARE = """
import numpy as np

class ByShop:
    def fit(self, X, y, tasks, shape):
        rows = np.bincount(tasks[:, 0], None, shape[0])
        self.means = np.bincount(tasks[:, 0], y, shape[0]) / np.maximum(rows, 1)

    def predict(self, X, tasks):
        return self.means[tasks[:, 0]]
"""


@pytest.mark.usefixtures("_no_figure")
def test_a_plugin_meets_a_new_level_as_one_without_rows(mlmtl, sales, tmp_path):
    sales.assign(units=sales.units + 10 * sales.shop).to_csv(tmp_path / "sales.csv", index=False)
    (tmp_path / "mine.py").write_text(SPARE)
    mlmtl(
        "compare",
        "sales.csv",
        *COLUMNS,
        "--split",
        "level",
        "--plugin",
        "mine.py",
        "--methods",
        "mean,ByShop",
    )
    saved = pd.read_csv(tmp_path / "results/compare/sales/predictions.csv")
    np.testing.assert_allclose(saved["ByShop"], saved["mean"])


@pytest.mark.usefixtures("_no_figure")
def test_backtests_rank_by_a_scaled_error_and_give_it_by_horizon(mlmtl, tmp_path):
    rng = np.random.default_rng(0)
    month, shop = np.tile(np.arange(72), 4), np.repeat(np.arange(4), 72)
    units = (20 + 5 * np.sin(month * np.pi / 6) + rng.normal(0, 0.3, 288)) * np.array([1, 2, 3, 1000])[shop]
    dates = (np.datetime64("2015-01") + month).astype(str)
    pd.DataFrame({"shop": shop, "month": dates, "units": units}).to_csv(tmp_path / "t.csv", index=False)
    options = "--target", "units", "--tasks", "shop", "--time", "month", "--horizon", 3, "--jobs", 1
    result = mlmtl("compare", "t.csv", *options, "--methods", "last,seasonal-naive")

    assert result.exit_code == 0, result.stderr
    assert (
        "seasonal-naive" in result.stdout.splitlines()[1] and "scaled error for each horizon" in result.stdout
    )
    series = units.reshape(4, 72)
    errors = series[:, 69:] - series[:, 57:60]
    expected = np.sqrt(np.mean(errors**2, axis=1) / np.mean(np.diff(series[:, :69]) ** 2, axis=1)).mean()
    trials = pd.read_csv(tmp_path / "results/compare/t/trials.csv").set_index(["label", "trial"])
    assert trials.loc[("seasonal-naive", 0), "rmsse"] == pytest.approx(expected)
    assert trials.loc["last", "rmsse:horizon=1"].mean() < trials.loc["last", "rmsse:horizon=3"].mean()
