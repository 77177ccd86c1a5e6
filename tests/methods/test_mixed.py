"""effects and bayes, against dense Gaussian-process formulas and on data drawn from their own priors."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize

from mlmtl_cli.core.dataset import UNSEEN, Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Context
from mlmtl_cli.solvers.additive import long_tables
from tests.problems import all_tasks, low_rank, mse

PREPARED = Context(intercept=True)


def fit(name, data, context=PREPARED, **params):
    return get_method(name).fit(data, params, context)


def additive(rng, shape, d, spread=0.4):
    """Shared weights, and a deviation for each level and each task."""
    parts = [np.where(np.arange(len(shape)) == mode, shape, 1) for mode in range(-1, len(shape))]
    return sum(spread * rng.normal(size=(*part, d)) for part in [*parts, shape])


def rows(rng, truth, n, noise=0.5, group_spread=0.0):
    """The last feature is constant. With a `group_spread`, there are groups of about three rows."""
    tasks = rng.integers(truth.shape[:-1], size=(n, truth.ndim - 1))
    x = np.column_stack([rng.normal(size=(n, truth.shape[-1] - 1)), np.ones(n)])
    y = (x * truth[tuple(tasks.T)]).sum(axis=1) + noise * rng.normal(size=n)
    groups = rng.integers(n // 3, size=n)
    y += group_spread * rng.normal(size=n)[groups]
    return Dataset(x, y, tasks, truth.shape[:-1], groups=groups if group_spread else None)


def kernel(model, first, second, wanted=lambda index: True):
    """The prior covariance of two sets of rows, in units of the noise, under the model's variances."""
    basis, total = model.basis, 0.0
    a, b = (
        np.column_stack([np.ones(len(data)), (data.x[:, basis.lines] - basis.centre) / basis.scale])
        for data in (first, second)
    )
    for term in filter(lambda term: wanted(term.index), model.terms):
        if term.index == (model.group_key,):  # rows to predict are of new groups
            same = (first.groups[:, None] == second.groups) * (first is second)
        else:
            same = (first.tasks[:, None, term.index] == second.tasks[None, :, term.index]).all(axis=2)
        variances = np.minimum(term.variances, 1e6)
        total = total + same * ((a[:, term.columns] * variances) @ b[:, term.columns].T)
    return total


@pytest.mark.parametrize(
    ("shape", "n", "group_spread"),
    [((9,), 60, 0.0), ((6, 5), 70, 0.7), ((3, 2), 200, 0.0), ((4, 3, 3), 90, 0.7)],
)
def test_effects_is_the_mean_of_a_gaussian_process(shape, n, group_spread):
    rng = np.random.default_rng(1)
    truth = additive(rng, shape, 4)
    train, asked = (rows(rng, truth, count, group_spread=group_spread) for count in (n, 120))
    train = replace(train, weights=rng.uniform(0.5, 2, n))
    asked.tasks[:10, 0] = UNSEEN

    model = fit("effects", train).predictor

    dual = np.linalg.solve(kernel(model, train, train) + np.diag(1 / train.weights), train.y)
    np.testing.assert_allclose(model.predict(asked), kernel(model, asked, train) @ dual, atol=2e-3)


def test_variances_are_near_those_that_maximise_the_restricted_likelihood():
    rng = np.random.default_rng(2)
    data = rows(rng, additive(rng, (15, 10), 1, spread=0.7), 360, group_spread=0.6)
    same = [codes[:, None] == codes for codes in (*data.tasks.T, data.task_index[1], data.groups)]

    def deviance(logs):
        covariance = np.tensordot(np.exp(logs), [*same, np.eye(len(data))], 1) + 1e4  # a flat intercept
        return np.linalg.slogdet(covariance)[1] + data.y @ np.linalg.solve(covariance, data.y)

    model = fit("effects", data).predictor
    found = np.log(model.noise * np.array([*(term.variances[0] for term in model.terms[1:]), 1.0]))
    best = optimize.minimize(deviance, found, method="L-BFGS-B", tol=1e-4)

    assert deviance(found) - best.fun < 1  # within one standard error
    assert deviance(found + np.log([1, 1, 2, 1, 1])) - best.fun > 3  # and this does tell variances apart


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_long_table_gives_the_same_fit_through_equivalent_rows(loss, monkeypatch):
    rng, likelihood = np.random.default_rng(3), get_likelihood(loss)
    data = rows(rng, additive(rng, (4, 3), 3, spread=0.2), 2000)
    data = replace(data, y=rng.poisson(np.exp(data.y)))
    model = fit("effects", data.take(np.arange(800)), Context(likelihood)).predictor
    from_rows = long_tables.refit_at_any_length(model, data, likelihood)

    monkeypatch.setattr(long_tables, "MOST_CELLS", 100)
    monkeypatch.setattr(long_tables, "PIECE_ROWS", 700)
    from_equivalents = long_tables.refit_at_any_length(model, data, likelihood)

    assert np.abs(from_rows.predict(data) - model.predict(data)).max() > 0.2
    np.testing.assert_allclose(from_equivalents.predict(data), from_rows.predict(data), atol=0.06)


def test_each_pair_of_three_modes_has_a_term():
    rng = np.random.default_rng(15)
    truth = rng.normal(size=(12, 1, 1, 1)) + 2 * rng.normal(size=(1, 6, 5, 1))  # variety, and place × year
    train, test = (rows(rng, truth, 300, noise=noise) for noise in (0.5, 0.0))

    model = fit("effects", train)

    assert mse(model, test) < 0.06
    assert model.predictor.describe()["variance_shares"]["mode 2 × mode 3 intercepts"] > 0.5


def test_a_feature_that_describes_a_level_gets_no_slope_there():
    rng = np.random.default_rng(16)
    data = rows(rng, additive(rng, (30, 4), 2), 900)
    described = replace(data, x=np.column_stack([rng.normal(size=30)[data.tasks[:, 0]], data.x]))

    plain, other = (
        fit("effects", each).predictor.describe()["variance_shares"] for each in (data, described)
    )

    assert other["mode 1 intercepts"] == pytest.approx(plain["mode 1 intercepts"], rel=0.25)


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_log_links_reach_the_mode_of_the_posterior(loss):
    rng, likelihood = np.random.default_rng(17), get_likelihood(loss)
    data = rows(rng, additive(rng, (5, 4), 2, spread=0.3), 200, noise=0.0)
    data = replace(data, y=rng.gamma(4, 5 * np.exp(data.y)), weights=rng.uniform(0.5, 2, 200))

    model = fit("effects", data, Context(likelihood)).predictor

    covariance, mode = kernel(model, data, data), np.log(data.y)
    for _ in range(30):  # Fisher scoring
        weights = data.weights * np.exp(mode) ** (2 - likelihood.power)
        mode = covariance @ np.linalg.solve(
            covariance + np.diag(1 / weights), mode + data.y / np.exp(mode) - 1
        )
    np.testing.assert_allclose(model.predict(data), mode, atol=0.02)


def test_raw_rows_may_come_in_any_order_and_units():
    rng = np.random.default_rng(4)
    data = rows(rng, additive(rng, (6, 4), 4), 150, group_spread=0.5)
    other = replace(data, x=data.x[:, ::-1] * [1, 1e4, 1e-3, 7] + 50, y=1000 + 30 * data.y)

    first = fit("effects", data, Context()).predictor.predict(data)
    second = fit("effects", other.take(rng.permutation(150)), Context()).predictor.predict(other)

    np.testing.assert_allclose((second - 1000) / 30, first, atol=1e-3)


@pytest.mark.parametrize("group_spread", [0.0, 0.5])
def test_bayes_recovers_the_ranks_and_noise_of_its_own_prior(group_spread):
    rng = np.random.default_rng(5)
    truth = 1.5 * low_rank(rng, (12, 10, 8), (4, 2, 3)) + additive(rng, (12, 10), 8, spread=0.02)
    train, test = rows(rng, truth, 1500, 0.3, group_spread), rows(rng, truth, 2000, noise=0.0)
    empty = (train.tasks.sum(axis=1) % 7 == 0, test.tasks.sum(axis=1) % 7 == 0)
    train = train.take(~empty[0])

    bayes, effects = fit("bayes", train), fit("effects", train)

    assert bayes.converged and bayes.predictor.describe()["ranks"] == [3, 4, 2]
    assert bayes.predictor.noise == pytest.approx(0.3**2, rel=0.15)
    assert mse(bayes, test) < 0.04 and mse(bayes, test.take(empty[1])) < 0.06
    assert mse(effects, test) > 0.3


def test_bayes_prunes_its_ranks_where_tasks_are_unrelated():
    rng = np.random.default_rng(6)
    truth = rng.normal(size=(8, 6, 6))
    train, test = rows(rng, truth, 700), rows(rng, truth, 2000)

    bayes = fit("bayes", train)

    assert max(bayes.predictor.describe().get("ranks", [0])) <= 1
    assert mse(bayes, test) < 1.03 * mse(fit("effects", train), test)


def test_the_interaction_does_not_take_over_the_visits_intercepts():
    rng = np.random.default_rng(7)
    guest, visit = rng.integers(100, size=250), np.repeat(np.arange(250), 3)
    x = np.column_stack([rng.random((250, 40)) < 0.2, np.ones(250)])
    y = (rng.normal(size=100)[guest] + rng.normal(size=250))[visit] + 0.8 * rng.normal(size=750)
    data = Dataset(x[visit], y, np.column_stack([guest[visit], np.arange(750) % 3]), (100, 3), groups=visit)

    shares = fit("bayes", data, Context()).predictor.describe()["variance_shares"]

    assert shares["group"] > 0.1 and shares["mode 1 intercepts"] > 0.2


def test_two_classes_reach_the_mode_of_the_posterior():
    rng = np.random.default_rng(8)
    data = rows(rng, additive(rng, (5, 4), 3, spread=0.6), 300, noise=0.0)
    data = replace(data, y=np.sign(data.y + rng.logistic(size=300)))

    model = fit("effects", data, replace(PREPARED, likelihood=get_likelihood("logistic"))).predictor

    covariance, mode = kernel(model, data, data), np.zeros(300)
    for _ in range(15):  # Newton's method
        chance = 1 / (1 + np.exp(-mode))
        curvature = chance * (1 - chance)
        working = mode + ((data.y > 0) - chance) / curvature
        mode = covariance @ np.linalg.solve(covariance + np.diag(1 / curvature), working)
    assert mode.std() > 1
    np.testing.assert_allclose(model.predict(data), mode, atol=0.05)


def test_bayes_finds_low_ranks_in_two_classes():
    rng = np.random.default_rng(9)
    truth = 4 * low_rank(rng, (10, 8, 6), (2, 2, 2))
    train, test = (rows(rng, truth, 1500, noise=0.0) for _ in range(2))
    train = replace(train, y=np.sign(train.y + rng.logistic(size=1500)))
    context = replace(PREPARED, likelihood=get_likelihood("logistic"))

    assert mse(fit("bayes", train, context), test) < 0.3 * mse(fit("effects", train, context), test)


def test_huber_loss_withstands_gross_outliers():
    rng = np.random.default_rng(10)
    truth = additive(rng, (6, 5), 4)
    clean, test = rows(rng, truth, 600), rows(rng, truth, 1000, noise=0.0)
    spoilt = replace(clean, y=clean.y + 100 * (rng.random(600) < 0.05))

    robust = mse(fit("effects", spoilt, replace(PREPARED, likelihood=get_likelihood("huber"))), test)

    assert robust < 1.7 * mse(fit("effects", clean), test) < 0.01 * mse(fit("effects", spoilt), test)


def test_extending_effects_conditions_the_new_level_on_its_rows():
    rng = np.random.default_rng(11)
    data = rows(rng, additive(rng, (7, 4), 3), 300)
    is_new = data.tasks[:, 0] == 6
    old, new = replace(data.take(~is_new), shape=(6, 4)), data.take(is_new)
    model = fit("effects", old).predictor

    extended = get_method("effects").extend(model, new, {}, PREPARED)

    before = model.predict(replace(new, tasks=np.where([True, False], UNSEEN, new.tasks)))
    covariance = kernel(model, new, new, lambda index: 0 in index)  # the level's own terms, and its tasks'
    expected = before + covariance @ np.linalg.solve(covariance + np.eye(len(new)), new.y - before)
    np.testing.assert_allclose(extended.predict(new), expected, atol=1e-5)
    np.testing.assert_array_equal(extended.predict(old), model.predict(old))


def test_extending_bayes_transfers_to_the_new_levels_empty_tasks():
    rng = np.random.default_rng(12)
    truth = low_rank(rng, (11, 8, 5), (2, 2, 2))
    data = rows(rng, truth, 900, noise=0.1)
    is_new, is_given = data.tasks[:, 0] == 10, data.tasks[:, 1] < 4
    old, hidden = replace(data.take(~is_new), shape=(10, 8)), data.take(is_new & ~is_given)
    model = fit("bayes", old).predictor

    extended = get_method("bayes").extend(model, data.take(is_new & is_given), {}, PREPARED)

    assert np.mean((extended.predict(hidden) - hidden.y) ** 2) < 0.02 < 0.2 * hidden.y.var()
    np.testing.assert_array_equal(extended.predict(old), model.predict(old))


def test_the_iteration_cap_is_reported():
    rng = np.random.default_rng(13)
    data = rows(rng, additive(rng, (6, 5), 4), 600, noise=0.05)

    assert not fit("effects", data, max_iter=1).converged and fit("effects", data).converged


def test_too_many_features_are_refused_before_any_work():
    data = Dataset(np.zeros((4, 2001)), np.zeros(4), all_tasks((2, 2)), (2, 2))

    with pytest.raises(InputError, match=r"at most 2,000 features.*Use mlmtl-nc"):
        get_method("effects").check(data, PREPARED)


def test_huber_loss_tells_one_typo_from_a_level_that_is_far_out():
    rng = np.random.default_rng(14)
    truth = additive(rng, (12, 8), 3)
    truth[0, :, -1] += 300
    train, test = rows(rng, truth, 500), rows(rng, truth, 1000, noise=0.0)
    typo = replace(train, y=train.y + 5000 * (np.arange(500) == 5))

    assert mse(fit("effects", typo, Context(get_likelihood("huber"))), test) < 1.5 * mse(
        fit("effects", train), test
    )
