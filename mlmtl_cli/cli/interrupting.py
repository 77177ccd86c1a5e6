"""Ctrl-C that takes effect at once, whatever the work is doing."""

import atexit
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import click

from mlmtl_cli.core import progress

Result = TypeVar("Result")


def interruptible(work: Callable[[], Result]) -> Result:
    """Run work that writes no file.

    Python handles a signal only in the main thread and between calls of compiled code, and it waits for
    worker threads before it exits. So the main thread only waits, and it ends the process itself.
    """
    pool = ThreadPoolExecutor(1)
    try:
        future = pool.submit(work)
        while wait([future], timeout=0.1).not_done:  # on Windows, no signal ends a wait without a timeout
            pass
    except KeyboardInterrupt:
        with progress.hidden():
            click.echo("\nAborted!", err=True)
            for helper in multiprocessing.active_children():  # or the exit functions wait for them
                helper.terminate()
            atexit._run_exitfuncs()  # which remove temporary files
            os._exit(1)
    pool.shutdown()
    return future.result()
