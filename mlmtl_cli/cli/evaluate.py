import json
from pathlib import Path
from typing import Any

import click

from mlmtl_cli.cli.options import INPUT_FILE, PLOT_FILE, TABLE, check_outputs, reading_options, telling_notes


@click.command()
@click.argument("model_path", metavar="MODEL", type=INPUT_FILE)
@click.argument("table", type=TABLE)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
@click.option(
    "--plot", type=PLOT_FILE, metavar="OUT.png", help="Draw actual against predicted (PNG, PDF, SVG)."
)
@reading_options
def command(model_path: Path, table: Path, as_json: bool, plot: Path | None, reading: dict[str, Any]) -> None:
    """Check MODEL against new rows whose targets are known.

    Gives the error, the bias and the coverage of 90% intervals, beside the error that the fit expected, and
    says whether the model still holds.
    """
    check_outputs([plot], [model_path, table])

    from mlmtl_cli.model.evaluating import evaluate, evaluation_lines
    from mlmtl_cli.model.file import load_model
    from mlmtl_cli.model.period_totals import later_by_period
    from mlmtl_cli.tables.reading.reader import Chunks

    model = load_model(model_path)
    expect = model.encoder.needed_columns + model.encoder.roles.targets
    rows = Chunks(table, **reading, expect=expect, roles=model.encoder.roles)
    chunks = later_by_period(rows, model, all_series=True)
    evaluation = evaluate(model, telling_notes(chunks))
    for line in evaluation.notes.lines():
        click.echo(line, err=True)
    facts = evaluation.facts()
    click.echo(json.dumps(facts, indent=2) if as_json else "\n".join(evaluation_lines(facts)))
    if plot is not None:
        from mlmtl_cli.model.explain.evaluation_plot import plot_outcomes

        plot_outcomes(evaluation.outcomes, model.encoder, plot)
        click.echo(f"Wrote {plot}", err=True)
