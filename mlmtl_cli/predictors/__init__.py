"""What a fit leaves behind: frozen records of arrays that predict.

Predicting must start quickly, so these modules import only NumPy at the top.
"""

import pkgutil
from importlib import import_module

from mlmtl_cli.core.stored import Stored
from mlmtl_cli.predictors.base import LinearPredictor, Predictor

__all__ = ["LinearPredictor", "Predictor", "predictor_kinds"]


def predictor_kinds() -> dict[str, type[Stored]]:
    """The classes that a model file may name."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return dict(Stored.kinds)
