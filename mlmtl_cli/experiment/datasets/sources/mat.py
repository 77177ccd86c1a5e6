"""The ready-made draws of Lu et al. (2017), for those who hold their FOX, DBLP or other .mat files."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.sources.base import MissingDataError, Split
from mlmtl_cli.experiment.datasets.sources.shares import SharesSource
from mlmtl_cli.experiment.sections import SpecPath


class MatSource(SharesSource):
    kind: Literal["mat"] = "mat"
    folder: SpecPath
    prefix: str  # fox-t2-1.mat has the prefix fox, and is draw 1 at a training share of 0.2
    targets: Literal["classes", "ratings"] = "classes"
    clip: tuple[float, float] | None = None

    @property
    def loss(self) -> str:
        return "logistic" if self.targets == "classes" else "squared"

    def check_size(self, size: float) -> None:
        if size not in (0.1, 0.2, 0.3, 0.4, 0.5):
            raise ValueError(f"{size} is not a file's training share; give 0.1 for t1, 0.2 for t2, and so on")

    def load(self, data_dir: Path) -> "Draws":
        named = re.compile(re.escape(self.prefix) + r"-t\d-\d+\.mat")
        paths = sorted(path for path in self.folder.glob("*.mat") if named.fullmatch(path.name))
        if not paths:
            raise MissingDataError(
                f"{self.folder}: holds no file named like {self.prefix}-t1-1.mat. Put the authors' files "
                "there, or correct data.folder and data.prefix."
            )
        content = hashlib.sha256()
        for path in paths:
            with path.open("rb") as file:
                content.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
        return Draws(self, tuple(path.name for path in paths), content.hexdigest())


@dataclass(frozen=True, eq=False)
class Draws:
    """Each trial reads its own file, since thirty draws of a large set need not fit in memory together."""

    source: MatSource
    names: tuple[str, ...]
    digest: str

    def draw_trial(self, size: float, trial: int, seed: int) -> Split:
        from mlmtl_cli.experiment.datasets.loaders.mat import read_draw

        path = self.source.folder / f"{self._stem(size)}{trial + 1}.mat"
        if path.name not in self.names:
            raise InputError(f"{path}: no such file. Ask for fewer trials or other sizes.")
        train, valid, test = sides = read_draw(path)
        if self.source.targets == "classes" and any((np.abs(side.y) != 1).any() for side in sides):
            raise InputError(f"{path}: the labels are not all 1 or -1. For ratings, set `targets: ratings`.")
        return Split(train, valid, test, clip=self.source.clip)

    def _stem(self, size: float) -> str:
        return f"{self.source.prefix}-t{round(10 * size)}-"
