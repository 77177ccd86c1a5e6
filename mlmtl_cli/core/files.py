"""Atomic file output."""

import os
import platform
import re
import secrets
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_HOST = f"{zlib.crc32(platform.node().encode()):08x}"  # a process id means something only on its own machine
_PARTIAL = re.compile(r"\.partial-(?P<host>[\da-f]{8})-(?P<process>\d+)-[\da-f]{8}-")
_STALE_SECONDS = 86_400  # unwritten for so long, another machine's partial file is abandoned
_folders: set[Path] = set()  # that this process has written to


def partial_path(path: Path, mode: int = 0o666) -> Path:
    """A new, empty file beside `path`, with its suffix. If this process is killed, a later one removes it."""
    if path.parent not in _folders:  # once for each, since it may hold thousands of results
        _folders.add(path.parent)
        _remove_abandoned(path.parent)
    partial = path.with_name(f".partial-{_HOST}-{os.getpid()}-{secrets.token_hex(4)}-{path.name[-50:]}")
    partial.touch(mode, exist_ok=False)
    return partial


def remove_own_partials() -> None:
    """For a process that is about to end without unwinding."""
    for folder in list(_folders):
        for path in folder.glob(f".partial-{_HOST}-{os.getpid()}-*"):
            path.unlink(missing_ok=True)


def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob(".partial-*"):
        if owner := _PARTIAL.match(path.name):
            from psutil import pid_exists

            with suppress(OSError):
                is_stale = time.time() - path.stat().st_mtime > _STALE_SECONDS
                if not pid_exists(int(owner["process"])) if owner["host"] == _HOST else is_stale:
                    path.unlink()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a path to write to, with the suffix of `path`; it replaces `path` only if the block succeeds.

    A file that is replaced keeps its permissions.
    """
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        yield path
        return
    path = path.resolve()
    old = path.stat() if path.exists() else None
    partial = partial_path(path, 0o600) if old else partial_path(path)
    try:
        yield partial
        if old:
            with suppress(OSError, AttributeError):  # not every user may, and not every system can
                os.chown(partial, -1, old.st_gid)
                os.chown(partial, old.st_uid, -1)
            with suppress(OSError):  # some file systems have no permissions
                partial.chmod(stat.S_IMODE(old.st_mode))
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")
