"""Locating the slots of a Gemini item, and estimating its media.

Every string is a slot unless the protocol needs it unchanged. Slots are ordered by sorted key.
"""

import base64
from functools import partial
from math import ceil
from typing import Any

from foldline.wire.codec import Json, get_string
from foldline.wire.gemini.content import (
    find_key,
    find_result_text_key,
    format_json,
    get_member,
    get_text_member,
    list_spellings,
)
from foldline.wire.gemini.envelope import FIELD_PREFIX
from foldline.wire.media import count_pdf_pages, estimate_audio_seconds
from foldline.wire.slots import ItemSlots, Slot, SlotCategory
from foldline.wire.typed import slots as typed_slots

# In a tool's definition, these hold credentials with which the provider calls a service.
CREDENTIAL_KEYS = frozenset(list_spellings("apiKey", "apiAuth", "authConfig", "headers"))

_OPAQUE_KEYS = frozenset(
    list_spellings(
        "role", "mimeType", "fileUri", "continuationToken", "model", "project", "cloudaicompanionProject", "duetProject"
    )
)
_OPAQUE_FIELDS = frozenset(
    {
        *list_spellings("cachedContent", "toolConfig", "sessionId"),
        *(FIELD_PREFIX + name for name in ("model", "project", "user_prompt_id")),
    }
)
_SIGNATURE_KEYS = list_spellings("thoughtSignature")
_CALL_KEYS = list_spellings("functionCall")
_RESULT_KEYS = list_spellings("functionResponse")
_BLOB_KEYS = list_spellings("inlineData")
_FILE_KEYS = list_spellings("fileData")
_PROVIDER_RUN_KEYS = list_spellings(
    "executableCode", "codeExecutionResult", "toolCall", "toolResponse", "webSearchQueries", "searchEntryPoint"
)
# In the values of these keys, `name` and `id` identify a tool or a call.
_TOOL_KEYS = (*_CALL_KEYS, *_RESULT_KEYS, *_PROVIDER_RUN_KEYS, *list_spellings("functionDeclarations", "mcpServers"))
_SCHEMA_KEYS = list_spellings(
    "parameters", "parametersJsonSchema", "response", "responseSchema", "responseJsonSchema", "schema"
)
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/")

_IMAGE_TOKENS = 1120  # Gemini 3 at its default resolution. Earlier models charge 258 for each tile.
_PDF_PAGE_TOKENS = 560
_UNKNOWN_PAGE_COUNT = 4
_AUDIO_TOKENS_PER_SECOND = 32
_UNKNOWN_AUDIO_SECONDS = 60
_VIDEO_TOKENS = 10_000


def find_slots(item: Json) -> ItemSlots:
    slots = ItemSlots()
    if len(item) != 1 or _OPAQUE_FIELDS.isdisjoint(item):  # A request field is an item with that one key.
        _visit_object(slots, item, "", "text", in_tools="tools" in item)
    return slots


def estimate_part_tokens(part: Json) -> int:
    blob = get_member(part, "inlineData") or get_member(part, "fileData")
    mime_type = get_text_member(blob, "mimeType")
    encoded = get_string(blob, "data").translate(_TO_STANDARD_BASE64)
    if mime_type.startswith("image/"):
        return _IMAGE_TOKENS
    if mime_type.startswith("video/"):
        return _VIDEO_TOKENS
    if mime_type.startswith("audio/"):
        return ceil(_AUDIO_TOKENS_PER_SECOND * (estimate_audio_seconds(encoded) if encoded else _UNKNOWN_AUDIO_SECONDS))
    return _PDF_PAGE_TOKENS * (count_pdf_pages(encoded) if encoded else _UNKNOWN_PAGE_COUNT)


def _visit_object(slots: ItemSlots, data: Json, parent_key: str, category: SlotCategory, in_tools: bool) -> None:
    """Add the slots of `data`, which is the value, or an element of the value, of `parent_key`."""
    if data.get("thought") is True:
        category = "reasoning"
    for key, value in sorted(data.items()):
        first_index = len(slots.texts)
        if isinstance(value, str) and key in _SIGNATURE_KEYS:
            slots.opaque_character_count += len(value)
        elif _is_protocol_value(key, value, parent_key, in_tools):
            continue
        elif key == "args" and value and not isinstance(value, str):
            slots.texts.append(Slot(data, key, format_json(value), category, "object"))
        elif key == "response" and parent_key in _TOOL_KEYS and not in_tools and not isinstance(value, str):
            _visit_result(slots, data)
        elif key in _SCHEMA_KEYS and isinstance(value, dict) and parent_key:
            slots.texts += typed_slots.find_slots({"schema": value}).texts
        elif key in _BLOB_KEYS and isinstance(value, dict):
            _visit_blob(slots, data, value)
        else:
            _visit_value(slots, data, key, key, "call" if key in _CALL_KEYS else category, in_tools)
        if key in _FILE_KEYS:
            slots.media.append(data)
        elif key in _PROVIDER_RUN_KEYS:
            for slot in slots.texts[first_index:]:
                slot.is_provider_run = True


def _is_protocol_value(key: str, value: Any, parent_key: str, in_tools: bool) -> bool:
    if in_tools and key in CREDENTIAL_KEYS:
        return True
    if not isinstance(value, str):
        return False
    return (
        key in _OPAQUE_KEYS
        or (key == "data" and parent_key in _BLOB_KEYS)
        or (key in ("id", "name") and parent_key in _TOOL_KEYS)
    )


def _visit_value(
    slots: ItemSlots, holder: Any, key: str | int, field_name: str, category: SlotCategory, in_tools: bool
) -> None:
    value = holder[key]
    if isinstance(value, str):
        slots.texts.append(Slot(holder, key, value, category))
    elif isinstance(value, dict):
        _visit_object(slots, value, field_name, category, in_tools)
    elif isinstance(value, list):
        for index in range(len(value)):
            _visit_value(slots, value, index, field_name, category, in_tools)


def _visit_result(slots: ItemSlots, result: Json) -> None:
    """The keys and numbers of a structured response are the user's data too, so it is scanned as JSON."""
    response = result["response"]
    if key := find_result_text_key(response):
        slots.texts.append(Slot(response, key, response[key], "text"))
    elif response:
        slots.texts.append(Slot(result, "response", format_json(response), "text", "object"))


def _visit_blob(slots: ItemSlots, part: Json, blob: Json) -> None:
    """Apply the rules for an attached file of the other APIs. The SDKs write URL-safe base64."""
    encoded = get_string(blob, "data").translate(_TO_STANDARD_BASE64)
    source = {"media_type": get_text_member(blob, "mimeType"), "data": encoded + "=" * (-len(encoded) % 4)}
    file_slots = typed_slots.find_slots({"type": "document", "source": source})
    for slot in file_slots.texts:
        slot.holder = blob
        if slot.replace_document:
            slot.replace_document = partial(_replace_document, blob)
    slots.scan_error = slots.scan_error or file_slots.scan_error
    slots.texts += file_slots.texts
    if file_slots.media:
        slots.media.append(part)
    _visit_object(slots, blob, _BLOB_KEYS[0], "text", in_tools=False)


def _replace_document(blob: Json, text: str) -> None:
    """The part stays a file, because a tool's response cannot have a text part."""
    blob[find_key(blob, "mimeType")] = "text/plain"
    blob["data"] = base64.b64encode(text.encode(errors="replace")).decode()
