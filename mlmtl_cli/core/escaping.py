"""Users' text stays text in spreadsheets, Markdown, LaTeX, plot labels and paths."""

import re

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NUMBER = re.compile(r"[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?%?")
_CONTROLS = re.compile(
    "[\\x00-\\x1f\\x7f-\\x9f\\ud800-\\udfff\\ufffe\\uffff]"
)  # XML, and so SVG, has no place for most
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def _one_line(text: str) -> str:
    return " ".join(_CONTROLS.sub(" ", text).split())


def spreadsheet(text: str) -> str:
    return "'" + text if text.startswith(FORMULA_STARTS) and not _NUMBER.fullmatch(text) else text


def markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|#$&~!])", r"\\\1", _one_line(text))


def latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _one_line(text))


def plot_label(text: str) -> str:
    # Matplotlib reads $…$ as mathematics, and leaves labels that start with _ out of a legend.
    return re.sub(r"^_", " _", _one_line(text).replace("$", r"\$"))


def file_name(text: str) -> str:
    return re.sub(r"[^\w.-]+", "_", text).strip("._-")[:100] or "unnamed"
