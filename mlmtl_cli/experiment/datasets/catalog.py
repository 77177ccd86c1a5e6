"""The public data sets: who made each, on what terms, where it comes from and which files it needs."""

import os
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from platformdirs import user_cache_path

from mlmtl_cli.core.errors import InputError, nearest

if TYPE_CHECKING:
    from mlmtl_cli.experiment.datasets.loaders import Sketch, Tables

UCI = "https://archive.ics.uci.edu/static/public"


@dataclass(frozen=True)
class Entry:
    name: str  # its folder in the data directory
    loader: str  # its module in `loaders`
    title: str
    citation: str
    licence: str
    forms: tuple[tuple[str, ...], ...]  # it is present if every glob of one form matches
    url: str | None = None  # a zip archive
    members: str = ""  # a pattern for the names of the archive's files to keep
    digest: str | None = None  # of the parsed tables behind the published results
    sketch: "Sketch | None" = None  # of the same tables, for a copy that is rounded otherwise
    automatic: bool = False  # small and openly licensed, so `run` may download it unasked
    alias: str | None = None  # the experiment that uses it, if named otherwise

    def is_in(self, folder: Path) -> bool:
        return any(all(any(folder.glob(pattern)) for pattern in form) for form in self.forms)

    def read(self, folder: Path) -> "Tables":
        return import_module(f"mlmtl_cli.experiment.datasets.loaders.{self.loader}").read(folder)

    def by_hand(self, data_dir: Path) -> str:
        """How to get it without this program's help."""
        wanted = ", ".join(pattern.removeprefix("**/") for pattern in self.forms[0])
        origin = (
            f"Download {self.url}" if self.url else "Ask its makers for it, under their signed agreement,"
        )
        return f"{origin} and put {wanted} in {data_dir / self.name}."


_VIEWS = tuple(f"mfeat-{view}" for view in ("fou", "fac", "kar", "pix", "zer", "mor"))
_ENTRIES = (
    Entry(
        name="restaurant",
        alias="consumers",
        loader="restaurant",
        title="Restaurant & Consumer: 1161 visits by 138 consumers, each with three scores",
        citation="Vargas-Govea, González-Serna and Ponce-Medellín (2011), doi:10.24432/C5DP41",
        licence="CC BY 4.0",
        forms=(("rating_final.csv", "geoplaces2.csv", "chefmozcuisine.csv"),),
        url=f"{UCI}/232/restaurant+consumer+data.zip",
        members=r"\w+\.csv|README",
        digest="f4e1a6b8449847ac82e03f1deab271e46f3b2b61bdaeea0e8e7fdb2c332749d9",
        sketch=("ae4feeda8a21b2b5f167f97d9992c624", (-9.20481, 3.43581, -20.04057, -1.61567)),
        automatic=True,
    ),
    Entry(
        name="mfeat",
        alias="digits",
        loader="mfeat",
        title="Multiple Features: 2000 handwritten digits in six views",
        citation="Duin (1998), doi:10.24432/C5HC70; van Breukelen, Duin, Tax and den Hartog (1998)",
        licence="CC BY 4.0",
        forms=(_VIEWS, tuple(f"{view}.csv" for view in _VIEWS)),
        url=f"{UCI}/72/multiple+features.zip",
        members=r"mfeat-\w{3}|mfeat\.info",
        digest="c4acdf6c3f6919e786ddf6b9992fffeb649dd22ae6d52d07ea5c3bc46ce69f4a",
        sketch=("1f67fd4f33cf49ccbbbf758c7f71fa74", (-149.13208, 133.36174, -4.84102, 42.66209)),
        automatic=True,
    ),
    Entry(
        name="parkinsons",
        loader="parkinsons",
        title="Parkinsons Telemonitoring: 5875 voice recordings of 42 people, with two symptom scores",
        citation="Tsanas, Little, McSharry and Ramig (2010), doi:10.24432/C5ZS3N",
        licence="CC BY 4.0",
        forms=(("parkinsons_updrs.data",),),
        url=f"{UCI}/189/parkinsons+telemonitoring.zip",
        members=r"parkinsons_updrs\.(data|names)",
        digest="4102580b0c0172fc6745326bf6f7e984030b929b3ad3b9591367271c27b8674e",
        sketch=("845f036abfabc5fd08a69abafdee0eb2", (8.89421, -17.48176, -19.18563, 18.41424)),
        automatic=True,
    ),
    Entry(
        name="ml-latest-small",
        alias="movielens",
        loader="movielens",
        title="MovieLens (September 2018): 100,836 ratings by 610 users, with genres and tags",
        citation="Harper and Konstan (2015), doi:10.1145/2827872",
        licence="GroupLens's own, in its README.txt: for research; no commercial use without permission",
        forms=(("ratings.csv", "movies.csv", "tags.csv"),),
        url="https://files.grouplens.org/datasets/movielens/ml-latest-small.zip",
        members=r"\w+\.csv|README\.txt",
        digest="0ef4ffb6566eba9f36076722acb8c2d98210a03a1c15ae0c1ddc827372582e3f",
        sketch=("44c8bd191623eb797959ee36c42794f8", (-50.40139, 35.29965, 25.90854, -74.63679)),
    ),
    Entry(
        name="ravdess_landmarks",
        alias="ravdess",
        loader="ravdess",
        title="RAVDESS face tracking, a stand-in for shoulder_pain; its intensities are OpenFace's estimates",
        citation="Swanson, Livingstone and Russo (2019), doi:10.5281/zenodo.3255102; "
        "Livingstone and Russo (2018)",
        licence="CC BY-NC-SA 4.0: no commercial use",
        forms=(("**/01-??-??-??-??-??-??.csv",), ("landmarks.csv.gz",)),
        url="https://zenodo.org/records/3255102/files/FacialTracking_Actors_01-24.zip",
        members=r"01-\d\d-0[34]-\d\d-\d\d-\d\d-(0[1-9]|1[0-2])\.csv",  # happy and sad clips of actors 1 to 12
        digest="b41090083ca13197311b89f0fadf1d56fefd05336b1b157963adbeab458eef55",
        sketch=("cb182be7736b296de7b26f83ceb596df", (392.64635, 262.46646, 559.89522, -283.06848)),
    ),
    Entry(
        name="shoulder_pain",
        loader="shoulder_pain",
        title="UNBC-McMaster Shoulder Pain; its loader has not met the real files",
        citation="Lucey, Cohn, Prkachin, Solomon and Matthews (2011)",
        licence="a signed agreement with its makers",
        forms=(("AAM_landmarks", "Frame_Labels/FACS"),),
    ),
)
CATALOG = {entry.name: entry for entry in _ENTRIES}


def get_entry(name: str) -> Entry:
    known = {key: entry for entry in CATALOG.values() for key in (entry.name, entry.alias) if key}
    if name.lower() not in known:
        raise InputError(
            f"there is no data set {name!r}. Did you mean {nearest(name, known)!r}? See `mlmtl data list`."
        )
    return known[name.lower()]


def default_data_dir() -> Path:
    """$MLMTL_DATA, else `data/` in a checkout, else the user's cache."""
    if chosen := os.environ.get("MLMTL_DATA"):
        return Path(chosen).expanduser()
    root = Path(__file__).resolve().parents[3]
    if (root / "pyproject.toml").is_file() and (root / "experiments").is_dir():
        return root / "data"
    return user_cache_path("mlmtl")
