"""MovieLens ratings, with each film's genres and tags."""

from pathlib import Path

from mlmtl_cli.experiment.datasets.loaders import Tables, read_columns


def read(folder: Path) -> Tables:
    return {
        "ratings": read_columns(folder / "ratings.csv", {"userId": int, "movieId": int, "rating": float}),
        "movies": read_columns(folder / "movies.csv", {"movieId": int, "genres": str}),
        "tags": read_columns(folder / "tags.csv", {"movieId": int, "tag": str}),
    }
