"""Data prepared for many fits."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from mlmtl_cli.core.dataset import Dataset, Sample
from mlmtl_cli.core.stats import TaskStats

T = TypeVar("T")


class Problem:
    """Rows or statistics, and the work that one method's fits of them share, such as a factorisation.

    Such work alters rounding. Since it is kept here, no method's result depends on which ran before it.
    """

    def __init__(self, data: Sample) -> None:
        self.data = data
        self._built: dict[Hashable, Any] = {}

    @property
    def rows(self) -> Dataset:
        if self.data.rows is None:
            raise TypeError("this method needs rows, but was given their statistics")
        return self.data.rows

    @property
    def stats(self) -> TaskStats:
        return self.data.stats

    def once(self, build: Callable[..., T], *arguments: Hashable) -> T:
        """`build(self, *arguments)`, which is called only the first time."""
        if (key := (build, *arguments)) not in self._built:
            self._built[key] = build(self, *arguments)
        return self._built[key]
