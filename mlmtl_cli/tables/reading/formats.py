"""What kind of file this is, by its first bytes."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.reading.archives import check_size, compression_of, unpacked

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
    rb"[XAB]\r?\n(\0\0\0[\x02\x03]|[\x02\x03]\0\0\0|[23]\r?\n\d{6}\r?\n)|RD[XAB][23]\r?\n": "R",
    rb"SQLite format 3\0": "SQLite",
}
_AS_CSV = "Export the table as CSV or Parquet."
_UNPACK = "Unpack it, and give the table inside."
_NOT_READ = {  # what it is, and the way out
    rb"\x80[\x02-\x05]": (
        "a Python pickle, which could run code",
        'If you trust it, run pandas.read_pickle("FILE").to_parquet("table.parquet").',
    ),
    rb"\x93NUMPY": ("a NumPy array (.npy)", "Put it in a pandas DataFrame with names, and call to_parquet."),
    rb"MATLAB \d\.\d MAT": ("a MATLAB file (.mat)", 'In MATLAB, run writetable(TABLE, "table.csv").'),
    rb"\x89HDF": ("an HDF5 file", _AS_CSV),
    rb"CDF[\x01\x02\x05]": ("a NetCDF file", _AS_CSV),
    rb".{8}DUCK[^ -~]": ("a DuckDB database", "In DuckDB, run COPY TABLE TO 'table.parquet'."),
    rb"\0\x01\0\0Standard (Jet|ACE)": ("an Access database", _AS_CSV),
    rb"Obj\x01": ("an Avro file", _AS_CSV),
    rb"ORC[^ -~]": ("an ORC file", _AS_CSV),
    rb"%PDF-": ("a PDF document", "Copy the table into a spreadsheet, and save that."),
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": ("an image", "Give a file of rows and columns."),
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[\0 ]": ("an archive", _UNPACK),
}
_OTHER_ZIPS = {  # by a member's name
    r"model\.json": ("an mlmtl model", "Give a table in its place."),
    r".*\.npy": ("a NumPy archive (.npz)", _AS_CSV),
    r".*\.iwa": ("an Apple Numbers file", "Export it to Excel or CSV."),
}
_JSON = re.compile(r'\ufeff?\s*((```|//|#)[^\n]*\n\s*)*(\[\s*[\[{]|\[\s*\]\s*$|\{\s*"[^"\n]*"\s*:)')
_START = 512  # bytes


def _first(start: bytes, kinds: dict[bytes, str]) -> str | None:
    return next((kind for pattern, kind in kinds.items() if re.match(pattern, start, re.DOTALL)), None)


def format_of(path: Path, name: str, encoding: str | None = None) -> str:
    """ "text", "folder", "zip", "JSON" or one of the formats in `_READ`. Any other is refused by its name."""
    if path.is_dir():
        return "folder"
    compression, start = compression_of(path), unpacked(path, name, _START)
    for pattern, (what, fix) in _NOT_READ.items():
        if re.match(pattern, start, re.DOTALL):
            raise InputError(f"{name}: this is {what}, which mlmtl does not read. {fix}")
    kind = _first(start, _READ)
    with suppress(LookupError):  # the reader of text names an unknown encoding
        if not kind and _JSON.match(start.decode(encoding or "utf-8", "ignore")):
            return "JSON"
    if kind != "R" and ((kind and compression) or compression == "xz"):
        raise InputError(f"{name}: this is a {kind or 'text'} file packed with {compression}. {_UNPACK}")
    if kind == "workbook" and zipfile.is_zipfile(path):
        return _kind_of_zip(path, name)
    # Text in UTF-32 has runs of zeros too, but at regular places or after a byte-order mark.
    is_wide_text = re.match(rb"\xff\xfe|\xfe\xff|\0\0\xfe\xff|([\t-~]\0{3}|\0{3}[\t-~]){2}", start)
    if not (kind or is_wide_text) and b"\0\0\0" in start[:64]:
        raise InputError(f"{name}: this is a binary file of a kind that mlmtl does not read. {_AS_CSV}")
    return kind or "text"


def _kind_of_zip(path: Path, name: str) -> str:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        members = archive.namelist()
        if any(member.startswith("xl/") or member == "content.xml" for member in members):
            check_size(sum(member.file_size for member in archive.infolist()), name, _AS_CSV)
            return "workbook"
        for pattern, (what, fix) in _OTHER_ZIPS.items():
            if any(re.fullmatch(pattern, member) for member in members):
                raise InputError(f"{name}: this is {what}, not a workbook or a table. {fix}")
    return "zip"
