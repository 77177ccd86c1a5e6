"""The sizes of one trial share their test rows, and a larger one keeps the training rows of a smaller."""

import numpy as np
import pytest

from mlmtl_cli.experiment.datasets.sources import source_class


def rows(data):
    """What tells rows apart, whatever their scaling."""
    marks = data.y if data.groups is None else data.groups
    return sorted(zip(map(tuple, data.tasks.tolist()), marks.tolist(), strict=True))


@pytest.mark.parametrize(
    ("kind", "folder", "options", "sizes"),
    [
        ("synthetic", None, {"dims": (3, 4, 4), "empty": 0.3, "ragged": 0.5}, (4, 10)),
        ("restaurant", "restaurant", {}, (250, 2250)),
        ("restaurant", "restaurant", {"split": "visit"}, (250, 2250)),
        ("digits", "mfeat", {"negatives": 2, "views": ("mor",)}, (0.1, 0.3)),
        ("movielens", "ml-latest-small", {"users": 20}, (0.1, 0.3)),
        ("ravdess", "ravdess_landmarks", {}, (5, 20)),
    ],
)
def test_sizes_are_nested(request, kind, folder, options, sizes):
    data_dir = folder and request.getfixturevalue("public_data")(folder).parent
    loaded = source_class(kind)(**options).load(data_dir)
    small, large = (loaded.draw(size, np.random.default_rng(0)) for size in sizes)
    assert (rows(small.test), rows(small.valid)) == (rows(large.test), rows(large.valid))
    assert set(rows(small.train)) < set(rows(large.train))


def test_an_empty_synthetic_task_has_only_test_rows():
    few, many = (
        source_class("synthetic")(dims=(3, 5, 4), empty=empty).draw(3, np.random.default_rng(0))
        for empty in (0.2, 0.5)
    )
    np.testing.assert_array_equal(many.train.task_index[0], many.valid.task_index[0])
    assert (len(many.valid.task_index[0]), len(many.test.task_index[0])) == (10, 20)
    assert set(rows(many.train)) < set(rows(few.train))
