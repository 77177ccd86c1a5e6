from pathlib import Path

import click

data_dir_option = click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where data sets are kept.  [default: $MLMTL_DATA, then data/ in a checkout, then your cache]",
)


@click.group(name="data")
def command() -> None:
    """List and download the public data sets."""


@command.command(name="list")
@data_dir_option
def list_sets(data_dir: Path | None) -> None:
    """Show each data set's state, source, citation and licence."""
    from mlmtl_cli.experiment.datasets.catalog import CATALOG, default_data_dir
    from mlmtl_cli.experiment.datasets.fetching import state

    data_dir = data_dir or default_data_dir()
    click.echo(f"Data sets in {data_dir}")
    for entry in CATALOG.values():
        click.echo(
            f"\n{click.style(entry.name, bold=True)}: {state(entry, data_dir)}\n"
            f"  {entry.title}\n"
            f"  source    {entry.url or 'its makers only'}\n"
            f"  citation  {entry.citation}\n"
            f"  licence   {entry.licence}"
        )


@command.command()
@click.argument("name")
@data_dir_option
@click.option(
    "--archive",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Unpack and check this copy of the publisher's zip file instead of downloading it.",
)
def fetch(name: str, data_dir: Path | None, archive: Path | None) -> None:
    """Download the data set NAME, check it, and print its folder."""
    from mlmtl_cli.experiment.datasets import catalog, fetching

    entry, data_dir = catalog.get_entry(name), data_dir or catalog.default_data_dir()
    if fetching.state(entry, data_dir) not in ("ready", "present"):
        fetching.fetch(entry, data_dir, archive)
    click.echo(f"Please cite {entry.citation}. Licence: {entry.licence}.", err=True)
    click.echo(data_dir / entry.name)
