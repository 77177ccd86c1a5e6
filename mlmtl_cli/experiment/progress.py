"""Progress on standard error: a bar on a terminal, and an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LOG_EVERY = 30  # seconds


@contextmanager
def progress(name: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each further count of finished results."""
    if not sys.stderr.isatty():
        yield _logger(name, total)
        return
    from rich import progress as bars
    from rich.console import Console

    columns = (
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
    )
    text = bars.TextColumn("{task.description}", markup=False)
    with bars.Progress(
        text, *columns, console=Console(stderr=True), transient=True, refresh_per_second=2
    ) as bar:
        task = bar.add_task(name, total=total)
        yield lambda count: bar.advance(task, count)


def _logger(name: str, total: int) -> Callable[[int], None]:
    done, logged = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, logged
        done += count
        if time.monotonic() - logged >= LOG_EVERY:
            logged = time.monotonic()
            print(f"{name}: {done} of {total}", file=sys.stderr, flush=True)

    return advance
