"""The shoulder pain protocol on other faces: a stand-in, whose intensities are OpenFace's estimates."""

from pathlib import Path
from typing import Literal

from mlmtl_cli.experiment.datasets.sources.base import MissingDataError
from mlmtl_cli.experiment.datasets.sources.faces import Faces, FacesSource
from mlmtl_cli.experiment.sections import SpecPath


class RavdessSource(FacesSource):
    kind: Literal["ravdess"] = "ravdess"
    folder: SpecPath | None = None  # OpenFace CSV files to use instead

    def load(self, data_dir: Path) -> Faces:
        from mlmtl_cli.experiment.datasets import fetching, loaders
        from mlmtl_cli.experiment.datasets.loaders.ravdess import read_openface

        if self.folder is None:
            tables, digest = fetching.load("ravdess", data_dir)
            return self.select(tables["frames"], digest, "ravdess")
        folder = self.folder
        if not folder.is_dir():
            raise MissingDataError(f"{folder}: no such folder. Set data.folder to one of OpenFace CSV files.")
        tables = read_openface(folder)
        return self.select(tables["frames"], loaders.digest(tables), str(folder))
