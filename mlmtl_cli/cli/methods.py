from pathlib import Path
from typing import TYPE_CHECKING

import click

from mlmtl_cli.cli.run import plugin_option

if TYPE_CHECKING:
    from mlmtl_cli.methods.base import Method

HEADINGS = {
    "ours": "mlmtl's own",
    "paper": "Romera-Paredes et al. (2013)",
    "related": "Other tensor methods",
    "poster": "Lu et al. (2017), with its baselines",
    "baseline": "Baselines",
    "user": "From plugins",
}


@click.command("methods")
@click.argument("name", required=False)
@plugin_option
def command(name: str | None, plugins: tuple[Path, ...]) -> None:
    """List the methods, or explain the parameters of the method NAME."""
    from mlmtl_cli.methods import all_methods
    from mlmtl_cli.methods.foreign import find_method, plugin_classes, read_plugins

    loaded, page = read_plugins(plugins), click.HelpFormatter(max_width=110)
    if name is not None:
        method = find_method(name, loaded)
        page.write_text(f"{method.name}: {_describe(method)}")
        if method.parameters:
            with page.section("Parameters"):
                page.write_dl(
                    [(key, parameter.description or "") for key, parameter in method.parameters.items()]
                )
    else:
        own = [find_method(found, [plugin]) for plugin in loaded for found in plugin_classes(plugin)]
        methods = [*all_methods(), *own]
        for family, heading in HEADINGS.items():
            if rows := [(method.name, _describe(method)) for method in methods if method.family == family]:
                with page.section(heading):
                    page.write_dl(rows)
        page.write_paragraph()
        page.write_text("`mlmtl methods NAME` explains a method's parameters.")
    click.echo(page.getvalue(), nl=False)


def _describe(method: "Method") -> str:
    abilities = {
        "predicts tasks without rows": method.transfers,
        "views": method.takes_views,
        "extend": method.extends,
    }
    notes = [f"{', '.join(method.losses)} loss", *(text for text, holds in abilities.items() if holds)]
    return f"{method.summary.rstrip('.')} [{'; '.join(notes)}]"
