"""Reading user-supplied text: UTF-8 with an optional byte order mark."""

import os
from pathlib import Path

from foldline.errors import FoldlineError

_ENCODING = "utf-8-sig"


def read_text_file(path: str | os.PathLike[str], *, errors: str = "strict", keep_line_endings: bool = False) -> str:
    """Return the file's text, with line endings translated to LF unless `keep_line_endings` is set.

    `errors` is the codec error handler. Raises a FoldlineError that names `path` if the file cannot be read or decoded.
    """
    try:
        return Path(path).read_text(_ENCODING, errors, newline="" if keep_line_endings else None)
    except OSError as error:
        raise FoldlineError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise _create_decode_error(os.fspath(path), error) from None


def decode_text(data: bytes, source: str = "standard input", *, errors: str = "strict") -> str:
    """Decode `data` without changing its line endings. `source` names the data in the error message."""
    try:
        return data.decode(_ENCODING, errors)
    except UnicodeDecodeError as error:
        raise _create_decode_error(source, error) from None


def _create_decode_error(source: str, error: UnicodeDecodeError) -> FoldlineError:
    line_number = error.object.count(b"\n", 0, error.start) + 1
    return FoldlineError(f"{source}: line {line_number} is not valid UTF-8; save it as UTF-8")
