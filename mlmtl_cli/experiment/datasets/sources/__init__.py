"""The kinds of data that a spec can name. Each pairs a data set with the way its trials are drawn."""

from importlib import import_module

from mlmtl_cli.experiment.datasets.sources.base import Source

# kind → class, in the module of the kind's name
KINDS = {
    "synthetic": "SyntheticSource",
    "table": "TableSource",
    "restaurant": "RestaurantSource",
    "consumers": "ConsumersSource",
    "shoulder_pain": "ShoulderPainSource",
    "ravdess": "RavdessSource",
    "movielens": "MovieLensSource",
    "digits": "DigitsSource",
    "mat": "MatSource",
}


def source_class(kind: str) -> type[Source]:
    return getattr(import_module(f"{__name__}.{kind}"), KINDS[kind])
