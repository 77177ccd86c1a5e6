import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlmtl_cli.core.arrays import distinct_rows, find_rows
from mlmtl_cli.core.blocks import RowBlock
from mlmtl_cli.core.dataset import UNSEEN, Dataset, Status, task_status
from mlmtl_cli.core.stats import merge
from mlmtl_cli.core.tensor import fold, mode_product, unfold


def uneven_rows(seed, d):
    rng = np.random.default_rng(seed)
    tasks = np.minimum(rng.geometric(0.15, size=(400, 2)), 12) - 1
    return Dataset(rng.normal(size=(400, d)), rng.normal(size=400), tasks, (12, 12), rng.uniform(0.5, 2, 400))


def assert_reduces(stats, data):
    assert len(stats) == len(data)
    probes = np.random.default_rng(0).normal(size=stats.moment.shape)
    basis = probes[:2].T.copy()
    computed = zip(
        stats.tasks,
        stats.moment,
        stats.energy,
        stats.apply(probes),
        stats.project(basis).gram,
        probes,
        strict=True,
    )
    for task, moment, energy, applied, projected, probe in computed:
        rows = (data.tasks == task).all(axis=1)
        x, y, weights = data.x[rows], data.y[rows], data.weights[rows]
        gram = x.T * weights @ x
        np.testing.assert_allclose(moment, weights * y @ x, atol=1e-9)
        np.testing.assert_allclose(energy, weights @ y**2)
        np.testing.assert_allclose(applied, gram @ probe, atol=1e-9)
        np.testing.assert_allclose(projected, basis.T @ gram @ basis, atol=1e-8)


@pytest.mark.parametrize("d", [2, 20, 40, 400])
def test_statistics_equal_each_tasks_own_products(d):
    data = uneven_rows(0, d)
    assert data.stats.blocks[0].is_compiled == (d == 400)
    assert_reduces(data.stats, data)


@pytest.mark.parametrize("d", [2, 20, 40])
def test_statistics_add_across_chunks_and_modes(d):
    data = uneven_rows(1, d)
    chunks = [data.take(rows).stats for rows in np.split(np.arange(len(data)), [3, 150])]
    assert_reduces(merge(chunks), data)
    assert_reduces(data.stats.pooled(0), Dataset(data.x, data.y, data.tasks[:, 1:], (12,), data.weights))
    assert_reduces(data.stats.of_tasks(data.stats.tasks[:, 0] > 2), data.take(data.tasks[:, 0] > 2))


def test_memory_follows_the_rows_when_tasks_are_small_and_the_grid_is_huge():
    rng = np.random.default_rng(0)
    data = Dataset(
        rng.normal(size=(2000, 30)), np.ones(2000), rng.integers(1000, size=(2000, 3)), (1000,) * 3
    )
    assert all(isinstance(block, RowBlock) for block in data.stats.blocks)
    assert sum(block.x.size for block in data.stats.blocks) == data.x.size


def test_narrow_types_are_widened():
    tasks = np.array([[19, 19], [19, 19], [0, 1]], dtype=np.int8)
    stats = Dataset(np.full((3, 1), 200, dtype=np.uint8), np.ones(3, dtype=np.int8), tasks, (20, 20)).stats
    assert stats.tasks.tolist() == [[0, 1], [19, 19]]
    assert stats.traces.tolist() == [40_000, 80_000]


@given(st.lists(st.lists(st.sampled_from([-1, 0, 1, 10**7]), min_size=4, max_size=4), min_size=1))
def test_distinct_rows_agree_with_numpy(rows):
    codes = np.array(rows)
    distinct, position = distinct_rows(codes)
    np.testing.assert_array_equal(distinct, np.unique(codes, axis=0))
    np.testing.assert_array_equal(distinct[position], codes)
    np.testing.assert_array_equal(find_rows(distinct[1:], codes), position - 1)


def test_status_tells_new_combinations_from_new_levels():
    status = task_status(np.array([[0, 0], [1, 1]]), np.array([[1, 1], [0, 1], [2, 0], [0, UNSEEN]]))
    assert status.tolist() == [Status.SEEN, Status.NEW_COMBINATION, Status.NEW_LEVEL, Status.NEW_LEVEL]


@pytest.mark.parametrize("mode", range(3))
def test_unfolding_and_mode_products(mode):
    rng = np.random.default_rng(0)
    tensor = rng.normal(size=(2, 3, 4))
    matrix = rng.normal(size=(5, tensor.shape[mode]))
    expected = np.moveaxis(np.tensordot(matrix, tensor, (1, mode)), 0, mode)
    np.testing.assert_allclose(mode_product(tensor, matrix, mode), expected)
    np.testing.assert_allclose(fold(matrix @ unfold(tensor, mode), mode, tensor.shape), expected)
