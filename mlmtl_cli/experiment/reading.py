"""YAML as plain dicts and lists of Text, in which every key and value remembers where it was written."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from mlmtl_cli.core.errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000  # after aliases are expanded
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?")
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_NULLS = ("", "~", "null", "Null", "NULL", "None")


class Text(str):
    """A scalar as typed. What it means depends on the key that holds it, so `007` and `no` may stay text."""

    place = "spec"  # such as "synthetic.yaml:12"
    folder = Path()  # where a relative path starts

    def reading(self, text: str) -> "Text":
        """Other text, written at the same place."""
        other = Text(text)
        vars(other).update(vars(self))
        return other


def guess(value: Any) -> Any:
    """`value` with its Text read as numbers, booleans and None, where no declared type says what it is."""
    if isinstance(value, dict):
        return {str(key): guess(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [guess(item) for item in value]
    if not isinstance(value, Text):
        return value
    word = value.strip()
    if _NUMBER.fullmatch(word):
        return int(word) if word.lstrip("+-").isdecimal() and len(word) <= 30 else float(word)
    return None if word in _NULLS else _BOOLEANS.get(word.lower(), str(value))


def fold(key: str) -> str:
    return key.strip().casefold().replace("-", "_").replace(" ", "_")


def spelling(mapping: Any, name: str) -> str | None:
    """The key of `mapping` that stands for `name`."""
    keys = [key for key in mapping if fold(key) == fold(name)] if isinstance(mapping, Mapping) else []
    return min(keys, key=lambda key: key != name, default=None)


def lookup(mapping: Any, name: str) -> Any:
    key = spelling(mapping, name)
    return None if key is None else mapping[key]


def merged(mapping: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    replaced = set(map(fold, changes))
    return {key: item for key, item in mapping.items() if fold(key) not in replaced} | dict(changes)


def place_of(value: Any, default: str = "spec") -> str:
    """Where a value was written: a mapping or list is where its first key or item is."""
    while isinstance(value, dict | list) and value:
        value = next(iter(value))
    return getattr(value, "place", default)


def given_twice(key: str, first: str | None, second: str) -> InputError:
    return InputError(f"{place_of(second)}: {key!r} is given twice, here and at {place_of(first)}. Keep one.")


def read_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: is over the {MAX_BYTES // 1024} kB limit of a spec. Is it the right file?")
    return _Reader(str(path), path.parent, numbered=True).read(content)


def read_option(text: str, option: str) -> Any:
    return _Reader(option, Path(), numbered=False).read(text)


class _TooLargeError(Exception):
    """Its argument marks where a limit was passed."""


class _Composer(yaml.BaseLoader):
    depth = values = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth, self.values = self.depth + 1, self.values + 1
        if self.depth > MAX_DEPTH or self.values > 2 * MAX_VALUES:  # keys are counted here too
            raise _TooLargeError(self.peek_event().start_mark)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


@dataclass
class _Reader:
    name: str
    folder: Path
    numbered: bool
    values: int = 0

    def read(self, content: str | bytes) -> Any:
        try:
            root = yaml.compose(content, _Composer)
            return self._text("", None) if root is None else self._convert(root, 0)
        except _TooLargeError as error:
            raise InputError(
                f"{self._place(error.args[0])}: the spec expands to over {MAX_VALUES:,} values or "
                f"{MAX_DEPTH} levels. Use fewer values or aliases, and no alias inside itself."
            ) from None
        except yaml.MarkedYAMLError as error:
            started = error.context_mark
            context = f" ({error.context}, line {started.line + 1})" if started else ""
            fix = "Indent with spaces" if "'\\t'" in str(error) else "Check brackets, quotes and indentation"
            place = self._place(error.problem_mark)
            raise InputError(f"{place}: not valid YAML: {error.problem}{context}. {fix}.") from error
        except yaml.YAMLError as error:
            raise InputError(f"{self.name}: is not UTF-8 text. Save it as UTF-8.") from error

    def _place(self, mark: Any) -> str:
        return f"{self.name}:{mark.line + 1}" if self.numbered and mark else self.name

    def _text(self, value: str, mark: Any) -> Text:
        text = Text(value)
        text.place, text.folder = self._place(mark), self.folder
        return text

    def _convert(self, node: yaml.Node, depth: int) -> Any:
        place = self._place(node.start_mark)
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise _TooLargeError(node.start_mark)
        if node.tag not in _PLAIN_TAGS:
            raise InputError(f"{place}: a spec holds only plain values. Remove the tag {node.tag!r}.")
        if isinstance(node, yaml.ScalarNode):
            return self._text(node.value, node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, depth + 1) for item in node.value]
        own: dict[str, Any] = {}
        for written, item in node.value:
            if not isinstance(written, yaml.ScalarNode):
                raise InputError(
                    f"{self._place(written.start_mark)}: a key must be a name, not a list or mapping."
                )
            key = self._text(written.value, written.start_mark)
            if key in own:
                raise given_twice(key, spelling(own, key), key)
            own[key] = self._convert(item, depth + 1)
        bases = own.pop("<<", [])
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise InputError(f"{place_of(base)}: `<<` takes a mapping, such as `<<: *defaults`.")
            own = merged(base, own)
        return own
