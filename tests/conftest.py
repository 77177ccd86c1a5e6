import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

ROOT = Path(__file__).parent.parent

os.environ["MLMTL_OFFLINE"] = "1"  # no test may reach a publisher's address
settings.register_profile("quick", derandomize=True, max_examples=25, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def public_data():
    """A function from a data set's name to its folder; it skips the test if the folder is absent."""
    folder = Path(os.environ.get("MLMTL_DATA", ROOT.parent / "shared" / "data")).resolve()

    def find(name):
        if not (folder / name).is_dir():
            pytest.skip(f"the {name} data is not in {folder}; set MLMTL_DATA to a folder that holds it")
        return folder / name

    return find


@pytest.fixture
def mlmtl(tmp_path, monkeypatch):
    """Run the command line in this process, in an empty folder; gives exit_code, stdout and stderr."""
    from click.testing import CliRunner

    from mlmtl_cli.cli import main

    monkeypatch.chdir(tmp_path)
    return lambda *args, stdin=None: CliRunner().invoke(
        main, list(map(str, args)), input=stdin, catch_exceptions=False, prog_name="mlmtl"
    )


@pytest.fixture
def mlmtl_process(tmp_path):
    """Run the command line as a process of its own, where imports, signals or pipes matter."""
    return lambda *args, **options: subprocess.run(
        [sys.executable, "-m", "mlmtl_cli", *map(str, args)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        **options,
    )
