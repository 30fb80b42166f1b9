"""The interface through which all other packages use a provider API.

No code outside an adapter knows an API's paths or JSON keys. This module has the methods for endpoints and requests;
those for items and replies are inherited from `ItemAdapter` and `ReplyAdapter`.
"""

from abc import abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from enum import IntEnum
from typing import Any, ClassVar, Literal, Protocol

from msgspec import Struct

from foldline.wire.codec import Json
from foldline.wire.profiles import Quirk
from foldline.wire.prompt_cache import PromptCacheRules
from foldline.wire.providers import Provider
from foldline.wire.reply_adapter import ReplyAdapter
from foldline.wire.requests import ApiRequest, RequestFields, SummaryOptions

# `plain` has text that is not a conversation, such as an embedding's input. `models` lists the provider's models.
# `auxiliary` sends the conversation to a service other than the model, such as a permission classifier.
# `cache` stores the start of a conversation at the provider, for later turns to refer to.
type Operation = Literal["turn", "count", "auxiliary", "cache", "cache_metadata", "compact", "plain", "models"]


class Envelope(Protocol):
    """A body that contains a request instead of being one."""

    def unwrap_body(self, body: bytes) -> tuple[bytes, Callable[[bytes], bytes]]:
        """Return the request in `body`, and a function that wraps another request in the same way."""


class Endpoint(Struct, frozen=True):
    """A matched request path. `model` and `streaming` are set only if the path determines them."""

    api: ApiAdapter
    operation: Operation
    path: str
    model: str = ""
    streaming: bool | None = None
    envelope: Envelope | None = None
    session_field: str = ""  # the field of the request in `envelope` that has the client's session id
    cache_id: str = ""  # of the explicit cache that the path names

    def get_model(self, request: RequestFields) -> str:
        return self.model or self.api.get_model(request)

    def is_streaming(self, request: RequestFields) -> bool:
        return self.api.is_streaming(request) if self.streaming is None else self.streaming


class MatchConfidence(IntEnum):
    """How strongly a request body, without its path, indicates an API."""

    NONE = 0
    POSSIBLE = 1
    LIKELY = 2
    CERTAIN = 3


class ApiAdapter(ReplyAdapter):
    """One provider API. Instances are stateless. tests/wire/test_adapter_contract.py checks each registered one."""

    name: ClassVar[str]  # Stored in the record and hashed into every node.
    provider: ClassVar[Provider]
    items_field: ClassVar[str]  # The request field that lists the items.
    system_field: ClassVar[str] = ""  # The request field that holds the system prompt, if there is one.
    model_field: ClassVar[str] = "model"  # The request field that names the model if the path does not.
    model_list_path: ClassVar[str]
    stores_responses: ClassVar[bool] = False  # A request may refer to stored responses instead of resending them.
    shares_window_with_output: ClassVar[bool] = False  # The input and the output limit must fit the window together.
    prompt_cache: ClassVar[PromptCacheRules] = PromptCacheRules()

    # Endpoints

    @abstractmethod
    def match_endpoint(self, method: str, path: str) -> Endpoint | None: ...

    @abstractmethod
    def get_turn_path(self, model: str = "", streaming: bool = False) -> str: ...

    def get_turn_endpoint(self, model: str = "", streaming: bool = False) -> Endpoint:
        path = self.get_turn_path(model, streaming)
        endpoint = self.match_endpoint("POST", path)
        assert endpoint is not None, f"the adapter {self.name!r} does not match its own turn path {path!r}"
        return endpoint

    def convert_array_query(self, endpoint: Endpoint, query: str) -> str | None:
        """If `query` requests a stream as one JSON array, return the query that requests it in `framing` instead."""
        return None

    def recognizes_client(self, path: str, headers: Mapping[str, str]) -> bool:
        """Return whether a request that matches no conversation endpoint comes from a client of this API."""
        return False

    def is_model_list_path(self, path: str) -> bool:
        return path == self.model_list_path or path.startswith(f"{self.model_list_path}/")

    def select_endpoint(self, endpoint: Endpoint, body: bytes) -> Endpoint:
        """Return the endpoint for `body`, if the path of `endpoint` accepts the requests of several APIs."""
        return endpoint

    @abstractmethod
    def match_body(self, body: Json) -> MatchConfidence: ...

    def convert_for_sdk(self, value: Json) -> Json:
        """Return a request, reply or event as the API's Python SDK represents it, if that is not plain JSON."""
        return value

    # Request fields

    @abstractmethod
    def get_model(self, request: RequestFields) -> str:
        """Return the model that the body names, or an empty string. Callers use `Endpoint.get_model`."""

    @abstractmethod
    def is_streaming(self, request: RequestFields) -> bool:
        """Return whether the body requests a stream. Callers use `Endpoint.is_streaming`."""

    @abstractmethod
    def split_items(self, raw: bytes) -> list[bytes]:
        """Return the encoded items in `raw`, the value of `items_field`. `raw` is `null` if the field is absent."""

    def encode_shorthand(self, item: Json) -> bytes | None:
        """Return the string form of `items_field` for a single `item`, or None if the API has no such form."""
        return None

    @abstractmethod
    def get_field_prefix(self, name: str) -> bytes:
        """Return the JSON that turns the encoded field `name` into an item: prefix, value, closing brace."""

    @abstractmethod
    def get_field_value(self, name: str, item: Json) -> Any:
        """Return the value of the field `name` from the item that `get_field_prefix` made of it."""

    @abstractmethod
    def has_tools_field(self, request: RequestFields) -> bool: ...

    @abstractmethod
    def format_tool_definition(self, name: str, description: str, schema: Json) -> Json: ...

    @abstractmethod
    def list_output_limits(self, request: RequestFields) -> list[int]:
        """Return the value of each output limit that `request` sets, in order of precedence."""

    def get_output_limit(self, request: RequestFields) -> int:
        """Return the number of output tokens that `request` reserves, or 0 if it sets no limit."""
        return next(iter(self.list_output_limits(request)), 0)

    @abstractmethod
    def build_output_limit_change(self, request: RequestFields, token_count: int) -> dict[str, bytes]:
        """Return the encoded fields that set the output limit of `request` to `token_count`."""

    def get_min_output_limit(self, request: RequestFields) -> int:
        """Return the lowest output limit that `build_output_limit_change` can set in `request`, or 0 for any."""
        return 0

    @abstractmethod
    def remove_streaming(self, fields: Json) -> Json:
        """Return `fields` without those that request or configure a stream."""

    @abstractmethod
    def make_standalone(self, fields: Json) -> Json:
        """Return `fields` without those that control delivery or refer to state at the provider."""

    def check_masked_turn(self, request: RequestFields) -> None:
        """Raise FoldlineError if the placeholders in the reply to `request` could not be restored."""
        return

    def get_cache_id(self, request: RequestFields) -> str:
        """Return the id of the explicit cache that precedes the items of `request`, or an empty string."""
        return ""

    def parse_cache_id(self, reply: Json) -> str:
        """Return the id of the cache that a request to a `cache` endpoint created."""
        return ""

    def expects_structured_output(self, request: RequestFields) -> bool:
        """Return whether `request` requires the reply's text to be JSON."""
        return False

    @abstractmethod
    def check_plain_request(self, body: Json) -> None:
        """Raise FoldlineError if `body`, a request to a `plain` endpoint, has input that cannot be masked."""

    @abstractmethod
    def get_plain_model(self, body: Json) -> str: ...

    # Foldline's own requests

    @abstractmethod
    def build_prompt_request(self, model: str, text: str, max_tokens: int) -> ApiRequest:
        """Return a non-streaming request with `text` as its only user message."""

    def infer_quirks(self, request: RequestFields, model: str) -> set[Quirk]:
        """Return the quirks that the client's `request` suggests for Foldline's own requests to `model`."""
        return set()

    def adapt_side_request(self, body: bytes, quirks: Container[Quirk]) -> bytes:
        """Return `body`, one of Foldline's own requests, in the form that an upstream with `quirks` accepts."""
        return body

    def adapt_side_version(self, body: bytes, request: RequestFields) -> bytes:
        """Return `body`, one of Foldline's own requests, with the API version in the client's `request`."""
        return body

    def adapt_side_path(self, path: str, client_path: str) -> str:
        """Return `path`, of one of Foldline's own requests, with the version, project and region of `client_path`."""
        return path

    @abstractmethod
    def uses_reasoning(self, request: RequestFields | None) -> bool:
        """Return whether reasoning may consume the output limit of `request`, or of a prompt request if None."""

    def mark_cache_prefix(self, client_body: bytes, raw_items: Sequence[bytes]) -> Json | None:
        """Return the last of `raw_items` with a cache marker added, or None if no marker is needed or allowed."""
        return None

    def must_keep_tool_choice(self, request: RequestFields, client_body: bytes) -> bool:
        """Return whether forbidding tool calls in a summary request would invalidate the provider's cache."""
        return False

    @abstractmethod
    def build_summary_request(
        self, request: RequestFields, fields: Mapping[str, bytes], options: SummaryOptions
    ) -> ApiRequest:
        """Return a request for a handoff that shares its cached prefix with the client's `request`.

        `fields` are the encoded fields of `request`, with items that end in the summary instruction.
        """

    def build_compaction_request(
        self, model: str, fields: Mapping[str, bytes], headers: Mapping[str, str]
    ) -> ApiRequest | None:
        """Return a request for the provider's own compaction of the items in `fields`, or None if it has none."""
        return None

    def add_compaction_headers(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Return `headers` with those added that a request needs if its items include compaction items."""
        return dict(headers)

    def add_compaction_fields(self, body: bytes, headers: Mapping[str, str]) -> bytes:
        """Return `body` with the compaction headers among `headers`, if the provider reads them from the body."""
        return body

    def parse_compaction_items(self, reply: Json) -> list[Json]:
        """Return the items that replace the history, from the reply to a compaction request."""
        return []
