"""Masks items for one conversation, and collects the secrets that the record must store for it."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Self

from msgspec import Struct, field
from msgspec.structs import replace

from foldline.errors import FoldlineError
from foldline.pipeline.questions import iter_answers
from foldline.pipeline.records import ConversationSecrets, SecretKind
from foldline.redact import (
    Edit,
    KnownValues,
    MaskedValues,
    Masker,
    MaskInput,
    MaskResult,
    apply_edits,
    find_placeholders,
)
from foldline.view.items import Item, ItemSlotCache
from foldline.view.state import Edits, Entry, group_edits_by_value
from foldline.wire.adapter import ApiAdapter
from foldline.wire.slots import ItemSlots

# A conversation with this entry among its masked values also masks `MaskingRules.pooled_values`. It matches no text,
# and reaches subagents, forks and quoting conversations as any value does.
POOL_MARKER = "\0"
_SCHEMA_MARKER = b'"properties"'  # of a request field that holds the schema of structured output


class MaskingRules(Struct, frozen=True):
    """What a tenant's text is masked with."""

    enabled: bool
    masker: Masker
    known_values: KnownValues
    fingerprint: str
    generation: int
    allowed_placeholders: frozenset[str] = frozenset()
    named_values: Mapping[str, str] = field(default_factory=dict)  # kind by value, as the caller named them
    depends_on_context: bool = False  # a detector function may read the caller's context variables
    pooled_values: MaskedValues = field(default_factory=MaskedValues)  # see `pipeline.excerpts`


class SecretState(Struct, frozen=True):
    """A conversation's secrets during a turn: the stored ones and those found since."""

    values: Mapping[str, str]  # value by placeholder
    known_values: Mapping[str, str]  # kind by value
    restored_values: Mapping[str, str]  # value by placeholder, for the placeholders that a reply contained
    masked_values: Mapping[str, str]  # kind by whole value
    family_values: MaskedValues  # the stored `masked_values` of all conversations in the family
    turn_values: Mapping[str, str] = field(default_factory=dict)  # the `masked_values` that `family_values` lacked
    unsaved: Mapping[SecretKind, Mapping[str, str]] = field(default_factory=dict)
    new_value_counts: Counter[str] = field(default_factory=Counter)  # by kind

    @classmethod
    def from_stored(cls, stored: ConversationSecrets) -> Self:
        return cls(
            stored.values, stored.known_values, stored.restored_values, stored.masked_values, stored.family_values
        )

    def add_masked_values(self, kinds: Mapping[str, str]) -> Self:
        """Return a state in which the values in `kinds` are masked wherever they occur."""
        new_kinds = {value: kind for value, kind in kinds.items() if value not in self.family_values}
        return replace(self.add_unsaved("masked", kinds), turn_values={**new_kinds, **self.turn_values})

    def add_unsaved(self, kind: SecretKind, candidates: Mapping[str, str]) -> Self:
        """Return a state that also holds the `candidates` that are new."""
        attribute = _ATTRIBUTES[kind]
        current = getattr(self, attribute)
        added = {key: value for key, value in candidates.items() if key not in current}
        if not added:
            return self
        unsaved = {**self.unsaved, kind: {**self.unsaved.get(kind, {}), **added}}
        return replace(self, unsaved=unsaved, **{attribute: current | added})


_ATTRIBUTES: dict[SecretKind, str] = {
    "value": "values",
    "known": "known_values",
    "echo": "restored_values",
    "masked": "masked_values",
}


def inherit_secrets(
    secrets: SecretState, parent: ConversationSecrets, entries: Iterable[Entry], fold_texts: Iterable[str]
) -> SecretState:
    """Copy to a fork the `parent` values whose placeholders occur in the shared `entries` and `fold_texts`."""
    replacements = [edit.text for entry in entries for _, edits in entry.edits for edit in edits]
    placeholders = {placeholder for text in [*replacements, *fold_texts] for placeholder in find_placeholders(text)}
    values = {placeholder: parent.values[placeholder] for placeholder in placeholders if placeholder in parent.values}
    inherited_values = set(values.values())
    known_values = {value: kind for value, kind in parent.known_values.items() if value in inherited_values}
    restored = {placeholder: value for placeholder, value in parent.restored_values.items() if placeholder in values}
    return secrets.add_unsaved("value", values).add_unsaved("known", known_values).add_unsaved("echo", restored)


class _MaskMemo(Struct, frozen=True):
    """The result of masking an item, cached on the item for every conversation of its tenant."""

    rules_version: Hashable
    edits: Edits
    values: dict[str, str]


class ConversationMasker:
    """Used within one stage, which then puts `secrets` into the value that it returns."""

    def __init__(self, rules: MaskingRules, secrets: SecretState) -> None:
        self._rules = rules
        self._turn_values = MaskedValues()  # the index of `secrets.turn_values`
        self._requested_labels: dict[bytes, tuple[str, ...]] = {}  # by the encoded item that answers them
        self.secrets = secrets.add_masked_values(rules.named_values) if rules.named_values else secrets

    @property
    def rules(self) -> MaskingRules:
        return self._rules

    @property
    def values(self) -> Mapping[str, str]:
        return self.secrets.values

    def mask_items(
        self, api: ApiAdapter, items: Sequence[Item], slot_cache: ItemSlotCache | None = None
    ) -> list[Edits]:
        if not self._rules.enabled:
            return [()] * len(items)
        find_slots = partial((slot_cache or ItemSlotCache()).find_slots, api)
        rules_version = self._get_rules_version()
        memos = [self._get_memo(item, rules_version) for item in items]
        unscanned = [item for item, memo in zip(items, memos, strict=True) if memo is None]
        scanned_edits, found_new_value = self._scan_items(unscanned, find_slots, rules_version)
        if found_new_value and any(memos):
            # The new value may occur without context in an item that was scanned earlier.
            return self._scan_items(items, find_slots, self._get_rules_version())[0]
        for memo in memos:
            if memo and memo.edits:
                self._add_secrets(MaskResult([list(edits) for _, edits in memo.edits], memo.values, {}))
        remaining_edits = iter(scanned_edits)
        return [memo.edits if memo else next(remaining_edits) for memo in memos]

    def read_questions(self, api: ApiAdapter, items: Sequence[Item], indices: Iterable[int] | None = None) -> None:
        """Prepare `mask_items` for the answers among the consecutive `items`, or among those at `indices`."""
        if self._rules.enabled:
            for item, labels in iter_answers(api, items, range(len(items)) if indices is None else indices):
                self._requested_labels[item.raw] = tuple(dict.fromkeys(self._get_requested_labels(item) + labels))

    def _get_requested_labels(self, item: Item) -> tuple[str, ...]:
        return self._requested_labels.get(item.raw, ()) if self._requested_labels else ()

    def mask_text(self, text: str) -> str:
        """Mask text that Foldline itself sends."""
        if not (self._rules.enabled and text):
            return text
        result = self._mask_inputs([MaskInput(text)])
        self._add_secrets(result)
        return apply_edits(text, result.edits[0])

    def _get_rules_version(self) -> Hashable:
        """Return a key for all that determines an item's edits. Families without a masked value have the same key."""
        rules = self._rules
        set_versions = tuple([(value_set, len(value_set)) for value_set in self._list_stored_sets() if value_set])
        turn_values = frozenset(self.secrets.turn_values.items())
        return rules.fingerprint, rules.generation, len(rules.known_values), set_versions, turn_values

    def _list_stored_sets(self) -> list[MaskedValues]:
        family_values = self.secrets.family_values
        uses_pool = POOL_MARKER in self.secrets.turn_values or POOL_MARKER in family_values
        return [family_values, self._rules.pooled_values] if uses_pool else [family_values]

    def _mask_inputs(self, inputs: Sequence[MaskInput]) -> MaskResult:
        secrets = self.secrets
        restored_values = secrets.restored_values
        if allowed := self._rules.allowed_placeholders:
            restored_values = {name: value for name, value in restored_values.items() if name not in allowed}
        self._turn_values.add_values(secrets.turn_values)
        return self._rules.masker.mask_texts(inputs, restored_values, [*self._list_stored_sets(), self._turn_values])

    def _is_cacheable(self, item: Item) -> bool:
        """Model output is also masked with the conversation's restored values, so its edits cannot be shared."""
        if self._get_requested_labels(item):  # nor can those of an answer, which depend on the question
            return False
        return not (self._rules.depends_on_context or (self.secrets.restored_values and item.role == "model"))

    def _get_memo(self, item: Item, rules_version: Hashable) -> _MaskMemo | None:
        memo: _MaskMemo | None = item.mask_memo  # read once, since another thread may replace it
        return memo if memo and memo.rules_version == rules_version and self._is_cacheable(item) else None

    def _scan_items(
        self, items: Sequence[Item], find_slots: Callable[[Item], ItemSlots], rules_version: Hashable
    ) -> tuple[list[Edits], bool]:
        """Return each item's edits, and whether the scan found a new value to search for in other items."""
        if not items:
            return [], False
        inputs: list[MaskInput] = []
        offsets = [0]  # of each item's first input
        for item in items:
            inputs += _list_mask_inputs(item, find_slots(item), self._get_requested_labels(item))
            offsets.append(len(inputs))
        result = self._mask_inputs(inputs)
        memos = [_MaskMemo(rules_version, (), {})] * len(items)
        found_new_value = False
        if result.known_values or any(result.edits):
            self._add_secrets(result)
            found_known_value = any(value not in self._rules.known_values for value in result.known_values)
            found_new_value = found_known_value or len(self.secrets.turn_values) > len(self._turn_values)
            for index, (start, end) in enumerate(pairwise(offsets)):
                if any(edits_by_slot := result.edits[start:end]):
                    item_edits = tuple((slot, tuple(edits)) for slot, edits in enumerate(edits_by_slot) if edits)
                    memos[index] = _MaskMemo(rules_version, item_edits, _select_values(item_edits, result.values))
        for item, memo in () if found_new_value else zip(items, memos, strict=True):
            if self._is_cacheable(item):
                item.mask_memo = memo
        return [memo.edits for memo in memos], found_new_value

    def _add_secrets(self, result: MaskResult) -> None:
        if not (result.values or result.known_values or any(result.edits)):
            return
        known_values = dict(result.known_values)
        counts = self.secrets.new_value_counts.copy()
        for first_edit in self._list_new_values(result):
            counts[first_edit.kind] += 1
            # A conversation that uses a known value keeps it known, even after its source is deleted.
            value = result.values.get(first_edit.text)
            if value and value in self._rules.known_values:
                known_values[value] = first_edit.kind
        secrets = self.secrets.add_unsaved("value", result.values).add_unsaved("known", known_values)
        self.secrets = replace(secrets.add_masked_values(result.masked_values), new_value_counts=counts)

    def _list_new_values(self, result: MaskResult) -> Iterable[Edit]:
        """Return the first edit of each distinct value that the conversation has not masked before."""
        first_edits: dict[tuple[str, ...], Edit] = {}
        for edits in result.edits:
            for value_edits in group_edits_by_value(edits):
                placeholders = tuple(edit.text for edit in value_edits)
                if not all(placeholder in self.values for placeholder in placeholders):
                    first_edits.setdefault(placeholders, value_edits[0])
        return first_edits.values()


def _list_mask_inputs(item: Item, slots: ItemSlots, requested_labels: tuple[str, ...]) -> list[MaskInput]:
    if slots.scan_error:
        raise FoldlineError(slots.scan_error)
    is_definition = item.defines_tools or item.has_tool_schemas or (item.role == "other" and _SCHEMA_MARKER in item.raw)
    return [
        MaskInput(
            slot.text,
            is_json=slot.encoding in ("json", "object"),
            field_name=slot.key if isinstance(slot.key, str) else "",
            is_model_output=item.role == "model" and slot.category != "reasoning",
            is_tool_traffic=slot.category == "call" or bool(item.result_ids and not item.is_prompt),
            is_definition=is_definition,
            requested_labels=requested_labels,
        )
        for slot in slots.texts
    ]


def _select_values(item_edits: Edits, values: Mapping[str, str]) -> dict[str, str]:
    """Return the part of `values` that `item_edits` use. An edit's text may wrap a placeholder in quotes."""
    replacements = [edit.text for _, edits in item_edits for edit in edits]
    wrapped = [placeholder for text in replacements if text not in values for placeholder in find_placeholders(text)]
    return {placeholder: values[placeholder] for placeholder in replacements + wrapped if placeholder in values}
