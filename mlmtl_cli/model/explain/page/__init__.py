"""One HTML file that explains a model. Python works out every figure, and the scripts only lay them out."""

import base64
import hashlib
import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mlmtl_cli import __version__
from mlmtl_cli.core.files import atomic_path
from mlmtl_cli.model.explain import summary
from mlmtl_cli.model.explain.effects import Effects
from mlmtl_cli.model.explain.page import accuracy, headline
from mlmtl_cli.model.explain.page.effect_sections import effect_section
from mlmtl_cli.model.explain.page.explorer import explorer
from mlmtl_cli.model.explain.page.figures import MOST_OUTPUTS, Room
from mlmtl_cli.model.explain.page.likeness import level_maps
from mlmtl_cli.model.explain.wording import in_full, names_in_full
from mlmtl_cli.model.fitted import Model

MOST_BYTES = 9_500_000
SHOWN_COLUMNS = 60
SCRIPTS = "common", "chart", "finder", "grid", "series", "likeness", "start"


def write_page(model: Model, path: Path) -> None:
    with names_in_full():
        effects = Effects.of(model)[:MOST_OUTPUTS]
        content, room = _content(model, effects), Room().shared_by(len(model.encoder.outputs))
        # Long names take more bytes than the room allows for.
        while (
            len(page := _rendered(model, content, explorer(model, effects, room))) > MOST_BYTES
            and room.levels > 1
        ):
            room = room.times(0.8 * MOST_BYTES / len(page))
    with atomic_path(path) as partial:
        partial.write_bytes(page)


def _content(model: Model, effects: list[Effects]) -> dict[str, Any]:
    encoder, columns = model.encoder, model.encoder.describe()
    sections = [effect_section(each) for each in effects]
    return {
        "title": headline.title(model),
        "source": headline.source(model),
        "doubts": [*summary.doubts(model), *model.fit_warnings],
        "outputs": [headline.output_label(model, at) for at in range(len(encoder.outputs))[:MOST_OUTPUTS]],
        "more_outputs": max(len(encoder.outputs) - MOST_OUTPUTS, 0),
        "classifies": model.classifies,
        "accuracy": accuracy.section(model),
        "importance": accuracy.importance(model),
        "sections": sections,
        "maps": level_maps(model),
        "limits": list(summary.limit_words(model)),
        "columns": [tuple(map(in_full, line.partition(": ")[::2])) for line in columns[:SHOWN_COLUMNS]],
        "more_columns": max(len(columns) - SHOWN_COLUMNS, 0),
        "method": summary.how_it_was_fitted(model),
        "version": __version__,
    }


def _rendered(model: Model, content: dict[str, Any], explored: dict[str, Any]) -> bytes:
    pages = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    drawn = {"curves": [each.curves for each in content["sections"]], "maps": content["maps"]}
    data = json.dumps(explored["data"] | drawn, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    script = "\n".join(_asset(f"{name}.js") for name in SCRIPTS)
    inlined = {
        "data": data.replace("<", "\\u003c"),  # so that no name can end its element
        "script": script,
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "style": _asset("page.css"),
    }
    points = headline.points(model, content["sections"], explored["forecast_ends"])
    return pages.get_template("page.html").render(content | explored | inlined, points=points).encode()


def _asset(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")
