"""The adapter for `generateContent` on the Gemini API."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar, override
lazy from http import HTTPStatus

from foldline.errors import FoldlineError, Overflow
from foldline.wire import codec
from foldline.wire.adapter import Endpoint, MatchConfidence, Operation
from foldline.wire.codec import Json, encode_json, get_integer, get_object, get_string, omit_keys
from foldline.wire.gemini import content
from foldline.wire.gemini.content import find_key, get_member, get_text_member, list_spellings
from foldline.wire.gemini.envelope import FIELD_PREFIX, NestedRequestEnvelope
from foldline.wire.gemini.framing import FRAMING
from foldline.wire.gemini.items import GeminiItemAdapter
from foldline.wire.providers import PROVIDERS
from foldline.wire.reply_adapter import StopKind
from foldline.wire.requests import ApiRequest, RequestFields, SummaryOptions, decode_object_field, get_object_field
from foldline.wire.usage import Usage
lazy from foldline.redact import Restorer
lazy from foldline.wire.gemini.grounding import convert_offsets
lazy from foldline.wire.gemini.stream import GeminiStreamParser
lazy from foldline.wire.stream_parser import StreamParser

VERSION_PATTERN = r"/v1(?:(?:alpha|beta)\d?)?"
SEGMENT_PATTERN = r"\w[\w.@-]*"  # It excludes `..`, with which a path could leave its collection.
CACHE_PATTERN = rf"/cachedContents(?:/(?P<cache_id>{SEGMENT_PATTERN}))?"
CACHE_LIST_FIELD = "cachedContents"
NEXT_PAGE_FIELD = "nextPageToken"
PAGE_PARAMETER = "pageToken"
TURN_METHODS = {False: "generateContent", True: "streamGenerateContent"}  # By whether the reply is a stream.

_UNNAMED_MODEL = "_"  # In a path, this leaves the choice to the body's `model`.
_OPERATIONS: dict[str, Operation] = {
    **dict.fromkeys(TURN_METHODS.values(), "turn"),
    "countTokens": "count",
    **dict.fromkeys(("embedContent", "batchEmbedContents", "predict", "computeTokens"), "plain"),
}
_COUNT_ENVELOPE = NestedRequestEnvelope(list_spellings("generateContentRequest"))
_SYSTEM_FIELDS = list_spellings(content.SYSTEM_FIELD)
# The settings that would constrain or shorten a handoff.
_TURN_ONLY_SETTINGS = list_spellings(
    *("responseMimeType", "responseSchema", "responseJsonSchema", "responseFormat", "responseModalities"),
    *("stopSequences", "candidateCount", "speechConfig", "imageConfig"),
)
_FORMAT_PARAMETER = re.compile(r"(?:^|&)(?:\$|%24)?alt=([^&]*)")
_STOP_KINDS: dict[str, StopKind] = {"": "unstated", "STOP": "complete", "MAX_TOKENS": "output_limit"}
_SIGNATURE_ERROR = re.compile(rb"(?i)(?:invalid|corrupted) thought[ _]signature|thought[ _]signature is not valid")
_STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
}


class GeminiAdapter(GeminiItemAdapter):
    name = "gemini"
    provider = PROVIDERS["gemini"]
    model_list_path = "/v1/models"
    usage_field = "usageMetadata"
    framing = FRAMING
    keep_alive_frame = b"\n"  # The SDKs fail on a comment.

    default_collection: ClassVar[str] = "/v1beta/models/"
    model_path: ClassVar[re.Pattern[str]] = re.compile(
        rf"(?P<collection>{VERSION_PATTERN}/(?:models|tunedModels)/)(?P<model>{SEGMENT_PATTERN}):(?P<method>\w+)"
    )
    catalog_path: ClassVar[re.Pattern[str]] = re.compile(rf"/v1(?:alpha|beta)/models(?:/{SEGMENT_PATTERN})?")
    cache_path: ClassVar[re.Pattern[str]] = re.compile(VERSION_PATTERN + CACHE_PATTERN)

    # Endpoints

    @override
    def match_endpoint(self, method: str, path: str) -> Endpoint | None:
        if method == "GET" and self.catalog_path.fullmatch(path):
            return Endpoint(self, "plain", path)
        if match := self.cache_path.fullmatch(path):  # A cache's content is written once, and is never returned.
            if method in (("GET", "PATCH", "DELETE") if match["cache_id"] else ("GET",)):
                return Endpoint(self, "cache_metadata", path, cache_id=match["cache_id"] or "")
            return Endpoint(self, "cache", path) if method == "POST" else None
        match = self.model_path.fullmatch(path) if method == "POST" else None
        if not match or match["method"] not in _OPERATIONS:
            return None
        operation = _OPERATIONS[match["method"]]
        model = "" if match["model"] == _UNNAMED_MODEL else match["model"]
        envelope = _COUNT_ENVELOPE if operation == "count" else None
        return Endpoint(self, operation, path, model, match["method"] == TURN_METHODS[True], envelope)

    @override
    def get_turn_path(self, model: str = "", streaming: bool = False) -> str:
        return f"{self.default_collection}{model.rpartition('/')[2] or _UNNAMED_MODEL}:{TURN_METHODS[streaming]}"

    @override
    def convert_array_query(self, endpoint: Endpoint, query: str) -> str | None:
        if not endpoint.streaming:
            return None
        reply_format = match[1] if (match := _FORMAT_PARAMETER.search(query)) else "json"
        if reply_format == "sse":
            return None
        if not reply_format.startswith("json"):
            raise FoldlineError("the query parameter `alt` of `streamGenerateContent` must be `sse` or `json`")
        return f"{_FORMAT_PARAMETER.sub('', query)}&alt=sse".lstrip("&")

    @override
    def recognizes_client(self, path: str, headers: Mapping[str, str]) -> bool:
        if self.provider.credential_header in headers:
            return True
        is_own_path = self.model_path.fullmatch(path) or self.cache_path.fullmatch(path)
        return bool(is_own_path) or path.startswith(("/v1beta/", "/upload/v1beta/", "/v1alpha/"))

    @override
    def match_body(self, body: Json) -> MatchConfidence:
        return MatchConfidence.CERTAIN if isinstance(body.get(self.items_field), list) else MatchConfidence.NONE

    # Request fields

    @override
    def get_model(self, request: RequestFields) -> str:
        model = request.get_field(f"{FIELD_PREFIX}model") or request.get_field("model")
        return model.rpartition("/")[2] if isinstance(model, str) else ""

    @override
    def is_streaming(self, request: RequestFields) -> bool:
        return False

    @override
    def split_items(self, raw: bytes) -> list[bytes]:
        if raw == b"null":  # A cache may hold only a system instruction.
            return []
        if raw.startswith(b"{"):
            return [raw]
        if not raw.startswith(b"["):
            raise FoldlineError(f"`{self.items_field}` must be a list")
        return codec.split_array(raw)

    @override
    def get_field_prefix(self, name: str) -> bytes:
        return (b'{"role":"system",%b:' if name in _SYSTEM_FIELDS else b"{%b:") % encode_json(name)

    @override
    def get_field_value(self, name: str, item: Json) -> Any:
        return item.get(name)

    @override
    def has_tools_field(self, request: RequestFields) -> bool:
        return request.has_field("tools")

    @override
    def format_tool_definition(self, name: str, description: str, schema: Json) -> Json:
        return {"functionDeclarations": [{"name": name, "description": description, "parametersJsonSchema": schema}]}

    @override
    def list_output_limits(self, request: RequestFields) -> list[int]:
        settings = _get_object_field(request, "generationConfig")
        limit = settings.get(find_key(settings, "maxOutputTokens"))
        return [limit] if type(limit) is int else []

    @override
    def build_output_limit_change(self, request: RequestFields, token_count: int) -> dict[str, bytes]:
        settings = _get_object_field(request, "generationConfig")
        settings[find_key(settings, "maxOutputTokens")] = token_count
        return {_find_field_name(request, "generationConfig"): encode_json(settings)}

    @override
    def remove_streaming(self, fields: Json) -> Json:
        return fields

    @override
    def make_standalone(self, fields: Json) -> Json:
        return omit_keys(fields, *list_spellings("cachedContent"))

    @override
    def get_cache_id(self, request: RequestFields) -> str:
        name = request.get_field(_find_field_name(request, "cachedContent"))
        return name.rpartition("/")[2] if isinstance(name, str) else ""

    @override
    def parse_cache_id(self, reply: Json) -> str:
        return get_string(reply, "name").rpartition("/")[2]

    @override
    def expects_structured_output(self, request: RequestFields) -> bool:
        settings = _get_object_field(request, "generationConfig")
        if any(get_member(settings, name) for name in ("responseSchema", "responseJsonSchema")):
            return get_text_member(settings, "responseMimeType") != "text/x.enum"
        formats = [
            settings,
            *(get_member(entry, "text") for entry in content.list_objects(settings.get("responseFormat"))),
        ]
        return any(
            "json" in get_text_member(entry, name).lower()
            for entry in formats
            for name in ("responseMimeType", "mimeType")
        )

    @override
    def check_plain_request(self, body: Json) -> None:
        return

    @override
    def get_plain_model(self, body: Json) -> str:
        return get_string(body, "model").rpartition("/")[2]

    # Foldline's own requests

    @override
    def build_prompt_request(self, model: str, text: str, max_tokens: int) -> ApiRequest:
        fields = {"contents": [self.create_message("user", text)], "generationConfig": {"maxOutputTokens": max_tokens}}
        return ApiRequest(self.get_turn_path(model), encode_json(fields | self._build_model_fields(model)))

    def _build_model_fields(self, model: str) -> Json:
        """Return the fields that name `model`, if the path does not."""
        return {}

    @override
    def adapt_side_path(self, path: str, client_path: str) -> str:
        own_match = self.model_path.fullmatch(path)
        client_match = self.model_path.fullmatch(client_path)
        if not own_match:
            return path
        if client_match and client_match["model"] == own_match["model"]:  # It may be a tuned model or an endpoint.
            return client_match["collection"] + path.removeprefix(own_match["collection"])
        return self._get_base_collection(client_path) + path.removeprefix(own_match["collection"])

    def _get_base_collection(self, client_path: str) -> str:
        """Return the start of the path of Google's own models, in the version that `client_path` uses."""
        return f"/{client_path.split('/')[1]}/models/"

    @override
    def uses_reasoning(self, request: RequestFields | None) -> bool:
        """Current models think unless the request sets the budget to zero."""
        thinking = get_member(_get_object_field(request, "generationConfig"), "thinkingConfig") if request else {}
        return thinking.get(find_key(thinking, "thinkingBudget")) != 0

    @override
    def build_summary_request(
        self, request: RequestFields, fields: Mapping[str, bytes], options: SummaryOptions
    ) -> ApiRequest:
        settings_field = _find_field_name(request, "generationConfig")
        settings = omit_keys(decode_object_field(fields, settings_field), *_TURN_ONLY_SETTINGS)
        if options.require_limit or self.list_output_limits(request):
            settings[find_key(settings, "maxOutputTokens")] = options.max_tokens
        changes = {settings_field: settings}
        if options.forbid_tools and request.get_field("tools"):
            changes[_find_field_name(request, "toolConfig")] = {"functionCallingConfig": {"mode": "NONE"}}
        encoded_changes = {name: encode_json(value) for name, value in changes.items()}
        return ApiRequest(
            self.get_turn_path(options.model, options.streaming), codec.join_object({**fields, **encoded_changes})
        )

    # Reading replies

    @override
    def get_output_items(self, reply: Json) -> list[Json]:
        parts = [
            part for candidate in content.list_candidates(reply)[:1] for part in content.list_candidate_parts(candidate)
        ]
        return [{"role": "model", "parts": parts}] if parts else []

    @override
    def get_stop_kind(self, reply: Json) -> StopKind:
        candidates = content.list_candidates(reply)
        return _STOP_KINDS.get(get_string(candidates[0], "finishReason"), "abnormal") if candidates else "abnormal"

    @override
    def get_usage(self, reply: Json) -> Usage:
        usage = self._get_usage_metadata(reply)
        return Usage(
            input=get_integer(usage, "promptTokenCount") + get_integer(usage, "toolUsePromptTokenCount"),
            cache_read=get_integer(usage, "cachedContentTokenCount"),
            output=get_integer(usage, "candidatesTokenCount") + get_integer(usage, "thoughtsTokenCount"),
        )

    @override
    def count_repeated_input(self, reply: Json) -> int:
        return get_integer(self._get_usage_metadata(reply), "toolUsePromptTokenCount")

    def _get_usage_metadata(self, reply: Json) -> Json:
        return get_object(reply, self.usage_field) or get_object(content.get_response(reply), self.usage_field)

    @override
    def select_usage_fields(self, reply: Json) -> Json:
        usage = self._get_usage_metadata(reply)
        return {self.usage_field: usage} if usage else {}

    @override
    def add_input_tokens(self, reply: Json, token_count: int) -> None:
        content.increase_input_usage(reply, token_count)

    @override
    def restore_reply(self, reply: Json, restorer: Restorer) -> bool:
        is_changed = False
        for candidate in content.list_candidates(reply):
            parts = content.list_candidate_parts(candidate)
            masked_texts = [part["text"] if content.is_text_part(part) else "" for part in parts]
            is_changed |= convert_offsets(candidate, masked_texts, restorer)
        return super().restore_reply(reply, restorer) or is_changed

    @override
    def create_stream_parser(self, restorer: Restorer, extra_input_tokens: int = 0) -> StreamParser:
        return GeminiStreamParser(restorer, extra_input_tokens)

    @override
    def is_error_reply(self, reply: Json) -> bool:
        return bool(reply.get("error"))

    @override
    def is_error_body(self, body: Json) -> bool:
        return bool(body.get("error"))

    @override
    def get_error_message(self, body: Json) -> str:
        return get_string(get_object(body, "error"), "message")

    @override
    def is_thinking_signature_error(self, status: int, body: bytes) -> bool:
        return status == HTTPStatus.BAD_REQUEST and bool(_SIGNATURE_ERROR.search(body))

    # Building replies

    @override
    def build_text_reply(self, model: str, text: str) -> Json:
        return self.build_recorded_reply(model, [self.create_message("assistant", text)], Usage())

    @override
    def build_refusal_reply(self, model: str, text: str, request: RequestFields) -> Json:
        """Gemini CLI retries a reply without text, so the reason `SAFETY` is only for a client that parses it."""
        calling_config = get_member(_get_object_field(request, "toolConfig"), "functionCallingConfig")
        if not (self.expects_structured_output(request) or get_string(calling_config, "mode").upper() == "ANY"):
            return self.build_text_reply(model, text)
        reply = self.build_recorded_reply(model, [], Usage())
        content.get_response(reply)["candidates"] = [{"index": 0, "finishReason": "SAFETY", "finishMessage": text}]
        return reply

    @override
    def build_recorded_reply(self, model: str, output_items: list[Json], usage: Usage) -> Json:
        parts = [part for item in output_items for part in content.list_parts(item)]
        return {
            "candidates": [{"index": 0, "content": {"role": "model", "parts": parts}, "finishReason": "STOP"}],
            "modelVersion": model,
            self.usage_field: {
                "promptTokenCount": usage.input,
                "cachedContentTokenCount": usage.cache_read,
                "candidatesTokenCount": usage.output,
                "totalTokenCount": usage.input + usage.output,
            },
        }

    @override
    def build_count_reply(self, token_count: int) -> Json:
        return {"totalTokens": token_count}

    @override
    def build_error_body(self, error: FoldlineError) -> Json:
        message = f"Foldline: {error}"
        if isinstance(error, Overflow):
            limit_text = f"the maximum number of tokens allowed ({error.limit})"
            message = f"The input token count ({error.tokens}) exceeds {limit_text}. {message}"
        return {
            "error": {"code": error.status, "message": message, "status": _STATUS_NAMES.get(error.status, "INTERNAL")}
        }

    @override
    def encode_reply_stream(self, reply: Json, request: RequestFields) -> bytes:
        return self.framing.encode_event(reply)

    @override
    def encode_error_stream(self, body: Json) -> bytes:
        return self.framing.encode_event({"error": body.get("error") or body})


def _find_field_name(request: RequestFields, name: str) -> str:
    return next(filter(request.has_field, list_spellings(name)), name)


def _get_object_field(request: RequestFields, name: str) -> Json:
    return get_object_field(request, _find_field_name(request, name))
