"""The methods for requests and replies that Chat Completions, Responses and Messages share."""

import re
from abc import abstractmethod
from collections.abc import Container, Mapping
from typing import Any, ClassVar, override
lazy from http import HTTPStatus

from foldline.errors import FoldlineError
from foldline.wire import codec, sse
from foldline.wire.adapter import ApiAdapter, Endpoint, Operation
from foldline.wire.codec import Json, encode_json, get_integer, get_object, get_string, omit_keys
from foldline.wire.profiles import Quirk
from foldline.wire.reply_adapter import StopKind
from foldline.wire.requests import ApiRequest, RequestFields, SummaryOptions, get_object_field
from foldline.wire.typed.content import increase_input_usage
from foldline.wire.typed.items import TypedItemAdapter

# Request fields that would constrain or shorten a handoff, or change the client's state at the provider.
TURN_ONLY_FIELDS = (
    *("n", "stop", "stop_sequences", "response_format", "output_format", "prediction", "modalities", "audio"),
    *("logit_bias", "background", "compaction"),
    *("thread", "resumption", "container", "fallback_credit_token", "diagnostics"),
)
CACHE_MARKER = b'"cache_control"'

_LIVE_ONLY_FIELDS = ("stream", "stream_options", "background", "previous_response_id", "conversation")
# The request fields that reserve part of the output limit for reasoning, each with the key of that budget.
_REASONING_BUDGET_KEYS = {"thinking": "budget_tokens", "reasoning": "max_tokens"}
_MIN_REASONING_BUDGET_TOKENS = 1024
_MIN_ANSWER_TOKENS = 64
_THINKING_SIGNATURE_ERROR = re.compile(rb"bound to a different conversation|[Ii]nvalid `?signature`? in `?thinking")
# Relays pass one API's reasons through another, so the three APIs share this table.
_STOP_KINDS: dict[str, StopKind] = {
    "": "unstated",
    **dict.fromkeys(("stop", "end_turn", "stop_sequence", "completed", "complete", "eos", "eos_token"), "complete"),
    **dict.fromkeys(("tool_calls", "tool_use", "function_call"), "complete"),
    **dict.fromkeys(("length", "model_length", "max_tokens", "max_output_tokens"), "output_limit"),
    "model_context_window_exceeded": "output_limit",
}


class TypedApiAdapter(TypedItemAdapter, ApiAdapter):
    items_field = "messages"
    model_list_path = "/v1/models"
    framing = sse.FRAMING
    keep_alive_frame = b": keep-alive\n\n"

    turn_path: ClassVar[str]
    other_operations: ClassVar[Mapping[tuple[str, str], Operation]]  # By method and path.
    output_limit_fields: ClassVar[tuple[str, ...]]  # In order of precedence.
    no_tools_choice: ClassVar[Any] = "none"  # The `tool_choice` that forbids calls.

    # Endpoints

    @override
    def match_endpoint(self, method: str, path: str) -> Endpoint | None:
        if method == "POST" and path == self.turn_path:
            return Endpoint(self, "turn", path)
        operation = self.other_operations.get((method, path))
        return Endpoint(self, operation, path) if operation else None

    @override
    def get_turn_path(self, model: str = "", streaming: bool = False) -> str:
        return self.turn_path

    # Request fields

    @override
    def get_model(self, request: RequestFields) -> str:
        model = request.get_field(self.model_field)
        return model if isinstance(model, str) else ""

    @override
    def is_streaming(self, request: RequestFields) -> bool:
        return request.get_field("stream") is True

    @override
    def split_items(self, raw: bytes) -> list[bytes]:
        if not raw.startswith(b"["):
            raise FoldlineError(f"`{self.items_field}` must be a list")
        return codec.split_array(raw)

    @override
    def get_field_prefix(self, name: str) -> bytes:
        if name and name == self.system_field:
            return b'{"role":"system","content":'
        return b"{%b:" % encode_json(name)

    @override
    def get_field_value(self, name: str, item: Json) -> Any:
        return item.get("content" if name == self.system_field else name)

    @override
    def has_tools_field(self, request: RequestFields) -> bool:
        return request.has_field("tools")

    @override
    def list_output_limits(self, request: RequestFields) -> list[int]:
        return [value for value in map(request.get_field, self.output_limit_fields) if type(value) is int]

    @override
    def build_output_limit_change(self, request: RequestFields, token_count: int) -> dict[str, bytes]:
        names = (name for name in self.output_limit_fields if type(request.get_field(name)) is int)
        changes = {next(names, self.output_limit_fields[0]): encode_json(token_count)}
        for name, key in _REASONING_BUDGET_KEYS.items():
            settings = get_object_field(request, name)
            budget_tokens = get_integer(settings, key)
            if budget_tokens > token_count - _MIN_ANSWER_TOKENS:
                budget_tokens = fit_reasoning_budget(budget_tokens, token_count)
                changes[name] = encode_json(settings | {key: budget_tokens})
        return changes

    @override
    def get_min_output_limit(self, request: RequestFields) -> int:
        return _MIN_REASONING_BUDGET_TOKENS + _MIN_ANSWER_TOKENS if self._get_reasoning_budget(request) else 0

    def _get_reasoning_budget(self, request: RequestFields) -> int:
        return max(get_integer(get_object_field(request, name), key) for name, key in _REASONING_BUDGET_KEYS.items())

    @override
    def remove_streaming(self, fields: Json) -> Json:
        return {name: value for name, value in fields.items() if not name.startswith("stream")}

    @override
    def make_standalone(self, fields: Json) -> Json:
        return omit_keys(fields, *_LIVE_ONLY_FIELDS)

    @override
    def expects_structured_output(self, request: RequestFields) -> bool:
        output_formats = [get_object_field(request, name) for name in ("response_format", "output_format")]
        output_formats += [get_object(get_object_field(request, name), "format") for name in ("text", "output_config")]
        return any(output_format.get("type") in ("json_schema", "json_object") for output_format in output_formats)

    @override
    def check_plain_request(self, body: Json) -> None:
        inputs = body.get("input")
        if isinstance(inputs, list) and any(isinstance(element, int | list) for element in inputs):
            raise FoldlineError(
                "`input` is token ids, which cannot be masked; send text "
                "(in LangChain: `check_embedding_ctx_length=False`), "
                "or list this route under `upstream.passthrough` to forward it unmasked"
            )

    @override
    def get_plain_model(self, body: Json) -> str:
        return get_string(body, "model")

    # Foldline's own requests

    @override
    def build_prompt_request(self, model: str, text: str, max_tokens: int) -> ApiRequest:
        return ApiRequest(self.turn_path, encode_json(self._build_prompt_fields(model, text, max_tokens)))

    def _build_prompt_fields(self, model: str, text: str, max_tokens: int) -> Json:
        messages = [self.create_message("user", text)]
        return {"model": model, self.items_field: messages, self.output_limit_fields[0]: max_tokens}

    @override
    def must_keep_tool_choice(self, request: RequestFields, client_body: bytes) -> bool:
        # Anthropic's cache, which routers also expose through other APIs, is invalidated when `tool_choice` changes.
        return CACHE_MARKER in client_body and request.get_field("tool_choice") in (None, {"type": "auto"})

    @override
    def build_summary_request(
        self, request: RequestFields, fields: Mapping[str, bytes], options: SummaryOptions
    ) -> ApiRequest:
        changes: Json = {}
        limit_field = next(filter(request.has_field, self.output_limit_fields), None)
        if limit_field or options.require_limit:
            limit = self._get_summary_output_limit(request, options.max_tokens)
            changes[limit_field or self.output_limit_fields[0]] = limit
        for name in ("text", "output_config"):
            settings = get_object_field(request, name)
            if "format" in settings:  # The output schema. Nothing else in these fields is text that needs masking.
                changes[name] = omit_keys(settings, "format")
        changes |= self._get_summary_overrides(options.streaming)
        if options.forbid_tools and request.get_field("tools"):
            changes["tool_choice"] = self.no_tools_choice
        encoded_changes = {name: encode_json(value) for name, value in changes.items()}
        body = codec.join_object(omit_keys(fields, *TURN_ONLY_FIELDS) | encoded_changes)
        return ApiRequest(self.get_turn_path(options.model, options.streaming), body)

    def _get_summary_output_limit(self, request: RequestFields, answer_tokens: int) -> int:
        limit = answer_tokens + self._get_reasoning_budget(request)
        client_limit = self.get_output_limit(request)  # It is valid with the budget; the sum may not be.
        return max(min(limit, client_limit), answer_tokens) if client_limit else limit

    @override
    def adapt_side_request(self, body: bytes, quirks: Container[Quirk]) -> bytes:
        fields = codec.split_object(body)
        adapted_fields = self._adapt_side_fields(fields, quirks)
        return body if adapted_fields == fields else codec.join_object(adapted_fields)

    def _adapt_side_fields(self, fields: Mapping[str, bytes], quirks: Container[Quirk]) -> dict[str, bytes]:
        return {**fields, "stream": b"true"} if "requires_stream" in quirks else dict(fields)

    def _get_summary_overrides(self, streaming: bool) -> Json:
        """Return the API-specific fields to set in a summary request."""
        return {}

    # Reading replies

    @override
    def get_stop_kind(self, reply: Json) -> StopKind:
        reason = self._get_stop_reason(reply).lower()
        return _STOP_KINDS.get(reason, "abnormal")

    @abstractmethod
    def _get_stop_reason(self, reply: Json) -> str:
        """Return the reason that `reply` gives for its end, or an empty string."""

    @override
    def add_input_tokens(self, reply: Json, token_count: int) -> None:
        increase_input_usage(get_object(reply, "usage"), token_count)

    @override
    def is_error_reply(self, reply: Json) -> bool:
        return bool(reply.get("error"))

    @override
    def is_error_body(self, body: Json) -> bool:
        return bool(body.get("error") or body.get("message"))

    @override
    def get_error_message(self, body: Json) -> str:
        return get_string(get_object(body, "error"), "message")

    @override
    def is_thinking_signature_error(self, status: int, body: bytes) -> bool:
        return status == HTTPStatus.BAD_REQUEST and bool(_THINKING_SIGNATURE_ERROR.search(body))


def fit_reasoning_budget(budget_tokens: int, token_count: int) -> int:
    """Return a budget that leaves room for an answer within the output limit `token_count`."""
    # A changed budget invalidates the prompt cache, so it is halved instead of following the limit.
    while budget_tokens > token_count - _MIN_ANSWER_TOKENS and budget_tokens > _MIN_REASONING_BUDGET_TOKENS:
        budget_tokens = max(budget_tokens // 2, _MIN_REASONING_BUDGET_TOKENS)
    return budget_tokens
