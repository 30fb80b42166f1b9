"""Splits a large body, given in chunks, into parts that are masked one at a time."""

import codecs
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from foldline.errors import FoldlineError
from foldline.wire.codec import DEPTH_ERROR_MESSAGE, reject_constant

_SECTION_CHARACTERS = 1 << 18
MIN_SPLIT_CHARACTERS = 2 * _SECTION_CHARACTERS  # A shorter text is one section.
_MAX_SECTION_CHARACTERS = 1 << 24
_MAX_PEM_CHARACTERS = 1 << 15
_SECTION_SEPARATORS = ("\n\n", "\n", ",", " ")  # In order of preference.
_NON_WHITESPACE = re.compile(r"[^ \t\r\n]")
_DECODER = json.JSONDecoder(parse_constant=reject_constant)


class LineSplitter:
    """Returns each line without its line feed. A line may span any number of chunks."""

    def __init__(self, max_line_bytes: int) -> None:
        self._max_line_bytes = max_line_bytes
        self._pending = bytearray()

    def feed_chunk(self, chunk: bytes) -> list[bytes]:
        *lines, remainder = chunk.split(b"\n")
        if lines:
            lines[0] = self.flush() + lines[0]
        self._pending += remainder
        if len(self._pending) > self._max_line_bytes:
            raise FoldlineError(f"a line is over {self._max_line_bytes >> 20} MiB (`limits.body_mb`)")
        return lines

    def flush(self) -> bytes:
        line = bytes(self._pending)
        self._pending.clear()
        return line


def iter_text_sections(texts: Iterable[str]) -> Iterator[str]:
    """Regroup `texts` into sections that end between paragraphs or lines where possible, and outside PEM blocks."""
    pending = ""
    for text in texts:
        pending += text
        if len(pending) > MIN_SPLIT_CHARACTERS and (end := _find_section_end(pending)):
            yield pending[:end]
            pending = pending[end:]
    if pending:
        yield pending


def _find_section_end(text: str) -> int:
    """Return 0 if `text` must grow first."""
    is_full = len(text) > _MAX_SECTION_CHARACTERS
    for separator in _SECTION_SEPARATORS if is_full else _SECTION_SEPARATORS[:2]:
        index = text.rfind(separator, len(text) - _SECTION_CHARACTERS)
        if index >= 0:
            pem_start = text.rfind("-----BEGIN ", index - _MAX_PEM_CHARACTERS, index)
            is_in_pem = pem_start >= 0 and "-----END " not in text[pem_start:index]
            return pem_start if is_in_pem else index + len(separator)
    if is_full:
        raise FoldlineError(f"the file has a line of over {_MAX_SECTION_CHARACTERS:,} characters without a separator")
    return 0


def iter_array_field(chunks: Iterable[bytes], name: str, max_element_characters: int) -> Iterator[Any]:
    """Yield the decoded elements of the array `name`, which must be the only field of the JSON object in `chunks`."""
    reader = _JsonReader(chunks, max_element_characters)
    shape_error = FoldlineError(f"the body must be a JSON object whose only field is the array `{name}`")
    if reader.read_character() != "{" or reader.read_value() != name:
        raise shape_error
    if reader.read_character() + reader.read_character() != ":[":
        raise shape_error
    delimiter = reader.read_character() if reader.peek_character() == "]" else ","
    while delimiter == ",":
        yield reader.read_value()
        delimiter = reader.read_character()
    if delimiter + reader.read_character() + reader.read_character() != "]}":
        raise shape_error


class _JsonReader:
    def __init__(self, chunks: Iterable[bytes], max_value_characters: int) -> None:
        self._texts = codecs.iterdecode(chunks, "utf-8-sig")
        self._max_value_characters = max_value_characters
        self._buffer = ""
        self._offset = 0

    def peek_character(self) -> str:
        """Skip white space, and return the next character, or an empty string at the end."""
        while not (match := _NON_WHITESPACE.search(self._buffer, self._offset)):
            self._offset = len(self._buffer)
            if not self._extend_buffer():
                return ""
        self._offset = match.start()
        return match[0]

    def read_character(self) -> str:
        character = self.peek_character()
        self._offset += len(character)
        return character

    def read_value(self) -> Any:
        self.peek_character()
        while True:
            try:
                value, self._offset = _DECODER.raw_decode(self._buffer, self._offset)
            except ValueError:
                if len(self._buffer) - self._offset > self._max_value_characters or not self._extend_buffer():
                    raise FoldlineError("the body is not valid JSON, or a request is over `limits.body_mb`") from None
            except RecursionError:
                raise FoldlineError(DEPTH_ERROR_MESSAGE) from None
            else:
                return value

    def _extend_buffer(self) -> bool:
        """Double the unread text, so that a long value is decoded a logarithmic number of times."""
        texts = [self._buffer[self._offset :]]
        added_count = 0
        try:
            while added_count <= len(texts[0]) and (text := next(self._texts, "")):
                texts.append(text)
                added_count += len(text)
        except UnicodeError:
            raise FoldlineError("the JSON is not valid UTF-8") from None
        self._buffer = "".join(texts)
        self._offset = 0
        return added_count > 0
