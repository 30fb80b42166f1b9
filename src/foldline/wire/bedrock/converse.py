"""The adapter for Bedrock Converse: its requests and replies."""

import base64
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, override

from foldline.wire import codec
from foldline.wire.adapter import Endpoint, MatchConfidence
from foldline.wire.bedrock.base import COUNT_ACTION, parse_model_path
from foldline.wire.bedrock.converse_items import ConverseItemAdapter
from foldline.wire.bedrock.event_stream import KEYED_FRAMING
from foldline.wire.codec import Json, encode_json, filter_objects, get_integer, get_object, get_string, omit_keys
from foldline.wire.prompt_cache import REFRESH_PROMPT, BreakpointCacheRules
from foldline.wire.requests import ApiRequest, RequestFields, SummaryOptions, decode_object_field, get_object_field
from foldline.wire.typed.adapter import fit_reasoning_budget
from foldline.wire.typed.content import list_blocks
from foldline.wire.usage import Usage
lazy from foldline.redact import Restorer
lazy from foldline.wire.bedrock.converse_stream import ConverseStreamParser
lazy from foldline.wire.stream_parser import StreamParser

_MODEL_FIELDS = "additionalModelRequestFields"
_THINKING_KEYS = ("thinking", "reasoning_config", "reasoningConfig")
_BINARY_FIELDS = (("source", "bytes"), ("reasoningContent", "redactedContent"))  # Each with its parent's key.
_FREE_JSON_KEYS = ("input", "json", _MODEL_FIELDS)
_BLOCK_KEYS = ("text", "toolUse", "toolResult", "reasoningContent", "image", "document", "guardContent")


class _CachePointRules(BreakpointCacheRules):
    """A breakpoint is a block of its own."""

    marker_key = "cachePoint"
    marker_pattern = re.compile(rb'"cachePoint"\s*:\s*\{[^{}]*\}')

    @override
    def _mark_content(self, content: object, options: Json) -> list[Json]:
        return [*filter_objects(content), {self.marker_key: {"type": "default"} | options}]

    @override
    def _build_refresh_changes(self, fields: Mapping[str, bytes]) -> dict[str, bytes]:
        budget_tokens = get_integer(_find_thinking(decode_object_field(fields, _MODEL_FIELDS))[1], "budget_tokens")
        settings = decode_object_field(fields, "inferenceConfig") | {"maxTokens": budget_tokens + 1}
        changes = {"inferenceConfig": encode_json(settings)}
        if budget_tokens:  # Roles must alternate, so the instruction joins the last message, after its breakpoint.
            *raw_items, raw_last_item = codec.split_array(fields["messages"])
            item = codec.decode_json(raw_last_item)
            item["content"] = [*list_blocks(item), {"text": REFRESH_PROMPT}]
            changes["messages"] = codec.join_array([*raw_items, encode_json(item)])
        return changes


class _CountEnvelope:
    def unwrap_body(self, body: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
        count_input = codec.split_object(codec.split_object(body)["input"])
        return count_input["converse"], lambda request: b'{"input":{"converse":%b}}' % request


_COUNT_ENVELOPE = _CountEnvelope()


class BedrockConverseAdapter(ConverseItemAdapter):
    name = "bedrock_converse"
    system_field = "system"
    model_field = "modelId"  # In boto3's arguments, which a caller may pass to `prepare`.
    turn_action = "converse"
    stream_action = "converse-stream"
    prompt_cache = _CachePointRules()
    framing = KEYED_FRAMING
    keep_alive_frame = KEYED_FRAMING.encode_event({"keepAlive": {}})  # boto3 skips an event of unknown type.

    @override
    def match_endpoint(self, method: str, path: str) -> Endpoint | None:
        model, action = parse_model_path(method, path)
        if action == COUNT_ACTION:
            return Endpoint(self, "count", path, model, envelope=_COUNT_ENVELOPE)
        return super().match_endpoint(method, path)

    @override
    def match_body(self, body: Json) -> MatchConfidence:
        blocks = (block for item in filter_objects(body.get("messages")) for block in list_blocks(item))
        has_keyed_block = any(len(block) == 1 and next(iter(block)) in _BLOCK_KEYS for block in blocks)
        return MatchConfidence.CERTAIN if has_keyed_block else MatchConfidence.NONE

    @override
    def convert_for_sdk(self, value: Json) -> Json:
        """boto3 encodes binary fields in base64 itself."""
        return {key: _decode_binary_fields(child, key, "") for key, child in value.items()}

    @override
    def split_items(self, raw: bytes) -> list[bytes]:
        """A request for a managed prompt may have only `promptVariables`."""
        return [] if raw == b"null" else super().split_items(raw)

    @override
    def has_tools_field(self, request: RequestFields) -> bool:
        return request.has_field("toolConfig")

    @override
    def format_tool_definition(self, name: str, description: str, schema: Json) -> Json:
        return {"toolSpec": {"name": name, "description": description, "inputSchema": {"json": schema}}}

    @override
    def list_output_limits(self, request: RequestFields) -> list[int]:
        limit = get_object_field(request, "inferenceConfig").get("maxTokens")
        return [limit] if type(limit) is int else []

    @override
    def build_output_limit_change(self, request: RequestFields, token_count: int) -> dict[str, bytes]:
        changes = {"inferenceConfig": get_object_field(request, "inferenceConfig") | {"maxTokens": token_count}}
        key, thinking = _get_thinking(request)
        budget_tokens = fit_reasoning_budget(get_integer(thinking, "budget_tokens"), token_count)
        if budget_tokens != get_integer(thinking, "budget_tokens"):
            thinking |= {"budget_tokens": budget_tokens}
            changes[_MODEL_FIELDS] = get_object_field(request, _MODEL_FIELDS) | {key: thinking}
        return {name: encode_json(value) for name, value in changes.items()}

    @override
    def _get_reasoning_budget(self, request: RequestFields) -> int:
        return get_integer(_get_thinking(request)[1], "budget_tokens")

    @override
    def expects_structured_output(self, request: RequestFields) -> bool:
        return "textFormat" in get_object_field(request, "outputConfig")

    @override
    def must_close_tool_loop(self, request: RequestFields) -> bool:
        return _get_thinking(request)[1].get("type") == "enabled"

    @override
    def uses_reasoning(self, request: RequestFields | None) -> bool:
        return request is not None and _get_thinking(request)[1].get("type") in ("enabled", "adaptive")

    @override
    def build_prompt_request(self, model: str, text: str, max_tokens: int) -> ApiRequest:
        fields = {"messages": [self.create_message("user", text)], "inferenceConfig": {"maxTokens": max_tokens}}
        return ApiRequest(self.get_turn_path(model), encode_json(fields))

    @override
    def build_summary_request(
        self, request: RequestFields, fields: Mapping[str, bytes], options: SummaryOptions
    ) -> ApiRequest:
        """Converse cannot forbid tool calls, and a history with calls needs `toolConfig`."""
        limit = self._get_summary_output_limit(request, options.max_tokens)
        summary_fields = omit_keys(fields, "outputConfig")
        settings = omit_keys(get_object_field(request, "inferenceConfig"), "stopSequences")
        summary_fields["inferenceConfig"] = encode_json(settings | {"maxTokens": limit})
        if "toolChoice" in get_object_field(request, "toolConfig"):
            tool_config = omit_keys(codec.split_object(fields["toolConfig"]), "toolChoice")
            summary_fields["toolConfig"] = codec.join_object(tool_config)
        return ApiRequest(self.get_turn_path(options.model, options.streaming), codec.join_object(summary_fields))

    @override
    def get_output_items(self, reply: Json) -> list[Json]:
        message = _get_message(reply)
        return [message] if message.get("content") else []

    @override
    def _get_stop_reason(self, reply: Json) -> str:
        return get_string(reply, "stopReason")

    @override
    def get_usage(self, reply: Json) -> Usage:
        usage = get_object(reply, "usage")
        cache_read = get_integer(usage, "cacheReadInputTokens")
        cache_write = get_integer(usage, "cacheWriteInputTokens")
        long_writes = (write for write in filter_objects(usage.get("cacheDetails")) if write.get("ttl") == "1h")
        cache_write_1h = sum(get_integer(write, "inputTokens") for write in long_writes)
        input_tokens = get_integer(usage, "inputTokens") + cache_read + cache_write
        return Usage(input_tokens, cache_read, cache_write, get_integer(usage, "outputTokens"), cache_write_1h)

    @override
    def copy_signed_thinking(self, rejected_reply: Json, corrected_reply: Json) -> bool:
        thinking = [block for block in list_blocks(_get_message(rejected_reply)) if "reasoningContent" in block]
        message = _get_message(corrected_reply)
        self.drop_thinking(message)
        message["content"] = thinking + list_blocks(message)
        return True

    @override
    def create_stream_parser(self, restorer: Restorer, extra_input_tokens: int = 0) -> StreamParser:
        return ConverseStreamParser(restorer, extra_input_tokens)

    @override
    def build_text_reply(self, model: str, text: str) -> Json:
        return self.build_recorded_reply(model, [self.create_message("assistant", text)], Usage())

    @override
    def build_refusal_reply(self, model: str, text: str, request: RequestFields) -> Json:
        reply = self.build_text_reply(model, text)
        tool_choice = get_object(get_object_field(request, "toolConfig"), "toolChoice")
        if self.expects_structured_output(request) or tool_choice.keys() & {"any", "tool"}:
            reply["stopReason"] = "guardrail_intervened"
        return reply

    @override
    def build_recorded_reply(self, model: str, output_items: list[Json], usage: Usage) -> Json:
        blocks = [block for item in output_items for block in list_blocks(item)]
        return {
            "output": {"message": {"role": "assistant", "content": blocks}},
            "stopReason": "end_turn",
            "usage": {
                "inputTokens": usage.input - usage.cache_read - usage.cache_write,
                "outputTokens": usage.output,
                "totalTokens": usage.input + usage.output,
                "cacheReadInputTokens": usage.cache_read,
                "cacheWriteInputTokens": usage.cache_write,
                "cacheDetails": [{"ttl": "1h", "inputTokens": usage.cache_write_1h}] if usage.cache_write_1h else [],
            },
            "metrics": {"latencyMs": 0},
        }

    @override
    def encode_reply_stream(self, reply: Json, request: RequestFields) -> bytes:
        events = {
            "messageStart": {"role": "assistant"},
            "contentBlockDelta": {"contentBlockIndex": 0, "delta": list_blocks(_get_message(reply))[0]},
            "contentBlockStop": {"contentBlockIndex": 0},
            "messageStop": {"stopReason": reply["stopReason"]},
            "metadata": {"usage": reply["usage"], "metrics": reply["metrics"]},
        }
        return self.framing.encode_event(events)


def _decode_binary_fields(value: Any, key: str, parent_key: str) -> Any:
    if isinstance(value, list):
        return [_decode_binary_fields(element, key, parent_key) for element in value]
    if isinstance(value, dict) and key not in _FREE_JSON_KEYS:
        return {child_key: _decode_binary_fields(child, child_key, key) for child_key, child in value.items()}
    if isinstance(value, str) and (parent_key, key) in _BINARY_FIELDS:
        with suppress(ValueError):  # The provider reports invalid content.
            return base64.b64decode(value)
    return value


def _get_message(reply: Json) -> Json:
    return get_object(get_object(reply, "output"), "message")


def _get_thinking(request: RequestFields) -> tuple[str, Json]:
    return _find_thinking(get_object_field(request, _MODEL_FIELDS))


def _find_thinking(model_fields: Json) -> tuple[str, Json]:
    """Return the key and the value of the reasoning settings, whose key depends on the model."""
    return next(((key, get_object(model_fields, key)) for key in _THINKING_KEYS if key in model_fields), ("", {}))


CONVERSE = BedrockConverseAdapter()
