"""The adapter for Anthropic Messages."""

import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, override
lazy from http import HTTPStatus

from foldline.errors import FoldlineError, Overflow
from foldline.wire import codec, sse
from foldline.wire.adapter import MatchConfidence, Operation
from foldline.wire.codec import Json, decode_json, encode_json, filter_objects, get_integer, get_object, get_string
from foldline.wire.parts import ContentLocation, Part, Role
from foldline.wire.prompt_cache import BreakpointCacheRules
from foldline.wire.providers import PROVIDERS
from foldline.wire.requests import ApiRequest, RequestFields, get_object_field
from foldline.wire.typed.adapter import CACHE_MARKER, TURN_ONLY_FIELDS, TypedApiAdapter
from foldline.wire.typed.content import (
    THINKING_BLOCK_TYPES,
    format_content,
    is_text_block,
    list_blocks,
    parse_text_parts,
)
from foldline.wire.typed.structured_output import client_parses_reply
from foldline.wire.usage import Usage
lazy from foldline.redact import Restorer
lazy from foldline.wire.messages.stream import MessagesStreamParser
lazy from foldline.wire.stream_parser import StreamParser

_ROLES: dict[str, Role] = {"system": "system", "user": "user", "assistant": "model"}
_MESSAGES_ONLY_BLOCK_TYPES = ("tool_use", "tool_result", *THINKING_BLOCK_TYPES, "image", "document")
# A UUID in place of a signature is an identifier, and cannot be bound to the preceding items.
_UNBOUND_SIGNATURE = re.compile(rb'"signature"\s*:\s*"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"')
_LONG_CACHE_TTL = re.compile(rb'"ttl"\s*:\s*"1h"')
_ERROR_TYPES_BY_STATUS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}
COMPACTION_BETA = "compact-2026-09-04"
_MAX_CACHE_MARKER_COUNT = 4


class MessagesAdapter(TypedApiAdapter):
    name = "messages"
    provider = PROVIDERS["anthropic"]
    system_field = "system"
    prompt_cache = BreakpointCacheRules()
    keep_alive_frame = sse.encode_event({"type": "ping"})
    turn_path = "/v1/messages"
    other_operations: ClassVar[Mapping[tuple[str, str], Operation]] = {
        ("POST", "/v1/messages/count_tokens"): "count",
        ("POST", "/v1/messages/evaluate_safeguards"): "auxiliary",
    }
    output_limit_fields = ("max_tokens",)
    no_tools_choice: ClassVar[Json] = {"type": "none"}

    @override
    def recognizes_client(self, path: str, headers: Mapping[str, str]) -> bool:
        return path.startswith(self.turn_path) or "anthropic-version" in headers

    @override
    def match_body(self, body: Json) -> MatchConfidence:
        if not isinstance(body.get("messages"), list):
            return MatchConfidence.NONE
        items = filter_objects(body["messages"])
        tools = filter_objects(body.get("tools"))
        blocks = (block for item in items for block in filter_objects(item.get("content")))
        if "system" in body or any("name" in tool for tool in tools):
            return MatchConfidence.LIKELY
        if any(block.get("type") in _MESSAGES_ONLY_BLOCK_TYPES for block in blocks):
            return MatchConfidence.LIKELY
        if tools or (items and items[0].get("role") == "system"):
            return MatchConfidence.NONE
        is_claude_request = "max_tokens" in body and get_string(body, "model").startswith("claude")
        return MatchConfidence.LIKELY if is_claude_request else MatchConfidence.NONE

    @override
    def format_tool_definition(self, name: str, description: str, schema: Json) -> Json:
        return {"name": name, "description": description, "input_schema": schema}

    @override
    def check_masked_turn(self, request: RequestFields) -> None:
        if get_object_field(request, "thread").get("type") == "continue":
            raise FoldlineError(
                "`thread` continues a history that only the provider holds, so its placeholders cannot be restored; "
                "omit `thread` and send the whole history in `messages`"
            )

    @override
    def list_documents(self, item: Json) -> list[str]:
        documents = []
        for block in filter_objects(item.get("content")) or filter_objects([item.get("content")]):
            if block.get("type") == "document":
                source = get_object(block, "source")
                documents.append(get_string(source, "data") if source.get("type") == "text" else "")
            else:
                documents += self.list_documents(block)
        return documents

    @override
    def copy_signed_thinking(self, rejected_reply: Json, corrected_reply: Json) -> bool:
        thinking = [block for block in list_blocks(rejected_reply) if block.get("type") in THINKING_BLOCK_TYPES]
        self.drop_thinking(corrected_reply)
        corrected_reply["content"] = thinking + list_blocks(corrected_reply)
        return True

    @override
    def get_role(self, item: Json) -> Role:
        return _ROLES.get(get_string(item, "role"), "other")

    @override
    def parse_parts(self, item: Json) -> list[Part]:
        role = self.get_role(item)
        parts = []
        for block in list_blocks(item):
            block_type = get_string(block, "type")
            if block_type.endswith("tool_use"):
                arguments = format_content(block.get("input"))
                parts.append(Part("call", arguments, get_string(block, "name"), get_string(block, "id")))
            elif block_type.endswith("tool_result"):
                text = format_content(block.get("content"))
                failed = block.get("is_error") is True
                parts.append(Part("result", text, call_id=get_string(block, "tool_use_id"), failed=failed))
            elif is_text_block(block):
                parts += parse_text_parts(role, block["text"])
        return parts

    @override
    def locate_results(self, item: Json) -> list[ContentLocation]:
        result_blocks = (block for block in list_blocks(item) if get_string(block, "type").endswith("tool_result"))
        return [ContentLocation(block, "content") for block in result_blocks]

    @override
    def strip_volatile_fields(self, item: Json) -> Json:
        copy = dict(item)
        self.drop_thinking(copy)
        return copy

    @override
    def replace_result(self, location: ContentLocation, text: str) -> None:
        if location.holder["type"] in ("tool_result", "mcp_tool_result"):  # Server tools have fixed result schemas.
            super().replace_result(location, text)

    @override
    def drop_thinking(self, item: Json) -> bool:
        blocks = filter_objects(item.get("content"))
        remaining_blocks = [block for block in blocks if block.get("type") not in THINKING_BLOCK_TYPES]
        if len(remaining_blocks) == len(blocks):
            return True
        item["content"] = remaining_blocks
        return bool(remaining_blocks)

    @override
    def must_close_tool_loop(self, request: RequestFields) -> bool:
        return get_object_field(request, "thinking").get("type") == "enabled"

    @override
    def shows_reasoning_requirement(self, raw_item: bytes) -> bool:
        return bool(_UNBOUND_SIGNATURE.search(raw_item))

    @override
    def create_acknowledgement(self, text: str, requires_reasoning: bool) -> Json | None:
        """Foldline cannot sign a thinking block, and this API accepts adjacent user messages."""
        return None if requires_reasoning else self.create_message("assistant", text)

    @override
    def append_system_text(self, item: Json, text: str) -> None:
        if isinstance(item.get("content"), list):
            item["content"].append({"type": "text", "text": text})
        else:
            self.append_text(item, text)

    @override
    def arrange_items(self, items: Iterable[tuple[Role, bytes]]) -> list[bytes]:
        """Defer system messages to the next model turn or the end, the only valid positions."""
        arranged: list[bytes] = []
        system_messages: list[bytes] = []
        for role, raw in items:
            if role == "system":
                system_messages.append(raw)
                continue
            if system_messages and role == "model":
                arranged += _merge_plain_messages(system_messages)
                system_messages = []
            elif system_messages:  # Behind this user message, a cleared one would be shown again.
                system_messages = [message for message in system_messages if not _is_turn_scoped(message)]
            arranged.append(raw)
        return arranged + _merge_plain_messages(system_messages)

    @override
    def uses_reasoning(self, request: RequestFields | None) -> bool:
        return request is not None and get_object_field(request, "thinking").get("type") in ("enabled", "adaptive")

    @override
    def mark_cache_prefix(self, client_body: bytes, raw_items: Sequence[bytes]) -> Json | None:
        if CACHE_MARKER not in client_body:
            return None
        marker_count = sum(raw.count(CACHE_MARKER) for raw in raw_items)
        if marker_count >= _MAX_CACHE_MARKER_COUNT:
            return None
        item: Json = decode_json(raw_items[-1])
        blocks = list_blocks(item)
        if not blocks or blocks[-1].get("type") in THINKING_BLOCK_TYPES or blocks[-1].get("text") == "":
            return None
        marker = {"type": "ephemeral"}
        # A 1-hour marker, such as the top-level one, must not follow a 5-minute marker.
        if 0 < marker_count <= sum(len(_LONG_CACHE_TTL.findall(raw)) for raw in raw_items):
            marker["ttl"] = "1h"
        blocks[-1].setdefault("cache_control", marker)
        return item | {"content": blocks}

    @override
    def build_compaction_request(
        self, model: str, fields: Mapping[str, bytes], headers: Mapping[str, str]
    ) -> ApiRequest | None:
        if "context_management" in fields:
            return None
        body_fields = codec.omit_keys(fields, "stream", "tool_choice", *TURN_ONLY_FIELDS)
        body_fields["compaction"] = encode_json({"type": "summarize"})
        return ApiRequest(
            self.get_turn_path(model), codec.join_object(body_fields), _build_compaction_beta_header(headers)
        )

    @override
    def add_compaction_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        return {**headers, **_build_compaction_beta_header(headers)}

    @override
    def parse_compaction_items(self, reply: Json) -> list[Json]:
        blocks = [block for block in list_blocks(reply) if block.get("type") == "compaction" and block.get("content")]
        return [{"role": "assistant", "content": blocks}] if blocks else []

    @override
    def get_output_items(self, reply: Json) -> list[Json]:
        return [{"role": "assistant", "content": reply["content"]}] if reply.get("content") else []

    @override
    def _get_stop_reason(self, reply: Json) -> str:
        return get_string(reply, "stop_reason")

    @override
    def get_usage(self, reply: Json) -> Usage:
        usage = get_object(reply, "usage")
        iterations = filter_objects(usage.get("iterations")) or [usage]  # The totals omit a compaction's tokens.

        def sum_tokens(key: str) -> int:
            return sum(get_integer(iteration, key) for iteration in iterations)

        cache_read = sum_tokens("cache_read_input_tokens")
        cache_write = sum_tokens("cache_creation_input_tokens")
        input_tokens = sum_tokens("input_tokens") + cache_read + cache_write
        writes_by_ttl = (get_object(iteration, "cache_creation") for iteration in iterations)
        cache_write_1h = sum(get_integer(writes, "ephemeral_1h_input_tokens") for writes in writes_by_ttl)
        return Usage(input_tokens, cache_read, cache_write, sum_tokens("output_tokens"), cache_write_1h)

    @override
    def count_repeated_input(self, reply: Json) -> int:
        input_tokens = self.get_usage(reply).input
        iterations = filter_objects(get_object(reply, "usage").get("iterations"))
        if iterations and iterations[0].get("type", "message") == "message":
            return input_tokens - self.get_usage({"usage": iterations[0]}).input
        return input_tokens if iterations or self.locate_results(reply) else 0

    @override
    def create_stream_parser(self, restorer: Restorer, extra_input_tokens: int = 0) -> StreamParser:
        return MessagesStreamParser(restorer, extra_input_tokens)

    @override
    def build_text_reply(self, model: str, text: str) -> Json:
        return {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [{"type": "text", "text": text}],
            "stop_reason": "end_turn",
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},
        }

    @override
    def build_refusal_reply(self, model: str, text: str, request: RequestFields) -> Json:
        reply = self.build_text_reply(model, text)
        output_format = get_object(get_object_field(request, "output_config"), "format")
        if client_parses_reply(request, output_format or get_object_field(request, "output_format")):
            # The SDK parses every text block against the schema, whatever the stop reason.
            details = {"type": "refusal", "category": None, "explanation": text}
            reply |= {"content": [], "stop_reason": "refusal", "stop_details": details}
        return reply

    @override
    def build_recorded_reply(self, model: str, output_items: list[Json], usage: Usage) -> Json:
        return self.build_text_reply(model, "") | {
            "content": [block for item in output_items for block in list_blocks(item)],
            "usage": {
                "input_tokens": usage.input - usage.cache_read - usage.cache_write,
                "output_tokens": usage.output,
                "cache_read_input_tokens": usage.cache_read,
                "cache_creation_input_tokens": usage.cache_write,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": usage.cache_write - usage.cache_write_1h,
                    "ephemeral_1h_input_tokens": usage.cache_write_1h,
                },
            },
        }

    @override
    def build_count_reply(self, token_count: int) -> Json:
        return {"input_tokens": token_count}

    @override
    def build_error_body(self, error: FoldlineError) -> Json:
        message = f"Foldline: {error}"
        if isinstance(error, Overflow):
            message = f"prompt is too long: {error.tokens} tokens > {error.limit} maximum. {message}"
        if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            error_type = "api_error"
        else:
            error_type = _ERROR_TYPES_BY_STATUS.get(error.status, "invalid_request_error")
        return {"type": "error", "error": {"type": error_type, "message": message}}

    @override
    def encode_reply_stream(self, reply: Json, request: RequestFields) -> bytes:
        stop_delta = {key: value for key, value in reply.items() if key.startswith("stop_")}
        events: dict[str, Json] = {"message_start": {"message": reply | {"content": []} | dict.fromkeys(stop_delta)}}
        if reply["content"]:
            events |= {
                "content_block_start": {"index": 0, "content_block": {"type": "text", "text": ""}},
                "content_block_delta": {"index": 0, "delta": reply["content"][0] | {"type": "text_delta"}},
                "content_block_stop": {"index": 0},
            }
        usage = {"output_tokens": get_integer(reply["usage"], "output_tokens")}
        events |= {"message_delta": {"delta": stop_delta, "usage": usage}, "message_stop": {}}
        return b"".join(self.framing.encode_event({"type": name} | event) for name, event in events.items())

    @override
    def encode_error_stream(self, body: Json) -> bytes:
        return sse.encode_event({"type": "error", "error": body.get("error") or body})


def _build_compaction_beta_header(headers: Mapping[str, str]) -> dict[str, str]:
    betas = [beta for beta in headers.get("anthropic-beta", "").split(",") if beta not in ("", COMPACTION_BETA)]
    return {"anthropic-beta": ",".join([*betas, COMPACTION_BETA])}


def _is_turn_scoped(raw_message: bytes) -> bool:
    return b'"clear_at"' in raw_message and decode_json(raw_message).get("clear_at") == "next_user_message"


def _merge_plain_messages(raw_messages: list[bytes]) -> list[bytes]:
    """Merge the messages unless one has a field such as `clear_at`, which must not apply to its neighbours."""
    if len(raw_messages) <= 1:
        return raw_messages
    messages = [decode_json(raw) for raw in raw_messages]
    if any(message.keys() != {"role", "content"} for message in messages):
        return raw_messages
    return [encode_json(messages[0] | {"content": [block for message in messages for block in list_blocks(message)]})]
