import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mlmtl_cli.experiment.report.comparison import comparison_text
from mlmtl_cli.experiment.report.results import read_results
from mlmtl_cli.experiment.report.statistics import summarise

BASELINE = [2.0, 2.2, 1.8, 2.1]


@pytest.mark.parametrize(
    ("ours", "baseline", "opening"),
    [
        (
            [1.0, 1.2, 0.84, 1.1],
            BASELINE,
            "auto won with MSE 1.035, 48.9% better than the best baseline, mean",
        ),
        ([1.0, 3.0, 1.0, 2.9], BASELINE, "Nothing clearly beat the baseline: auto came first"),
        ([3.0, 3.0, 3.0, 3.0], BASELINE, "Nothing beat the baseline mean"),
        ([0.1, 0.1, 0.1, None], BASELINE, "mean scored MSE 2.025"),
        ([1.0], [2.0], "auto came first with MSE 1.000"),
        ([None], [None], "Every method failed"),
    ],
)
def test_the_last_sentence_says_what_won(make_run, ours, baseline, opening):
    folder = make_run({"auto": {1: ours}, "mean": {1: baseline}}, families={"mean": "baseline"})
    results = read_results(folder)
    assert comparison_text(results, summarise(results)).splitlines()[-1].startswith(opening)


def test_the_ranking_and_the_conclusion_give_one_p_value(make_run):
    scores = {
        "auto": [1.0, 1.5, 1.1, 1.6],
        "rr": [1.2, 1.6, 1.5, 1.7],
        "mean": BASELINE,
        "last": [3, 4, 3, 5],
    }
    baselines = {"mean": "baseline", "last": "baseline"}
    results = read_results(make_run({label: {1: each} for label, each in scores.items()}, families=baselines))
    lines = comparison_text(results, summarise(results)).splitlines()
    shown = next(line for line in lines if "mean (baseline)" in line).split()[-1]
    assert f"(p = {shown}," in lines[-1]


def test_few_backtests_of_many_series_are_tested_over_the_series(make_run):
    folder = make_run({"auto": {1: [1.0, 1.0]}, "last": {1: [1.5, 3.0]}}, families={"last": "baseline"})
    trials, manifest = pd.read_csv(folder / "trials.csv"), json.loads((folder / "manifest.json").read_text())
    parts = trials[["mse"]].to_numpy() + np.random.default_rng(0).normal(0, 0.7, (4, 6))
    trials.assign(**{f"mse:series={at}": parts[:, at] for at in range(6)}).to_csv(folder / "trials.csv")
    (folder / "manifest.json").write_text(json.dumps(manifest | {"independent_trials": 2}))
    results = read_results(folder)
    text = comparison_text(results, summarise(results))
    p = stats.ttest_rel(parts[:2].mean(axis=0), parts[2:].mean(axis=0)).pvalue
    assert "over the series" in text and text.endswith(f"(p = {p:.2g}).") and "series=" not in text
