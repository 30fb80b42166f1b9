"""A conversation in recording order: what each turn added, and its reply."""

import sqlalchemy as sql
from msgspec import Struct

from foldline.store.items import select_items
from foldline.store.queries import RecordedTurn, list_turns, load_turn
from foldline.store.schema import conversations, turns, verdicts
from foldline.store.tenant import Tenant
from foldline.store.turns import decode_reply_keys
from foldline.view.history import format_reference
from foldline.view.items import Item
from foldline.view.state import BLOCKED_EDIT_KIND, Entry, Fold, StateDelta
from foldline.wire import ApiAdapter
from foldline.wire.registry import ADAPTERS, CHAT


class TimelineItem(Struct, eq=False):
    item: Item
    entry: Entry | None = None  # its latest entry; None for a reply that no later request contained
    is_folded: bool = False  # in the latest view
    is_unblocked: bool = False

    @property
    def ref(self) -> str:
        """The reference that commands accept for this item. Empty for a reply without an entry, and for the head."""
        if self.entry and self.entry.node[0].isalnum():
            return format_reference(self.entry.node)
        return ""

    @property
    def marks(self) -> list[str]:
        """Labels for what shields, masking and folds did to this item."""
        marks = self._list_entry_marks(self.entry) if self.entry else []
        if self.is_folded:
            marks.append("folded")
        return marks

    def _list_entry_marks(self, entry: Entry) -> list[str]:
        marks = []
        if entry.verdict and entry.verdict.shield:
            action = "blocked" if entry.verdict.blocked else "withheld"
            suffix = ", then unblocked" if self.is_unblocked else ""
            marks.append(f"{action} by {entry.verdict.shield}{suffix}")
        edit_kinds = {edit.kind for _, edits in entry.edits for edit in edits}
        if BLOCKED_EDIT_KIND in edit_kinds:
            marks.append("quotes blocked text")
        return marks + [f"masked {kind}" for kind in sorted(edit_kinds - {BLOCKED_EDIT_KIND})]


class TimelineStep(Struct):
    turn: RecordedTurn
    new_items: list[TimelineItem]  # those that no earlier turn had
    folds: list[Fold]  # those first used in this turn
    reply_items: list[TimelineItem]


class _ConversationContent(Struct, frozen=True):
    api: ApiAdapter
    deltas: dict[int, StateDelta]  # by turn id
    reply_keys: dict[int, list[str]]  # by turn id
    items: dict[str, Item]  # by key
    unblocked_nodes: set[str]


def load_timeline(tenant: Tenant, conversation_id: str) -> tuple[ApiAdapter, list[TimelineStep]]:
    """Return a conversation's API and its steps. A rejected attempt is merged into the step of the next attempt."""
    recorded_turns = list_turns(tenant, conversation_id)
    content = _load_content(tenant, conversation_id)
    builder = _TimelineBuilder(content)
    for turn in recorded_turns:
        if turn.id in content.deltas:
            builder.add_turn(turn)
    if any(step.folds for step in builder.steps):
        view, _ = load_turn(tenant, builder.steps[-1].turn.id)
        for index in view.folded_indices:
            builder.items_by_id[view.entries[index].node].is_folded = True
    return content.api, builder.steps


def _load_content(tenant: Tenant, conversation_id: str) -> _ConversationContent:
    api_query = sql.select(conversations.c.api).where(conversations.c.id == conversation_id)
    turn_query = sql.select(turns.c.id, turns.c.delta, turns.c.reply).where(turns.c.conversation == conversation_id)
    unblocked_query = sql.select(verdicts.c.node).where(verdicts.c.conversation == conversation_id, verdicts.c.lifted)
    with tenant.database.open_snapshot() as connection:
        api_name = connection.scalar(api_query)
        api = ADAPTERS[api_name] if api_name else CHAT  # a deleted conversation has no items, so any API will do
        rows = connection.execute(turn_query).all()
        deltas = {row.id: tenant.decrypt_json(row.delta, StateDelta) for row in rows}
        reply_keys = {row.id: decode_reply_keys(tenant, row.reply) for row in rows}
        keys = {entry.key for delta in deltas.values() for entry in delta.new_entries}
        keys.update(*reply_keys.values())
        items = dict(zip(keys, select_items(connection, tenant, api, keys), strict=True))
        return _ConversationContent(api, deltas, reply_keys, items, set(connection.scalars(unblocked_query)))


class _TimelineBuilder:
    def __init__(self, content: _ConversationContent) -> None:
        self.steps: list[TimelineStep] = []
        self.items_by_id: dict[str, TimelineItem] = {}  # a body item by its node, a head item by its key
        self._content = content
        self._fold_ids: set[str] = set()
        self._pending_replies: dict[str, TimelineItem] = {}  # by `Item.identity`; not yet sent back by the client

    def add_turn(self, turn: RecordedTurn) -> None:
        content = self._content
        if not self.steps or self.steps[-1].turn.status != "retried":
            self.steps.append(TimelineStep(turn, [], [], []))
        step = self.steps[-1]
        step.turn = turn

        delta = content.deltas[turn.id]
        for entry in delta.head or ():
            if content.items[entry.key].role == "system":
                self._add_entry(step, entry.key, entry)
        for entry in delta.added:
            self._add_entry(step, entry.node, entry)

        if delta.layout:
            step.folds += [fold for fold in delta.layout.folds if fold.id not in self._fold_ids]
            self._fold_ids.update(fold.id for fold in step.folds)

        step.reply_items = [TimelineItem(content.items[key]) for key in content.reply_keys[turn.id]]
        self._pending_replies |= {reply.item.identity: reply for reply in step.reply_items}

    def _add_entry(self, step: TimelineStep, item_id: str, entry: Entry) -> None:
        timeline_item = self.items_by_id.get(item_id)
        if timeline_item is None:
            item = self._content.items[entry.key]
            timeline_item = self._pending_replies.pop(item.identity, None)
            if timeline_item is None:
                timeline_item = TimelineItem(item)
                step.new_items.append(timeline_item)
            self.items_by_id[item_id] = timeline_item
        timeline_item.entry = entry
        timeline_item.is_unblocked = entry.node in self._content.unblocked_nodes
