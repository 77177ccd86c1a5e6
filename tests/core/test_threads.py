import io
import signal
import subprocess
import sys
import threading

from threadpoolctl import threadpool_limits

from mlmtl_cli.core import progress
from mlmtl_cli.core.threads import cores, overlapped, using_cores


def test_an_outer_limit_holds_unless_jobs_are_given():
    def threads_used():
        return set(overlapped(lambda _: threading.get_ident(), range(4)))

    with threadpool_limits(1):
        with using_cores(None):
            assert (cores(), threads_used()) == (1, {threading.get_ident()})
        with using_cores(3):
            assert cores() == 3 and threading.get_ident() not in threads_used()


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
signal.signal(signal.SIGINT, signal.default_int_handler)
def work():
    threading.Thread(target=threading.Event().wait).start()
    print(flush=True)
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)
interruptible(work)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as process:
        try:
            process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert b"Aborted" in process.communicate(timeout=30)[1]
        finally:
            process.kill()
