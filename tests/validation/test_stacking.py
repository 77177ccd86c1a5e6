import cvxpy as cp
import numpy as np
import pytest

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.likelihoods import Squared, get_likelihood
from mlmtl_cli.validation.stacking import lead, minimise_on_simplex, stack, trust

FIRST = np.array([1.0, 0.0, 0.0])


def targets(y):
    return Dataset(np.empty((len(y), 0)), y, np.zeros((len(y), 1)), (1,))


@pytest.mark.parametrize("seed", range(3))
def test_the_simplex_minimum_agrees_with_a_convex_solver(seed):
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(30, 5)) + 2 * rng.normal(size=(30, 1)) * rng.random(5)
    weights = cp.Variable(5, nonneg=True)
    cp.Problem(cp.Minimize(cp.sum_squares(errors @ weights)), [cp.sum(weights) == 1]).solve(cp.CLARABEL)

    np.testing.assert_allclose(minimise_on_simplex(errors.T @ errors), weights.value, atol=1e-4)


@pytest.mark.parametrize("loss", ["squared", "huber", "logistic"])
def test_much_evidence_gives_the_true_shares(loss):
    rng = np.random.default_rng(0)
    scores = 2 * rng.normal(size=(5000, 3))
    y = scores @ [0.0, 0.7, 0.3] + rng.logistic(size=5000)

    shares = stack(
        targets(np.sign(y) if loss == "logistic" else y), scores, np.arange(5000), get_likelihood(loss), FIRST
    )

    np.testing.assert_allclose(shares, [0.0, 0.7, 0.3], atol=0.04)


def test_the_same_rows_count_for_less_in_fewer_units():
    rng = np.random.default_rng(1)
    scores = rng.normal(size=(60, 3))
    rows = targets(scores[:, 1] + rng.normal(size=60))

    many, few, two = (stack(rows, scores, np.arange(60) % units, Squared(), FIRST)[1] for units in (60, 4, 2))

    assert many > few > two == 0


def test_one_huge_error_does_not_hide_a_consistent_lead():
    rng = np.random.default_rng(2)
    rival = 2 * rng.normal(size=200)
    rival[0] = 1000

    assert lead(targets(np.zeros(200)), rng.normal(size=200), rival, np.arange(200), Squared()) > 2


@pytest.mark.parametrize(("agreeing", "trusted"), [(3, False), (16, True)])
def test_trust_needs_many_units_however_large_a_few_are(agreeing, trusted):
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(16, 30)) * np.where(np.arange(16) < 3, 20, 1)[:, None]
    y = np.where(np.arange(16)[:, None] < agreeing, scores, 0) + rng.normal(size=(16, 30))

    found = trust(targets(y.ravel()), scores.ravel(), np.zeros(480), np.arange(480) // 30, Squared(), 3.0)
    assert found > 0.95 if trusted else found < 0.3
