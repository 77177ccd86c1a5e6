import json
from pathlib import Path

import click

from mlmtl_cli.cli.options import INPUT_FILE, OUTPUT_FILE, check_outputs, raw_option


@click.command()
@click.argument("model_path", metavar="MODEL", type=INPUT_FILE)
@click.option("--json", "as_json", is_flag=True, help="Print the facts as JSON.")
@click.option(
    "--weights", type=OUTPUT_FILE, metavar="OUT.csv", help="Write each task's weights, in the columns' units."
)
@click.option(
    "--plot", type=OUTPUT_FILE, metavar="OUT.png", help="Draw which levels are alike (PNG, PDF, SVG)."
)
@raw_option
def command(model_path: Path, as_json: bool, weights: Path | None, plot: Path | None, raw: bool) -> None:
    """Show MODEL's columns, settings, errors and weights."""
    check_outputs([weights, plot], [model_path])

    from mlmtl_cli.model.explain.inspection import facts, inspection_lines, weight_columns
    from mlmtl_cli.model.file import load_model
    from mlmtl_cli.tables.writing import output_to

    model = load_model(model_path)
    table = None if weights is None else (output_to(weights, raw), weight_columns(model))
    if plot is not None:
        from mlmtl_cli.model.explain.level_map import plot_levels

        plot_levels(model, plot)
    if table is not None:
        table[0].write(table[1])
    click.echo(json.dumps(facts(model), indent=2) if as_json else "\n".join(inspection_lines(model)))
    for path in filter(None, [weights, plot]):
        click.echo(f"Wrote {path}", err=True)
