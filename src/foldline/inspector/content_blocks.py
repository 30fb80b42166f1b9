"""Splits a decoded item into labelled blocks of text."""

import json
from typing import Any

from msgspec import Struct

from foldline.errors import FoldlineError
from foldline.redact import MaskInput
from foldline.wire import ApiAdapter
from foldline.wire.codec import Json, decode_json
from foldline.wire.parts import OUTPUT_ROLES


class ContentBlock(Struct, frozen=True):
    label: str  # a part's kind, or `argument`, `thinking`, `file`, `media` or `json`
    source: MaskInput
    name: str = ""  # of the tool, argument, field or type


def extract_blocks(api: ApiAdapter, item: Json) -> list[ContentBlock]:
    slots = api.find_slots(item)
    thinking_texts = [slot.text for slot in slots.texts if slot.category == "reasoning"]
    thinking_texts += api.list_signed_thinking(item)
    blocks = [ContentBlock("thinking", MaskInput(text)) for text in thinking_texts if text]
    if slots.opaque_character_count and not blocks:
        blocks.append(ContentBlock("thinking", MaskInput("")))

    is_model_output = api.get_role(item) in OUTPUT_ROLES
    for part in api.parse_parts(item):
        if part.kind == "call":
            blocks += _extract_call_blocks(part.name, part.text)
        elif part.text or part.kind == "result":
            blocks.append(ContentBlock(part.kind, MaskInput(part.text, is_model_output=is_model_output)))
    blocks += [ContentBlock("file", MaskInput(slot.text)) for slot in slots.texts if slot.is_file]
    blocks += [ContentBlock("media", MaskInput(""), api.get_type_name(media)) for media in slots.media]
    if blocks:
        return blocks

    if len(item) == 1:  # a request field, such as `tools`
        [(field_name, value)] = item.items()
        return [ContentBlock("json", MaskInput(format_json(value), is_json=True, field_name=field_name), field_name)]
    return [ContentBlock("json", MaskInput(format_json(item), is_json=True), api.get_type_name(item))]


def format_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)


def _extract_call_blocks(tool_name: str, encoded_arguments: str) -> list[ContentBlock]:
    """Return a block for the call and one for each argument, because JSON escaping makes code hard to read."""
    try:
        arguments = decode_json(encoded_arguments)
    except FoldlineError:
        arguments = None
    if not isinstance(arguments, dict):
        return [ContentBlock("call", MaskInput(encoded_arguments, is_model_output=True), tool_name)]

    blocks = [ContentBlock("call", MaskInput("", is_model_output=True), tool_name)]
    for name, value in arguments.items():
        is_json = not isinstance(value, str)
        text = json.dumps(value, ensure_ascii=False) if is_json else value
        source = MaskInput(text, is_json=is_json, field_name=name, is_model_output=True)
        blocks.append(ContentBlock("argument", source, name))
    return blocks
