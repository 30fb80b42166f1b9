"""How a provider caches prompts: where entries are written, how long they live, and how to refresh one."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar, override

from foldline.wire import codec
from foldline.wire.codec import Json, decode_json, encode_json, filter_objects, get_integer, get_object
from foldline.wire.requests import decode_object_field

SHORT_TTL_SECONDS = 300
LONG_TTL_SECONDS = 3600

_SECONDS_PER_UNIT = {b"m": 60, b"h": 3600}
_RETENTION_OPTION = re.compile(
    rb'"prompt_cache_(?:retention"\s*:|options"\s*:\s*\{[^{}]*"ttl"\s*:)\s*"(\d{1,4})([mh])"'
)
_MARKER_KEY = "cache_control"
_LONG_TTL_VALUE = b'"1h"'
REFRESH_PROMPT = "This request only refreshes the prompt cache. Do not think or call a tool. Reply with: OK"


class PromptCacheRules:
    """Automatic caching: every prefix of a request is an entry. All `raw` parameters are encoded items."""

    lookback_blocks: ClassVar[int | None] = None  # how far before a breakpoint an entry is found; None: no limit

    def get_ttl_seconds(self, raw_head: Sequence[bytes], raw_newest_items: Sequence[bytes]) -> int:
        """Return the idle time after which the entry for a request's newest item has certainly expired."""
        for raw in raw_head:
            if option := _RETENTION_OPTION.search(raw):
                return int(option[1]) * _SECONDS_PER_UNIT[option[2]]
        return LONG_TTL_SECONDS

    def get_breakpoint_ttl(self, raw: bytes) -> int | None:
        """Return the TTL in seconds of the last explicit breakpoint in an item, or None if it has none."""
        return None

    def count_blocks(self, item: Json) -> int:
        """Return how many of the `lookback_blocks` `item` takes."""
        return 1

    def add_breakpoints(self, fields: Json, ttl_seconds: int) -> Json:
        """Return the request `fields` with the breakpoints of a coding host: after the head and the newest item."""
        return fields

    def shorten_ttl(self, body: bytes) -> bytes:
        """Return the request `body` with the cheapest TTL on its history's breakpoints."""
        return body

    def build_refresh_body(self, body: bytes) -> bytes | None:
        """Return a request that reads the entry that `body` wrote with the short TTL, or None if it wrote none."""
        return None


class BreakpointCacheRules(PromptCacheRules):
    """Anthropic's rules: an entry is written only at a `cache_control` marker."""

    lookback_blocks = 20
    marker_key: ClassVar[str] = _MARKER_KEY
    marker_pattern: ClassVar[re.Pattern[bytes]] = re.compile(rb'"cache_control"\s*:\s*\{[^{}]*\}')

    @override
    def get_ttl_seconds(self, raw_head: Sequence[bytes], raw_newest_items: Sequence[bytes]) -> int:
        # A later marker never has a longer TTL than an earlier one.
        ttls = filter(None, map(self.get_breakpoint_ttl, [*raw_head, *raw_newest_items]))
        return min(ttls, default=LONG_TTL_SECONDS)

    @override
    def get_breakpoint_ttl(self, raw: bytes) -> int | None:
        markers = self.marker_pattern.findall(raw)
        if not markers:
            return None
        return LONG_TTL_SECONDS if _LONG_TTL_VALUE in markers[-1] else SHORT_TTL_SECONDS

    @override
    def count_blocks(self, item: Json) -> int:
        return len(filter_objects(item.get("content"))) or 1

    @override
    def add_breakpoints(self, fields: Json, ttl_seconds: int) -> Json:
        mark_content = partial(self._mark_content, options={"ttl": "1h"} if ttl_seconds > SHORT_TTL_SECONDS else {})
        *earlier_items, last_item = fields["messages"]
        changes = {"messages": [*earlier_items, last_item | {"content": mark_content(last_item.get("content"))}]}
        if fields.get("system"):
            changes["system"] = mark_content(fields["system"])
        return fields | changes

    def _mark_content(self, content: object, options: Json) -> list[Json]:
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else filter_objects(content)
        return [*blocks[:-1], *(block | {_MARKER_KEY: {"type": "ephemeral"} | options} for block in blocks[-1:])]

    @override
    def shorten_ttl(self, body: bytes) -> bytes:
        if _LONG_TTL_VALUE not in body:
            return body
        fields = codec.split_object(body)
        if _MARKER_KEY in fields and isinstance(marker := decode_json(fields[_MARKER_KEY]), dict):
            fields[_MARKER_KEY] = encode_json(codec.omit_keys(marker, "ttl"))
        fields["messages"] = codec.join_array(map(self._shorten_item_ttl, codec.split_array(fields["messages"])))
        return codec.join_object(fields)

    @override
    def build_refresh_body(self, body: bytes) -> bytes | None:
        if self.get_ttl_seconds((), self.marker_pattern.findall(body)) != SHORT_TTL_SECONDS:
            return None
        fields = codec.omit_keys(codec.split_object(body), "stream")
        return codec.join_object(fields | self._build_refresh_changes(fields))

    def _build_refresh_changes(self, fields: Mapping[str, bytes]) -> dict[str, bytes]:
        """Changing the thinking settings would miss the cache, and the output limit must exceed a thinking budget."""
        budget_tokens = get_integer(decode_object_field(fields, "thinking"), "budget_tokens")
        changes = {"max_tokens": encode_json(budget_tokens + 1)}
        if budget_tokens:
            instruction = encode_json({"role": "user", "content": REFRESH_PROMPT})
            changes["messages"] = codec.join_array([*codec.split_array(fields["messages"]), instruction])
        return changes

    def _shorten_item_ttl(self, raw: bytes) -> bytes:
        if _LONG_TTL_VALUE not in raw or not self.marker_pattern.search(raw):
            return raw
        item = decode_json(raw)
        for block in filter_objects(item.get("content")):
            for holder in (block, *filter_objects(block.get("content"))):
                get_object(holder, self.marker_key).pop("ttl", None)
        return encode_json(item)
