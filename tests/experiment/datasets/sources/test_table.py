import numpy as np
import pandas as pd
import pytest

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.sources.table import TableSource

N = 240


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "shop": rng.choice(list("abcdefgh"), N),
            "item": rng.choice(list("uvw"), N),
            "visit": rng.integers(40, size=N),
            "day": rng.integers(60, size=N),
            "price": rng.normal(size=N),
            "row": np.arange(N),  # as a target, it tells where each row went
            "other": rng.normal(size=N),
        }
    )


@pytest.fixture
def load(tmp_path):
    def load(frame, **options):
        frame.to_csv(tmp_path / "t.csv", index=False)
        defaults = {"target": ["row", "other"], "tasks": ["shop", "item"], "features": "price"}
        return TableSource(path=tmp_path / "t.csv", **defaults | options).load(tmp_path)

    return load


def parts(loaded, trial, size=1, seed=0):
    """The table's rows in the training and test parts."""
    split = loaded.draw_trial(size, trial, seed)
    assert [len(split.training[0]), len(split.asked[0])] == [len(split.train), len(split.test)]
    return [sorted(loaded.actual[rows, 0].astype(int)) for rows in (split.train, split.test)]


@pytest.mark.parametrize(
    ("options", "unit"),
    [
        ({}, ["row"]),
        ({"group": "visit"}, ["visit"]),
        ({"split": "task"}, ["shop", "item"]),
        ({"split": "level"}, ["shop"]),
    ],
)
def test_folds_cover_the_table_and_keep_units_whole(frame, load, options, unit):
    loaded = load(frame, **options)
    trials = [parts(loaded, trial) for trial in range(5)]
    assert sorted(row for *_, test in trials for row in test) == list(range(N))
    for trial in trials:
        assert all(trial) and sum(map(len, trial)) == N
        assert sum(len(frame.loc[part, unit].drop_duplicates()) for part in trial) == len(
            frame[unit].drop_duplicates()
        )
    assert parts(loaded, 5) != trials[0] != parts(loaded, 0, seed=1)


def test_backtests_roll_their_origin_and_train_only_on_earlier_rows(frame, load):
    loaded = load(frame.assign(day=frame.row % 60), time="day", horizon=7)
    for trial, origin in enumerate([52, 45, 38, 31, 24]):
        train, test = (set(np.array(rows) % 60) for rows in parts(loaded, trial))
        assert (train, test) == (set(range(origin + 1)), set(range(origin + 1, origin + 8)))
    assert loaded.independent_trials == 5
    assert 19 <= max(np.array(parts(loaded, 5)[0]) % 60) not in (52, 45, 38, 31, 24)


def test_a_series_scale_comes_from_its_training_rows(frame, load):
    days = np.tile(np.arange(20), 2)
    rows = pd.DataFrame({"shop": np.repeat(["a", "b"], 20), "day": days, "y": days * np.repeat([2, 300], 20)})
    rows.loc[rows.day > 15, "y"] = 10**6
    split = load(rows, target="y", tasks="shop", features=[], time="day", horizon=4).draw_trial(1, 0, 0)
    np.testing.assert_allclose(split.scales, [2, 300])


@pytest.mark.parametrize("options", [{}, {"group": "visit"}, {"split": "task"}, {"time": "day"}])
def test_row_order_and_units_do_not_move_the_split(frame, load, options):
    shuffled = frame.sample(frac=1, random_state=1).assign(price=lambda rows: rows.price * 1e6)
    assert parts(load(shuffled, **options), 2, size=0.5) == parts(load(frame, **options), 2, size=0.5)


def test_test_rows_hold_only_what_predict_is_given(frame, load):
    (asked,) = load(frame.assign(day=frame.day + 1), group="visit", weight="day").draw_trial(1, 0, 0).asked
    assert list(asked.frame) == ["shop", "item", "price"]


def test_there_are_no_more_folds_than_things_to_hold_out(frame, load):
    loaded = load(frame, tasks="item", split="level")
    assert sorted(row for trial in range(3) for row in parts(loaded, trial)[1]) == list(range(N))


def test_sizes_are_shares_or_counts(frame, load):
    loaded = load(frame)
    whole, half, few = (parts(loaded, 0, size)[0] for size in (1, 0.5, 20))
    assert len(few) == 20 and len(half) == round(len(whole) / 2)
    assert set(few) < set(half) < set(whole)
    with pytest.raises(InputError, match="exceeds"):
        loaded.draw_trial(N, 0, 0)


def test_the_digest_follows_the_content(frame, load):
    assert (
        load(frame).digest
        == load(frame.iloc[::-1]).digest
        != load(frame.assign(other=frame.other * 2)).digest
    )


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"item": ["u", "v"] * (N // 2)}, {"tasks": "item", "split": "level"}, "2 level"),
        ({"day": 1}, {"time": "day"}, "distinct times"),
        ({"other": ["yes", "no"] * (N // 2)}, {"target": "other"}, "classify: true"),
    ],
)
def test_tables_that_cannot_be_split_or_scored_are_refused(frame, load, changes, options, message):
    with pytest.raises(InputError, match=message):
        load(frame.assign(**changes), **options)
