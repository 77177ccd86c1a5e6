"""What all of the paper's methods, and their tuning, must get right."""

from dataclasses import replace

import numpy as np
import pytest

from mlmtl_cli.core.dataset import UNSEEN, Dataset
from mlmtl_cli.core.errors import FitError
from mlmtl_cli.core.likelihoods import get_likelihood
from mlmtl_cli.methods import get_method
from mlmtl_cli.methods.base import Context
from mlmtl_cli.methods.ridge import Ridge
from mlmtl_cli.validation.splits import cross_validation
from tests.problems import all_tasks, draw, low_rank, mse, ragged, validated

NAMES = [
    "rr",
    "mtl-c",
    "mtl-nc",
    "mlmtl-c",
    "mlmtl-nc",
    "grr",
    "gmtl-c",
    "gmtl-nc",
    "latent",
    "scaled-latent",
    "cp",
]
PAPER_GRID = {"penalty": [10.0**power for power in range(-3, 7)]}


def train(name, plan, grids=None, context=None, **fixed):
    return get_method(name).train(plan, fixed, grids or {}, context or Context())


def three_samples(sizes, ranks, rows, seed=0):
    rng = np.random.default_rng(seed)
    truth = low_rank(rng, sizes, ranks)
    return [draw(rng, truth, count) for count in (rows, 10, 20)]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "case", ["zero target", "zero features", "repeated features", "one row", "one mode", "one level"]
)
def test_degenerate_problems_give_finite_predictions(name, case):
    data = ragged((3, 4, 3))
    data = {
        "zero target": replace(data, y=0 * data.y),
        "zero features": replace(data, x=0 * data.x),
        "repeated features": replace(data, x=np.column_stack([data.x, data.x, np.ones(len(data))])),
        "one row": data.take(np.arange(1)),
        "one mode": replace(data, tasks=data.tasks[:, :1], shape=(3,)),
        "one level": replace(data, tasks=data.tasks * [0, 1], shape=(1, 4)),
    }[case]
    for array in data.x, data.y, data.tasks:
        array.flags.writeable = False
    predictor = train(name, cross_validation(data, 0)).fit.predictor
    assert np.isfinite(predictor.coefficients(all_tasks(data.shape) - 1)[0]).all()
    assert np.mean((predictor.predict(data) - data.y) ** 2) <= np.mean(data.y**2) + 1e-12


def test_grouped_ridge_is_ridge_on_the_pooled_rows():
    data = ragged((3, 4, 5))
    rows = data.take(data.tasks[:, 1] == 2)
    weights, _ = train("grr", validated(data, data), penalty=2.0).fit.predictor.coefficients(
        np.array([[UNSEEN, 2]])
    )
    np.testing.assert_allclose(
        weights[0], np.linalg.solve(rows.x.T @ rows.x + 2 * np.eye(5), rows.x.T @ rows.y)
    )


@pytest.mark.parametrize("name", ["rr", "mtl-c", "mlmtl-c"])
def test_the_warm_path_picks_what_cold_fits_would(name):
    data, valid, _ = three_samples((5, 6, 7), (2, 2, 2), 6)
    cold = [mse(get_method(name).fit(data, {"penalty": p}, Context()), valid) for p in PAPER_GRID["penalty"]]
    trained = train(name, validated(data, valid), PAPER_GRID)
    assert trained.params["penalty"] == PAPER_GRID["penalty"][np.argmin(cold)]
    # The rough fits of a default search can be a few percent off, so the error is that of a close search.
    close = {} if name == "rr" else {"tol": 1e-5}
    trained = train(name, validated(data, valid), PAPER_GRID, **close)
    assert trained.validation == pytest.approx(min(cold), rel=0.002)


def test_statistics_alone_tune_as_rows_do():
    data, valid, _ = three_samples((5, 6, 7), (2, 2, 2), 6)
    from_rows, from_stats = (
        train("mlmtl-nc", validated(*pair)) for pair in [(data, valid), (data.stats, valid.stats)]
    )
    assert from_stats.params == from_rows.params
    assert from_stats.validation == pytest.approx(from_rows.validation)


def test_the_search_widens_until_the_best_penalty_is_inside():
    rng = np.random.default_rng(0)
    truth = low_rank(rng, (3, 3, 4), (2, 2, 2))
    data, valid = (draw(rng, truth, 30, noise=1e-4) for _ in range(2))
    assert train("rr", validated(data, valid)).validation < 2e-8


def test_ranks_are_found():
    data, valid, test = three_samples((9, 9, 9), (4, 4, 2), 12)
    plan = validated(data, valid)
    assert mse(train("mlmtl-nc", plan).fit, test) < 1.05 * mse(
        train("mlmtl-nc", plan, ranks=(2, 4, 4)).fit, test
    )


def test_a_failed_grid_value_is_never_chosen():
    class Fragile(Ridge):
        def solve(self, stats, params, state, tol):
            fit = super().solve(stats, params, state, tol)
            broken = replace(fit.predictor, weights=np.nan * fit.predictor.weights)
            return replace(fit, predictor=broken) if params["penalty"] > 5 else fit

    data, valid, _ = three_samples((3, 3, 4), (2, 2, 2), 6)
    assert Fragile().train(validated(data, valid), {}, {"penalty": [100.0, 1.0]}, Context()).params == {
        "penalty": 1.0
    }
    with pytest.raises(FitError, match="every setting"):
        Fragile().train(validated(data, valid), {}, {"penalty": [100.0, 10.0]}, Context())


@pytest.mark.parametrize("name", ["mlmtl-c", "mlmtl-nc", "cp"])
def test_tasks_without_rows_are_predicted(name):
    data, valid, test = three_samples((8, 8, 6), (2, 2, 2), 15)

    def empty(rows):
        return rows.tasks.sum(axis=1) % 5 == 0

    trained = train(name, validated(data.take(~empty(data)), valid.take(~empty(valid))))
    assert mse(trained.fit, test.take(empty(test))) < 0.1 * np.var(test.y)


@pytest.mark.parametrize("name", ["rr", "mtl-c", "mtl-nc", "mlmtl-c", "mlmtl-nc"])
def test_an_unseen_level_gets_what_all_levels_share(name):
    rng = np.random.default_rng(0)
    data = draw(rng, np.tile([1.0, -2.0], (6, 3, 1)), 20)
    data = data.take(data.tasks[:, 0] < 5)
    data = replace(data, x=np.column_stack([data.x, np.ones(len(data))]), y=data.y + 0.5)
    fit = train(name, cross_validation(data, 0), context=Context(intercept=True)).fit
    weights, _ = fit.predictor.coefficients(np.array([[UNSEEN, 1], [5, 1], [UNSEEN, UNSEEN]]))
    np.testing.assert_allclose(weights, np.tile([1.0, -2.0, 0.5], (3, 1)), atol=0.05)
    assert np.mean(data.y - fit.predictor.predict(data)) == pytest.approx(0, abs=1e-10)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_extending_learns_a_new_level_and_changes_nothing_else(loss):
    data, valid, test = three_samples((9, 6, 8), (2, 2, 2), 10)
    old = [replace(rows.take(rows.tasks[:, 0] < 8), shape=(8, 6)) for rows in (data, valid)]
    context = Context(get_likelihood(loss))
    trained = train("mlmtl-nc", validated(*old), context=context, ranks=2)
    few = data.take(np.flatnonzero(data.tasks[:, 0] == 8)[:15])
    before, after = (
        trained.fit.predictor,
        get_method("mlmtl-nc").extend(trained.fit.predictor, few, trained.params, context),
    )
    known = all_tasks((9, 7)) - 1
    np.testing.assert_array_equal(after.coefficients(known)[0], before.coefficients(known)[0])
    new = test.take(test.tasks[:, 0] == 8)
    assert np.mean((after.predict(new) - new.y) ** 2) < 0.02 < 0.2 * np.var(new.y)


@pytest.mark.parametrize("name", ["mlmtl-c", "mlmtl-nc"])
def test_penalties_by_mode_win_when_one_mode_alone_is_low_rank(name):
    data, valid, test = three_samples((12, 6, 6), (2, 6, 6), 3)
    plan = validated(data, valid)
    ranks = {"ranks": 3} if name == "mlmtl-nc" else {}  # tuned ranks would tell the modes apart themselves
    tuned, shared = train(name, plan, mode_weights="tune", **ranks), train(name, plan, **ranks)
    assert mse(tuned.fit, test) < 0.5 * mse(shared.fit, test)


def test_penalties_by_mode_stay_equal_if_no_mode_gains_from_its_own():
    data, valid, test = three_samples((12, 12, 12), (2, 2, 2), 4)
    tuned = train("mlmtl-nc", validated(data, valid), mode_weights="tune", ranks=2)
    assert tuned.params["mode_weights"] == (1.0, 1.0, 1.0) and mse(tuned.fit, test) < 0.03


def test_a_high_rank_in_the_task_modes_is_found():
    data, valid, test = three_samples((10, 10, 12), (10, 10, 2), 4)
    assert mse(train("mlmtl-nc", validated(data, valid)).fit, test) < 0.04


def test_huber_loss_resists_outliers():
    data, valid, test = three_samples((5, 5, 4), (2, 2, 2), 20)
    spoiled = Dataset(data.x, data.y + 20.0 * (np.arange(len(data)) % 25 == 0), data.tasks, data.shape)
    plan = validated(spoiled, valid)
    robust = train("mlmtl-nc", plan, context=Context(get_likelihood("huber")), ranks=2)
    assert mse(robust.fit, test) < 0.02 < 0.2 * mse(train("mlmtl-nc", plan, ranks=2).fit, test)


@pytest.mark.parametrize("seed", range(2))
def test_a_sparse_grid_gives_no_wild_guesses_for_its_empty_tasks(seed):
    rng = np.random.default_rng(seed)
    truth = low_rank(rng, (60, 50, 6), (3, 3, 3))
    observed = rng.random(60 * 50) < 0.08
    data, test = draw(rng, truth, 20 * observed), draw(rng, truth, 1 * ~observed)
    plan = cross_validation(data, 0)
    trained = train("mlmtl-nc", plan)
    assert mse(trained.fit, test) < 0.25 * np.var(test.y)
    assert len(trained.held_out) == len(plan.holdouts)
    assert trained.validation < 0.015  # that of seen tasks, which is near the noise


@pytest.mark.parametrize("name", ["mtl-c", "mlmtl-c", "mlmtl-nc"])
def test_one_gross_outlier_does_not_mislead_the_search_under_huber_loss(name):
    data, valid, test = three_samples((4, 4, 3), (2, 2, 2), 12)
    spoiled = replace(data, y=data.y + 1e4 * (np.arange(len(data)) == 0))
    assert (
        mse(train(name, validated(spoiled, valid), context=Context(get_likelihood("huber"))).fit, test) < 0.03
    )
