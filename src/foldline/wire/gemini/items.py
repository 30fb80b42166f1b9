"""The adapter methods that read and edit Gemini's items. An item is a `Content`, whose parts have no `type`."""

import re
from collections.abc import Container
from typing import Any, Literal, override

from foldline.wire.adapter import ApiAdapter
from foldline.wire.codec import Json, decode_json, get_string, omit_keys
from foldline.wire.gemini.content import (
    SYSTEM_FIELD,
    find_key,
    find_result_text_key,
    format_json,
    format_result,
    get_member,
    is_text_part,
    list_objects,
    list_parts,
    list_spellings,
    merge_text_parts,
    set_parts,
)
from foldline.wire.parts import ContentLocation, ItemTraits, Part, Role, split_user_text
from foldline.wire.schemas import relax_schema
lazy from foldline.wire.gemini import slots
lazy from foldline.wire.slots import ItemSlots, Slot

# Google documents this value for a call whose signature is not available.
UNCHECKED_SIGNATURE = "skip_thought_signature_validator"
_SIGNATURE_KEYS = list_spellings("thoughtSignature")
_TOOL_PART_KEYS = list_spellings("functionCall", "functionResponse")
_SCHEMA_NAMES = ("parameters", "parametersJsonSchema", "responseSchema", "responseJsonSchema")
_STRING_CONSTRAINT_KEY = re.compile(rb'"(?:pattern|format|m(?:in|ax)Length)"')
_ROLES: dict[str, Role] = {"model": "model", "assistant": "model", "system": "system"}


class GeminiItemAdapter(ApiAdapter):
    items_field = "contents"
    system_field = SYSTEM_FIELD

    # Reading items

    @override
    def get_role(self, item: Json) -> Role:
        return _ROLES.get(get_string(item, "role").lower(), "user" if "parts" in item else "other")

    @override
    def parse_parts(self, item: Json) -> list[Part]:
        role = self.get_role(item)
        parts = []
        for part in list_parts(item):
            if call := get_member(part, "functionCall"):
                arguments = format_json(call.get("args") or {})
                parts.append(Part("call", arguments, get_string(call, "name"), get_string(call, "id")))
            elif result := get_member(part, "functionResponse"):
                text = format_result(result.get("response"))
                failed = True if get_member(result, "response").get("error") else None
                parts.append(Part("result", text, call_id=get_string(result, "id"), failed=failed))
            elif is_text_part(part) and role == "user":
                parts += split_user_text(part["text"])
            elif text := _get_readable_text(part):
                parts.append(Part("system" if role == "system" else "assistant", text))
        return parts

    @override
    def get_traits(self, item: Json, raw: bytes, role: Role) -> ItemTraits:
        may_constrain_strings = role == "other" and bool(_STRING_CONSTRAINT_KEY.search(raw))
        return ItemTraits(
            has_thinking=role == "model" and any(map(_has_thinking, list_parts(item))),
            has_tool_schemas=role == "other" and "tools" in item,
            constrains_strings=may_constrain_strings and self.relax_schemas(decode_json(raw)),
        )

    @override
    def find_slots(self, item: Json) -> ItemSlots:
        return slots.find_slots(item)

    @override
    def locate_texts(self, item: Json) -> list[ContentLocation]:
        return [ContentLocation(part, "text") for part in list_parts(item) if is_text_part(part)]

    @override
    def locate_results(self, item: Json) -> list[ContentLocation]:
        parts = (part for part in list_parts(item) if not get_member(part, "functionCall"))
        results = (get_member(part, "functionResponse") for part in parts)
        return [ContentLocation(result, "response") for result in results if result]

    @override
    def get_result_text(self, location: ContentLocation) -> str:
        return format_result(location.value)

    @override
    def find_result_slots(self, location: ContentLocation) -> list[Slot]:
        return slots.find_slots({"functionResponse": location.holder}).texts

    @override
    def estimate_media_tokens(self, block: Json) -> int:
        return slots.estimate_part_tokens(block)

    @override
    def normalize_item(self, item: Json) -> Json:
        normalized: Json = _sort_keys(item)
        return normalized

    @override
    def strip_volatile_fields(self, item: Json) -> Json:
        """Clients drop thoughts, merge streamed text, and add signatures and call ids of their own."""
        if "parts" not in item:
            return item
        parts = [
            _omit_call_id(omit_keys(part, *_SIGNATURE_KEYS)) for part in list_parts(item) if not part.get("thought")
        ]
        role = self.get_role(item)
        if role == "model":
            parts = merge_text_parts([part for part in parts if part not in ({}, {"text": ""})])
        return item | {"role": role, "parts": parts}

    @override
    def remove_cache_markers(self, raw: bytes) -> bytes:
        return raw

    @override
    def list_signed_thinking(self, item: Json) -> list[str]:
        return []

    @override
    def list_tool_servers(self, item: Json) -> list[Json]:
        return _find_credential_holders(item.get("tools"))

    @override
    def get_type_name(self, block: Json) -> str:
        return next((key for key in block if key not in ("role", "parts")), "content")

    # Editing items

    @override
    def create_message(self, role: Literal["user", "assistant"], text: str) -> Json:
        return {"role": "user" if role == "user" else "model", "parts": [{"text": text}]}

    @override
    def keep_texts(self, item: Json, text_indices: Container[int], keep_results: bool = True) -> bool:
        kept_ids = {
            id(location.holder) for index, location in enumerate(self.locate_texts(item)) if index in text_indices
        }
        parts = list_parts(item)
        if keep_results:
            kept_ids.update(id(part) for part in parts if get_member(part, "functionResponse"))
        return set_parts(item, [part for part in parts if id(part) in kept_ids])

    @override
    def append_text(self, item: Json, text: str) -> None:
        if texts := self.locate_texts(item):
            texts[-1].holder["text"] += f"\n\n{text}"
        elif results := self.locate_results(item):
            self.replace_result(results[-1], f"{self.get_result_text(results[-1])}\n\n{text}")
        else:
            set_parts(item, [*list_parts(item), {"text": text}])

    @override
    def replace_result(self, location: ContentLocation, text: str) -> None:
        location.holder[location.key] = {find_result_text_key(location.value) or "output": text}
        location.holder.pop("parts", None)

    @override
    def drop_results(self, item: Json) -> bool:
        return set_parts(item, [part for part in list_parts(item) if not get_member(part, "functionResponse")])

    @override
    def relax_schemas(self, item: Json, includes_non_strict: bool = False) -> bool:
        """Whether calls are decoded under their schemas depends on `toolConfig`, so all tools are relaxed."""
        holders = [get_member(item, "generationConfig")]
        for tool in list_objects(item.get("tools")):
            holders += list_objects(tool.get(find_key(tool, "functionDeclarations")))
        return relax_schema([holder.get(find_key(holder, name)) for holder in holders for name in _SCHEMA_NAMES])

    @override
    def drop_thinking(self, item: Json) -> bool:
        """The first call of each step must have a signature, so a call gets the documented substitute."""
        parts = []
        for part in list_parts(item):
            unsigned_part = omit_keys(part, *_SIGNATURE_KEYS)
            if get_member(part, "functionCall") and unsigned_part != part:
                parts.append(unsigned_part | {"thoughtSignature": UNCHECKED_SIGNATURE})
            elif not part.get("thought") and unsigned_part not in ({}, {"text": ""}):
                parts.append(unsigned_part)
        return set_parts(item, parts)


def _get_readable_text(part: Json) -> str:
    """Return the text of `part`, or the code or output of the provider's code execution."""
    if is_text_part(part):
        return get_string(part, "text")
    code = get_string(get_member(part, "executableCode"), "code")
    return code or get_string(get_member(part, "codeExecutionResult"), "output")


def _has_thinking(part: Json) -> bool:
    return bool(part.get("thought")) or any(part.get(key) not in (None, UNCHECKED_SIGNATURE) for key in _SIGNATURE_KEYS)


def _omit_call_id(part: Json) -> Json:
    return part | {key: omit_keys(part[key], "id") for key in _TOOL_PART_KEYS if isinstance(part.get(key), dict)}


def _sort_keys(value: Any) -> Any:
    """Arguments and responses keep their order, because edits refer to offsets in their encoded form."""
    if isinstance(value, dict):
        return {
            key: child if key in ("args", "response") else _sort_keys(child) for key, child in sorted(value.items())
        }
    return list(map(_sort_keys, value)) if isinstance(value, list) else value


def _find_credential_holders(value: Any) -> list[Json]:
    holders = []
    for holder in list_objects(value):
        if not slots.CREDENTIAL_KEYS.isdisjoint(holder):
            holders.append(holder)
        for child in omit_keys(holder, *list_spellings("functionDeclarations")).values():
            holders += _find_credential_holders(child)
    return holders
