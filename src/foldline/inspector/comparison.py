"""Aligns the record's items with the view's items for one turn, and explains each difference."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Literal

from msgspec import Struct

from foldline import config
from foldline.fold.protection import Protection
from foldline.view.assembly import format_note_message
from foldline.view.items import Item
from foldline.view.render import View
from foldline.view.state import Entry, Fold, group_edits_by_value
from foldline.wire.codec import encode_json

PAGE_ROW_COUNT = 40
_MAX_PINNED_ROWS = 16  # fold rows, and separately kept rows, that are shown in addition to the page

# `head`: a request field or leading system item. `folded`: replaced by a fold. `kept`: within a fold's range but still
# in the view. `added`: only in the view. `reply`: the turn's output.
type RowState = Literal["", "head", "folded", "kept", "added", "reply"]
# Maps a key of the locale's `reason` table to the parameters of its text.
type Reasons = dict[str, dict[str, object]]


class Row(Struct):
    history_index: int | None = None
    record_item: Item | None = None
    entry: Entry | None = None
    view_item: Item | None = None
    fold: Fold | None = None  # set if `view_item` is this fold's message
    state: RowState = ""
    index: int = 0  # in `TurnComparison.rows`


class Gap(Struct, frozen=True):
    """Consecutive rows that a page omits."""

    rows: list[Row]


class TurnComparison:
    def __init__(self, view: View, reply_items: list[Item], fold_settings: config.Fold) -> None:
        self.view = view
        self._view_items_by_index: dict[int, list[Item]] = defaultdict(list)
        for history_index, item in zip(view.history_indices, view.items, strict=True):
            self._view_items_by_index[history_index].append(item)
        self._protected_indices = _find_protected_indices(view, fold_settings)
        self._truncated_nodes = {truncation.node for truncation in view.layout.truncations}
        self.rows = [*self._iter_history_rows(), *(Row(record_item=item, state="reply") for item in reply_items)]
        for index, row in enumerate(self.rows):
            row.index = index

    def find_last_row(self, item_key: str | None) -> Row | None:
        return next((row for row in reversed(self.rows) if row.record_item and row.record_item.key == item_key), None)

    def list_folded_rows(self, fold: Fold) -> list[Row]:
        fold_range = self.view.get_fold_range(fold)
        return [row for row in self.rows if row.state == "folded" and row.history_index in fold_range]

    def explain_row(self, row: Row) -> Reasons:
        """Return why the two sides of `row` differ, and why a fold does not replace it."""
        if row.record_item is None or row.entry is None:
            return {row.state: {}} if row.state else {}
        reasons = _explain_verdict(row.entry)
        if row.history_index in self.view.dropped_indices:
            reasons["dropped"] = {}
        if row.state == "folded":
            return reasons | {"folded": {}}
        if row.history_index in self._protected_indices:
            reasons["protected"] = {}
        elif row.state == "kept":
            reasons["instructions"] = {}
        if row.view_item is None:
            return reasons or {"thinking_dropped": {}}

        if masked_count := sum(1 for _, edits in row.entry.edits for _ in group_edits_by_value(edits)):
            reasons["masked"] = {"count": masked_count}
        if row.entry.node in self._truncated_nodes:
            reasons["truncated"] = {}
        if row.record_item.has_thinking and not row.view_item.has_thinking:
            reasons["thinking_dropped"] = {}
        if row.entry.notes or (row.entry.separate_notes and row.record_item.role == "system"):
            reasons["note"] = {}
        return reasons

    def select_page(self, start_index: int | None, include_folded: bool) -> list[Row | Gap]:
        """Return `PAGE_ROW_COUNT` rows from `start_index`, or else the last ones, with gaps for the other rows.

        The latest fold rows are always included, and the latest kept rows are if `start_index` is None.
        """
        head_row_count = min(self.view.history.body_start, PAGE_ROW_COUNT)  # these have their own section
        rows = [row for row in self.rows[head_row_count:] if include_folded or row.state != "folded"]
        page_rows = [row for row in rows if start_index is not None and row.index >= start_index][:PAGE_ROW_COUNT]
        if len(page_rows) < PAGE_ROW_COUNT:
            page_rows = rows[-PAGE_ROW_COUNT:]
        page_rows += [row for row in rows if row.fold][-_MAX_PINNED_ROWS:]
        if start_index is None:
            page_rows += [row for row in rows if row.state == "kept"][-_MAX_PINNED_ROWS:]

        visible_indices = {row.index for row in page_rows}
        page: list[Row | Gap] = []
        for is_visible, group in groupby(rows, lambda row: row.index in visible_indices):
            if is_visible:
                page.extend(group)
            else:
                page.append(Gap(list(group)))
        return page

    def _iter_history_rows(self) -> Iterator[Row]:
        next_index = 0
        for fold in self.view.layout.folds:
            fold_range = self.view.get_fold_range(fold)
            yield from self._iter_unfolded_rows(range(next_index, fold_range.start))
            yield from self._iter_fold_rows(fold, fold_range)
            next_index = fold_range.stop
        yield from self._iter_unfolded_rows(range(next_index, len(self.view.entries)))

    def _iter_unfolded_rows(self, history_indices: range) -> Iterator[Row]:
        for index in history_indices:
            state: RowState = "head" if index < self.view.history.body_start else ""
            yield from self._align_items([index], self._view_items_by_index[index], state)

    def _iter_fold_rows(self, fold: Fold, fold_range: range) -> Iterator[Row]:
        """Yield the rows in the view's order: the kept instructions, the fold's message, then the rest of the range."""
        view = self.view
        view_items = self._view_items_by_index[fold_range.start]
        raw_message = encode_json(view.api.create_message("user", fold.text))
        message_index = max(index for index, item in enumerate(view_items) if item.raw == raw_message)
        instruction_indices = [index for index in fold_range if index in view.instruction_indices]
        other_indices = [index for index in fold_range if index not in view.instruction_indices]
        yield from self._align_items(instruction_indices, view_items[:message_index], "kept")
        yield Row(view_item=view_items[message_index], fold=fold)
        yield from self._align_items(other_indices, view_items[message_index + 1 :], "kept")

    def _align_items(self, history_indices: Sequence[int], view_items: list[Item], state: RowState) -> Iterator[Row]:
        """Pair the record's items with `view_items`, which are in the same order. Foldline added the unpaired ones."""
        view = self.view
        next_view_index = 0
        for history_index in history_indices:
            row = Row(history_index, view.history.items[history_index], view.entries[history_index], state=state)
            if history_index in view.folded_indices:
                row.state = "folded"
            elif (view_index := self._find_view_index(history_index, view_items, next_view_index)) is not None:
                yield from _iter_added_rows(view_items[next_view_index:view_index])
                row.view_item = view_items[view_index]
                next_view_index = view_index + 1
            yield row
        yield from _iter_added_rows(view_items[next_view_index:])

    def _find_view_index(self, history_index: int, view_items: list[Item], start_index: int) -> int | None:
        """Return the index in `view_items` of the record's item, or None if the view omits that item."""
        if self.view.get_masked_item(history_index) is None:
            return None
        record_item = self.view.history.items[history_index]
        note = format_note_message(self.view.entries[history_index], record_item)
        raw_note = encode_json(self.view.api.create_message("user", note))
        for index in range(start_index, len(view_items)):
            if note and view_items[index].raw == raw_note:
                continue
            if view_items[index].role == record_item.role and view_items[index].calls == record_item.calls:
                return index
        return None


def _iter_added_rows(view_items: list[Item]) -> Iterator[Row]:
    return (Row(view_item=item, state="added") for item in view_items)


def _find_protected_indices(view: View, fold_settings: config.Fold) -> set[int]:
    """Return the indices that `fold_settings` protect now, and those that the view's folds protected."""
    indices = Protection(view, fold_settings).protected_indices - view.folded_indices
    node_indices = view.history.node_indices
    for fold in view.layout.folds:
        indices.update(node_indices[node] for node in fold.protected_nodes if node in node_indices)
    return indices


def _explain_verdict(entry: Entry) -> Reasons:
    verdict = entry.verdict
    if verdict and verdict.shield:
        return {"blocked" if verdict.blocked else "withheld": {"shield": verdict.shield}}
    if verdict and verdict.rewrites:
        return {"rewritten": {}}
    return {}
