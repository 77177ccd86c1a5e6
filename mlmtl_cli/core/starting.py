"""What saves a short command its seconds. Only a program that owns its process may do these."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module


def collect_rarely() -> None:
    """Importing the libraries makes a million lasting objects, which Python would search again and again."""
    gc.set_threshold(700, 10, 1000)  # only the full searches become rare
    atexit.register(gc.freeze)


@contextmanager
def importing() -> Iterator[None]:
    """What is made meanwhile is never searched for garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@importing()
def load_trees() -> None:
    """Without LightGBM's wrappers for scikit-learn, which take longer to import than a small fit takes."""
    is_hidden = sys.modules.setdefault("sklearn", None) is None  # type: ignore[arg-type]
    try:
        import_module("mlmtl_cli.solvers.trees")
    finally:
        if is_hidden:
            del sys.modules["sklearn"]
