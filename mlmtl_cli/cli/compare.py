import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import click

from mlmtl_cli.cli.options import (
    TABLE,
    attributes_option,
    column_options,
    comma_list,
    loss_option,
    method_options,
    seed_option,
)
from mlmtl_cli.cli.run import run_and_show, runner_options


@click.command("compare")
@click.argument("tables", metavar="TABLE...", type=TABLE, nargs=-1, required=True)
@column_options
@attributes_option
@click.option(
    "--methods",
    "--method",
    "methods",
    metavar="NAMES",
    multiple=True,
    help="A comma list.  [default: baselines and ours]",
)
@click.option(
    "--split",
    type=click.Choice(["rows", "group", "task", "level", "time"], case_sensitive=False),
    help="What is held out; a level is one of the first task column.  "
    "[default: time or group if given, else rows]",
)
@click.option(
    "--trials",
    type=click.IntRange(1, 1000),
    metavar="N",
    default=5,
    show_default=True,
    help="How many folds, or backtests, are scored. Raising it computes only the new ones.",
)
@click.option(
    "--folds",
    type=click.IntRange(min=2),
    metavar="N",
    default=5,
    show_default=True,
    help="Each trial tests on one part in N. Trials past N deal the parts afresh.",
)
@loss_option
@method_options
@seed_option
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where the scores, the predictions and the plot go.  [default: results/compare/<table>]",
)
@runner_options
def command(
    tables: tuple[Path, ...],
    columns: dict[str, Any],
    reading: dict[str, Any],
    attributes: tuple[Path, ...],
    methods: tuple[str, ...],
    split: str | None,
    trials: int,
    folds: int,
    loss: str | None,
    no_preprocess: bool,
    params: dict[str, Any],
    seed: int,
    out: Path | None,
    **runner: Any,
) -> None:
    """Find out whether sharing among tasks helps on your TABLE.

    Cross-validates our methods and the baselines on the same splits, ranks them, and says what won. With
    --time it backtests them. An option such as --ranks goes to every method that has that parameter.
    """
    if split in ("group", "time") and not columns[split]:
        raise click.UsageError(f"--split {split} needs --{split} to name a column.")
    if split in ("task", "level") and not columns["tasks"]:
        raise click.UsageError(f"--split {split} needs --tasks to name a column.")

    from mlmtl_cli.experiment.comparison import plan_comparison
    from mlmtl_cli.experiment.report.layout import printable

    with ExitStack() as files:
        paths = [files.enter_context(_as_file(table)) for table in tables]
        data = {
            "path": paths if len(paths) > 1 else paths[0],
            "target": columns.pop("targets"),
            **reading,
            "split": split,
            "folds": folds,
            "preprocess": not no_preprocess,
            "attributes": attributes,
            **columns,
        }
        plan = plan_comparison(
            data,
            methods=comma_list(*methods),
            trials=trials,
            seed=seed,
            loss=loss,
            plugins=runner["plugins"],
            params=params,
        )
        for line in [*plan.remarks, *(f"Warning: {warning}" for warning in plan.warnings)]:
            click.echo(printable(line), err=True)
        run_and_show(plan.spec, out or Path("results", "compare", plan.spec.name), **runner)


@contextmanager
def _as_file(table: Path) -> Iterator[Path]:
    """Standard input can be read only once, but the table is read to plan the run and again to run it."""
    if str(table) != "-" and (table.is_file() or table.is_dir()):
        yield table
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stdin" if str(table) == "-" else table.name)
        with click.open_file(str(table), "rb") as stream, path.open("wb") as copy:
            shutil.copyfileobj(stream, copy)
        yield path
