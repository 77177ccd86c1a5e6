"""From what a user asked of a fit to a method and its checked parameters."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mlmtl_cli.core.errors import InputError, nearest
from mlmtl_cli.core.likelihoods import LIKELIHOODS
from mlmtl_cli.methods import all_methods, get_method
from mlmtl_cli.methods.base import Method
from mlmtl_cli.tables.roles import Roles


@dataclass(frozen=True)
class Settings:
    method: str | None = None
    params: Mapping[str, Any] = field(default_factory=dict)  # penalty and ranks included; a list is a grid
    loss: str | None = None  # None or "auto": logistic for labels, else squared or what `auto` chooses
    preprocess: bool = True
    seed: int = 0
    intervals: bool = True
    jobs: int | None = None  # the most cores to use


def gather_params(params: Mapping[str, Any], **named: Any) -> dict[str, Any]:
    """`params`, with the parameters that have an option of their own."""
    named = {name: value for name, value in named.items() if value is not None}
    if twice := named.keys() & params.keys():
        raise InputError(f"{min(twice)} is given twice. Remove it from the other parameters.")
    return {**params, **named}


def choose_method(settings: Settings, roles: Roles) -> Method:
    if settings.loss not in (None, "auto", *LIKELIHOODS):
        raise InputError(f"there is no loss {settings.loss!r}. Use auto, {', '.join(LIKELIHOODS)}.")
    if settings.method is not None:
        method = get_method(settings.method)
    elif roles.views:
        method = get_method("mfm-bayes")
    elif settings.params.keys() & {"penalty", "ranks"} or not settings.preprocess:
        method = get_method("mlmtl-nc")
    else:
        method = get_method("auto")
    if method.name == "item2":
        raise InputError(
            "item2 is transductive: it needs the rows to predict while it fits, so it leaves no model. "
            "Use it in `mlmtl compare` or `mlmtl run`, or fit mfm-bayes."
        )
    return method


def parse_params(
    method: Method, params: Mapping[str, Any], modes: int
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """The fixed values and the grids among `params`."""
    fixed, grids = {}, {}
    for name, value in params.items():
        if name not in method.parameters:
            raise InputError(_no_such_parameter(method, name))
        parameter = method.parameters[name]
        is_grid = _is_list(value) and len(value) > 0 and (not parameter.per_mode or _is_list(value[0]))
        try:
            values = [parameter.parse(each) for each in (value if is_grid else [value])]
            for each in values:
                method.check_params({name: each}, modes)
        except ValueError as error:
            raise InputError(f"{method.name}, {name}: {error}.") from error
        if len(values) > 1:
            grids[name] = values
        else:
            fixed[name] = values[0]
    return fixed, grids


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _no_such_parameter(method: Method, name: str) -> str:
    problem = f"{method.name} has no parameter {name!r}."
    if others := [other.name for other in all_methods() if name in other.parameters]:
        return f"{problem} Leave it out, or use a method that has it: {', '.join(others)}."
    if not method.parameters:
        return f"{problem} It takes none, so leave it out."
    return (
        f"{problem} Did you mean {nearest(name, method.parameters)!r}? It has {', '.join(method.parameters)}."
    )
