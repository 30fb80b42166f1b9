"""Using a SQLite record on a disk that is full or read-only."""

import shutil
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

from foldline.store.revision import SCHEMA_REVISION, SELECT_REVISION_SQL

if sys.platform != "win32":
    import resource

_AMPLE_SPACE_BYTES = 256 << 20
_MIN_RESERVE_BYTES = 512 * 1024
_MAX_RESERVE_BYTES = 32 * 1024 * 1024
_RESERVE_RATIO = 0.25  # of the record's size, and at most of the free space


def ensure_reserve(database_path: Path) -> None:
    """Keep a file whose removal frees enough space for a deletion, which SQLite must first write to its log."""
    reserve_path = _get_sibling_path(database_path, "-reserve")
    with suppress(OSError):  # a disk without room for the reserve can still be read
        record_bytes = _get_file_size(database_path) + _get_file_size(_get_sibling_path(database_path, "-wal"))
        target_bytes = min(_MIN_RESERVE_BYTES + record_bytes * _RESERVE_RATIO, _MAX_RESERVE_BYTES)
        missing_bytes = target_bytes - _get_file_size(reserve_path)
        if missing_bytes > target_bytes * _RESERVE_RATIO:
            free_bytes = shutil.disk_usage(database_path.parent).free
            reserve_path.touch(0o600)
            with reserve_path.open("ab") as file:
                file.write(bytes(int(min(missing_bytes, free_bytes * _RESERVE_RATIO))))


def has_ample_space(database_path: str) -> bool:
    """Whether neither the disk's free space nor this process's file size limit could fail the next commit."""
    if sys.platform != "win32" and resource.getrlimit(resource.RLIMIT_FSIZE)[0] != resource.RLIM_INFINITY:
        return False
    return shutil.disk_usage(database_path).free > _AMPLE_SPACE_BYTES


def release_reserve(database_path: Path) -> None:
    with suppress(OSError):
        _get_sibling_path(database_path, "-reserve").unlink()


def connect_read_only(database_path: Path) -> sqlite3.Connection:
    """Open the record without writing to its directory. One in an older format is copied to memory, to be migrated."""
    has_log = _get_file_size(_get_sibling_path(database_path, "-wal")) > 0
    try:
        connection, revision = _connect_with_options(database_path, "mode=ro")
    except sqlite3.OperationalError:
        # The log's shared index cannot be created, so no other process has the record open, and no lock is needed.
        options = "mode=ro&vfs=unix-none" if has_log else "immutable=1"
        connection, revision = _connect_with_options(database_path, options, "PRAGMA locking_mode = EXCLUSIVE")
    if revision == SCHEMA_REVISION:
        return connection
    with closing(connection):
        copy = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        connection.backup(copy)
    return copy


def _connect_with_options(database_path: Path, options: str, pragma: str = "") -> tuple[sqlite3.Connection, str]:
    """Return a connection that has read the record, and the record's revision."""
    uri = f"{database_path.resolve().as_uri()}?{options}"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    try:
        connection.execute(pragma)
        [(revision,)] = connection.execute(SELECT_REVISION_SQL).fetchall()
    except sqlite3.Error:
        connection.close()
        raise
    return connection, revision


def _get_sibling_path(database_path: Path, suffix: str) -> Path:
    return database_path.with_name(database_path.name + suffix)


def _get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
