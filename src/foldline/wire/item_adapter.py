"""The part of `ApiAdapter` that reads and edits items.

`item` is decoded JSON that belongs to the caller. Methods that edit it do so in place.
"""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterable
from typing import Literal

from foldline.wire.codec import Json
from foldline.wire.parts import ContentLocation, ItemTraits, Part, Role
from foldline.wire.requests import RequestFields
lazy from foldline.wire.slots import ItemSlots, Slot


class ItemAdapter(ABC):
    # Reading items

    @abstractmethod
    def get_role(self, item: Json) -> Role: ...

    @abstractmethod
    def parse_parts(self, item: Json) -> list[Part]: ...

    @abstractmethod
    def get_traits(self, item: Json, raw: bytes, role: Role) -> ItemTraits:
        """Return the traits of `item`, whose encoded form is `raw`."""

    @abstractmethod
    def find_slots(self, item: Json) -> ItemSlots:
        """Return every string of `item` (or of a reply) that the protocol does not need unchanged."""

    @abstractmethod
    def locate_texts(self, item: Json) -> list[ContentLocation]:
        """Return the locations of a message's text blocks. Stored verdicts refer to them by index."""

    @abstractmethod
    def locate_results(self, item: Json) -> list[ContentLocation]:
        """Return the location of the content of each `result` part."""

    @abstractmethod
    def get_result_text(self, location: ContentLocation) -> str: ...

    @abstractmethod
    def find_result_slots(self, location: ContentLocation) -> list[Slot]: ...

    @abstractmethod
    def estimate_media_tokens(self, block: Json) -> int:
        """Estimate the tokens of one element of `ItemSlots.media`."""

    @abstractmethod
    def normalize_item(self, item: Json) -> Json:
        """Return a copy of `item` that is equal for all spellings that a client varies. Stored keys hash it."""

    @abstractmethod
    def strip_volatile_fields(self, item: Json) -> Json:
        """Return a copy of `item` without what clients drop or change when they resend it. Stored nodes hash it."""

    @abstractmethod
    def remove_cache_markers(self, raw: bytes) -> bytes: ...

    @abstractmethod
    def list_signed_thinking(self, item: Json) -> list[str]:
        """Return the readable reasoning in `item` that has no slot because a signature covers it."""

    @abstractmethod
    def list_tool_servers(self, item: Json) -> list[Json]:
        """Return the objects in `item` that may hold credentials for a tool server."""

    def list_documents(self, item: Json) -> list[str]:
        """Return the text of each document in `item` that citations refer to by index. It is empty for a PDF."""
        return []

    @abstractmethod
    def get_type_name(self, block: Json) -> str:
        """Return the API's name for the type of an item or content block, for display."""

    # Editing items

    @abstractmethod
    def create_message(self, role: Literal["user", "assistant"], text: str) -> Json: ...

    @abstractmethod
    def keep_texts(self, item: Json, text_indices: Container[int], keep_results: bool = True) -> bool:
        """Reduce a message to the texts at `text_indices` and its tool results. Return whether content remains."""

    @abstractmethod
    def append_text(self, item: Json, text: str) -> None:
        """Append `text` to the last text of a message or result. Chat templates may reject a new item."""

    def append_system_text(self, item: Json, text: str) -> None:
        """Append `text` to a system prompt, after its cache markers if it has any, so that its cache stays shared."""
        self.append_text(item, text)

    @abstractmethod
    def replace_result(self, location: ContentLocation, text: str) -> None:
        """Replace a result's content with `text`, unless the protocol allows no text there."""

    @abstractmethod
    def drop_results(self, item: Json) -> bool:
        """Remove the tool results from a user message. Return whether content remains."""

    def relax_schemas(self, item: Json, includes_non_strict: bool = False) -> bool:
        """Remove the string constraints that the provider would enforce on a placeholder. Return whether it had any.

        With `includes_non_strict`, also remove those of tools that are not strict, which some local servers enforce.
        """
        return False

    def drop_thinking(self, item: Json) -> bool:
        """Remove reasoning whose signature covers the preceding items. Return whether content remains."""
        return True

    def shows_reasoning_requirement(self, raw_item: bytes) -> bool:
        """Return whether a client's item has reasoning in the form of an upstream that requires it back."""
        return False

    def create_acknowledgement(self, text: str, requires_reasoning: bool) -> Json | None:
        """Return an assistant message to put between two user messages, or None if they must stay adjacent."""
        return self.create_message("assistant", text)

    def must_close_tool_loop(self, request: RequestFields) -> bool:
        """Return whether a tool loop whose thinking was dropped must end its turn before the model can continue."""
        return False

    def arrange_items(self, items: Iterable[tuple[Role, bytes]]) -> list[bytes]:
        """Return encoded `items`, from which others were removed, in an order that the provider accepts."""
        return [raw for _, raw in items]
