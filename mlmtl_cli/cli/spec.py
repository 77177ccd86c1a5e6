from pathlib import Path

import click


@click.command("spec")
@click.argument("name", required=False)
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write the copy to this new file.  [default: standard output]",
)
def command(name: str | None, output: Path | None) -> None:
    """List the shipped specs, or copy the spec NAME to edit it."""
    import yaml

    from mlmtl_cli.core.errors import InputError
    from mlmtl_cli.core.files import write_text
    from mlmtl_cli.experiment.shipped import shipped_spec, shipped_specs

    if name is None:
        if output is not None:
            raise click.UsageError("-o needs the NAME of the spec to copy.")
        for found, path in shipped_specs().items():
            click.echo(f"{found:22}{yaml.safe_load(path.read_bytes()).get('title', '')}")
        return
    text = shipped_spec(name).read_text(encoding="utf-8")
    if output is None:
        click.echo(text.encode(), nl=False)  # UTF-8, as `run` reads it, whatever the console's encoding
    elif output.is_file():
        raise InputError(f"{output} exists, and may hold your edits. Remove it, or choose another name.")
    elif not output.parent.is_dir():
        raise InputError(f"{output}: the folder {output.parent} does not exist. Create it first.")
    else:
        write_text(output, text)
        click.echo(f"Wrote {output}. Run it with `mlmtl run {output}`.", err=True)
