"""MovieLens with genres as tasks, and the user, the film and the film's tags as views."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from mlmtl_cli.core.arrays import Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.sources.base import Split
from mlmtl_cli.experiment.datasets.sources.shares import TEST, TRAIN, VALID, SharesSource, draw_sides

if TYPE_CHECKING:
    import pandas as pd

STARS = (0.5, 5.0)


class MovieLensSource(SharesSource):
    kind: Literal["movielens"] = "movielens"
    # "task" splits each genre on its own, which leaks: a test rating may be in training under another genre.
    split: Literal["rating", "task"] = "rating"
    genres: PositiveInt = 10  # those with the most ratings
    users: PositiveInt | None = None  # only the first so many
    views: tuple[Literal["user", "film", "tags"], ...] = Field(default=("user", "film", "tags"), min_length=1)

    def load(self, data_dir: Path) -> "GenreRatings":
        from mlmtl_cli.experiment.datasets.fetching import load

        tables, digest = load("movielens", data_dir)
        ratings = tables["ratings"]
        ratings = ratings[ratings.userId.isin(np.unique(ratings.userId)[: self.users])]
        films, film = np.unique(ratings.movieId, return_inverse=True)
        user = np.unique(ratings.userId, return_inverse=True)[1]

        listed = tables["movies"].groupby("movieId").genres.first().reindex(films, fill_value="")
        flags = listed.str.get_dummies("|").drop(columns="(no genres listed)", errors="ignore")
        member = flags.to_numpy(bool)[film]  # (ratings, genres)
        if self.genres > member.shape[1]:
            raise InputError(f"movielens: the rated films have {member.shape[1]} genres. Lower data.genres.")
        commonest = np.argsort(-member.sum(axis=0), kind="stable")[: self.genres]
        rating, genre = np.nonzero(member[:, commonest])

        views = {"user": _one_hot(user), "film": _one_hot(film), "tags": _tags(tables["tags"], films)[film]}
        rows = Dataset(
            x=np.empty((len(rating), 0)),
            y=ratings.rating.to_numpy()[rating],
            tasks=genre[:, None],
            shape=(self.genres,),
            groups=rating,
            views={name: views[name][rating] for name in self.views},
        )
        return GenreRatings(rows, self.split == "task", digest)


@dataclass(frozen=True, eq=False)
class GenreRatings:
    rows: Dataset  # a copy of each rating for each genre of its film
    leaky: bool
    digest: str

    def draw(self, size: float, rng: np.random.Generator) -> Split:
        rating = self.rows.groups
        assert rating is not None
        if self.leaky:
            sides = draw_sides(self.rows.tasks[:, 0], size, rng)
        else:
            sides = draw_sides(np.zeros(rating.max() + 1, dtype=int), size, rng)[rating]

        def part(side: int) -> Dataset:
            # Unweighted copies would pass for repeated observations without noise.
            kept = rating[sides == side]
            return replace(self.rows.take(sides == side), weights=1 / np.bincount(kept)[kept])

        return Split(part(TRAIN), part(VALID), part(TEST), clip=STARS)


def _one_hot(codes: Ints) -> Any:
    from scipy import sparse

    return sparse.identity(codes.max() + 1, format="csr")[codes]


def _tags(tags: "pd.DataFrame", films: Ints) -> Any:
    """(films, tags) rows of length one, or zero, over the tags given to two films or more."""
    from scipy import sparse

    pairs = tags.assign(tag=tags.tag.str.lower()).drop_duplicates()
    pairs = pairs[pairs.duplicated("tag", keep=False) & pairs.movieId.isin(films)]
    film = np.searchsorted(films, pairs.movieId)
    words, word = np.unique(pairs.tag.to_numpy(str), return_inverse=True)
    return sparse.csr_matrix((np.bincount(film)[film] ** -0.5, (film, word)), shape=(len(films), len(words)))
