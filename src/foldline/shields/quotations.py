"""Finds and removes blocked text where a host quotes it or merges it into a later message."""

import html
import json
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from foldline.redact import Edit, apply_edits
from foldline.shields.decisions import ShieldDecision
from foldline.view.state import BLOCKED_EDIT_KIND, Edits
from foldline.wire.parts import find_user_span

_REMOVAL_NOTICE = "[blocked text removed]"
_MIN_DISTINCTIVE_BYTES = 16
_PREFIX_CHARACTERS = 40  # this prefix identifies a quotation whose end was truncated
_DELIMITER_CONTEXT_CHARACTERS = 40
_LINE_PREFIXES = ("", "> ", "  ", "    ", "\t")

_NUMBERED_IDENTIFIER = re.compile(r"[A-Za-z]{3}[\w-]*\d\d")
_OPENING_DELIMITER = re.compile(r"""(\A|[\n>"'`]|: |\\n)[ \t]*\Z""")
# The last two alternatives match the start of a new sentence.
_CLOSING_DELIMITER = re.compile(r"""[ \t]*(\Z|[\r\n<"'`\\]|\.{3}|…)|(?<=[.!?]) ?\w| [A-Z]""")
_TRUNCATION_MARKER = re.compile(r"""\.? ?(\.{3}|…|\[trunc)|\.?("?\s*\Z|\s*</)""")


def is_distinctive_text(text: str) -> bool:
    """Return whether another occurrence of `text` is a quotation rather than a coincidence."""
    return len(text.encode(errors="replace")) >= _MIN_DISTINCTIVE_BYTES or bool(_NUMBERED_IDENTIFIER.search(text))


def find_quotations(text: str, blocked_text: str, *, delimited_only: bool = False) -> Iterator[Edit]:
    """Yield a removal for each quotation of `blocked_text` in `text`.

    With `delimited_only`, skip occurrences that are part of a longer sentence.
    """
    for variant in _list_quoted_variants(blocked_text):
        end = 0
        while (start := text.find(variant[:_PREFIX_CHARACTERS], end)) >= 0:
            end = start + _measure_common_prefix(text, start, variant)
            has_opening = _OPENING_DELIMITER.search(text[max(start - _DELIMITER_CONTEXT_CHARACTERS, 0) : start])
            if end - start < len(variant):
                # A partial match at offset 0 is not truncated: it is the prompt after the user corrected it.
                marker_start = end - 1 if text[end - 1] == "." else end
                is_quotation = bool(start > 0 and has_opening and _TRUNCATION_MARKER.match(text, marker_start))
            elif has_opening and _CLOSING_DELIMITER.match(text, end):
                is_quotation = True
            else:
                is_quotation = not (delimited_only or _is_inside_word(text, start) or _is_inside_word(text, end))
            if is_quotation:
                yield create_removal(start, end)


def list_quotation_prefixes(blocked_text: str) -> set[str]:
    """Return the strings of which every quotation of `blocked_text` starts with one."""
    return {variant[:_PREFIX_CHARACTERS] for variant in _list_quoted_variants(blocked_text)}


def contains_quotation(text: str, blocked_text: str) -> bool:
    return any(find_quotations(text, blocked_text))


def contains_blocked_quotation(text: str, decisions: Iterable[ShieldDecision]) -> bool:
    """Return whether `text` quotes a distinctive text that one of `decisions` still blocks."""
    return any(
        is_distinctive_text(blocked_text) and contains_quotation(text, blocked_text)
        for decision in decisions
        if not decision.is_unblocked
        for blocked_text in decision.blocked_texts
    )


def create_removal(start: int, end: int) -> Edit:
    return Edit(start, end, _REMOVAL_NOTICE, BLOCKED_EDIT_KIND)


def apply_removals(text: str, removals: Sequence[Edit]) -> str:
    """Return `text` with `removals` applied. They may be unsorted and may overlap."""
    return apply_edits(text, merge_removals((), removals))


def merge_removals(edits: Sequence[Edit], removals: Sequence[Edit]) -> tuple[Edit, ...]:
    """Return `edits` and `removals`, sorted. Overlapping edits become one removal that covers them all."""
    merged: list[Edit] = []
    for edit in sorted([*edits, *removals], key=lambda edit: (edit.start, -edit.end)):
        if merged and edit.start < merged[-1].end:
            previous = merged[-1]
            if previous.kind != BLOCKED_EDIT_KIND or edit.end > previous.end:
                merged[-1] = create_removal(previous.start, max(edit.end, previous.end))
        else:
            merged.append(edit)
    return tuple(merged)


def carry_over_removals(old_edits: Edits, new_edits: Edits) -> Edits:
    """Return `new_edits` merged with the removals in `old_edits`."""
    edits_by_slot = dict(new_edits)
    for slot_index, slot_edits in old_edits:
        if removals := [edit for edit in slot_edits if edit.kind == BLOCKED_EDIT_KIND]:
            edits_by_slot[slot_index] = merge_removals(edits_by_slot.get(slot_index, ()), removals)
    return tuple(sorted(edits_by_slot.items()))


def has_only_removals(text: str) -> bool:
    """Return whether the user's part of `text` is empty apart from removal notices."""
    return not text[find_user_span(text)].replace(_REMOVAL_NOTICE, "").strip()


@lru_cache(maxsize=256)
def _list_quoted_variants(text: str) -> set[str]:
    """Return `text` as hosts quote it: escaped, indented, or with its whitespace collapsed."""
    if not text.strip():  # a refusal may be blank
        return set()
    return {
        " ".join(text.split()),
        json.dumps(text, ensure_ascii=True)[1:-1],
        json.dumps(text, ensure_ascii=False)[1:-1],
        html.escape(text, quote=True),
        html.escape(text, quote=False),
        repr(text)[1:-1],
        *(text.replace("\n", f"\n{line_prefix}") for line_prefix in _LINE_PREFIXES),
    }


def _measure_common_prefix(text: str, start: int, variant: str) -> int:
    """Return the length of the longest prefix of `variant` that occurs at `text[start]`."""
    # Exponential search keeps the cost proportional to the result rather than to `len(variant)`.
    limit = _PREFIX_CHARACTERS
    while limit < len(variant) and text.startswith(variant[:limit], start):
        limit *= 2
    lengths = range(1, min(limit, len(variant)) + 1)
    return bisect_left(lengths, True, key=lambda length: not text.startswith(variant[:length], start))


def _is_inside_word(text: str, index: int) -> bool:
    neighbours = text[max(index - 1, 0) : index + 1]
    follows_escaped_newline = text.endswith("\\n", 0, index)
    return len(neighbours) == 2 and neighbours.isascii() and neighbours.isalnum() and not follows_escaped_newline
