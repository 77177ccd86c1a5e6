"""One line on a terminal that says what a long fit is doing."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

QUIET_SECONDS, REFRESH_SECONDS = 2.0, 0.25

_stage, _drawn = "", 0  # and the length of the line on the terminal
_terminal = threading.RLock()


def report(stage: str) -> None:
    """Name the work that begins now, such as "fitting trees". Any thread may call this, at no cost."""
    global _stage
    _stage = stage


@contextmanager
def shown() -> Iterator[None]:
    """Show the stage and the time taken, once the block has run for a while."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield
        return
    start, done = time.monotonic(), threading.Event()

    def refresh() -> None:
        done.wait(QUIET_SECONDS)
        while not done.wait(REFRESH_SECONDS):
            _draw(f"{time.monotonic() - start:.0f} s: {_stage}"[:70])

    thread = threading.Thread(target=refresh, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        _draw("")


@contextmanager
def hidden() -> Iterator[None]:
    """Make way for other output."""
    with _terminal:
        _draw("")
        yield


def _draw(text: str) -> None:
    global _drawn
    with _terminal:
        if text or _drawn:
            print(f"\r{text:<{_drawn}}\r", end="", file=sys.stderr, flush=True)
        _drawn = len(text)
