"""Static extraction of `tools.NAME(argument)` calls from JavaScript source. Nothing is executed."""

import re
from typing import Any

_TOOL_CALL = re.compile(r"\btools\.(\w+)\(\s*")
_TOKEN = re.compile(
    r"""\s*+(?://[^\n]*+\s*+)*+("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`(?:[^`\\]|\\.)*+`|[\w$.]++|\S)""", re.DOTALL
)
_VARIABLE_DECLARATION = re.compile(r"\b(?:const|let|var)\s+([\w$]+)\s*=")
_ESCAPE_SEQUENCE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED_WHITESPACE = {"n": "\n", "t": "\t", "r": "\r"}
_MAX_DEPTH = 8
_MAX_INTEGER_DIGITS = 18


def extract_tool_calls(source: str) -> list[tuple[str, Any]]:
    """Return the tool name and first argument of each call in `source`. A value that is not a literal is None."""
    parser = _LiteralParser(source)
    calls = []
    offset = 0
    while match := _TOOL_CALL.search(source, offset):
        argument, offset = parser.parse_value(match.end(), depth=0)
        calls.append((match[1], argument))
    return calls


class _LiteralParser:
    """Each method takes an offset in the source, and returns the parsed value and the offset after it."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._initializer_offsets = {match[1]: match.end() for match in _VARIABLE_DECLARATION.finditer(source)}

    def parse_value(self, offset: int, depth: int) -> tuple[Any, int]:
        token = _TOKEN.match(self._source, offset)
        if token is None:
            return None, len(self._source)
        text = token[1]
        if depth > _MAX_DEPTH:
            return None, token.end()
        if text[0] in "\"'`":
            if len(text) == 1:  # an unterminated string
                return None, len(self._source)
            return _ESCAPE_SEQUENCE.sub(_decode_escape, text[1:-1]), token.end()
        if text in self._initializer_offsets:
            # Resolve each variable only once, so that mutual references cannot cause exponential work.
            value, _ = self.parse_value(self._initializer_offsets.pop(text), depth + 1)
            return value, token.end()
        if text in ("{", "["):
            return self._parse_container(token.end(), depth, is_object=text == "{")
        if text.isdecimal() and len(text) <= _MAX_INTEGER_DIGITS:
            return int(text), token.end()
        return None, token.end()

    def _parse_container(self, offset: int, depth: int, *, is_object: bool) -> tuple[Any, int]:
        properties: dict[str, Any] = {}
        elements: list[Any] = []
        while (token := _TOKEN.match(self._source, offset)) and token[1] not in ("}", "]"):
            next_token = _TOKEN.match(self._source, token.end())
            if token[1] == ",":
                offset = token.end()
            elif is_object and next_token and next_token[1] == ":":
                value, offset = self.parse_value(next_token.end(), depth + 1)
                properties[token[1].strip("\"'")] = value
            else:
                value, offset = self.parse_value(offset, depth + 1)
                elements.append(value)
                if is_object and value is not None:  # a shorthand property, as in `{plan}`
                    properties.setdefault(token[1], value)
        end_offset = token.end() if token else len(self._source)
        return (properties if is_object else elements), end_offset


def _decode_escape(match: re.Match[str]) -> str:
    escaped = match[1]
    if len(escaped) > 1:
        return chr(int(escaped[1:], 16))
    return _ESCAPED_WHITESPACE.get(escaped, escaped)
