from dataclasses import replace

import numpy as np

from mlmtl_cli.validation.splits import cross_validation
from mlmtl_cli.validation.status_splits import StatusSplits
from tests.problems import draw


def table(shape=(8, 6), rows=5):
    return draw(np.random.default_rng(0), np.ones((*shape, 2)), rows)


def splits(data, reduced=False):
    return StatusSplits.of(cross_validation(data, 0), 0, reduced)


def tasks(data):
    return set(map(tuple, data.tasks))


def test_hidden_combinations_have_no_rows_but_their_levels_do():
    holdouts = list(splits(table(), reduced=True).combinations())

    assert len(holdouts) > 1
    for holdout in holdouts:
        assert len(holdout.train) + len(holdout.valid) == 240
        assert not tasks(holdout.train) & tasks(holdout.valid)
        assert all(np.isin(holdout.valid.tasks[:, m], holdout.train.tasks[:, m]).all() for m in (0, 1))


def test_each_level_is_hidden_once():
    holdouts = list(splits(table()).levels(1))

    assert sorted(level for each in holdouts for level in set(each.valid.tasks[:, 1])) == list(range(6))
    assert not any(np.isin(each.valid.tasks[:, 1], each.train.tasks[:, 1]).any() for each in holdouts)


def test_hidden_rows_are_later_than_all_training_rows():
    data = replace(table(), time=np.arange(240.0))

    holdouts = [*splits(data).combinations(), *splits(data).levels(0)]

    assert holdouts and all(each.train.time.max() < each.valid.time.min() for each in holdouts)


def test_a_wide_rows_targets_are_hidden_together_and_no_target_is_new():
    data = table((5, 4, 3), rows=1)
    data = replace(data, groups=data.tasks[:, :2] @ [4, 1])

    holdouts = list(splits(data).combinations())

    assert holdouts and all(len(each.valid) % 3 == 0 for each in holdouts)
    assert not any(np.isin(each.valid.tasks[:, :2] @ [4, 1], each.train.groups).any() for each in holdouts)
    assert not list(splits(data).levels(2))
