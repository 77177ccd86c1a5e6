"""A results folder: its lock, and the log to which each result is appended as it arrives."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from filelock import FileLock, Timeout

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.core.files import write_text

FORMAT = 1
LOG, LOCK, MANIFEST = "store.jsonl", ".mlmtl.lock", "manifest.json"
RUN_KINDS = "trials", "timing", "convergence"  # a run leaves the CSV file of one of these
_SIGNATURE = "mlmtl results"


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


class Store:
    """Results by key. The log's first line names its format; each later line is one result."""

    def __init__(self, log: BinaryIO) -> None:
        self._log = log
        self.results: dict[str, dict[str, Any]] = {}
        lines = log.read().split(b"\n")
        self._end = log.tell() - len(lines[-1])  # past this is a line that a crash cut short
        for line in lines[1:-1]:
            with suppress(ValueError, KeyError, TypeError):  # a damaged result is computed again
                record = json.loads(line)
                self.results[record["key"]] = dict(record["result"])

    def is_done(self, key: str) -> bool:
        return "scores" in self.results.get(key, ())

    def add(self, results: Mapping[str, dict[str, Any]]) -> None:
        lines = "".join(json.dumps({"key": key, "result": result}) + "\n" for key, result in results.items())
        pending = lines.encode()
        self._log.seek(self._end)
        try:
            while pending:
                pending = pending[self._log.write(pending) :]
            self._end = self._log.tell()
        except OSError as error:
            raise OSError(
                f"{self._log.name}: {error.strerror}. Finished trials are kept: make room, then run the same "
                "command to do the rest."
            ) from error
        finally:
            self._log.truncate(self._end)
        self.results.update(results)


def check_ours(folder: Path) -> None:
    """Refuse a folder in which a run could overwrite someone's files."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --out a new or empty folder.")
    header: Any = {}
    with suppress(FileNotFoundError, ValueError), (folder / LOG).open("rb") as log:
        header = json.loads(log.readline(200))
    if isinstance(header, dict) and header.get("store") == _SIGNATURE:
        if header.get("format") != FORMAT:
            raise InputError(f"{folder} was written by a newer mlmtl. Upgrade, or give --out another folder.")
    elif any(path.name != LOCK and not path.name.startswith(".partial-") for path in folder.iterdir()):
        raise InputError(f"{folder} holds files that no mlmtl run wrote. Give --out a new or empty folder.")


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """Lock `folder`, creating it if need be. The system drops the lock when the process ends."""
    check_ours(folder)
    lock = FileLock(folder / LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"another run is using {folder}. Wait for it, or give --out another folder."
        ) from None
    except (PermissionError, NotADirectoryError) as error:
        raise InputError(f"{folder}: {error.strerror}. Give --out a folder that you can write to.") from error
    try:
        for leftover in folder.glob(".partial-*"):
            leftover.unlink()
        if not (folder / LOG).exists():
            write_text(folder / LOG, json.dumps({"store": _SIGNATURE, "format": FORMAT}) + "\n")
        with (folder / LOG).open("r+b", buffering=0) as log:
            yield Store(log)
    finally:
        lock.release()
