"""Numbers and booleans in the spellings of people and spreadsheets."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mlmtl_cli.core.arrays import Floats, Mask
from mlmtl_cli.tables.cells.column import (
    Column,
    Parsed,
    among,
    floats,
    groups_of,
    is_missing,
    mask,
    matches,
    typed_numbers,
)

TRUE_WORDS = "true", "t", "yes", "y", "on", "wahr", "vrai", "verdadero", "ja", "oui"
FALSE_WORDS = "false", "f", "no", "n", "off", "falsch", "faux", "falso", "nein", "non"

_CURRENCY = r"(?:us|r|a|c)?\p{Sc}|usd|eur|gbp|chf|jpy|cny|inr|cad|aud|kr\.?|zł"
_UNIT = r"%|°[cf]?|[km]g|lbs?|oz|[kcm]m|m[ls2]|kwh|pcs| (?:[ghlms]|min|units?|days?|years?)"
UNIT_WORD = f"{_CURRENCY}|{_UNIT.replace(' ', '')}"
_NUMBER = (
    rf"^(?P<open>\()?(?P<sign>[+-])? ?(?P<before>{_CURRENCY})? *(?P<inner>[-(])?"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?[.,]?)(?P<exponent>e[+-]?\d+)?(?P<trailing>-)?"
    rf" *?(?P<after>{_CURRENCY}|{_UNIT})?(?P<close>\))?$"
)
# The digits of a number under each decimal mark, with thousands in threes or in the Indian way.
_DIGITS = {
    ".": r"^(\d*|[1-9]\d{0,2}([,'’ ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?$",
    ",": r"^(\d*|[1-9]\d{0,2}([.'’ ]\d{3})+)(,\d*)?$",
}
# Agencies flag a value as provisional, estimated and so on: 6.3 p, 6.3 (r), 6.3*.
_FLAGGED = r"([\d%])(?: +[bcdefnpruz]{1,3}| *[(\[][a-zA-Z]{1,2}[)\]]| *[*†‡]+|[perE])$"
SECONDS = "seconds"  # the unit of durations
_CLOCK = r"\d+:\d\d:\d\d(\.\d+)?"
_DURATION = (
    rf"^(-?\d+ days?,? \+?{_CLOCK}|-?p(\d+d|(\d+d)?t([\d.]+[hms])+)|(2[4-9]|[3-9]\d|\d{{3,}}):\d\d:\d\d)$"
)
TIME_OF_DAY = r"^([01]?\d|2[0-4]):[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[ap]m)?$"
_ACCOUNTING_ZERO = rf"^(({_CURRENCY}) *[-–]|[-–] *({_CURRENCY}))$"
_USUAL_BLANKS = "", "NA", "N/A", "?", "NULL", "null"


def decimal_marks(text: pa.Array) -> set[str]:
    """The decimal marks that some of these cells cannot be read without."""
    digits = pc.replace_substring_regex(
        text.filter(matches(text, r"\d[.,]\d")), r"^[-+(\p{Sc}\s]+|[)%\p{Sc}\s]+$", ""
    )
    return _needed_marks({mark: matches(digits, pattern) for mark, pattern in _DIGITS.items()})


def _needed_marks(fits: dict[str, Mask]) -> set[str]:
    return {mark for mark, other in (".,", ",.") if (fits[mark] & ~fits[other]).any()}


def parse_numbers(column: Column, style: str = "", unit: str = "", *, booleans: bool = False) -> Parsed:
    """Read numbers; `style` and `unit` are the decimal mark and unit that the column had before."""
    parsed = column.parsed.get((style, unit, booleans)) or _numbers(column, style, unit, booleans)
    if column.is_text and parsed.stray is None:  # training reads it again, with what it has shown
        column.parsed[parsed.style or style, parsed.unit.strip("%"), booleans] = parsed
    if not (codes := _numeric_codes(column.missing)):
        return parsed
    return parsed._replace(values=np.where(np.isin(parsed.values, codes), np.nan, parsed.values))


def _numeric_codes(codes: tuple[str, ...]) -> list[float]:
    """The codes that are numbers, each also as a column of single precision would hold it."""
    numbers = []
    for code in codes:
        with suppress(ValueError), np.errstate(over="ignore"):
            numbers += [float(code), float(np.float32(code))]
    return numbers


def _numbers(column: Column, style: str, unit: str, booleans: bool) -> Parsed:
    cells = column.cells
    if column.doubles is not None:
        return Parsed(column.doubles, **column.notation or {})
    if pa.types.is_duration(cells.type):
        return Parsed(cells.to_numpy(zero_copy_only=False) / np.timedelta64(1, "s"), unit=SECONDS)
    if column.is_number or pa.types.is_boolean(cells.type):
        cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        return Parsed(floats(cells), **column.notation or {})
    if column.is_text:
        may_be_comma = column.decimal in (",", "?") or (style == "," and not column.decimal)
        if (key := ("bare numbers", may_be_comma)) not in column.parsed:
            column.parsed[key] = _bare_numbers(column, may_be_comma)
        if bare := column.parsed[key]:
            return bare
    if (typed := typed_numbers(column.source)) is not None:  # only the other cells are text to be read
        is_text = np.isnan(typed)
        text = replace(column, cells=pc.if_else(is_text, cells, pa.scalar(None, cells.type)), source=None)
        parsed = _numbers(text, style, unit, booleans)
        if parsed.unit == "%" and np.fmax.reduce(np.abs(typed)) <= np.fmax.reduce(
            np.abs(parsed.values) * 10, initial=1
        ):
            parsed = parsed._replace(unit="")  # a spreadsheet holds percentages as fractions
        elif parsed.unit == "%":
            parsed = parsed._replace(stray=np.abs(typed) > 0)
        return parsed._replace(values=np.where(is_text, parsed.values, typed))
    if unit == SECONDS or matches(column.plain, _DURATION).any():
        seconds, position = durations(column.plain), column.distinct[1]
        stray = (np.isnan(seconds) & ~is_missing(column.plain))[position]
        if unit == SECONDS or not stray.any():
            return Parsed(seconds[position], stray if stray.any() else None, unit=SECONDS)
    return _spelled_numbers(column, style, unit, booleans)


def durations(plain: pa.Array) -> Floats:
    """The seconds in texts such as `1 days 02:30:00`, `26:30:00`, `2:30 pm` and `P1DT2H30M`; else NaN."""
    seconds = np.full(len(plain), np.nan)
    if (spelled := matches(plain, rf"{_DURATION}|^(-?\d+ days?|{_CLOCK})$")).any():
        texts = [text.upper() if "p" in text else text for text in plain.filter(spelled).to_pylist()]
        seconds[spelled] = pd.to_timedelta(texts, errors="coerce") / pd.Timedelta(seconds=1)
    if (short := matches(plain, TIME_OF_DAY) & ~spelled).any():
        part = groups_of(plain.filter(short), r"(?P<h>\d+):(?P<m>\d+):?(?P<s>[\d.]*) ?(?P<half>[ap]?)")[1]
        hour, minute, second = (np.nan_to_num(floats(part[key], ~among(part[key], ("",)))) for key in "hms")
        hour = np.where(among(part["half"], ("",)), hour, hour % 12 + 12 * among(part["half"], ("p",)))
        seconds[short] = (hour * 60 + minute) * 60 + second
    return seconds


def look_like_numbers(plain: pa.Array) -> Mask:
    """Whether each text is a number in some unit."""
    return matches(plain, _NUMBER)


def _without_flags(column: Column) -> pa.Array:
    """The plain cells less their flags, unless the letters may be units or parts of labels, as in `3 d`."""
    if not (flagged := matches(column.distinct[0], _FLAGGED)).any():
        return column.plain
    bare = pc.replace_substring_regex(column.plain, _FLAGGED.replace("E]", "]"), r"\1")
    bare = pc.if_else(flagged, bare, column.plain)
    bare = pc.replace_substring_regex(bare, r"(\d) s$", r"\1")  # beside other flags, this is one too
    numbers = matches(bare, r"^[-+]?\d[\d.,' ]*%?$")
    shown = numbers & (~flagged | matches(bare, r"\d[.,]\d"))
    return bare if shown.any() and (numbers | ~matches(bare, r"\d")).all() else column.plain


def _bare_numbers(column: Column, may_be_comma: bool) -> Parsed | None:
    """The usual column, which Arrow converts by itself."""
    cells, mark = column.cells, "."
    if may_be_comma:
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        mark = ""
        if column.decimal == ",":
            cells, mark = pc.replace_substring(cells, ",", "."), ","
    try:
        if len(cells) > 1000:  # a failing conversion is slow, so text is found out on a few cells
            floats(cells[:64], ~among(cells[:64], _USUAL_BLANKS))
        blank = among(cells, _USUAL_BLANKS)
        return Parsed(floats(cells, ~blank if blank.any() else None), style=mark)
    except pa.ArrowInvalid:
        return None


def _spelled_numbers(column: Column, style: str, unit: str, booleans: bool) -> Parsed:
    text, position = _without_flags(column), column.distinct[1]
    valid, part = groups_of(text, _NUMBER)
    bracketed = among(part["open"], ("(",)) | among(part["inner"], ("(",))
    valid &= bracketed == among(part["close"], (")",))
    minuses = sum(among(part[name], ("-",)).astype(int) for name in ("sign", "inner", "trailing")) + bracketed
    fits = {mark: valid & (minuses < 2) & matches(part["digits"], form) for mark, form in _DIGITS.items()}
    valid = fits["."] | fits[","]

    needed = _needed_marks(fits)
    mark = min(needed) if len(needed) == 1 else "" if needed else column.decimal.strip("?")
    doubtful = fits["."] & fits[","] & matches(part["digits"], "[.,]")  # such as 1,234
    comma = fits[","] & ~fits["."]
    if mark:
        comma |= doubtful & (mark == ",")
    else:
        usual = style or ("" if column.decimal == "?" or needed else ".")
        unsettled = doubtful & ~mask(pc.match_substring(part["digits"], usual or "?"))
        if unsettled[position].any():
            raise column.error(
                unsettled[position].argmax(),
                "whose mark may be a decimal mark or a thousands separator. "
                "Write it without a thousands separator, or with one more decimal.",
            )
        comma |= doubtful & (usual == ",")

    digits = pc.if_else(
        comma,
        pc.replace_substring(pc.replace_substring_regex(part["digits"], r"[^\d,]", ""), ",", "."),
        pc.replace_substring_regex(part["digits"], r"[^\d.]", ""),
    )
    values = floats(_join(digits, part["exponent"]), valid) * np.where(minuses, -1, 1)
    units = pc.utf8_trim_whitespace(_join(part["before"], part["after"]))
    percent = among(units, ("%",))
    values[percent] /= 100
    if (with_unit := valid & ~among(units, ("",))).any():
        unit = unit or units[int(with_unit.argmax())].as_py()
        valid &= among(units, (unit, "") if unit != "%" else (unit,)) | (values == 0)

    if (dashes := matches(text, _ACCOUNTING_ZERO)).any():
        values[dashes], valid[dashes] = 0, True
    words = {np.inf: ("inf", "+inf", "infinity", "+infinity", "∞"), -np.inf: ("-inf", "-infinity", "-∞")}
    for value, spellings in (words | ({1: TRUE_WORDS, 0: FALSE_WORDS} if booleans else {})).items():
        spelled = among(text, spellings)
        values[spelled], valid[spelled] = value, True
    values[~valid] = np.nan
    stray = (~valid & ~is_missing(text))[position]
    return Parsed(values[position], stray if stray.any() else None, mark, unit)


def _join(left: pa.Array, right: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(left, right, pa.scalar("", left.type))
