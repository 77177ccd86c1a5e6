import signal
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mlmtl_cli.cli.data import data_dir_option

if TYPE_CHECKING:
    from mlmtl_cli.experiment.spec import Spec

SHOWN_FAILURES = 3

plugin_option = click.option(
    "--plugin",
    "plugins",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A Python file whose classes may be named as methods. It is run. Repeatable.",
)


def _options(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


runner_options = _options(
    click.option(
        "--jobs",
        type=click.IntRange(min=1),
        metavar="N",
        help="Worker processes.  [default: every usable core]",
    ),
    plugin_option,
    click.option("--scheduler", metavar="ADDRESS", help="Run the trials on this dask scheduler's workers."),
)
spec_options = _options(
    click.option(
        "--out",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="The results folder.  [default: results/<name>, or results/<name>-quick]",
    ),
    click.option("--quick", is_flag=True, help="Run a small version of the spec."),
    click.option(
        "--set",
        "overrides",
        multiple=True,
        metavar="KEY=VALUE",
        help="Override a key, as in trials=3, 'sizes=[20]' or data.noise=0.5. Repeatable.",
    ),
)


@click.command("run")
@click.argument("spec")
@spec_options
@runner_options
@data_dir_option
@click.option("--skip-missing", is_flag=True, help="If the data set is absent, say so and exit 0.")
def command(spec: str, skip_missing: bool, **options: Any) -> None:
    """Run an experiment, and write its scores, tests and figure.

    SPEC is a YAML file, or the name of a shipped spec; `mlmtl spec` lists those. Results are stored as they
    arrive, so the same command resumes a run that was stopped.
    """
    from mlmtl_cli.experiment.datasets.sources.base import MissingDataError
    from mlmtl_cli.experiment.shipped import find_spec

    path = find_spec(spec)
    try:
        run_file(path, **options)
    except MissingDataError as error:
        if not skip_missing:
            raise
        click.echo(f"Skipped {path.stem}: {error}")


def run_file(path: Path, out: Path | None, overrides: tuple[str, ...], quick: bool, **options: Any) -> None:
    from mlmtl_cli.core.escaping import file_name
    from mlmtl_cli.experiment.loading import load_spec, trial_changes

    spec = load_spec(path, overrides=overrides, quick=quick, plugins=options["plugins"])
    out = out or Path("results", file_name(spec.name) + "-quick" * quick)
    run_and_show(spec, out, quick=quick, changes=trial_changes(overrides), **options)


def run_and_show(spec: "Spec", out: Path, **options: Any) -> None:
    """Run `spec` and print its table. A failed trial ends in exit status 1."""
    from mlmtl_cli.experiment.runner import run_experiment

    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        outcome = run_experiment(spec, out, while_locked=_show, **options)
    except KeyboardInterrupt:
        raise click.ClickException(
            "stopped. Finished trials are kept: the same command does the rest."
        ) from None
    finally:
        signal.signal(signal.SIGTERM, previous)
    click.echo(f"Computed {outcome.computed} results and reused {outcome.reused}. Wrote {out}.", err=True)
    if outcome.failures:
        heading = f"{len(outcome.failures)} failed; see the error column of {out / 'trials.csv'}."
        raise click.ClickException("\n  ".join([heading, *outcome.failures[:SHOWN_FAILURES]]))


def _show(out: Path) -> None:
    from mlmtl_cli.experiment.records import once_for_records

    click.echo(once_for_records(out, _write_outputs))


def _write_outputs(out: Path) -> str:
    from mlmtl_cli.experiment.report.outputs import write_outputs

    return write_outputs(out)
