from pathlib import Path
from typing import Any

import click

from mlmtl_cli.cli.options import (
    OUTPUT_FILE,
    TABLE,
    attributes_option,
    check_outputs,
    column_options,
    jobs_option,
    loss_option,
    method_options,
    read_attributes,
    seed_option,
    warn,
)
from mlmtl_cli.core.starting import importing, load_trees


@click.command()
@click.argument("tables", metavar="TABLE...", type=TABLE, nargs=-1, required=True)
@column_options
@click.option("--method", metavar="NAME", help="See `mlmtl methods`.  [default: auto; mfm-bayes with views]")
@attributes_option
@loss_option
@method_options
@seed_option
@jobs_option
@click.option(
    "--scheduler", metavar="ADDRESS", help="Fit a very large forecast on this dask scheduler's workers."
)
@click.option("-o", "--output", type=OUTPUT_FILE, metavar="MODEL", required=True, help="The file to write.")
def command(
    tables: tuple[Path, ...],
    columns: dict[str, Any],
    reading: dict[str, Any],
    method: str | None,
    attributes: tuple[Path, ...],
    loss: str | None,
    no_preprocess: bool,
    params: dict[str, Any],
    seed: int,
    jobs: int | None,
    scheduler: str | None,
    output: Path,
) -> None:
    """Fit a model that predicts a column of TABLE.

    TABLE is a file, several files with the same columns, or - for standard input.
    With --penalty, --ranks or --no-preprocess, the default method is mlmtl-nc.

    \b
    mlmtl fit sales.csv --target units --tasks shop,product -o sales.mlmtl
    """
    check_outputs([output], tables + attributes)

    with importing():
        from mlmtl_cli.cli.interrupting import interruptible
        from mlmtl_cli.model.explain.inspection import fit_lines
        from mlmtl_cli.model.file import save_model
        from mlmtl_cli.model.fitting import fit_model
        from mlmtl_cli.model.settings import Settings, choose_method
        from mlmtl_cli.tables.encoding.encoder import Encoder
        from mlmtl_cli.tables.encoding.marks import Notes
        from mlmtl_cli.tables.reading.reader import Chunks
        from mlmtl_cli.tables.reading.several import SeveralFiles
        from mlmtl_cli.tables.roles import Roles

    def show_reading(encoder: Encoder, notes: Notes) -> None:
        click.echo("\n".join([*encoder.describe(), *notes.lines(), ""]))
        warn(encoder.warnings)

    roles = Roles(**columns)
    chunks = SeveralFiles(tables, lambda path: Chunks(path, **reading, expect=roles.named, roles=roles))
    settings = Settings(
        method,
        params,
        loss,
        not no_preprocess,
        seed,
        jobs=jobs,
        scheduler=scheduler,
        attributes=read_attributes(attributes, reading),
    )
    if choose_method(settings, roles).name == "auto":
        load_trees()
    model = interruptible(lambda: fit_model(chunks, roles, settings, on_read=show_reading))
    save_model(model, output)
    click.echo("\n".join(fit_lines(model)))
    warn(model.fit_warnings)
    click.echo(f"Wrote {output}", err=True)
