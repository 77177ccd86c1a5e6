"""YAML as a tree in which every value remembers where it was written."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from mlmtl_cli.core.errors import InputError

MAX_BYTES = 256 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000  # after aliases are expanded
_PLAIN_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")}


class Text(str):
    """A scalar as typed. What it means depends on the key that holds it."""


@dataclass(frozen=True)
class Node:
    value: Any  # dict[str, Node], list[Node], Text, or a value given from Python
    place: str  # such as "synthetic.yaml:12"
    folder: Path = Path()  # where relative paths start

    def key(self, name: str) -> str | None:
        """This mapping's own spelling of the key `name`."""
        keys = self.value if isinstance(self.value, dict) else ()
        return name if name in keys else next((key for key in keys if fold(key) == fold(name)), None)

    def get(self, step: str | int) -> "Node | None":
        if isinstance(self.value, list):
            return self.value[int(step)] if str(step).isdecimal() and int(step) < len(self.value) else None
        key = self.key(str(step))
        return None if key is None else self.value[key]

    def with_item(self, name: str, item: "Node") -> "Node":
        return replace(self, value=self.value | {self.key(name) or name: item})

    def merged(self, other: "Node") -> "Node":
        """This mapping, with the items of `other` in place of its own."""
        merged = self
        for name, item in other.value.items():
            merged = merged.with_item(name, item)
        return merged


def fold(key: str) -> str:
    return key.strip().casefold().replace("-", "_").replace(" ", "_")


def from_python(value: Any, place: str) -> Node:
    if isinstance(value, Mapping):
        return Node({str(key): from_python(item, place) for key, item in value.items()}, place)
    if isinstance(value, list | tuple):
        return Node([from_python(item, place) for item in value], place)
    return Node(value, place)


def read_file(path: Path) -> Node:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{path}: is over the {MAX_BYTES // 1024} kB limit of a spec. Is it the right file?")
    return _Reader(str(path), path.parent, numbered=True).read(content)


def read_option(text: str, option: str) -> Node:
    return _Reader(option, Path(), numbered=False).read(text)


class _TooLargeError(Exception):
    """Its argument marks where a limit was passed."""


class _Composer(yaml.BaseLoader):
    """Gives every scalar as text, so `1e-3` and `no` are not at the mercy of YAML 1.1."""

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

    def read(self, content: str | bytes) -> Node:
        try:
            root = yaml.compose(content, _Composer)
            return Node(Text(), self.name) if root is None else self._convert(root, root.start_mark, 0)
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
        return f"{self.name}:{mark.line + 1}" if self.numbered else self.name

    def _convert(self, node: yaml.Node, mark: Any, depth: int) -> Node:
        place = self._place(mark)
        self.values += 1
        if self.values > MAX_VALUES or depth > MAX_DEPTH:
            raise _TooLargeError(mark)
        if node.tag not in _PLAIN_TAGS:
            raise InputError(f"{place}: a spec holds only plain values. Remove the tag {node.tag!r}.")
        if isinstance(node, yaml.ScalarNode):
            return Node(Text(node.value), place, self.folder)
        if isinstance(node, yaml.SequenceNode):
            items = [self._convert(item, item.start_mark, depth + 1) for item in node.value]
            return Node(items, place, self.folder)
        own: dict[str, Node] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(
                    f"{self._place(key.start_mark)}: a key must be a name, not a list or mapping."
                )
            converted = self._convert(item, key.start_mark, depth + 1)
            if key.value in own:
                raise given_twice(key.value, own[key.value], converted)
            own[key.value] = converted
        if (bases := own.pop("<<", None)) is None:
            return Node(own, place, self.folder)
        inherited: dict[str, Node] = {}
        for base in bases.value if isinstance(bases.value, list) else [bases]:
            if not isinstance(base.value, dict):
                raise InputError(f"{bases.place}: `<<` takes a mapping, such as `<<: *defaults`.")
            inherited = base.value | inherited
        overridden = set(map(fold, own))
        kept = {key: item for key, item in inherited.items() if fold(key) not in overridden}
        return Node(kept | own, place, self.folder)


def given_twice(key: str, first: Node, second: Node) -> InputError:
    return InputError(f"{second.place}: {key!r} is given twice, here and at {first.place}. Keep one.")
