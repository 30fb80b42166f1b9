"""Locating the slots of a Converse item, whose blocks are identified by their key.

Every string is a slot unless the protocol needs it unchanged, so blocks of unknown kind are masked too.
"""

import base64
from functools import partial
from typing import Any

from foldline.errors import FoldlineError
from foldline.wire.codec import Json, encode_json, get_object, get_string
from foldline.wire.documents.reader import is_document_content
from foldline.wire.media import decode_prefix
from foldline.wire.slots import DocumentPart, ItemSlots, Slot, SlotCategory
from foldline.wire.text_detection import decode_content, is_text_content
from foldline.wire.typed import slots as typed_slots

_OPAQUE_KEYS = {
    *("role", "type", "toolUseId", "format", "status", "stopReason", "modelId"),
    *("guardrailIdentifier", "guardrailVersion"),
}
_SKIPPED_KEYS = {"cachePoint", "toolChoice", "s3Location"}
_TOOL_KEYS = ("toolUse", "toolSpec", "systemTool")  # In these objects, `name` is a tool's name.
_MEDIA_KEYS = ("image", "video", "audio", "document")
_TEXT_FORMATS = ("txt", "md", "csv", "html")
_FILE_HEAD_CHARACTERS = 8192


def find_slots(data: Json) -> ItemSlots:
    slots = ItemSlots()
    _visit_value(slots, data, "", "text")
    slots.append_late_slots()
    return slots


def _visit_value(slots: ItemSlots, holder: Any, parent_key: str, category: SlotCategory) -> None:
    if isinstance(holder, list):
        for index, element in enumerate(holder):
            if isinstance(element, str):
                slots.texts.append(Slot(holder, index, element, category))
            else:
                _visit_value(slots, element, parent_key, category)
    elif isinstance(holder, dict):
        for key in sorted(holder.keys() - _SKIPPED_KEYS):
            _visit_member(slots, holder, key, parent_key, category)


def _visit_member(slots: ItemSlots, holder: Json, key: str, parent_key: str, category: SlotCategory) -> None:
    value = holder[key]
    if key == "json" and parent_key == "inputSchema":
        slots.texts += typed_slots.find_slots({"input_schema": value}).texts
    elif key == "json" or (key == "input" and parent_key == "toolUse"):
        if value:
            slots.texts.append(Slot(holder, key, encode_json(value).decode(), category, "object"))
    elif key in ("requestMetadata", "promptVariables") and isinstance(value, dict):  # The user chooses their keys.
        slots.texts.append(Slot(holder, key, encode_json(value).decode(), category, "object"))
    elif isinstance(value, str):
        is_tool_name = key == "name" and parent_key in _TOOL_KEYS
        if not (is_tool_name or key in _OPAQUE_KEYS or (key, parent_key) == ("bytes", "source")):
            slots.texts.append(Slot(holder, key, value, category, "json" if key == "schema" else "plain"))
    elif key == "reasoningContent" and isinstance(value, dict):
        reasoning = get_object(value, "reasoningText")
        if signature := get_string(reasoning, "signature") or get_string(value, "redactedContent"):
            slots.opaque_character_count += max(len(signature), len(get_string(reasoning, "text")))
        else:
            _visit_value(slots, value, key, "reasoning")
    else:
        _visit_value(slots, value, key, "call" if key == "toolUse" else category)
        if key in _MEDIA_KEYS and isinstance(value, dict):
            _visit_media(slots, key, value)


def _visit_media(slots: ItemSlots, kind: str, media: Json) -> None:
    """Add the `bytes` of `media` as a slot if they are text. Otherwise list it in the form of a typed block."""
    source = get_object(media, "source")
    if "text" in source or "content" in source:
        return
    encoded = get_string(source, "bytes")
    if kind == "document" and encoded:
        head = decode_prefix(encoded, _FILE_HEAD_CHARACTERS)
        if is_document_content(head, "" if media.get("format") in _TEXT_FORMATS else "application/pdf"):
            slots.documents.append(DocumentPart(source, "bytes", encoded, partial(_replace_document, media)))
        elif media.get("format") in _TEXT_FORMATS or is_text_content(head):
            try:
                text, charset = decode_content(base64.b64decode(encoded))
            except ValueError:
                raise FoldlineError("`document.source.bytes` is not valid base64") from None
            slots.texts.append(Slot(source, "bytes", text, "text", "base64", is_file=True, charset=charset))
            return
    slots.media.append({"type": kind, "data": encoded})


def _replace_document(document: Json, text: str) -> None:
    document["format"] = "txt"
    document["source"] = {"bytes": base64.b64encode(text.encode(errors="replace")).decode()}
