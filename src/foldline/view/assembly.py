"""Assembling the item list of a view: edited history items, fold messages and the messages that connect them."""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from foldline.view.blocking import BlockedTurns
from foldline.view.history import History
from foldline.view.item_editing import NO_TRIM, Trim, apply_entry
from foldline.view.items import Item, count_tokens, create_item
from foldline.view.recent_bodies import VOLATILE_ITEM_COUNT
from foldline.view.state import Entry, Fold, Layout, Truncation
from foldline.wire import ApiAdapter, codec

# These texts are part of the prefixes that providers have cached, so changing one invalidates those caches.
_ACKNOWLEDGEMENT_TEXT = "Understood."
_LOOP_END_TEXT = "I have these results."
_LOOP_RESUME_TEXT = "Continue with the task."


@lru_cache(maxsize=256)
def _create_message(api: ApiAdapter, role: Literal["user", "assistant"], text: str) -> Item:
    return create_item(api, api.create_message(role, text))


@lru_cache(maxsize=64)
def _parse_native_item(api: ApiAdapter, raw: str) -> Item:
    return create_item(api, codec.decode_json(raw))


@lru_cache(maxsize=64)
def _create_acknowledgement(api: ApiAdapter, requires_reasoning: bool) -> tuple[Item, ...]:
    message = api.create_acknowledgement(_ACKNOWLEDGEMENT_TEXT, requires_reasoning)
    return (create_item(api, message),) if message else ()


def create_user_turn(api: ApiAdapter, preceding_items: Sequence[Item], text: str, layout: Layout) -> list[Item]:
    """Return a user message with `text`, after an acknowledgement if that is needed for the roles to alternate."""
    message = _create_message(api, "user", text)
    last_message = next((item for item in reversed(preceding_items) if item.is_chat_message), None)
    if last_message and last_message.role == "user":
        return [*_create_acknowledgement(api, bool(layout.requires_reasoning)), message]
    return [message]


def format_note_message(entry: Entry, item: Item) -> str:
    """Return the text of the message that is sent beside `item`, or an empty string if there is none."""
    if not entry.separate_notes or item.role == "system":
        return ""
    # After tool results, the message is the latest that the model reads, and must not end its work.
    return "\n".join(entry.separate_notes if item.is_chat_message else (*entry.separate_notes, _LOOP_RESUME_TEXT))


def get_fold_range(history: History, fold: Fold) -> range:
    """Return the history indices that `fold` spans. Reasoning belongs to the item that follows it."""
    start = history.node_indices[fold.first_node]
    while start > history.body_start and history.items[start - 1].role == "reasoning":
        start -= 1
    return range(start, history.node_indices[fold.last_node] + 1)


class AssembledPrefix(Struct, frozen=True, eq=False):
    """The start of a view's body, which a later view of the conversation copies instead of assembling it again."""

    # What it was assembled from.
    start: int  # The history's `body_start`.
    source_items: list[Item]
    entries: list[Entry]
    settings: tuple[Layout, BlockedTurns, int]  # The last is the history index at which dropped thinking ends.
    # The results.
    altered_indices: list[int]
    items: list[Item]
    history_indices: array[int]
    token_count: int
    ends_with_own_message: bool

    @property
    def end(self) -> int:
        return self.start + len(self.entries)


def find_assembled_prefix(history: History, entries: Sequence[Entry | None] | None = None) -> AssembledPrefix | None:
    """Return the prefix of an earlier view that has the first body items of `history`, and `entries` for them."""
    prefix: AssembledPrefix | None = history.view_memo.prefix  # Read once, because another thread may replace it.
    if not prefix or prefix.start != history.body_start:
        return None
    # Equal elements are usually identical, which list comparison checks first.
    covered = slice(prefix.start, prefix.end)
    has_entries = entries is None or entries[covered] == prefix.entries
    return prefix if has_entries and history.items[covered] == prefix.source_items else None


class ViewAssembler:
    """Builds `items`, the parallel `history_indices` and `token_count` of one view. Call `assemble_items` once."""

    def __init__(
        self,
        history: History,
        entries: list[Entry],
        layout: Layout,
        blocked_turns: BlockedTurns,
        altered_indices: list[int],
    ) -> None:
        self.items: list[Item] = []
        self.history_indices = array("L")  # Copying a list would visit each number.
        self.token_count = 0
        self._api = history.api
        self._history = history
        self._entries = entries
        self._layout = layout
        self._altered_indices = altered_indices
        self._blocked_turns = blocked_turns
        self._dropped_indices = blocked_turns.dropped_indices
        self._truncations: dict[int, tuple[Truncation, ...]] = {}  # By history index.
        for truncation in layout.truncations:
            index = history.node_indices[truncation.node]
            self._truncations[index] = (*self._truncations.get(index, ()), truncation)
        self._thinking_end = 0
        if layout.thinking_dropped_through:
            self._thinking_end = history.node_indices.get(layout.thinking_dropped_through, -1) + 1
        self._has_trims = bool(self._truncations or self._thinking_end or blocked_turns.orphaned_result_indices)
        self._closed_loop_indices = {history.node_indices.get(node) for node in layout.closed_loop_nodes}
        self._ends_with_own_message = False  # The last chat message in `items` is a fold or a note.

    def assemble_items(
        self, prefix: AssembledPrefix | None, get_instruction_item: Callable[[int], Item | None]
    ) -> None:
        """Continue from `prefix` if it applies, and leave a longer one in the history's memo.

        `get_instruction_item` returns what remains of an item that a fold keeps for its instructions.
        """
        history = self._history
        body_start = history.body_start
        settings = (self._layout, self._blocked_turns, self._thinking_end)
        self._append_range(range(body_start))
        head_count = len(self.items)
        if prefix and prefix.settings == settings:
            self.items += prefix.items
            self.history_indices += prefix.history_indices
            self.token_count += prefix.token_count
            self._ends_with_own_message = prefix.ends_with_own_message
            start = prefix.end
        else:
            start = self._append_folded_range(get_instruction_item)
        stable_end = max(start, len(self._entries) - VOLATILE_ITEM_COUNT)
        self._append_range(range(start, stable_end))
        altered_indices = self._altered_indices
        history.view_memo.prefix = AssembledPrefix(
            body_start,
            history.items[body_start:stable_end],
            self._entries[body_start:stable_end],
            settings,
            altered_indices[bisect_left(altered_indices, body_start) : bisect_left(altered_indices, stable_end)],
            self.items[head_count:],
            self.history_indices[head_count:],
            self.token_count - count_tokens(self.items[:head_count]),
            self._ends_with_own_message,
        )
        self._append_range(range(stable_end, len(self._entries)))

    def _append_folded_range(self, get_instruction_item: Callable[[int], Item | None]) -> int:
        """Append the body up to the end of its last fold, and return the history index that follows."""
        start = self._history.body_start
        for fold in self._layout.folds:
            fold_range = get_fold_range(self._history, fold)
            self._append_range(range(start, fold_range.start))
            self._append_fold(fold, fold_range.start, get_instruction_item)
            start = fold_range.stop
        return start

    def _append_range(self, indices: range) -> None:
        if self._try_append_slice(indices):
            return
        for index in indices:
            self._append_history_item(index, index)
            if index in self._closed_loop_indices:
                self._close_tool_loop(index)

    def _try_append_slice(self, indices: range) -> bool:
        """The fast path for most turns: if no item is added, trimmed or removed, visit only the altered items."""
        if self._ends_with_own_message or self._dropped_indices or self._has_trims or self._closed_loop_indices:
            return False
        items = self._history.items[indices.start : indices.stop]
        altered = self._altered_indices
        for index in altered[bisect_left(altered, indices.start) : bisect_left(altered, indices.stop)]:
            offset = index - indices.start
            edited_item = apply_entry(self._api, items[offset], self._entries[index])
            if edited_item is None or format_note_message(self._entries[index], edited_item):
                return False
            items[offset] = edited_item
        self.items += items
        self.history_indices.extend(indices)
        self.token_count += count_tokens(items)
        return True

    def _append_history_item(self, index: int, position: int) -> None:
        """Append the edited item at `index`, and record `position` as its history index."""
        if index in self._dropped_indices:
            return
        item = apply_entry(self._api, self._history.items[index], self._entries[index], self._get_trim(index))
        if item is None:
            return
        note = format_note_message(self._entries[index], item)
        if note and item.is_chat_message:  # The user's prompt stays the latest message.
            self._append_own_message(note, position)
        if self._ends_with_own_message and item.is_chat_message:
            self._ends_with_own_message = False
            if item.role == "user":
                self._append_items(_create_acknowledgement(self._api, bool(self._layout.requires_reasoning)), position)
        self._append_items([item], position)
        if note and not item.is_chat_message:
            self._append_own_message(note, position)

    def _append_own_message(self, text: str, position: int) -> None:
        self._append_items(create_user_turn(self._api, self.items, text, self._layout), position)
        self._ends_with_own_message = True

    def _append_fold(self, fold: Fold, position: int, get_instruction_item: Callable[[int], Item | None]) -> None:
        self._append_items([_parse_native_item(self._api, raw) for raw in fold.native_items], position)
        for index in self._list_indices(fold.instruction_nodes):
            if self._history.items[index].role == "model":
                self._append_history_item(index, position)
            elif item := get_instruction_item(index):
                self._append_items([item], position)
        self._append_own_message(fold.text, position)
        for index in self._list_indices(fold.protected_nodes):
            self._append_history_item(index, position)
        if fold.last_node in self._layout.closed_loop_nodes and self.items[-1].result_ids:
            self._close_tool_loop(position)  # The protected calls would otherwise reopen the loop.

    def _close_tool_loop(self, position: int) -> None:
        self._ends_with_own_message = False
        end_message = _create_message(self._api, "assistant", _LOOP_END_TEXT)
        resume_message = _create_message(self._api, "user", _LOOP_RESUME_TEXT)
        self._append_items([end_message, resume_message], position)

    def _append_items(self, items: Sequence[Item], position: int) -> None:
        self.items += items
        self.history_indices.extend([position] * len(items))
        self.token_count += count_tokens(items)

    def _get_trim(self, index: int) -> Trim:
        truncations = self._truncations.get(index, ())
        drop_thinking = index < self._thinking_end and self._history.items[index].has_thinking
        drop_results = index in self._blocked_turns.orphaned_result_indices
        return (
            Trim(truncations, drop_thinking, drop_results) if truncations or drop_thinking or drop_results else NO_TRIM
        )

    def _list_indices(self, nodes: Iterable[str]) -> list[int]:
        node_indices = self._history.node_indices
        return [node_indices[node] for node in nodes if node in node_indices]
