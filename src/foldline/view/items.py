"""An encoded item, with the properties that every turn needs so that it is decoded only once."""

import re
from collections.abc import Iterable, Mapping
from hashlib import sha256
from operator import attrgetter
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from foldline.errors import FoldlineError
from foldline.tokens import estimate_tokens
from foldline.wire import ApiAdapter
from foldline.wire.codec import Json, check_depth, decode_json, encode_json, remove_duplicate_keys
from foldline.wire.pairing import ToolCall
from foldline.wire.parts import Role
from foldline.wire.slots import ItemSlots

_PROJECT_INSTRUCTIONS = re.compile(
    r"AGENTS\.md|CLAUDE\.md|claudeMd|<user_instructions>|<environment_context>|<session_context>"
)
# Text in each tool's description, and the prefix of the name under which a host lists a deferred tool.
_FOLDLINE_TOOL_MARKERS = (b"Foldline handle", b"mcp__foldline__")
_BASE64_PAYLOAD = re.compile(r'[",][A-Za-z0-9+/]{256,}+=*"')
_FRAMING_TOKENS = 4  # Charged once per message and per result, and twice per call.
_OPAQUE_CHARACTERS_PER_TOKEN = 6  # For encrypted reasoning.
_ID_HEX_DIGITS = 32

_get_token_count = attrgetter("token_count")


class Item(Struct, eq=False, gc=False):
    """One item of a history. Instances are shared between turns and threads; only the memo fields change."""

    raw: bytes
    role: Role
    token_count: int
    calls: tuple[ToolCall, ...]
    result_ids: tuple[str, ...]  # The call id of each result.
    is_prompt: bool  # Contains content from the user, and not only results or a host's text.
    has_host_text: bool
    has_instructions: bool  # The host's text contains project instructions.
    has_media: bool
    has_thinking: bool
    defines_tools: bool
    is_directive: bool  # Changes the tools or settings for the rest of the conversation.
    is_compaction: bool  # Is the provider's own summary of the preceding items.
    offers_foldline_tools: bool
    has_tool_schemas: bool = False
    constrains_strings: bool = False  # Has a schema that would not admit a placeholder.
    unscanned_media_count: int = 0
    document_id: str = ""  # Hashes the text of the item's documents, which another release may extract differently.
    key: str = ""  # Equal for all spellings that a client varies. Identifies the item in the record.
    identity: str = ""  # Also equal after thinking or ids are dropped. Hashed into the item's node.
    render_memo: Any = None  # The last arguments and result of `apply_entry`.
    node_memo: tuple[str, str] = ("", "")  # The node that the item last followed, and its own node there.
    mask_memo: Any = None  # The last result of masking the item.

    def decode(self) -> Json:
        """Return a decoded copy, which the caller may edit."""
        data: Json = decode_json(self.raw)
        return data

    @property
    def is_chat_message(self) -> bool:
        """Whether a chat template that requires alternating roles counts this item."""
        return self.role in ("user", "model") and not self.calls and not self.result_ids


class ItemSlotCache(dict[Item, ItemSlots]):
    """The read-only slots that parsing found, so that the same request need not decode its new items again."""

    def find_slots(self, api: ApiAdapter, item: Item) -> ItemSlots:
        return self.get(item) or api.find_slots(item.decode())


def count_tokens(items: Iterable[Item]) -> int:
    return sum(map(_get_token_count, items))


def estimate_item_tokens(api: ApiAdapter, data: Json) -> int:
    """Estimate the tokens of the content of a decoded item, without message framing."""
    return _estimate_slot_tokens(api, api.find_slots(data))


def _estimate_slot_tokens(api: ApiAdapter, slots: ItemSlots) -> int:
    text_tokens = estimate_tokens("\n".join([slot.text for slot in slots.texts if slot.encoding != "document"]))
    media_tokens = sum(map(api.estimate_media_tokens, slots.media))
    return text_tokens + media_tokens + slots.opaque_character_count // _OPAQUE_CHARACTERS_PER_TOKEN


def _estimate_schema_tokens(api: ApiAdapter, data: Json, slots: ItemSlots) -> int:
    """Estimate an item with tool schemas from its JSON, without the base64 payloads that no model reads as text."""
    text = _BASE64_PAYLOAD.sub("", encode_json(data).decode())
    return estimate_tokens(text) + sum(map(api.estimate_media_tokens, slots.media))


def create_item(api: ApiAdapter, data: Json, raw: bytes | None = None, slot_cache: ItemSlotCache | None = None) -> Item:
    """Return the item for `data`, without `key` and `identity`. Pass `raw` if the encoded form is available."""
    raw = raw or encode_json(data)
    role = api.get_role(data)
    parts = api.parse_parts(data)
    slots = api.find_slots(data)
    traits = api.get_traits(data, raw, role)
    calls: list[ToolCall] = []
    result_ids: list[str] = []
    host_texts: list[str] = []
    has_user_text = False
    for part in parts:
        match part.kind:
            case "result":
                result_ids.append(part.call_id)
            case "call":
                calls.append(ToolCall(part.name, part.call_id))
            case "host":
                host_texts.append(part.text)
            case "user":
                has_user_text = True
    may_list_tools = role in ("other", "system") or bool(host_texts)

    if traits.has_tool_schemas:
        token_count = _estimate_schema_tokens(api, data, slots)
    else:
        token_count = _estimate_slot_tokens(api, slots)
    if parts:
        token_count += _FRAMING_TOKENS * (1 + 2 * len(calls) + len(result_ids))

    item = Item(
        raw=raw,
        role=role,
        token_count=token_count,
        calls=tuple(calls),
        result_ids=tuple(result_ids),
        is_prompt=role == "user" and (has_user_text or not (host_texts or result_ids)),
        has_host_text=bool(host_texts),
        has_instructions=any(map(_PROJECT_INSTRUCTIONS.search, host_texts)),
        has_media=bool(slots.media),
        unscanned_media_count=slots.count_unscanned_media() if slots.media else 0,
        document_id=slots.compute_document_id() if slots.media else "",
        has_thinking=traits.has_thinking,
        defines_tools=traits.defines_tools,
        is_directive=traits.is_directive,
        is_compaction=traits.is_compaction,
        has_tool_schemas=traits.has_tool_schemas,
        constrains_strings=traits.constrains_strings,
        offers_foldline_tools=may_list_tools and any(marker in raw for marker in _FOLDLINE_TOOL_MARKERS),
    )
    if slot_cache is not None and not slots.media:  # A second copy of the media would double the request's memory.
        slot_cache[item] = slots
    return item


def compute_keyed_id(id_key: bytes, data: bytes) -> str:
    """Return a keyed hash of `data`. Truncating SHA-256 to half its length prevents length extension of the key."""
    digest = sha256(id_key)
    digest.update(data)
    return digest.hexdigest()[:_ID_HEX_DIGITS]


def parse_item(
    api: ApiAdapter,
    id_key: bytes,
    raw: bytes,
    items_by_key: Mapping[Any, Item] = {},
    slot_cache: ItemSlotCache | None = None,
) -> Item:
    """Validate an item that a client sent, and compute its `key` and `identity` under the tenant's `id_key`.

    Another spelling of a message in `items_by_key`, such as one without its cache marker, gets that one's properties.
    """
    data = decode_json(raw)
    if not isinstance(data, dict):
        raise FoldlineError(f"each entry of `{api.items_field}` must be an object")
    check_depth(raw, data)
    raw = remove_duplicate_keys(raw, data)
    normalized = api.normalize_item(data)
    encoded = encode_json(normalized)
    key = compute_keyed_id(id_key, encoded)
    if (equal_item := items_by_key.get(key)) and equal_item.role != "other":
        return replace(equal_item, raw=raw, render_memo=None, mask_memo=None)
    item = create_item(api, data, raw, slot_cache)
    stable_fields = api.strip_volatile_fields(normalized)
    if stable_fields != normalized:
        stable_fields = api.normalize_item(stable_fields)
    stable_encoded = encode_json(stable_fields, sort_keys=True)
    item.key = key
    item.identity = key if stable_encoded == encoded else compute_keyed_id(id_key, stable_encoded)
    return item
