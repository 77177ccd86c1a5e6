"""One colour and marker for each method."""

import zlib
from collections import Counter
from collections.abc import Mapping
from typing import Any

from matplotlib.colors import to_rgb

from mlmtl_cli.core.figures import (
    BLUE,
    GREEN,
    GREY,
    INDIGO,
    OLIVE,
    ORANGE,
    PALETTE,
    PINK,
    PURPLE,
    SKY,
    TEAL,
    VERMILION,
    WINE,
)

# A grouped method has the colour of the method that it groups.
LOOKS = {
    "rr": (PINK, "v"),
    "mtl-c": (GREEN, "^"),
    "mtl-nc": (ORANGE, "D"),
    "mlmtl-c": (BLUE, "s"),
    "mlmtl-nc": (VERMILION, "o"),
    "grr": (PINK, "1"),
    "gmtl-c": (GREEN, "+"),
    "gmtl-nc": (ORANGE, "x"),
    "latent": (SKY, "<"),
    "scaled-latent": (TEAL, ">"),
    "cp": (WINE, "h"),
    "mean": (GREY, "o"),
    "task-mean": (OLIVE, "s"),
    "last": (WINE, "<"),
    "seasonal-naive": (GREEN, "v"),
    "pooled": (SKY, "D"),
    "boosting": (TEAL, "^"),
    "effects": (PURPLE, "P"),
    "bayes": (INDIGO, "X"),
    "auto": ("#000000", "*"),
    "mfm-t": (ORANGE, "p"),
    "mfm-f": (BLUE, "h"),
    "mfm-f-s": (VERMILION, "d"),
    "mfm-bayes": (INDIGO, "p"),
    "fm": (GREEN, ">"),
    "tf": (PINK, "<"),
    "rmtfl": (WINE, "v"),
    "item2": (GREY, "x"),
    "csl-mtmv": (PURPLE, "+"),
}
FAMILY_LINES = {"baseline": ":", "ours": (0, (5, 1.5)), "related": "-.", "user": "-."}
REPEAT_LINES = (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1.5, 1, 1.5)), (0, (8, 2)), (0, (3, 1, 1, 1, 1, 1))
REPEAT_FILLS = "none", "left", "bottom", "right", "top"
REPEAT_SHADES = -0.45, 0.4, -0.7, 0.2, -0.2  # towards black or white


def line_styles(methods: Mapping[str, str], families: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Matplotlib line properties for each label of `methods` (label → method name).

    A method's further labels keep its marker and hue, and differ in shade, dashes and fill.
    """
    styles, repeats = {}, Counter[str]()
    for label, method in methods.items():
        code = zlib.crc32(method.encode())
        colour, marker = LOOKS.get(method, (PALETTE[code % len(PALETTE)], "8Hd"[code // len(PALETTE) % 3]))
        family = families.get(label, "user")
        style = {
            "color": colour,
            "marker": marker,
            "markersize": 7.5 if marker in "*1+" else 5,
            "linestyle": FAMILY_LINES.get(family, "-"),
            "linewidth": 1.4,
            "fillstyle": "none" if family == "baseline" else "full",
        }
        if repeat := repeats[colour + marker]:
            turn, index = divmod(repeat - 1, len(REPEAT_FILLS))
            shade = REPEAT_SHADES[index]
            varied: dict[str, Any] = {
                "color": tuple(part + abs(shade) * ((shade > 0) - part) for part in to_rgb(colour)),
                "linestyle": REPEAT_LINES[(index + turn) % len(REPEAT_LINES)],
                "fillstyle": REPEAT_FILLS[index],
                "markersize": 6.5,
            }
            style |= varied
        repeats[colour + marker] += 1
        styles[label] = style
    return styles
