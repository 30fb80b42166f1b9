"""Editing JSON, with or without comments, so that all other text stays as it is."""

import json
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field
lazy import json5

type Keys = tuple[str | int, ...]

_TOKEN = re.compile(r"""//[^\n]*|/\*.*?\*/|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[{}\[\],:]|[^\s{}\[\],:/]+""", re.S)
_INDENTATION = re.compile(r'^[ \t]+(?=")', re.MULTILINE)
_DEFAULT_INDENTATION = "  "


class _Node(Struct):
    member_start: int  # the offset of the key, or of the value if it has no key
    start: int
    end: int
    comma_end: int | None = None  # the offset after the comma that follows the value
    children: dict[str | int, _Node] = field(default_factory=dict)


class JsonDocument:
    """A `Document`. Removing a member that `set_value` added gives the previous text back."""

    def __init__(self, text: str) -> None:
        self.text = text if text.strip() else "{\n}\n"
        if not isinstance(_decode_value(self.text), dict):
            raise ValueError("the top-level value must be an object")

    def get_value(self, keys: Keys) -> Any:
        node = self._find_node(keys)
        return _decode_value(self.text[node.start : node.end]) if node else None

    def set_value(self, keys: Keys, value: Any) -> None:
        if node := self._find_node(keys):
            self._replace_text(node.start, node.end, json.dumps(value))
            return
        parent = self._find_node(keys[:-1])
        assert parent
        key_text = f"{json.dumps(keys[-1])}: " if isinstance(keys[-1], str) else ""
        is_multiline = "\n" in self.text[parent.start : parent.end]
        if is_multiline:
            match = _INDENTATION.search(self.text)
            indentation = match[0] if match else _DEFAULT_INDENTATION
            line_start = ("\r\n" if "\r\n" in self.text else "\n") + indentation * len(keys)
            member = f"\n{key_text}{json.dumps(value, indent=indentation)}".replace("\n", line_start)
        else:
            member = key_text + json.dumps(value)
        if parent.children:
            offset = next(reversed(parent.children.values())).end
            self._replace_text(offset, offset, f",{member}" if is_multiline else f", {member}")
        else:
            self._replace_text(parent.start + 1, parent.start + 1, member)

    def remove_value(self, keys: Keys) -> None:
        parent = self._find_node(keys[:-1])
        assert parent
        node = parent.children[keys[-1]]
        start = len(self.text[: node.member_start].rstrip())
        if "//" in self.text[self.text.rfind("\n", 0, start) + 1 : start] and self.text[start - 1] not in ",{[":
            start = node.member_start  # the line break ends a comment
        self._replace_text(start, node.comma_end or node.end, "")
        siblings = list(parent.children.values())
        if node.comma_end is None and len(siblings) > 1 and (comma_end := siblings[-2].comma_end):
            self._replace_text(comma_end - 1, comma_end, "")

    def _replace_text(self, start: int, end: int, replacement: str) -> None:
        self.text = self.text[:start] + replacement + self.text[end:]

    def _find_node(self, keys: Keys) -> _Node | None:
        tokens = (token for token in _TOKEN.finditer(self.text) if not token[0].startswith("/"))
        node = _parse_node(next(tokens), tokens)
        for key in keys:
            if key not in node.children:
                return None
            node = node.children[key]
        return node


def _parse_node(first_token: re.Match[str], tokens: Iterator[re.Match[str]]) -> _Node:
    """Locate the value that starts at `first_token`, and its members. The text is known to be valid."""
    node = _Node(first_token.start(), first_token.start(), first_token.end())
    if first_token[0] not in ("{", "["):
        return node
    child = node
    while (token := next(tokens))[0] not in ("}", "]"):
        if token[0] == ",":
            child.comma_end = token.end()
        elif first_token[0] == "[":
            child = node.children[len(node.children)] = _parse_node(token, tokens)
        else:
            key = _decode_value(token[0]) if token[0][0] in "\"'" else token[0]
            if key in node.children:
                raise ValueError(f"the key `{key}` occurs twice in one object")
            next(tokens)  # the colon
            child = node.children[key] = _parse_node(next(tokens), tokens)
            child.member_start = token.start()
    node.end = token.end()
    return node


def _decode_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return json5.loads(text)  # too slow to be the only parser: ~/.claude.json can have megabytes
