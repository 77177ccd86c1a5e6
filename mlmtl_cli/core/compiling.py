from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

# Sums may be reordered, so that they vectorise; infinities and NaN still propagate.
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy"}


class _QuickCache(FunctionCache):
    """Numba's own cache first loads the whole compiler, which takes a tenth of a second. Code that is
    compiled already needs only the runtime."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        only_runtime = target_context.subtarget(refresh=partial(rtsys.initialize, target_context))
        return super().load_overload(sig, only_runtime)


def compiled(function: Callable[..., Any]) -> Any:
    kernel: Any = njit(function, **_OPTIONS)
    with suppress(RuntimeError):  # no folder may be written to, so each process compiles
        kernel._cache = _QuickCache(function)
    return kernel
