"""Rows of `threads` and `posts`: the item lists of the Conversations API, and the lease for changing one."""

import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import override

import sqlalchemy as sql
from msgspec import Struct
from msgspec.structs import astuple
from sqlalchemy import Connection

from foldline.errors import NotFound
from foldline.hosts.sessions import Session
from foldline.store.conversations import insert_conversation
from foldline.store.deletion import delete_conversation_rows
from foldline.store.erasure import erase_item
from foldline.store.items import insert_items
from foldline.store.leases import Lease, build_expiry_condition
from foldline.store.responses import MAX_QUOTED_ID_CHARACTERS, hash_item_id
from foldline.store.schema import conversations, posts, threads
from foldline.store.snapshots import create_session_conversation
from foldline.store.statements import iter_batches
from foldline.store.tenant import Tenant
from foldline.store.transaction import Transaction, get_connection
from foldline.view.items import Item
from foldline.wire.codec import Json
from foldline.wire.registry import RESPONSES

_HOLDER_ID_BYTES = 8

_ITEM_ROW_COLUMNS = ("position", "id", "item", "batch", "status", "output", "loose")  # in the order of `ItemRow`


class ItemRow(Struct, frozen=True, gc=False):
    """A row of `posts`."""

    position: int
    id_hash: str
    key: str | None  # None once the item is deleted
    batch: int  # the position of the first item that was added with it
    turn_status: str  # empty if no turn added it
    is_output: bool
    lacks_reasoning: bool  # the reasoning that came with it cannot be sent again


class ApiConversation:
    """The conversation that clients know as `public_id`. Its turns are recorded under `conversation`."""

    def __init__(self, tenant: Tenant, public_id: str) -> None:
        self.tenant = tenant
        self.public_id = public_id
        self.session = Session(public_id)
        self.conversation = create_session_conversation(tenant, self.session, RESPONSES.name)
        self._is_thread = threads.c.conversation == self.conversation.id
        self._is_member = posts.c.conversation == self.conversation.id
        self._row_query = sql.select(*posts.c[_ITEM_ROW_COLUMNS]).where(self._is_member)

    # The API's `conversation` object

    def insert_object(self, transaction: Transaction, api_object: Json) -> None:
        connection = get_connection(transaction)
        insert_conversation(connection, self.tenant, self.conversation, RESPONSES.name)
        body = self.tenant.encrypt_json(api_object)
        row = {"conversation": self.conversation.id, "tenant": self.tenant.name, "body": body, "lease": 0}
        connection.execute(threads.insert(), row)

    def load_object(self) -> Json:
        """Raise `NotFound` if the conversation does not exist."""
        with self.tenant.database.open_reader() as connection:
            return self.select_object(connection)

    def select_object(self, connection: Connection) -> Json:
        body = connection.scalar(sql.select(threads.c.body).where(self._is_thread))
        if body is None:
            raise NotFound(f"no conversation has the id {self.public_id[:MAX_QUOTED_ID_CHARACTERS]!r}")
        return self.tenant.decrypt_json(body, Json)

    def update_object(self, changes: Json) -> Json:
        """Merge `changes` into the object, and return the result."""
        with self.tenant.database.open_writer() as connection:
            api_object = self.select_object(connection) | changes
            body = self.tenant.encrypt_json(api_object)
            connection.execute(threads.update().where(self._is_thread).values(body=body))
        return api_object

    def delete_object(self, transaction: Transaction) -> None:
        """Delete the object, its item list and its recorded turns."""
        delete_conversation_rows(get_connection(transaction), self.tenant, [self.conversation.id], cutoff_time=None)

    def insert_masked_values(self, transaction: Transaction, kinds: Mapping[str, str]) -> None:
        """Mask the values in `kinds`, which maps each to its kind, in the conversation's later turns."""
        if kinds:
            self.tenant.insert_secrets(get_connection(transaction), self.conversation.id, {"masked": kinds})

    def mark_used(self, transaction: Transaction) -> None:
        """Restart the retention period."""
        statement = conversations.update().where(conversations.c.id == self.conversation.id)
        get_connection(transaction).execute(statement.values(updated=time.time()))

    # Reading the item list

    def list_rows(self) -> list[ItemRow]:
        """Return all rows in order, including those of deleted items."""
        with self.tenant.database.open_reader() as connection:
            self.select_object(connection)
            return [ItemRow(*row) for row in connection.execute(self._row_query.order_by(posts.c.position))]

    def find_row(self, item_id: str) -> ItemRow:
        with self.tenant.database.open_reader() as connection:
            self.select_object(connection)
            return self._select_row(connection, item_id, include_deleted=False)

    def list_page(self, after_item_id: str, is_ascending: bool, limit: int) -> list[ItemRow]:
        """Return up to `limit` rows of existing items. `after_item_id` may be empty, or name a deleted item."""
        position = posts.c.position
        query = self._row_query.where(posts.c.item.is_not(None)).order_by(position if is_ascending else position.desc())
        with self.tenant.database.open_reader() as connection:
            self.select_object(connection)
            if after_item_id:
                cursor = self._select_row(connection, after_item_id, include_deleted=True).position
                query = query.where(position > cursor if is_ascending else position < cursor)
            return [ItemRow(*row) for row in connection.execute(query.limit(limit))]

    def _select_row(self, connection: Connection, item_id: str, include_deleted: bool) -> ItemRow:
        row = connection.execute(self._row_query.where(posts.c.id == hash_item_id(self.tenant, item_id))).first()
        if row and (row.item or include_deleted):
            return ItemRow(*row)
        raise NotFound(f"the conversation has no item with the id {item_id[:MAX_QUOTED_ID_CHARACTERS]!r}")

    # Changing the item list

    def reserve_next_position(self, transaction: Transaction) -> int | None:
        """Return the next position, which stays free until `transaction` ends, or None if the object was deleted."""
        connection = get_connection(transaction)
        lock_statement = threads.update().where(self._is_thread).values(tenant=threads.c.tenant)
        if not connection.execute(lock_statement).rowcount:
            return None
        last_position: int | None = connection.scalar(sql.select(sql.func.max(posts.c.position)).where(self._is_member))
        return 0 if last_position is None else last_position + 1

    def find_used_ids(self, transaction: Transaction, item_ids: Iterable[str]) -> set[str]:
        """Return those of `item_ids` that a row already has."""
        connection = get_connection(transaction)
        item_ids_by_hash = {hash_item_id(self.tenant, item_id): item_id for item_id in item_ids}
        query = sql.select(posts.c.id).where(self._is_member)
        return {
            item_ids_by_hash[id_hash]
            for hashes in iter_batches(item_ids_by_hash)
            for id_hash in connection.scalars(query.where(posts.c.id.in_(hashes)))
        }

    def insert_rows(self, transaction: Transaction, rows: Sequence[ItemRow], input_items: Iterable[Item]) -> None:
        """Insert `rows` and store `input_items`. The output items among `rows` were stored with their turn."""
        connection = get_connection(transaction)
        insert_items(connection, self.tenant, RESPONSES, self.conversation.id, input_items)
        shared = {"conversation": self.conversation.id, "tenant": self.tenant.name}
        values = [dict(zip(_ITEM_ROW_COLUMNS, astuple(row), strict=True), **shared) for row in rows]
        if values:
            connection.execute(posts.insert(), values)

    def delete_item(self, transaction: Transaction, item_id: str) -> Json:
        """Delete an item and the turns that have it, and return the conversation object. The row stays as a cursor."""
        connection = get_connection(transaction)
        row = self._select_row(connection, item_id, include_deleted=False)
        connection.execute(posts.update().where(self._is_member, posts.c.position == row.position).values(item=None))
        erase_item(transaction, self.tenant, self.conversation.id, row.key or "")
        return self.select_object(connection)

    def delete_batch(self, transaction: Transaction, batch: int) -> None:
        # The condition on `position` is redundant, but lets the database use the primary key.
        statement = posts.delete().where(self._is_member, posts.c.position >= batch, posts.c.batch == batch)
        get_connection(transaction).execute(statement)


class ConversationLease(Lease):
    """The right to change a conversation's item list. `try_acquire` raises `NotFound` for an unknown conversation."""

    def __init__(self, api_conversation: ApiConversation) -> None:
        super().__init__(api_conversation.tenant)
        self._api_conversation = api_conversation
        self._holder_id = secrets.token_hex(_HOLDER_ID_BYTES)
        self._is_holder = threads.c.holder == self._holder_id
        self._update = threads.update().where(threads.c.conversation == api_conversation.conversation.id)

    @override
    def _acquire_row(self, connection: Connection, now: float, expiry_time: float) -> bool:
        statement = self._update.where(build_expiry_condition(threads.c.lease, now) | self._is_holder)
        if connection.execute(statement.values(holder=self._holder_id, lease=expiry_time)).rowcount:
            return True
        self._api_conversation.select_object(connection)
        return False

    @override
    def _extend_row(self, connection: Connection, expiry_time: float) -> None:
        connection.execute(self._update.where(self._is_holder).values(lease=expiry_time))

    @override
    def _release_row(self, connection: Connection) -> None:
        connection.execute(self._update.where(self._is_holder).values(holder=None, lease=0))
