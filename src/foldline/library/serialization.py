"""Converting a caller's requests, replies and errors, which may contain SDK objects, to what the engine reads."""

from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import msgspec

from foldline.engine import HttpResponse
from foldline.engine.http import build_json_headers
from foldline.errors import FoldlineError
from foldline.wire.codec import encode_json


def convert_to_json(value: object) -> Any:
    """Return a copy of `value` that consists only of JSON types. SDK models may appear at any depth."""
    try:
        return msgspec.to_builtins(value, enc_hook=_convert_custom_object, str_keys=True)
    except (TypeError, RecursionError) as error:
        raise FoldlineError(f"the value cannot be sent as JSON: {error}") from None


def encode_body(value: object) -> bytes:
    return value if isinstance(value, bytes) else encode_json(convert_to_json(value))


def build_reply_response(reply: object) -> HttpResponse:
    return HttpResponse(HTTPStatus.OK.value, build_json_headers(), encode_body(reply))


def extract_error_response(error: object) -> HttpResponse | None:
    """Return the provider's response for an error body, or for an exception of httpx, requests or an SDK.

    Return None for an exception that has no error response.
    """
    if not isinstance(error, BaseException):
        body = error.encode() if isinstance(error, str) else encode_body(error)
        return HttpResponse(HTTPStatus.BAD_REQUEST.value, build_json_headers(), body)
    response: Any = getattr(error, "response", None)
    if isinstance(response, dict) and "Error" in response:  # botocore has parsed it
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", HTTPStatus.BAD_REQUEST.value)
        return HttpResponse.from_json({"message": response["Error"].get("Message", "")}, status)
    with suppress(AttributeError, RuntimeError):  # there is no response, or its streamed body was never read
        if response.status_code >= HTTPStatus.BAD_REQUEST:
            return HttpResponse(response.status_code, build_json_headers(), response.content)
    return None


def _convert_custom_object(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, warnings=False)
    if isinstance(value, Mapping):
        return dict(value)
    raise FoldlineError(f"an object of type `{type(value).__name__}` cannot be sent as JSON")
