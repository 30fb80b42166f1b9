"""The adapter for OpenAI Chat Completions."""

import secrets
import time
from collections.abc import Container, Mapping
from typing import ClassVar, override

from msgspec.structs import replace

from foldline.errors import FoldlineError, Overflow
from foldline.wire import sse
from foldline.wire.adapter import MatchConfidence, Operation
from foldline.wire.codec import Json, filter_objects, get_object, get_string
from foldline.wire.parts import ContentLocation, ItemTraits, Part, Role
from foldline.wire.profiles import Quirk
from foldline.wire.requests import RequestFields, get_object_field
from foldline.wire.typed.content import format_content, parse_text_parts
from foldline.wire.typed.openai import OpenAiAdapter, build_openai_error
from foldline.wire.typed.structured_output import client_parses_reply
from foldline.wire.usage import Usage
lazy from foldline.redact import Restorer
lazy from foldline.wire.chat.stream import ChatStreamParser
lazy from foldline.wire.stream_parser import StreamParser

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "model",
    "tool": "result",
    "function": "result",
}
_CHAT_ONLY_ROLES = ("tool", "function", "developer")
# Routers return Claude's thinking in these fields: OpenRouter in the first, LiteLLM in the second.
_SIGNED_REASONING_FIELDS = ("reasoning_details", "thinking_blocks")
_REASONING_TEXT_FIELDS = ("reasoning", "reasoning_content")
_REASONING_REQUEST_FIELDS = ("reasoning", "reasoning_effort", "thinking")


class ChatAdapter(OpenAiAdapter):
    name = "chat"
    turn_path = "/v1/chat/completions"
    other_operations: ClassVar[Mapping[tuple[str, str], Operation]] = {
        ("POST", "/v1/embeddings"): "plain",
        ("POST", "/v1/moderations"): "plain",
        ("POST", "/v1/images/generations"): "plain",
        ("POST", "/v1/images/edits"): "plain",
        ("GET", OpenAiAdapter.model_list_path): "models",
    }
    usage_keys = ("prompt_tokens", "completion_tokens")
    output_limit_fields = ("max_completion_tokens", "max_tokens")

    @override
    def match_body(self, body: Json) -> MatchConfidence:
        messages = body.get("messages")
        if not isinstance(messages, list):
            return MatchConfidence.NONE
        if any(item.get("role") in _CHAT_ONLY_ROLES or "tool_calls" in item for item in filter_objects(messages)):
            return MatchConfidence.CERTAIN
        return MatchConfidence.POSSIBLE

    @override
    def format_tool_definition(self, name: str, description: str, schema: Json) -> Json:
        return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}

    @override
    def get_role(self, item: Json) -> Role:
        return _ROLES.get(get_string(item, "role"), "other")

    @override
    def parse_parts(self, item: Json) -> list[Part]:
        role = self.get_role(item)
        if role == "result":
            return [Part("result", format_content(item.get("content")), call_id=get_string(item, "tool_call_id"))]
        parts = parse_text_parts(role, item.get("content"))
        legacy_call = {"function": item.get("function_call")}
        for call in (*filter_objects(item.get("tool_calls")), legacy_call):
            if tool := get_object(call, "function") or get_object(call, "custom"):
                arguments = format_content(tool.get("arguments", tool.get("input")))
                parts.append(Part("call", arguments, get_string(tool, "name"), get_string(call, "id")))
        return parts

    @override
    def get_traits(self, item: Json, raw: bytes, role: Role) -> ItemTraits:
        traits = super().get_traits(item, raw, role)
        return replace(traits, has_thinking=True) if _has_bound_reasoning(item) else traits

    @override
    def locate_results(self, item: Json) -> list[ContentLocation]:
        return [ContentLocation(item, "content")] if self.get_role(item) == "result" else []

    @override
    def strip_volatile_fields(self, item: Json) -> Json:
        return {key: value for key, value in item.items() if value != "" and not key.startswith("reasoning")}

    @override
    def drop_thinking(self, item: Json) -> bool:
        if not _has_bound_reasoning(item):
            return True
        for name in (*_SIGNED_REASONING_FIELDS, *_REASONING_TEXT_FIELDS):
            item.pop(name, None)
        return bool(item.get("content") or item.get("tool_calls") or item.get("function_call"))

    @override
    def must_close_tool_loop(self, request: RequestFields) -> bool:
        return any(map(request.get_field, _REASONING_REQUEST_FIELDS))  # A router may map these to manual thinking.

    @override
    def shows_reasoning_requirement(self, raw_item: bytes) -> bool:
        return b'"reasoning_content"' in raw_item and b'"signature"' not in raw_item

    @override
    def create_acknowledgement(self, text: str, requires_reasoning: bool) -> Json:
        message = self.create_message("assistant", text)
        return message | {"reasoning_content": text} if requires_reasoning else message

    @override
    def infer_quirks(self, request: RequestFields, model: str) -> set[Quirk]:
        uses_legacy_limit = request.has_field("max_tokens") and not request.has_field("max_completion_tokens")
        return {"rejects_max_completion_tokens"} if uses_legacy_limit and model == self.get_model(request) else set()

    @override
    def _adapt_side_fields(self, fields: Mapping[str, bytes], quirks: Container[Quirk]) -> dict[str, bytes]:
        adapted_fields = super()._adapt_side_fields(fields, quirks)
        if "rejects_max_completion_tokens" in quirks and "max_completion_tokens" in adapted_fields:
            adapted_fields["max_tokens"] = adapted_fields.pop("max_completion_tokens")
        return adapted_fields

    @override
    def _get_summary_overrides(self, streaming: bool) -> Json:
        return {"stream_options": {"include_usage": True}} if streaming else {}

    @override
    def get_output_items(self, reply: Json) -> list[Json]:
        messages = [get_object(choice, "message") for choice in filter_objects(reply.get("choices"))]
        return [message for message in messages if message]

    @override
    def _get_stop_reason(self, reply: Json) -> str:
        return next((get_string(choice, "finish_reason") for choice in filter_objects(reply.get("choices"))), "")

    @override
    def create_stream_parser(self, restorer: Restorer, extra_input_tokens: int = 0) -> StreamParser:
        return ChatStreamParser(restorer, extra_input_tokens)

    @override
    def build_text_reply(self, model: str, text: str) -> Json:
        return {
            "id": f"chatcmpl-{secrets.token_hex(12)}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": model,
            "choices": [{"index": 0, "message": self.create_message("assistant", text), "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0},
        }

    @override
    def build_refusal_reply(self, model: str, text: str, request: RequestFields) -> Json:
        reply = self.build_text_reply(model, text)
        if client_parses_reply(request, get_object_field(request, "response_format")):
            reply["choices"][0]["message"] |= {"content": None, "refusal": text}
        return reply

    @override
    def build_recorded_reply(self, model: str, output_items: list[Json], usage: Usage) -> Json:
        return self.build_text_reply(model, "") | {
            "choices": [{"message": item, "finish_reason": "stop"} for item in output_items],
            "usage": {
                "prompt_tokens": usage.input,
                "prompt_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
                "completion_tokens": usage.output,
            },
        }

    @override
    def build_error_body(self, error: FoldlineError) -> Json:
        if not isinstance(error, Overflow):
            return build_openai_error(error)
        provider_wording = (
            f"This model's maximum context length is {error.limit} tokens. "
            f"However, your messages resulted in {error.tokens} tokens. "
        )
        return build_openai_error(error, provider_wording, "messages")

    @override
    def encode_reply_stream(self, reply: Json, request: RequestFields) -> bytes:
        template = reply | {"object": "chat.completion.chunk", "usage": None}
        chunks = [
            template | {"choices": [{"index": 0, "delta": reply["choices"][0]["message"], "finish_reason": None}]},
            template | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        ]
        if get_object_field(request, "stream_options").get("include_usage"):
            chunks.append(template | {"choices": [], "usage": reply["usage"]})
        return b"".join(map(sse.encode_event, chunks)) + b"data: [DONE]\n\n"

    @override
    def encode_error_stream(self, body: Json) -> bytes:
        return sse.encode_event({"error": body.get("error") or body})


def _has_bound_reasoning(item: Json) -> bool:
    """Only Claude's signatures cover the preceding items. Gemini's and OpenAI's must stay with their tool calls."""
    return any(
        (block.get("signature") or block.get("data"))
        and (get_string(block, "format") or "unknown").startswith(("anthropic", "unknown"))
        for name in _SIGNED_REASONING_FIELDS
        if name in item
        for block in filter_objects(item[name])
    )
