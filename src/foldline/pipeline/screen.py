"""Stage 3: apply the shields to the new items of a turn.

It performs no I/O. `screen_entries` yields a `ShieldRequest` for each call to a remote shield, and its driver sends
back the `ShieldResult`.
"""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from foldline.pipeline.screen_quotations import QuotationFilter
from foldline.pipeline.screen_remote import RemoteEvaluator, ShieldCalls
from foldline.pipeline.screen_state import PriorDecisions, ScreeningState, get_decision_node, get_previous_node
from foldline.redact import apply_edits
from foldline.shields.base import AnyShield, ShieldRequest, ShieldResult, matches_texts
from foldline.shields.decisions import DecisionKey, ShieldDecision
from foldline.shields.media import list_prompt_media_ids
from foldline.shields.segments import SCREENED_CONTENT_BY_KIND, TextSegment, get_withheld_replacement
from foldline.view.history import History
from foldline.view.item_editing import compute_text_id
from foldline.view.state import Entry, Verdict
from foldline.wire.user_replies import is_user_reply

_MAX_ROUND_ITEMS = 200  # between a call and its result
_NO_PRIOR_DECISIONS = PriorDecisions()
_UNJUDGED_VERDICT = Verdict("unjudged", blocked=True)


class ScreeningResult(Struct, frozen=True):
    entries: list[Entry]  # with verdicts, and with edits that remove quotations
    decisions: list[ShieldDecision]  # to store; includes the prior decisions that were reused
    unjudged_nodes: frozenset[str] = frozenset()  # set by `screen_entries_locally`


type Screening = ShieldCalls[ScreeningResult]


def list_decision_keys(history: History, new_indices: Sequence[int], shields: Sequence[AnyShield]) -> list[DecisionKey]:
    """Return the keys to load for `PriorDecisions.by_key`."""
    return [(shield.fingerprint, get_decision_node(history, index)) for shield in shields for index in new_indices]


def list_previous_nodes(history: History, new_indices: Sequence[int]) -> list[str]:
    """Return the node before each new user item. Blocks on their other children are `PriorDecisions.other_blocks`."""
    return [get_previous_node(history, index) for index in new_indices if history.items[index].role == "user"]


def screen_entries(
    history: History,
    entries: Sequence[Entry],
    new_indices: Sequence[int],
    shields: Sequence[AnyShield],
    prior: PriorDecisions = _NO_PRIOR_DECISIONS,
) -> Screening:
    """Apply `shields` to the items at `new_indices`, which must be ascending. `entries` must be masked already."""
    state = ScreeningState(history, entries, shields, prior)
    yield from _Screener(state).screen_items(new_indices)
    return ScreeningResult(state.entries, list(state.decisions.values()))


def advance_screening(screening: Screening, result: ShieldResult | None = None) -> ShieldRequest | ScreeningResult:
    """Run `screening` up to its next request or its end. `result` answers the previous request, if there was one.

    This never raises `StopIteration`, which a future cannot carry from a worker thread.
    """
    try:
        return next(screening) if result is None else screening.send(result)
    except StopIteration as stop:
        screening_result: ScreeningResult = stop.value
        return screening_result


def screen_entries_locally(
    history: History,
    entries: Sequence[Entry],
    new_indices: Sequence[int],
    shields: Sequence[AnyShield],
    prior: PriorDecisions = _NO_PRIOR_DECISIONS,
) -> ScreeningResult:
    """Run `screen_entries` without calling remote shields. The resulting decisions must not be stored.

    Each node that lacks a remote shield's stored decision is listed in `unjudged_nodes`, and is blocked if it is a
    prompt.
    """
    screening = screen_entries(history, entries, new_indices, shields, prior)
    step = advance_screening(screening)
    while isinstance(step, ShieldRequest):
        step = advance_screening(screening, ShieldResult(blocked=False))

    remote_fingerprints = {shield.fingerprint for shield in shields if not shield.is_local}
    unjudged_nodes = frozenset(
        decision.node
        for decision in step.decisions
        if decision.shield_fingerprint in remote_fingerprints and decision.key not in prior.by_key
    )
    for index in new_indices:
        if history.nodes[index] in unjudged_nodes and history.items[index].is_prompt:
            step.entries[index] = replace(step.entries[index], verdict=_UNJUDGED_VERDICT)
    return replace(step, unjudged_nodes=unjudged_nodes)


class _Screener:
    """Makes each shield's decision on each new item."""

    def __init__(self, state: ScreeningState) -> None:
        self._state = state
        self._quotations = QuotationFilter(state)
        self._remote = RemoteEvaluator(state)

    def screen_items(self, new_indices: Sequence[int]) -> ShieldCalls[None]:
        state = self._state
        for index in new_indices:
            is_request_field = index < state.history.body_start and state.history.items[index].role != "system"
            if is_request_field or index in state.dropped_indices:
                continue
            repeating_shields = self._quotations.filter_item(index)
            for shield in state.shields.values():
                if not state.is_blocked(index):
                    yield from self._decide_item(shield, index, is_repeat=shield.fingerprint in repeating_shields)
                if not shield.is_local and shield.rewrites_text:
                    self._remote.queue_for_rewriting(shield, index)
            if state.is_blocked(index):
                state.drop_blocked_turn(index)
        yield from self._remote.flush_queues()

    def _decide_item(self, shield: AnyShield, index: int, is_repeat: bool) -> ShieldCalls[None]:
        """Record the decision of `shield` on the item at `index`. With `is_repeat`, its prompt is blocked unasked."""
        state = self._state
        key = state.get_decision_key(shield, index)
        if stored := state.stored_decisions.get(key):
            state.record_decision(index, stored)
            return
        selected = self._select_segments(shield, index)
        if not selected:
            return

        verdict = Verdict(shield.name)
        blocked_texts: tuple[str, ...] = ()
        message = selected.get("user")
        if message and (is_repeat or (yield from self._evaluate_segments(shield, index, message))):
            verdict, blocked_texts = yield from self._classify_blocked_segments(shield, index, message, is_repeat)
        output = selected.get("assistant")
        if output and (yield from self._evaluate_segments(shield, index, output)):
            matched_segments = [segment for segment in output if shield.is_local and shield.matches_text(segment.text)]
            verdict = replace(verdict, rewrites=_build_withholding_rewrites(matched_segments or output))
        for result_index, group in groupby(selected.get("tool_results", ()), attrgetter("part_index")):
            result = list(group)
            if (yield from self._evaluate_segments(shield, index, result)):
                verdict = replace(
                    verdict,
                    withheld_result_indices=(*verdict.withheld_result_indices, result_index),
                    rewrites=verdict.rewrites | _build_withholding_rewrites(result),
                )

        if verdict != Verdict(shield.name):
            previous_node = get_previous_node(state.history, index)
            media_ids = list_prompt_media_ids(state.history.api, state.history.items[index]) if verdict.blocked else ()
            decision = ShieldDecision(*key, previous_node, verdict, blocked_texts, blocked_media_ids=media_ids)
            state.record_decision(index, decision)
        elif not shield.is_local:  # a local check is cheaper to repeat than to store
            state.record_decision(index, ShieldDecision(*key, previous_node=""))

    def _select_segments(self, shield: AnyShield, index: int) -> dict[str, list[TextSegment]]:
        """Return the segments that `shield` evaluates, by the value of `on` that selects them."""
        is_head_item = index < self._state.history.body_start
        selected: dict[str, list[TextSegment]] = {}
        for segment in self._state.get_segments(index):
            content = SCREENED_CONTENT_BY_KIND.get(segment.kind)
            is_selected = content in shield.on or ("user" in shield.on and self._is_user_reply(index, segment))
            if content and is_selected and not (is_head_item and content == "user"):
                selected.setdefault(content, []).append(segment)
        return selected

    def _is_user_reply(self, index: int, segment: TextSegment) -> bool:
        """Return whether `segment` is a tool result that holds the user's words. A match withholds the result."""
        if segment.kind != "result":
            return False
        items = self._state.history.items
        earlier_items = (items[earlier] for earlier in range(index, max(index - _MAX_ROUND_ITEMS, -1), -1))
        tool_names = (call.name for item in earlier_items for call in item.calls if call.call_id == segment.call_id)
        return is_user_reply(next(tool_names, ""), segment.text)

    def _classify_blocked_segments(
        self, shield: AnyShield, index: int, message: list[TextSegment], is_repeat: bool
    ) -> ShieldCalls[tuple[Verdict, tuple[str, ...]]]:
        """Return the verdict and the blocked texts for `message`, the blocked segments of a user item.

        Each host segment that passes `shield` by itself is kept. If only host segments fail, they are withheld and the
        prompt is not blocked.
        """
        prompt = [segment for segment in message if segment.kind == "user"]
        matched_segments = []
        kept_indices = []
        for segment in message:
            if segment.kind != "host":
                continue
            if len(message) == 1 or (yield from self._evaluate_segments(shield, index, [segment])):
                matched_segments.append(segment)
            else:
                kept_indices.append(segment.part_index)
        if matched_segments and not is_repeat and not (yield from self._evaluate_segments(shield, index, prompt)):
            return Verdict(shield.name, rewrites=_build_withholding_rewrites(matched_segments)), ()

        if not shield.rewrites_text:
            kept_indices += yield from self._keep_joined_instructions(shield, index, prompt)
        verdict = Verdict(shield.name, blocked=True, kept_text_indices=tuple(kept_indices) if prompt else ())
        return verdict, tuple(segment.authored_text for segment in prompt + matched_segments if segment.authored_text)

    def _keep_joined_instructions(
        self, shield: AnyShield, index: int, prompt: list[TextSegment]
    ) -> ShieldCalls[list[int]]:
        """Remove the user's text from each segment of `prompt` that also holds a host's instructions.

        Return the part indices of those whose remainder passes `shield`. A rewritten segment is skipped, because its
        replacement contains the user's text too.
        """
        rewrites = (self._state.entries[index].verdict or Verdict()).rewrites
        kept_indices = []
        for segment in prompt:
            text = segment.unedited_text
            if segment.authored_text == text.strip() or compute_text_id(text) in rewrites:
                continue
            removal = self._state.remove_authored_text(index, segment)
            remainder = replace(segment, text=apply_edits(text, [removal]), original_text=text)
            if not (yield from self._evaluate_segments(shield, index, [remainder])):
                kept_indices.append(segment.part_index)
        return kept_indices

    def _evaluate_segments(self, shield: AnyShield, index: int, segments: list[TextSegment]) -> ShieldCalls[bool]:
        """Return whether `shield` blocks `segments`. Text that was unblocked in this conversation is exempt."""
        unblocked_texts = {
            text
            for block in self._state.conversation_blocks
            if block.is_unblocked and block.shield_fingerprint == shield.fingerprint
            for text in block.blocked_texts
        }
        if unblocked_texts:
            segments = [segment for segment in segments if segment.authored_text not in unblocked_texts]
        if not segments:
            return False
        if shield.is_local:
            return matches_texts(shield, [segment.text for segment in segments])
        return (yield from self._remote.evaluate_segments(shield, index, segments))


def _build_withholding_rewrites(segments: list[TextSegment]) -> dict[str, str]:
    return {compute_text_id(segment.unedited_text): get_withheld_replacement(segment.is_json) for segment in segments}
