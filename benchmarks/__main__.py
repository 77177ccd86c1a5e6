"""python -m benchmarks [PART]...: print the tables of docs/performance.md."""

from importlib import import_module

import click

PARTS = (
    "planted",
    "solvers",
    "hardest",
    "estimators",
    "modes",
    "multiview",
    "commands",
    "methods",
    "large",
    "workers",
)
ON_REQUEST = (
    "empty_tasks",
    "tables",
    "long_tables",
    "panels",
    "coverage",
    "effects",
    "effect_coverage",
    "importance",
    "questions",
)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS + ON_REQUEST))
def main(parts: tuple[str, ...]) -> None:
    for part in parts or PARTS:
        import_module(f"benchmarks.{part}").main()


main()
