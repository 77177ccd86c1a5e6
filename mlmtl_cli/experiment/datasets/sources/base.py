"""What a spec's `data:` mapping must provide."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

import numpy as np

from mlmtl_cli.core.arrays import Floats, Ints
from mlmtl_cli.core.dataset import Dataset
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.sections import Section


class MissingDataError(InputError):
    """A data set is not on this machine. The message says how to get it."""


@dataclass(frozen=True, eq=False)
class Split:
    train: Dataset
    valid: Dataset
    test: Dataset
    intercept: bool = False  # the rows were centred, scaled and given a constant column
    restore: Callable[[Floats, Ints], Floats] | None = None  # (targets or scores, tasks) → the user's units
    clip: tuple[float, float] | None = None  # predictions are clipped to this range before scoring


class Loaded(Protocol):
    """Data in memory. It is pickled to the workers, where its arrays may be read-only."""

    @property
    def digest(self) -> str:
        """A hash of the parsed content."""

    def draw(self, size: float, rng: np.random.Generator) -> Split:
        """One trial's rows. From equal `rng`s, all sizes get the same test rows, and nested training rows."""


@runtime_checkable
class DrawsTrials(Protocol):
    """Loaded data whose trials depend on each other, as folds do."""

    @property
    def digest(self) -> str: ...

    def draw_trial(self, size: float, trial: int, seed: int) -> Any:
        """The Split, or TableSplit, of trial 0, 1, …; `seed` is the spec's, the same for every trial."""


class Source(Section):
    """The options of one `kind` of data. Subclasses declare `kind` as a Literal."""

    kind: str

    size_label: ClassVar[str] = "Training rows a task, m"

    @property
    def loss(self) -> str:
        """The loss that suits the targets."""
        return "squared"

    @property
    def modes(self) -> int:
        """The number of task modes."""
        raise NotImplementedError

    def check_size(self, size: float) -> None:
        """Raise ValueError, with the cause and the fix, if `size` cannot be a training size."""
        if size != int(size):
            raise ValueError(f"{size} is not a whole number of rows")

    def load(self, data_dir: Path) -> Loaded | DrawsTrials:
        raise NotImplementedError
