import json
from pathlib import Path

import click

from mlmtl_cli.cli.options import INPUT_FILE, OUTPUT_FILE, PLOT_FILE, check_outputs, raw_option


@click.command()
@click.argument("model_path", metavar="MODEL", type=INPUT_FILE)
@click.option("--html", type=OUTPUT_FILE, metavar="OUT.html", help="Write one page that explains the model.")
@click.option(
    "--effects",
    type=OUTPUT_FILE,
    metavar="OUT.csv",
    help="Write overall and level effects, with standard errors.",
)
@click.option(
    "--weights", type=OUTPUT_FILE, metavar="OUT.csv", help="Write each task's weights, in the columns' units."
)
@click.option(
    "--plot", type=PLOT_FILE, metavar="OUT.png", help="Draw which levels are alike (PNG, PDF, SVG)."
)
@click.option("--json", "as_json", is_flag=True, help="Print the facts as JSON.")
@raw_option
def command(
    model_path: Path,
    html: Path | None,
    effects: Path | None,
    weights: Path | None,
    plot: Path | None,
    as_json: bool,
    raw: bool,
) -> None:
    """Explain MODEL: its columns, settings, errors and effects."""
    outputs = [html, effects, weights, plot]
    check_outputs(outputs, [model_path])

    from mlmtl_cli.model.explain.effect_table import effect_columns
    from mlmtl_cli.model.explain.inspection import facts, inspection_lines, weight_columns
    from mlmtl_cli.model.file import load_model
    from mlmtl_cli.tables.writing import output_to

    model = load_model(model_path)
    wanted = (effects, effect_columns), (weights, weight_columns)
    tables = [(output_to(path, raw), columns_of(model)) for path, columns_of in wanted if path]
    if plot is not None:
        from mlmtl_cli.model.explain.level_map import plot_levels

        plot_levels(model, plot)
    if html is not None:
        from mlmtl_cli.model.explain.page import write_page

        write_page(model, html)
    for output, columns in tables:
        output.write(columns)
    click.echo(json.dumps(facts(model), indent=2) if as_json else "\n".join(inspection_lines(model)))
    for path in filter(None, outputs):
        click.echo(f"Wrote {path}", err=True)
