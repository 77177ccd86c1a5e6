from collections.abc import Callable
from threading import Lock
from typing import Any, Generic, TypeVar, cast

from mlmtl_cli.core.threads import cores, using_cores

Value = TypeVar("Value")


class Deferred(Generic[Value]):
    """A value that is computed when it is first asked for. What the work needed is then let go."""

    def __init__(self, work: Callable[[], Value]) -> None:
        self._work: Callable[[], Value] | None = work
        self._cores, self._lock = cores(), Lock()

    @property
    def value(self) -> Value:
        if self._work is not None:
            with self._lock:  # threads that predict the pieces of a table may all ask
                if self._work is not None:
                    with using_cores(self._cores):
                        self._value, self._work = self._work(), None
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return {"_value": self.value, "_work": None}


class DeferredField(Generic[Value]):
    """A field of a dataclass that may be given a `Deferred`, and is read as its value."""

    def __init__(self, default: Value) -> None:
        self._default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __set__(self, instance: Any, given: Value | Deferred[Value]) -> None:
        vars(instance)[self._name] = given

    def __get__(self, instance: Any, owner: type) -> Value:
        given: Any = self._default if instance is None else vars(instance)[self._name]
        return cast(Value, given.value if isinstance(given, Deferred) else given)
