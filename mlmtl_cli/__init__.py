"""Multilinear multitask learning."""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mlmtl_cli.core.errors import FitError, InputError
    from mlmtl_cli.estimators import MultilinearClassifier, MultilinearRegressor, load

__version__ = "0.3.0"
__all__ = ["FitError", "InputError", "MultilinearClassifier", "MultilinearRegressor", "load"]


def __getattr__(name: str) -> Any:
    # On demand, so that the command line does not pay for importing scikit-learn.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    was_collecting = gc.isenabled()
    gc.disable()  # the libraries make only lasting objects, which it would search again and again
    try:
        module = import_module(f"{__name__}.{'core.errors' if name.endswith('Error') else 'estimators'}")
    finally:
        if was_collecting:
            gc.enable()
    return getattr(module, name)
