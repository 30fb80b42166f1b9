"""Cursors: encrypted files that record where the next import of each transcript starts."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from msgspec import Struct

from foldline.crypto import TenantCipher
from foldline.errors import FoldlineError
from foldline.hooks.import_job import get_state_directory

if sys.platform != "win32":
    import fcntl


class Cursor(Struct, frozen=True):
    """The start of the host's current history in a transcript. The field names are stored JSON keys."""

    path: str
    project: str
    conversation: str = ""
    offset: int = 0  # in bytes
    session: str = ""


class CursorFile:
    def __init__(self, file: BinaryIO, cipher: TenantCipher) -> None:
        self._file = file
        self._cipher = cipher

    def load_cursor(self) -> Cursor | None:
        """Return None if the file is empty or unreadable. A cursor only saves time, so that is not an error."""
        self._file.seek(0)
        try:
            return self._cipher.decrypt_json(self._file.read(), Cursor)
        except FoldlineError:
            return None

    def save_cursor(self, cursor: Cursor) -> None:
        self._file.truncate(0)
        self._file.write(self._cipher.encrypt_json(cursor))
        self._file.flush()


@contextmanager
def lock_cursor_file(cipher: TenantCipher, transcript_path: str, session_id: str) -> Iterator[CursorFile]:
    """Open a transcript's cursor file exclusively. A compaction fires several events, and each starts an import."""
    directory = get_state_directory()
    directory.mkdir(0o700, parents=True, exist_ok=True)
    with open(directory / f"{cipher.derive_id('intake', transcript_path, session_id)}.cursor", "a+b") as file:
        if sys.platform != "win32":
            fcntl.flock(file, fcntl.LOCK_EX)
        yield CursorFile(file, cipher)


def iter_cursors(cipher: TenantCipher) -> Iterator[Cursor]:
    for path in get_state_directory().glob("*.cursor"):
        with suppress(FoldlineError):
            yield cipher.decrypt_json(path.read_bytes(), Cursor)
