"""The API-independent contents of an item, and the separation of a user's text from text that a host injected."""

import re
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from foldline.wire.codec import Json

# `reasoning` is a whole item that a client may drop. `other` is a control item or an item of unknown type.
type Role = Literal["system", "user", "model", "reasoning", "result", "other"]
type PartKind = Literal["system", "host", "user", "assistant", "call", "result"]

OUTPUT_ROLES: tuple[Role, ...] = ("model", "reasoning")

_HOST_TEXT_START = re.compile(
    r"\s*(# AGENTS\.md instructions|<(system-reminder|environment_context|user_instructions|turn_aborted"
    r"|local-command-\w+|task-notification|subagent_notification|skill|session_context|hook_context|state_snapshot)>)"
)
_HOST_BLOCK_START = re.compile(
    r"<(system-reminder|environment_context|user_instructions|hook_context)>|# AGENTS\.md instructions"
)
_HOST_BLOCK = re.compile(rf"\s*(?:{_HOST_BLOCK_START.pattern}).*?</(?(1)\1|INSTRUCTIONS)>\s*", re.DOTALL)


class Part(Struct, frozen=True, gc=False):
    """A text block, tool call or tool result. The kind `host` is text that a host injected into a user message."""

    kind: PartKind
    text: str  # For a call, its arguments as JSON or free text.
    name: str = ""  # The tool name of a call.
    call_id: str = ""  # Pairs a call with its result. Some clients send none.
    failed: bool | None = None  # The client flagged this result as an error. None if the API has no such flag.


class ContentLocation(NamedTuple):
    """The position of a text or tool result inside a decoded item."""

    holder: Json
    key: str

    @property
    def value(self) -> Any:
        return self.holder.get(self.key)


class ItemTraits(Struct, frozen=True, gc=False):
    """Properties of an item that its parts do not show."""

    has_thinking: bool = False  # Contains reasoning whose signature covers the preceding items.
    defines_tools: bool = False  # Loads tool definitions that later calls depend on.
    is_compaction: bool = False  # Is the provider's own summary of the preceding items.
    is_directive: bool = False  # Changes the tools or settings for the rest of the conversation.
    has_tool_schemas: bool = False  # Contains schemas, whose keys and punctuation are billed too.
    constrains_strings: bool = False  # Has a schema that `ApiAdapter.relax_schemas` would change.


def classify_user_text(text: str) -> Part:
    """Return `text` as one part, of kind `host` if it starts with a host's marker and `user` otherwise."""
    return Part("host" if _HOST_TEXT_START.match(text) else "user", text)


def find_user_span(text: str) -> slice:
    """Return the span of `text` that the user wrote. A host may have joined its instructions to either end."""
    start = _skip_host_blocks(text, 0)
    if _HOST_TEXT_START.match(text, start):
        return slice(0, 0)
    next_block = _HOST_BLOCK_START.search(text, start)
    if next_block and _skip_host_blocks(text, next_block.start()) == len(text):
        return slice(start, next_block.start())
    return slice(start, len(text))


def split_user_text(text: str) -> list[Part]:
    """Return the parts of a user message's `text`: a `host` part and a `user` part if it starts with host blocks."""
    part = classify_user_text(text)
    if part.kind == "user":
        return [part]
    span = find_user_span(text)
    if not text[span]:
        return [part]
    return [Part("host", text[: span.start] + text[span.stop :]), Part("user", text[span])]


def _skip_host_blocks(text: str, offset: int) -> int:
    while block := _HOST_BLOCK.match(text, offset):
        offset = block.end()
    return offset
