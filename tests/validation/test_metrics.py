import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn import metrics

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.validation.metrics import Outcomes, Scorer

ORACLES = {
    "mse": ("squared", metrics.mean_squared_error),
    "rmse": ("squared", metrics.root_mean_squared_error),
    "mae": ("squared", metrics.mean_absolute_error),
    "acc": ("logistic", lambda y, f: metrics.accuracy_score(y > 0, f > 0)),
    "f1": ("logistic", lambda y, f: metrics.f1_score(y > 0, f > 0)),
    "auc": ("logistic", metrics.roc_auc_score),
    "log_loss": ("logistic", lambda y, f: metrics.log_loss(y, expit(f))),
}


def rows(y, task):
    return Dataset(np.empty((len(y), 0)), np.array(y), np.array(task)[:, None], (3,))


@pytest.mark.parametrize("metric", ORACLES)
def test_metrics_agree_with_scikit_learn_over_rows_and_over_tasks(metric):
    rng = np.random.default_rng(0)
    y, task = rng.choice([-1.0, 1.0], 200), rng.choice(3, 200, p=[0.1, 0.3, 0.6])
    f = np.round(y / 2 + rng.normal(size=200))  # with ties
    loss, oracle = ORACLES[metric]
    by_task = np.mean([oracle(y[task == t], f[task == t]) for t in range(3)])
    assert Scorer(loss).score(metric, rows(y, task), f) == pytest.approx(oracle(y, f))
    assert Scorer(loss, "tasks").score(metric, rows(y, task), f) == pytest.approx(by_task)


def test_scores_are_restored_then_clipped():
    scorer = Scorer(restore=lambda values, tasks: 10 * values, clip=(0, 12))
    assert scorer.score("mae", rows([1.0, 0.5], [0, 1]), np.array([2.0, -1.0])) == (2 + 5) / 2


def test_tuning_prefers_the_higher_auc_and_skips_a_task_of_one_class():
    data, criterion = rows([1, -1, 1, 1], [0, 0, 1, 1]), Scorer("logistic", "tasks").criterion("auc")
    assert (criterion(data, data.y), criterion(data, -data.y)) == (0, 1)
    assert np.isnan(criterion(data, np.array([1, -1, np.nan, 1])))


@pytest.mark.parametrize("metric", ORACLES)
def test_weighted_metrics_agree_with_scikit_learn(metric):
    rng = np.random.default_rng(0)
    y, weights = rng.choice([-1.0, 1.0], 50), rng.integers(1, 4, 50)
    f = np.round(y / 2 + rng.normal(size=50))
    loss, oracle = ORACLES[metric]
    outcomes = Outcomes(y, f, np.zeros(50, int), loss == "logistic", weights * 0.3)
    assert outcomes.score(metric) == pytest.approx(oracle(y.repeat(weights), f.repeat(weights)))


def test_metrics_of_three_classes_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    own, chances = rng.integers(3, size=90), rng.dirichlet([1, 1, 1], 90)
    outcomes = Outcomes(2 * np.eye(3)[own] - 1, logit(chances), np.zeros(90, int), are_log_odds=True)
    assert outcomes.score("log_loss") == pytest.approx(metrics.log_loss(own, chances))
    assert outcomes.score("acc") == pytest.approx(metrics.accuracy_score(own, chances.argmax(axis=1)))
    assert outcomes.score("auc") == pytest.approx(metrics.roc_auc_score(own, chances, multi_class="ovr"))
    assert outcomes.score("f1") == pytest.approx(
        metrics.f1_score(own, chances.argmax(axis=1), average="macro")
    )
