"""Attributes of levels, and the best untried combinations."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import InputError, MultilinearRegressor, load

TASKS = ["line", "site"]


@pytest.fixture(scope="module")
def trial():
    """Markers decide a line's yield. Lines from L100 on were never sown, and others only at some sites."""
    rng = np.random.default_rng(0)
    markers = rng.normal(size=(130, 20))
    lines = pd.DataFrame(markers).add_prefix("m").assign(line=[f"L{at}" for at in range(130)])
    line, site = np.divmod(np.arange(130 * 5), 5)
    X = pd.DataFrame({"line": lines.line.to_numpy()[line], "site": [f"S{at}" for at in site]})
    truth = markers[line] @ rng.normal(size=20) / np.sqrt(20) + site / 5
    sown = (line < 100) & ((line + site) % 5 < 3)
    return lines, X[sown], (truth + rng.normal(size=len(X)) / 4)[sown], X[line >= 100], truth[line >= 100]


@pytest.fixture(scope="module")
def model(trial):
    lines, X, y, *_ = trial
    return MultilinearRegressor(tasks=TASKS, attributes=lines).fit(X, y)


def error(predictions, truth):
    return np.sqrt(np.mean((predictions - truth) ** 2)) / truth.std()


def test_new_levels_are_predicted_from_their_attributes(trial, model):
    assert error(model.predict(trial[3]), trial[4]) < 0.5


def test_a_joined_table_predicts_as_the_file_does(trial, model):
    lines, X, y, new, _ = trial
    joined = MultilinearRegressor(tasks=TASKS).fit(X.merge(lines), y)
    np.testing.assert_allclose(joined.predict(new.merge(lines)), model.predict(new), atol=0.05)


def test_a_matrix_of_similarities_serves_too(trial):
    lines, X, y, new, truth = trial
    markers = lines.set_index("line")
    kinship = (markers @ markers.T).rename_axis(columns=None).reset_index()
    assert error(MultilinearRegressor(tasks=TASKS, attributes=kinship).fit(X, y).predict(new), truth) < 0.5
    kinship.iloc[0, 5] += 5
    with pytest.raises(InputError, match="symmetric"):
        MultilinearRegressor(tasks=TASKS, attributes=kinship).fit(X, y)


def test_further_levels_need_no_new_fit(trial, model, mlmtl):
    lines, X, y, new, _ = trial
    X.assign(y=y).to_csv("rows.csv", index=False)
    for name, frame in {"sown": lines[:100], "later": lines[100:], "new": new}.items():
        frame.to_csv(f"{name}.csv", index=False)
    mlmtl(
        "fit",
        "rows.csv",
        "--target",
        "y",
        "--tasks",
        "line,site",
        "--attributes",
        "sown.csv",
        "-o",
        "m.mlmtl",
    )
    found = pd.read_csv(
        io.StringIO(mlmtl("predict", "m.mlmtl", "new.csv", "--attributes", "later.csv").stdout)
    )
    np.testing.assert_allclose(found.prediction, model.predict(new), atol=0.05)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda lines: pd.concat([lines, lines[:1]]), "listed at"),
        (lambda lines: lines.drop(columns="line"), "task column"),
    ],
)
def test_bad_attributes_name_their_cause(trial, spoil, cause):
    with pytest.raises(InputError, match=cause):
        MultilinearRegressor(tasks=TASKS, attributes=spoil(trial[0])).fit(*trial[1:3])


@pytest.mark.parametrize("factor", [6, np.nan], ids=["unlike all others", "without attributes"])
def test_a_level_that_attributes_do_not_place_gets_wider_bounds(trial, model, factor):
    odd = (trial[0][:1].drop(columns="line") * factor).assign(line="odd")
    model = model if np.isnan(factor) else model.with_attributes(odd)
    rows = pd.DataFrame({"line": ["L101", "odd"], "site": "S1"})
    low, high = model.predict_interval(rows)
    assert high[1] - low[1] > 1.3 * (high[0] - low[0])
    assert [bool(each) for each in model.caution(rows)] == [False, True]


def test_best_is_what_sorting_every_untried_prediction_gives(trial, model, mlmtl):
    lines, X, *_ = trial
    grid = (
        lines[["line"]].merge(X[["site"]].drop_duplicates(), how="cross").merge(X, how="left", indicator=True)
    )
    untried = grid[grid._merge == "left_only"][TASKS]
    wanted = untried.assign(p=model.predict(untried)).sort_values("p").groupby("site").tail(2)
    model.save("m.mlmtl")
    written = pd.read_csv(io.StringIO(mlmtl("best", "m.mlmtl", "--top", 2, "--per", "site").stdout))
    for found in model.best(2, per="site"), written:
        assert len(found) == len(found.merge(wanted, on=TASKS)) == 10


def test_exploring_chooses_distinct_promising_combinations(trial, model):
    found = model.best(10, explore=True)
    assert len(found.drop_duplicates(TASKS)) == 10 and found.merge(trial[1]).empty
    assert found.prediction.min() > np.median(trial[2])


def test_a_what_if_takes_a_level_that_only_the_attributes_list(trial, model):
    new = trial[3][:5]
    found = model.what_if(new, {"line": "L105"}).iloc[0]
    assert found.change == pytest.approx(np.mean(model.predict(new.assign(line="L105")) - model.predict(new)))


def test_compare_gives_auto_the_attributes(trial, mlmtl):
    lines, X, y, *_ = trial
    X.assign(y=y).to_csv("rows.csv", index=False)
    lines.to_csv("lines.csv", index=False)
    options = "--target y --tasks line,site --split level --trials 1 --methods auto --jobs 1 --out out"
    assert not mlmtl("compare", "rows.csv", "--attributes", "lines.csv", *options.split()).exit_code
    found = pd.read_csv(next(Path("out").glob("predictions.*")))
    assert error(found.auto, found.actual) < 0.7


def test_best_asks_a_forecast_for_a_table_of_rows():
    X = pd.DataFrame({"shop": list("abcd"), "region": list("nnss")}).merge(
        pd.DataFrame({"week": range(12)}), how="cross"
    )
    y = np.random.default_rng(0).normal(size=len(X))
    with pytest.raises(InputError, match="Give a table of rows"):
        MultilinearRegressor(tasks=["shop"], time="week").fit(X, y).best(2)


def test_a_new_series_starts_where_those_like_it_stand(tmp_path):
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"item": [f"I{at}" for at in range(50)], "size": rng.uniform(-2, 2, 50)})
    X = items[:40].merge(pd.DataFrame({"week": range(30)}), how="cross")
    y = (50 + 10 * X.pop("size") + rng.normal(size=len(X))).to_numpy()
    MultilinearRegressor(tasks=["item"], time="week", attributes=items).fit(X, y).save(tmp_path / "m")
    found = load(tmp_path / "m").predict(items[40:][["item"]].assign(week=30))
    assert error(found, 50 + 10 * items["size"][40:]) < 0.2


def test_the_interaction_places_a_new_level_by_its_attributes():
    """Sites come in two kinds that rank the lines in opposite ways, so only the interaction is left."""
    rng = np.random.default_rng(0)
    markers, kinds = rng.uniform(-2, 2, size=(80, 3)), rng.permutation(60) % 2 * 2 - 1
    lines = pd.DataFrame(markers).add_prefix("m").assign(line=[f"L{at}" for at in range(80)])
    line, site = np.divmod(np.arange(80 * 60), 60)
    X = pd.DataFrame({"line": lines.line.to_numpy()[line], "site": [f"S{at}" for at in site]})
    truth, sown = markers[line, 0] * kinds[site], (line < 65) & (rng.random(len(X)) < 0.15)
    y = truth + rng.normal(size=len(X)) / 2
    model = MultilinearRegressor(tasks=TASKS, attributes=lines).fit(X[sown], y[sown])

    assert error(model.predict(X[line >= 65]), truth[line >= 65]) < 0.45
    assert model.model_.predictor.describe()["blend"]["new_level"]["interaction"] > 0.3


@pytest.mark.parametrize("seed", range(2))
def test_tasks_that_share_nothing_are_given_about_the_mean(seed):
    rng = np.random.default_rng(seed)
    task, z = np.arange(2000) // 20, rng.normal(size=(2000, 6))
    X = pd.DataFrame(z).add_prefix("x").assign(line=task // 10, site=task % 10)
    y, sown = (z * rng.standard_t(4, size=(100, 6))[task]).sum(axis=1), (rng.permutation(100) < 20)[task]
    model = MultilinearRegressor(tasks=TASKS).fit(X[sown], y[sown] + rng.normal(size=400) / 4)

    assert error(model.predict(X[~sown]), y[~sown]) < 1.03
