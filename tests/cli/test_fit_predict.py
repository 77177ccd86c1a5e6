import csv
import io
import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

DATA = Path(__file__).parents[2] / "data"
COLUMNS = "--target", "units", "--tasks", "shop,product"
QUICK = "--penalty", "0.3", "--ranks", "2"


@pytest.fixture
def sales(mlmtl):
    for path in DATA.glob("*.csv"):
        shutil.copy(path, ".")
    return pd.read_csv("sales.csv")


@pytest.fixture
def ok(mlmtl):
    def run(*args, **options):
        result = mlmtl(*args, **options)
        assert result.exit_code == 0, result.stderr
        return result

    return run


@pytest.fixture
def fit(ok, sales):
    return lambda *args, table="sales.csv", columns=COLUMNS: ok(
        "fit", table, *columns, *args, "-o", "m.mlmtl"
    )


@pytest.fixture
def predict(ok):
    def run(table, *args, model="m.mlmtl"):
        if isinstance(table, pd.DataFrame):
            return pd.read_csv(
                io.StringIO(ok("predict", model, "-", *args, stdin=table.to_csv(index=False)).stdout)
            )
        return pd.read_csv(io.StringIO(ok("predict", model, table, *args).stdout))

    return run


def reported(name, output):
    return float(re.search(rf"^{name}: +(\S+)", output, re.MULTILINE)[1])


@pytest.mark.parametrize(
    "options",
    [
        QUICK,
        (*QUICK, "--loss", "huber"),
        ("--penalty", "1", "--ranks", "2", "--no-preprocess"),
        ("--method", "mlmtl-c", "--penalty", "1"),
        ("--method", "RR"),
        ("--method", "grr", "--time", "date"),
        ("--method", "task-mean"),
        ("--method", "effects", "--group", "date"),
    ],
    ids=" ".join,
)
def test_predict_reproduces_the_training_mse(fit, predict, options):
    output = fit(*options).stdout
    rows = predict("sales.csv")
    assert np.mean((rows.prediction - rows.units) ** 2) == pytest.approx(reported("training MSE", output))


def test_a_wide_table_has_columns_and_errors_for_each_target(fit, predict, sales):
    sales["revenue"] = 100 * sales.units * sales.price
    sales.loc[::7, "revenue"] = np.nan
    sales.to_csv("wide.csv", index=False)
    output = fit("--ranks", "2", table="wide.csv", columns=("--target", "units,revenue", *COLUMNS[2:])).stdout
    rows = predict("wide.csv", "--interval", "0.9")
    errors = pd.concat([rows[name] - rows[f"prediction_{name}"] for name in ("units", "revenue")])
    assert (errors**2).mean() == pytest.approx(reported("training MSE", output))
    assert 1 < reported("validation MSE", output) / (errors**2).mean() < 2
    assert "127 blank target" in output
    rows = rows.dropna(subset="revenue")
    for name in "units", "revenue":
        assert 0.85 < rows[name].between(rows[f"lower_{name}"], rows[f"upper_{name}"]).mean() < 0.98
        assert f"task_status_{name}" in rows


def test_pairs_without_history_are_predicted_from_their_levels(fit, predict, sales):
    held = (sales["shop"] == "Central") & (sales["product"] == "cake")
    sales[~held].to_csv("rest.csv", index=False)
    fit(*QUICK, table="rest.csv")
    rows = predict(sales[held])
    assert set(rows.task_status) == {"new_combination"}
    assert np.mean((rows.prediction - rows.units) ** 2) < 0.25 * sales.units.var()


def test_statuses_and_independence_of_rows_and_columns(fit, predict, sales):
    fit(*QUICK)
    rows = predict("next_week.csv")
    pairs = set(zip(sales["shop"], sales["product"], strict=True))
    expected = [
        "new_level" if shop == "Riverside" else "seen" if (shop, product) in pairs else "new_combination"
        for shop, product in zip(rows["shop"], rows["product"], strict=True)
    ]
    assert rows.task_status.tolist() == expected
    assert len(set(expected)) == 3
    assert rows.prediction[rows.task_status == "new_level"].between(40, 130).all()
    few = pd.read_csv("next_week.csv").iloc[::-9, ::-1].assign(extra="x")
    np.testing.assert_allclose(predict(few).prediction, rows.prediction[::-9], rtol=1e-12)


@pytest.mark.parametrize(("shift", "scale", "price_scale"), [(1000, 1, 1), (0, 1e6, 1), (0, 1, 1e6)])
def test_units_and_order_do_not_matter(fit, predict, sales, shift, scale, price_scale):
    fit("--ranks", "2")
    before = predict(sales).prediction
    changed = sales.assign(units=sales.units * scale + shift, price=sales.price * price_scale)
    changed.iloc[::-1, ::-1].to_csv("changed.csv", index=False)
    fit("--ranks", "2", table="changed.csv")
    np.testing.assert_allclose((predict(changed).prediction - shift) / scale, before, rtol=1e-6)


def test_two_labels_make_a_classifier(fit, predict, sales, mlmtl):
    sales["units"] = np.where(sales.units > sales.units.median(), "high", "Low, very")
    sales.to_csv("classes.csv", index=False)
    output = fit(*QUICK, table="classes.csv").stdout
    rows = predict("classes.csv")
    positive = re.search("the probability is of (.*)", output)[1]
    assert (rows.prediction == rows.units).mean() > 0.85
    assert ((rows.probability > 0.5) == (rows.prediction == positive)).all()
    likelihood = np.where(rows.units == positive, rows.probability, 1 - rows.probability)
    assert -np.log(likelihood).mean() == pytest.approx(reported("training log loss", output))
    for option in ("--interval", "0.9"), ("--clip", "0,1"):
        assert mlmtl("predict", "m.mlmtl", "classes.csv", *option).exit_code == 2


def test_cells_come_back_as_written_and_formulas_stay_text(fit, ok):
    fit(*QUICK)
    notes = ["007", "1.50", "NA", "", 'say "hi", twice', "two\nlines", "-3", "é", "=1+1", "@x", "-a", "+4"]
    rows = [["shop", "product", "date", "price", "promotion", "=note"]]
    rows += [["Central", "tea", "2025-03-31", "2.50", "no", note] for note in notes]
    with open("notes.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)

    def written(*options):
        return [
            row[:6] for row in csv.reader(io.StringIO(ok("predict", "m.mlmtl", "notes.csv", *options).stdout))
        ]

    assert written("--raw") == rows
    assert [row[5] for row in written()] == ["'=note", *notes[:8], "'=1+1", "'@x", "'-a", "+4"]


@pytest.mark.parametrize(("name", "separator"), [("out.csv", ","), ("out.tsv", "\t"), ("out.csv.gz", ",")])
def test_clipped_output_files(fit, ok, predict, name, separator):
    fit(*QUICK)
    plain = predict("next_week.csv", "--interval", "0.8")
    assert not ok(
        "predict", "m.mlmtl", "next_week.csv", "--interval", "0.8", "--clip", "60,90", "-o", name
    ).stdout
    clipped, numbers = pd.read_csv(name, sep=separator), ["prediction", "lower", "upper"]
    assert plain.prediction.min() < 60 < 90 < plain.prediction.max()
    pd.testing.assert_frame_equal(clipped[numbers], plain[numbers].clip(60, 90))


def test_typed_columns_of_any_kind_pass_through(fit, ok):
    fit(*QUICK)
    rows = pd.read_csv("next_week.csv", nrows=1, parse_dates=["date"], dtype={"shop": "category"})
    rows.assign(promotion=True, tags=[[1, 2]], note=None, blob=b"\xff", big=2**60 + 1).to_parquet("t.parquet")
    row = next(csv.DictReader(io.StringIO(ok("predict", "m.mlmtl", "t.parquet").stdout)))
    written = [row[name] for name in ("shop", "date", "promotion", "note", "big", "task_status")]
    assert written == ["Airport", "2025-03-31", "True", "", str(2**60 + 1), "seen"]
    assert re.findall(r"\d", row["tags"]) == ["1", "2"]
    ok("predict", "m.mlmtl", "t.parquet", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet").tags[0].tolist() == [1, 2]


def test_a_table_without_rows_gives_a_header(fit, ok):
    fit(*QUICK)
    header = "shop,product,date,price,promotion"
    assert ok("predict", "m.mlmtl", "-", stdin=header).stdout == f"{header},prediction,task_status,caution\n"


def test_a_table_without_features_gives_each_task_about_its_mean(fit, predict, sales):
    sales[["shop", "product", "units"]].to_csv("bare.csv", index=False)
    fit(*QUICK, table="bare.csv")
    means = sales.groupby(["shop", "product"]).units.transform("mean")
    assert np.std(predict("bare.csv").prediction - means) < means.std() / 4


def test_a_failed_prediction_leaves_the_old_output(fit, mlmtl):
    fit(*QUICK)
    Path("out.csv").write_text("old")
    Path("bad.csv").write_text(Path("next_week.csv").read_text() + "Central,tea,2025-03-31,twelve,no\n")
    before = sorted(os.listdir())
    result = mlmtl("predict", "m.mlmtl", "bad.csv", "-o", "out.csv")
    assert result.exit_code == 2
    assert "bad.csv:132" in result.stderr
    assert Path("out.csv").read_text() == "old"
    assert sorted(os.listdir()) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--ranks", "0"), "at least 1"),
        (("--ranks", "2,2"), "3 modes"),
        (("--ranks", "two"), "'two'"),
        (("--penalty", "nan"), "penalty"),
        (("--method", "rr", "--ranks", "2"), "mlmtl-nc"),
        (("--method", "auto", "--penalty", "1"), "auto has no parameter 'penalty'"),
        (("--method", "mlmtl-c", "--param", "max_itre=3"), "'max_iter'"),
        (("--penalty", "1", "--param", "penalty=2"), "twice"),
        (("--param", "tol"), "KEY=VALUE"),
        (("--method", "item2"), "transductive"),
        (("--view", "words"), "NAME=COLS"),
        (("--method", "rr", "--view", "v=price"), "views"),
        (("-o", "./sales.csv"), "also an input"),
        (("-o", "nowhere/m.mlmtl"), "no folder"),
    ],
)
def test_fit_refuses(mlmtl, sales, options, message):
    result = mlmtl("fit", "sales.csv", *COLUMNS, "-o", "m.mlmtl", *options)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not Path("m.mlmtl").exists()


def test_predict_refuses(fit, mlmtl, sales):
    fit(*QUICK)
    sales.assign(prediction=1).to_csv("taken.csv", index=False)
    sales.drop(columns="price").to_csv("short.csv", index=False)
    for args, message in [
        (["taken.csv"], "overwrite the column 'prediction'"),
        (["short.csv"], "'price'"),
        (["sales.csv", "-o", "m.mlmtl"], "also an input"),
        (["sales.csv", "-o", "out.xlsx"], "End the name in .csv"),
        (["sales.csv", "--interval", "90"], "such as 0.9"),
        (["sales.csv", "--clip", "5,1"], "LOW,HIGH"),
    ]:
        result = mlmtl("predict", "m.mlmtl", *args)
        assert (result.exit_code, result.stdout) == (2, "")
        assert message in result.stderr


def test_parameters_ranks_used_and_convergence_are_shown(fit, ok):
    result = fit("--penalty", "0.001", "--ranks", "6,2,2", "--features", "price", "--param", "max_iter=1")
    shown = ok("inspect", "m.mlmtl").stdout
    assert re.search(r"ranks used: +2, 2, 2", shown)
    assert "NOT converged" in shown
    assert "max_iter" in result.stderr


def test_a_parameter_set_to_tune_is_shown_as_chosen(fit):
    shown = fit("--method", "mlmtl-c", "--penalty", "1", "--param", "mode_weights=tune").stdout
    assert re.search(r"penalty: .*\(given\)", shown) and re.search(r"mode_weights: .*\(chosen\)", shown)


def test_variances_are_named_after_the_task_columns(fit, ok):
    fit("--method", "effects")
    assert re.search(r"variance shares: .*shop intercepts", ok("inspect", "m.mlmtl").stdout)


def test_methods_that_cannot_transfer_or_extend_say_which_can(fit, ok, mlmtl):
    fit("--method", "rr", "--penalty", "1")
    assert "mlmtl-nc" in ok("predict", "m.mlmtl", "next_week.csv").stderr
    assert "Warning" not in ok("predict", "m.mlmtl", "sales.csv").stderr
    result = mlmtl("extend", "m.mlmtl", "new_shop.csv", "-o", "n.mlmtl")
    assert result.exit_code == 2
    assert "mlmtl-nc" in result.stderr


@pytest.mark.parametrize("options", [QUICK, ("--method", "effects")], ids=" ".join)
def test_extend_learns_a_level_and_changes_nothing_else(fit, ok, mlmtl, predict, sales, options):
    fit(*options)
    new = pd.read_csv("new_shop.csv")
    pd.concat([new, sales.head(3).assign(units=1000)]).to_csv("more.csv", index=False)
    output = ok("extend", "m.mlmtl", "more.csv", "-o", "n.mlmtl").stdout
    assert "Riverside" in output
    assert "3 row(s) of known levels" in output

    week = pd.read_csv("next_week.csv")
    others = pd.concat([week[week["shop"] != "Riverside"], week.head(3).assign(shop="Elsewhere")])
    before, after = (predict(others, "--interval", "0.9", model=name) for name in ("m.mlmtl", "n.mlmtl"))
    pd.testing.assert_frame_equal(before, after, check_exact=True)
    before, after = (predict(new, model=name) for name in ("m.mlmtl", "n.mlmtl"))
    assert set(after.task_status) == {"seen"}
    assert np.mean((after.prediction - new.units) ** 2) < 0.5 * np.mean((before.prediction - new.units) ** 2)
    assert "no row" in mlmtl("extend", "n.mlmtl", "more.csv", "-o", "o.mlmtl").stderr


def test_weights_in_the_columns_own_units_give_the_predictions(fit, ok, predict):
    fit(*QUICK, "--features", "price")
    facts = json.loads(ok("inspect", "m.mlmtl", "--json", "--weights", "w.csv", "--plot", "p.png").stdout)
    assert (facts["method"], facts["penalty"], facts["ranks"]) == ("mlmtl-nc", 0.3, [2, 2, 2])
    rows = predict("next_week.csv").merge(pd.read_csv("w.csv"), on=["shop", "product", "task_status"])
    assert len(rows) == 120
    np.testing.assert_allclose(rows.intercept + rows.price_x * rows.price_y, rows.prediction)
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_views_default_to_the_sampled_machine(fit, predict, sales):
    views = "--view", "item=product", "--view", "offer=price,promotion"
    output = fit(*views, columns=("--target", "units", "--tasks", "shop", "--ignore", "date")).stdout
    rows = predict("sales.csv")
    assert "mfm-bayes" in output
    assert 1 < reported("validation MSE", output) / reported("training MSE", output) < 3
    bounded = predict("sales.csv", "--interval", "0.9")
    assert 0.85 < bounded.units.between(bounded.lower, bounded.upper).mean() < 1
    assert np.mean((rows.prediction - rows.units) ** 2) == pytest.approx(reported("training MSE", output))
    assert reported("training MSE", output) < 0.2 * sales.units.var()


def test_predict_in_a_new_process_agrees_and_imports_nothing_heavy(fit, ok, mlmtl_process):
    fit(*QUICK)
    args = "predict", "m.mlmtl", "next_week.csv", "--interval", "0.9"
    result = mlmtl_process(*args, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.stdout == ok(*args).stdout
    imported = set(re.findall(r"\| +(\w+)", result.stderr))
    assert "pandas" in imported
    assert not imported & {"sklearn", "scipy", "numba", "matplotlib", "pydantic", "rich"}


def test_several_files_are_one_table(fit, ok, predict, sales, mlmtl):
    fit("--method", "rr")
    expected = predict("next_week.csv", "--interval", "0.9")
    sales[:300].to_csv("a.csv", index=False)
    sales[300:].iloc[:, ::-1].to_parquet("b.parquet")
    ok("fit", "a.csv", "b.parquet", *COLUMNS, "--method", "rr", "--jobs", 2, "-o", "m.mlmtl")
    rows = predict("next_week.csv", "--interval", "0.9")
    np.testing.assert_allclose(rows.prediction, expected.prediction, rtol=1e-6)
    widths = rows.upper - rows.lower, expected.upper - expected.lower
    np.testing.assert_allclose(*widths, rtol=0.05, atol=1)  # the bounds are whole numbers
    sales.drop(columns="price").to_csv("c.csv", index=False)
    for other, message in (
        ("c.csv", "c.csv: there is no column 'price', which a.csv has"),
        ("./a.csv", "twice"),
    ):
        assert message in mlmtl("fit", "a.csv", other, *COLUMNS, "-o", "n.mlmtl").stderr


def test_fit_gives_errors_beside_a_baseline_and_what_matters(fit, ok, sales):
    sales.assign(noise=np.random.default_rng(0).normal(size=len(sales))).to_csv("noisy.csv", index=False)
    output = fit(*QUICK, table="noisy.csv").stdout
    facts = json.loads(ok("inspect", "m.mlmtl", "--json").stdout)
    seen, rises = facts["accuracy"]["units"]["seen"], {e["name"]: e["rise"] for e in facts["importance"]}
    assert seen["rmse"] == pytest.approx(reported("validation MSE", output) ** 0.5, rel=0.02)
    tasks = sales.groupby(["shop", "product"]).units
    left_out = (sales.units - tasks.transform("mean")) * tasks.transform(
        lambda y: len(y) / max(len(y) - 1, 1)
    )
    assert seen["baseline"] == pytest.approx(np.sqrt(np.mean(left_out**2)), rel=0.1)
    assert re.search(rf"seen tasks +{seen['rmse']:.2f} +{seen['baseline']:.2f}", output)
    assert min(rises["shop"], rises["price"], rises["shop × product"]) > 0.2 > 0.03 > rises["noise"]
    assert "convergence" not in output


def test_weights_list_only_nested_levels_that_exist_in_numeric_order(fit, ok):
    rng, pupil = np.random.default_rng(0), np.repeat(np.arange(1, 25), 3)
    frame = pd.DataFrame({"school": (pupil + 1) // 2, "pupil": pupil, "year": np.tile([9, 10, 11], 24)})
    frame.assign(y=rng.normal(size=72) + frame.school)[1:].to_csv("t.csv", index=False)
    fit(*QUICK, table="t.csv", columns=("--target", "y", "--tasks", "school,pupil,year"))
    ok("inspect", "m.mlmtl", "--weights", "w.csv")
    pd.testing.assert_frame_equal(pd.read_csv("w.csv")[list(frame)], frame)
