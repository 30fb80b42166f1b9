"""Reading and editing Converse items."""

import re
from collections.abc import Container, Iterable
from contextlib import suppress
from itertools import groupby
from typing import Literal, override

from foldline.errors import FoldlineError
from foldline.wire.bedrock.base import BedrockAdapter
from foldline.wire.codec import Json, decode_json, encode_json, filter_objects, get_object, get_string
from foldline.wire.parts import ContentLocation, ItemTraits, Part, Role
from foldline.wire.schemas import relax_schema
from foldline.wire.typed.content import format_content, is_text_block, list_blocks, parse_text_parts
lazy from foldline.wire.bedrock.converse_slots import find_slots
lazy from foldline.wire.slots import ItemSlots, Slot

_ROLES: dict[str, Role] = {"system": "system", "user": "user", "assistant": "model"}
_THINKING_KEY = re.compile(rb'"(?:signature|redactedContent)"\s*:')


class ConverseItemAdapter(BedrockAdapter):
    @override
    def get_role(self, item: Json) -> Role:
        return _ROLES.get(get_string(item, "role"), "other")

    @override
    def parse_parts(self, item: Json) -> list[Part]:
        parts = []
        for block in list_blocks(item):
            if call := get_object(block, "toolUse"):
                arguments = format_content(call.get("input"))
                parts.append(Part("call", arguments, get_string(call, "name"), get_string(call, "toolUseId")))
            elif result := get_object(block, "toolResult"):
                text = self.get_result_text(ContentLocation(result, "content"))
                failed = result.get("status") == "error"
                parts.append(Part("result", text, call_id=get_string(result, "toolUseId"), failed=failed))
            else:
                parts += parse_text_parts(self.get_role(item), _list_text_holders(block))
        return parts

    @override
    def get_traits(self, item: Json, raw: bytes, role: Role) -> ItemTraits:
        return ItemTraits(
            has_thinking=role == "model" and b'"reasoningContent"' in raw and bool(_THINKING_KEY.search(raw)),
            has_tool_schemas="toolConfig" in item,
            constrains_strings=role == "other" and self.relax_schemas(decode_json(raw)),
        )

    @override
    def find_slots(self, item: Json) -> ItemSlots:
        return find_slots(item)

    @override
    def locate_texts(self, item: Json) -> list[ContentLocation]:
        blocks = filter_objects(item.get("content"))
        return [ContentLocation(holder, "text") for block in blocks for holder in _list_text_holders(block)]

    @override
    def locate_results(self, item: Json) -> list[ContentLocation]:
        results = (get_object(block, "toolResult") for block in list_blocks(item))
        return [ContentLocation(result, "content") for result in results if result]

    @override
    def get_result_text(self, location: ContentLocation) -> str:
        contents = (block.get("text", block.get("json")) for block in filter_objects(location.value))
        texts = (
            content if isinstance(content, str) else encode_json(content).decode() for content in contents if content
        )
        return "\n".join(texts)

    @override
    def find_result_slots(self, location: ContentLocation) -> list[Slot]:
        return find_slots(location.holder).texts

    @override
    def normalize_item(self, item: Json) -> Json:
        return dict(sorted(_remove_blocks(item, "cachePoint").items()))

    @override
    def strip_volatile_fields(self, item: Json) -> Json:
        return _remove_blocks(item, "reasoningContent")

    @override
    def remove_cache_markers(self, raw: bytes) -> bytes:
        return encode_json(_remove_blocks(decode_json(raw), "cachePoint")) if b'"cachePoint"' in raw else raw

    @override
    def list_signed_thinking(self, item: Json) -> list[str]:
        texts = (get_object(get_object(block, "reasoningContent"), "reasoningText") for block in list_blocks(item))
        return [get_string(text, "text") for text in texts if text.get("signature")]

    @override
    def get_type_name(self, block: Json) -> str:
        return get_string(block, "type") or ("" if "role" in block else next(iter(block), ""))

    @override
    def create_message(self, role: Literal["user", "assistant"], text: str) -> Json:
        return {"role": role, "content": [{"text": text}]}

    @override
    def keep_texts(self, item: Json, text_indices: Container[int], keep_results: bool = True) -> bool:
        locations = enumerate(self.locate_texts(item))
        holder_ids = {id(location.holder) for index, location in locations if index in text_indices}
        item["content"] = [
            block
            for block in list_blocks(item)
            if (keep_results and "toolResult" in block) or holder_ids.intersection(map(id, _list_text_holders(block)))
        ]
        return bool(item["content"])

    @override
    def append_text(self, item: Json, text: str) -> None:
        results = self.locate_results(item)
        holder = results[-1].holder if results and not self.locate_texts(item) else item
        if text_blocks := list(filter(is_text_block, filter_objects(holder.get("content")))):
            text_blocks[-1]["text"] += f"\n\n{text}"
        else:
            self.append_system_text(holder, text)

    @override
    def append_system_text(self, item: Json, text: str) -> None:
        item["content"] = [*filter_objects(item.get("content")), {"text": text}]

    @override
    def replace_result(self, location: ContentLocation, text: str) -> None:
        location.holder[location.key] = [{"text": text}]

    @override
    def drop_results(self, item: Json) -> bool:
        item |= _remove_blocks(item, "toolResult")
        return any("cachePoint" not in block for block in list_blocks(item))

    @override
    def drop_thinking(self, item: Json) -> bool:
        item |= _remove_blocks(item, "reasoningContent")
        return any("cachePoint" not in block for block in list_blocks(item))

    @override
    def relax_schemas(self, item: Json, includes_non_strict: bool = False) -> bool:
        specs = (get_object(tool, "toolSpec") for tool in filter_objects(get_object(item, "toolConfig").get("tools")))
        changed = relax_schema(
            [get_object(spec, "inputSchema").get("json") for spec in specs if spec.get("strict") or includes_non_strict]
        )
        text_format = get_object(get_object(item, "outputConfig"), "textFormat")
        definition = get_object(get_object(text_format, "structure"), "jsonSchema")
        with suppress(FoldlineError):  # The provider reports an invalid schema.
            if definition and relax_schema(schema := decode_json(get_string(definition, "schema"))):
                definition["schema"] = encode_json(schema).decode()
                changed = True
        return changed

    @override
    def arrange_items(self, items: Iterable[tuple[Role, bytes]]) -> list[bytes]:
        """Merge adjacent messages with one role, because Converse requires the roles to alternate."""
        arranged = []
        for _, group in groupby(items, key=lambda item: item[0]):
            raw_messages = [raw for _, raw in group]
            if len(raw_messages) > 1:
                messages = [decode_json(raw) for raw in raw_messages]
                blocks = [block for message in messages for block in list_blocks(message)]
                raw_messages = [encode_json(messages[0] | {"content": blocks})]
            arranged += raw_messages
        return arranged


def _list_text_holders(block: Json) -> list[Json]:
    """Return the objects in `block` whose `text` is part of the message's own text."""
    guarded_text = get_object(get_object(block, "guardContent"), "text")
    cited_texts = filter_objects(get_object(block, "citationsContent").get("content"))
    return list(filter(is_text_block, (block, guarded_text, *cited_texts)))


def _remove_blocks(item: Json, key: str) -> Json:
    """Return a copy of `item` without the content blocks that have `key`."""
    if not isinstance(item.get("content"), list):
        return dict(item)
    return item | {"content": [block for block in item["content"] if not (isinstance(block, dict) and key in block)]}
