"""What InvokeModel and Converse share: paths, errors and the CountTokens reply."""

import re
from collections.abc import Mapping
from typing import ClassVar, override
lazy from http import HTTPStatus
lazy from urllib.parse import quote, unquote

from foldline.errors import FoldlineError, Overflow
from foldline.wire.adapter import Endpoint
from foldline.wire.codec import Json, get_object, get_string
from foldline.wire.providers import PROVIDERS
from foldline.wire.typed.adapter import TypedApiAdapter

COUNT_ACTION = "count-tokens"

# Some clients leave the slash in an ARN unescaped.
_PATH = re.compile(r"/model/(?P<model>arn(?::|%3[Aa])[^/]+(?:/\w[^/]*)+|[\w-][^/]*|)/(?P<action>[a-z-]+)")
_EXCEPTION_NAMES_BY_STATUS = {
    401: "AccessDeniedException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}
_STREAM_EXCEPTION_NAMES = ("ValidationException", "ThrottlingException", "ServiceUnavailableException")


def parse_model_path(method: str, path: str) -> tuple[str, str]:
    """Return the model id and the action in `path`, or two empty strings if it does not call a model."""
    match = _PATH.fullmatch(path) if method == "POST" else None
    return (unquote(match["model"]), match["action"]) if match else ("", "")


class BedrockAdapter(TypedApiAdapter):
    provider = PROVIDERS["bedrock"]
    model_list_path = "/inference-profiles"

    turn_action: ClassVar[str]
    stream_action: ClassVar[str]

    @override
    def match_endpoint(self, method: str, path: str) -> Endpoint | None:
        model, action = parse_model_path(method, path)
        if action not in (self.turn_action, self.stream_action):
            return None
        is_streaming = action == self.stream_action
        return Endpoint(self, "turn", path, model, is_streaming if model or is_streaming else None)

    @override
    def get_turn_path(self, model: str = "", streaming: bool = False) -> str:
        return f"/model/{quote(model, safe='')}/{self.stream_action if streaming else self.turn_action}"

    @override
    def recognizes_client(self, path: str, headers: Mapping[str, str]) -> bool:
        return path.startswith(("/model/", "/guardrail/", "/async-invoke", self.model_list_path))

    @override
    def _adapt_side_fields(self, fields: Mapping[str, bytes], quirks: object) -> dict[str, bytes]:
        return dict(fields)  # Bedrock rejects a `stream` field.

    @override
    def get_error_message(self, body: Json) -> str:
        return get_string(body, "message") or get_string(body, "Message") or super().get_error_message(body)

    @override
    def is_error_body(self, body: Json) -> bool:
        return bool(self.get_error_message(body))

    @override
    def build_count_reply(self, token_count: int) -> Json:
        return {"inputTokens": token_count}

    @override
    def build_error_body(self, error: FoldlineError) -> Json:
        message = f"Foldline: {error}"
        if isinstance(error, Overflow):  # Clients look for Bedrock's wording or for Anthropic's.
            overflow = f"prompt is too long: {error.tokens} tokens > {error.limit} maximum"
            message = f"Input is too long for requested model: {overflow}. {message}"
        is_server_error = error.status >= HTTPStatus.INTERNAL_SERVER_ERROR
        default_name = "InternalServerException" if is_server_error else "ValidationException"
        return {"__type": _EXCEPTION_NAMES_BY_STATUS.get(error.status, default_name), "message": message}

    @override
    def encode_error_stream(self, body: Json) -> bytes:
        name = get_string(body, "__type") or get_string(get_object(body, "error"), "type")
        name = name[:1].upper() + name[1:]
        if name not in _STREAM_EXCEPTION_NAMES:
            name = "InternalServerException"
        error = {"type": name[0].lower() + name[1:], "message": self.get_error_message(body)}
        return self.framing.encode_event({"type": "error", "error": error})
