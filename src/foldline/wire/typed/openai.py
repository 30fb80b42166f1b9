"""The adapter methods that OpenAI's two APIs share."""

from collections.abc import Container, Mapping
from typing import ClassVar, override
lazy from http import HTTPStatus

from foldline.errors import FoldlineError
from foldline.wire.codec import Json, get_integer, get_object, omit_keys
from foldline.wire.profiles import Quirk
from foldline.wire.providers import PROVIDERS
from foldline.wire.requests import RequestFields
from foldline.wire.typed.adapter import TypedApiAdapter
from foldline.wire.usage import Usage


class OpenAiAdapter(TypedApiAdapter):
    provider = PROVIDERS["openai"]
    shares_window_with_output = True

    usage_keys: ClassVar[tuple[str, str]]  # Of the input and the output token count.

    @override
    def uses_reasoning(self, request: RequestFields | None) -> bool:
        return True  # A reasoning model reasons without being asked, and the request does not identify one.

    @override
    def _adapt_side_fields(self, fields: Mapping[str, bytes], quirks: Container[Quirk]) -> dict[str, bytes]:
        if "rejects_output_limit" in quirks:
            fields = omit_keys(fields, *self.output_limit_fields)
        if "rejects_stream_options" in quirks:
            fields = omit_keys(fields, "stream_options")
        return super()._adapt_side_fields(fields, quirks)

    @override
    def get_usage(self, reply: Json) -> Usage:
        input_key, output_key = self.usage_keys
        usage = get_object(reply, "usage")
        details = get_object(usage, f"{input_key}_details")
        return Usage(
            input=get_integer(usage, input_key),
            cache_read=get_integer(details, "cached_tokens"),
            cache_write=get_integer(details, "cache_write_tokens"),
            output=get_integer(usage, output_key),
        )

    @override
    def build_count_reply(self, token_count: int) -> Json:
        return {"object": "response.input_tokens", "input_tokens": token_count}


def build_openai_error(error: FoldlineError, message_prefix: str = "", parameter: str | None = None) -> Json:
    error_type = "server_error" if error.status >= HTTPStatus.INTERNAL_SERVER_ERROR else "invalid_request_error"
    message = f"{message_prefix}Foldline: {error}"
    return {"error": {"message": message, "type": error_type, "param": parameter, "code": error.code}}
