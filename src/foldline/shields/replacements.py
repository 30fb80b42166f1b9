"""AI Guard's `redaction_replacements`: complete new strings, each addressed by a path into the evaluated messages."""

import re
from typing import Any

from msgspec import Struct

from foldline.wire.codec import Json

type _Path = tuple[str | int, ...]  # object keys and array indices

_PATH_SEGMENT = re.compile(r"(\w+)(?:\[0*(\d{1,18})\])?", re.ASCII)
_WRITABLE_FIELDS = ("content", "text", "arguments")


class ReplacementResult(Struct, frozen=True):
    messages: list[Json]  # shares all unchanged containers with the input, and is the input if nothing changed
    skipped_count: int  # each skipped replacement may have left a sensitive value unmasked


def apply_replacements(messages: list[Json], replacements: object) -> ReplacementResult:
    """Apply each valid entry of `replacements` to a copy of `messages`, and count the others. Never raises."""
    if replacements is None:
        return ReplacementResult(messages, skipped_count=0)
    if not isinstance(replacements, list):
        return ReplacementResult(messages, skipped_count=1)
    skipped_count = 0
    # Keyed by the parsed path, so that `[0]` and `[00]` conflict. An invalid path is keyed by its text.
    texts_by_path: dict[_Path | str, set[str]] = {}
    for entry in replacements:
        match entry:
            case {"path": str(path_text), "replacement": str(text)} if path_text:
                texts_by_path.setdefault(_parse_path(path_text) or path_text, set()).add(text)
            case _:
                skipped_count += 1
    root = {"messages": messages}
    copied_ids: set[int] = set()
    for path, texts in texts_by_path.items():
        if isinstance(path, tuple) and len(texts) == 1 and isinstance(_get_value(root, path), str):
            _set_value(root, path, texts.pop(), copied_ids)
        else:
            skipped_count += 1
    return ReplacementResult(root["messages"], skipped_count)


def _parse_path(path_text: str) -> _Path | None:
    """Return None if `path_text` is malformed or its last field is not in `_WRITABLE_FIELDS`."""
    path: list[str | int] = []
    field_name = ""
    for segment in path_text.split("."):
        match = _PATH_SEGMENT.fullmatch(segment)
        if not match:
            return None
        field_name, index = match.groups()
        path.append(field_name)
        if index is not None:
            path.append(int(index))
    return tuple(path) if field_name in _WRITABLE_FIELDS else None


def _get_value(value: Any, path: _Path) -> object:
    """Return the value at `path`, or None if there is none."""
    for key in path:
        if isinstance(key, str) and isinstance(value, dict):
            value = value.get(key)
        elif isinstance(key, int) and isinstance(value, list) and key < len(value):
            value = value[key]
        else:
            return None
    return value


def _set_value(container: Any, path: _Path, text: str, copied_ids: set[int]) -> None:
    """Write `text` at `path`, first copying each container on the path that is not yet in `copied_ids`.

    A deep copy would fail on deep nesting, and would preserve aliases between containers.
    """
    for key in path[:-1]:
        if id(container[key]) not in copied_ids:
            container[key] = container[key].copy()
            copied_ids.add(id(container[key]))
        container = container[key]
    container[path[-1]] = text
