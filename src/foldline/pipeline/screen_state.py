"""The working state of one screening run. It edits its own copy of the entries."""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from foldline.redact import Edit, apply_edits
from foldline.shields.base import AnyShield
from foldline.shields.decisions import DecisionKey, ShieldDecision, merge_verdicts
from foldline.shields.quotations import create_removal, merge_removals
from foldline.shields.segments import TextSegment, extract_segments
from foldline.view.blocking import trace_blocked_turns
from foldline.view.history import History
from foldline.view.item_editing import compute_text_id
from foldline.view.state import Entry, Verdict


class PriorDecisions(Struct, frozen=True):
    """The stored decisions that a screening run needs."""

    by_key: Mapping[DecisionKey, ShieldDecision] = {}  # on the new items
    conversation_blocks: Sequence[ShieldDecision] = ()  # of the family, newest first; all that new items may quote
    other_blocks: Sequence[ShieldDecision] = ()  # in any conversation, such as those on siblings of the new items


def get_decision_node(history: History, index: int) -> str:
    """Return the id under which decisions on the item at `index` are stored. Head items are not in the hash chain."""
    return history.nodes[index] if index >= history.body_start else history.items[index].key


def get_previous_node(history: History, index: int) -> str:
    """Return the last node before `index`, skipping reasoning. The API's name stands in for the root."""
    for earlier_index in reversed(range(history.body_start, index)):
        if history.items[earlier_index].role != "reasoning":
            return history.nodes[earlier_index]
    return history.api.name


class ScreeningState:
    def __init__(
        self, history: History, entries: Sequence[Entry], shields: Sequence[AnyShield], prior: PriorDecisions
    ) -> None:
        self.history = history
        self.entries = list(entries)
        # Local shields run first and classifiers last, so that a model gets text only after it has been rewritten.
        ordered_shields = sorted(shields, key=lambda shield: (not shield.is_local, not shield.rewrites_text))
        self.shields = {shield.fingerprint: shield for shield in ordered_shields}
        self.stored_decisions = prior.by_key
        self.conversation_blocks = self._filter_current_decisions(prior.conversation_blocks)
        self.other_blocks = self._filter_current_decisions(prior.other_blocks)
        self.decisions: dict[DecisionKey, ShieldDecision] = {}  # those that this run made or reused
        self.dropped_indices = set(trace_blocked_turns(history, self.entries).dropped_indices)
        self._segments: dict[int, list[TextSegment]] = {}

    def get_decision_key(self, shield: AnyShield, index: int) -> DecisionKey:
        return shield.fingerprint, get_decision_node(self.history, index)

    def is_blocked(self, index: int) -> bool:
        verdict = self.entries[index].verdict
        return verdict is not None and verdict.blocked

    def get_segments(self, index: int) -> list[TextSegment]:
        """Return the unmasked segments that shields evaluate for the item at `index`."""
        if index not in self._segments:
            self._segments[index] = extract_segments(self.history.api, self.history.items[index])
        return self._segments[index]

    def set_segments(self, index: int, segments: list[TextSegment]) -> None:
        self._segments[index] = segments

    def render_segments(self, index: int, segments: Sequence[TextSegment] | None = None) -> list[TextSegment]:
        """Return `segments`, by default all of the item, as a model would get them: masked, without blocked text."""
        entry = self.entries[index]
        verdict = entry.verdict or Verdict()
        edits_by_slot = dict(entry.edits)
        rendered = []
        for segment in self.get_segments(index) if segments is None else segments:
            if verdict.blocked and segment.kind != "result" and segment.part_index not in verdict.kept_text_indices:
                continue
            original = segment.unedited_text
            text = verdict.rewrites.get(compute_text_id(original)) if verdict.rewrites else None
            if text is None:
                text = apply_edits(original, edits_by_slot.get(segment.slot_index, ()))
            rendered.append(replace(segment, text=text, original_text=original))
        return rendered

    def record_decision(self, index: int, decision: ShieldDecision) -> None:
        """Merge `decision` with this run's earlier one under the same key, and apply it to the entry at `index`."""
        if earlier := self.decisions.get(decision.key):
            verdict = merge_verdicts(earlier.verdict, decision.verdict)
            decision = replace(decision if decision.previous_node else earlier, verdict=verdict)
        self.decisions[decision.key] = decision
        self.apply_verdict(index, decision.verdict)
        if decision.blocked_texts and decision not in self.conversation_blocks:
            self.conversation_blocks = [decision, *self.conversation_blocks]

    def apply_verdict(self, index: int, verdict: Verdict | None) -> None:
        entry = self.entries[index]
        self.entries[index] = replace(entry, verdict=merge_verdicts(entry.verdict, verdict))
        if verdict and verdict.kept_text_indices:
            for segment in self.get_segments(index):
                if segment.kind == "user" and segment.part_index in verdict.kept_text_indices:
                    self.remove_authored_text(index, segment)

    def remove_authored_text(self, index: int, segment: TextSegment) -> Edit:
        """Reduce `segment` to the instructions that a host joined to the prompt, and return that removal."""
        span = segment.authored_span
        removal = create_removal(span.start, span.stop)
        edits_by_slot = dict(self.entries[index].edits)
        edits_by_slot[segment.slot_index] = merge_removals(edits_by_slot.get(segment.slot_index, ()), [removal])
        self.set_edits(index, edits_by_slot)
        return removal

    def set_edits(self, index: int, edits_by_slot: Mapping[int, tuple[Edit, ...]]) -> None:
        self.entries[index] = replace(self.entries[index], edits=tuple(sorted(edits_by_slot.items())))

    def drop_blocked_turn(self, index: int) -> None:
        """Add the blocked prompt at `index`, and the items that answer it, to `dropped_indices`."""
        items = self.history.items
        end = next((later for later in range(index + 1, len(items)) if items[later].is_prompt), len(items))
        turn = History(self.history.api, items[index:end], self.history.nodes[index:end])
        offsets = trace_blocked_turns(turn, self.entries[index:end]).dropped_indices
        self.dropped_indices.update(index + offset for offset in offsets)

    def _filter_current_decisions(self, decisions: Sequence[ShieldDecision]) -> list[ShieldDecision]:
        """Drop the decisions of shields that were removed or changed."""
        return [decision for decision in decisions if decision.shield_fingerprint in self.shields]
