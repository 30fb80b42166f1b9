"""Stage 8: decide whether a changed view can fix an upstream's error."""

from msgspec import Struct
from msgspec.structs import replace

from foldline.pipeline.budget import UNLIMITED_TOKENS
from foldline.pipeline.layout import apply_layout_change
from foldline.pipeline.state import TurnState
from foldline.view.render import View
from foldline.wire.overflow import OverflowDetails, may_report_error, parse_overflow_error
from foldline.wire.profiles import parse_rejection_quirks

_MAX_ERROR_BYTES = 4096  # some relays report an overflow with status 200; a larger body is a reply


class CompactAndRetry(Struct, frozen=True):
    overflow: OverflowDetails


class DropThinkingAndRetry(Struct, frozen=True):
    """The history has thinking that was signed over a prefix which Foldline has changed."""


class KeepReasoningAndRetry(Struct, frozen=True):
    """The upstream requires the reasoning that Foldline dropped, or that a message of Foldline's lacks."""


type RetryAction = CompactAndRetry | DropThinkingAndRetry | KeepReasoningAndRetry


def choose_retry(state: TurnState, status: int, body: bytes) -> RetryAction | None:
    """Return None if the response goes to the client as it is."""
    if status == 200 and (len(body) >= _MAX_ERROR_BYTES or not may_report_error(body)):
        return None
    view = state.view
    if view.api.is_thinking_signature_error(status, body) and view.items != view.history.items:
        return DropThinkingAndRetry()
    if "requires_reasoning" in parse_rejection_quirks(status, body) and view.items != view.history.items:
        return KeepReasoningAndRetry()
    overflow = parse_overflow_error(status, body)
    return None if overflow is None else choose_overflow_retry(state, overflow)


def choose_overflow_retry(state: TurnState, overflow: OverflowDetails) -> RetryAction | None:
    return CompactAndRetry(overflow) if state.context.config.fold.enabled else None


def apply_retry_action(state: TurnState, action: RetryAction) -> TurnState:
    match action:
        case CompactAndRetry(overflow) if overflow.is_media_limit:
            return replace(state, budget=replace(state.budget, retry_limit=_compute_media_retry_limit(state.view)))
        case CompactAndRetry(overflow):
            return replace(state, budget=state.budget.record_overflow(overflow, state.view.token_count))
        case DropThinkingAndRetry():
            return apply_layout_change(state, replace(state.view.layout, requires_reasoning=False), "thinking")
        case KeepReasoningAndRetry():
            return apply_layout_change(state, replace(state.view.layout, requires_reasoning=True), "thinking")


def _compute_media_retry_limit(view: View) -> int:
    """Return a view size that leaves out at least the older half of the items with media. The window is unaffected."""
    items = view.items
    media_indices = [index for index, item in enumerate(items) if item.has_media]
    if not media_indices:
        return UNLIMITED_TOKENS
    removed_items = items[view.history.body_start : media_indices[(len(media_indices) - 1) // 2] + 1]
    removed_tokens = sum(item.token_count for item in removed_items)
    if len(media_indices) == 1:  # one item has all the media, and truncation can keep some of its results
        removed_tokens -= items[media_indices[0]].token_count // 2
    return view.token_count - removed_tokens
