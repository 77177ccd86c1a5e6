import numpy as np
import pytest

from mlmtl_cli.experiment.datasets.sources.synthetic import SyntheticSource
from mlmtl_cli.experiment.datasets.synthetic import generate


def test_rows_follow_a_tensor_of_the_given_ranks_variance_and_noise():
    data, weights = generate((6, 5, 4, 3), (3, 2, 4, 1), rows=300)
    unfoldings = [np.moveaxis(weights, mode, 0).reshape(size, -1) for mode, size in enumerate(weights.shape)]
    assert [np.linalg.matrix_rank(unfolding) for unfolding in unfoldings] == [3, 2, 4, 1]
    signal = np.sum(data.x * weights[:, *data.tasks.T].T, axis=1)
    assert np.sum(weights**2, axis=0).mean() == pytest.approx(0.4)  # the variance of x·w, for white x
    assert (data.y - signal).std() == pytest.approx(0.1, rel=0.03)


def test_the_literal_generator_has_the_variance_of_its_normal_factors():
    source, rng = SyntheticSource(generator="literal", test_rows=1, valid_rows=1), np.random.default_rng(0)
    variance = np.mean([source.draw(2, rng).train.y.var() for _ in range(200)])
    assert variance == pytest.approx(10 * 3**3, rel=0.15)


def test_training_rows_may_be_ragged_or_absent_but_test_rows_never_are():
    split = SyntheticSource(empty=0.2, ragged=0.5).draw(10, np.random.default_rng(0))
    counts = np.unique(split.train.tasks, axis=0, return_counts=True)[1]
    assert (len(counts), counts.min(), counts.max()) == (80, 5, 15)
    assert (len(split.valid), len(split.test)) == (80 * 50, 100 * 100)
