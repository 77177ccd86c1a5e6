from collections.abc import Callable
from typing import Any, Generic, TypeVar

from mlmtl_cli.core.threads import using_cores

Value = TypeVar("Value")


class Deferred(Generic[Value]):
    """A value that is computed when it is first asked for. What the work needed is then let go."""

    def __init__(self, work: Callable[[], Value]) -> None:
        self._work: Callable[[], Value] | None = work

    @property
    def value(self) -> Value:
        if self._work is not None:
            with using_cores(1):
                self._value, self._work = self._work(), None
        return self._value

    def __getstate__(self) -> dict[str, Any]:
        return {"_value": self.value, "_work": None}
