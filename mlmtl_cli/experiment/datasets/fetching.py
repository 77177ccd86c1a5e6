"""Getting a public data set onto this machine, and reading it from there."""

import logging
import os
import re
import shutil
import tempfile
import time
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.experiment.datasets.catalog import Entry, get_entry
from mlmtl_cli.experiment.datasets.loaders import Tables, digest, is_like, sketch
from mlmtl_cli.experiment.datasets.sources.base import MissingDataError

MAX_UNPACKED = 2**31  # bytes; the largest set unpacks to about a tenth of this
TIMEOUT = 20  # seconds of silence from the server
PAUSES = 0.5, 1, 3  # seconds before each further try of a download

log = logging.getLogger(__name__)


def load(name: str, data_dir: Path) -> tuple[Tables, str]:
    """A data set's tables and their digest. A small, openly licensed set is downloaded if it is absent."""
    entry = get_entry(name)
    folder = data_dir / entry.name
    if not entry.is_in(folder):
        if not entry.automatic:
            advice = f"If you accept its licence ({entry.licence}), run `mlmtl data fetch {entry.name}`."
            raise MissingDataError(
                f"{entry.name} is not in {data_dir}. {advice if entry.url else entry.by_hand(data_dir)}"
            )
        fetch(entry, data_dir)
    tables = entry.read(folder)
    if entry.digest is not None and not _is_published(entry, tables):
        log.warning("%s differs from the copy behind the published results, so yours will too.", folder)
    return tables, digest(tables)


def _is_published(entry: Entry, tables: Tables) -> bool:
    """Whether these are the tables behind the published results, but for rounding."""
    return digest(tables) == entry.digest or (
        entry.sketch is not None and is_like(sketch(tables), entry.sketch)
    )


def state(entry: Entry, data_dir: Path) -> str:
    folder = data_dir / entry.name
    if not entry.is_in(folder):
        return "incomplete" if any(folder.glob("*")) else "absent"
    if entry.digest is None:
        return "present"
    try:
        return "ready" if _is_published(entry, entry.read(folder)) else "changed"
    except InputError:
        return "unreadable"


def fetch(entry: Entry, data_dir: Path, archive: Path | None = None) -> None:
    """Download, or take `archive`; unpack; check. The set's folder appears whole or not at all."""
    folder = data_dir / entry.name
    if entry.url is None:
        raise MissingDataError(f"{entry.name} cannot be downloaded. {entry.by_hand(data_dir)}")
    if any(folder.glob("*")):
        raise MissingDataError(
            f"{folder} is not empty (its state is '{state(entry, data_dir)}'). Move it away and retry."
        )
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        staging = tempfile.TemporaryDirectory(prefix=".partial-", dir=data_dir)
    except OSError as error:
        raise MissingDataError(
            f"{data_dir}: cannot put {entry.name} there ({error.strerror}). Choose another --data-dir."
        ) from error
    with staging as scratch:
        unpacked = Path(scratch) / entry.name
        try:
            _unpack(archive or _download(entry, data_dir, Path(scratch)), entry.members, unpacked)
            if not entry.is_in(unpacked) or not _is_published(entry, entry.read(unpacked)):
                raise InputError("its tables differ from those behind the published results")
        except MissingDataError:
            raise
        except (InputError, zipfile.BadZipFile, zlib.error) as error:
            raise MissingDataError(
                f"{archive or entry.url} is not the expected {entry.name} archive, so nothing was kept: "
                f"{str(error).rstrip('.')}. To use another version: {entry.by_hand(data_dir)}"
            ) from error
        try:
            unpacked.replace(folder)
        except OSError:
            if not entry.is_in(folder):  # otherwise another process has just fetched it
                raise


def _download(entry: Entry, data_dir: Path, scratch: Path) -> Path:
    import pooch

    failure = f"{entry.name} is not in {data_dir} and could not be downloaded"
    if os.environ.get("MLMTL_OFFLINE"):
        raise MissingDataError(f"{failure} (MLMTL_OFFLINE is set). {entry.by_hand(data_dir)}")
    log.warning("Downloading %s from %s (licence: %s).", entry.name, entry.url, entry.licence)
    archive = scratch / "archive.zip"
    pauses = list(PAUSES)
    while True:
        try:
            pooch.HTTPDownloader(timeout=TIMEOUT, chunk_size=2**16)(entry.url, archive, None)
            return archive
        except OSError as error:  # which the errors of `requests` are too; a full disk's has a number
            status = getattr(getattr(error, "response", None), "status_code", None)
            cause = f"HTTP {status}" if status else error.strerror or type(error).__name__
            may_pass = status in (408, 425, 429) or status >= 500 if status else error.errno is None
            if not (may_pass and pauses):
                raise MissingDataError(f"{failure} ({cause}). {entry.by_hand(data_dir)}") from error
            log.warning("The download failed (%s); trying again.", cause)
            time.sleep(pauses.pop(0))


def _unpack(archive: Path, members: str, folder: Path) -> None:
    """Copy the wanted files under their bare names, so that no path in the archive leads out of `folder`."""
    folder.mkdir()
    with zipfile.ZipFile(archive) as packed:
        named = {PurePosixPath(member.filename).name: member for member in packed.infolist()}
        wanted = {name: member for name, member in named.items() if re.fullmatch(members, name)}
        if sum(member.file_size for member in wanted.values()) > MAX_UNPACKED:
            raise InputError(f"it unpacks to more than {MAX_UNPACKED >> 30} GB")
        for name, member in wanted.items():
            with packed.open(member) as source, (folder / name).open("wb") as target:
                shutil.copyfileobj(source, target)
