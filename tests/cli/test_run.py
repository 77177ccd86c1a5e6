import csv
import json

from mlmtl_cli.methods import NAMES

SMALL = "--set", "sizes=[20]", "--jobs", 1


def rows_of(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_a_copied_spec_runs_and_orders_the_methods_as_the_paper_does(mlmtl, tmp_path):
    assert "synthetic_ranks" in mlmtl("spec").stdout
    assert mlmtl("spec", "synthetic", "-o", "mine.yaml").exit_code == 0
    assert (tmp_path / "mine.yaml").read_text(encoding="utf-8") == mlmtl("spec", "synthetic").stdout
    assert mlmtl("spec", "timing", "-o", "mine.yaml").exit_code == 2

    result = mlmtl("run", "mine.yaml", "--quick", *SMALL)

    out = tmp_path / "results" / "synthetic-quick"
    assert (result.exit_code, "mlmtl-nc" in result.stdout) == (0, True)
    for name in "trials.csv", "tests.csv", "curve.png", "curve.pdf", "table.md", "table.tex":
        assert (out / name).stat().st_size
    mse = {row["method"]: float(row["mean"]) for row in rows_of(out / "summary.csv")}
    assert mse["rr"] > mse["mtl-c"] > mse["mlmtl-c"] > mse["mlmtl-nc"] < 0.0112
    manifest = json.loads((out / "manifest.json").read_text(encoding="utf-8"))
    assert (manifest["quick"], manifest["spec"]["sizes"]) == (True, [20])
    assert mlmtl("run", "mine.yaml", "--quick", *SMALL).stdout == result.stdout


def test_timing_takes_its_dims_as_typed(mlmtl, tmp_path):
    result = mlmtl(
        "timing", "--dims", 4, 20, "--set", "trials=1", "--set", "methods=[{name: rr, penalty: 30}]"
    )
    rows = rows_of(tmp_path / "results" / "timing" / "timing.csv")
    assert [(row["dim"], row["paper_seconds"]) for row in rows] == [("4", ""), ("20", "0.0163")]
    assert all(float(row["seconds"]) > 0 and float(row["objective"]) > 0 for row in rows)
    assert "other hardware" in result.stdout.lower()
    assert mlmtl("timing", "--dims", 4, "x").exit_code == 2


def test_a_failed_trial_exits_1_after_writing_the_rest(mlmtl, tmp_path):
    (tmp_path / "bad.py").write_text("class Bad:\n  def fit(self, X, y): print('hi', 1)\n  predict = None")
    options = "--set", "methods=[rr, Bad]", "--plugin", "bad.py", "--out", "o"
    result = mlmtl("run", "synthetic", "--quick", *SMALL, *options)
    assert (result.exit_code, "2 failed" in result.stderr, "hi 1" in result.stdout) == (1, True, False)
    assert [bool(row["error"]) for row in rows_of(tmp_path / "o" / "trials.csv")] == [False, True] * 2


def test_wrong_input_and_missing_data_leave_no_folder(mlmtl, tmp_path):
    for args, expected in [
        (["synthetc"], "'synthetic'"),
        (["synthetic.yaml"], "no file"),
        (["synthetic", "--set", "trails=1"], "'trials'"),
        (["shoulder_pain", "--data-dir", "empty"], "shoulder_pain"),
    ]:
        result = mlmtl("run", *args)
        assert (result.exit_code, result.stdout, expected in result.stderr) == (2, "", True)
    skipped = mlmtl("run", "shoulder_pain", "--data-dir", "empty", "--skip-missing")
    assert (skipped.exit_code, skipped.stdout.startswith("Skipped shoulder_pain")) == (0, True)
    assert not (tmp_path / "results").exists()


def test_methods_lists_every_name_and_explains_one(mlmtl):
    assert set(NAMES) <= {line.split()[0] for line in mlmtl("methods").stdout.splitlines() if line}
    assert "ranks" in mlmtl("methods", "MLMTL-NC").stdout
