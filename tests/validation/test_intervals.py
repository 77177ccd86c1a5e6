from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli import MultilinearRegressor
from mlmtl_cli.core.dataset import UNSEEN, Status
from tests.problems import draw


def frame(data):
    return pd.DataFrame(data.tasks).astype(str).add_prefix("mode").join(pd.DataFrame(data.x).add_prefix("x"))


def fitted(name, train):
    return MultilinearRegressor([f"mode{mode}" for mode in range(len(train.shape))], name).fit(
        frame(train), train.y
    )


def intervals(name, train):
    """A function from rows and a level to their statuses and bounds."""
    model = fitted(name, train)

    def bounds(rows, level):
        status = np.array([Status[each.upper()] for each in model.task_status(frame(rows))])
        return status, *model.predict_interval(frame(rows), level)

    return bounds


def crossed(rng):
    """60 × 8 tasks. Training lacks half of the first mode's levels, and a seventh of the other tasks."""
    truth = sum(0.5 * rng.normal(size=(*part, 3)) for part in ((60, 1), (1, 8), (60, 8)))
    train = draw(rng, truth, 12, noise=0.3)
    train = train.take((train.tasks[:, 0] < 30) & (train.tasks.sum(axis=1) % 7 > 0))
    return train, draw(rng, truth, 20, noise=0.3)


@pytest.mark.parametrize(("name", "trials"), [("effects", 5), ("pooled", 5), ("auto", 2)])
def test_intervals_cover_each_status(name, trials):
    covered = []
    for trial in range(trials):
        train, test = crossed(np.random.default_rng(trial))
        bounds = intervals(name, train)
        for level in 0.9, 0.5:
            status, lower, upper = bounds(test, level)
            covered.append(np.bincount(status, (lower <= test.y) & (test.y <= upper)) / np.bincount(status))

    np.testing.assert_allclose(np.mean(covered[::2], axis=0), 0.9, atol=0.03)
    np.testing.assert_allclose(np.mean(covered[1::2], axis=0), 0.5, atol=0.05)


def test_intervals_widen_with_what_is_unknown_and_with_the_level():
    train, test = crossed(np.random.default_rng(0))
    rows = replace(
        test.take(np.zeros(4, int)), tasks=np.array([[1, 0], [7, 0], [UNSEEN, 0], [UNSEEN, UNSEEN]])
    )
    bounds = intervals("effects", train)

    widths = np.array([np.ptp(bounds(rows, level)[1:], axis=0) for level in (0.5, 0.9, 0.999, 0.99999)])

    assert list(bounds(rows, 0.9)[0]) == [*Status, Status.NEW_LEVEL]
    assert (np.diff(widths[1]) > 0).all() and (np.diff(widths, axis=0) > 0).all()


@pytest.mark.parametrize("mode", [0, 1])
def test_a_noisy_level_of_any_mode_gets_its_own_width(mode):
    rng = np.random.default_rng(1)
    data = draw(rng, np.zeros((30, 2, 2) if mode else (2, 30, 2)), 100, noise=1.0)
    data = replace(data, y=data.y * (1 + 4 * data.tasks[:, mode]))
    train, test = data.take(np.arange(3000)), data.take(np.arange(3000, 6000))

    _, lower, upper = intervals("pooled", train)(test, 0.9)

    inside = (lower <= test.y) & (test.y <= upper)
    np.testing.assert_allclose(
        [inside[test.tasks[:, mode] == level].mean() for level in (0, 1)], 0.9, atol=0.03
    )


def test_width_and_skew_follow_the_prediction():
    rng = np.random.default_rng(3)
    data = draw(rng, np.ones((5, 1)), 1600)
    mean = 4 + data.x[:, 0].clip(-3, 3)
    data = replace(data, y=mean * rng.exponential(size=len(data)))
    train, test = data.take(np.arange(4000)), data.take(np.arange(4000, 8000))

    _, lower, upper = intervals("pooled", train)(test, 0.9)

    for part in test.x[:, 0] < -1, test.x[:, 0] > 1:
        np.testing.assert_allclose(
            [np.mean(test.y < lower, where=part), np.mean(test.y > upper, where=part)], 0.05, atol=0.035
        )


def test_one_outlier_does_not_widen_its_level():
    data = draw(np.random.default_rng(2), np.zeros((20, 4, 2)), 10, noise=1.0)
    data.y[0] = 3000

    _, lower, upper = intervals("mean", data)(data, 0.9)

    widths = np.bincount(data.tasks[:, 1], upper - lower)
    np.testing.assert_allclose(widths / widths.mean(), 1.0, atol=0.15)


def test_an_added_level_narrows_from_the_width_of_a_new_one_as_its_rows_grow():
    rng = np.random.default_rng(4)
    train = draw(rng, 3 * rng.normal(size=(20, 1)), 50, noise=1.0)
    added = pd.DataFrame({"mode0": np.repeat(["a", "b", "c"], [1, 19, 60]), "x0": rng.normal(size=80)})
    extended = fitted("effects", train).extend(added, 0.5 * rng.normal(size=80))
    asked = pd.DataFrame({"mode0": ["new", *map(str, range(20)), "a", "b", "c"], "x0": 1.0})

    new, *known, one, some, many = np.ptp(extended.predict_interval(asked), axis=0)

    assert many == pytest.approx(np.mean(known), rel=0.15) and 1.3 * many < some < 0.9 * new < one


def test_what_makes_a_new_shop_hard_does_not_widen_the_intervals_of_known_ones():
    rng, count = np.random.default_rng(0), 1500
    X = pd.DataFrame({"shop": rng.integers(15, size=count), "item": rng.integers(10, size=count)})
    y = rng.normal(size=15)[X.shop] * np.where(X.item < 5, 10, 0.3) + rng.normal(size=count)

    lower, upper = MultilinearRegressor(["shop", "item"]).fit(X, y).predict_interval(X)

    widths = pd.Series(upper - lower).groupby(X.item < 5).mean()
    assert widths.tolist() == pytest.approx([3.4, 3.4], rel=0.15)
