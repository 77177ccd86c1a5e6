"""Options and checks that several commands share."""

import csv
import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.roles import ROLES, Role

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
TABLE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)

encoding_option = click.option(
    "--encoding", metavar="NAME", help="The text encoding of the table, such as cp1252.  [default: UTF-8]"
)
loss_option = click.option(
    "--loss",
    type=click.Choice(
        ["auto", "squared", "huber", "logistic", "poisson", "tweedie", "gamma"], case_sensitive=False
    ),
    metavar="NAME",
    callback=lambda context, option, name: None if name == "auto" else name,
    help="auto, squared, huber, logistic, poisson, tweedie or gamma. With auto, labels are classes, and for "
    "numbers the method auto chooses while others use squared.  [default: auto]",
)
seed_option = click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    metavar="N",
    default=0,
    show_default=True,
    help="Seeds the splits and the fits.",
)
jobs_option = click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="The most cores to use.  [default: all]"
)
raw_option = click.option(
    "--raw", is_flag=True, help="Put no apostrophe before text that looks like a formula."
)


def comma_list(*texts: str) -> tuple[str, ...]:
    """The names in comma lists. A name that holds a comma goes in double quotes."""
    rows = csv.reader((" ".join(text.splitlines()) for text in texts), skipinitialspace=True)
    return tuple(name.strip() for row in rows for name in row if name.strip())


def _names(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> tuple[str, ...]:
    names = comma_list(*texts)
    if option.required and not names:
        raise click.BadParameter("name at least one column.")
    return names


def _views(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    views: dict[str, Any] = {}
    for text in texts:
        name, _, columns = (part.strip() for part in text.partition("="))
        if not name or not comma_list(columns):
            raise click.BadParameter(f"expected NAME=COLS, such as words=title,review, not {text!r}.")
        if name in views:
            raise click.BadParameter(f"the view {name!r} is given twice. List its columns in one option.")
        views[name] = comma_list(columns)
    return views


def _role_option(role: Role) -> Callable[..., Any]:
    forms: dict[str, dict[str, Any]] = {
        "column": {"metavar": "COL"},
        "columns": {"metavar": "COLS", "multiple": True, "callback": _names},
        "views": {"metavar": "NAME=COLS", "multiple": True, "callback": _views},
    }
    return click.option(
        f"--{role.option}", role.name, required=role.required, help=role.summary, **forms[role.holds]
    )


def column_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the COLUMNS options. The command receives `columns`, the arguments of Roles, and `encoding`."""

    @functools.wraps(command)
    def gather(**options: Any) -> None:
        columns = {role.name: options.pop(role.name) for role in ROLES}
        if click.get_current_context().get_parameter_source("features") is click.core.ParameterSource.DEFAULT:
            columns["features"] = None
        command(columns=columns, **options)

    options = [*map(_role_option, ROLES), encoding_option]
    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(options), gather)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path]) -> None:
    """Refuse, before any work, outputs that would replace an input or each other, or cannot be written."""
    taken = [(path, "an input") for path in inputs if str(path) != "-"]
    for output in filter(None, outputs):
        if output.exists() and not output.is_file():  # such as /dev/stdout
            continue
        for path, role in taken:
            same = output.samefile(path) if output.exists() and path.exists() else False
            if same or output.resolve() == path.resolve():
                raise InputError(f"{output}: this output is also {role}. Choose another path.")
        folder = output.resolve().parent
        if not folder.is_dir():
            raise InputError(
                f"{output}: there is no folder {output.parent}. Create it, or choose another path."
            )
        if not os.access(folder, os.W_OK) or (output.exists() and not os.access(output, os.W_OK)):
            raise InputError(f"{output}: no permission to write here. Choose another path.")
        taken.append((output, "another output"))
