import shutil

import numpy as np
import pandas as pd
import pytest

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.sources.consumers import ConsumersSource
from mlmtl_cli.experiment.datasets.sources.restaurant import RestaurantSource


def load(public_data, **options):
    return RestaurantSource(**options).load(public_data("restaurant").parent)


def test_the_encoding_is_the_papers(public_data):
    path = public_data("restaurant") / "paper_encoding.csv"
    if not path.exists():
        pytest.skip("the publisher's archive has no paper_encoding.csv")
    paper, rows = pd.read_csv(path), load(public_data).rows

    np.testing.assert_array_equal(rows.x, paper.filter(regex="^x"))
    np.testing.assert_array_equal(rows.y, paper.y)
    np.testing.assert_array_equal(rows.tasks + 1, paper[["consumer", "aspect"]])
    np.testing.assert_array_equal(rows.groups, paper.groupby(["consumer", "place_id"], sort=False).ngroup())
    assert rows.shape == (138, 3)


@pytest.mark.parametrize("split", ["row", "visit"])
@pytest.mark.parametrize("size", [250, 2250])
def test_only_the_split_by_row_shares_visits(public_data, split, size):
    drawn = load(public_data, split=split).draw(size, np.random.default_rng(0))
    parts = drawn.train, drawn.valid, drawn.test

    rows = np.concatenate([3 * part.groups + part.tasks[:, 1] for part in parts])
    assert len(set(rows)) == len(rows) == size + 3483 - 2277
    assert len(drawn.train) == size
    assert abs(len(drawn.valid) - len(drawn.test)) <= 3
    for first, second in (0, 1), (0, 2), (1, 2):
        assert np.isin(parts[first].groups, parts[second].groups).any() == (split == "row")


@pytest.mark.parametrize("split", ["row", "visit"])
def test_every_task_has_rows_on_every_side(public_data, split):
    drawn = load(public_data, split=split).draw(414, np.random.default_rng(0))
    assert [len(part.task_index[0]) for part in (drawn.train, drawn.valid, drawn.test)] == [414] * 3


def test_new_consumers_come_with_their_own_profiles_and_without_ratings(public_data):
    folder = public_data("restaurant")
    split = ConsumersSource().load(folder.parent).draw_trial(1, 0, 0)
    (train,), (asked,) = split.training, split.asked
    born = pd.read_csv(folder / "userprofile.csv", index_col="userID").birth_year

    assert len(train) + len(asked) == 1161
    assert set(train.frame.userID).isdisjoint(asked.frame.userID)
    assert not [name for name in asked.frame if "rating" in name]
    assert asked.frame.consumer_birth_year.tolist() == born[asked.frame.userID].tolist()
    assert "consumer_birth_year" not in ConsumersSource(profiles=False).load(folder.parent).tables[0].frame


def test_the_largest_size_leaves_a_row_on_each_side(public_data):
    drawn = load(public_data).draw(3481, np.random.default_rng(0))
    assert (len(drawn.valid), len(drawn.test)) == (1, 1)


def test_a_size_that_leaves_no_test_rows_is_refused(public_data):
    with pytest.raises(InputError, match="from 1 to 3481"):
        load(public_data).draw(3483, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("line", "message"), [("U1,7,1,1,1", "restaurant 7 is not in"), ("U1,135085,1,,1", "cannot be read")]
)
def test_a_damaged_file_is_named(public_data, tmp_path, line, message):
    (tmp_path / "restaurant").mkdir()
    for name in "geoplaces2.csv", "chefmozcuisine.csv":
        shutil.copy(public_data("restaurant") / name, tmp_path / "restaurant")
    header = "userID,placeID,rating,food_rating,service_rating"
    (tmp_path / "restaurant" / "rating_final.csv").write_text(f"{header}\n{line}\n")
    with pytest.raises(InputError, match=f"rating_final.csv.*{message}"):
        RestaurantSource().load(tmp_path)
