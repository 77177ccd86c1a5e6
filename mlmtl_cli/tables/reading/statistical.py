"""The files of Stata, SPSS and SAS, with their dates and value labels."""

import codecs
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from mlmtl_cli.core.arrays import Floats
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.value_labels import ValueLabels
from mlmtl_cli.tables.reading.records import Found, as_dates, as_durations

_READERS = {
    "Stata": "read_dta",
    "SPSS": "read_sav",
    "SPSS portable": "read_por",
    "SAS": "read_sas7bdat",
    "SAS transport": "read_xport",
}
_DAMAGE = pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, struct.error, EOFError
_ICONV_NAMES = {"utf-8-sig": "utf-8", "mac-roman": "macintosh", "shift_jis": "sjis"}
_ORIGINS = {"Stata": "1960-01-01", "SAS": "1960-01-01", "SPSS": "1582-10-14"}
# What a number counts, by the format in which it is shown. pyreadstat converts only some of these.
_COUNTS = {
    "SPSS": {
        "second": r"[AEJS]?DATE|QYR|MOYR|WKYR|DATETIME|YMDHMS",
        "duration": r"[DM]?TIME",
    },
    "SAS": {
        "second": r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|([BE]|IS)8601(D[NTXZ]|LX)|"
        r"NLDATM[A-Z]*|EURDFDT",
        "duration": r"TIME|TIMEAMPM|TOD|HHMM|HOUR|MMSS|([BE]|IS)8601(T[MXZ]|LZ)|NLTIM(E|AP)",
        "day": r"DATE|DAY|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|DOWNAME|JUL(DAY|IAN)|"
        r"MON(NAME|TH|YY)|QTRR?|WEEK(DAT[EX]|DAY|[UVW])|WORDDAT[EX]|YEAR|YYMON|YYWEEK[UVW]|"
        r"([BE]|IS)8601DA|NLDATE[A-Z]*|EURDF(D[DEN]|DWN|M[NY]|WDX|WKX)|NENGO|MINGUO",
    },
    "Stata": {
        "millisecond": r"%-?t[cC].*",  # %tC counts leap seconds too, which move it by under half a minute
        "day": r"%-?t?d.*",
        "week": r"%-?tw.*",
        "month": r"%-?tm.*",
        "quarter": r"%-?tq.*",
        "half": r"%-?th.*",
        "year": r"%-?ty.*",
    },
}
_SECONDS = {"millisecond": 1e-3, "second": 1, "day": 86400}
_PER_YEAR = {"week": 52, "month": 12, "quarter": 4, "half": 2, "year": 1}


def read_statistical(path: Path, name: str, kind: str, encoding: str | None) -> Found:
    options: dict[str, Any] = (
        {"encoding": _iconv_name(encoding)} if encoding and kind != "SPSS portable" else {}
    )
    try:
        read = getattr(pyreadstat, _READERS[kind])
        frame, described = read(str(path), disable_datetime_conversion=True, **options)
        sets = dict(described.value_labels)
        for catalogue in (path.with_name("formats.sas7bcat"), path.with_suffix(".sas7bcat")):
            if kind.startswith("SAS") and catalogue.is_file():  # SAS keeps the labels in a file of their own
                sets |= pyreadstat.read_sas7bcat(str(catalogue), **options)[1].value_labels
    except _DAMAGE as error:
        is_text = isinstance(error, UnicodeError) or re.search("encoding|character set", str(error))
        fix = "Name its encoding, such as --encoding cp1251." if is_text else "Save it as CSV."
        raise InputError(
            f"{name}: this {kind} file cannot be read ({str(error).rstrip('.')}). {fix}"
        ) from None
    program = kind.split()[0]
    labels = {
        column: ValueLabels(sets[own]) for column, own in described.variable_to_label.items() if own in sets
    }
    for column, stored in described.readstat_variable_types.items():
        if stored == "string":
            continue
        frame[column] = pd.to_numeric(frame[column])
        shown = described.original_variable_types.get(column) or ""
        counts = (unit for unit, form in _COUNTS[program].items() if re.fullmatch(rf"({form})[\d.]*", shown))
        if unit := next(counts, None):
            values = frame[column].to_numpy(float)
            labels.pop(column, None)
            frame[column] = (
                as_durations(values, name, column)
                if unit == "duration"
                else as_dates(_seconds_since_1970(values, unit, program), name, column)
            )
        elif stored == "float":  # so that the level 0.1 is not 0.10000000149
            frame[column] = frame[column].astype(np.float32)
    return Found(frame, labels)


def _seconds_since_1970(values: Floats, unit: str, program: str) -> Floats:
    if unit in _SECONDS:
        return values * _SECONDS[unit] + np.datetime64(_ORIGINS[program], "s").astype(float)
    years, part = np.divmod(np.nan_to_num(values).clip(-1e6, 1e6).astype(np.int64), _PER_YEAR[unit])
    months = (years - (1970 if unit == "year" else 10)) * 12 + part * (12 // _PER_YEAR[unit])
    seconds = months.astype("datetime64[M]").astype("datetime64[s]").astype(float)
    return np.where(np.isnan(values), np.nan, seconds + (unit == "week") * part * 7 * _SECONDS["day"])


def _iconv_name(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"--encoding {encoding} is not a text encoding. Try cp1252 or utf-8.") from None
    return _ICONV_NAMES.get(name, name).replace("_", "-").upper()
