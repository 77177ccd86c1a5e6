"""The table of named methods. To add one, write a module with a METHODS tuple and list it here."""

from collections.abc import Collection, Iterator
from importlib import import_module

from mlmtl_cli.core.errors import InputError, nearest
from mlmtl_cli.methods.base import Method

# Modules load on demand, since some import scikit-learn or numba.
MODULES = {
    "ridge": ("rr",),
    "convex": ("mtl-c", "mlmtl-c", "latent", "scaled-latent"),
    "factorised": ("mtl-nc", "mlmtl-nc", "cp"),
    "grouped": ("grr", "gmtl-c", "gmtl-nc"),
    "averages": ("mean", "task-mean", "last", "seasonal-naive"),
    "pooled": ("pooled",),
    "boosting": ("boosting",),
    "mixed": ("effects", "bayes"),
    "auto": ("auto",),
    "machines": ("mfm-t", "mfm-f", "mfm-f-s", "mfm-bayes", "fm", "tf"),
    "multiview": ("rmtfl", "item2", "csl-mtmv"),
}
NAMES = {name: module for module, names in MODULES.items() for name in names}

# What `mlmtl compare` runs unless it is told which, without views and with them.
BASELINES = "mean", "task-mean", "last", "seasonal-naive", "pooled"
COMPARED = *BASELINES, "boosting", "rr", "mtl-c", "mlmtl-c", "mlmtl-nc", "effects", "bayes", "auto"
COMPARED_ON_VIEWS = *BASELINES, "fm", "tf", "rmtfl", "mfm-t", "mfm-f", "mfm-f-s", "mfm-bayes"


def default_name(has_views: bool, given: Collection[str], preprocess: bool) -> str:
    """The method for a user who named none, but may have `given` some parameters."""
    if has_views:
        return "mfm-bayes"
    return "mlmtl-nc" if {"penalty", "ranks"} & set(given) or not preprocess else "auto"


def get_method(name: str) -> Method:
    folded = name.strip().lower()
    if folded not in NAMES:
        raise InputError(
            f"there is no method {name!r}. Did you mean {nearest(name, NAMES)!r}? See `mlmtl methods`."
        )
    return next(
        method for method in import_module(f"{__name__}.{NAMES[folded]}").METHODS if method.name == folded
    )


def all_methods() -> Iterator[Method]:
    return map(get_method, NAMES)
