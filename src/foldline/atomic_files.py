"""Atomic file writes: a reader sees the old content or the new content, never a part."""

import os
from collections.abc import Iterable
from pathlib import Path
lazy import shutil
lazy import tempfile

from foldline.errors import FoldlineError


def write_file_atomically(path: Path, chunks: Iterable[bytes], *, preserve_mode: bool = False) -> None:
    """Write `chunks` to `path` with mode 0600, or with the existing file's mode if `preserve_mode` is set.

    Raises `OSError`.
    """
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        temporary_path.touch(0o600)
        with temporary_path.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        if preserve_mode and path.exists():
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)


def replace_file(path: Path, data: bytes) -> None:
    """Replace the content of `path` with `data`, following symbolic links and creating the parent directory.

    An existing file keeps its mode. A new file is readable only by its owner.
    """
    target_path = Path(os.path.realpath(path))
    try:
        target_path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_file_atomically(target_path, [data], preserve_mode=True)
    except OSError as error:
        raise FoldlineError(f"cannot write {path}: {error.strerror}") from None
