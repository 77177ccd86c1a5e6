"""How every figure looks, and the one way to save it."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.text import Text

from mlmtl_cli.core.files import atomic_path

# The colour-blind-safe sets of Okabe and Ito, and of Paul Tol.
BLUE, VERMILION, GREEN, ORANGE, SKY, PINK = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#56B4E9", "#CC79A7"
INDIGO, PURPLE, WINE, OLIVE, TEAL, GREY = "#332288", "#AA4499", "#882255", "#999933", "#44AA99", "#777777"
PALETTE = BLUE, VERMILION, GREEN, ORANGE, SKY, PINK, INDIGO, OLIVE, WINE, TEAL

SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "legend.handlelength": 3,
    "text.usetex": False,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
}


@contextmanager
def figure_style() -> Iterator[None]:
    """Build and save figures inside this block."""
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _choose_fonts(figure: Figure) -> set[str]:
    """Let installed fonts stand in for letters that the usual one lacks, and return those that all lack."""

    def lacking(letters: set[str], file: str) -> set[str]:
        font = font_manager.get_font(file)
        return {letter for letter in letters if not font.get_char_index(ord(letter))}

    texts = figure.findobj(Text)
    letters = {letter for text in texts for letter in text.get_text() if letter.isprintable()}
    undrawn, families = lacking(letters, font_manager.findfont(font_manager.FontProperties())), []
    upright = (font for font in font_manager.fontManager.ttflist if font.style == "normal")
    for font in sorted(upright, key=lambda font: (font.name, font.fname)):
        if undrawn and not font.name.lstrip(".").startswith(("Last", "cm", "STIX")):  # boxes, and mathematics
            with suppress(OSError, RuntimeError):  # a font that is gone, or has only bitmaps
                left = lacking(undrawn, font.fname)
                families += [font.name] * (left != undrawn)
                undrawn = left
    for text in texts if families else ():
        text.set_fontfamily([*text.get_fontfamily(), *families])
    return undrawn


def save_figure(figure: Figure, *paths: Path) -> None:
    """Write `figure` in the format of each path's suffix. Equal figures give equal PNG and PDF bytes."""
    with figure_style():
        if undrawn := _choose_fonts(figure):
            logging.getLogger(__name__).warning(
                "Warning: %s shows boxes for %r, which no installed font can draw. Install one that can, "
                "such as a Noto font, and delete the font list in %s.",
                paths[0],
                "".join(sorted(undrawn)[:12]),
                matplotlib.get_cachedir(),
            )
        for path in paths:
            undated = {"CreationDate": None} if path.suffix.lower() == ".pdf" else None
            with atomic_path(path) as partial:
                figure.savefig(partial, dpi=160, metadata=undated)
            figure.set_layout_engine(None)  # laying out once is enough
