"""Using SQLite directly from the event loop. Waking a worker thread costs several times as much as a query."""

import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import sqlalchemy as sql
from sqlalchemy import Connection

from foldline.store.statements import get_sqlite_connection

_CHECKPOINT_INTERVAL_ROWS = 1000
_LONG_WAL_PAGES = 5000
_PAGE_CACHE_KIBIBYTES = 16 << 10
_INLINE_TIMEOUT_SECONDS = 0.005
_NO_WAIT_PERIOD_SECONDS = 0.02


class WouldBlockError(Exception):
    """The operation would have to wait, and has written nothing. Repeat it in a worker thread."""


class WalCheckpointer:
    """Checkpoints the write-ahead log in a background thread, because a checkpoint waits for the disk."""

    def __init__(self, engine: sql.Engine, write_mutex: threading.Lock, on_checkpoint: Callable[[], None]) -> None:
        self._engine = engine
        self._on_checkpoint = on_checkpoint
        self._write_mutex = write_mutex
        self._changed_row_count = 0
        self._thread = threading.Thread()

    @contextmanager
    def count_changes(self, connection: Connection) -> Iterator[None]:
        """Count the rows that the block changes, and start a checkpoint when due. The caller holds `write_mutex`."""
        driver_connection = get_sqlite_connection(connection)
        initial_change_count = driver_connection.total_changes
        yield
        self._changed_row_count += driver_connection.total_changes - initial_change_count
        if self._changed_row_count >= _CHECKPOINT_INTERVAL_ROWS and not self._thread.is_alive():
            self._changed_row_count = 0
            self._thread = threading.Thread(target=self._run_checkpoint, daemon=True)
            self._thread.start()

    def wait_until_idle(self) -> None:
        if self._thread.is_alive():
            self._thread.join()

    def _run_checkpoint(self) -> None:
        self._on_checkpoint()
        with suppress(sql.exc.SQLAlchemyError), self._engine.connect() as connection:
            wal_page_count = connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one().log
            if wal_page_count > _LONG_WAL_PAGES:
                # SQLite restarts the log only once all of it is copied, so copy the rest with writers blocked.
                with self._write_mutex:
                    connection.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one()


class _ThreadState(threading.local):
    # Not a context variable: a task or callback scheduled inside `call_function` would inherit that, and would then
    # use the connection without holding its lock.
    is_active = False


class NonBlockingConnection:
    """One connection that never waits for the disk or for another process, so an event loop can use it."""

    def __init__(self, engine: sql.Engine, write_mutex: threading.Lock, checkpointer: WalCheckpointer) -> None:
        self._write_mutex = write_mutex
        self._checkpointer = checkpointer
        self._connection = engine.connect()
        self._connection_lock = threading.Lock()
        self._driver_connection = get_sqlite_connection(self._connection)
        self._driver_connection.executescript(
            f"PRAGMA busy_timeout = 0; PRAGMA wal_autocheckpoint = 0; PRAGMA cache_size = -{_PAGE_CACHE_KIBIBYTES}"
        )
        self._thread_state = _ThreadState()
        self._no_wait_deadline = 0.0
        self.has_committed = False  # whether the last transaction on this connection was committed

    def close(self) -> None:
        with self._connection_lock:
            self._checkpointer.wait_until_idle()
            self._connection.invalidate()

    @property
    def is_active(self) -> bool:
        """Whether the caller is running inside `call_function`."""
        return self._thread_state.is_active

    def call_function[T](self, function: Callable[[], T]) -> T:
        """Call `function` with exclusive use of the connection, or raise `WouldBlockError`."""
        if not self._connection_lock.acquire(blocking=False):
            raise WouldBlockError
        try:
            if self._connection.invalidated:
                raise WouldBlockError
            self._thread_state.is_active = True
            return function()
        finally:
            self._thread_state.is_active = False
            self._connection_lock.release()

    @contextmanager
    def open_reader(self) -> Iterator[Connection]:
        try:
            yield self._connection
        except sqlite3.Error, sql.exc.DBAPIError:
            # The database is locked, or has a fault that the retry on a pooled connection will report.
            raise WouldBlockError from None

    @contextmanager
    def open_writer(self) -> Iterator[Connection]:
        self._acquire_write_mutex()
        is_committed = False
        try:
            with self.open_reader() as connection:
                self._driver_connection.execute("BEGIN IMMEDIATE")
            with self._checkpointer.count_changes(connection):
                yield connection
                self._driver_connection.commit()
                is_committed = True
        finally:
            self.has_committed = is_committed
            if not is_committed:
                with suppress(sqlite3.Error):
                    self._driver_connection.rollback()
            self._write_mutex.release()

    def _acquire_write_mutex(self) -> None:
        # The holder is usually waiting only for the GIL. Block for up to `_INLINE_TIMEOUT_SECONDS` so that it can
        # commit; otherwise every turn would queue behind it. After a timeout, do not block again for a while.
        may_wait = time.monotonic() > self._no_wait_deadline
        if self._write_mutex.acquire(timeout=_INLINE_TIMEOUT_SECONDS if may_wait else 0):
            return
        if may_wait:
            self._no_wait_deadline = time.monotonic() + _NO_WAIT_PERIOD_SECONDS
        raise WouldBlockError
