"""Starting a transcript's import in a detached process, so that the host does not wait for it."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from msgspec import structs

from foldline.hosts.recording import TranscriptSource
from foldline.paths import get_config_path, get_home_directory

_RECEIPT_NAME_CHARS = 32
_IMPORT_NICENESS = 10


def get_state_directory() -> Path:
    """Return the directory that holds the importer's cursors, receipts and last error."""
    return get_home_directory() / "intake"


def get_error_path() -> Path:
    """Return the file that holds the error of the last import, if it failed."""
    return get_state_directory() / "fault"


def get_receipt_path(source: TranscriptSource) -> Path:
    """Return the file that holds the input signature of the last successful import of `source`."""
    digest = sha256(ascii((os.path.abspath(source.path), source.session)).encode()).hexdigest()
    return get_state_directory() / f"{digest[:_RECEIPT_NAME_CHARS]}.done"


def compute_input_signature(source: TranscriptSource, config_path: Path | None) -> bytes:
    """Return a value that changes with the transcript and with the config file, which selects the record."""
    statuses = [path.stat() for path in (Path(source.path), get_config_path(config_path)) if path.exists()]
    return str([(status.st_size, status.st_mtime_ns) for status in statuses]).encode()


def start_import(source: TranscriptSource, config_path: Path | None) -> None:
    """Start the importer for `source`, unless the transcript is missing or unchanged since its last import."""
    if not os.path.isfile(source.path):
        return
    with suppress(FileNotFoundError):
        if get_receipt_path(source).read_bytes() == compute_input_signature(source, config_path):
            return
    # -P keeps the project's modules off `sys.path`. No pipe is inherited, since a host waits until its pipes close.
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "foldline.hooks.importer", _encode_job(source, config_path)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    if sys.platform != "win32":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, process.pid, _IMPORT_NICENESS)


def _encode_job(source: TranscriptSource, config_path: Path | None) -> str:
    return json.dumps({"source": structs.asdict(source), "config_path": str(config_path) if config_path else None})


def decode_job(argument: str) -> tuple[TranscriptSource, Path | None]:
    """Return the source and the config path in the importer's command-line `argument`."""
    job = json.loads(argument)
    return TranscriptSource(**job["source"]), Path(job["config_path"]) if job["config_path"] else None
