"""Files, memory, fonts and compiled code on machines that are not the developer's."""

import os
import signal
import subprocess
import sys

import pytest
from matplotlib.figure import Figure

from mlmtl_cli.core import compiling, memory
from mlmtl_cli.core.figures import save_figure
from mlmtl_cli.core.files import atomic_path, write_text

WRITER = """
import sys, time
from pathlib import Path
from mlmtl_cli.cli import _tidying_when_terminated
from mlmtl_cli.core.files import atomic_path

with _tidying_when_terminated(), atomic_path(Path(sys.argv[1])):
    print(flush=True)
    time.sleep(60)
"""


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_permissions_and_is_never_more_open(mode, tmp_path):
    (path := tmp_path / "model").touch()
    path.chmod(mode)
    with atomic_path(path) as partial:
        partial.write_text("new")
        assert not partial.stat().st_mode & 0o777 & ~mode
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_writer_leaves_nothing_for_long_and_a_live_one_is_left_alone(ending, tmp_path):
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path / "out"], stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        partials = list(tmp_path.glob(".partial-*"))
        subprocess.run([sys.executable, "-c", WRITER.replace("60", "0"), tmp_path / "other"], check=True)
        assert len(partials) == 1 and partials[0].exists()
        writer.send_signal(ending)
    assert writer.returncode == -ending
    assert partials[0].exists() == (ending == signal.SIGKILL)
    write_text(tmp_path / "next", "")
    assert not partials[0].exists()


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        ("0::/jobs/7", {"jobs/7/memory.max": "max", "jobs/memory.max": 2**20}),
        ("0::/outside/the/container", {"memory.max": 2**20}),
        (
            "3:cpu:/a\n4:memory:/a",
            {"memory/a/memory.limit_in_bytes": 2**20, "cpu/a/memory.limit_in_bytes": 1},
        ),
    ],
)
def test_memory_is_the_containers(own, limits, tmp_path, monkeypatch):
    for name, content in (limits | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    assert memory.available_memory() == 2**20


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces ulimit -v")
def test_memory_is_what_ulimit_leaves():
    code = "from mlmtl_cli.core.memory import available_memory; print(available_memory())"
    shell = ["sh", "-c", 'ulimit -v 300000; exec "$0" -c "$1"', sys.executable, code]
    assert 2e8 < int(subprocess.run(shell, capture_output=True, check=True).stdout) < 300_000 * 1024


def test_code_compiles_where_no_cache_can_be_written():
    function = eval(
        compile("lambda x: x + 1", os.devnull + "/absent.py", "eval")
    )  # no folder can hold its cache
    assert compiling.compiled(function)(1) == 2


@pytest.mark.parametrize(("name", "is_announced"), [("Łódź", False), ("shop \U00013000\U0001e900", True)])
def test_letters_that_no_font_has_are_announced(name, is_announced, tmp_path, caplog, monkeypatch):
    from matplotlib.font_manager import fontManager

    monkeypatch.setattr(
        fontManager, "ttflist", [font for font in fontManager.ttflist if "DejaVu" in font.name]
    )
    figure = Figure(figsize=(1, 1))
    figure.subplots().set_yticks([0], [name])
    save_figure(figure, tmp_path / "plot.png")
    assert ("plot.png shows boxes for '\U00013000\U0001e900'" in caplog.text) == is_announced
    assert bool(caplog.text) == is_announced
