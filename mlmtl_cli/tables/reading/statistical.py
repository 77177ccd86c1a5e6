"""The files of Stata, SPSS and SAS, with their value labels."""

import re
import struct
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import pyreadstat

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.cells.column import cell_text

LABELLED_SHARE = 2 / 3  # of a column's values; with fewer labels, as at the ends of a scale, it stays numbers
_NO_ANSWER = re.compile(r"(?i)refus|(n.t|not) know|unknown|missing|no answer|(in|not )applicable|^(dk|n/?a)$")
_READERS = {
    "SPSS": "read_sav",
    "SPSS portable": "read_por",
    "SAS": "read_sas7bdat",
    "SAS transport": "read_xport",
}
_DAMAGE = pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, struct.error, EOFError


def read_statistical(path: Path, name: str, kind: str, encoding: str | None) -> pd.DataFrame:
    options: dict[str, Any] = {"encoding": encoding} if encoding and kind != "SPSS portable" else {}
    try:
        if kind == "Stata":  # pandas knows its months, quarters and weeks
            frame = pd.read_stata(path, convert_categoricals=False, compression=None)
            described = pyreadstat.read_dta(str(path), metadataonly=True, **options)[1]
        else:
            frame, described = getattr(pyreadstat, _READERS[kind])(str(path), **options)
        sets = dict(described.value_labels)
        for catalogue in (path.with_name("formats.sas7bcat"), path.with_suffix(".sas7bcat")):
            if kind.startswith("SAS") and catalogue.is_file():  # SAS keeps the labels in a file of their own
                sets |= pyreadstat.read_sas7bcat(str(catalogue), **options)[1].value_labels
    except _DAMAGE as error:
        raise InputError(
            f"{name}: this {kind} file cannot be read ({str(error).rstrip('.')}). Save it as CSV."
        ) from None
    for column, label_set in described.variable_to_label.items():
        if column in frame and label_set in sets:
            frame[column] = _labelled(frame[column], sets[label_set])
    return frame


def _labelled(cells: pd.Series, labels: Mapping[Any, str]) -> pd.Series:
    values = sorted(cells.dropna().unique())
    if sum(value in labels for value in values) <= LABELLED_SHARE * len(values):
        return cells.mask(cells.isin([value for value in values if _NO_ANSWER.search(labels.get(value, ""))]))
    shared = {label for label, count in Counter(labels.values()).items() if count > 1}
    names = {value: labels.get(value) or cell_text(value) for value in values}
    names |= {value: f"{name} ({cell_text(value)})" for value, name in names.items() if name in shared}
    return cells.map(names).astype("category")
