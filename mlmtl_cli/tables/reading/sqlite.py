"""One table of an SQLite database, which is never written to."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from mlmtl_cli.core.errors import InputError
from mlmtl_cli.tables.reading.records import Found, chosen_table, frame_of

# Views and virtual tables have no pages of their own: reading them would run the file's SQL.
_TABLES = "select name from sqlite_master where type = 'table' and rootpage and name not glob 'sqlite_*'"


def read_sqlite(path: Path, name: str, expect: Sequence[str], title: str | None) -> Found:
    path = path.resolve()
    with path.open("rb") as file:
        keeps_log = file.read(19)[18:] == b"\2"
    # Even a reader would create the write-ahead log. One that exists may hold the latest rows.
    is_settled = keeps_log and not Path(f"{path}-wal").exists()
    try:
        with closing(
            sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable={is_settled:d}", uri=True)
        ) as database:
            database.execute("pragma trusted_schema = off")

            def select(table: str) -> sqlite3.Cursor:
                return database.execute('select * from "{}"'.format(table.replace('"', '""')))

            tables = [table for (table,) in database.execute(_TABLES)]
            columns = {table: [column[0] for column in select(table).description] for table in tables}
            title, notes = chosen_table(columns, name, expect, title)
            return Found(frame_of(select(title).fetchall(), columns[title], name), notes=notes)
    except sqlite3.Error as error:
        raise InputError(
            f"{name}: this SQLite database cannot be read ({error}). Export the table as CSV."
        ) from None
