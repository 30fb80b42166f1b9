"""The values that tests give to the provider and get from it and from an agent."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from .bodies import get_items
from .json_values import extract_text


@dataclass(eq=False)
class RecordedRequest:
    """A request as the provider received it."""

    api: str | None
    method: str
    path: str
    query: dict = field(repr=False)
    headers: Mapping = field(repr=False)
    raw_body: bytes = field(repr=False)
    body: object = field(repr=False)
    target: str = field(default="", repr=False)  # the path and query, percent-encoded as they were sent
    kind: str = "other"  # or "turn", "summary", "compaction", "count", "rejected", "unsupported", "overflowed"
    model: str | None = None  # from the body or the path
    input_tokens: int = 0
    cached_tokens: int = 0
    status: int | None = None  # None until the provider responds
    rejection_reason: str | None = None
    binds_thinking: bool = True  # the upstream checks a thinking block's signature against the preceding items
    disconnected: bool = False  # the client closed the connection before the response ended

    @property
    def items(self):
        return get_items(self.body)

    @cached_property
    def text(self):
        """Every decoded string of the body."""
        return extract_text(self.body)

    @property
    def last_item_text(self):
        return extract_text(self.items[-1:])


@dataclass
class Reply:
    """A model reply, and optionally a fault that interrupts it."""

    text: str = ""
    # Each is (name, arguments[, namespace]). String arguments are sent verbatim: a custom tool call in Responses.
    calls: list = field(default_factory=list)
    thinking: str | bool | None = None  # the text; None: if the request enables thinking; False: never
    hit_token_limit: bool = False
    delay_seconds: float = 0  # before the headers
    event_interval_seconds: float = 0
    input_tokens: int | None = None  # reported instead of the provider's count
    headers: dict = field(default_factory=dict)

    # The faults below occur after `fault_index` events. The default is half the events, or half a JSON body.
    fault_index: int | None = None
    stall_seconds: float = 0
    invalid_bytes: bytes = b""
    error: object = None  # a message or an error body, sent as the last event
    reset: bool = False  # close the connection
    truncate: bool = False  # end the response early but cleanly


@dataclass
class RawResponse:
    """A response with a given status and body.

    A str `body` is wrapped in the API's error format, bytes are sent verbatim, and any other value is sent as JSON.
    """

    status: int
    body: object = "The scripted provider failed."
    headers: dict = field(default_factory=dict)
    in_stream: bool = False  # answer a streaming request with status 200 and an error event
    delay_seconds: float = 0


class Failure(RawResponse):
    """An error response."""


class RenderedReply(NamedTuple):
    """One reply both as a JSON body and as stream events."""

    body: dict
    events: list


class ToolCall(NamedTuple):
    id: str
    name: str
    arguments: object


@dataclass(kw_only=True)
class AgentResponse:
    """A reply as an agent parsed it."""

    text: str
    calls: list[ToolCall]
    thinking: str
    stop_reason: str
    usage: dict  # in the API's format
    input_tokens: int  # including `cached_tokens`
    cached_tokens: int
    headers: Mapping = field(repr=False)
    events: list[dict] = field(repr=False)  # empty unless streamed
    items: list[dict] = field(repr=False)  # what the reply adds to the history
