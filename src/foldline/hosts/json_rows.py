"""Reading the objects in a JSON Lines file or a JSON document, with byte offsets and tolerance for damaged lines."""

import json
import os
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from foldline.errors import FoldlineError
from foldline.wire.codec import Json, check_depth, decode_json, is_truncated

type FilePath = str | os.PathLike[str]
type Row = tuple[Json, int]  # an object and the byte offset after its line
type DamageCallback = Callable[[FoldlineError], None]

_BUFFER_BYTES = 1 << 20
_MAX_DAMAGED_LINES = 50  # a file with more is assumed to have another format
_KEY_AND_VALUE_QUOTE_COUNT = 4
_JOINED_ROWS = re.compile(rb'\}\s*\{"')


class _InvalidLine(NamedTuple):
    content: bytes
    end_offset: int
    error: FoldlineError


class RowReader:
    """An open file of rows.

    Only a transcript is usable without its damaged lines, and the kind of file is unknown until a row shows it. So
    errors are held back until `set_damage_tolerance` is called. Without `on_damaged_line`, the first one is raised.
    """

    def __init__(self, path: FilePath, on_damaged_line: DamageCallback | None) -> None:
        self.path = path
        self._on_damaged_line = on_damaged_line
        self._errors: list[FoldlineError] = []
        self._is_deferring_errors = True
        with _translate_os_errors(path):
            self._file = open(path, "rb", buffering=_BUFFER_BYTES)  # noqa: SIM115 (closed by `close`)

    def close(self) -> None:
        self._file.close()

    def set_damage_tolerance(self, is_tolerated: bool) -> None:
        """Report the errors that were held back, and all later ones: to the callback if `is_tolerated`, else raised."""
        deferred_errors = self._errors
        self._errors = []
        self._is_deferring_errors = False
        if not is_tolerated:
            self._on_damaged_line = None
        for error in deferred_errors:
            self._report_error(error)

    def report_damaged_line(self, end_offset: int, cause: object) -> None:
        self._report_error(create_line_error(self.path, end_offset, cause))

    def iter_rows(self, offset: int = 0) -> Iterator[Row]:
        """Yield the rows from the first line that starts at or after `offset`. Offset 0 is valid only once."""
        with _translate_os_errors(self.path):
            if offset > 0:
                self._file.seek(offset - 1)
                self._file.readline()
                offset = self._file.tell()
            for value, end_offset in self._iter_values(offset):
                for row in value if isinstance(value, list) else [value]:
                    if not isinstance(row, dict):
                        self.report_damaged_line(end_offset, "expected a JSON object")
                        break
                    yield row, end_offset

    def _iter_values(self, offset: int) -> Iterator[tuple[Any, int]]:
        is_first_value = offset == 0
        # An invalid line is reported when the next one is read, since the last line may be incomplete.
        invalid_line: _InvalidLine | None = None
        for line in self._file:
            offset += len(line)
            line = line.removeprefix(BOM_UTF8)
            if not line or line.isspace():
                continue
            if invalid_line:
                self.report_damaged_line(invalid_line.end_offset, invalid_line.error)
                invalid_line = None
            try:
                value = _decode_value(line)
            except FoldlineError as error:
                if values := _split_joined_rows(line):
                    yield values, offset
                elif is_first_value and _starts_container(line):
                    yield self._read_document(line, offset), offset
                else:
                    invalid_line = _InvalidLine(line, offset, error)
            else:
                yield value, offset
            is_first_value = False
        if invalid_line and not _is_incomplete(invalid_line.content):
            self.report_damaged_line(invalid_line.end_offset, invalid_line.error)

    def _read_document(self, first_line: bytes, end_offset: int) -> Any:
        """Decode the file as one value that spans lines. If that fails, report it and resume after `first_line`."""
        try:
            return _decode_value(first_line + self._file.read())
        except FoldlineError as error:
            has_several_fields = first_line.count(b'"') > _KEY_AND_VALUE_QUOTE_COUNT
            if has_several_fields and first_line.lstrip().startswith(b'{"'):
                self.report_damaged_line(end_offset, error)  # JSON Lines with a damaged first line
            else:
                self._report_error(FoldlineError(f"{self.path}: {error}"))  # the parser's message names the line
        if self._file.seekable():
            self._file.seek(end_offset)
        return []

    def _report_error(self, error: FoldlineError) -> None:
        self._errors.append(error)
        if not self._on_damaged_line or len(self._errors) > _MAX_DAMAGED_LINES:
            raise self._errors[0] from None
        if not self._is_deferring_errors:
            self._on_damaged_line(error)


def find_line_numbers(path: FilePath, end_offsets: set[int]) -> dict[int, int]:
    """Map each of `end_offsets` to the number, from 1, of the line that ends there."""
    if not end_offsets:
        return {}
    line_numbers = {}
    line_number = 1
    with _translate_os_errors(path), open(path, "rb") as file:
        for end_offset in sorted(end_offsets):
            while (remaining_bytes := end_offset - 1 - file.tell()) > 0:
                chunk = file.read(min(remaining_bytes, _BUFFER_BYTES))
                if not chunk:
                    break
                line_number += chunk.count(b"\n")
            line_numbers[end_offset] = line_number
    return line_numbers


def create_line_error(path: FilePath, end_offset: int, cause: object) -> FoldlineError:
    """Name the line that ends at `end_offset`. Lines are counted only here, so that reading can start anywhere."""
    line_number = find_line_numbers(path, {end_offset})[end_offset] if os.path.isfile(path) else 1
    return FoldlineError(f"{path}, line {line_number}: {cause}")


@contextmanager
def _translate_os_errors(path: FilePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FoldlineError(f"cannot read {path}: {error.strerror}") from None


def _decode_value(data: bytes) -> Any:
    value = decode_json(data)
    check_depth(data, value)
    return value


def _split_joined_rows(line: bytes) -> list[Any]:
    """Return the objects of a line that holds several, as when two processes append to one file. Else return none."""
    if not _JOINED_ROWS.search(line):
        return []
    decoder = json.JSONDecoder()
    values = []
    try:
        text = line.decode().strip()
        while text:
            end = decoder.raw_decode(text)[1]
            values.append(_decode_value(text[:end].encode()))
            text = text[end:].lstrip()
    except ValueError, RecursionError, FoldlineError:
        return []
    return values


def _starts_container(line: bytes) -> bool:
    return line.lstrip().startswith((b"{", b"["))


def _is_incomplete(line: bytes) -> bool:
    """Return whether the invalid `line` could be a row that is still being written."""
    if not _starts_container(line):
        return False
    line = line.rstrip()
    return not line.endswith((b"}", b"},")) or is_truncated(line)
