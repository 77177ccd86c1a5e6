from dataclasses import replace

import numpy as np
import pytest

from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.keys import assign_folds, row_keys
from mlmtl_cli.validation.splits import cross_validation, held_out_rows
from tests.problems import ragged


def test_folds_ignore_row_order_column_order_and_rounding():
    data = ragged((5, 4, 3), most=30)
    order = np.random.default_rng(0).permutation(len(data))
    moved = replace(data, x=data.x[:, ::-1] * 1e6 / 1e6, y=data.y + 1000 - 1000).take(order)
    np.testing.assert_array_equal(assign_folds(moved, 0, 5), assign_folds(data, 0, 5)[order])
    assert (assign_folds(data, 1, 5) != assign_folds(data, 0, 5)).mean() > 0.5


def test_each_task_is_spread_evenly():
    data = ragged((5, 4, 3), most=30)
    counts = np.zeros((20, 5))
    np.add.at(counts, (data.task_index[1], assign_folds(data, 0, 5)), 1)
    assert np.ptp(counts, axis=1).max() == 1


def test_copies_of_a_row_share_a_fold():
    data = ragged((5, 4, 3), most=30)
    twice = data.take(np.tile(np.arange(len(data)), 2))
    for folds in assign_folds(twice, 0, 5), row_keys(twice, 0) % 5:
        np.testing.assert_array_equal(*folds.reshape(2, -1))
        assert np.bincount(folds).min() > len(twice) / 10


def test_rows_that_are_equal_by_chance_do_not_share_a_fold():
    data = Dataset(np.ones((1000, 1)), np.arange(1000) % 2, np.zeros((1000, 1)), (1,))
    for folds in assign_folds(data, 0, 5), row_keys(data, 0) % 5:
        assert all(0.35 < data.y[folds == fold].mean() < 0.65 for fold in range(5))


def test_a_group_stays_on_one_side():
    data = ragged((5, 4, 3))
    data = replace(data, groups=np.arange(len(data)) // 3)
    for rows in data, replace(data, time=np.arange(len(data), dtype=float)):
        masks = held_out_rows(rows, 0)
        assert masks
        assert all(not np.intersect1d(data.groups[held], data.groups[~held]).size for held in masks)


def test_time_holds_out_the_latest_rows():
    data = ragged((5, 4, 3))
    data = replace(data, time=np.arange(len(data)) % 10.0)
    [held] = held_out_rows(data, 0)
    assert data.time[held].min() > data.time[~held].max()
    assert 0.1 < held.mean() < 0.3


def test_reduced_folds_hold_the_statistics_of_the_same_rows():
    data = ragged((3, 4, 5), most=30)
    weights = np.random.default_rng(0).normal(size=(3, 4, 5))

    def from_stats(stats):
        return stats.squared_error(weights[tuple(stats.tasks.T)])

    def from_rows(rows):
        return np.sum((rows.y - (rows.x * weights[tuple(rows.tasks.T)]).sum(axis=1)) ** 2)

    plans = cross_validation(data, 0, reduced=True), cross_validation(data, 0)
    for reduced, plain in zip(*(plan.holdouts for plan in plans), strict=True):
        assert from_stats(reduced.train) == pytest.approx(from_rows(plain.train))
    assert from_stats(data.stats) == pytest.approx(from_rows(data))
