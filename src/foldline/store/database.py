"""Connections and transactions. A database error leaves this module as `Unavailable`."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from types import TracebackType

import sqlalchemy as sql
from sqlalchemy import Connection

from foldline.errors import DiskError, StoreOutage, Unavailable
from foldline.store import connections
from foldline.store.connections import AccessMode
from foldline.store.sqlite_fast_path import NonBlockingConnection, WalCheckpointer, WouldBlockError
from foldline.store.sqlite_recovery import ensure_reserve, has_ample_space

_TIMEOUT_AFTER_FAILURE_RATIO = 0.02  # of `LOCK_TIMEOUT_SECONDS`
_TRUNCATE_BUSY_TIMEOUT_MILLISECONDS = 100  # short, because writers are blocked while a checkpoint waits
_TRUNCATE_RETRY_INTERVAL_SECONDS = 0.2
_DATABASE_ERRORS = (sql.exc.DBAPIError, sql.exc.TimeoutError, sqlite3.Error)
_DISK_ERROR_PREFIXES = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN")


class Database:
    """The database at `url`, or an in-memory SQLite database if `url` is None."""

    def __init__(self, url: str | None, mode: AccessMode = "normal") -> None:
        self.engine = connections.create_engine(url, mode)
        self.mode = mode
        self._file_identity: tuple[str, int] | None = None  # the path and inode of a SQLite file
        self.is_durable = url is not None
        self.simulated_time: float | None = None  # replaces the wall clock in a replay
        self.is_sqlite = self.engine.dialect.name == "sqlite"
        self._read_engine = self.engine
        self._write_lock: AbstractContextManager[None] = nullcontext()
        self._read_lock: AbstractContextManager[None] = nullcontext()
        self._checkpointer: WalCheckpointer | None = None
        self._fast_path: NonBlockingConnection | None = None
        self._memory_mutex: threading.RLock | None = None
        if self.is_sqlite:
            self._set_up_sqlite()
        else:
            # Reads need no transaction, and on PostgreSQL one costs two round trips.
            self._read_engine = self.engine.execution_options(isolation_level="AUTOCOMMIT")

    def _set_up_sqlite(self) -> None:
        # SQLite allows one writer. A thread that waits on a lock wakes sooner than one that polls the database.
        if not self.is_durable:
            self._memory_mutex = threading.RLock()  # all threads share one connection
            self._read_lock = self._write_lock = _WriteLock(self._memory_mutex)
            return
        write_mutex = threading.Lock()
        self._write_lock = _WriteLock(write_mutex)
        if self.mode != "normal":
            return
        path = Path(self.engine.url.database or "")
        self._checkpointer = WalCheckpointer(self.engine, write_mutex, on_checkpoint=partial(ensure_reserve, path))
        with _translate_errors():
            self._fast_path = NonBlockingConnection(self.engine, write_mutex, self._checkpointer)
        self._file_identity = (str(path), path.stat().st_ino)
        ensure_reserve(path)

    def check_file(self) -> None:
        """Raise `Unavailable` if the SQLite file was removed or replaced. Writes to it would succeed, and be lost."""
        if not self._file_identity:
            return
        path, inode = self._file_identity
        try:
            is_same_file = os.stat(path).st_ino == inode
        except OSError:
            is_same_file = False
        if not is_same_file:
            raise Unavailable(f"the record {path} was removed or replaced; restart Foldline")

    def close(self) -> None:
        # A cancelled job's thread may still be using a shared connection, and SQLite would crash. At the
        # interpreter's exit, such a thread never releases its lock.
        with suppress(Unavailable, PythonFinalizationError), self._read_lock:
            if self._fast_path:
                self._fast_path.close()
            self.engine.dispose()

    def get_time(self) -> float:
        """Return the time at which a turn or a call is recorded now, in seconds since the epoch."""
        return time.time() if self.simulated_time is None else self.simulated_time

    def run_nonblocking[T](self, function: Callable[[], T]) -> T:
        """Call `function` if its queries need not wait for a lock or the disk, or raise `WouldBlockError`."""
        if self._memory_mutex and self._memory_mutex.acquire(blocking=False):
            try:
                return function()
            finally:
                self._memory_mutex.release()
        if not self._fast_path:
            raise WouldBlockError
        try:
            return self._fast_path.call_function(function)
        except _DATABASE_ERRORS as error:
            raise _translate_error(error) from None

    @property
    def expects_commit(self) -> bool:
        """Whether the caller's open transaction has the only write lock, on a disk that works and has room."""
        if not (self._fast_path and self._file_identity and self._fast_path.is_active):
            return False
        return self._fast_path.has_committed and has_ample_space(self._file_identity[0])

    def open_reader(self) -> AbstractContextManager[Connection]:
        """Return a connection for queries outside a transaction."""
        if self._fast_path and self._fast_path.is_active:
            return self._fast_path.open_reader()
        return self._open_pooled_reader()

    def open_writer(self) -> AbstractContextManager[Connection]:
        """Return a connection in a transaction, which commits unless the block raises."""
        self.check_file()
        if self._fast_path and self._fast_path.is_active:
            return self._fast_path.open_writer()
        return self._open_pooled_writer()

    @contextmanager
    def open_exclusive_writer(self, tables: Sequence[sql.Table]) -> Iterator[Connection]:
        """Yield a connection in a transaction with no time limit, during which no other one changes `tables`."""
        with self.open_writer() as connection:
            if not self.is_sqlite:
                table_names = ", ".join(map(connection.dialect.identifier_preparer.format_table, tables))
                connection.exec_driver_sql(f"LOCK TABLE {table_names} IN EXCLUSIVE MODE")
                connections.remove_response_timeout(connection)
            yield connection

    @contextmanager
    def open_snapshot(self) -> Iterator[Connection]:
        """Yield a connection whose queries all see the same state of the database, with no time limit."""
        with _translate_errors(), self._read_lock, self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
                connections.remove_response_timeout(connection)
            yield connection

    @contextmanager
    def _open_pooled_reader(self) -> Iterator[Connection]:
        self.check_file()  # a new connection would create an empty file
        with _translate_errors(), self._read_lock, self._read_engine.connect() as connection:
            yield connection

    @contextmanager
    def _open_pooled_writer(self) -> Iterator[Connection]:
        with _translate_errors(), self._write_lock, self.engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            with self._checkpointer.count_changes(connection) if self._checkpointer else nullcontext():
                yield connection

    def truncate_wal(self) -> None:
        """Empty SQLite's write-ahead log, which would otherwise keep copies of deleted rows."""
        if not (self.is_sqlite and self.is_durable):
            return
        timeout_seconds = connections.LOCK_TIMEOUT_SECONDS
        with self.open_reader() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one()  # copies most pages without blocking
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {_TRUNCATE_BUSY_TIMEOUT_MILLISECONDS}")
            try:
                for _ in range(round(timeout_seconds / _TRUNCATE_RETRY_INTERVAL_SECONDS)):
                    is_busy = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
                    if not is_busy:
                        return
                    time.sleep(_TRUNCATE_RETRY_INTERVAL_SECONDS)
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * timeout_seconds}")
        raise Unavailable(
            "the rows are deleted, but a long read keeps them in SQLite's log; "
            "once it has ended, clear that with `foldline prune --older-than 100y`"
        )


class _WriteLock:
    """Acquires `mutex` with a timeout. After a failed write the timeout is short, so that threads do not queue up."""

    def __init__(self, mutex: threading.Lock | threading.RLock) -> None:
        self._mutex = mutex
        self._last_write_failed = False

    def __enter__(self) -> None:
        timeout_seconds: float = connections.LOCK_TIMEOUT_SECONDS
        if self._last_write_failed:
            timeout_seconds *= _TIMEOUT_AFTER_FAILURE_RATIO
        if not self._mutex.acquire(timeout=timeout_seconds):
            raise Unavailable("the store is busy; try again")

    def __exit__(
        self, error_type: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._last_write_failed = isinstance(error, sql.exc.OperationalError | sqlite3.OperationalError)
        self._mutex.release()


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except _DATABASE_ERRORS as error:
        raise _translate_error(error) from None


def _translate_error(error: Exception) -> Unavailable:
    driver_error = getattr(error, "orig", error)
    cause = str(driver_error).partition("\n")[0]
    is_disk_error = getattr(driver_error, "sqlite_errorname", "").startswith(_DISK_ERROR_PREFIXES)
    error_type = DiskError if is_disk_error else StoreOutage
    return error_type(f"the store is not available ({cause}); try again")
