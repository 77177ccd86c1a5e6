"""From what a user asked of a fit to a method and its checked parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from mlmtl_cli.core.errors import InputError, nearest
from mlmtl_cli.core.likelihoods import LIKELIHOODS
from mlmtl_cli.methods import all_methods, default_name, get_method
from mlmtl_cli.methods.base import Method
from mlmtl_cli.tables.roles import Roles
from mlmtl_cli.tables.table import Table


@dataclass(frozen=True)
class Settings:
    method: str | Method | None = None
    params: Mapping[str, Any] = field(default_factory=dict)  # penalty and ranks included; a list is a grid
    loss: str | None = None  # None or "auto": logistic for labels, else squared or what `auto` chooses
    preprocess: bool = True
    seed: int = 0
    intervals: bool = True
    _: KW_ONLY
    only_predicts: bool = False  # the model is scored and dropped, so it needs no effects or progress
    jobs: int | None = None  # the most cores to use
    attributes: Sequence[Table] = ()
    scheduler: str | None = None  # a dask scheduler, for the blocks of a large panel


def gather_params(params: Mapping[str, Any], **named: Any) -> dict[str, Any]:
    """`params`, with the parameters that have an option of their own."""
    named = {name: value for name, value in named.items() if value is not None}
    if twice := named.keys() & params.keys():
        raise InputError(f"{min(twice)} is given twice. Remove it from the other parameters.")
    return {**params, **named}


def choose_method(settings: Settings, roles: Roles) -> Method:
    if settings.loss not in (None, "auto", *LIKELIHOODS):
        raise InputError(f"there is no loss {settings.loss!r}. Use auto, {', '.join(LIKELIHOODS)}.")
    if isinstance(settings.method, Method):
        return settings.method
    method = get_method(
        settings.method or default_name(bool(roles.views), settings.params, settings.preprocess)
    )
    method.refuse_if_transductive()
    if settings.attributes and not method.takes_attributes:
        raise InputError(f"{method.name} takes no attributes. Use the method auto, or join them to the rows.")
    if (roles.rising or roles.falling) and not method.takes_directions:
        raise InputError(f"{method.name} cannot keep an effect to one direction. Use the method auto.")
    return method


def parse_params(
    method: Method, params: Mapping[str, Any], modes: int
) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    """The fixed values and the grids among `params`."""
    fixed, grids = {}, {}
    for name, value in params.items():
        if name not in method.parameters:
            raise InputError(_no_such_parameter(method, name))
        try:
            parsed = method.parse(name, value, modes)
        except ValueError as error:
            raise InputError(f"{method.name}, {name}: {error}.") from error
        if isinstance(parsed, list) and len(parsed) > 1:
            grids[name] = parsed
        else:
            fixed[name] = parsed[0] if isinstance(parsed, list) else parsed
    return fixed, grids


def _no_such_parameter(method: Method, name: str) -> str:
    problem = f"{method.name} has no parameter {name!r}."
    if others := [other.name for other in all_methods() if name in other.parameters]:
        return f"{problem} Leave it out, or use a method that has it: {', '.join(others)}."
    if not method.parameters:
        return f"{problem} It takes none, so leave it out."
    return (
        f"{problem} Did you mean {nearest(name, method.parameters)!r}? It has {', '.join(method.parameters)}."
    )
