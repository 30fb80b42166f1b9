"""Recognises earlier blocked text in a new item: as a repeated turn, or as a quotation to remove."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from foldline.pipeline.screen_state import ScreeningState, get_decision_node, get_previous_node
from foldline.redact import Edit, apply_edits
from foldline.shields.decisions import ShieldDecision
from foldline.shields.media import list_media_ids
from foldline.shields.quotations import (
    apply_removals,
    contains_quotation,
    find_quotations,
    has_only_removals,
    is_distinctive_text,
    merge_removals,
)
from foldline.shields.segments import TextSegment, is_json_object
from foldline.view.item_editing import EMPTY_ARGUMENTS
from foldline.view.state import BLOCKED_EDIT_KIND, Verdict


class _BlockedText(Struct, frozen=True):
    """A text to search for, and the relation of its block to the new item."""

    text: str
    is_context_free: bool  # its shield would block it in any context
    is_sibling: bool  # it was blocked directly after the same node as the new item
    is_related: bool  # it is a sibling, or was blocked in the same conversation

    def applies_to(self, segment: TextSegment) -> bool:
        """A short text is searched for only in messages, and only if its block does not depend on another context."""
        if is_distinctive_text(self.text):
            return True
        return segment.kind not in ("call", "result") and (self.is_context_free or self.is_sibling)


class QuotationFilter:
    def __init__(self, state: ScreeningState) -> None:
        self._state = state
        self._is_first_turn = not any(item.role == "model" for item in state.history.items)

    def filter_item(self, index: int) -> set[str]:
        """Remove quotations of blocked text from the item at `index`.

        If the item instead repeats a blocked turn, leave it unchanged and return the fingerprints of the shields that
        must block it again.
        """
        if not self._state.conversation_blocks and not self._state.other_blocks:
            return set()
        return self._find_earlier_refusals(index) or self._remove_quotations(index)

    def _find_earlier_refusals(self, index: int) -> set[str]:
        """Return the shields that refused this same turn, before the client trimmed or edited the preceding items."""
        state = self._state
        if index + 1 == len(state.entries) or not state.history.items[index].is_prompt:
            return set()
        prompt_texts = tuple(segment.authored_text for segment in state.get_segments(index) if segment.kind == "user")
        reply = [(segment.kind, segment.text) for segment in state.get_segments(index + 1)]
        blocks = [
            block for block in state.conversation_blocks + state.other_blocks if block.blocked_texts == prompt_texts
        ]
        refused = {
            block.shield_fingerprint
            for block in blocks
            if reply == [("assistant", state.shields[block.shield_fingerprint].refusal)]
        }
        return refused - {block.shield_fingerprint for block in blocks if block.is_unblocked}

    def _remove_quotations(self, index: int) -> set[str]:
        state = self._state
        related_blocks, blocked_texts = self._find_quoted_blocks(index)
        if not blocked_texts:
            return set()

        edits_by_slot = dict(state.entries[index].edits)
        quoted_texts: dict[str, _BlockedText] = {}  # those with a delimited quotation
        remaining_segments = []
        for segment in state.get_segments(index):
            delimited: list[Edit] = []
            embedded: list[Edit] = []
            for blocked in blocked_texts:
                if not blocked.applies_to(segment):
                    continue
                if removals := list(find_quotations(segment.text, blocked.text, delimited_only=True)):
                    delimited += removals
                    quoted_texts[blocked.text] = blocked
                if blocked.is_related and is_distinctive_text(blocked.text):
                    embedded += find_quotations(segment.text, blocked.text)
            if delimited or embedded:
                slot_edits = edits_by_slot.get(segment.slot_index, ())
                edits_by_slot[segment.slot_index] = _add_removals(segment, slot_edits, delimited + embedded)
            # Shields still see an embedded quotation, because it is part of a new sentence that they must evaluate.
            remaining_text = apply_removals(segment.text, delimited)
            remaining_segments.append(replace(segment, text=remaining_text, original_text=segment.text))

        user_texts = [segment.text for segment in remaining_segments if segment.kind == "user"]
        if quoted_texts and user_texts and has_only_removals(user_texts[-1]):
            # The user's last text is the blocked text itself, so this is a retry and not a quotation.
            repeating_shields = {
                block.shield_fingerprint for block in related_blocks if _is_repeated(block, quoted_texts)
            }
            if repeating_shields or all(map(has_only_removals, user_texts)):
                return repeating_shields
        state.set_edits(index, edits_by_slot)
        state.set_segments(index, remaining_segments)
        self._remove_merged_media(index, quoted_texts)
        return set()

    def _remove_merged_media(self, index: int, quoted_texts: dict[str, _BlockedText]) -> None:
        """Remove the media of each block that the item quotes. With a new prompt alone, an image is new input."""
        state = self._state
        item = state.history.items[index]
        if not item.has_media:
            return
        blocked_ids = {
            media_id
            for block in state.conversation_blocks + state.other_blocks
            if not block.is_unblocked and not quoted_texts.keys().isdisjoint(block.blocked_texts)
            for media_id in block.blocked_media_ids
        }
        media_ids = list_media_ids(state.history.api, item.decode()) if blocked_ids else []
        if indices := tuple(media_index for media_index, media_id in enumerate(media_ids) if media_id in blocked_ids):
            state.apply_verdict(index, Verdict(removed_media_indices=indices))

    def _find_quoted_blocks(self, index: int) -> tuple[list[ShieldDecision], list[_BlockedText]]:
        """Return the blocks that are related to the item at `index`, and the texts to remove from it."""
        state = self._state
        node = get_decision_node(state.history, index)
        previous_node = get_previous_node(state.history, index)
        other_blocks = _filter_active_blocks(state.other_blocks, node)
        sibling_blocks = [block for block in other_blocks if block.previous_node == previous_node]
        related_blocks = _filter_active_blocks(state.conversation_blocks, node) + sibling_blocks

        blocked_texts: dict[tuple[str, str, bool], _BlockedText] = {}

        def add_block(block: ShieldDecision, is_related: bool) -> None:
            for text, is_context_free in self._list_quoted_texts(index, block):
                is_sibling = is_related and block in sibling_blocks
                key = (text, block.shield_fingerprint, is_context_free)
                blocked_texts[key] = _BlockedText(text, is_context_free, is_sibling, is_related)

        if self._is_first_turn:
            # A host's request for a title or a summary may name no session. A local shield would block its quotation
            # again, but a remote one might not.
            for block in other_blocks:
                if not state.shields[block.shield_fingerprint].is_local:
                    add_block(block, is_related=False)
        for block in related_blocks:
            add_block(block, is_related=True)
        return related_blocks, list(blocked_texts.values())

    def _list_quoted_texts(self, index: int, block: ShieldDecision) -> list[tuple[str, bool]]:
        """Return the texts and the refusal of `block`, each with `is_context_free`, if the item quotes its cause.

        The other texts of a blocked turn are harmless by themselves.
        """
        shield = self._state.shields[block.shield_fingerprint]
        quoted = [
            text
            for text in block.blocked_texts
            if any(contains_quotation(segment.text, text) for segment in self._state.get_segments(index))
        ]
        if shield.is_local and len(quoted) < len(block.blocked_texts):
            quoted = [text for text in quoted if shield.matches_text(text)]
        if not quoted:
            return []
        return [*((text, shield.is_local) for text in block.blocked_texts), (shield.refusal, True)]


def _filter_active_blocks(blocks: Sequence[ShieldDecision], excluded_node: str) -> list[ShieldDecision]:
    return [block for block in blocks if not block.is_unblocked and block.node != excluded_node]


def _add_removals(segment: TextSegment, edits: tuple[Edit, ...], removals: list[Edit]) -> tuple[Edit, ...]:
    """Merge `removals` into `edits`. Tool arguments that would become invalid JSON are removed entirely."""
    merged = merge_removals(edits, removals)
    if segment.is_json and not is_json_object(apply_edits(segment.text, merged)):
        return (Edit(0, len(segment.text), EMPTY_ARGUMENTS, BLOCKED_EDIT_KIND),)
    return merged


def _is_repeated(block: ShieldDecision, quoted_texts: dict[str, _BlockedText]) -> bool:
    """Return whether all texts of `block` are quoted, and at least one would be blocked regardless of its context."""
    if not all(text in quoted_texts for text in block.blocked_texts):
        return False
    return any(is_distinctive_text(text) or quoted_texts[text].is_context_free for text in block.blocked_texts)
