"""Half-empty grids, where a poor minimum suits the seen tasks and ruins the others."""

import numpy as np
import pytest

from mlmtl_cli.core.context import Context
from mlmtl_cli.experiment.datasets.synthetic import draw_rows, tucker_weights
from mlmtl_cli.methods import get_method
from mlmtl_cli.solvers.problem import Problem
from mlmtl_cli.solvers.tensor.factors import Factors
from mlmtl_cli.solvers.tensor.tucker import State, _annealed, _best_start, _direct_fit, fit_tucker
from mlmtl_cli.validation.splits import Holdout, Plan, cross_validation
from mlmtl_cli.validation.tuning import hidden_tasks
from tests.problems import mse


def half_empty(seed):
    rng = np.random.default_rng(seed)
    weights = tucker_weights((10, 10, 10), 3, rng)
    observed = rng.permuted(np.tile(np.arange(10) < 5, (10, 1)), axis=1)
    return draw_rows(weights, 10 * observed, rng), draw_rows(weights, 50 * ~observed, rng), weights


@pytest.mark.parametrize("seed", range(8))
def test_a_cold_fit_reaches_the_minimum_that_lies_by_the_truth(seed):
    train, _, weights = half_empty(seed)
    truth = State(Factors.of_tensor(np.moveaxis(weights, 0, -1), (3, 3, 3)), 0.03, (3, 3, 3))
    cold, ideal = (fit_tucker(Problem(train), 0.03, (3, 3, 3), warm=start) for start in (None, truth))
    assert cold.objective <= 1.01 * ideal.objective


def test_a_grid_with_many_tasks_a_level_needs_only_the_direct_start():
    rng = np.random.default_rng(0)
    problem = Problem(draw_rows(tucker_weights((10, 30, 30), 3, rng), 10 * (rng.random((30, 30)) < 0.6), rng))
    direct, best = _direct_fit(problem, 0.1, (3, 3, 3)), _best_start(problem, 0.1, (3, 3, 3), (), True)
    assert direct is not None
    assert direct.objective == pytest.approx(
        fit_tucker(problem, 0.1, (3, 3, 3), warm=best).objective, rel=1e-5
    )
    assert fit_tucker(problem, 0.1, (3, 3, 3)).iterations == direct.iterations


@pytest.mark.parametrize(("name", "ranks"), [("mlmtl-nc", 3), ("cp", 5)])
def test_statistics_alone_tune_a_penalty_that_holds_the_empty_tasks(name, ranks):
    train, test, _ = half_empty(0)
    fold = cross_validation(train, 0).holdouts[0]
    streamed = Plan(train.stats, lambda: [Holdout(fold.train.stats, fold.valid.stats)])

    trained = get_method(name).train(streamed, {"ranks": ranks}, {}, Context())

    assert trained.params["penalty"] > 1e-3
    assert mse(trained.fit, test) < 0.3 * test.y.var()


@pytest.mark.parametrize(("levels", "holdouts"), [(4, 0), (10, 2), (20, 1)])
def test_a_stream_hides_the_tasks_that_rows_would_if_there_are_enough(levels, holdouts):
    rng = np.random.default_rng(0)
    counts = rng.integers(1, 9, size=(levels, levels)) * (rng.random((levels, levels)) < 0.5)
    data = draw_rows(rng.normal(size=(30, levels, levels)), counts, rng)

    of_rows, of_stats = hidden_tasks(data, 0), hidden_tasks(data.stats, 0)

    assert len(of_rows) == len(of_stats) == holdouts
    for rows, stats in zip(of_rows, of_stats, strict=True):
        assert rows.valid.observed.tolist() == sorted(stats.valid.observed.tolist())
        assert len(stats.train) + len(stats.valid) == len(data)


@pytest.mark.parametrize("seed", range(3))
def test_tuning_prefers_the_penalty_that_holds_the_empty_tasks_of_a_small_grid(seed):
    """The tasks are unrelated, so a close fit of the seen ones can only guess wildly for the others."""
    rng = np.random.default_rng(seed)
    weights, observed = rng.normal(size=(3, 8, 8)), rng.permuted(np.tile(np.arange(8) < 3, (8, 1)), axis=1)
    train, test = draw_rows(weights, 20 * observed, rng), draw_rows(weights, 20 * ~observed, rng)
    method, grid = get_method("mlmtl-nc"), {"penalty": [1e-3, 1e3]}

    trained = method.train(cross_validation(train, 0), {"ranks": 3}, grid, Context())

    assert mse(trained.fit, test) < 1.1 * np.mean(test.y**2)


def test_cp_reaches_a_minimum_that_annealing_alone_misses():
    rng = np.random.default_rng(40)
    features, *levels = (rng.normal(size=(10, 3)) for _ in range(3))
    features *= np.sqrt(0.04 / np.mean(np.einsum("dr,ar,br->dab", features, *levels) ** 2))
    observed = rng.permutation(100).reshape(10, 10) >= 60
    train = draw_rows(np.einsum("dr,ar,br->dab", features, *levels), 10 * observed, rng)
    truth = State(Factors(None, (*levels, features)), 0.1, (3, 3, 3))

    cold, ideal = (fit_tucker(Problem(train), 0.1, 3, warm=start) for start in (None, truth))
    annealed = fit_tucker(Problem(train), 0.1, 3, warm=_annealed(Problem(train), 0.1, 6, ()))

    assert cold.objective <= 1.01 * ideal.objective < annealed.objective
