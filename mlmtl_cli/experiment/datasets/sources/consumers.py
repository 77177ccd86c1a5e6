"""The restaurant ratings of consumers who have given none, to be predicted from their profiles."""

from pathlib import Path
from typing import ClassVar, Literal

from mlmtl_cli.experiment.datasets.fetching import load
from mlmtl_cli.experiment.datasets.loaders.restaurant import ASPECTS, read_profiles
from mlmtl_cli.experiment.datasets.sources.base import Source
from mlmtl_cli.experiment.datasets.sources.table import LoadedTable, TableSource
from mlmtl_cli.tables.table import Table


class ConsumersSource(Source):
    """A table with a row for each visit, cross-validated over whole consumers."""

    kind: Literal["consumers"] = "consumers"
    profiles: bool = True  # they are joined to the rows, where every method can use them

    size_label: ClassVar[str] = TableSource.size_label
    check_size = TableSource.check_size

    @property
    def modes(self) -> int:
        return 2

    def load(self, data_dir: Path) -> LoadedTable:
        tables, folder = load("restaurant", data_dir)[0], data_dir / "restaurant"
        frame = tables["visits"].drop(columns="placeID").join(tables["features"].drop(columns="constant"))
        if self.profiles:
            frame = frame.join(read_profiles(folder), on="userID")
        source = TableSource(path=folder, target=ASPECTS, tasks="userID", split="level")
        return source.of_tables([Table.from_frame(frame, "restaurant")])
