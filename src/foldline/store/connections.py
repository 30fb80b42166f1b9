"""Creating the SQLAlchemy engine for a `store.url`, and configuring its connections."""

import sqlite3
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sql

from foldline.errors import ConfigError
from foldline.store.sqlite_recovery import connect_read_only, release_reserve
lazy from foldline.store.postgres_connection import TimeoutConnection

# The last two are for a SQLite record whose directory cannot be written. `low_space` spends the reserve on deletions.
type AccessMode = Literal["normal", "read_only", "low_space"]

LOCK_TIMEOUT_SECONDS = 5  # for a connection or a lock

_RESPONSE_TIMEOUT_RATIO = 1.6  # of `LOCK_TIMEOUT_SECONDS`, so that the server reports a lock timeout first
_POOL_SIZE = 8
_POOL_OVERFLOW_SIZE = 8
_JOURNAL_RETRY_INTERVAL_SECONDS = 0.05
_MAX_JOURNAL_BYTES = 64 * 1024 * 1024
_AUTOCHECKPOINT_PAGES = 16_000  # only a few very large rows reach this; `WalCheckpointer` handles ordinary writes
_IDLE_TRANSACTION_TIMEOUT_SECONDS = 30
_INVALID_URL_MESSAGE = "`store.url` must look like `postgresql://user@host/name` or `sqlite:///path/to/file`"


def create_engine(url: str | None, mode: AccessMode) -> sql.Engine:
    """Return an engine for `url`, or for an in-memory SQLite database if `url` is None."""
    if not url:
        return _create_sqlite_engine(sql.make_url("sqlite://"), {"poolclass": sql.StaticPool})
    try:
        parsed_url = sql.make_url(url)
    except sql.exc.ArgumentError, ValueError:
        raise ConfigError(_INVALID_URL_MESSAGE) from None

    pool_options = {"pool_size": _POOL_SIZE, "max_overflow": _POOL_OVERFLOW_SIZE, "pool_timeout": LOCK_TIMEOUT_SECONDS}
    backend_name = parsed_url.get_backend_name()
    if backend_name in ("postgres", "postgresql"):
        return _create_postgres_engine(parsed_url, pool_options)
    if backend_name != "sqlite" or not parsed_url.database or parsed_url.database == ":memory:":
        raise ConfigError(_INVALID_URL_MESSAGE)
    database_path = Path(parsed_url.database).expanduser()
    file_url = parsed_url.set(database=str(database_path.absolute()))
    if mode == "read_only":
        return sql.create_engine(file_url, creator=partial(connect_read_only, database_path), poolclass=sql.StaticPool)
    _create_private_file(database_path)
    engine = _create_sqlite_engine(file_url, pool_options)
    if mode == "low_space":
        release_reserve(database_path)
        sql.event.listen(engine, "connect", _disable_page_overwriting)
    return engine


def remove_response_timeout(connection: sql.Connection) -> None:
    """Let the statements of `connection` take any time, until it returns to the pool."""
    if connection.dialect.name != "sqlite":
        driver_connection: Any = connection.connection.dbapi_connection
        driver_connection.response_timeout_seconds = None


def _create_postgres_engine(url: sql.URL, pool_options: dict[str, Any]) -> sql.Engine:
    connect_arguments = {
        "connect_timeout": LOCK_TIMEOUT_SECONDS,
        # These three detect a server that disappears during a query.
        "tcp_user_timeout": 2 * LOCK_TIMEOUT_SECONDS * 1000,
        "keepalives_idle": LOCK_TIMEOUT_SECONDS,
        "keepalives_interval": 1,
    }
    try:
        engine = sql.create_engine(
            url.set(drivername="postgresql+psycopg"), connect_args=connect_arguments, pool_pre_ping=True, **pool_options
        )
    except ImportError:
        raise ConfigError("PostgreSQL needs Foldline's `postgres` extra: pip install '.[postgres]'") from None
    sql.event.listen(engine, "do_connect", _connect_to_postgres)
    sql.event.listen(engine, "connect", _configure_postgres_connection)
    sql.event.listen(engine, "checkin", _set_response_timeout)
    return engine


def _connect_to_postgres(_dialect: object, _pool_entry: object, arguments: list[Any], options: dict[str, Any]) -> Any:
    driver_connection = TimeoutConnection.connect(*arguments, **options)
    _set_response_timeout(driver_connection)
    return driver_connection


def _set_response_timeout(driver_connection: Any, _pool_entry: object = None) -> None:
    if driver_connection is not None:  # None after an invalidation
        driver_connection.response_timeout_seconds = _RESPONSE_TIMEOUT_RATIO * LOCK_TIMEOUT_SECONDS


def _configure_postgres_connection(driver_connection: Any, _pool_entry: object) -> None:
    # The idle timeout frees the locks of a replica that hangs inside a transaction.
    driver_connection.execute(
        f"SET lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'; "
        f"SET idle_in_transaction_session_timeout = '{_IDLE_TRANSACTION_TIMEOUT_SECONDS}s'"
    )
    driver_connection.commit()


def _create_private_file(path: Path) -> None:
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        # Closing a file drops every lock that this process holds on it, so an existing file must not be opened.
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
    except OSError as error:
        raise ConfigError(f"cannot create the record at {path}: {error.strerror}") from None


def _create_sqlite_engine(url: sql.URL, pool_options: dict[str, Any]) -> sql.Engine:
    connect_arguments = {"timeout": LOCK_TIMEOUT_SECONDS, "isolation_level": None, "check_same_thread": False}
    engine = sql.create_engine(url, connect_args=connect_arguments, **pool_options)
    sql.event.listen(engine, "connect", _configure_sqlite_connection)
    return engine


def _disable_page_overwriting(driver_connection: sqlite3.Connection, _pool_entry: object) -> None:
    # Overwriting the freed pages would need as much space in the log as they take in the database.
    driver_connection.execute("PRAGMA secure_delete = FAST")


def _configure_sqlite_connection(driver_connection: sqlite3.Connection, _pool_entry: object) -> None:
    # SQLite's busy timeout does not apply to the lock that a change of journal mode needs.
    for _ in range(round(LOCK_TIMEOUT_SECONDS / _JOURNAL_RETRY_INTERVAL_SECONDS)):
        try:
            driver_connection.execute("PRAGMA journal_mode = WAL")
            break
        except sqlite3.OperationalError:
            time.sleep(_JOURNAL_RETRY_INTERVAL_SECONDS)
    driver_connection.execute("PRAGMA synchronous = NORMAL")
    driver_connection.execute("PRAGMA foreign_keys = ON")
    driver_connection.execute("PRAGMA secure_delete = ON")
    driver_connection.execute(f"PRAGMA journal_size_limit = {_MAX_JOURNAL_BYTES}")
    driver_connection.execute(f"PRAGMA wal_autocheckpoint = {_AUTOCHECKPOINT_PAGES}")
