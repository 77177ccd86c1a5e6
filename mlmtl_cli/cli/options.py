"""Options and checks that several commands share."""

import csv
import functools
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.roles import PERIOD_CHOICES, PERIOD_COUNTS, ROLES, TABLE_OPTIONS, Role, missing_codes

INPUT_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
TABLE = click.Path(exists=True, allow_dash=True, path_type=Path)
OUTPUT_FILE = click.Path(dir_okay=False, path_type=Path)


class _PlotFile(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if Path(value).suffix.lower() not in (".png", ".pdf", ".svg"):
            self.fail(f"{value}: end the plot's name in .png, .pdf, .svg.", param, ctx)
        return super().convert(value, param, ctx)


PLOT_FILE = _PlotFile(dir_okay=False, path_type=Path)

# Not read from core.likelihoods, which would load NumPy for --help.
LOSSES = "auto", "squared", "huber", "logistic", "poisson", "negative-binomial", "tweedie", "gamma"
loss_option = click.option(
    "--loss",
    type=click.Choice(LOSSES, case_sensitive=False),
    metavar="NAME",
    callback=lambda context, option, name: None if name == "auto" else name,
    help=f"{', '.join(LOSSES)}. With auto, labels are classes, and for "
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
draw_seed_option = click.option(
    "--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", default=0, help="Seeds the draws.  [default: 0]"
)
jobs_option = click.option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="The most cores to use.  [default: all]"
)
table_output_option = click.option(
    "-o",
    "--output",
    type=OUTPUT_FILE,
    metavar="OUT.csv",
    callback=lambda context, option, path: None if str(path) == "-" else path,
    help="Or .tsv, .csv.gz or .parquet.  [default: standard output]",
)
attributes_option = click.option(
    "--attributes",
    type=TABLE,
    metavar="FILE",
    multiple=True,
    help="A table with a row for each level of a task column: attributes, or similarities to the others.",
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


_HOLIDAYS_OPTION = click.option(
    "--holidays",
    metavar="COUNTRY",
    help="With --time: a code such as US or DE-BY, or a table of dates and their names.",
)
_RANGE_OPTION = click.option(
    "--range",
    metavar="LOW,HIGH",
    help="The values that the target can take; either end may be empty.  [default: by the evidence]",
)
_READING_OPTIONS = (
    click.option(
        "--missing",
        metavar="CODES",
        multiple=True,
        callback=lambda context, option, texts: sum(map(missing_codes, texts), ()),
        help="Further codes for a missing value, such as -999,9999; '' if suspected codes are real numbers.",
    ),
    click.option(
        "--columns",
        "header",
        metavar="NAMES",
        multiple=True,
        callback=_names,
        help="The names of all the columns, for a file with no header.",
    ),
    click.option(
        "--sheet",
        metavar="NAME",
        help="The sheet, or the table of a database or an R file.  [default: the one with the columns]",
    ),
    click.option(
        "--encoding", metavar="NAME", help="The text encoding of the table, such as cp1252.  [default: UTF-8]"
    ),
)


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say how a file is read. The command receives `reading`, for the reader."""

    @functools.wraps(command)
    def gather(**options: Any) -> None:
        reading = {name: options.pop(name) for name in ("missing", "sheet", "encoding")}
        command(reading=reading | {"columns": options.pop("header")}, **options)

    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(_READING_OPTIONS), gather)


def column_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the COLUMNS options. The command receives `columns`, the arguments of Roles, and `reading`."""

    @functools.wraps(command)
    def gather(**options: Any) -> None:
        columns = {name: options.pop(name) for name in (*(role.name for role in ROLES), *TABLE_OPTIONS)}
        if click.get_current_context().get_parameter_source("features") is click.core.ParameterSource.DEFAULT:
            columns["features"] = None
        command(columns=columns | {"missing": options["reading"]["missing"]}, **options)

    counts = (
        click.option(f"--{name}", type=click.IntRange(min=1), metavar="N", help=summary)
        for name, summary in PERIOD_COUNTS.items()
    )
    choices = (
        click.option(f"--{name.replace('_', '-')}", type=click.Choice(words, False), help=summary)
        for name, (words, summary) in PERIOD_CHOICES.items()
    )
    unpivot = click.option(
        "--unpivot",
        metavar="NAME",
        help="For a grid: the columns without a role hold the target, and their headers become the "
        "column NAME.",
    )
    options: list[Callable[..., Any]] = [
        *map(_role_option, ROLES),
        unpivot,
        *counts,
        *choices,
        _HOLIDAYS_OPTION,
        _RANGE_OPTION,
        reading_options,
    ]
    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(options), gather)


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


def method_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that set a method's parameters. The command receives `params` and `no_preprocess`."""

    @functools.wraps(command)
    def gather(penalty: float | None, ranks: str | None, params: dict[str, Any], **options: Any) -> None:
        from mlmtl_cli.model.settings import gather_params

        command(params=gather_params(params, penalty=penalty, ranks=ranks and _value(ranks)), **options)

    options = [
        click.option(
            "--penalty", type=float, metavar="X", help="The weight of the penalty.  [default: tuned]"
        ),
        click.option(
            "--ranks",
            metavar="3,3,3",
            help="The feature mode, then each task mode; one number serves all.  [default: tuned]",
        ),
        click.option("--no-preprocess", is_flag=True, help="No centring, scaling or intercept."),
        click.option(
            "--param",
            "params",
            metavar="KEY=VALUE",
            multiple=True,
            callback=_params,
            help="Another parameter of the method. Repeat for each.",
        ),
    ]
    return functools.reduce(lambda wrapped, option: option(wrapped), reversed(options), gather)


def read_attributes(paths: Sequence[Path], reading: dict[str, Any]) -> list[Any]:
    """With the table's encoding and missing codes; its sheet and its names are its own."""
    from mlmtl_cli.tables.reading.reader import read_table

    return list(
        telling_notes(
            read_table(path, encoding=reading["encoding"], missing=reading["missing"]) for path in paths
        )
    )


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        click.echo(f"Warning: {warning}", err=True)


def telling_notes(tables: Iterable[Any]) -> Iterator[Any]:
    """The tables, with a warning of what was passed over in each."""
    for table in tables:
        warn(table.notes)
        yield table


def _is_standard_input(path: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):  # either may be no file
        return os.path.samestat(os.fstat(sys.stdin.fileno()), path.stat())
    return False


def check_outputs(outputs: Iterable[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, outputs that would replace an input or each other, or cannot be written."""
    taken = [(path, "an input") for path in inputs if str(path) != "-"]
    for output in filter(None, outputs):
        if output.exists() and not output.is_file():  # such as /dev/stdout
            continue
        if any(str(path) == "-" for path in inputs) and _is_standard_input(output):
            raise InputError(f"{output}: this output is also the standard input. Choose another path.")
        for path, role in taken:
            if path.is_dir() and output.resolve().is_relative_to(path.resolve()):
                raise InputError(
                    f"{output}: this output lies in {path}, which is {role}. Choose another path."
                )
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
