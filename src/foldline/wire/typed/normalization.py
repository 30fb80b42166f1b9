"""The canonical spelling of an item. Stored item keys and nodes hash it, so a change needs a migration."""

import re
from typing import Any

from foldline.wire.codec import Json, decode_json, encode_json
from foldline.wire.typed.content import TEXT_BLOCK_TYPES

_CACHE_MARKER_KEYS = ("cache_control", "prompt_cache_breakpoint")
_CACHE_MARKER = re.compile("|".join(_CACHE_MARKER_KEYS).encode())
_BLOCK_LIST_KEYS = ("content", "output", "tools", "tool_calls", "summary")


def normalize_item(item: Json) -> Json:
    """Return `item` with sorted keys, without cache markers or empty values, and with a lone text block as a string."""
    return _copy_without_markers(item, canonicalize=True)


def remove_cache_markers(raw: bytes) -> bytes:
    if b"cache_" in raw and _CACHE_MARKER.search(raw):  # The substring test is much faster than the search.
        return encode_json(_copy_without_markers(decode_json(raw), canonicalize=False))
    return raw


def _copy_without_markers(data: Json, canonicalize: bool) -> Json:
    """Descend only through the protocol's own keys, so that tool arguments stay unchanged."""
    copy: Json = {}
    for key, value in sorted(data.items()) if canonicalize else data.items():
        if key in _CACHE_MARKER_KEYS:
            continue
        if isinstance(value, str):
            copy[key] = value
        elif canonicalize and (value is None or value == []):
            continue
        elif key == "function" and isinstance(value, dict):
            copy[key] = _copy_without_markers(value, canonicalize)
        elif key in _BLOCK_LIST_KEYS and isinstance(value, list):
            blocks = [
                _copy_without_markers(block, canonicalize) if isinstance(block, dict) else block for block in value
            ]
            copy[key] = _collapse_lone_text(blocks) if canonicalize else blocks
        else:
            copy[key] = value
    return copy


def _collapse_lone_text(blocks: list[Any]) -> Any:
    if len(blocks) == 1 and isinstance(block := blocks[0], dict) and block.keys() == {"type", "text"}:
        return block["text"] if block["type"] in TEXT_BLOCK_TYPES and isinstance(block["text"], str) else blocks
    return blocks
