"""Upgrading a database to the current schema revision."""

import threading
from pathlib import Path

import sqlalchemy as sql
from sqlalchemy import Connection
lazy import alembic.command
lazy import alembic.config

from foldline.store import schema
from foldline.store.connections import remove_response_timeout
from foldline.store.database import Database
from foldline.store.revision import SCHEMA_REVISION, SELECT_REVISION_SQL, check_revision

_POSTGRES_ADVISORY_LOCK_ID = 0x466F6C64
_ALEMBIC_LOCK = threading.Lock()  # Alembic keeps its context in a module global


def migrate_database(database: Database) -> None:
    """Create or upgrade the tables. Several processes may call this at once."""
    if not database.is_durable:
        # An in-memory database starts empty, and Alembic is slow to import.
        with database.open_writer() as connection:
            schema.metadata.create_all(connection, checkfirst=False)
        return

    with database.open_reader() as connection:
        revision = _select_revision(connection)
    if revision == SCHEMA_REVISION:
        return
    if revision:
        check_revision(revision)

    # Created before the write lock is taken, because it triggers the import of Alembic.
    alembic_config = alembic.config.Config()
    script_directory = str(Path(__file__).with_name("migrations"))
    alembic_config.set_main_option("script_location", script_directory.replace("%", "%%"))
    with _ALEMBIC_LOCK, database.open_writer() as connection:
        remove_response_timeout(connection)
        if not database.is_sqlite:
            connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_POSTGRES_ADVISORY_LOCK_ID)))
        alembic_config.attributes["connection"] = connection
        alembic.command.upgrade(alembic_config, "head")


def _select_revision(connection: Connection) -> str | None:
    if not sql.inspect(connection).has_table("alembic_version"):
        return None
    return connection.exec_driver_sql(SELECT_REVISION_SQL).scalar()
