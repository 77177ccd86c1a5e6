import io
import pickle
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_sample_weight_equivalence_on_dense_data,
    parametrize_with_checks,
)

from mlmtl_cli import InputError, MultilinearClassifier, MultilinearRegressor, load
from mlmtl_cli.core.threads import using_cores
from mlmtl_cli.model import fitting
from mlmtl_cli.validation import splits

DATA = Path(__file__).parents[2] / "data"
TASKS = ["shop", "product"]
QUICK = {"tasks": TASKS, "penalty": 0.3, "ranks": 2}
EXEMPT = {
    "check_sample_weight_equivalence_on_dense_data": "scaling is learned from unweighted rows",
}


@pytest.fixture(scope="module")
def sales():
    frame = pd.read_csv(DATA / "sales.csv")
    return frame[[*TASKS, "price", "promotion"]], frame.units


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [MultilinearRegressor(penalty=0.01), MultilinearClassifier(penalty=0.1)],
    expected_failed_checks=lambda _: EXEMPT,
)
def test_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [MultilinearRegressor(), MultilinearClassifier()], expected_failed_checks=lambda _: EXEMPT
)
def test_scikit_learn_checks_by_default(estimator, check):
    if getattr(check, "keywords", {}).get("readonly_memmap"):
        pytest.skip("slow, and the same check with a penalty shows that such arrays are read")
    check(estimator)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [MultilinearRegressor, MultilinearClassifier])
def test_the_exempt_check_passes_without_scaling(kind):
    check_sample_weight_equivalence_on_dense_data("", kind(method="rr", penalty=0.1, preprocess=False))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_without_preprocessing_the_optimum_is_that_of_cvxpy(loss):
    rng, n, penalty = np.random.default_rng(0), 90, 4.0
    x, a, b = rng.normal(size=(n, 3)), rng.integers(3, size=n), rng.integers(2, size=n)
    y, row_weights = x[:, 0] * (a - 0.5) + x[:, 1] * b + rng.normal(size=n) / 2, rng.uniform(0.5, 3, size=n)
    w = cp.Variable((6, 3))
    scores = cp.sum(cp.multiply(x, w[2 * a + b]), axis=1)
    unfoldings = w, cp.reshape(w, (3, 6), "C"), cp.vstack([cp.vec(w[level::2], "C") for level in (0, 1)])
    losses = cp.square(y - scores) if loss == "squared" else cp.logistic(-cp.multiply(np.sign(y), scores))
    objective = row_weights @ losses + penalty * sum(map(cp.normNuc, unfoldings)) / 3
    optimum = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)

    kind, target = (MultilinearRegressor, y) if loss == "squared" else (MultilinearClassifier, y > 0)
    model = kind([3, 4], "mlmtl-c", penalty, preprocess=False).fit(np.c_[x, a, b], target, row_weights)

    w.value = model.weights_[["x0", "x1", "x2"]].to_numpy()
    assert objective.value == pytest.approx(optimum, rel=1e-4)
    predict = model.predict if loss == "squared" else model.decision_function
    np.testing.assert_allclose(predict(np.c_[x, a, b]), scores.value, atol=1e-10)


def test_weights_count_as_repeated_rows(sales):
    X, y = sales
    counts = np.random.default_rng(0).integers(4, size=len(y))
    model = MultilinearRegressor(TASKS, "rr", 1.0, preprocess=False)
    repeated = clone(model).fit(X.loc[X.index.repeat(counts)], y.repeat(counts))
    np.testing.assert_allclose(model.fit(X, y, counts).predict(X), repeated.predict(X), atol=1e-8)


@pytest.mark.filterwarnings("ignore:.*kept no component")
def test_pipeline_grid_search_and_pickle(sales):
    X, y = sales
    scale = make_column_transformer((StandardScaler(), ["price"]), remainder="passthrough")
    pipeline = make_pipeline(scale, MultilinearRegressor(tasks=[1, 2], ranks=2))
    grid = {"multilinearregressor__penalty": [1e4, 0.3]}
    search = GridSearchCV(pipeline, grid, cv=KFold(3, shuffle=True, random_state=0), error_score="raise").fit(
        X, y
    )
    assert search.best_params_ == {"multilinearregressor__penalty": 0.3}
    assert search.best_score_ > 0.9
    direct = MultilinearRegressor(**QUICK).fit(X, y).predict(X)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(search)).predict(X), direct, rtol=1e-3)


def test_columns_match_by_name_or_position_and_inputs_stay_untouched(sales):
    X, y = sales
    X = X.set_index(X.index[::-1])
    original = X.copy()
    model = MultilinearRegressor(**QUICK).fit(X, y)
    expected = model.predict(X)
    for same in X.iloc[:, ::-1], X.to_numpy(), X.to_numpy().tolist(), X.assign(extra=1):
        np.testing.assert_array_equal(model.predict(same), expected)
    assert model.score(X, y) > 0.9
    pd.testing.assert_frame_equal(X, original)
    with pytest.raises(InputError, match="price"):
        model.predict(X.drop(columns="price"))


def test_a_target_left_in_the_frame_is_not_a_feature(sales):
    X, y = sales
    model = MultilinearRegressor(**QUICK)
    np.testing.assert_array_equal(clone(model).fit(X.join(y), y).predict(X), model.fit(X, y).predict(X))


def test_narrow_types_give_the_fit_of_wide_ones():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"a": rng.integers(20, size=900), "b": rng.integers(20, size=900), "u": rng.integers(150, 250, 900)}
    )
    y, narrow = X.u * X.a / 100 + X.b, X.astype({"a": "int8", "b": "int8", "u": "uint8"})
    model = MultilinearRegressor(["a", "b"], "rr", 1.0, preprocess=False)
    np.testing.assert_array_equal(clone(model).fit(narrow, y).predict(narrow), model.fit(X, y).predict(X))


def test_nothing_is_cross_validated_when_nothing_is_open(sales, monkeypatch):
    monkeypatch.setattr(splits, "held_out_rows", None)
    model = MultilinearRegressor(**QUICK).fit(*sales)
    with pytest.raises(InputError, match="intervals=True"):
        model.predict_interval(sales[0])


def test_several_targets_and_their_intervals_on_new_rows(sales):
    X, y = sales
    Y = pd.DataFrame({"units": y, "grams": 250.0 * y + 40 * X.price})
    test = X.index % 3 == 0
    model = MultilinearRegressor(**QUICK, intervals=True).fit(X[~test], Y[~test])
    lower, upper = model.predict_interval(X[test], 0.8)
    assert ((lower < Y[test]) & (Y[test] < upper)).mean().between(0.72, 0.9).all()
    assert model.score(X[test], Y[test]) > 0.9
    assert model.task_status(X[test]).shape == lower.shape


@pytest.mark.parametrize(
    "labels", [(10, 9), ("yes", "no"), (True, False), ("b", "B"), ("neg", "pos"), (-1.0, 1.0)]
)
def test_labels_keep_their_type_through_a_file(sales, tmp_path, labels):
    X, y = sales
    y = np.where(y > y.median(), *labels)
    MultilinearClassifier(**QUICK).fit(X, y).save(tmp_path / "m")
    model = load(tmp_path / "m")
    assert model.classes_.tolist() == sorted(labels)
    assert model.score(X, y) > 0.85
    assert model.predict_proba(X)[y == model.classes_[1], 1].mean() > 0.7
    assert model.get_params() == MultilinearClassifier(**QUICK).get_params()


def test_python_and_the_command_line_read_each_others_models(sales, mlmtl):
    X, y = sales
    ours = MultilinearRegressor(**QUICK).fit(X, y)
    ours.save("python.mlmtl")
    written = pd.read_csv(io.StringIO(mlmtl("predict", "python.mlmtl", DATA / "sales.csv").stdout))
    np.testing.assert_allclose(written.prediction, ours.predict(X))
    options = "--target units --tasks shop,product --ignore date --penalty 0.3 --ranks 2 -o cli.mlmtl"
    mlmtl("fit", DATA / "sales.csv", *options.split())
    theirs = load("cli.mlmtl")
    np.testing.assert_allclose(theirs.predict(X), ours.predict(X))
    np.testing.assert_allclose(clone(theirs).fit(X, y).predict(X), ours.predict(X))


def test_extend_returns_a_new_estimator(sales):
    new = pd.read_csv(DATA / "new_shop.csv")
    model = MultilinearRegressor(**QUICK).fit(*sales)
    extended = model.extend(new, new.units.to_numpy())
    assert set(model.task_status(new)) == {"new_level"}
    assert extended.score(new, new.units) > model.score(new, new.units) + 0.1
    np.testing.assert_array_equal(extended.predict(sales[0]), model.predict(sales[0]))


def test_a_method_that_does_not_transfer_warns(sales):
    model = MultilinearRegressor(TASKS, "rr", 1.0).fit(*sales)
    with pytest.warns(UserWarning, match="mlmtl-nc"):
        model.predict(pd.read_csv(DATA / "next_week.csv"))


def test_a_constant_target_among_several_is_predicted_as_it_is(sales):
    X, y = sales
    targets = pd.DataFrame({"units": y, "rate": 0.002})
    predictions = MultilinearRegressor(**QUICK).fit(X, targets).predict(X)
    np.testing.assert_allclose(predictions[:, 1], 0.002)
    assert np.corrcoef(predictions[:, 0], y)[0, 1] > 0.9


def test_a_model_without_components_says_so(sales):
    with pytest.warns(UserWarning, match="one constant"):
        MultilinearRegressor(tasks=TASKS, penalty=1e6, ranks=2).fit(*sales)


def test_a_large_frame_is_predicted_in_pieces_to_the_same_result(sales, monkeypatch):
    X, y = sales
    model = MultilinearRegressor(**QUICK, intervals=True).fit(X, y)
    whole = model.predict(X), *model.predict_interval(X)
    monkeypatch.setattr("mlmtl_cli.estimators.base.chunk_rows", lambda *_: 100)
    np.testing.assert_allclose((model.predict(X), *model.predict_interval(X)), whole)
    with pytest.raises(InputError, match="row 251"):
        model.predict(X.assign(price=X.price.astype(object).mask(X.index == 250, "cheap")))


@pytest.mark.parametrize("method", ["effects", "auto"])
def test_n_jobs_limits_the_cores_and_changes_no_result(sales, monkeypatch, method):
    asked = []
    monkeypatch.setattr(fitting, "THREADED_CELLS", 0)
    monkeypatch.setattr(fitting, "using_cores", lambda jobs: asked.append(jobs) or using_cores(jobs))
    one, two = (MultilinearRegressor(TASKS, method, n_jobs=jobs).fit(*sales) for jobs in (1, 2))
    assert asked == [1, 2]
    pd.testing.assert_frame_equal(one.effects_, two.effects_, check_exact=True)
    np.testing.assert_array_equal(one.predict_interval(sales[0]), two.predict_interval(sales[0]))
    assert two.effects_.std_error.notna().all()
