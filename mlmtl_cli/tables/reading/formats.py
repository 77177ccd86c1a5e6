"""What kind of file this is, by its first bytes."""

import lzma
import re
import zipfile
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from mlmtl_cli.core.errors import InputError

_COMPRESSIONS = {rb"\x1f\x8b": "gzip", rb"BZh[1-9]": "bz2", rb"\x28\xb5\x2f\xfd": "zstd"}
_READ = {
    rb"PAR1": "Parquet",
    rb"ARROW1|FEA1": "Feather",
    rb"\xff{4}..\0\0": "Arrow stream",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "workbook",
    rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01": "Stata",
    rb"\$FL[23]": "SPSS",
    rb".{0,200}ASCII SPSS PORT FILE": "SPSS portable",
    rb"\0{12}\xc2\xea\x81\x60": "SAS",
    rb"HEADER RECORD\*{7}LIB": "SAS transport",
}
_AS_CSV = "Export the table as CSV or Parquet."
_UNPACK = "Unpack it, and give the table inside."
_NOT_READ = {  # what it is, and the way out
    rb"[XAB]\n(\0\0\0[\x02\x03]|[23]\n\d+\n)": (
        "an R object (.rds)",
        'In R, run write.csv(readRDS("FILE"), "table.csv", row.names = FALSE).',
    ),
    rb"RD[XAB][23]\n": (
        "an R workspace (.RData)",
        'In R, load it, and run write.csv(TABLE, "table.csv", row.names = FALSE).',
    ),
    rb"\x80[\x02-\x05]": (
        "a Python pickle, which could run code",
        'If you trust it, run pandas.read_pickle("FILE").to_parquet("table.parquet").',
    ),
    rb"\x93NUMPY": ("a NumPy array (.npy)", "Put it in a pandas DataFrame with names, and call to_parquet."),
    rb"MATLAB \d\.\d MAT": ("a MATLAB file (.mat)", 'In MATLAB, run writetable(TABLE, "table.csv").'),
    rb"\x89HDF": ("an HDF5 file", _AS_CSV),
    rb"CDF[\x01\x02\x05]": ("a NetCDF file", _AS_CSV),
    rb"SQLite format 3": ("an SQLite database", 'Run sqlite3 -csv -header FILE "select * from TABLE".'),
    rb".{8}DUCK[^ -~]": ("a DuckDB database", "In DuckDB, run COPY TABLE TO 'table.parquet'."),
    rb"\0\x01\0\0Standard (Jet|ACE)": ("an Access database", _AS_CSV),
    rb"Obj\x01": ("an Avro file", _AS_CSV),
    rb"ORC[^ -~]": ("an ORC file", _AS_CSV),
    rb"%PDF-": ("a PDF document", "Copy the table into a spreadsheet, and save that."),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": ("an image", "Give a file of rows and columns."),
    rb"\xfd7zXZ|7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": ("an archive", _UNPACK),
    rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:': ("JSON", 'Run pandas.read_json("FILE").to_csv("table.csv").'),
}
_START = 512  # bytes


def _first(start: bytes, kinds: dict[bytes, str]) -> str | None:
    return next((kind for pattern, kind in kinds.items() if re.match(pattern, start, re.DOTALL)), None)


def compression_of(path: Path) -> str | None:
    with path.open("rb") as file:
        return _first(file.read(4), _COMPRESSIONS)


def format_of(path: Path, name: str) -> str:
    """ "text", "folder" or one of the formats in `_READ`. Any other is refused by its name."""
    if path.is_dir():
        return "folder"
    compression = compression_of(path)
    with pa.input_stream(path, compression=compression) as file:
        start = file.read(_START)
    starts = [start]
    if start.startswith(b"\xfd7zXZ"):  # R may pack its objects so
        with suppress(lzma.LZMAError, EOFError), lzma.open(path) as packed:
            starts.insert(0, packed.read(_START))
    for each in starts:
        for pattern, (what, fix) in _NOT_READ.items():
            if re.match(pattern, each, re.DOTALL):
                raise InputError(f"{name}: this is {what}, which mlmtl does not read. {fix}")
    kind = _first(start, _READ)
    if kind and compression:
        raise InputError(f"{name}: this is a {kind} file packed with {compression}. {_UNPACK}")
    if kind == "workbook" and zipfile.is_zipfile(path):
        _check_workbook(path, name)
    # Text in UTF-32 has runs of zeros too, but at regular places or after a byte-order mark.
    is_wide_text = re.match(rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|([\t-~]\0{3}|\0{3}[\t-~]){2}", start)
    if not (kind or is_wide_text) and b"\0\0\0" in start[:64]:
        raise InputError(f"{name}: this is a binary file of a kind that mlmtl does not read. {_AS_CSV}")
    return kind or "text"


def _check_workbook(path: Path, name: str) -> None:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        if any(member.startswith("xl/") or member == "content.xml" for member in members):
            return
        what, fix = "a zip archive", _UNPACK
        if "model.json" in members:
            what, fix = "an mlmtl model", "Give a table in its place."
        elif any(member.endswith(".npy") for member in members):
            what, fix = "a NumPy archive (.npz)", _AS_CSV
        elif any(member.endswith(".iwa") for member in members):
            what, fix = "an Apple Numbers file", "Export it to Excel or CSV."
        raise InputError(f"{name}: this is {what}, not a workbook or a table. {fix}")
