"""Replacement of the placeholders in a reply with their values."""

import re
from collections.abc import Callable, Container, Mapping, Sequence
lazy import difflib

from foldline.errors import BadReply
from foldline.redact.placeholder import (
    ANY_PLACEHOLDER,
    STREAMED_PLACEHOLDER,
    may_contain_placeholder,
    normalize_placeholder,
)

_MAX_SIMILAR_PLACEHOLDERS = 3


class Restorer:
    """`values` maps placeholders to values. `client_placeholders` came from the client, and may stay unresolved.

    With `is_structured`, the reply's text is JSON for a program, and is restored like tool arguments.
    `list_documents` returns the text of each document that the reply can cite, as the model received it.
    """

    def __init__(
        self,
        values: Mapping[str, str],
        client_placeholders: Container[str] = (),
        is_structured: bool = False,
        list_documents: Callable[[], Sequence[str]] = tuple,
    ) -> None:
        self._values = values
        self._client_placeholders = client_placeholders
        self.is_structured = is_structured
        self.list_documents = list_documents
        self.restored_values: dict[str, str] = {}  # the entries of `values` that were used
        self.unresolved_placeholders: set[str] = set()  # found in strict text
        self.defers_errors = False  # the caller checks `unresolved_placeholders`, so strict text does not raise

    def restore_text(self, text: str, strict: bool = False, is_json: bool = False) -> str:
        """Return `text` with each known placeholder replaced. With `is_json`, `text` is JSON source.

        With `strict`, an unknown placeholder raises `BadReply`. Use it for tool arguments, from which the placeholder
        would be written to the user's files.
        """
        if not may_contain_placeholder(text):
            return text
        return ANY_PLACEHOLDER.sub(lambda match: self._resolve_placeholder(match, strict, is_json), text)

    def create_stream(self, strict: bool = False, is_json: bool = False) -> RestoringStream:
        return RestoringStream(self, strict, is_json)

    def check_resolved(self) -> None:
        """Raise `BadReply` if strict text has contained an unknown placeholder."""
        if self.unresolved_placeholders:
            raise BadReply(
                "a tool call or structured output in the reply contains a placeholder that is unknown or malformed; "
                "try again"
            )

    def convert_offset(self, masked_text: str, offset: int, is_end: bool = False) -> int:
        """Convert an `offset` in `masked_text` to one in the restored text.

        An offset inside a placeholder moves to the start of the value or, with `is_end`, to its end.
        """
        shift = 0
        for match in ANY_PLACEHOLDER.finditer(masked_text) if may_contain_placeholder(masked_text) else ():
            if match.start() >= offset:
                break
            value = self._values.get(normalize_placeholder(match))
            if value is None:
                continue
            if offset < match.end():
                return match.start() + shift + (len(value) if is_end else 0)
            shift += len(value) - len(match[0])
        return offset + shift

    def find_similar_placeholders(self, placeholder: str) -> list[str]:
        """Return the known placeholders that `placeholder` may be a corrupt copy of, most similar first."""
        return difflib.get_close_matches(placeholder, self._values, _MAX_SIMILAR_PLACEHOLDERS)

    def _resolve_placeholder(self, match: re.Match[str], strict: bool, is_json: bool) -> str:
        placeholder = normalize_placeholder(match)
        value = self._values.get(placeholder)
        if value is not None:
            self.restored_values[placeholder] = value
            return escape_json_value(value) if is_json else value
        if strict and placeholder not in self._client_placeholders:
            self.unresolved_placeholders.add(placeholder)
            if not self.defers_errors:
                self.check_resolved()
        return match[0]


def escape_json_value(value: str) -> str:
    """Return a masked `value` as part of a JSON string. It never contains a quote or a control character."""
    return value.replace("\\", "\\\\")


class RestoringStream:
    """Restores text that arrives in deltas. It buffers only a suffix that could be the start of a placeholder."""

    def __init__(self, restorer: Restorer, strict: bool, is_json: bool) -> None:
        self._restorer = restorer
        self._strict = strict
        self._is_json = is_json
        self._buffer = ""

    def passes_unchanged(self, delta: str) -> bool:
        """Return whether `feed_text` would return `delta` and buffer nothing."""
        return not self._buffer and "z" not in delta and "Z" not in delta

    def feed_text(self, delta: str) -> str:
        """Append `delta` and return the restored text that is ready for output."""
        if self.passes_unchanged(delta):
            return delta
        text = self._buffer + delta
        incomplete_starts = (match.start() for match in STREAMED_PLACEHOLDER.finditer(text) if match["incomplete"])
        ready_end = next(incomplete_starts, len(text))
        self._buffer = text[ready_end:]
        return self._restorer.restore_text(text[:ready_end], self._strict, self._is_json)

    def flush(self) -> str:
        text = self._buffer
        self._buffer = ""
        return self._restorer.restore_text(text, self._strict, self._is_json)
