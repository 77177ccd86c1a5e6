"""UCI Parkinsons Telemonitoring, a plain table for `fit` and `compare`."""

from pathlib import Path

from mlmtl_cli.experiment.datasets.loaders import Tables, checked, read_csv


def read(folder: Path) -> Tables:
    path = folder / "parkinsons_updrs.data"
    return {"recordings": checked(read_csv(path, dtype=float), path)}
