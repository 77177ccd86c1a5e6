import numpy as np

from mlmtl_cli.solvers.forecast.kernels import filter_trends, moving_means


def test_the_filter_gives_the_conditional_mean_of_its_state_space_model():
    rng = np.random.default_rng(0)
    noise, level_step, trend_step, first_trend, damping = 0.6, 0.2, 0.03, 0.5, 0.9
    values, weights = rng.normal(size=12).cumsum(), rng.uniform(0.5, 2, 12)
    # Each state as a sum of independent shocks: a vague first level, a first trend, then two a period.
    variances = np.array([1e7, first_trend, *[level_step, trend_step] * 11])
    states = [np.eye(2, len(variances))]
    for period in range(1, 12):
        states.append(
            np.array([[1, damping], [0, damping]]) @ states[-1] + np.eye(2, len(variances), 2 * period)
        )
    levels = np.array([state[0] for state in states])
    covariance = levels * variances @ levels.T + np.diag(noise / weights)
    expected = states[-1] * variances @ levels.T @ np.linalg.solve(covariance, values)

    grid = np.array([[noise, level_step, trend_step, first_trend, damping]]).T.copy()
    level, trend, _ = filter_trends(
        np.array([0, 12]), np.arange(12), values, weights, np.ones(12), grid, np.array([1])
    )

    np.testing.assert_allclose([level[0, 0], trend[0, 0]], expected, atol=1e-5)


def test_a_moving_mean_keeps_within_its_series_and_counts_periods_not_cells():
    periods, values = np.array([0, 1, 2, 5, 6, 0, 1]), np.array([1.0, 2, 6, 10, 20, 100, 200])
    weights = np.array([1.0, 1, 2, 1, 1, 3, 1])
    found = moving_means(np.array([0, 5, 7]), periods, values, weights, 3)
    np.testing.assert_allclose(found, [15 / 4, 15 / 4, 14 / 3, 15, 15, 125, 125])
