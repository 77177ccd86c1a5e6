from pathlib import Path
from typing import Any

import click

from mlmtl_cli.cli.options import (
    INPUT_FILE,
    TABLE,
    attributes_option,
    check_outputs,
    comma_list,
    draw_seed_option,
    raw_option,
    read_attributes,
    reading_options,
    table_output_option,
)


@click.command()
@click.argument("model_path", metavar="MODEL", type=INPUT_FILE)
@click.argument("table", type=TABLE, required=False)
@click.option("--top", type=click.IntRange(min=1), metavar="N", required=True, help="How many rows to write.")
@click.option(
    "--per", metavar="COLS", multiple=True, help="Write the best for each combination of these columns."
)
@click.option("--lowest", is_flag=True, help="The lowest predictions are the best.")
@click.option("--explore", is_flag=True, help="Choose the rows that are most worth measuring next.")
@draw_seed_option
@attributes_option
@raw_option
@reading_options
@table_output_option
def command(
    model_path: Path,
    table: Path | None,
    top: int,
    per: tuple[str, ...],
    lowest: bool,
    explore: bool,
    seed: int,
    attributes: tuple[Path, ...],
    raw: bool,
    reading: dict[str, Any],
    output: Path | None,
) -> None:
    """List the most promising untried combinations.

    With TABLE, choose among its rows instead.

    \b
    mlmtl best yields.mlmtl --top 3 --per site
    """
    check_outputs([output], [model_path, *attributes, *filter(None, [table])])

    from mlmtl_cli.core.threads import using_cores
    from mlmtl_cli.model.best import Wish, best
    from mlmtl_cli.model.describing import with_further_levels
    from mlmtl_cli.model.file import load_model
    from mlmtl_cli.model.predicting import CHUNK_SHARE, frame_columns
    from mlmtl_cli.tables.reading.reader import Chunks
    from mlmtl_cli.tables.writing import output_to

    destination = output_to(output, raw)
    model = with_further_levels(load_model(model_path), read_attributes(attributes, reading))
    encoder = model.encoder
    chunks = None
    if table is not None:
        chunks = Chunks(
            table, **reading, expect=encoder.needed_columns, roles=encoder.roles, share=CHUNK_SHARE
        )
    with using_cores(None):
        frame = best(model, chunks, Wish(top, comma_list(*per), lowest, explore, seed))
    destination.write(frame_columns(frame, list(frame).index("prediction"), destination.is_text))
