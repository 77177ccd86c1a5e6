import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from mlmtl_cli.cli.options import (
    INPUT_FILE,
    TABLE,
    check_outputs,
    comma_list,
    jobs_option,
    raw_option,
    reading_options,
    table_output_option,
    warn,
)
from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.roles import number_range

MOST_COLUMNS = 10_000  # of draws


def _range(context: click.Context, option: click.Parameter, text: str | None) -> tuple[float, float] | None:
    if text is None:
        return None
    try:
        low, high = number_range(text)
    except InputError as error:
        raise click.BadParameter(str(error)) from None
    return -math.inf if low is None else low, math.inf if high is None else high


def _shares(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> tuple[float, ...]:
    try:
        return tuple(dict.fromkeys(map(float, comma_list(*texts))))
    except ValueError:
        raise click.BadParameter(f"expected shares such as 0.5,0.95, not {','.join(texts)!r}.") from None


@click.command()
@click.argument("model_path", metavar="MODEL", type=INPUT_FILE)
@click.argument("table", type=TABLE, required=False)
@click.option(
    "--ahead",
    type=click.IntRange(min=1),
    metavar="N",
    help="In place of TABLE: the next N periods of each series.",
)
@click.option(
    "--interval", type=float, metavar="0.9", help="Add lower and upper bounds that cover this share."
)
@click.option(
    "--quantiles",
    metavar="0.5,0.95",
    multiple=True,
    callback=_shares,
    help="Add the values that these shares of the outcomes stay at or under.",
)
@click.option(
    "--sum-by",
    metavar="COLS",
    multiple=True,
    help="Write a total, with its bounds, for each combination of these columns; '' for one total.",
)
@click.option(
    "--draws",
    type=click.IntRange(1, MOST_COLUMNS),
    metavar="N",
    help="Add N possible outcomes, each of all the rows together.",
)
@click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", default=0, help="Seeds the draws.  [default: 0]"
)
@click.option(
    "--clip", metavar="LOW,HIGH", callback=_range, help="Keep predictions in a range; one end may be empty."
)
@jobs_option
@raw_option
@reading_options
@table_output_option
def command(
    model_path: Path,
    table: Path | None,
    ahead: int | None,
    interval: float | None,
    quantiles: tuple[float, ...],
    sum_by: tuple[str, ...],
    draws: int | None,
    seed: int,
    clip: tuple[float, float] | None,
    jobs: int | None,
    raw: bool,
    reading: dict[str, Any],
    output: Path | None,
) -> None:
    """Write the rows of TABLE with MODEL's predictions.

    The column task_status says whether the row's task was seen in training, is a new_combination of known
    levels, or has a new_level. The column caution says why a row is doubtful, if it is.
    """
    if (table is None) == (ahead is None):
        raise click.UsageError(
            "Give either a TABLE to predict or, for a model fitted with --time, --ahead N."
        )
    if clip is not None and (sum_by or draws):
        raise click.UsageError("--clip would move the mean of the draws. Fit the model with --range instead.")
    check_outputs([output], [model_path, *filter(None, [table])])

    from mlmtl_cli.core.dataset import Status
    from mlmtl_cli.model.ahead import AHEAD_ROWS, future_table
    from mlmtl_cli.model.file import load_model
    from mlmtl_cli.model.predicting import CHUNK_SHARE, Request, write_predictions
    from mlmtl_cli.tables.reading.reader import Chunks
    from mlmtl_cli.tables.table import Table
    from mlmtl_cli.tables.writing import output_to

    destination = output_to(output, raw)
    model = load_model(model_path)
    if interval is not None and not sum_by:
        model.check_interval(interval)
    if quantiles or draws:
        model.check_quantiles(quantiles)
    if clip is not None and model.classifies:
        raise InputError(
            f"{model_path}: a classifier predicts labels, which have no range. Leave out --clip."
        )
    chunks: Iterable[Table]
    if table is None:
        chunks = future_table(model, ahead or 1).pieces(AHEAD_ROWS)
    else:
        chunks = Chunks(
            table,
            **reading,
            expect=model.encoder.needed_columns,
            roles=model.encoder.roles,
            share=CHUNK_SHARE,
        )
    request = Request(interval, quantiles, draws or 0, seed, comma_list(*sum_by) if sum_by else None, clip)
    written = write_predictions(model, chunks, destination, request, jobs)
    by_status = ", ".join(f"{written.status_counts[status]:,} {status.label}" for status in Status)
    click.echo("\n".join([f"Predicted: {by_status}", *written.notes.lines()]), err=True)
    warn(written.warnings)
