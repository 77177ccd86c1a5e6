"""Several files with the same columns, as the chunks of one table."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.roles import listed
from mlmtl_cli.tables.table import Table


class SeveralFiles:
    """Each pass opens the files anew, so that only one is in memory. A pipe is opened once, and kept."""

    def __init__(self, paths: Sequence[Path], open_file: Callable[[Path], Iterable[Table]]) -> None:
        if len({path.resolve() for path in paths}) < len(paths):
            twice = next(
                path for path in paths if sum(path.resolve() == each.resolve() for each in paths) > 1
            )
            raise InputError(
                f"{twice}: this table is given twice, so its rows would count twice. Remove one."
            )
        self._paths, self._open = paths, open_file
        self._kept = {path: open_file(path) for path in paths if len(paths) == 1 or not path.is_file()}

    def __iter__(self) -> Iterator[Table]:
        first = None
        for path in self._paths:
            for table in self._kept.get(path) or self._open(path):
                first = first or table.header
                for has, lacks in (first, table.header), (table.header, first):
                    if missing := [name for name in has.names if name not in lacks]:
                        raise InputError(
                            f"{lacks.table}: there is no column {listed(missing)}, which {has.table} has. "
                            "Give all the tables the same columns."
                        )
                yield table
