"""Real processes, stopped at a known point: a plugin holds every trial of size 4 until a gate opens."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.experiment.remote import run_job

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

GATED = """
import os, time
from pathlib import Path

class Gated:
    def fit(self, X, y, tasks, shape):
        here = Path(__file__).parent
        if len(y) == 4 * 9 and not (here / "open").exists():
            (here / f"{os.getpid()}.held").touch()
            while not (here / "open").exists():
                time.sleep(0.05)
        self.mean = y.mean()

    def predict(self, X, tasks):
        return X[:, 0] + self.mean
"""
THREADS = """
import scipy.linalg
from threadpoolctl import threadpool_info

class Threads:
    def fit(self, X, y):
        raise RuntimeError(sorted({pool["num_threads"] for pool in threadpool_info()}))

    def predict(self, X): ...
"""


def until(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def scores(rows):
    return [row["mse"] for row in rows]


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.fixture
def gated(tmp_path):
    (tmp_path / "gated.py").write_text(GATED)
    return {"plugins": [tmp_path / "gated.py"], "methods": ["rr", "Gated"]}


@pytest.fixture
def held(tmp_path):
    return lambda: [int(path.stem) for path in tmp_path.glob("*.held")]


@pytest.fixture
def start(tmp_path):
    started = []

    def start(*args, **options):
        started.append(subprocess.Popen([sys.executable, "-m", *map(str, args)], cwd=tmp_path, **options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.mark.parametrize(
    ("victim", "sent", "message"),
    [
        ("group", "SIGINT", "stopped"),
        ("parent", "SIGTERM", "stopped"),
        ("parent", "SIGKILL", ""),
        ("worker", "SIGKILL", "fewer --jobs"),
    ],
)
def test_a_stopped_run_leaves_no_worker_and_resumes(
    run, small, gated, held, start, tmp_path, victim, sent, message
):
    (tmp_path / "s.yaml").write_text(json.dumps(small | {"methods": gated["methods"]}))
    command = "mlmtl_cli", "run", "s.yaml", "--out", "out", "--jobs", 2, "--plugin", "gated.py"
    parent = start(*command, stderr=subprocess.PIPE, text=True, start_new_session=True)
    until(lambda: len(held()) == 2 and (tmp_path / "out" / "store.jsonl").read_text().count("\n") == 1 + 6)
    children = psutil.Process(parent.pid).children(recursive=True)
    with pytest.raises(InputError, match="another run"):
        run(**gated)

    os.kill({"group": -parent.pid, "parent": parent.pid, "worker": held()[0]}[victim], getattr(signal, sent))

    stderr = parent.communicate(timeout=60)[1]
    assert parent.returncode == (1 if message else -signal.SIGKILL)
    assert message in stderr
    assert "Traceback" not in stderr
    until(lambda: all(map(has_ended, children)))
    (tmp_path / "open").touch()
    outcome, rows = run(**gated)
    assert (outcome.computed, outcome.reused) == (2, 6)
    assert scores(rows) == scores(run("unbroken", **gated)[1])


def test_a_full_disk_keeps_whole_results(run, tmp_path):
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    run("unbroken")  # and imports everything before the limit applies
    resource.setrlimit(resource.RLIMIT_FSIZE, (700, limits[1]))
    try:
        with pytest.raises(OSError, match="Finished trials are kept"):
            run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    kept = [json.loads(line) for line in (tmp_path / "out" / "store.jsonl").read_text().splitlines()[1:]]
    assert 0 < len(kept) == run()[0].reused < 8


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_trial_has_one_thread_whatever_the_environment(run, tmp_path, monkeypatch, jobs):
    from threadpoolctl import threadpool_limits

    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "16")
    (tmp_path / "threads.py").write_text(THREADS)
    with threadpool_limits(2):
        rows = run(jobs=jobs, plugins=[tmp_path / "threads.py"], methods=["Threads"])[1]
    assert {row["error"].rpartition(": ")[2] for row in rows} == {"[1]"}
    assert os.environ["OPENBLAS_NUM_THREADS"] == "16"


def test_scores_on_dask_equal_local_ones_though_a_worker_is_killed(run, gated, held, start, tmp_path):
    distributed = pytest.importorskip("distributed")
    local_only = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    cluster = distributed.SpecCluster(
        scheduler={"cls": distributed.Scheduler, "options": local_only | {"port": 0}}
    )
    with cluster, ThreadPoolExecutor(1) as thread:
        options = "--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", "--no-dashboard"
        workers = [
            start(
                "distributed.cli.dask_worker",
                cluster.scheduler_address,
                *options,
                "--local-directory",
                tmp_path,
                "--dashboard-address",
                "127.0.0.1:0",
            )
            for _ in range(2)
        ]
        until(lambda: len(cluster.scheduler.workers) == 2)
        running = thread.submit(run, scheduler=cluster.scheduler_address, trials=4, **gated)
        try:
            until(lambda: held() or (running.done() and running.result()))
            next(worker for worker in workers if worker.pid == held()[0]).kill()
        finally:
            (tmp_path / "open").touch()
        outcome, rows = running.result(timeout=120)
    assert (outcome.computed, outcome.failures) == (16, [])
    assert scores(rows) == scores(run("local", trials=4, **gated)[1])


def test_a_worker_with_other_libraries_says_so_before_it_unpickles_anything():
    with pytest.raises(FitError, match=r"installation differs.*numpy \S+ for 0\.1"):
        run_job(b"no pickle", b"no pickle", {"numpy": "0.1"}, {})
