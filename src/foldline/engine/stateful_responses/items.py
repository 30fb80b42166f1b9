"""The ids of stored items, and the form in which clients read the items. No I/O."""

import re
from collections.abc import Iterable

from foldline.view.items import Item
from foldline.wire.codec import Json, filter_objects, get_string
from foldline.wire.registry import RESPONSES
from foldline.wire.typed.content import TEXT_BLOCK_TYPES

OPTIONAL_ID_TYPES = ("message", "function_call", "custom_tool_call")  # a provider accepts these without an id

_GENERATED_ID_MARKER = "_f01d11e0"
_GENERATED_ID_MARKER_BYTES = _GENERATED_ID_MARKER.encode()
_GENERATED_ID_PATTERN = re.compile(rf"[a-z]+{_GENERATED_ID_MARKER}(?P<key>[0-9a-f]{{32}})[0-9a-f]{{8}}")
_ID_PREFIXES = {"message": "msg", "reasoning": "rs", "compaction": "cmp"}
_WORD_INITIAL_PATTERN = re.compile(r"(?<![a-z])[a-z]")
_MAX_ID_PREFIX_CHARACTERS = 8


def get_item_type(data: Json) -> str:
    return get_string(data, "type") or ("message" if "role" in data else "item_reference")


def get_item_id(item: Item) -> str:
    return get_string(item.decode(), "id")


def get_referenced_id(item: Item) -> str | None:
    """Return the id that `item` names if it is an item reference."""
    if item.role != "other" or item.defines_tools or item.is_compaction:
        return None
    data = item.decode()
    referenced_id = data.get("id")
    return referenced_id if get_item_type(data) == "item_reference" and isinstance(referenced_id, str) else None


def generate_item_id(item: Item, position: int) -> str:
    """Return an id for an item that has none. The id contains the item's key, so resolving it needs no index."""
    item_type = get_item_type(item.decode())
    initials = "".join(_WORD_INITIAL_PATTERN.findall(item_type))[:_MAX_ID_PREFIX_CHARACTERS]
    prefix = _ID_PREFIXES.get(item_type) or initials or "item"
    return f"{prefix}{_GENERATED_ID_MARKER}{item.key}{position:08x}"


def extract_item_key(item_id: str) -> str:
    """Return the key in an id from `generate_item_id`, or "" for any other id."""
    match = _GENERATED_ID_PATTERN.fullmatch(item_id)
    return match["key"] if match else ""


def has_generated_id(item: Item) -> bool:
    """Return whether a client sent `item` back with a generated id. After reasoning, a provider rejects such an id."""
    if _GENERATED_ID_MARKER_BYTES not in item.raw:
        return False
    data = item.decode()
    return get_item_type(data) in OPTIONAL_ID_TYPES and bool(extract_item_key(get_string(data, "id")))


def assign_item_ids(items: Iterable[Item], start_position: int, used_ids: Iterable[str] = ()) -> list[str]:
    """Return a unique id for each item: its own, unless that is missing, repeated or in `used_ids`."""
    unavailable_ids = {"", *used_ids}
    item_ids = []
    for position, item in enumerate(items, start_position):
        item_id = get_item_id(item)
        item_ids.append(generate_item_id(item, position) if item_id in unavailable_ids else item_id)
        unavailable_ids.add(item_id)
    return item_ids


def normalize_text_type(data: Json) -> bool:
    """Give a single text block this API's type, and return whether `data` changed.

    The record stores equivalent items once, so the stored copy may come from another API.
    """
    expected_type = "output_text" if data.get("role") == "assistant" else "input_text"
    is_changed = False
    for field_name in ("content", "output"):
        match data.get(field_name):
            case [{"type": block_type} as block] if block_type in TEXT_BLOCK_TYPES and block_type != expected_type:
                block["type"] = expected_type
                is_changed = True
    return is_changed


def format_item(item: Item, item_id: str, is_finished: bool = True) -> Json:
    """Return `item` in the complete form that the API's read endpoints give."""
    data = item.decode()
    normalize_text_type(data)
    item_type = get_item_type(data)
    data |= {"id": item_id, "type": item_type}
    if item_type == "message" and isinstance(data.get("content"), str):
        message = RESPONSES.create_message("assistant" if data.get("role") == "assistant" else "user", data["content"])
        data["content"] = message["content"]
    for block in filter_objects(data.get("content")):
        if block.get("type") == "output_text":
            block.setdefault("annotations", [])
    if item_type in OPTIONAL_ID_TYPES or item_type.endswith("_call_output"):
        data["status"] = data.get("status") or "completed"
    if not is_finished and data.get("status") == "in_progress":
        data["status"] = "incomplete"
    return data


def is_opaque_reasoning(data: Json) -> bool:
    """Return whether `data` is a reasoning item with no content, which only a provider that stored it can use."""
    return data.get("type") == "reasoning" and not (data.get("encrypted_content") or data.get("content"))
