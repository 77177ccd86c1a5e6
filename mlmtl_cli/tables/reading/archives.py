"""Packed files, which may unpack only to a stated size."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.roles import listed

MAX_UNPACKED = 2 * 10**9  # bytes
_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]": "bz2", rb"\x28\xb5\x2f\xfd": "zstd", rb"\xfd7zXZ": "xz"}
_NO_TABLE = re.compile(r"(?i)(^|/)(\.[^./]|__MACOSX/|readme|licen[cs]e)|/$|\.(md|pdf|html?|docx?)$")


def compression_of(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(5)
    return next((kind for pattern, kind in _COMPRESSIONS.items() if re.match(pattern, start)), None)


def unpacked(path: Path, name: str, size: int | None = None) -> bytes:
    """The first `size` bytes of a file that may be compressed, or all of them."""
    compression, parts, left = compression_of(path), [], size or MAX_UNPACKED + 1
    try:
        with (
            lzma.open(path) if compression == "xz" else pa.input_stream(path, compression=compression) as file
        ):
            while left and (part := file.read(min(left, 2**24))):
                parts.append(part)
                left -= len(part)
    except (lzma.LZMAError, EOFError) as error:
        raise InputError(f"{name}: cannot be unpacked ({error}). Copy it again.") from None
    if size is None:
        check_size(MAX_UNPACKED + 1 - left, name, "Export the table as CSV or Parquet.")
    return b"".join(parts)


def check_size(size: int, name: str, fix: str) -> None:
    if size > MAX_UNPACKED:
        raise InputError(f"{name}: unpacked, this is more than the limit of {MAX_UNPACKED / 1e9:g} GB. {fix}")


@contextmanager
def zipped_table(path: Path, name: str) -> Iterator[IO[bytes]]:
    """The archive's one table. zipfile reads no more of it than the size that it declares."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = [each for each in archive.infolist() if not _NO_TABLE.search(each.filename)]
            if len(members) != 1:
                held = f"{len(members):,} files ({listed([each.filename for each in members], 4)})"
                raise InputError(
                    f"{name}: this zip archive holds {held if members else 'no table'}. "
                    "Unpack it, and give the table."
                )
            check_size(members[0].file_size, name, "Unpack it, and give the table inside.")
            with archive.open(members[0]) as member:
                yield member
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError) as error:
        cause = "it needs a password" if "password" in str(error) else error
        raise InputError(
            f"{name}: this zip archive cannot be read ({cause}). Unpack it, and give the table."
        ) from None
