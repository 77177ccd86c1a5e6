import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.sources.base import Split
from mlmtl_cli.experiment.datasets.sources.synthetic import SyntheticSource
from mlmtl_cli.experiment.records import once_for_records
from mlmtl_cli.experiment.trial import Rules, Trial, trial_seeds
from mlmtl_cli.methods import get_method

FORMAT_1 = Path(__file__).parent / "format_1"


def scores(rows):
    return {(row["size"], row["trial"], row["label"]): row["mse"] for row in rows}


@pytest.mark.parametrize("refit", [False, True])
def test_a_score_is_the_test_error_of_the_penalty_that_validates_best(run, small, refit):
    split = SyntheticSource(**small["data"]).draw(4, np.random.default_rng(trial_seeds(0, 0)[0]))

    def error(parts, penalty, scored):
        x, y, tasks = (np.concatenate([getattr(part, key) for part in parts]) for key in ("x", "y", "tasks"))
        errors = []
        for row, target, task in zip(scored.x, scored.y, scored.tasks, strict=True):
            own = (tasks == task).all(axis=1)
            errors.append(
                target - row @ np.linalg.solve(x[own].T @ x[own] + penalty * np.eye(4), x[own].T @ y[own])
            )
        return np.mean(np.square(errors))

    grid = [1e-6, 0.1, 100]
    best = min(grid, key=lambda penalty: error([split.train], penalty, split.valid))
    row = run(methods=["rr"], penalty=grid, refit=refit)[1][0]
    assert float(row["penalty"]) == best
    assert float(row["mse"]) == pytest.approx(
        error([split.train, split.valid][: 1 + refit], best, split.test)
    )


def test_scores_depend_on_the_seed_but_not_on_jobs_order_or_company(run):
    methods = ["rr", "mtl-c", "mtl-nc", "mlmtl-c", "mlmtl-nc"]
    first = scores(run("a", methods=methods, trials=4)[1])
    assert len(set(first.values())) == 40
    assert scores(run("b", jobs=2, methods=methods[::-1], sizes=[8, 4], trials=4)[1]) == first
    assert scores(run("c", methods=["mlmtl-nc"], sizes=[8])[1]).items() <= first.items()
    assert not scores(run("d", seed=1)[1]).items() & first.items()


def test_only_what_is_new_or_changed_is_computed(run, small, pretend_code):
    outcome, rows = run()
    assert outcome.computed == 8
    again, same_rows = run()
    assert (again.computed, again.reused, same_rows) == (0, 8, rows)
    assert run(methods=["mlmtl-nc", {"name": "rr", "label": "ridge"}], title="New")[0].computed == 0
    assert run(trials=3)[0].computed == 4
    assert run(methods=["rr", "mlmtl-nc", "mtl-c"])[0].computed == 4
    assert run(ranks=1)[0].computed == 4
    assert run(data=small["data"] | {"noise": 0.2})[0].computed == 8
    assert run(refit=True)[0].computed == 8
    pretend_code("edited")
    assert run()[0].computed == 8


def test_a_table_is_known_by_its_content(run, tmp_path):
    lines = ["a,b,x,y", *(f"a{i % 2},b{i % 3},{i * 7 % 11}.5,{i * 5 % 13}.5" for i in range(60))]

    def computed(name):
        (tmp_path / name).write_text("\n".join(lines))
        data = {"kind": "table", "path": tmp_path / name, "target": "y", "tasks": ["a", "b"]}
        return run(data=data, sizes=[1], methods=["rr"])[0].computed

    assert [computed("t.csv"), computed("moved.csv")] == [2, 0]
    lines[9] += "1"
    assert computed("t.csv") == 2


def test_a_line_cut_short_costs_only_its_own_result(run, tmp_path):
    rows, log = run()[1], tmp_path / "out" / "store.jsonl"
    log.write_bytes(log.read_bytes()[:-20])
    outcome, resumed = run()
    assert (outcome.computed, scores(resumed)) == (1, scores(rows))
    assert len([json.loads(line) for line in log.read_text().splitlines()]) == 1 + 8


def test_variants_and_the_breakdown_add_columns(run):
    variants = {"full": {}, "=gaps": {"empty": 0.3}}
    rows = run(variants=variants, breakdown=True, metrics=["mse", "mae"], sizes=[8], trials=1)[1]
    full, gaps = rows[0], rows[2]
    assert (full["variant"], gaps["variant"]) == ("full", "'=gaps")
    assert (full["mse:seen"], full["mse:new_combination"]) == (full["mse"], "")
    assert float(gaps["mse:seen"]) < float(gaps["mse"]) < float(gaps["mse:new_combination"])


def test_a_sweep_gives_the_scores_of_separate_runs(run, small):
    outcome, rows = run(sweep={"data.noise": [0.1, 1]})
    loud = run("alone", data=small["data"] | {"noise": 1})[1]
    assert (outcome.computed, scores(row for row in rows if row["data.noise"] == "1")) == (16, scores(loud))
    assert run(sweep={"data.noise": [1, 2]})[0].computed == 8


def test_a_swept_parameter_leaves_alone_a_method_that_states_its_own(mlmtl, small, tmp_path):
    methods = ["rr", {"name": "rr", "label": "tuned", "penalty": "tune"}, "mean"]
    spec = small | {"methods": methods, "sizes": [8], "sweep": {"penalty": [0.01, 1, 100]}}
    (tmp_path / "s.yaml").write_text(json.dumps(spec))
    result = mlmtl("run", "s.yaml", "--jobs", 1)
    assert "Computed 10 results" in result.stderr and "penalty = 100" in result.stdout
    means = pd.read_csv(tmp_path / "results/s/summary.csv").pivot(
        index="penalty", columns="label", values="mean"
    )
    assert means.nunique().to_dict() == {"rr": 3, "tuned": 1, "mean": 1} and means["rr"].idxmax() == 100
    trials = pd.read_csv(tmp_path / "results/s/trials.csv").query("label == 'rr'")
    assert trials["penalty"].equals(trials["param_penalty"])


def test_only_a_transductive_method_sees_test_rows_and_no_scored_row_has_a_group(small):
    drawn = SyntheticSource(**small["data"]).draw(4, np.random.default_rng(0))
    parts = (replace(part, groups=np.arange(len(part))) for part in (drawn.train, drawn.valid, drawn.test))
    trial = Trial(Split(*parts), Rules(0, "squared", ("mse",), "rows", False, False), 0)
    inductive, transductive = get_method("boosting"), get_method("item2")
    assert len(trial.context(inductive).unlabelled) == len(drawn.valid)
    assert len(trial.context(transductive).unlabelled) == len(drawn.valid) + len(drawn.test)
    (holdout,) = trial.plan(inductive, trial.context(inductive)).holdouts
    assert holdout.train.groups is not None and holdout.valid.groups is trial.blind_test.groups is None


def test_a_locked_foreign_or_newer_folder_is_refused_and_left_alone(run, tmp_path):
    run()
    with FileLock(tmp_path / "out" / ".mlmtl.lock"), pytest.raises(InputError, match="another run"):
        run()
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "trials.csv").write_text("precious")
    with pytest.raises(InputError, match="no mlmtl run wrote"):
        run("mine")
    assert [path.read_text() for path in (tmp_path / "mine").iterdir()] == ["precious"]
    (tmp_path / "out" / "store.jsonl").write_text('{"store": "mlmtl results", "format": 2}\n')
    with pytest.raises(InputError, match="newer"):
        run()


def test_outputs_are_derived_again_only_after_a_change(run, tmp_path):
    calls = []

    def derive(folder):
        calls.append((folder / "table.md").write_text("table"))
        return f"call {len(calls)}"

    def show(**changes):
        run(**changes)
        return once_for_records(tmp_path / "out", derive)

    assert [show(), show(), show(trials=1)] == ["call 1", "call 1", "call 2"]
    (tmp_path / "out" / "table.md").unlink()
    assert show(trials=1) == "call 3"


def test_a_format_1_folder_still_reports_and_resumes(mlmtl, tmp_path, pretend_code, read_trials):
    folder = shutil.copytree(FORMAT_1, tmp_path / "results" / "old")
    assert mlmtl("report", "results").exit_code == 0
    assert "A format-1 run" in (tmp_path / "results" / "README.md").read_text()

    pretend_code("format 1")  # as when the folder was written
    (tmp_path / "old.yaml").write_text(json.dumps(json.loads((folder / "manifest.json").read_text())["spec"]))
    result = mlmtl("run", "old.yaml", "--jobs", 1, "--set", "trials=3")
    assert "Computed 4 results and reused 8" in result.stderr
    assert scores(read_trials(FORMAT_1)).items() < scores(read_trials(folder)).items()
