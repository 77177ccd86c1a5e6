from pathlib import Path
from typing import Any

import click

from mlmtl_cli.cli.options import (
    INPUT_FILE,
    TABLE,
    check_outputs,
    comma_list,
    raw_option,
    reading_options,
    table_output_option,
    warn,
)


def _pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    pairs = {name.strip(): value.strip() for name, _, value in (text.partition("=") for text in texts)}
    if len(pairs) < len(texts) or not all(map(all, pairs.items())):
        raise click.BadParameter(f"expected {option.metavar}, each column once, not {' '.join(texts)!r}.")
    return pairs


@click.command("what-if")
@click.argument("model_path", metavar="MODEL", type=INPUT_FILE)
@click.argument("table", type=TABLE)
@click.option(
    "--set", "values", metavar="COL=VALUE", multiple=True, callback=_pairs, help="Give every row this value."
)
@click.option(
    "--change",
    "steps",
    metavar="COL=STEP",
    multiple=True,
    callback=_pairs,
    help="Move each row's number, as in price=-10% or price=+0.5.",
)
@click.option(
    "--versus",
    metavar="COL=VALUE",
    multiple=True,
    callback=_pairs,
    help="Compare with this value.  [default: the table as it is]",
)
@click.option(
    "--by", metavar="COLS", multiple=True, help="Write a row for each combination of these columns."
)
@click.option(
    "--interval",
    type=float,
    metavar="0.95",
    default=0.95,
    help="The chance that the bounds hold the change.  [default: 0.95]",
)
@raw_option
@reading_options
@table_output_option
def command(
    model_path: Path,
    table: Path,
    values: dict[str, str],
    steps: dict[str, str],
    versus: dict[str, str],
    by: tuple[str, ...],
    interval: float,
    raw: bool,
    reading: dict[str, Any],
    output: Path | None,
) -> None:
    """Say what a change to TABLE's rows would do.

    Writes the mean expected target before and after, and the change with its bounds.

    \b
    mlmtl what-if sales.mlmtl next_week.csv --change price=-10% --by product
    """
    if twice := values.keys() & steps.keys():
        raise click.UsageError(f"{min(twice)!r} is in both --set and --change.")
    check_outputs([output], [model_path, table])

    from mlmtl_cli.core.threads import using_cores
    from mlmtl_cli.model.changes import Changes, Step
    from mlmtl_cli.model.file import load_model
    from mlmtl_cli.model.predicting import CHUNK_SHARE, frame_columns
    from mlmtl_cli.model.what_if import NO_BOUNDS, has_bounds, what_if
    from mlmtl_cli.tables.reading.reader import Chunks
    from mlmtl_cli.tables.writing import output_to

    destination, model, by = output_to(output, raw), load_model(model_path), comma_list(*by)
    changes = Changes(model.encoder, values | {name: Step.of(text) for name, text in steps.items()})
    other = Changes(model.encoder, versus)
    expect = tuple(name for name in model.encoder.needed_columns if name not in other.each)
    chunks = Chunks(table, **reading, expect=expect, roles=model.encoder.roles, share=CHUNK_SHARE)
    with using_cores(None):
        frame = what_if(model, chunks, changes, other, by, interval)
    destination.write(frame_columns(frame, len(by), destination.is_text))
    warn([NO_BOUNDS] * (not has_bounds(model)))
