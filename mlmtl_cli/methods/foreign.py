"""A researcher's own methods: scikit-learn's estimators, and classes from plugin files."""

import hashlib
import inspect
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

from mlmtl_cli.core.errors import InputError, nearest
from mlmtl_cli.methods import NAMES, get_method
from mlmtl_cli.methods.adapter import ForeignMethod, describe_error
from mlmtl_cli.methods.base import Method


@dataclass(frozen=True)
class Plugin:
    """A Python file as it was when the run began. Workers get this text, so they need no shared disk."""

    path: Path
    source: bytes

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.source).hexdigest()[:16]


def read_plugins(paths: Sequence[Path]) -> tuple[Plugin, ...]:
    plugins = tuple(
        Plugin(path, path.read_bytes()) for path in dict.fromkeys(Path(p).resolve() for p in paths)
    )
    for plugin in plugins:
        if not plugin_classes(plugin):
            raise InputError(f"{plugin.path}: defines no class with `fit` and `predict` methods.")
    return plugins


@cache
def plugin_classes(plugin: Plugin) -> dict[str, type]:
    module = ModuleType(f"mlmtl_plugin_{plugin.digest}")
    module.__file__ = str(plugin.path)
    sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up
    sys.path.append(str(plugin.path.parent))  # for the modules beside it; last, so that they shadow nothing
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(plugin.source, plugin.path, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{plugin.path}: cannot be loaded: {describe_error(error, plugin.path)}") from error
    return {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and hasattr(value, "fit") and hasattr(value, "predict")
    }


def find_method(name: str, plugins: Sequence[Plugin] = ()) -> Method:
    """A built-in method, `sklearn.<module>.<Class>`, or a plugin's `Class` or `<file>.<Class>`."""
    return _find(name.strip(), tuple(plugins))


@cache
def _find(name: str, plugins: tuple[Plugin, ...]) -> Method:
    if name.lower().startswith("sklearn."):
        return _scikit_learn(name)
    classes = [(plugin, found) for plugin in plugins for found in plugin_classes(plugin)]
    stem, _, wanted = name.replace(":", ".").rpartition(".")
    candidates = [pair for pair in classes if stem.removesuffix(".py") in ("", pair[0].path.stem)]
    matches = [pair for pair in candidates if pair[1] == wanted]
    if not matches and name.lower() in NAMES:
        return get_method(name)
    matches = matches or [pair for pair in candidates if pair[1].lower() == wanted.lower()]
    if len(matches) > 1:
        spellings = " or ".join(f"{plugin.path.stem}.{found}" for plugin, found in matches)
        raise InputError(f"several plugin classes are named {name!r}. Write {spellings}.")
    if not matches:
        known = [*NAMES, *(found for _, found in classes)]
        raise InputError(
            f"there is no method {name!r}. Did you mean {nearest(name, known)!r}? "
            "Name an estimator in full (sklearn.svm.SVR), and give a class of your own with --plugin."
        )
    plugin, found = matches[0]
    full_name = f"{plugin.path.stem}.{found}" if stem else found
    return ForeignMethod(full_name, plugin_classes(plugin)[found], plugin.path, plugin.digest)


def _scikit_learn(name: str) -> Method:
    """Only regressors and classifiers of scikit-learn's public modules, so that a spec runs nothing else."""
    import sklearn
    from sklearn.base import ClassifierMixin, RegressorMixin

    package, _, wanted = name.partition(".")[2].rpartition(".")
    public = package.lower() in sklearn.__all__ and inspect.ismodule(
        module := getattr(sklearn, package.lower())
    )
    estimators = {
        found: value
        for found, value in (vars(module).items() if public else ())
        if isinstance(value, type)
        and issubclass(value, RegressorMixin | ClassifierMixin)
        and hasattr(value, "fit")
    }
    found = nearest(wanted, estimators)
    if found is None or found.lower() != wanted.lower():
        hint = f"Did you mean {found!r}?" if found else "Write it as in sklearn.linear_model.Ridge."
        raise InputError(f"{name!r} is not a regressor or classifier of scikit-learn. {hint}")
    return ForeignMethod(f"sklearn.{package.lower()}.{found}", estimators[found])
