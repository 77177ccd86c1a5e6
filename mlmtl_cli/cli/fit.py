from pathlib import Path
from typing import Any

import click

from mlmtl_cli.cli.options import (
    OUTPUT_FILE,
    TABLE,
    check_outputs,
    column_options,
    jobs_option,
    loss_option,
    seed_option,
    warn,
)


def _value(text: str) -> Any:
    """A number, a truth value, a word, or a comma list of those. The method checks what it means."""
    if "," in text:
        return [_value(part) for part in text.strip("[]() ").split(",")]
    for kind in int, float:
        try:
            return kind(text)
        except ValueError:
            pass
    return {"true": True, "false": False}.get(text.strip().lower(), text.strip())


def _params(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    params: dict[str, Any] = {}
    for text in texts:
        key, _, value = (part.strip() for part in text.partition("="))
        key = key.lower().replace("-", "_")
        if not key or not value or key in params:
            raise click.BadParameter(f"expected KEY=VALUE, each key once, such as tol=1e-6, not {text!r}.")
        params[key] = _value(value)
    return params


@click.command()
@click.argument("tables", metavar="TABLE...", type=TABLE, nargs=-1, required=True)
@column_options
@click.option("--method", metavar="NAME", help="See `mlmtl methods`.  [default: auto; mfm-bayes with views]")
@click.option("--penalty", type=float, metavar="X", help="The weight of the penalty.  [default: tuned]")
@click.option(
    "--ranks",
    metavar="3,3,3",
    help="The feature mode, then each task mode; one number serves all.  [default: tuned]",
)
@loss_option
@click.option("--no-preprocess", is_flag=True, help="No centring, scaling or intercept.")
@click.option(
    "--param",
    "params",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_params,
    help="Another parameter of the method. Repeat for each.",
)
@seed_option
@jobs_option
@click.option("-o", "--output", type=OUTPUT_FILE, metavar="MODEL", required=True, help="The file to write.")
def command(
    tables: tuple[Path, ...],
    columns: dict[str, Any],
    reading: dict[str, Any],
    method: str | None,
    penalty: float | None,
    ranks: str | None,
    loss: str | None,
    no_preprocess: bool,
    params: dict[str, Any],
    seed: int,
    jobs: int | None,
    output: Path,
) -> None:
    """Fit a model to TABLE, a file or - for standard input, or to several with the same columns.

    With --penalty, --ranks or --no-preprocess, the default method is mlmtl-nc.

    \b
    mlmtl fit sales.csv --target units --tasks shop,product -o sales.mlmtl
    """
    check_outputs([output], tables)

    from mlmtl_cli.cli.interrupting import interruptible
    from mlmtl_cli.model.explain.inspection import fit_lines
    from mlmtl_cli.model.file import save_model
    from mlmtl_cli.model.fitting import fit_model
    from mlmtl_cli.model.settings import Settings, gather_params
    from mlmtl_cli.tables.encoding.encoder import Encoder
    from mlmtl_cli.tables.encoding.marks import Notes
    from mlmtl_cli.tables.reading.reader import Chunks
    from mlmtl_cli.tables.reading.several import SeveralFiles
    from mlmtl_cli.tables.roles import Roles

    def show_reading(encoder: Encoder, notes: Notes) -> None:
        click.echo("\n".join([*encoder.describe(), *notes.lines(), ""]))
        warn(encoder.warnings)

    roles = Roles(**columns)
    params = gather_params(params, penalty=penalty, ranks=None if ranks is None else _value(ranks))
    chunks = SeveralFiles(tables, lambda path: Chunks(path, **reading, expect=roles.named))
    settings = Settings(method, params, loss, not no_preprocess, seed, jobs=jobs)
    model = interruptible(lambda: fit_model(chunks, roles, settings, on_read=show_reading))
    save_model(model, output)
    click.echo("\n".join(fit_lines(model)))
    warn(model.fit_warnings)
    click.echo(f"Wrote {output}", err=True)
