"""The `mlmtl` command. Each subcommand is the `command` of a module that imports its work only when run."""

import io
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from mlmtl_cli import __version__
from mlmtl_cli.core.errors import FitError, InputError
from mlmtl_cli.core.starting import collect_rarely

COMMANDS = (
    "fit",
    "predict",
    "what-if",
    "best",
    "evaluate",
    "compare",
    "inspect",
    "extend",
    "run",
    "timing",
    "report",
    "spec",
    "methods",
    "data",
)


class _WrongInput(click.ClickException):
    exit_code = 2


@contextmanager
def _tidying_when_terminated() -> Iterator[None]:
    def end(number: int, frame: object) -> None:
        from mlmtl_cli.core.files import remove_own_partials

        remove_own_partials()
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in numbers if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, end)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


class _Commands(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a console may lack some of a label's letters
            sys.stdout.reconfigure(errors="backslashreplace")
        collect_rarely()
        return super().main(*args, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"{__name__}.{name.replace('-', '_')}").command if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with _tidying_when_terminated():
                return super().invoke(ctx)
        except click.UsageError as error:
            if isinstance(error, click.exceptions.NoArgsIsHelpError):
                raise
            path = (error.ctx or ctx).command_path
            raise _WrongInput(f"{error.format_message()} See `{path} --help`.") from error
        except InputError as error:
            raise _WrongInput(str(error)) from error
        except BrokenPipeError:  # the reader, such as `head`, has all it wants
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(1)
        except (FitError, OSError) as error:
            raise click.ClickException(str(error)) from error
        except MemoryError as error:
            raise click.ClickException(
                "out of memory. Use fewer columns, lower ranks or fewer jobs."
            ) from error


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(__version__, prog_name="mlmtl")
def main() -> None:
    """Multilinear multitask learning: predict tasks that have several indices, such as shop × product."""
