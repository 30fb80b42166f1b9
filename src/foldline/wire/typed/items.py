"""The adapter methods that read and edit items whose content blocks have a `type`."""

import re
from collections.abc import Container
from typing import ClassVar, Literal, override

from foldline.wire import codec
from foldline.wire.codec import Json, filter_objects, get_object, get_string
from foldline.wire.item_adapter import ItemAdapter
from foldline.wire.parts import ContentLocation, ItemTraits, Role
from foldline.wire.schemas import relax_schema
from foldline.wire.typed import normalization
from foldline.wire.typed.content import format_content, is_text_block, list_blocks, list_texts
lazy from foldline.wire.slots import ItemSlots, Slot
lazy from foldline.wire.typed.media import estimate_block_tokens
lazy from foldline.wire.typed.slots import find_slots

# Quotes inside a JSON string are escaped, so conversation text cannot match this pattern.
_TRAIT_BLOCK_TYPE = re.compile(
    rb'"type"\s*:\s*"(tool_reference|additional_tools|tool_search_output|mcp_list_tools|compaction|\w*thinking)"'
)
_DIRECTIVE = re.compile(
    rb'"type"\s*:\s*"(tool_addition|tool_removal|additional_tools|configuration_update)"|"output_config"\s*:\s*\{'
)
_STRING_CONSTRAINT_KEY = re.compile(rb'"(?:pattern|format|m(?:in|ax)Length)"')
_NO_TRAITS = ItemTraits()


class TypedItemAdapter(ItemAdapter):
    text_block_type: ClassVar[str] = "text"
    has_strict_tools: ClassVar[bool] = False  # The default of a tool's `strict`.

    # Reading items

    @override
    def get_traits(self, item: Json, raw: bytes, role: Role) -> ItemTraits:
        block_types = set(_TRAIT_BLOCK_TYPE.findall(raw))
        has_tool_schemas = role == "other" and b'"tools"' in raw
        constrains_strings = role == "other" and self._constrains_strings(raw)
        is_directive = role in ("system", "other") and bool(_DIRECTIVE.search(raw))
        if not (block_types or has_tool_schemas or constrains_strings or is_directive):
            return _NO_TRAITS
        has_tool_block = any(b"tool" in block_type for block_type in block_types)
        return ItemTraits(
            has_thinking=role == "model" and not block_types.isdisjoint((b"thinking", b"redacted_thinking")),
            defines_tools=has_tool_block and (role != "model" or b"mcp_list_tools" in block_types),
            is_compaction=b"compaction" in block_types and _has_compaction_block(item),
            is_directive=is_directive,
            has_tool_schemas=has_tool_schemas,
            constrains_strings=constrains_strings,
        )

    def _constrains_strings(self, raw: bytes) -> bool:
        return bool(_STRING_CONSTRAINT_KEY.search(raw)) and self.relax_schemas(codec.decode_json(raw))

    @override
    def find_slots(self, item: Json) -> ItemSlots:
        return find_slots(item)

    @override
    def locate_texts(self, item: Json) -> list[ContentLocation]:
        content = item.get("content")
        if isinstance(content, str):
            return [ContentLocation(item, "content")]
        return [ContentLocation(block, "text") for block in filter_objects(content) if is_text_block(block)]

    @override
    def get_result_text(self, location: ContentLocation) -> str:
        return format_content(location.value)

    @override
    def find_result_slots(self, location: ContentLocation) -> list[Slot]:
        return find_slots(location.holder).texts

    @override
    def estimate_media_tokens(self, block: Json) -> int:
        return estimate_block_tokens(block)

    @override
    def normalize_item(self, item: Json) -> Json:
        return normalization.normalize_item(item)

    @override
    def remove_cache_markers(self, raw: bytes) -> bytes:
        return normalization.remove_cache_markers(raw)

    @override
    def list_signed_thinking(self, item: Json) -> list[str]:
        blocks = filter_objects(item.get("content"))
        return [get_string(block, "thinking") for block in blocks if block.get("signature")]

    @override
    def list_tool_servers(self, item: Json) -> list[Json]:
        tools = filter_objects(item.get("tools"))
        environments = [get_object(tool, key) for tool in tools for key in ("container", "environment")]
        policies = [get_object(environment, "network_policy") for environment in environments]
        data_sources = [get_object(source, "parameters") for source in filter_objects(item.get("data_sources"))]
        data_sources += [get_object(source, "embedding_dependency") for source in data_sources]
        return filter_objects(item.get("mcp_servers")) + tools + policies + data_sources

    @override
    def get_type_name(self, block: Json) -> str:
        return get_string(block, "type")

    # Editing items

    @override
    def create_message(self, role: Literal["user", "assistant"], text: str) -> Json:
        return {"role": role, "content": text}

    @override
    def keep_texts(self, item: Json, text_indices: Container[int], keep_results: bool = True) -> bool:
        content = item.get("content")
        if isinstance(content, str):
            return 0 in text_indices
        locations = [location for index, location in enumerate(self.locate_texts(item)) if index in text_indices]
        if keep_results:
            locations += self.locate_results(item)
        kept_block_ids = {id(location.holder) for location in locations}
        item["content"] = [block for block in filter_objects(content) if id(block) in kept_block_ids]
        return bool(item["content"])

    @override
    def append_text(self, item: Json, text: str) -> None:
        results = self.locate_results(item)
        has_only_results = results and not list_texts(item.get("content"))
        location = results[-1] if has_only_results else ContentLocation(item, "content")
        content = location.value or ""
        if isinstance(content, str):
            location.holder[location.key] = f"{content}\n\n{text}" if content else text
            return
        blocks = filter_objects(content)
        if text_blocks := list(filter(is_text_block, blocks)):
            text_blocks[-1]["text"] += f"\n\n{text}"
        elif isinstance(content, list) and all("type" in block for block in blocks):
            content.append({"type": self.text_block_type, "text": text})

    @override
    def replace_result(self, location: ContentLocation, text: str) -> None:
        location.holder[location.key] = text

    @override
    def relax_schemas(self, item: Json, includes_non_strict: bool = False) -> bool:
        output_formats = [
            get_object(item, "output_format"),
            get_object(get_object(item, "response_format"), "json_schema"),
        ]
        output_formats += [get_object(get_object(item, name), "format") for name in ("text", "output_config")]
        schemas = [output_format.get("schema") for output_format in output_formats]
        tools = filter_objects(item.get("tools"))
        tools += [member for namespace in tools for member in filter_objects(namespace.get("tools"))]
        for tool in tools:
            definition = get_object(tool, "function") or tool
            is_strict = self.has_strict_tools if definition.get("strict") is None else definition["strict"]
            if is_strict or includes_non_strict:
                schemas.append(definition.get("parameters") or definition.get("input_schema"))
        return relax_schema(schemas)

    @override
    def drop_results(self, item: Json) -> bool:
        result_block_ids = {id(location.holder) for location in self.locate_results(item)}
        item["content"] = [block for block in filter_objects(item.get("content")) if id(block) not in result_block_ids]
        return bool(item["content"])


def _has_compaction_block(item: Json) -> bool:
    return any(block.get("type") == "compaction" for block in (item, *list_blocks(item)))
