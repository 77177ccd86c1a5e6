"""The base of every mapping in a spec. Pydantic validates it, and its complaints are traced to lines."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, field_validator, model_validator

from mlmtl_cli.core.errors import InputError, nearest
from mlmtl_cli.experiment.reading import Text, fold, given_twice, guess, place_of, spelling

Model = TypeVar("Model", bound=BaseModel)


def _beside_its_file(path: Any) -> Any:
    return path.folder / os.path.expanduser(path) if isinstance(path, Text) else path


SpecPath = Annotated[Path, BeforeValidator(_beside_its_file)]
Guessed = Annotated[Any, BeforeValidator(guess)]


class Section(BaseModel):
    """Letter case does not matter in keys and choices, and one value may stand for a list of one."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _spell_keys(cls, given: Any) -> Any:
        return known_keys(given, cls.model_fields) if isinstance(given, dict) else given

    @field_validator("*", mode="wrap")
    @classmethod
    def _read_leniently(cls, value: Any, validate: Any, info: Any) -> Any:
        if isinstance(value, Text) and guess(value) is None:
            with suppress(ValidationError):
                return validate(None)
        try:
            return validate(value)
        except ValidationError as error:
            complaint = error
        readings = [_tidied(value)]
        if not isinstance(value, list | tuple | dict | None):
            readings += [[value], [_tidied(value)]] if value != "" else [[]]
        for reading in readings:
            try:
                return validate(reading)
            except ValidationError as error:
                if complaint.errors()[0]["type"] in ("tuple_type", "list_type"):
                    complaint = error
        raise complaint


def _tidied(value: Any) -> Any:
    """Choices in lower case, and numbers such as 1e3 as numbers, which pydantic then takes for integers."""
    if isinstance(value, list):
        return [_tidied(item) for item in value]
    if not isinstance(value, Text):
        return value
    return guess(value) if type(guess(value)) in (int, float) else value.reading(fold(value))


def known_keys(mapping: Any, valid: Iterable[str], owner: str = "") -> dict[str, Any]:
    """The items of a mapping, under the spelling that `valid` gives their keys."""
    valid = dict.fromkeys(valid)
    if not isinstance(mapping, Mapping):
        raise InputError(
            f"{place_of(mapping)}: expected `key: value` pairs here, such as `{next(iter(valid))}: …`."
        )
    items: dict[str, Any] = {}
    for key, item in mapping.items():
        if (name := spelling(valid, key)) is None:
            raise InputError(
                f"{place_of(key)}: unknown key {key!r}{owner and ' for ' + owner}. "
                f"The nearest valid key is {nearest(key, valid)!r}."
            )
        if name in items:
            raise given_twice(name, spelling(items, name), key)
        items[key.reading(name) if isinstance(key, Text) else name] = item
    return items


def validate(model: type[Model], given: Any) -> Model:
    try:
        return model.model_validate(given)
    except ValidationError as error:
        raise _explain(error, given) from None


@contextmanager
def blame(value: Any, key: str) -> Iterator[None]:
    """Report a ValueError as the fault of `key`, whose value is `value`."""
    try:
        yield
    except ValueError as error:
        cause = str(error) if str(error).endswith((".", "?")) else f"{error}."
        raise InputError(f"{place_of(value)}: {key and key + ': '}{cause}{_list_hint(value)}") from error


def _explain(error: ValidationError, root: Any) -> InputError:
    # Each member of a union complains; the complaint that reaches deepest is about the one that was meant.
    located = [(*_locate(root, problem["loc"]), problem) for problem in error.errors()]
    value, place, path, problem = max(
        (found for found in located if found[2][:1] == located[0][2][:1]),
        key=lambda found: (len(found[2]), not found[3]["type"].endswith("_type")),
    )
    if problem["type"] == "missing":
        cause = f"the key {problem['loc'][-1]!r} is missing. Add it"
    elif problem["type"] == "model_type":
        cause = "expected `key: value` pairs here"
    elif problem["type"] == "value_error":
        if isinstance(raised := problem["ctx"]["error"], InputError):  # it names its own line
            return raised
        cause = str(raised).rstrip(".")
    else:
        expected = problem["msg"].partition(", unable to")[0].replace(" after validation", "")
        cause = re.sub(r"^(Input|Tuple|List|String|Value) ", "", expected).replace("tuple", "list")
        cause += "" if isinstance(value, dict | list) else f", not {str(value)[:60]!r}"
    key = ".".join(step for step in path if not step.isdecimal())
    return InputError(f"{place}: {key and key + ': '}{cause}.{_list_hint(value)}")


def _locate(value: Any, steps: Iterable[str | int]) -> tuple[Any, str, list[str]]:
    """The value that `steps` lead to, its place, and the steps that were keys or positions."""
    place, path = place_of(value), []
    for step in steps:
        if isinstance(value, list) and isinstance(step, int) and step < len(value):
            value, place = value[step], place_of(value[step], place)
        elif (key := spelling(value, str(step))) is not None:
            value, place = value[key], place_of(key, place)
        else:
            continue
        path.append(str(step))
    return value, place, path


def _list_hint(value: Any) -> str:
    return " A list goes in [brackets]." if isinstance(value, Text) and "," in value else ""
