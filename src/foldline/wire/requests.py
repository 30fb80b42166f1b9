"""The request types that adapters read and build."""

from collections.abc import Mapping
from typing import Any, Protocol

from msgspec import Struct, field

from foldline.wire.codec import Json, decode_json


class RequestFields(Protocol):
    """The top-level fields of a request body, apart from its items."""

    def has_field(self, name: str) -> bool: ...

    def get_field(self, name: str) -> Any:
        """Return the decoded value of the field, or None if it is absent."""


class ApiRequest(Struct, frozen=True):
    """A request that Foldline itself sends to a provider."""

    path: str
    body: bytes
    headers: dict[str, str] = field(default_factory=dict)  # Added to the client's headers, overriding them.


class SummaryOptions(Struct, frozen=True, kw_only=True):
    model: str
    streaming: bool
    max_tokens: int
    require_limit: bool  # If false, the summary request has an output limit only if the client's request has one.
    forbid_tools: bool


def get_object_field(request: RequestFields, name: str) -> Json:
    """Return the field `name` of `request` if it is an object, else an empty object."""
    value = request.get_field(name)
    return value if isinstance(value, dict) else {}


def decode_object_field(fields: Mapping[str, bytes], name: str) -> Json:
    """Return the encoded field `name` of `fields` if it is an object, else an empty object."""
    value = decode_json(fields.get(name, b"null"))
    return value if isinstance(value, dict) else {}
