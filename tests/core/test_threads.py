import io
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from mlmtl_cli.core import memory, progress, threads
from mlmtl_cli.core.threads import cores, in_parallel, overlapped, using_cores


def test_an_outer_limit_holds_unless_jobs_are_given():
    def threads_used():
        return set(overlapped(lambda _: threading.get_ident(), range(4)))

    with threadpool_limits(1):
        with using_cores(None):
            assert (cores(), threads_used()) == (1, {threading.get_ident()})
        with using_cores(3):
            assert cores() == 3 and threading.get_ident() not in threads_used()


@pytest.fixture
def eight_cores(monkeypatch, tmp_path):
    """A machine whose BLAS threadpoolctl cannot see, in the control group `job` below `tmp_path`."""
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr("threadpoolctl.ThreadpoolController.info", lambda _: [])
    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    (tmp_path / "own").write_text("0::/job\n1:cpu,cpuacct:/job\n")
    for name in "OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "LOKY_MAX_CPU_COUNT":
        monkeypatch.delenv(name, raising=False)
    threads._container_cores.cache_clear()
    yield
    threads._container_cores.cache_clear()


@pytest.mark.parametrize(
    ("files", "count"),
    [
        ({"job/cpu.max": "max 100000"}, 8),
        ({"job/cpu.max": "max 100000", "cpu.max": "150000 100000"}, 2),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "-1", "cpu,cpuacct/cpu.cfs_period_us": "1000"}, 8),
        ({"cpu,cpuacct/cpu.cfs_quota_us": "3000", "cpu,cpuacct/cpu.cfs_period_us": "1000"}, 3),
    ],
)
def test_a_containers_quota_limits_the_cores(eight_cores, tmp_path, files, count):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores() == count


@pytest.mark.parametrize("variable", ["LOKY_MAX_CPU_COUNT", "OMP_NUM_THREADS"])
def test_a_variable_limits_the_cores(eight_cores, monkeypatch, variable):
    monkeypatch.setenv(variable, "3")
    assert cores() == 3


def test_a_worker_starts_no_pool_of_its_own(eight_cores):
    assert in_parallel(lambda _: cores(), range(2)) == [1, 1]


def test_a_core_that_falls_idle_joins_an_inner_call_that_is_under_way():
    has_begun, both = threading.Event(), threading.Barrier(2, timeout=30)

    def inner(number):
        has_begun.set()
        both.wait()
        return number

    with using_cores(2):
        jobs = lambda: in_parallel(inner, [1, 2]), lambda: has_begun.wait(30)
        assert threads.side_by_side(*jobs) == ([1, 2], True)


def test_progress_is_shown_on_a_terminal_and_then_erased(monkeypatch):
    drawn = threading.Event()

    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def flush(self):
            drawn.set()

    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    progress.report("growing trees")
    with progress.shown():
        assert drawn.wait(30)
    *_, shown, last = filter(None, sys.stderr.getvalue().split("\r"))
    assert shown.endswith("s: growing trees") and last == " " * len(shown)


def test_ctrl_c_waits_neither_for_compiled_code_nor_for_workers():
    script = """
import hashlib, signal, threading
from mlmtl_cli.cli.interrupting import interruptible
from mlmtl_cli.core.cluster import process_pool
signal.signal(signal.SIGINT, signal.default_int_handler)
def work():
    threading.Thread(target=threading.Event().wait).start()
    with process_pool(1, int) as pool:
        pool.submit(int).result()
        print(flush=True)
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
interruptible(work)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[1].split() == [b"Aborted!"]
        finally:
            process.kill()


def test_inner_work_takes_a_core_only_once_the_outer_work_has_left_it():
    def threads_used():
        return set(in_parallel(lambda _: threading.get_ident(), range(4))) - {threading.get_ident()}

    checked, both = threading.Event(), threading.Barrier(2, timeout=30)

    def longer():
        while_busy = threads_used()
        checked.set()
        return while_busy, in_parallel(lambda _: both.wait(), range(2))

    with using_cores(2):
        _, (while_busy, afterwards) = threads.side_by_side(lambda: checked.wait(30), longer)
        assert not while_busy and sorted(afterwards) == [0, 1]
        assert sorted(in_parallel(lambda _: both.wait(), range(2))) == [0, 1]


def test_fits_that_overlap_leave_the_users_limit_as_it_was():
    def limits():
        return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    with threadpool_limits(2), ExitStack() as first, ExitStack() as second:
        before = limits()
        for each in first, second:
            each.enter_context(threads.blas_threads(1))
        first.close()
        assert limits() <= {1}
        second.close()
        assert limits() == before
