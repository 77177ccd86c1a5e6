"""Restaurant & Consumer data, in the 45-feature encoding of Romera-Paredes et al. (2013)."""

from pathlib import Path

import numpy as np
import pandas as pd

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.loaders import Tables, read_columns, read_csv

ASPECTS = ("rating", "food_rating", "service_rating")

# column → one indicator for each entry; "|" joins values that share an indicator
INDICATORS = {
    "alcohol": ("No_Alcohol_Served", "Wine-Beer", "Full_Bar"),
    "dress_code": ("formal",),
    "accessibility": ("no_accessibility", "partially", "completely"),
    "price": ("low", "medium", "high"),
    "Rambience": ("familiar",),
    "franchise": ("t",),
    "area": ("open",),
    "smoking_area": ("none|not permitted", "only at bar", "section", "permitted"),
    "other_services": ("Internet", "variety"),
}
CUISINES = (
    *("Italian", "Mexican", "Fast_Food", "Burgers", "International", "Cafeteria", "Cafe-Coffee_Shop"),
    *("Contemporary", "Japanese", "Seafood", "Chinese", "Bar", "Bar_Pub_Brewery", "Pizzeria"),
    *("Mediterranean", "American", "Family", "Breakfast-Brunch", "Bakery", "Regional", "Vietnamese"),
    *("Armenian", "Game"),
)


def read(folder: Path) -> Tables:
    """`visits`: userID, placeID and three scores. `features`: those of each visit's restaurant."""
    path = folder / "rating_final.csv"
    visits = read_columns(path, {"userID": str, "placeID": int} | dict.fromkeys(ASPECTS, float))
    places = _encode_places(folder)
    unknown = visits.placeID[~visits.placeID.isin(places.index)]
    if len(unknown):
        raise InputError(
            f"{path}:{unknown.index[0] + 2}: restaurant {unknown.iloc[0]} is not in geoplaces2.csv. "
            "Replace both files with fresh copies."
        )
    return {"visits": visits, "features": places.loc[visits.placeID].reset_index(drop=True)}


def read_profiles(folder: Path) -> pd.DataFrame:
    """What each consumer said of themselves, by userID. Only one spec needs this file."""
    profiles = read_csv(folder / "userprofile.csv", index_col="userID", na_values="?")
    return profiles[~profiles.index.duplicated()].add_prefix("consumer_")


def _encode_places(folder: Path) -> pd.DataFrame:
    types = {"placeID": int, "latitude": float, "longitude": float} | dict.fromkeys(INDICATORS, str)
    places = read_columns(folder / "geoplaces2.csv", types).drop_duplicates("placeID").set_index("placeID")
    served = read_columns(folder / "chefmozcuisine.csv", {"placeID": int, "Rcuisine": str})
    # Four decimals, with ties going up whichever side of the tie their binary value lies.
    features = {name: np.floor(places[name] * 1e4 + 0.5 + 1e-6) / 1e4 for name in ("latitude", "longitude")}
    for column, entries in INDICATORS.items():
        features |= {f"{column}={entry}": places[column].isin(entry.split("|")) for entry in entries}
    for cuisine in CUISINES:
        features[f"cuisine={cuisine}"] = places.index.isin(served.placeID[served.Rcuisine == cuisine])
    return pd.DataFrame(features | {"constant": 1.0}, index=places.index).astype(float)
