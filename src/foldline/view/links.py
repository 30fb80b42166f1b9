"""Hashes that tell apart the turns at one node, and that find a turn whose request the client does not repeat.

A turn's link hashes its reply and the node of the last model output before its prompt. The next request contains both,
even if the client has removed retrieved context from that prompt. Links and head ids are part of the stored format.
"""

from collections.abc import Sequence
from hashlib import sha256
from itertools import compress
from operator import attrgetter

from msgspec import Struct

from foldline.view.history import History
from foldline.view.items import Item
from foldline.wire.parts import OUTPUT_ROLES

_ID_HEX_DIGITS = 32
_MAX_SCANNED_ITEMS = 128  # bounds the work of a turn inside a long tool loop


class PreviousExchange(Struct, frozen=True):
    """The previous request and its reply, as a history shows them."""

    anchor_index: int  # of that request's newest item
    link: str


def compute_head_id(history: History) -> str:
    """Return a hash of the system prompt."""
    return _hash_parts([item.key for item in history.items[: history.body_start] if item.role == "system"])


def compute_link(history: History, reply_items: Sequence[Item]) -> str | None:
    """Return the link of the turn that answered `history` with `reply_items`, or None if there was no output."""
    last_output = next((item for item in reversed(reply_items) if item.role == "model"), None)
    return _hash_parts([_find_stem(history, len(history.items)), last_output.identity]) if last_output else None


def find_previous_exchange(history: History) -> PreviousExchange | None:
    """Return None if no model output in `history` has another item after it."""
    items = history.items
    end = len(items)
    while end > history.body_start and items[end - 1].role in OUTPUT_ROLES:  # a prefill
        end -= 1
    output_index = next((index for index in _get_recent_indices(history, end) if items[index].role == "model"), None)
    if output_index is None:
        return None
    start = output_index
    while start > history.body_start and items[start - 1].role in OUTPUT_ROLES:
        start -= 1
    return PreviousExchange(start - 1, _hash_parts([_find_stem(history, start), items[output_index].identity]))


def _find_stem(history: History, end: int) -> str:
    """Return the node of the last model output before the last prompt in `history.items[:end]`."""
    indices = _get_recent_indices(history, end)
    recent_items = history.items[indices.stop + 1 : end][::-1]
    if prompt_index := next(compress(indices, map(attrgetter("is_prompt"), recent_items)), None):
        for index in range(prompt_index - 1, indices.stop, -1):
            if history.items[index].role == "model":
                return history.nodes[index]
    return history.api.name if end - history.body_start <= _MAX_SCANNED_ITEMS else history.nodes[end - 1]


def _get_recent_indices(history: History, end: int) -> range:
    return range(end - 1, max(end - _MAX_SCANNED_ITEMS, history.body_start) - 1, -1)


def _hash_parts(parts: list[str]) -> str:
    return sha256(":".join(parts).encode()).hexdigest()[:_ID_HEX_DIGITS]
