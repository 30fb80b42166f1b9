"""The adapter for OpenAI Responses."""

import secrets
import time
from collections.abc import Container, Iterable, Mapping
from typing import ClassVar, Literal, override

from foldline.errors import FoldlineError, Overflow
from foldline.wire import codec, sse
from foldline.wire.adapter import MatchConfidence, Operation
from foldline.wire.codec import Json, filter_objects, get_object, get_string
from foldline.wire.parts import ContentLocation, Part, Role
from foldline.wire.profiles import PROFILES, Quirk
from foldline.wire.requests import ApiRequest, RequestFields, get_object_field
from foldline.wire.typed.content import format_content, parse_text_parts
from foldline.wire.typed.openai import OpenAiAdapter, build_openai_error
from foldline.wire.typed.structured_output import client_parses_reply
from foldline.wire.usage import Usage
lazy from foldline.redact import Restorer
lazy from foldline.wire.responses.stream import ResponsesStreamParser
lazy from foldline.wire.stream_parser import StreamParser

_MESSAGE_ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "model"}
_ROLES_BY_ITEM_TYPE: dict[str, Role] = {
    "reasoning": "reasoning",
    "agent_message": "user",
    "program": "model",
    "mcp_list_tools": "model",
    "mcp_approval_request": "model",
    "mcp_approval_response": "result",
}
_ARGUMENT_KEYS = ("arguments", "input", "action", "operation", "code")
_VOLATILE_KEYS = {"id", "status", "internal_chat_message_metadata_passthrough"}
_PROMPT_INSTRUCTIONS = "Follow the instructions in the message."
_UPDATE_SEPARATOR = b'{"type":"message","role":"developer","content":"The configuration changes again."}'
_HOSTED_CALL_TYPES = ("web_search_call", "file_search_call", "code_interpreter_call", "mcp_call")
_COMPACTION_PATH = "/v1/responses/compact"
_COMPACTION_FIELDS = ("model", "instructions", "tools", "reasoning", "prompt_cache_key", "input")


class ResponsesAdapter(OpenAiAdapter):
    name = "responses"
    items_field = "input"
    system_field = "instructions"
    stores_responses = True
    turn_path = "/v1/responses"
    other_operations: ClassVar[Mapping[tuple[str, str], Operation]] = {
        ("POST", _COMPACTION_PATH): "compact",
        ("POST", "/v1/responses/input_tokens"): "count",
        ("POST", "/v1/alpha/search"): "auxiliary",
    }
    usage_keys = ("input_tokens", "output_tokens")
    output_limit_fields = ("max_output_tokens",)
    text_block_type = "input_text"
    has_strict_tools = True

    @override
    def match_body(self, body: Json) -> MatchConfidence:
        if isinstance(body.get("input"), list | str) and not isinstance(body.get("messages"), list):
            return MatchConfidence.CERTAIN
        return MatchConfidence.NONE

    @override
    def split_items(self, raw: bytes) -> list[bytes]:
        if raw.startswith(b'"'):
            return [b'{"role":"user","content":%b}' % raw]
        if raw == b"null":
            return []
        return super().split_items(raw)

    @override
    def encode_shorthand(self, item: Json) -> bytes | None:
        return codec.encode_json(item["content"])

    @override
    def format_tool_definition(self, name: str, description: str, schema: Json) -> Json:
        # Strict mode, the default, does not allow optional arguments.
        return {"type": "function", "name": name, "description": description, "parameters": schema, "strict": False}

    @override
    def get_role(self, item: Json) -> Role:
        item_type = get_string(item, "type")
        if item_type.endswith("_call"):
            return "model"
        if item_type.endswith("_output"):
            return "result"
        return _ROLES_BY_ITEM_TYPE.get(item_type) or _MESSAGE_ROLES.get(get_string(item, "role"), "other")

    @override
    def parse_parts(self, item: Json) -> list[Part]:
        role = self.get_role(item)
        item_type = get_string(item, "type")
        if role == "reasoning":
            return []
        if role == "result":
            failed = item.get("status") == "failed"
            return [
                Part("result", format_content(item.get("output")), call_id=_get_call_id(item), failed=failed or None)
            ]
        if role == "model" and item_type not in ("", "message"):
            arguments = next((item[key] for key in _ARGUMENT_KEYS if key in item), None)
            tool_name = get_string(item, "name") or item_type.removesuffix("_call")
            return [Part("call", format_content(arguments), tool_name, _get_call_id(item))]
        return parse_text_parts(role, item.get("content"))

    @override
    def locate_results(self, item: Json) -> list[ContentLocation]:
        return [ContentLocation(item, "output")] if self.get_role(item) == "result" else []

    @override
    def strip_volatile_fields(self, item: Json) -> Json:
        return {key: value for key, value in item.items() if key not in _VOLATILE_KEYS and value != "message"}

    @override
    def create_message(self, role: Literal["user", "assistant"], text: str) -> Json:
        block_type = "input_text" if role == "user" else "output_text"
        return {"type": "message", "role": role, "content": [{"type": block_type, "text": text}]}

    @override
    def replace_result(self, location: ContentLocation, text: str) -> None:
        item, key = location
        if item.get("type") == "shell_call_output":
            outputs = filter_objects(location.value)
            outcome = outputs[-1].get("outcome") if outputs else None
            item[key] = [{"stdout": text, "stderr": "", "outcome": outcome}]
        elif isinstance(location.value, str | list):  # A screenshot or a tool list has no text form.
            item[key] = text

    @override
    def arrange_items(self, items: Iterable[tuple[Role, bytes]]) -> list[bytes]:
        """Separate the configuration updates that have become adjacent, which the API rejects."""
        arranged: list[bytes] = []
        follows_update = False
        for role, raw in items:
            is_update = role == "other" and b'"configuration_update"' in raw
            if is_update and follows_update:
                arranged.append(_UPDATE_SEPARATOR)
            arranged.append(raw)
            follows_update = is_update
        return arranged

    @override
    def _build_prompt_fields(self, model: str, text: str, max_tokens: int) -> Json:
        return super()._build_prompt_fields(model, text, max_tokens) | {"store": False}

    @override
    def infer_quirks(self, request: RequestFields, model: str) -> set[Quirk]:
        """A request in the only form that ChatGPT's backend accepts may be on its way there."""
        is_stateless_stream = self.is_streaming(request) and request.get_field("store") is False
        if is_stateless_stream and not self.list_output_limits(request) and model == self.get_model(request):
            return set(PROFILES["chatgpt"].quirks)
        return set()

    @override
    def _adapt_side_fields(self, fields: Mapping[str, bytes], quirks: Container[Quirk]) -> dict[str, bytes]:
        adapted_fields = super()._adapt_side_fields(fields, quirks)
        # A request with other items is a view, whose cached prefix new instructions would invalidate.
        if "requires_instructions" in quirks and len(self.split_items(fields[self.items_field])) == 1:
            adapted_fields.setdefault(self.system_field, codec.encode_json(_PROMPT_INSTRUCTIONS))
        return adapted_fields

    @override
    def _get_summary_overrides(self, streaming: bool) -> Json:
        return {"store": False}

    @override
    def build_compaction_request(
        self, model: str, fields: Mapping[str, bytes], headers: Mapping[str, str]
    ) -> ApiRequest | None:
        body = codec.join_object({name: fields[name] for name in _COMPACTION_FIELDS if name in fields})
        return ApiRequest(_COMPACTION_PATH, body)

    @override
    def parse_compaction_items(self, reply: Json) -> list[Json]:
        return [item for item in self.get_output_items(reply) if item.get("type") == "compaction"][-1:]

    @override
    def get_output_items(self, reply: Json) -> list[Json]:
        return filter_objects(reply.get("output"))

    @override
    def _get_stop_reason(self, reply: Json) -> str:
        return get_string(get_object(reply, "incomplete_details"), "reason") or get_string(reply, "status")

    @override
    def count_repeated_input(self, reply: Json) -> int:
        ran_hosted_tool = any(get_string(item, "type") in _HOSTED_CALL_TYPES for item in self.get_output_items(reply))
        return self.get_usage(reply).input if ran_hosted_tool else 0

    @override
    def create_stream_parser(self, restorer: Restorer, extra_input_tokens: int = 0) -> StreamParser:
        return ResponsesStreamParser(restorer, extra_input_tokens)

    @override
    def build_text_reply(self, model: str, text: str) -> Json:
        message = {
            "type": "message",
            "id": f"msg_{secrets.token_hex(24)}",
            "role": "assistant",
            "status": "completed",
            "content": [{"type": "output_text", "text": text, "annotations": [], "logprobs": []}],
        }
        return {
            "id": f"resp_{secrets.token_hex(24)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "output": [message],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": 0,
                "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": 0,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": 0,
            },
        }

    @override
    def build_refusal_reply(self, model: str, text: str, request: RequestFields) -> Json:
        reply = self.build_text_reply(model, text)
        if client_parses_reply(request, get_object(get_object_field(request, "text"), "format")):
            reply["output"][0]["content"] = [{"type": "refusal", "refusal": text}]
        return reply

    @override
    def build_recorded_reply(self, model: str, output_items: list[Json], usage: Usage) -> Json:
        return self.build_text_reply(model, "") | {
            "output": output_items,
            "usage": {
                "input_tokens": usage.input,
                "input_tokens_details": {"cached_tokens": usage.cache_read, "cache_write_tokens": usage.cache_write},
                "output_tokens": usage.output,
            },
        }

    @override
    def build_error_body(self, error: FoldlineError) -> Json:
        if isinstance(error, Overflow):
            return build_openai_error(error, "Your input exceeds the context window of this model. ", "input")
        return build_openai_error(error)

    @override
    def encode_reply_stream(self, reply: Json, request: RequestFields) -> bytes:
        item = reply["output"][0]
        part = item["content"][0]
        initial_response: Json = reply | {"status": "in_progress", "output": [], "usage": None}
        position = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        text_key = "refusal" if part["type"] == "refusal" else "text"
        text_fields: Json = position if text_key == "refusal" else position | {"logprobs": []}
        events: dict[str, Json] = {
            "created": {"response": initial_response},
            "in_progress": {"response": initial_response},
            "output_item.added": {"output_index": 0, "item": item | {"status": "in_progress", "content": []}},
            "content_part.added": position | {"part": part | {text_key: ""}},
            f"{part['type']}.delta": text_fields | {"delta": part[text_key]},
            f"{part['type']}.done": text_fields | {text_key: part[text_key]},
            "content_part.done": position | {"part": part},
            "output_item.done": {"output_index": 0, "item": item},
            "completed": {"response": reply},
        }
        return b"".join(
            sse.encode_event({"type": f"response.{name}", "sequence_number": sequence_number} | event)
            for sequence_number, (name, event) in enumerate(events.items())
        )

    @override
    def encode_error_stream(self, body: Json) -> bytes:
        error = get_object(body, "error") or body
        details = {"code": error.get("code"), "message": error.get("message")}
        failed_response = self.build_text_reply("", "") | {"status": "failed", "output": [], "error": details}
        # The SDKs raise on the first event; Codex acts on the second.
        error_frame = sse.encode_event({"type": "error", "error": error} | details)
        return error_frame + sse.encode_event({"type": "response.failed", "response": failed_response})


def _get_call_id(item: Json) -> str:
    return get_string(item, "call_id") or get_string(item, "approval_request_id") or get_string(item, "id")
