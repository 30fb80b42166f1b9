"""Builds the requests to remote shields and applies their rewrites."""

from collections.abc import Generator, Sequence

from foldline.errors import Unavailable
from foldline.pipeline.screen_state import ScreeningState
from foldline.shields.base import RemoteShield, ShieldRequest, ShieldResult
from foldline.shields.decisions import ShieldDecision
from foldline.shields.segments import TextSegment, is_json_object
from foldline.view.item_editing import WITHHELD_TEXT, compute_text_id
from foldline.view.state import Verdict

# A computation that yields a request whenever it needs a remote shield, and returns a `T`.
type ShieldCalls[T] = Generator[ShieldRequest, ShieldResult, T]

_MAX_CONTEXT_ITEMS = 16


class RemoteEvaluator:
    """Ensures that a shield with `rewrites_text` has seen each string before any model does.

    Items that such a shield does not evaluate are queued, and are sent as context of its next request.
    """

    def __init__(self, state: ScreeningState) -> None:
        self._state = state
        self._rewriting_shields = [
            shield for shield in state.shields.values() if not shield.is_local and shield.rewrites_text
        ]
        self._queued_indices: dict[str, list[int]] = {shield.fingerprint: [] for shield in self._rewriting_shields}
        self._sent_slots: set[tuple[str, int, int]] = set()  # fingerprint, item index and slot index

    def evaluate_segments(self, shield: RemoteShield, index: int, segments: Sequence[TextSegment]) -> ShieldCalls[bool]:
        """Return whether `shield` blocks `segments` of the item at `index`."""
        if not shield.rewrites_text:
            yield from self.flush_queues()
        return (yield from self._send_request(shield, index, self._state.render_segments(index, segments)))

    def queue_for_rewriting(self, shield: RemoteShield, index: int) -> None:
        """Queue the item at `index` if a model would get text from it that `shield` has not seen."""
        state = self._state
        key = state.get_decision_key(shield, index)
        stored = state.stored_decisions.get(key)
        # The rewrites of withheld text are not stored, so they are requested again once it is unblocked.
        if stored and key in state.decisions and not stored.is_unblocked:
            return
        slots = ((shield.fingerprint, index, segment.slot_index) for segment in state.render_segments(index))
        if not self._sent_slots.issuperset(slots):
            self._queued_indices[shield.fingerprint].append(index)

    def flush_queues(self) -> ShieldCalls[None]:
        """Send the queued items for their rewrites only. A block in the result is ignored."""
        for shield in self._rewriting_shields:
            queue = self._queued_indices[shield.fingerprint]
            while queue:
                index = queue.pop()
                if subject := self._state.render_segments(index):
                    yield from self._send_request(shield, index, subject)

    def _send_request(self, shield: RemoteShield, index: int, subject: list[TextSegment]) -> ShieldCalls[bool]:
        state = self._state
        queue = self._queued_indices.get(shield.fingerprint, [])
        recent_indices = range(max(index - _MAX_CONTEXT_ITEMS, state.history.body_start), index)
        context_indices = sorted({*recent_indices, *queue} - state.dropped_indices)
        context = [state.render_segments(context_index) for context_index in context_indices]
        result = yield ShieldRequest(shield, context, subject)
        if shield.rewrites_text:
            first_sent_indices = {*queue, index}
            for sent_index, segments in zip([*context_indices, index], [*context, subject], strict=True):
                self._apply_rewrites(shield, sent_index, segments, result, sent_index in first_sent_indices)
            queue.clear()
        return result.blocked

    def _apply_rewrites(
        self, shield: RemoteShield, index: int, segments: list[TextSegment], result: ShieldResult, is_first_sent: bool
    ) -> None:
        """Apply `result.rewrites` to `segments`. For `is_first_sent`, record a decision even if nothing changed."""
        state = self._state
        self._sent_slots.update((shield.fingerprint, index, segment.slot_index) for segment in segments)
        rewrites = {
            compute_text_id(segment.original_text): _validate_rewrite(segment, result.rewrites[segment.text])
            for segment in segments
            if segment.text in result.rewrites
        }
        verdict = Verdict(rewrites=rewrites) if rewrites else None
        key = state.get_decision_key(shield, index)
        if state.is_blocked(index) and key not in state.decisions:
            # Another shield blocked the prompt before this one evaluated it. A stored decision would let the prompt
            # pass unevaluated once it is unblocked.
            state.apply_verdict(index, verdict)
        elif rewrites or is_first_sent:
            state.record_decision(index, ShieldDecision(*key, previous_node="", verdict=verdict))


def _validate_rewrite(segment: TextSegment, replacement: str) -> str:
    if segment.is_json and not is_json_object(replacement) and is_json_object(segment.text):
        raise Unavailable("a shield's replacement for tool arguments is not a JSON object")
    return replacement or WITHHELD_TEXT  # providers reject empty text
