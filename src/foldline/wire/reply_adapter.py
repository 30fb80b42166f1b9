"""The part of `ApiAdapter` that reads and builds replies, streams and errors.

`reply` is decoded JSON that belongs to the caller. Methods that edit it do so in place.
"""

from abc import abstractmethod
from typing import ClassVar, Literal

from foldline.errors import FoldlineError
from foldline.wire.codec import Json
from foldline.wire.framing import StreamFraming
from foldline.wire.item_adapter import ItemAdapter
from foldline.wire.requests import RequestFields
from foldline.wire.usage import Usage
lazy from foldline.redact import Restorer
lazy from foldline.wire.slots import restore_slots
lazy from foldline.wire.stream_parser import StreamParser

# Why a reply ended. `unstated`: it gives no reason. `abnormal`: a filter, an error, or a reason that is not known.
type StopKind = Literal["complete", "output_limit", "unstated", "abnormal"]


class ReplyAdapter(ItemAdapter):
    usage_field: ClassVar[str] = "usage"  # The reply field that holds the token counts.
    framing: ClassVar[StreamFraming]
    keep_alive_frame: ClassVar[bytes]  # A frame that clients ignore.

    # Reading replies

    @abstractmethod
    def get_output_items(self, reply: Json) -> list[Json]:
        """Return `reply` as the items that a client appends to its history."""

    @abstractmethod
    def get_stop_kind(self, reply: Json) -> StopKind: ...

    @abstractmethod
    def get_usage(self, reply: Json) -> Usage: ...

    def select_usage_fields(self, reply: Json) -> Json:
        """Return the fields that give another reply the usage of `reply`."""
        return {self.usage_field: reply[self.usage_field]} if reply.get(self.usage_field) else {}

    def count_repeated_input(self, reply: Json) -> int:
        """Return the input usage of the provider's further passes, or all input usage if that cannot be separated."""
        return 0

    @abstractmethod
    def add_input_tokens(self, reply: Json, token_count: int) -> None:
        """Increase the input usage that `reply` reports by `token_count`."""

    def restore_reply(self, reply: Json, restorer: Restorer) -> bool:
        """Replace the placeholders in `reply`, except in reasoning. Return whether `reply` changed."""
        return restore_slots(self.find_slots(reply), restorer)

    def copy_signed_thinking(self, rejected_reply: Json, corrected_reply: Json) -> bool:
        """Replace the thinking of `corrected_reply`, which is signed over a request that later turns do not extend.

        Return whether `corrected_reply` changed.
        """
        return False

    @abstractmethod
    def create_stream_parser(self, restorer: Restorer, extra_input_tokens: int = 0) -> StreamParser: ...

    @abstractmethod
    def is_error_reply(self, reply: Json) -> bool:
        """Return whether `reply`, received with status 200, reports an error."""

    @abstractmethod
    def is_error_body(self, body: Json) -> bool:
        """Return whether `body` describes an error in a form that `encode_error_stream` can forward."""

    @abstractmethod
    def get_error_message(self, body: Json) -> str:
        """Return the message in an error `body` of this API's format."""

    @abstractmethod
    def is_thinking_signature_error(self, status: int, body: bytes) -> bool:
        """Return whether the provider rejected signed thinking because the items before it changed."""

    # Building replies

    @abstractmethod
    def build_text_reply(self, model: str, text: str) -> Json:
        """Return a complete reply that contains `text` and reports no usage."""

    def build_refusal_reply(self, model: str, text: str, request: RequestFields) -> Json:
        """Return a shield's refusal. It is plain text, unless the client would parse text as structured output."""
        return self.build_text_reply(model, text)

    @abstractmethod
    def build_recorded_reply(self, model: str, output_items: list[Json], usage: Usage) -> Json:
        """Return a reply from which `get_output_items` and `get_usage` read `output_items` and `usage`."""

    @abstractmethod
    def build_count_reply(self, token_count: int) -> Json: ...

    @abstractmethod
    def build_error_body(self, error: FoldlineError) -> Json: ...

    @abstractmethod
    def encode_reply_stream(self, reply: Json, request: RequestFields) -> bytes:
        """Return `reply`, from `build_text_reply` or `build_refusal_reply`, as the stream that `request` expects."""

    @abstractmethod
    def encode_error_stream(self, body: Json) -> bytes:
        """Return the frames that end a stream with the error `body`."""
