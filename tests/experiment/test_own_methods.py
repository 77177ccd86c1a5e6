import sys

import numpy as np
import pytest

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.methods.base import Context
from mlmtl_cli.methods.foreign import find_method, read_plugins

RIDGES = """
import numpy as np

class Ridges:
    def __init__(self, alpha=1.0):
        self.alpha = alpha

    def fit(self, X, y, tasks, shape):
        if self.alpha < 0:
            raise ValueError("negative")
        self.w = np.zeros((*shape, X.shape[1]))
        for task in np.ndindex(shape):
            own = (tasks == task).all(axis=1)
            self.w[task] = np.linalg.solve(X[own].T @ X[own] + self.alpha * np.eye(4), X[own].T @ y[own])
        X[:], y[:] = 0, 0  # must not harm the methods that follow

    def predict(self, X, tasks):
        return np.sum(X * self.w[tuple(tasks.T)], axis=1) + (np.nan if self.alpha == 7 else 0)
"""


@pytest.fixture
def plugin(tmp_path):
    (tmp_path / "mine.py").write_text(RIDGES)
    return tmp_path / "mine.py"


def test_own_ridges_share_the_splits_and_tuning_of_rr(run, plugin):
    grid = {"alpha": [0.1, 10]}
    estimator = {"name": "sklearn.linear_model.Ridge", "fit_intercept": False, "task_input": "separate"}
    rows = run(plugins=[plugin], methods=[{"name": "Ridges"} | grid, estimator | grid, "rr"])[1]
    mse = np.array([float(row["mse"]) for row in rows]).reshape(4, 3)
    np.testing.assert_allclose(mse[:, :2], mse[:, [2, 2]])
    assert rows[0]["alpha"] == rows[2]["penalty"]


def test_an_edited_plugin_recomputes_only_its_own_results(run, plugin):
    options = {"plugins": [plugin], "methods": ["rr", "mine.Ridges"]}
    before = run(**options)[1]
    assert run(**options)[0].computed == 0
    plugin.write_text(RIDGES.replace("alpha=1.0", "alpha=2.0"))
    outcome, after = run(**options)
    assert (outcome.computed, after[0]) == (4, before[0])
    assert after[1]["mse"] != before[1]["mse"]


def test_an_edited_helper_module_recomputes_its_plugins_results(run, plugin, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    plugin.write_text(
        RIDGES.replace(
            "        self.alpha = alpha", "        import first_helper\n        self.alpha = alpha"
        )
    )
    plugin.with_name("first_helper.py").write_text("from second_helper import SCALE")
    plugin.with_name("second_helper.py").write_text("SCALE = 1")
    options = {"plugins": [plugin], "methods": ["rr", "Ridges"]}
    assert (run(**options)[0].failures, run(**options)[0].computed) == ([], 0)
    plugin.with_name("second_helper.py").write_text("SCALE = 2")
    assert run(**options)[0].computed == 4


VIEWS = """
import numpy as np

class OnOneView:
    def fit(self, X, y, tasks, shape, views):
        self.w = np.linalg.lstsq(views["a"], y)[0]

    def predict(self, X, tasks, views):
        return views["a"] @ self.w
"""


def test_a_class_takes_views_by_name_and_an_estimator_takes_them_as_columns(tmp_path, plugin):
    view = np.random.default_rng(0).normal(size=(20, 2))
    data = Dataset(np.empty((20, 0)), view @ [1, 2], np.zeros((20, 1)), (1,), views={"a": view})
    (tmp_path / "views.py").write_text(VIEWS)
    plugins = read_plugins([tmp_path / "views.py", plugin])
    for name in "OnOneView", "sklearn.linear_model.LinearRegression":
        np.testing.assert_allclose(
            find_method(name, plugins).fit(data, {}, Context()).predictor.predict(data), data.y
        )
    with pytest.raises(InputError, match="an argument `views`"):
        find_method("Ridges", plugins).check(data, Context())


def test_a_failing_grid_value_is_passed_over_and_a_failure_is_never_reused(run, plugin):
    methods = [
        {"name": "Ridges", "alpha": [7, -1, 3]},
        {"name": "Ridges", "label": "raises", "alpha": -1},
        {"name": "Ridges", "label": "nan", "alpha": 7},
    ]
    outcome, (tuned, raises, nan, *_) = run(plugins=[plugin], methods=methods)
    assert (tuned["alpha"], tuned["error"], len(outcome.failures)) == ("3", "", 8)
    assert (raises["mse"], raises["error"]) == ("", "mine.py:10: ValueError: negative")
    assert (nan["mse"], nan["error"]) == ("", "its predictions are not all finite")
    assert run(plugins=[plugin], methods=methods)[0].computed == 8


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("Ridges", "--plugin"),
        ("mine.Ridges", "--plugin"),
        ("pathlib.Path", "no method"),
        ("sklearn.pipeline.Pipeline", "not a regressor"),
        ("sklearn.datasets.load_iris", "not a regressor"),
        ("sklearn.linear_model.Ridg", "'Ridge'"),
        ("sklearn.linear_model.LogisticRegression", "is a classifier"),
        ({"name": "sklearn.linear_model.Ridge", "alhpa": 1}, "'alpha'"),
        ({"name": "sklearn.linear_model.Ridge", "alpha": [1, -1]}, "Got -1"),
    ],
)
def test_a_spec_alone_names_only_sound_scikit_learn_estimators(run, plugin, monkeypatch, entry, expected):
    monkeypatch.syspath_prepend(plugin.parent)
    with pytest.raises(InputError, match=expected):
        run(methods=[entry])


def test_a_broken_plugin_is_named_with_its_line(run, plugin):
    plugin.write_text("\nimport no_such_package\n")
    with pytest.raises(InputError, match=r"mine.py:2: ModuleNotFoundError"):
        run(plugins=[plugin])


def test_a_classifier_sees_indicators_and_gives_log_odds():
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(0)
    x, tasks = rng.normal(size=(80, 2)), rng.integers(2, size=(80, 2))
    data = Dataset(x, np.sign(x[:, 0] + tasks[:, 1] + rng.normal(size=80)), tasks, (2, 3))
    wide = np.hstack([x, np.eye(2)[tasks[:, 0]], np.eye(3)[tasks[:, 1]]])
    method = find_method("sklearn.linear_model.LogisticRegression")
    fit = method.fit(data, {}, Context(get_likelihood("logistic")))
    expected = LogisticRegression().fit(wide, data.y).decision_function(wide)
    np.testing.assert_allclose(fit.predictor.predict(data), expected, atol=1e-8)
    assert fit.converged
    assert not method.fit(data, {"max_iter": 1}, Context(get_likelihood("logistic"))).converged
