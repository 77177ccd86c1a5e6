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
    """The table's rows in the training, validation and test parts."""
    split = loaded.draw_trial(size, trial, seed)
    found = []
    for data in split.train, split.valid, split.test:
        first = data.tasks[:, -1] == 0
        assert 2 * first.sum() == len(data)  # both targets of each row
        found.append(sorted(np.round(split.restore(data.y, data.tasks)[first]).astype(int)))
    return found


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


def test_time_tests_on_disjoint_shares_of_the_latest_fifth(frame, load):
    loaded = load(frame, time="day")
    trials = [parts(loaded, trial) for trial in range(5)]
    tested = [row for *_, test in trials for row in test]
    train, valid, _ = trials[0]
    assert sorted(train + valid + tested) == list(range(N))
    assert len(tested) == pytest.approx(N / 5, abs=8)
    assert frame.day[train].max() < frame.day[valid].min() <= frame.day[valid].max() < frame.day[tested].min()


@pytest.mark.parametrize("options", [{}, {"group": "visit"}, {"split": "task"}, {"time": "day"}])
def test_row_order_and_units_do_not_move_the_split(frame, load, options):
    shuffled = frame.sample(frac=1, random_state=1).assign(price=lambda rows: rows.price * 1e6)
    assert parts(load(shuffled, **options), 2, size=0.5) == parts(load(frame, **options), 2, size=0.5)


def test_scaling_comes_from_the_training_rows(frame, load):
    split = load(frame.assign(price=frame.day), time="day").draw_trial(1, 0, 0)
    assert split.train.x[:, 0].mean() == pytest.approx(0, abs=1e-9)
    assert split.test.x[:, 0].min() > split.train.x[:, 0].max()


def test_equal_wide_rows_do_not_give_their_targets_away_through_groups(frame, load):
    split = load(frame.assign(row=frame.row % 2, other=frame.row % 3), features=[]).draw_trial(1, 0, 0)
    assert not set(split.train.groups) & {*split.valid.groups, *split.test.groups}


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
        ({}, {"tasks": "item", "split": "level"}, "3 level"),
        ({"day": 1}, {"time": "day"}, "distinct times"),
        ({"other": ["yes", "no"] * (N // 2)}, {"target": "other"}, "classify: true"),
    ],
)
def test_tables_that_cannot_be_split_or_scored_are_refused(frame, load, changes, options, message):
    with pytest.raises(InputError, match=message):
        load(frame.assign(**changes), **options)
