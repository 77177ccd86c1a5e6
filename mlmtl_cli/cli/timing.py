from typing import Any

import click

from mlmtl_cli.cli.run import plugin_option, run_file, spec_options


class _TakesManyDims(click.Command):
    """Click has no options of varying length, so `--dims 20 30` becomes `--dims 20 --dims 30`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread: list[str] = []
        for arg in args:
            for part in arg.split("=", 1) if arg.startswith("--dims=") else [arg]:
                continues = spread[-2:-1] == ["--dims"] and not part.startswith("-")
                if continues or spread[-1:] == ["--dims"]:
                    for value in filter(None, part.split(",")):
                        spread += [value] if spread[-1] == "--dims" else ["--dims", value]
                else:
                    spread.append(part)
        return super().parse_args(ctx, spread)


@click.command("timing", cls=_TakesManyDims)
@click.option(
    "--dims",
    multiple=True,
    type=click.IntRange(min=1),
    metavar="P...",
    help="Time P × P × P tensors, as in --dims 20 30 40.  [default: 20 30 40]",
)
@spec_options
@plugin_option
def command(dims: tuple[int, ...], overrides: tuple[str, ...], **options: Any) -> None:
    """Time the solvers, beside Table 1 of the 2013 paper.

    This runs the shipped spec `timing`: one fit at a time on one thread, after a warm-up.
    """
    from mlmtl_cli.experiment.shipped import shipped_spec

    chosen = [f"timing.dims={sorted(set(dims))}"] if dims else []
    run_file(shipped_spec("timing"), overrides=(*overrides, *chosen), **options)
