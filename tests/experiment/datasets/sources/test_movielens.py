import numpy as np
import pandas as pd
import pytest

from mlmtl_cli.experiment.datasets.sources.movielens import MovieLensSource


@pytest.fixture
def data_dir(tmp_path):
    """Every one of 40 users rates four films; film 30 is neither a drama nor a comedy."""
    folder = tmp_path / "ml-latest-small"
    folder.mkdir()
    (folder / "movies.csv").write_text(
        'movieId,title,genres\n5,"One, Two",Drama|Comedy\n8,B,Drama\n20,C,Comedy|Drama|War\n30,D,Western\n'
    )
    (folder / "tags.csv").write_text("userId,movieId,tag\n1,5,NA\n2,5,na\n1,8,NA\n1,5,fun\n1,8,Fun\n1,20,x\n")
    ratings = [(user, film, (user + film) % 10 / 2 + 0.5) for user in range(40) for film in (5, 8, 20, 30)]
    pd.DataFrame(ratings, columns=["userId", "movieId", "rating"]).to_csv(folder / "ratings.csv")
    return tmp_path


def test_a_rating_joins_every_chosen_genre_of_its_film(data_dir):
    rows = MovieLensSource(genres=2).load(data_dir).rows
    user, film = rows.views["user"].indices, np.array([5, 8, 20, 30])[rows.views["film"].indices]

    assert set(zip(rows.tasks[:, 0], film, strict=True)) == {(0, 5), (0, 8), (0, 20), (1, 5), (1, 20)}
    assert rows.x.shape == (200, 0)
    np.testing.assert_array_equal(rows.y, (user + film) % 10 / 2 + 0.5)
    np.testing.assert_allclose(rows.views["tags"].toarray(), np.outer(film != 20, [0.5**0.5] * 2))


@pytest.mark.parametrize("split", ["rating", "task"])
def test_only_the_split_by_task_leaks_and_each_rating_weighs_one(data_dir, split):
    drawn = MovieLensSource(genres=2, split=split).load(data_dir).draw(0.3, np.random.default_rng(0))

    for held in drawn.valid, drawn.test:
        assert np.isin(held.groups, drawn.train.groups).any() == (split == "task")
    np.testing.assert_allclose(pd.Series(drawn.train.weights).groupby(drawn.train.groups).sum(), 1)
    assert drawn.clip == (0.5, 5)


def test_the_real_data_is_split_in_the_posters_shares(public_data):
    loaded = MovieLensSource().load(public_data("ml-latest-small").parent)
    drawn = loaded.draw(0.2, np.random.default_rng(0))

    shares = [len(part) / len(loaded.rows) for part in (drawn.train, drawn.valid, drawn.test)]
    np.testing.assert_allclose(shares, [0.2, 0.1, 0.4], atol=0.005)
    assert [view.shape[1] for view in drawn.train.views.values()] == [610, 9724, 542]
    assert drawn.train.shape == (10,)


def test_a_size_must_be_a_share():
    with pytest.raises(ValueError, match="training share"):
        MovieLensSource().check_size(30)
