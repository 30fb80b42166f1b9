"""Logging as JSON Lines on standard error. Entries contain names and numbers, never conversation content."""

import logging
import os
import queue
import re
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from foldline.wire.codec import Json, encode_json

MAX_QUEUED_LINES = 10_000

_BATCH_INTERVAL_SECONDS = 0.05  # a thread that woke for every line would compete with requests for the GIL
_FLUSH_TIMEOUT_SECONDS = 1
_MAX_CHAINED_EXCEPTIONS = 5
_MAX_STACK_FRAMES = 30
_STDERR_DESCRIPTOR = 2
_END_OF_LOG = b""
_STANDARD_RECORD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_LEADING_WORDS = re.compile(r"[A-Za-z ]{1,60}")

_logger = logging.getLogger("foldline")


@contextmanager
def log_to_stderr(level: str) -> Iterator[None]:
    """Write Foldline's entries from `level` up, and other libraries' warnings, while the context is active."""
    handler = _BackgroundHandler()
    root_logger = logging.getLogger()
    root_logger.addHandler(handler)
    _logger.setLevel(level.upper())
    logging.captureWarnings(True)
    try:
        yield
    finally:
        root_logger.removeHandler(handler)
        handler.stop_thread()


def log_event(level: int, event: str, fields: Json) -> None:
    """Like `logger.log` with `extra`, for the entries of every request. A `LogRecord` costs more than the rest."""
    if _logger.isEnabledFor(level):
        for handler in logging.root.handlers:
            if isinstance(handler, _BackgroundHandler):
                handler.queue_entry({**_create_entry(level), "event": event, **fields})


class _BackgroundHandler(logging.Handler):
    """Writes from a thread. If nothing reads standard error, it drops lines instead of blocking requests."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._write_lines, daemon=True)
        self._thread.start()

    def emit(self, record: logging.LogRecord) -> None:
        self.queue_entry(_convert_record(record))

    def queue_entry(self, entry: Json) -> None:
        if self._lines.qsize() < MAX_QUEUED_LINES:
            with suppress(TypeError):  # a field is not JSON-serializable
                self._lines.put(encode_json(entry) + b"\n")

    def stop_thread(self) -> None:
        self._lines.put(_END_OF_LOG)
        self._thread.join(_FLUSH_TIMEOUT_SECONDS)

    def _write_lines(self) -> None:
        for line in iter(self._lines.get, _END_OF_LOG):
            with suppress(OSError):
                while line:
                    written_bytes = os.write(_STDERR_DESCRIPTOR, line)
                    line = line[written_bytes:]
            if self._lines.empty():
                time.sleep(_BATCH_INTERVAL_SECONDS)


def _create_entry(level: int) -> Json:
    timestamp = datetime.now(UTC).isoformat(timespec="milliseconds")
    return {"time": timestamp, "level": logging.getLevelName(level).lower(), "pid": os.getpid()}


def _convert_record(record: logging.LogRecord) -> Json:
    entry = _create_entry(record.levelno)
    if record.name.partition(".")[0] == "foldline":
        entry["event"] = record.msg
        entry |= {name: value for name, value in vars(record).items() if name not in _STANDARD_RECORD_FIELDS}
    else:
        # Other libraries interpolate values into their messages, so keep only the leading words.
        match = _LEADING_WORDS.match(str(record.msg))
        entry["event"] = match[0].strip() if match else ""
        entry["logger"] = record.name
    if record.exc_info:
        entry["error"] = _describe_exception_chain(record.exc_info[1])
    return entry


def _describe_exception_chain(error: BaseException | None) -> list[Json]:
    """Return each exception's type and stack. Its message is omitted, because it may quote conversation content."""
    descriptions: list[Json] = []
    while error and len(descriptions) < _MAX_CHAINED_EXCEPTIONS:
        stack = [
            f"{frame.f_globals.get('__name__')}:{line_number} {frame.f_code.co_name}"
            for frame, line_number in traceback.walk_tb(error.__traceback__)
        ]
        descriptions.append({"type": type(error).__name__, "stack": stack[-_MAX_STACK_FRAMES:]})
        error = error.__cause__ or error.__context__
    return descriptions
