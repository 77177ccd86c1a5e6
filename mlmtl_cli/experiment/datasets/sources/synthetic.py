"""Generated data: each trial draws a new low-rank weight tensor, and rows from it."""

import hashlib
import math
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, PositiveInt, model_validator

from mlmtl_cli.experiment.datasets.sources.base import Source, Split
from mlmtl_cli.experiment.datasets.synthetic import draw_nested_rows, draw_rows, tucker_weights

MAX_CELLS = 500_000_000  # feature values in one trial, 4 GB
MAX_MODES = 16

Share = Annotated[float, Field(ge=0, lt=1)]


class SyntheticSource(Source):
    kind: Literal["synthetic"] = "synthetic"
    dims: tuple[PositiveInt, ...] = Field((10, 10, 10), min_length=2, max_length=MAX_MODES)  # features first
    ranks: PositiveInt | tuple[PositiveInt, ...] = 3
    noise: float = Field(0.1, ge=0, allow_inf_nan=False)  # a standard deviation
    generator: Literal["rescaled", "literal"] = "rescaled"
    signal_variance: float = Field(0.4, gt=0, allow_inf_nan=False)  # of the rescaled generator
    valid_rows: PositiveInt = 50  # for each task
    test_rows: PositiveInt = 100
    empty: Share = 0.0  # of the tasks have no training or validation rows
    ragged: Share = 0.0  # a task's training rows are uniform within this share of m

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if isinstance(self.ranks, tuple) and len(self.ranks) != len(self.dims):
            raise ValueError(f"ranks lists {len(self.ranks)} values, but dims lists {len(self.dims)}")
        self.check_size(1)
        return self

    @property
    def modes(self) -> int:
        return len(self.dims) - 1

    def check_size(self, size: float) -> None:
        super().check_size(size)
        if math.prod(self.dims) * (int(size) + self.valid_rows + self.test_rows) > MAX_CELLS:
            raise ValueError(
                f"one trial would hold more than {MAX_CELLS:,} feature values. Use smaller dims or fewer rows"
            )

    def load(self, data_dir: Path) -> Self:
        return self

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    def draw(self, size: float, rng: np.random.Generator) -> Split:
        variance = self.signal_variance if self.generator == "rescaled" else None
        weights = tucker_weights(self.dims, self.ranks, rng, variance)
        tasks = math.prod(self.dims[1:])
        # Every draw before the last is the same whatever the size, the noise and the share of empty tasks.
        has_rows = rng.permutation(tasks) >= min(round(self.empty * tasks), tasks - 1)
        spread = int(self.ragged * size)
        rows = (int(size) - spread + np.floor(rng.random(tasks) * (2 * spread + 1)).astype(int)) * has_rows
        test = draw_rows(weights, self.test_rows, rng, self.noise)
        valid = draw_nested_rows(weights, self.valid_rows * has_rows, rng, self.noise)
        return Split(draw_nested_rows(weights, rows, rng, self.noise), valid, test)
