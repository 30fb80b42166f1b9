"""Screening of a host's transcript, for hook output that may reach a model without passing through a gateway.

A transcript has no nodes, and a host may record a text differently from how it sent it. Stored decisions are therefore
matched by text and by call id. No remote shield is called.
"""

import re
from collections.abc import Iterable, Sequence

from foldline.shields.base import LocalShield
from foldline.shields.decisions import ShieldDecision, mark_unblocked
from foldline.shields.quotations import apply_removals, find_quotations, is_distinctive_text
from foldline.shields.segments import SCREENED_CONTENT_BY_KIND, TextSegment, extract_segments, get_withheld_replacement
from foldline.view.item_editing import WITHHELD_TEXT, compute_text_id
from foldline.view.items import Item
from foldline.wire import ApiAdapter
from foldline.wire.parts import Part
from foldline.wire.user_replies import is_user_reply

_MAX_WRAPPER_CHARACTERS = 400  # the text that a host adds around a prompt, for example a queued one


class RecordedDecisions:
    """The stored decisions that apply to a transcript, indexed by text."""

    def __init__(self) -> None:
        self.blocked_texts: set[str] = set()  # prompts that were blocked in the transcript's sessions
        self.blocked_elsewhere: set[str] = set()  # in any session, since a fork copies its history to a new one
        self.unblocked_text_ids: set[str] = set()
        self.rewrites: dict[str, str] = {}  # text id -> replacement
        self.rewritten_segments: list[tuple[TextSegment, str]] = []  # each original of `rewrites`, as it was sent

    def add_decision(self, decision: ShieldDecision, is_unblocked: bool) -> bool:
        """Add a decision of the transcript's sessions. Return whether its item must be passed to `add_item`."""
        rewrites = decision.rewrites
        if is_unblocked:
            rewrites = mark_unblocked(decision).rewrites
            self.unblocked_text_ids.update(map(compute_text_id, decision.blocked_texts))
            self.unblocked_text_ids.update(decision.rewrites.keys() - rewrites.keys())
        else:
            self.blocked_texts.update(decision.blocked_texts)
        self.rewrites |= rewrites
        return bool(rewrites)

    def add_other_session_decision(self, decision: ShieldDecision) -> None:
        self.blocked_elsewhere.update(decision.blocked_texts)

    def add_item(self, api: ApiAdapter, item: Item) -> None:
        """Add the original text of the rewrites in `item`. Call this after all calls to `add_decision`."""
        for segment in extract_segments(api, item):
            replacement = self.rewrites.get(compute_text_id(segment.text))
            if replacement is not None:
                self.rewritten_segments.append((segment, replacement))


class TranscriptScreen:
    """Applies `shields`, and the stored `decisions` of all shields, to the parts of a transcript."""

    def __init__(self, shields: Sequence[LocalShield], decisions: RecordedDecisions) -> None:
        self._shields = shields
        self._decisions = decisions
        self._session_blocks = {text for text in decisions.blocked_texts if not self._is_unblocked(text)}
        # An ordered set. The longest text comes first, since it may contain a shorter one.
        self._distinctive_blocks: dict[str, None] = {}
        all_blocks = sorted(self._session_blocks | decisions.blocked_elsewhere, key=lambda text: (-len(text), text))
        self._add_distinctive_blocks(text for text in all_blocks if not self._is_unblocked(text))

        self._rewrites_by_call: dict[tuple[str, str], str] = {}  # by kind and call id
        self._rewrites_by_text: dict[str, str] = {}
        for segment, replacement in decisions.rewritten_segments:
            if segment.call_id:
                self._rewrites_by_call[segment.kind, segment.call_id] = replacement
            else:
                self._rewrites_by_text[segment.text.strip()] = replacement
        withheld_texts = [text for text, replacement in self._rewrites_by_text.items() if replacement == WITHHELD_TEXT]
        self._rejected_texts = [*self._session_blocks, *withheld_texts]

    def find_blocked_turns(self, turns: Sequence[Sequence[Part]]) -> set[int]:
        """Return the indices of the `turns` whose prompt is blocked. `screen_parts` then removes quotations of those.

        A turn is a prompt and all parts up to the next prompt.
        """
        prompts_without_calls = {prompt for turn in turns if not _has_call(turn) for prompt in _list_prompts(turn)}
        blocked_indices = set()
        for index, turn in enumerate(turns):
            prompts = _list_prompts(turn)
            matched = [
                text for text in {*prompts, "".join(prompts)} if text and self._matches_shield(Part("user", text))
            ]
            recorded = [text for text in prompts if self._is_blocked_prompt(text)]
            if _has_call(turn):
                # A tool call shows that the model answered. The block then belongs to another session, or to another
                # turn with the same text, such as "yes", unless no such turn exists or the text is distinctive.
                recorded = [
                    text
                    for text in recorded
                    if self._is_within_rejected_text(text)
                    or (text in self._session_blocks and text not in prompts_without_calls)
                ]
            if matched or recorded:
                self._add_distinctive_blocks(sorted(matched + recorded))
                blocked_indices.add(index)
        return blocked_indices

    def screen_parts(self, parts: Sequence[Part]) -> list[str]:
        """Return the text of each part: withheld or rewritten as shields require, without quotations of blocks."""
        if self._shields or self._decisions.rewrites:
            tool_names = {part.call_id: part.name for part in parts if part.kind == "call"}
            texts = [self._apply_shields(part, tool_names.get(part.call_id, "")) for part in parts]
        else:
            texts = [part.text for part in parts]
        joined_text = "\0".join(texts) if self._distinctive_blocks else ""
        for blocked_text in self._distinctive_blocks:
            # A prefilter: no way of quoting changes an ASCII word.
            longest_word = max(re.findall("[A-Za-z0-9]+", blocked_text), key=len, default="")
            if longest_word in joined_text:
                texts = [_remove_quotations(text, blocked_text) for text in texts]
        return texts

    def has_recorded_objection(self, part: Part) -> bool:
        """Return whether a stored decision blocks or rewrites `part`, or blocks a text that it contains."""
        if part.kind == "user" and self._is_blocked_prompt(part.text.strip()):
            return True
        return self._apply_rewrites(part) != part.text or any(text in part.text for text in self._distinctive_blocks)

    def _add_distinctive_blocks(self, texts: Iterable[str]) -> None:
        self._distinctive_blocks |= dict.fromkeys(filter(is_distinctive_text, texts))

    def _is_unblocked(self, text: str) -> bool:
        return compute_text_id(text) in self._decisions.unblocked_text_ids

    def _matches_shield(self, part: Part) -> bool:
        content = SCREENED_CONTENT_BY_KIND.get(part.kind)
        if not any(content in shield.on and shield.matches_text(part.text) for shield in self._shields):
            return False
        return not self._is_unblocked(part.text) and not self._is_unblocked(part.text.strip())

    def _is_blocked_prompt(self, prompt: str) -> bool:
        if prompt in self._session_blocks or prompt in self._distinctive_blocks:
            return True
        return self._is_within_rejected_text(prompt)

    def _is_within_rejected_text(self, prompt: str) -> bool:
        """Return whether the distinctive `prompt` was blocked in these sessions, possibly inside a host's wrapper."""
        max_length = len(prompt) + _MAX_WRAPPER_CHARACTERS
        is_contained = any(prompt in text and len(text) < max_length for text in self._rejected_texts)
        return is_contained and is_distinctive_text(prompt)

    def _apply_shields(self, part: Part, tool_name: str) -> str:
        is_from_user = part.kind == "result" and is_user_reply(tool_name, part.text)
        if self._matches_shield(part) or (is_from_user and self._matches_shield(Part("user", part.text))):
            return get_withheld_replacement(is_json=part.kind == "call")
        return self._apply_rewrites(part)

    def _apply_rewrites(self, part: Part) -> str:
        """Return the text that was sent for `part`. Calls and results are matched by id, since hosts append to them."""
        rewrites = self._decisions.rewrites
        if not rewrites:
            return part.text
        text = self._rewrites_by_call.get((part.kind, part.call_id)) or rewrites.get(
            compute_text_id(part.text), part.text
        )
        if part.kind in ("call", "result"):
            return text
        for original, replacement in self._rewrites_by_text.items():
            if original and (text.strip() == original or is_distinctive_text(original)):
                text = text.replace(original, replacement)
        return text


def _list_prompts(turn: Sequence[Part]) -> list[str]:
    return [part.text.strip() for part in turn if part.kind == "user"]


def _has_call(turn: Sequence[Part]) -> bool:
    return any(part.kind == "call" for part in turn)


def _remove_quotations(text: str, blocked_text: str) -> str:
    removals = list(find_quotations(text, blocked_text))
    return apply_removals(text, removals) if removals else text
