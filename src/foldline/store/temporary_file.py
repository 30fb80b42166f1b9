"""Moving an in-memory record to a temporary file, which bounds the process's memory without deleting anything.

Deleting idle conversations instead would discard their masked values and blocks, and one that resumed would send both.
"""

import sqlite3
from typing import Any

import sqlalchemy as sql

from foldline.store.database import Database

_TEMPORARY_DATABASE_PATH = ""  # SQLite creates a private file, and deletes it when the connection or the process ends
# Only an in-memory database has the journal mode `memory`.
_SELECT_MEMORY_BYTES_SQL = (
    "SELECT page_count * page_size * (journal_mode = 'memory') "
    "FROM pragma_page_count, pragma_page_size, pragma_journal_mode"
)


def measure_memory_bytes(database: Database) -> int:
    """Return the size of a `database` that is not durable, or 0 once it is in a temporary file."""
    with database.open_reader() as connection:
        return int(connection.exec_driver_sql(_SELECT_MEMORY_BYTES_SQL).scalar_one())


def move_to_temporary_file(database: Database) -> None:
    """Replace the connection of an in-memory `database` with one to a copy. After an error it stays in memory."""
    with database.open_reader() as connection:  # the only connection, which no other thread can use meanwhile
        memory_connection: Any = connection.connection.dbapi_connection
        file_connection = sqlite3.connect(_TEMPORARY_DATABASE_PATH, isolation_level=None, check_same_thread=False)
        try:
            memory_connection.backup(file_connection)
        except sqlite3.Error:
            file_connection.close()
            raise
        sql.event.listen(database.engine, "do_connect", lambda *_: file_connection)
        connection.invalidate()
