"""What a hook writes to standard output and standard error."""

import os
import sys
from contextlib import suppress
from getopt import GetoptError
lazy import traceback

from foldline.errors import FoldlineError


def describe_error(error: BaseException) -> str:
    """Return the message of an expected error. Any other message might quote the conversation, so it is withheld."""
    if isinstance(error, FoldlineError | GetoptError | OSError):
        return str(error)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"unexpected {type(error).__name__} at {os.path.basename(frame.filename)}:{frame.lineno}"


def print_warning(error: BaseException) -> None:
    with suppress(OSError):
        print(f"foldline: {describe_error(error)}", file=sys.stderr, flush=True)


def write_output(text: str) -> None:
    """Write `text` as UTF-8, which hosts expect regardless of the locale."""
    sys.stdout.buffer.write(text.encode(errors="replace"))
    sys.stdout.buffer.flush()
