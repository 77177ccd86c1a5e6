from collections.abc import Callable
from typing import Any

from numba import njit

# Sums may be reordered, so that they vectorise; infinities and NaN still propagate.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


def compiled(function: Callable[..., Any]) -> Any:
    try:
        return njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # there is no folder that the cache may be written to, so each process compiles
        return njit(function, **_OPTIONS)


def inlined(function: Callable[..., Any]) -> Any:
    """For a step of a compiled loop that is too short to bear the cost of a call."""
    return njit(function, forceinline=True, **_OPTIONS)
