import numpy as np
import pandas as pd
import pytest

from mlmtl_cli.experiment.datasets.sources.digits import DigitsSource


@pytest.fixture
def draw(public_data):
    def drawn(**options):
        return DigitsSource(**options).load(public_data("mfeat").parent).draw(0.2, np.random.default_rng(0))

    return drawn


def test_each_image_is_in_every_task_on_one_side_scaled_by_the_training_rows(draw, public_data):
    split = draw(views=("mor", "zer"))
    raw = pd.read_csv(public_data("mfeat") / "mfeat-mor.csv").to_numpy()
    features, digit = raw[:, :-1], raw[:, -1]
    seen = features[split.train.groups]

    parts = split.train, split.valid, split.test
    assert [len(part) for part in parts] == [4000, 2000, 8000]
    assert len(set(np.concatenate([part.groups for part in parts]))) == 1400
    for part in parts:
        np.testing.assert_array_equal(part.y == 1, digit[part.groups] == part.tasks[:, 0])
        expected = (features[part.groups] - seen.mean(axis=0)) / seen.std(axis=0)
        np.testing.assert_allclose(part.views["mor"], expected, atol=1e-9)


def test_missing_views_are_zero_rows_and_no_image_loses_all(draw):
    train = draw(missing=0.4, digits=(3, 5, 8)).train
    present = np.column_stack([view.any(axis=1) for view in train.views.values()])

    assert present.any(axis=1).all()
    assert present.mean() == pytest.approx(0.6, abs=0.06)
    np.testing.assert_allclose(train.views["kar"][present[:, 2]].std(axis=0), 1)


def test_negatives_limits_the_other_images_in_each_task(draw):
    train = draw(negatives=3, views=("mor",)).train
    assert pd.crosstab(train.tasks[:, 0], train.y).to_numpy().tolist() == [[120, 40]] * 10
    # If every image were in equally many tasks, no single split would gain, and trees could not begin.
    assert len(set(np.unique(train.groups, return_counts=True)[1])) > 3
