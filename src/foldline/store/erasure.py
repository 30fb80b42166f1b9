"""Permanent deletion of a part of a conversation: a stored response, or an item of the Conversations API.

The turns that contain the text are deleted, and with them everything that no remaining turn or item list needs.
"""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sql
from msgspec.structs import replace
from sqlalchemy import Connection

from foldline.errors import NotFound
from foldline.store.conversations import delete_analyses, select_conversation
from foldline.store.deletion import delete_conversation_rows, delete_unreferenced_items
from foldline.store.items import select_items
from foldline.store.responses import create_not_found_error, hash_response_id
from foldline.store.schema import conversations, drafts, holdings, posts, responses, secrets, threads, turns, verdicts
from foldline.store.statements import iter_batches
from foldline.store.tenant import Tenant
from foldline.store.transaction import Transaction, get_connection
from foldline.store.turns import decode_reply_keys, select_state
from foldline.view.items import Item
from foldline.view.state import Entry, StateDelta, ViewState, compute_delta
from foldline.wire.codec import encode_json
from foldline.wire.registry import RESPONSES

_UNANSWERED_STATUSES = ("retried", "failed", "interrupted")
_KINDS_KEYED_BY_PLACEHOLDER = ("value", "echo")  # the other kinds of secret are keyed by their value


def erase_response(tenant: Tenant, conversation_id: str, response_id: str) -> None:
    """Delete a stored response, its turn and the failed attempts at the same request. Raise `NotFound` if absent."""
    is_response = responses.c.id == hash_response_id(tenant, response_id)
    with tenant.database.open_writer() as connection:
        eraser = _Eraser(connection, tenant, conversation_id)
        turn_id = connection.scalar(responses.delete().where(is_response).returning(responses.c.turn))
        if turn_id is None:  # a concurrent request deleted it first
            raise create_not_found_error(response_id)
        eraser.erase_attempts(turn_id)


def erase_item(transaction: Transaction, tenant: Tenant, conversation_id: str, key: str) -> None:
    """Delete the item `key`, which has left the conversation's list, and the turns since its first use."""
    _Eraser(get_connection(transaction), tenant, conversation_id).erase_item(key)


class _Eraser:
    """Locks one conversation, and holds its turns and items."""

    def __init__(self, connection: Connection, tenant: Tenant, conversation_id: str) -> None:
        self._connection = connection
        self._tenant = tenant
        self._conversation_id = conversation_id
        self._is_conversation = conversations.c.id == conversation_id
        if not connection.scalar(sql.select(conversations.c.id).where(self._is_conversation).with_for_update()):
            raise NotFound("the conversation was deleted")
        turn_query = self._select_rows(turns, "id", "base", "anchor", "status", "delta", "reply")
        self._turn_rows = {row.id: row for row in connection.execute(turn_query.order_by(turns.c.id))}
        self._deltas = {row.id: tenant.decrypt_json(row.delta, StateDelta) for row in self._turn_rows.values()}
        held_keys = connection.scalars(self._select_rows(holdings, "item")).all()
        self._items = dict(zip(held_keys, select_items(connection, tenant, RESPONSES, held_keys), strict=True))
        self._listed_keys = set(connection.scalars(self._select_rows(posts, "item").where(posts.c.item.is_not(None))))

    def erase_attempts(self, turn_id: int) -> None:
        stored_turn_ids = set(self._connection.scalars(self._select_rows(responses, "turn")))
        anchor = self._turn_rows[turn_id].anchor
        attempt_ids = {
            row.id for row in self._turn_rows.values() if row.anchor == anchor and row.status in _UNANSWERED_STATUSES
        }
        self._erase_turns({turn_id} | (attempt_ids - stored_turn_ids))

    def erase_item(self, key: str) -> None:
        # A later request may hold the item under another key, because its id was removed.
        identity = self._items[key].identity
        keys = {other_key for other_key, item in self._items.items() if item.identity == identity}
        turn_ids = list(self._turn_rows)
        first_index = next((index for index, turn_id in enumerate(turn_ids) if keys & self._list_keys([turn_id])), None)
        self._erase_turns(set() if first_index is None or keys & self._listed_keys else set(turn_ids[first_index:]))

    def _erase_turns(self, erased_ids: set[int]) -> None:
        connection = self._connection
        remaining_ids = [turn_id for turn_id in self._turn_rows if turn_id not in erased_ids]
        if not remaining_ids and not connection.scalar(self._select_rows(threads, "conversation")):
            delete_conversation_rows(connection, self._tenant, [self._conversation_id], cutoff_time=None)
            return
        self._tenant.invalidate_caches(connection)
        delete_analyses(connection, [self._conversation_id])
        self._rebase_turns(remaining_ids, erased_ids)
        for batch in iter_batches(erased_ids):
            connection.execute(responses.delete().where(responses.c.turn.in_(batch)))
            connection.execute(turns.delete().where(turns.c.id.in_(batch)))
        connection.execute(drafts.delete().where(drafts.c.conversation == self._conversation_id))

        remaining_entries = self._list_entries(remaining_ids)
        erased_nodes = {entry.node for entry in self._list_entries(erased_ids)}
        self._delete_rows(verdicts.c.node, erased_nodes - {entry.node for entry in remaining_entries})
        remaining_keys = self._list_keys(remaining_ids) | self._listed_keys
        erased_keys = self._items.keys() - remaining_keys
        self._delete_rows(holdings.c.item, erased_keys)
        delete_unreferenced_items(connection, erased_keys)
        self._delete_secrets([self._items[key] for key in remaining_keys], remaining_entries)
        self._update_conversation(
            remaining_ids, has_erased_prompt=any(self._items[key].is_prompt for key in erased_keys)
        )

    def _rebase_turns(self, remaining_ids: list[int], erased_ids: set[int]) -> None:
        """Store each turn whose base is erased as a delta from its nearest remaining ancestor."""
        for turn_id in remaining_ids:
            base_id = self._turn_rows[turn_id].base
            if base_id not in erased_ids:
                continue
            while base_id in erased_ids:
                base_id = self._turn_rows[base_id].base
            base_state = ViewState() if base_id is None else self._select_state(base_id)
            delta = self._deltas[turn_id] = compute_delta(base_state, self._select_state(turn_id))
            statement = turns.update().where(turns.c.id == turn_id)
            self._connection.execute(statement.values(base=base_id, delta=self._tenant.encrypt_json(delta)))

    def _delete_secrets(self, remaining_items: list[Item], remaining_entries: list[Entry]) -> None:
        """Delete the values that no remaining item contains and no remaining placeholder stands for."""
        text = b"\n".join(encode_json(item.decode()) for item in remaining_items)
        masked_text = "\n".join(edit.text for entry in remaining_entries for _, edits in entry.edits for edit in edits)
        values_by_id = {}
        needed_values = set()
        for row in self._connection.execute(self._select_rows(secrets, "id", "kind", "body")):
            key, value = self._tenant.decrypt_json(row.body, tuple[str, str])
            if row.kind not in _KINDS_KEYED_BY_PLACEHOLDER:
                value = key
            elif key in masked_text:
                needed_values.add(value)
            if encode_json(value)[1:-1] in text:
                needed_values.add(value)
            values_by_id[row.id] = value
        self._delete_rows(
            secrets.c.id, [row_id for row_id, value in values_by_id.items() if value not in needed_values]
        )

    def _update_conversation(self, remaining_ids: list[int], has_erased_prompt: bool) -> None:
        values: dict[str, Any] = {"tip": max(remaining_ids, default=None)}
        conversation = select_conversation(self._connection, self._tenant, self._conversation_id)
        if conversation and has_erased_prompt:  # the title may quote it; the next turn sets a new one
            values["about"] = self._tenant.encrypt_json(replace(conversation.metadata, title=""))
        self._connection.execute(conversations.update().where(self._is_conversation).values(values))

    def _list_entries(self, turn_ids: Iterable[int]) -> list[Entry]:
        return [entry for turn_id in turn_ids for entry in self._deltas[turn_id].new_entries]

    def _list_keys(self, turn_ids: list[int]) -> set[str]:
        """Return the keys of the items that the turns added, replies included."""
        reply_keys = [decode_reply_keys(self._tenant, self._turn_rows[turn_id].reply) for turn_id in turn_ids]
        return {entry.key for entry in self._list_entries(turn_ids)}.union(*reply_keys)

    def _select_state(self, turn_id: int) -> ViewState:
        return select_state(self._connection, self._tenant, self._conversation_id, turn_id)

    def _select_rows(self, table: sql.Table, *column_names: str) -> sql.Select[*tuple[Any, ...]]:
        return sql.select(*table.c[column_names]).where(table.c.conversation == self._conversation_id)

    def _delete_rows(self, column: sql.ColumnClause[Any], values: Iterable[str]) -> None:
        table: Any = column.table
        for batch in iter_batches(values):
            self._connection.execute(
                table.delete().where(table.c.conversation == self._conversation_id, column.in_(batch))
            )
