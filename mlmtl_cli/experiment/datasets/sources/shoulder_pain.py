"""The shoulder pain protocol on its own data, which the loader has not yet met."""

from pathlib import Path
from typing import Literal

from mlmtl_cli.experiment.datasets.sources.faces import Faces, FacesSource


class ShoulderPainSource(FacesSource):
    kind: Literal["shoulder_pain"] = "shoulder_pain"

    def load(self, data_dir: Path) -> Faces:
        from mlmtl_cli.experiment.datasets.fetching import load

        tables, digest = load("shoulder_pain", data_dir)
        return self.select(tables["frames"], digest, "shoulder_pain")
