"""The view: what the model receives, as a pure function of a history, its entries and a layout."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache

from foldline.redact import Edit
from foldline.view.assembly import ViewAssembler, create_user_turn, find_assembled_prefix, get_fold_range
from foldline.view.blocking import BlockedTurns, trace_blocked_turns
from foldline.view.history import History
from foldline.view.item_editing import NO_TRIM, Trim, apply_entry
from foldline.view.items import Item
from foldline.view.state import Entry, Fold, Layout, group_edits_by_value
from foldline.wire import codec
from foldline.wire.parts import Part

_NO_BLOCKED_TURNS = BlockedTurns()


class View:
    """A rendered view. Callers treat it as immutable. Every `index` parameter is an index in the history.

    `items` are the items to send, starting with the head. `history_indices` has the history index of each; the items
    that a fold contributes all have the fold's first index.
    """

    def __init__(
        self, history: History, entries: list[Entry], layout: Layout, is_compaction_request: bool = False
    ) -> None:
        self.api = history.api
        self.history = history
        self.entries = entries
        self.layout = layout
        self._is_compaction_request = is_compaction_request

        # Most items are sent unchanged, so later steps visit only the others.
        prefix = find_assembled_prefix(history, entries)
        self.altered_indices = _list_altered_indices(entries, 0, prefix.start if prefix else len(entries))
        if prefix:
            self.altered_indices += prefix.altered_indices + _list_altered_indices(entries, prefix.end, len(entries))
        self._screened_indices = [index for index in self.altered_indices if entries[index].verdict]
        self._is_restructured = bool(self._screened_indices or layout.folds)
        blocked_turns = trace_blocked_turns(history, entries) if self._screened_indices else _NO_BLOCKED_TURNS
        self.dropped_indices = blocked_turns.dropped_indices
        self._orphaned_result_indices = blocked_turns.orphaned_result_indices

        assembler = ViewAssembler(history, entries, layout, blocked_turns, self.altered_indices)
        assembler.assemble_items(prefix, self.get_instruction_item)
        self.items = assembler.items
        self.history_indices = assembler.history_indices
        self.token_count = assembler.token_count

        # A compaction answers no prompt, and a host would replace its whole history with the refusal.
        is_exempt = is_compaction_request and len(self.items) > history.body_start
        self.blocking_shield = "" if is_exempt else blocked_turns.blocking_shield

    def replace_layout(self, layout: Layout) -> View:
        return View(self.history, self.entries, layout, self._is_compaction_request)

    def replace_entries(self, entries: list[Entry]) -> View:
        return View(self.history, entries, self.layout, self._is_compaction_request)

    # Single items

    def get_masked_item(self, index: int) -> Item | None:
        """Return the item masked and screened, but without truncations or notes, whether or not it is folded."""
        if index in self.dropped_indices:
            return None
        entry = self.entries[index]
        if entry.notes or entry.separate_notes:
            entry = Entry(entry.node, entry.key, entry.edits, entry.verdict, document_id=entry.document_id)
        trim = Trim(drop_results=True) if index in self._orphaned_result_indices else NO_TRIM
        return apply_entry(self.api, self.history.items[index], entry, trim)

    def get_instruction_item(self, index: int) -> Item | None:
        """Return what remains of an item that a fold keeps for its instructions."""
        item = self.history.items[index]
        if item.role != "user" or (item.result_ids and self.history.items[index - 1].is_compaction):
            return self.get_masked_item(index)
        return apply_entry(self.api, item, self.entries[index], Trim(keep_host_text_only=True))

    def is_blocked(self, index: int) -> bool:
        verdict = self.entries[index].verdict
        return bool(verdict and verdict.blocked)

    def is_visible(self, index: int) -> bool:
        return index not in self.folded_indices and index not in self.dropped_indices

    # Ranges of items

    def get_fold_range(self, fold: Fold) -> range:
        return get_fold_range(self.history, fold)

    def get_items_before(self, index: int) -> list[Item]:
        """Return the view's items that precede `index`, which must lie outside every fold."""
        return self.items[: bisect_left(self.history_indices, index)]

    def iter_parts(self, indices: Iterable[int]) -> Iterator[Part]:
        """Yield the parts of the masked items at `indices`."""
        for index in indices:
            if item := self.get_masked_item(index):
                yield from self.api.parse_parts(item.decode())

    @cached_property
    def visible_indices(self) -> list[int]:
        return list(filter(self.is_visible, range(len(self.entries))))

    @cached_property
    def folded_indices(self) -> set[int]:
        """The indices of the items that folds replace."""
        indices = set[int]()
        for fold in self.layout.folds:
            indices.update(self.get_fold_range(fold))
            indices.difference_update(map(self.history.node_indices.get, fold.instruction_nodes + fold.protected_nodes))
        return indices

    @cached_property
    def instruction_indices(self) -> set[int]:
        """The indices of the items that folds keep for their instructions."""
        nodes = (node for fold in self.layout.folds for node in fold.instruction_nodes)
        return {self.history.node_indices[node] for node in nodes if node in self.history.node_indices}

    # Properties of the whole view

    @cached_property
    def unfolded_token_count(self) -> int:
        """The tokens in the history, less those that shields removed."""
        items = self.history.items
        token_count = self.history.token_count
        for index in self.dropped_indices.union(self._screened_indices):
            token_count -= items[index].token_count
            if masked_item := self.get_masked_item(index):
                token_count += masked_item.token_count
        return token_count

    @cached_property
    def masked_value_ids(self) -> frozenset[tuple[str, str, str]]:
        """The kind and the first and last placeholder of each masked value in the history, folded items included."""
        slot_edits = [edits for index in self.altered_indices for _, edits in self.entries[index].edits]
        return frozenset().union(*map(_list_value_ids, slot_edits))

    @cached_property
    def documents(self) -> list[str]:
        """The text of each document that a reply can cite."""
        items = (item for item in self.items if b'"document"' in item.raw)
        return [text for item in items for text in self.api.list_documents(item.decode())]

    @property
    def masked_value_count(self) -> int:
        return len(self.masked_value_ids)

    def contains_note(self, note: str) -> bool:
        for index in self.altered_indices:
            entry = self.entries[index]
            if (note in entry.notes or note in entry.separate_notes) and (
                index < self.history.body_start or (self.is_visible(index) and index not in self.instruction_indices)
            ):
                return True
        return any(note in fold.notes for fold in self.layout.folds)

    # Request bodies

    def append_user_message(self, items: list[Item], text: str) -> list[Item]:
        """Return a new list of `items` and a user message with `text`, in which the roles still alternate."""
        return items + create_user_turn(self.api, items, text, self.layout)

    def encode_fields(self, items: list[Item] | None = None) -> dict[str, bytes]:
        """Return the encoded request fields, with `items` instead of the view's own if given."""
        fields = self._collect_fields(items)
        return {name: codec.join_array(raw) if isinstance(raw, list) else raw for name, raw in fields.items()}

    def build_body(self, changes: Mapping[str, bytes]) -> bytes:
        """Return the request body, with the encoded fields in `changes` added or replaced."""
        return codec.join_object({**self._collect_fields(None), **changes})

    def _collect_fields(self, items: list[Item] | None) -> dict[str, bytes | list[bytes]]:
        fields: dict[str, bytes | list[bytes]] = {**self.history.encode_fields(self.items)}
        fields[self.api.items_field] = self._encode_items(items)
        return {name: fields[name] for name in self.history.field_order}

    def _encode_items(self, replacement_items: list[Item] | None) -> bytes | list[bytes]:
        is_replaced = replacement_items is not None
        items = (self.items if replacement_items is None else replacement_items)[len(self.history.field_names) :]
        if self.history.uses_shorthand and not is_replaced and len(items) == 1:
            shorthand = self.api.encode_shorthand(items[0].decode())
            if shorthand is not None:
                return shorthand
        if self._is_restructured or is_replaced:
            return self.api.arrange_items((item.role, item.raw) for item in items)
        return self.history.view_memo.join_items(items)


def _list_altered_indices(entries: list[Entry], start: int, end: int) -> list[int]:
    return [
        index
        for index, entry in enumerate(entries[start:end], start)
        if entry.edits or entry.verdict or entry.notes or entry.separate_notes or entry.is_relaxed
    ]


@lru_cache(maxsize=16_384)
def _list_value_ids(edits: tuple[Edit, ...]) -> list[tuple[str, str, str]]:
    return [(group[0].kind, group[0].text, group[-1].text) for group in group_edits_by_value(edits)]
