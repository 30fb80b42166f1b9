"""Locating the slots of a typed item.

Every string is a slot unless the protocol needs it unchanged, so blocks of unknown type are masked too. Slots are
ordered by sorted key, because SDKs reorder the keys of the items that they resend.
"""

import base64
import re
from functools import partial
from typing import Any, Literal
lazy import mimetypes
lazy from urllib.parse import unquote_to_bytes

from foldline.errors import FoldlineError
from foldline.wire.codec import Json, encode_json, get_object, get_string
from foldline.wire.documents.reader import is_document_content
from foldline.wire.media import decode_prefix
from foldline.wire.slots import DocumentPart, ItemSlots, Slot, SlotCategory, SlotEncoding
from foldline.wire.text_detection import decode_content, is_text_content
from foldline.wire.typed.provider_tools import is_provider_run

type _JsonContext = Literal["schema", "schema_map", "structure", "structure_map", "data"]

_OPAQUE_KEY = re.compile(
    r"type|role|model|namespace|media_type|tool_name|server_(name|label|url)|authorization(_token)?"
    r"|((tool_)?call_|tool_use_|item_)?id|encrypted_\w+"
)
# Opaque unless the value looks like prose or an email address.
_IDENTIFIER_KEY = re.compile(r"status|phase|\w+_id|(thought_)?signature|fingerprint")
# The most frequent keys, which are classified without a pattern match.
_COMMON_OPAQUE_KEYS = {"type", "role", "id", "call_id", "tool_call_id", "tool_use_id"}
_COMMON_TEXT_KEYS = {"text", "content", "output", "description"}
_COMMON_BLOCK_TYPES = {"", "text", "input_text", "output_text", "message", "tool_result", "function"}
_COMMON_CALL_TYPES = {"tool_use", "function_call"}
# Keys below these are chosen by the user and have no meaning in the protocol.
_SCHEMA_KEYS = {"parameters", "input_schema", "output_schema", "schema"}
_USER_JSON_KEYS = {*_SCHEMA_KEYS, "input_examples", "variables", "attributes", "env"}
# These refer to property names, which are not masked, or to the schema language. Masking them breaks the schema.
_SCHEMA_STRUCTURE_KEYS = {
    *("required", "propertyOrdering", "type", "format"),
    *("$ref", "$dynamicRef", "$anchor", "$dynamicAnchor", "$id", "$schema"),
}
_SCHEMA_STRUCTURE_MAP_KEYS = {"dependentRequired", "discriminator"}  # The same, for an object of such strings.
_SCHEMA_MAP_KEYS = {"properties", "patternProperties", "$defs", "definitions"}  # From names to schemas.
_SCHEMA_DATA_KEYS = {"default", "const", "enum", "examples", "example"}
# The provider itself uses the values of these request fields, and no model reads them.
_PROVIDER_FIELDS = {"resumption", "fallback_credit_token", "storage_routing", "data_sources"}
_PROVIDER_KEYS = {*_PROVIDER_FIELDS, "domain_secrets"}
_PROMPT_KEYS = ("role_information",)  # In Azure's `data_sources`, this is text for the model.
_SKIPPED_KEYS = {"cache_control", "prompt_cache_breakpoint", "tool_choice", "mcp_servers", "logprobs"}
_PAYLOAD_KEYS = {"data", "url", "image_url", "video_url", "file_url", "file_data", "result"}
_FILE_CONTENT_KEYS = ("data", "file_data")

_REASONING_TYPE_PREFIXES = (
    *("thinking", "redacted_thinking", "incomplete_thinking"),
    *("reasoning", "response.reasoning", "compaction"),
)
_MEDIA_TYPES = {
    *("image", "image_url", "input_image", "computer_screenshot", "image_generation_call"),
    *("input_audio", "video_url", "input_video", "file", "input_file", "document"),
}
_CALL_TYPE = re.compile(r"(tool_use|_call|^program)$|^response\..*_call_(?!output)")
_TOOL_CONTEXT = re.compile(r"tool|function|custom|call|namespace|mcp")  # In such an object, `name` is a tool's name.
_TEXT_MIME_TYPE = re.compile(r"text/|application/([\w.-]+\+)?(json|xml|(x-)?(yaml|sh|toml|sql|javascript))\b")
_FILE_TYPES = ("file", "input_file", "document")
_BASE64_MEDIA_URL = re.compile(r"data:(image(?!/svg)|audio|video)/[^,]{0,200};base64,")
_MAX_DATA_URL_HEADER_CHARACTERS = 200
_FILE_HEAD_CHARACTERS = 8192
_MAX_CUSTOM_ID_CHARACTERS = 100  # Claude Code's `metadata.user_id` is longer, and the provider parses it.


def find_slots(data: Json) -> ItemSlots:
    slots = ItemSlots()
    _visit_object(slots, data, "", "text", None)
    slots.append_late_slots()
    return slots


def _visit_object(slots: ItemSlots, data: Json, parent_key: str, category: SlotCategory, media: Json | None) -> None:
    """Add the slots of `data`, which is the value of `parent_key`. `media` is the enclosing media block, if any."""
    block_type = get_string(data, "type")
    is_common_type = block_type in _COMMON_BLOCK_TYPES or block_type in _COMMON_CALL_TYPES
    if not is_common_type and block_type.startswith(_REASONING_TYPE_PREFIXES):
        category = "reasoning"
        slots.opaque_character_count += len(get_string(data, "encrypted_content"))
        if signature := get_string(data, "signature") or get_string(data, "data"):
            signed_text = get_string(data, "thinking") or get_string(data, "content")
            slots.opaque_character_count += max(len(signature), len(signed_text))
            return
    elif block_type in _COMMON_CALL_TYPES or (not is_common_type and _CALL_TYPE.search(block_type)):
        category = "call"
    if block_type in _MEDIA_TYPES:
        media = data
    elif block_type in ("text", "content"):  # The source of a document can be plain text.
        media = None

    first_index = len(slots.texts)
    first_document_index = len(slots.documents)
    for key, value in sorted(data.items()):
        is_string = isinstance(value, str)
        if is_string and key in _COMMON_OPAQUE_KEYS and parent_key != "metadata":
            continue
        if is_string and key in _COMMON_TEXT_KEYS:
            slots.texts.append(Slot(data, key, value, category))
        elif value is None or key in _SKIPPED_KEYS or (key == "headers" and block_type == "mcp"):
            continue
        elif key in _PROVIDER_KEYS and _is_provider_value(data, key, parent_key):
            _visit_provider_value(slots, data, key)
        elif not is_string:
            if key in ("input", "arguments") and category == "call" and value:
                slots.texts.append(Slot(data, key, encode_json(value).decode(), category, "object"))
            elif key in _USER_JSON_KEYS:
                _visit_user_json(slots, value, category, "schema" if key in _SCHEMA_KEYS else "data")
            else:
                _visit_value(slots, value, key, "call" if key in ("tool_calls", "function_call") else category, media)
        elif media is not None and key in _PAYLOAD_KEYS:
            _visit_payload(slots, data, key, media)
        elif not _is_protocol_string(data, key, block_type, parent_key):
            slot_category: SlotCategory = "reasoning" if key.startswith("reasoning") else category
            encoding: SlotEncoding = "json" if key == "arguments" else "plain"
            is_file = key in _FILE_CONTENT_KEYS and slot_category == "text"
            slots.texts.append(Slot(data, key, value, slot_category, encoding, "", is_file))
            if key.endswith(("url", "data", "_b64")):
                _exclude_binary_payload(slots, block_type)
        elif (parent_key == "metadata" or key == "custom_id") and len(value) <= _MAX_CUSTOM_ID_CHARACTERS:
            slots.appended_texts.append(Slot(data, key, value, category))  # The application chose this id.
    if not is_common_type and is_provider_run(data):
        del slots.documents[first_document_index:]  # The provider fetched them itself.
        for slot in slots.texts[first_index:]:
            slot.is_provider_run = True


def _is_provider_value(data: Json, key: str, parent_key: str) -> bool:
    """A request field is an item with that one key. The same key in any other item is scanned."""
    return (not parent_key and len(data) == 1) if key in _PROVIDER_FIELDS else parent_key == "network_policy"


def _visit_provider_value(slots: ItemSlots, data: Json, key: str) -> None:
    """Add opaque slots for `data[key]`, in the positions that its strings have in format 0001."""
    first_index = len(slots.texts)
    if isinstance(data[key], str):
        slots.texts.append(Slot(data, key, "", "text"))
    else:
        _visit_value(slots, data[key], key, "text", None)
    for slot in slots.texts[first_index:]:
        if slot.key not in _PROMPT_KEYS:
            slot.make_opaque()


def _exclude_binary_payload(slots: ItemSlots, block_type: str) -> None:
    """Make the last slot opaque if it is base64 that no media block encloses, such as a mask or a skill's archive."""
    slot = slots.texts[-1]
    if match := _BASE64_MEDIA_URL.match(slot.text):
        slots.media.append({"type": f"input_{match[1]}", "url": slot.text})
        slot.make_opaque()
    elif (block_type == "base64" and slot.key == "data") or slot.key == "partial_image_b64":
        slot.make_opaque()


def _is_protocol_string(data: Json, key: str, block_type: str, parent_key: str) -> bool:
    """Return whether the provider needs the string `data[key]` unchanged."""
    if key == "name":
        return bool(_TOOL_CONTEXT.search(f"{block_type} {parent_key} {data.get('role')}"))
    if key == "arguments":
        return False
    if _OPAQUE_KEY.fullmatch(key) or (key == "data" and parent_key == "audio"):
        return True
    return bool(_IDENTIFIER_KEY.fullmatch(key)) and " " not in data[key] and "@" not in data[key]


def _visit_value(slots: ItemSlots, value: Any, key: str, category: SlotCategory, media: Json | None) -> None:
    if isinstance(value, dict):
        _visit_object(slots, value, key, category, media)
    elif isinstance(value, list):
        for index, element in enumerate(value):
            if isinstance(element, str):
                slots.texts.append(Slot(value, index, element, category))
            else:
                _visit_value(slots, element, key, category, media)


def _visit_user_json(slots: ItemSlots, value: Any, category: SlotCategory, context: _JsonContext) -> None:
    if isinstance(value, dict) and value.get("type") in ("input_image", "input_file"):  # A stored prompt's variable.
        _visit_object(slots, value, "", category, None)
    elif isinstance(value, dict | list):
        for key, child in sorted(value.items()) if isinstance(value, dict) else enumerate(value):
            child_context = _get_child_context(context, key)
            if not isinstance(child, str):
                _visit_user_json(slots, child, category, child_context)
            elif key != "type":
                slots.texts.append(Slot(value, key, child, category))
                if child_context in ("structure", "structure_map"):
                    slots.texts[-1].make_opaque()


def _get_child_context(context: _JsonContext, key: str | int) -> _JsonContext:
    if context == "structure" and isinstance(key, str):  # No such keyword takes an object, so its text is the user's.
        return "data"
    if context != "schema":
        return "schema" if context == "schema_map" else context
    if key in _SCHEMA_STRUCTURE_KEYS:
        return "structure"
    if key in _SCHEMA_STRUCTURE_MAP_KEYS:
        return "structure_map"
    if key in _SCHEMA_MAP_KEYS:
        return "schema_map"
    return "data" if key in _SCHEMA_DATA_KEYS else "schema"


def _visit_payload(slots: ItemSlots, data: Json, key: str, media: Json) -> None:
    """Add `data[key]` as a slot if it is a text file, also in base64. Otherwise add `media` to the media blocks."""
    value = data[key]
    header_length = value.find(",", 0, _MAX_DATA_URL_HEADER_CHARACTERS) + 1 if value.startswith("data:") else 0
    header = value[:header_length]
    if header:
        mime_type = header.removeprefix("data:")
    elif key == "file_data":
        mime_type = mimetypes.guess_type(get_string(data, "filename") or "file.pdf")[0] or "text/plain"
    else:
        mime_type = get_string(data, "media_type")

    is_encoded = not header or "base64" in header.lower()
    is_attachment = media.get("type") in _FILE_TYPES and (bool(header) or key in _FILE_CONTENT_KEYS)
    head = value[header_length : header_length + _FILE_HEAD_CHARACTERS]
    may_be_document = is_attachment or "pdf" in mime_type
    if may_be_document and head and is_document_content(_decode_head(head, is_encoded), mime_type):
        if _TEXT_MIME_TYPE.match(mime_type):  # Format 0001 has a slot for it.
            slots.texts.append(Slot(data, key, "", "text", "opaque"))
        slots.media.append(media)
        slots.documents.append(DocumentPart(data, key, value[header_length:], partial(_replace_document, media)))
        return
    if _TEXT_MIME_TYPE.match(mime_type):
        texts = slots.texts
    elif is_attachment and is_text_content(_decode_head(head, is_encoded)):
        texts = slots.appended_texts
    else:
        slots.media.append(media)
        return

    is_file = key in _FILE_CONTENT_KEYS
    if not is_encoded:
        texts.append(Slot(data, key, value, "text", is_file=is_file))
        return
    try:
        text, charset = decode_content(base64.b64decode(value[header_length:]))
    except ValueError:
        raise FoldlineError(f"`{key}` is not valid base64") from None
    texts.append(Slot(data, key, text, "text", "base64", header, is_file, charset))


def _decode_head(head: str, is_encoded: bool) -> bytes:
    return decode_prefix(head, len(head)) if is_encoded else unquote_to_bytes(head.encode(errors="replace"))


def _replace_document(block: Json, text: str) -> None:
    """Turn `block` into a text block. An Anthropic document stays one, with its title and its citation index."""
    if block["type"] == "document":
        block["source"] = {"type": "text", "media_type": "text/plain", "data": text}
        return
    filename = get_string(get_object(block, "file") or block, "filename")
    replacement = {key: block[key] for key in sorted(_SKIPPED_KEYS) if key in block}
    replacement["type"] = "input_text" if block["type"].startswith("input_") else "text"
    replacement["text"] = f"[File: {filename}]\n{text}" if filename else text
    block.clear()
    block.update(replacement)
