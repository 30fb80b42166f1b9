"""Converts conversation text to spans without sensitive values. All such text reaches a page through this module.

A value is hidden if its turn masked it, or if the current rules would mask it. The second case covers replies, rules
that were added later, and values that became known later.
"""

import secrets
import string
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from foldline.config import Redaction
from foldline.errors import FoldlineError
from foldline.redact import Edit, MaskedValues, Masker, MaskInput, apply_edits
from foldline.redact.placeholder import find_placeholder_spans, get_placeholder_kind
from foldline.report.analyzer import get_audit_scanner
from foldline.store import Tenant
from foldline.view.item_editing import WITHHELD_TEXT, compute_text_id, select_aligned_edits
from foldline.view.items import Item
from foldline.view.state import BLOCKED_EDIT_KIND, Entry, group_edits_by_value
from foldline.wire import ApiAdapter
from foldline.wire.codec import Json, decode_json
from foldline.wire.slots import Slot

# Scanned on each side of an excerpt, so that a value that crosses its boundary is still detected.
_SCAN_MARGIN_CHARACTERS = 8000
# Fields of an MCP server's definition. The provider receives them unmasked.
_CREDENTIAL_FIELDS = (
    *("authorization", "authorization_token", "headers", "domain_secrets", "authentication"),
    *("apiKey", "api_key", "apiAuth", "api_auth", "authConfig", "auth_config"),
)
_SENSITIVE_STYLES = ("masked", "found")
_MARKER_KIND_LETTERS = 16


class Span(Struct, frozen=True):
    """A run of text with one style.

    `masked` is a value that the turn masked, `found` is a value that it did not mask, `quoted` is blocked text, `match`
    is a search match, and `gap` replaces omitted text.
    """

    style: Literal["text", "masked", "found", "quoted", "placeholder", "match", "gap"]
    text: str = ""  # empty if the value is hidden
    kind: str = ""
    omitted_characters: int = 0  # of a gap
    is_highlighted: bool = False  # it is the value that was searched for


class _PositionedSpan(NamedTuple):
    start: int
    end: int
    span: Span


class DisplayRedactor:
    """Hides the sensitive values of one conversation, unless `reveal_values` is true. Creating one blocks.

    `value_kinds` has further values to hide. The spans of `highlighted_value` are marked, even while they are hidden.
    """

    def __init__(
        self,
        redaction: Redaction,
        tenant: Tenant,
        conversation_id: str,
        reveal_values: bool = False,
        value_kinds: Mapping[str, str] = {},
        highlighted_value: str = "",
    ) -> None:
        conversation_secrets = tenant.load_secrets(conversation_id)
        self._restored_values = conversation_secrets.restored_values
        self._masked_values = (conversation_secrets.family_values, MaskedValues(value_kinds))
        self._highlighted_value = MaskedValues({highlighted_value: ""})
        self._masker = Masker(get_audit_scanner(redaction, use_models=True), tenant.mask_key, tenant.known_values)
        self._reveal_values = reveal_values
        # A marker has the syntax of a placeholder, so the scanner skips it. Its random kind prevents forgery.
        marker_kind = "".join(secrets.choice(string.ascii_uppercase) for _ in range(_MARKER_KIND_LETTERS))
        self._marker_prefix = f"ZFL_{marker_kind}_"
        self._spans_by_marker: dict[str, Span] = {}

    def decode_with_markers(self, api: ApiAdapter, item: Item, entry: Entry | None) -> Json:
        """Decode `item`, with a marker for each value that `entry` masked. `build_spans` resolves the markers."""
        decoded_item = item.decode()
        edits_by_slot = dict(select_aligned_edits(api, item, entry)) if entry else {}
        rewrites = entry.verdict.rewrites if entry and entry.verdict else {}
        slots = api.find_slots(decoded_item).texts
        has_unmatched_rewrite = bool(rewrites and rewrites.keys() - {compute_text_id(slot.text) for slot in slots})
        for slot_index, slot in enumerate(slots):
            edits = edits_by_slot.get(slot_index, ())
            rewritten_text = rewrites.get(compute_text_id(slot.text)) if rewrites else None
            if rewritten_text is not None:
                edits = _add_rewrite_edit(edits, slot.text, rewritten_text)
            elif has_unmatched_rewrite and slot.encoding == "document":  # a shield rewrote another extracted text
                edits = (Edit(0, len(slot.text), "", "withheld"),)
            self._insert_markers(slot, edits)
        for server in api.list_tool_servers(decoded_item):
            for field in _CREDENTIAL_FIELDS:
                if server.get(field):
                    server[field] = self._create_marker(str(server[field]), "credential")
        return decoded_item

    def build_spans(self, source: MaskInput, start: int = 0, end: int | None = None) -> list[Span]:
        """Return the spans of `source.text[start:end]`. A value that crosses either boundary is included whole."""
        if end is None:
            end = len(source.text)
        offset = max(start - _SCAN_MARGIN_CHARACTERS, 0)
        text = source.text[offset : end + _SCAN_MARGIN_CHARACTERS]
        position = start - offset
        end_position = min(end - offset, len(text))

        spans = []
        for value in self._find_values(replace(source, text=text)):
            if value.end <= position or value.start >= end_position:
                continue
            if value.start > position:
                spans.append(Span("text", text[position : value.start]))
            spans.append(value.span)
            position = value.end
        if position < end_position:
            spans.append(Span("text", text[position:end_position]))
        return [self._hide_value(span) for span in _merge_value_parts(spans)]

    def locate_highlighted_value(self, text: str) -> tuple[int, int] | None:
        """Return the first range of `text` that is `highlighted_value`, or a marker for a part of it."""
        [value] = self._highlighted_value.kinds
        if not value:
            return None
        for _, match in self._highlighted_value.find_occurrences(text):
            return match.start, match.end
        for marker in find_placeholder_spans(text):
            span = self._spans_by_marker.get(text[marker.start : marker.end])
            if span and span.text in value:
                return marker.start, marker.end
        return None

    def _hide_value(self, span: Span) -> Span:
        if span.style not in _SENSITIVE_STYLES:
            return span
        is_highlighted = any(self._highlighted_value.find_occurrences(span.text))
        return replace(span, text=span.text if self._reveal_values else "", is_highlighted=is_highlighted)

    def _insert_markers(self, slot: Slot, edits: tuple[Edit, ...]) -> None:
        if slot.encoding == "opaque":
            return
        text = apply_edits(slot.text, [self._create_marker_edit(slot, edit) for edit in edits])
        if edits and slot.encoding == "document":
            slot.write_text(text)
        elif edits or slot.encoding == "base64":  # a base64 text file is displayed decoded
            slot.holder[slot.key] = text
        if edits and slot.encoding == "object":
            with suppress(FoldlineError):  # a rewritten range may cross the JSON's structure; it then stays a string
                slot.write_text(text)

    def _create_marker_edit(self, slot: Slot, edit: Edit) -> Edit:
        value = slot.text[edit.start : edit.end]
        is_json = slot.encoding in ("json", "object")
        if is_json and "\\" in value:
            with suppress(FoldlineError):
                value = decode_json(f'"{value}"')
        marker = self._create_marker(value, edit.kind)
        needs_quotes = is_json and edit.text.startswith('"')
        return replace(edit, text=f'"{marker}"' if needs_quotes else marker)

    def _create_marker(self, value: str, kind: str) -> str:
        marker = f"{self._marker_prefix}{len(self._spans_by_marker):012}"
        self._spans_by_marker[marker] = Span("quoted" if kind == BLOCKED_EDIT_KIND else "masked", value, kind)
        return marker

    def _find_values(self, source: MaskInput) -> list[_PositionedSpan]:
        """Return the markers, placeholders and detected values in `source`, in order."""
        text = source.text
        values = [
            _PositionedSpan(finding.start, finding.end, self._resolve_placeholder(text[finding.start : finding.end]))
            for finding in find_placeholder_spans(text)
        ]
        [edits] = self._masker.mask_texts([source], self._restored_values, self._masked_values).edits
        for value_edits in group_edits_by_value(edits):
            start = value_edits[0].start
            end = value_edits[-1].end
            values.append(_PositionedSpan(start, end, Span("found", text[start:end], value_edits[0].kind)))
        return sorted(values, key=lambda value: value.start)

    def _resolve_placeholder(self, placeholder: str) -> Span:
        if placeholder in self._spans_by_marker:
            return self._spans_by_marker[placeholder]
        return Span("placeholder", placeholder, get_placeholder_kind(placeholder))


def _merge_value_parts(spans: list[Span]) -> Iterator[Span]:
    """Yield `spans` with one span for each value that was masked in parts, such as the halves of an email address."""
    index = 0
    while index < len(spans):
        first_part = spans[index]
        end_index = index + 1
        while end_index + 1 < len(spans) and _is_same_value(first_part, spans[end_index], spans[end_index + 1]):
            end_index += 2
        yield replace(first_part, text="".join(span.text for span in spans[index:end_index]))
        index = end_index


def _is_same_value(first_part: Span, separator: Span, next_part: Span) -> bool:
    if first_part.style not in ("masked", "placeholder"):
        return False
    if separator.style != "text" or next_part.style != first_part.style:
        return False
    if first_part.kind == "email":
        return separator.text == "@"
    # Apply the view's grouping rule to two edits that are as far apart as these parts.
    distance = len(separator.text)
    edits = [Edit(0, 0, "", first_part.kind), Edit(distance, distance, "", next_part.kind)]
    return len(list(group_edits_by_value(edits))) == 1


def _add_rewrite_edit(edits: tuple[Edit, ...], text: str, rewritten_text: str) -> tuple[Edit, ...]:
    """Return `edits` with one edit over the range of `text` that a shield changed, replacing those that overlap it.

    The record stores the shield's output but not its findings, so the range comes from comparing the two texts.
    """
    start = _measure_common_prefix(text, rewritten_text)
    end = len(text) - _measure_common_prefix(text[start:][::-1], rewritten_text[start:][::-1])
    edits_before = [edit for edit in edits if edit.end <= start]
    edits_after = [edit for edit in edits if edit.start >= end]
    for edit in edits[len(edits_before) : len(edits) - len(edits_after)]:
        start = min(start, edit.start)
        end = max(end, edit.end)
    if start >= end:
        return edits
    kind = "withheld" if rewritten_text == WITHHELD_TEXT else "rewritten"
    return (*edits_before, Edit(start, end, "", kind), *edits_after)


def _measure_common_prefix(left: str, right: str) -> int:
    for index, (left_character, right_character) in enumerate(zip(left, right, strict=False)):
        if left_character != right_character:
            return index
    return min(len(left), len(right))
