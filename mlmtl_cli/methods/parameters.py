"""The types of which a method's parameter model is made."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, WrapValidator


class Parameters(BaseModel):
    """What a user may set. It checks one value at a time, since a method tunes or defaults the others."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False, validate_assignment=True, defer_build=True)


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _each_mode(value: Any, parse: Callable[[Any], Any], info: ValidationInfo) -> Any:
    if not isinstance(value, list):
        return parse(value)
    if info.context and len(value) != (modes := info.context["modes"]) + 1:
        raise ValueError(
            f"{info.field_name} lists {len(value)} values, but there are {modes + 1} modes: the features, "
            f"then {modes} task mode(s). Give one value for each, or one number for all"
        )
    return tuple(map(parse, value))


Number = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(ge=1e-12)]
Index = Annotated[int, Field(ge=0), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
LIST_IS_ONE_VALUE = object()  # marks a parameter whose grids are lists of lists
EACH_MODE = WrapValidator(_each_mode)  # one value for all modes, or a tuple with the feature mode's first


class Iterations(Parameters):
    max_iter: Count = Field(description="the most iterations")


class Stopping(Iterations):
    tol: Number = Field(
        description="relative duality gap, or relative gain of an iteration, at which to stop"
    )
