import csv

import pytest

from mlmtl_cli.experiment import environment
from mlmtl_cli.experiment.loading import spec_from_mapping
from mlmtl_cli.experiment.runner import run_experiment


@pytest.fixture
def small():
    return {
        "sizes": [4, 8],
        "trials": 2,
        "data": {"kind": "synthetic", "dims": [4, 3, 3], "ranks": 2, "valid_rows": 5, "test_rows": 5},
        "methods": ["rr", "mlmtl-nc"],
        "ranks": 2,
        "penalty": [0.1, 10],
    }


@pytest.fixture
def read_trials():
    def read(folder):
        with (folder / "trials.csv").open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture
def run(tmp_path, small, read_trials):
    """Run the small spec with some keys changed; return the outcome and the rows of trials.csv."""

    def run(out="out", jobs=1, plugins=(), scheduler=None, **changes):
        spec = spec_from_mapping(small | changes, plugins)
        outcome = run_experiment(spec, tmp_path / out, jobs=jobs, plugins=plugins, scheduler=scheduler)
        return outcome, read_trials(tmp_path / out)

    return run


@pytest.fixture
def pretend_code(monkeypatch):
    """Stand in for the hash of the package's source."""
    return lambda source: monkeypatch.setattr(environment, "code_versions", lambda: {"source": source})
