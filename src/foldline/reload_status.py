"""Files by which a gateway tells `foldline doctor` that it has rejected a change of its config file."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from foldline.atomic_files import replace_file
from foldline.errors import FoldlineError
from foldline.paths import get_home_directory

type FileVersion = tuple[int, ...] | None  # compared only for equality; None if the file does not exist


class RejectedReload(Struct, frozen=True):
    process_id: int
    config_path: str
    file_version: FileVersion
    cause: str
    refuses_requests: bool = False  # those that need a model which is not loaded


def read_file_version(path: Path | str) -> FileVersion:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


def save_rejection(config_path: Path, file_version: FileVersion, cause: str, refuses_requests: bool) -> RejectedReload:
    rejection = RejectedReload(os.getpid(), str(config_path.absolute()), file_version, cause, refuses_requests)
    with suppress(FoldlineError):  # the log, the metrics and the inspector still show it
        replace_file(_get_own_status_path(), msgspec.json.encode(rejection))
    return rejection


def clear_rejection() -> None:
    with suppress(OSError):
        _get_own_status_path().unlink()


def list_rejections() -> list[RejectedReload]:
    """Return the rejections of running gateways whose config files have not changed since."""
    rejections = []
    for path in sorted(_get_status_directory().glob("*.json")):
        with suppress(OSError, msgspec.MsgspecError):
            rejection = msgspec.json.decode(path.read_bytes(), type=RejectedReload)
            if not _is_running(rejection.process_id):
                path.unlink()
            elif rejection.file_version == read_file_version(rejection.config_path):
                rejections.append(rejection)
    return rejections


def _is_running(process_id: int) -> bool:
    if sys.platform != "win32":  # on Windows, `os.kill` terminates the process for any signal
        try:
            with suppress(PermissionError):
                os.kill(process_id, 0)
        except ProcessLookupError:
            return False
    return True


def _get_status_directory() -> Path:
    return get_home_directory() / "rejected-reloads"


def _get_own_status_path() -> Path:
    return _get_status_directory() / f"{os.getpid()}.json"
