"""The tree of every item that any turn of a conversation held, including rewound and compacted branches."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from foldline.fold import handoff
from foldline.store import handles
from foldline.store.handles import TurnDelta
from foldline.tools.context import ToolContext
from foldline.view.history import History, format_reference
from foldline.view.items import Item
from foldline.view.nodes import compute_nodes
from foldline.view.state import Entry, Fold, Layout
from foldline.wire.parts import Part


class _BranchTip(NamedTuple):
    """The last element of a linked list of nodes. Turns with a common prefix share its elements."""

    node: str = ""
    length: int = 0
    previous: _BranchTip | None = None


class Archive:
    """The constructor loads and masks the items. Call `screen_items` before reading their text."""

    def __init__(self, context: ToolContext) -> None:
        self.context = context
        self.folds: dict[str, Fold] = {}  # by id
        self._entries: dict[str, Entry] = {}  # by node, oldest first
        self._parent_nodes: dict[str, str] = {}
        self._reply_nodes: set[str] = set()  # of the reply items that no later request contained
        self._parts: dict[str, list[Part]] = {}  # by node, once it is screened

        turns = handles.list_turn_deltas(context.tenant, context.conversation.id)[::-1]
        self._add_request_entries(turns)
        answered_turns = [turn for turn in turns if turn.status in ("completed", "withheld", "imported")]
        request_keys = {entry.key for entry in self._entries.values()}
        keys = list(request_keys.union(*(turn.reply_keys for turn in answered_turns)))
        self._items_by_key = dict(zip(keys, context.load_items(keys), strict=True))
        for turn in answered_turns:
            self._add_reply_entries(turn)
        entries = context.mask_entries(list(self._entries.values()), list(map(self._get_item, self._entries)))
        self._entries = {entry.node: entry for entry in entries}

    @property
    def nodes(self) -> list[str]:
        """All nodes, oldest first."""
        return list(self._entries)

    @property
    def has_unjudged_items(self) -> bool:
        """Whether a request item is withheld because a remote shield has not judged it."""
        return not self.context.unjudged_nodes <= self._reply_nodes

    def screen_items(self) -> None:
        """Screen each branch, oldest first, so that a block is known before the items that quote it."""
        inner_nodes = set(self._parent_nodes.values())
        for node in self.nodes:
            if node not in inner_nodes:
                self._screen_branch(node)

    def get_parts(self, node: str) -> list[Part]:
        return self._parts[node]

    def format_item(self, node: str) -> str:
        """Return the item's screened text, with its reference before each part."""
        parts = self._parts[node]
        texts = handoff.format_transcript(parts)
        if parts and self._get_item(node).has_media:
            texts.append("[An image or file is not shown.]")
        return "".join(f"{format_item_label(node)}{text}\n" for text in texts)

    def find_path(self, first_node: str, last_node: str) -> list[str]:
        """Return the nodes from `first_node` to its descendant `last_node`, or none if it is not a descendant."""
        ancestors = list(self._iter_ancestors(last_node))
        return ancestors[ancestors.index(first_node) :: -1] if first_node in ancestors else []

    def _get_item(self, node: str) -> Item:
        return self._items_by_key[self._entries[node].key]

    def _add_entry(self, entry: Entry, parent_node: str) -> None:
        self._entries[entry.node] = entry
        self._parent_nodes[entry.node] = parent_node

    def _add_request_entries(self, turns: Sequence[TurnDelta]) -> None:
        tips_by_turn_id: dict[int | None, _BranchTip] = {}
        for turn in turns:
            delta = turn.delta
            tip = tips_by_turn_id.get(turn.base_id, _BranchTip()) if delta.shared_count else _BranchTip()
            while tip.previous and tip.length > delta.shared_count:
                tip = tip.previous
            for entry in delta.added:
                # An imported turn has no verdicts of remote shields, so it must not replace the gateway's entry.
                if turn.status != "imported" or entry.node not in self._entries:
                    self._add_entry(entry, tip.node)
                tip = _BranchTip(entry.node, tip.length + 1, tip)
            tips_by_turn_id[turn.id] = tip
            if delta.layout:
                self.folds.update((fold.id, fold) for fold in delta.layout.folds)

    def _add_reply_entries(self, turn: TurnDelta) -> None:
        items = [self._items_by_key[key] for key in turn.reply_keys]
        parent_node = turn.anchor
        for node, key in zip(compute_nodes(self.context.api, items, turn.anchor), turn.reply_keys, strict=True):
            if node not in self._entries:
                self._add_entry(Entry(node, key), parent_node)
                self._reply_nodes.add(node)
            parent_node = node

    def _iter_ancestors(self, node: str) -> Iterator[str]:
        """Yield `node`, its parent, and so on up to the root."""
        while node in self._entries:
            yield node
            node = self._parent_nodes[node]

    def _screen_branch(self, leaf_node: str) -> None:
        context_nodes, new_nodes = self._split_branch(leaf_node)
        nodes = [*context_nodes, *new_nodes]
        history = History(self.context.api, [self._get_item(node) for node in nodes], nodes)
        entries = [self._entries[node] for node in nodes]
        view = self.context.build_screened_view(history, entries, len(context_nodes), Layout())
        request_quotes_blocked_text = False
        for index, node in enumerate(nodes):
            entry = view.entries[index]
            is_reply = node in self._reply_nodes
            if not is_reply:
                request_quotes_blocked_text = bool(entry.removals)
            if index >= len(context_nodes):
                self._entries[node] = entry
                # Such a reply, for example a title, may have been written from the quotation before it was blocked.
                is_withheld = is_reply and request_quotes_blocked_text
                self._parts[node] = [] if is_withheld else self.context.list_visible_parts(view, index)

    def _split_branch(self, leaf_node: str) -> tuple[list[str], list[str]]:
        """Return the screened ancestors that screening needs as context, and the unscreened nodes, oldest first.

        The context is one node, unless the branch leaves a blocked turn. Then it reaches back to the blocked prompt,
        whose replies must be dropped on this branch too.
        """
        new_nodes = []
        context_nodes = []
        for node in self._iter_ancestors(leaf_node):
            if node not in self._parts:
                new_nodes.append(node)
                continue
            context_nodes.append(node)
            verdict = self._entries[node].verdict
            if verdict and verdict.blocked:
                break
            if self._get_item(node).is_prompt:
                del context_nodes[1:]
                break
        return context_nodes[::-1], new_nodes[::-1]


def format_item_label(node: str) -> str:
    return f"[ref {format_reference(node)}] "
