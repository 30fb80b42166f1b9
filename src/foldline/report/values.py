"""The sensitive values of one conversation, and where each occurs. No I/O."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from foldline.pipeline.conversation_masker import ConversationMasker, MaskingRules, SecretState
from foldline.pipeline.records import ConversationSecrets
from foldline.redact import Edit, Finding, KnownValues, MaskedValues, MaskInput, apply_edits, find_placeholders
from foldline.redact.decoding import find_in_all_spellings
from foldline.redact.findings import overlaps_any, resolve_overlaps
from foldline.redact.known_values import list_encoded_variants
from foldline.redact.masked_values import is_word_or_number
from foldline.redact.placeholder import find_placeholder_spans
from foldline.store.analysis_records import AnalysisInput, ValueSource
from foldline.view.item_editing import select_aligned_edits
from foldline.view.items import Item
from foldline.view.state import Edits, Entry, group_edits_by_value
from foldline.wire import ApiAdapter
from foldline.wire.parts import Part
lazy from foldline.fold.actions import get_command, get_path
lazy from foldline.fold.tool_calls import parse_invocations
lazy from foldline.redact.registry import BUILT_IN_KINDS

_PERSONAL_KINDS = frozenset(("email", "phone", "card", "iban", "ssn", "person", "address", "ip"))
_CREDENTIAL_NAME = re.compile(r"key|token|secret|passw|passphrase|credential|auth", re.IGNORECASE)
# A shorter part of a long value, such as a token's fixed prefix, does not disclose it.
_MIN_DISCLOSING_CHARACTERS = 12
_MAX_SOURCE_CHARACTERS = 120
_KEY_KIND = "private_key"
_COLOR_CODE_MARKERS = (rb"\u001", rb"\x1b")  # in an item's JSON


def is_credential_kind(kind: str) -> bool:
    """Return whether a value of `kind` can be rotated. For a user's own rule, only its name can tell."""
    return kind not in _PERSONAL_KINDS and (kind in BUILT_IN_KINDS or bool(_CREDENTIAL_NAME.search(kind)))


class ValueFinder:
    """Finds the values in `kinds`, in every spelling that masking covers, in whole items."""

    def __init__(self, api: ApiAdapter, kinds: Mapping[str, str]) -> None:
        self._api = api
        # A private key is masked line by line, and any of its lines discloses it.
        self._keys_by_line = {line: key for key in kinds if kinds[key] == _KEY_KIND for line in key.splitlines()}
        other_kinds = {value: kind for value, kind in kinds.items() if kind != _KEY_KIND}
        self._index = MaskedValues(other_kinds | dict.fromkeys(self._keys_by_line, _KEY_KIND))
        self._values_by_raw: dict[bytes, frozenset[str]] = {}

    def find_in_item(self, item: Item) -> frozenset[str]:
        if item.raw not in self._values_by_raw:
            text = "\n".join(slot.text for slot in self._api.find_slots(item.decode()).texts)
            values = self.find_in_text(text)
            if item.defines_tools or item.has_tool_schemas:  # their words are not the conversation's values
                values = frozenset(value for value in values if not is_word_or_number(value))
            self._values_by_raw[item.raw] = values
        return self._values_by_raw[item.raw]

    def find_in_text(self, text: str) -> frozenset[str]:
        matches = self._find_matches(text, include_short_parts=False)
        return frozenset(self._keys_by_line.get(match.kind, match.kind) for match in matches)

    def hide_values(self, text: str) -> str:
        """Return `text` with the kind of each value, in brackets, instead of the value or any part of it."""
        matches = resolve_overlaps(self._find_matches(text, include_short_parts=True))
        return apply_edits(
            text, [Edit(match.start, match.end, f"[{self._index.kinds[match.kind]}]", "") for match in matches]
        )

    def _find_matches(self, text: str, include_short_parts: bool) -> list[Finding]:
        """The `kind` of each finding is the value itself, which is how it passes through the decoders."""

        def find_values(decoded_text: str) -> list[Finding]:
            return [
                Finding(match.start, match.end, value)
                for value, match in self._index.find_occurrences(decoded_text)
                if include_short_parts
                or match.end - match.start >= min(len(value) // 2 + 1, _MIN_DISCLOSING_CHARACTERS)
            ]

        matches = [match for _, match in find_in_all_spellings([text], find_values)]
        placeholders = find_placeholder_spans(text) if matches else []
        return [match for match in matches if not overlaps_any(match, placeholders)]


class ConversationValues:
    """The values that a conversation's turns masked, and those that `rules` would mask in any of its items."""

    def __init__(self, source: AnalysisInput, rules: MaskingRules, allowed_kinds: Mapping[str, str]) -> None:
        self._source = source
        self._masker = rules.masker
        self._fixed_texts: dict[str, str] = {}  # by value, where the masked form is known only from an edit
        self.kinds = {**allowed_kinds, **source.value_kinds}
        self._spellings: dict[str, list[str]] = {}  # by value, the other spellings that have their own placeholders
        self._add_detected_values(rules)
        self._join_spellings(rules.known_values)
        self.finder = ValueFinder(source.api, self.kinds)

    def get_placeholder(self, value: str) -> str:
        return self._fixed_texts.get(value) or self._masker.mask_value(value, self.kinds[value])

    def list_other_placeholders(self, value: str) -> list[str]:
        return [self._masker.mask_value(spelling, self.kinds[value]) for spelling in self._spellings.get(value, ())]

    def find_withheld_values(self, entry: Entry) -> frozenset[str]:
        """Return the values that `entry` did not mask, if a change of its document's extracted text withholds it.

        The text that was sent cannot be rendered again, so each of them may have been in it.
        """
        item = self._source.items[entry.key]
        if not item.document_id or select_aligned_edits(self._source.api, item, entry) == entry.edits:
            return frozenset()
        sent_texts = {edit.text for _, edits in entry.edits for edit in edits}
        masked_texts = {value: self.get_placeholder(value) for value in self.finder.find_in_item(item)}
        return frozenset(
            value for value, text in masked_texts.items() if sent_texts.isdisjoint([text, *find_placeholders(text)])
        )

    def describe_source(self, value: str, item: Item, calls_by_id: Mapping[str, Part]) -> ValueSource:
        """Return where in `item` the value is. A result is described by its call."""
        parts = self._source.api.parse_parts(item.decode())
        part = next((part for part in parts if value in self.finder.find_in_text(part.text)), None)
        if part is None:
            return ValueSource("system" if item.role == "system" else "other")
        if part.kind != "call" and part.kind != "result":
            return ValueSource(part.kind)
        call = part if part.kind == "call" else calls_by_id.get(part.call_id)
        if call is None:
            return ValueSource("tool")
        all_arguments = [invocation.arguments for invocation in parse_invocations(call)]
        if commands := list(filter(None, map(get_command, all_arguments))):
            return ValueSource("command", self._format_name("; ".join(commands)))
        if paths := list(filter(None, map(get_path, all_arguments))):
            return ValueSource("file", self._format_name(", ".join(paths)))
        return ValueSource("tool", self._format_name(call.name))

    def _format_name(self, text: str) -> str:
        """The text is clipped last, because a clipped value would no longer be found."""
        name = " ".join(self.finder.hide_values(text).split())
        return name if len(name) <= _MAX_SOURCE_CHARACTERS else name[: _MAX_SOURCE_CHARACTERS - 1] + "…"

    def _add_detected_values(self, rules: MaskingRules) -> None:
        source = self._source
        stored_secrets = ConversationSecrets(family_values=MaskedValues(source.value_kinds))
        masker = ConversationMasker(rules, SecretState.from_stored(stored_secrets))
        items = []
        for item in source.items.values():
            slots = source.api.find_slots(item.decode()) if item.has_media else None
            if slots and slots.scan_error:  # `mask_items` refuses it, but it was sent if masking was off
                inputs = [MaskInput(slot.text) for slot in slots.texts]
                self.kinds = {**self._masker.mask_texts(inputs, masked_values=()).masked_values, **self.kinds}
            else:
                items.append(item)
        current_edits = list(zip(items, masker.mask_items(source.api, items), strict=True))
        self.kinds = {**masker.secrets.masked_values, **self.kinds}

        # Only its edits show a value of a one-way rule, one that format 0001 masked under a rule that is gone, and
        # a spelling that a detector decoded but the finder cannot.
        masked_texts = [self._masker.mask_value(value, kind) for value, kind in self.kinds.items()]
        covered = set(find_placeholders(" ".join(masked_texts)))
        finder = ValueFinder(source.api, self.kinds)
        recorded_edits = [
            (source.items[entry.key], select_aligned_edits(source.api, source.items[entry.key], entry))
            for attempt in source.attempts
            for entry in attempt.delta.new_entries
        ]
        for item, edits in current_edits + recorded_edits:
            self._add_edited_values(item, edits, covered, finder)
        self._join_key_lines(current_edits + recorded_edits)

    def _join_spellings(self, known_values: KnownValues) -> None:
        """Masking treats an encoded form or a fragment of a value as another value, but it discloses the same one."""
        if not self.kinds:
            return
        own_index = _index_spellings(self.kinds) | self._index_fragments()
        known_index = _index_known_spellings(known_values, len(known_values))
        for spelling, kind in list(self.kinds.items()):
            if kind != _KEY_KIND and (value := known_index.get(spelling) or own_index.get(spelling)):
                self._spellings.setdefault(value, []).append(spelling)
                self.kinds.setdefault(value, self.kinds.pop(spelling))

    def _index_fragments(self) -> dict[str, str]:
        """Return the value for each piece into which a terminal's colour codes split it."""
        items = (item for item in self._source.items.values() if any(code in item.raw for code in _COLOR_CODE_MARKERS))
        return {
            slot.text[finding.start : finding.end]: finding.decoded_value
            for item in items
            for slot in self._source.api.find_slots(item.decode()).texts
            for finding in self._masker.find_values(slot.text)
            if finding.decoded_value and finding.end - finding.start < len(finding.decoded_value)
        }

    def _join_key_lines(self, edits_by_item: list[tuple[Item, Edits]]) -> None:
        """Replace the lines of each private key with one value. An excerpt of a key belongs to the whole key."""
        keys = [value.splitlines() for value, kind in self.kinds.items() if kind == _KEY_KIND]
        if not keys:
            return
        for item, item_edits in edits_by_item:
            for slot_index, edits in item_edits:
                for group in group_edits_by_value(edit for edit in edits if edit.kind == _KEY_KIND):
                    text = self._source.api.find_slots(item.decode()).texts[slot_index].text
                    keys.append([text[edit.start : edit.end] for edit in group])
        self.kinds = {value: kind for value, kind in self.kinds.items() if kind != _KEY_KIND}
        joined_lines: set[str] = set()
        for lines in sorted(keys, key=len, reverse=True):
            if new_lines := [line for line in lines if line not in joined_lines]:
                joined_lines.update(new_lines)
                key = "\n".join(new_lines)
                self.kinds[key] = _KEY_KIND
                self._fixed_texts[key] = "\n".join(self._masker.mask_value(line, _KEY_KIND) for line in new_lines)

    def _add_edited_values(
        self, item: Item, item_edits: Edits, covered_placeholders: set[str], finder: ValueFinder
    ) -> None:
        for slot_index, edits in item_edits:
            for group in group_edits_by_value(edits):
                placeholders = find_placeholders(" ".join(edit.text for edit in group))
                if placeholders and covered_placeholders.issuperset(placeholders):
                    continue
                text = self._source.api.find_slots(item.decode()).texts[slot_index].text
                start = group[0].start
                value = text[start : group[-1].end]
                covered_placeholders.update(placeholders)
                if value and not (finder.find_in_text(value) or any(value in whole for whole in self.kinds)):
                    self.kinds.setdefault(value, group[0].kind)
                    self._fixed_texts.setdefault(value, apply_edits(text[: group[-1].end], group)[start:])


def _index_spellings(values: Iterable[str]) -> dict[str, str]:
    """Return the value for each of its encoded spellings. Only longer ones count, so no two values name each other."""
    return {
        spelling: value for value in values for spelling in list_encoded_variants(value) if len(spelling) > len(value)
    }


@lru_cache(maxsize=4)
def _index_known_spellings(known_values: KnownValues, value_count: int) -> dict[str, str]:
    """`value_count` is part of the cache's key, because `known_values` grows."""
    return _index_spellings(known_values.list_values())
