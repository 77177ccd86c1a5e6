from pathlib import Path
from typing import Any

import click

from mlmtl_cli.cli.options import (
    INPUT_FILE,
    OUTPUT_FILE,
    TABLE,
    check_outputs,
    reading_options,
    warn,
)


@click.command()
@click.argument("model_path", metavar="MODEL", type=INPUT_FILE)
@click.argument("table", type=TABLE)
@reading_options
@click.option(
    "-o", "--output", type=OUTPUT_FILE, metavar="NEW_MODEL", required=True, help="The file to write."
)
def command(model_path: Path, table: Path, reading: dict[str, Any], output: Path) -> None:
    """Teach MODEL the new levels in TABLE, such as a new shop.

    A few rows give a first estimate, and no prediction for any other level changes.
    """
    check_outputs([output], [model_path, table])

    from mlmtl_cli.model.explain.inspection import extension_lines
    from mlmtl_cli.model.file import load_model, save_model
    from mlmtl_cli.model.fitting import extend_model
    from mlmtl_cli.tables.reading.reader import read_table

    model = load_model(model_path)
    rows = read_table(table, **reading, expect=model.encoder.roles.named, roles=model.encoder.roles)
    warn(rows.notes)
    extended, notes = extend_model(model, rows)
    save_model(extended, output)
    click.echo("\n".join([*extension_lines(model, extended), *notes]))
    click.echo(f"Wrote {output}", err=True)
