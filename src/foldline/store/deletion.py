"""Permanent deletion. An item is deleted with the last conversation that holds it."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext, suppress

import sqlalchemy as sql
from sqlalchemy import Connection, Table

from foldline.errors import DiskError
from foldline.progress import ProgressCallback, ignore_progress
from foldline.store.audit import save_audit_entry
from foldline.store.connections import remove_response_timeout
from foldline.store.conversation_batches import iter_conversation_batches
from foldline.store.database import Database
from foldline.store.schema import conversations, drafts, holdings, items, metadata
from foldline.store.statements import iter_batches
from foldline.store.store import Store
from foldline.store.tenant import Tenant
from foldline.store.visibility import build_visibility_condition

_TURNS_PER_TRANSACTION = 500  # few, so that a gateway's turns do not wait long for the write lock
# SQLite does not queue writers. One that waits tries again at intervals that grow with its wait, from 25 to 100 ms, so
# the gap after a transaction must grow with the transaction's duration.
_GAP_RATIO = 0.45
_MIN_GAP_SECONDS = 0.026
_MAX_GAP_SECONDS = 0.101
_ABANDONED_LEASE_SECONDS = 3600

_IS_UNREFERENCED_ITEM = ~sql.exists().where(holdings.c.item == items.c.key)
# The rows of every other table are deleted with their conversation by a foreign key.
_TABLES_WITHOUT_CASCADE = [
    table for table in metadata.sorted_tables if "conversation" in table.c and not table.c.conversation.foreign_keys
]


def delete_conversations(tenant: Tenant, conversation_ids: Sequence[str]) -> int:
    """Return the number of conversations deleted."""
    deleted_count = sum(count for _, count in _delete_in_batches(tenant, conversation_ids, cutoff_time=None))
    _truncate_wal(tenant.database)
    return deleted_count


def list_idle_conversations(store: Store, cutoff_time: float, tenant_name: str | None = None) -> dict[str, list[str]]:
    """Return the ids of the conversations that have had no turn since `cutoff_time`, by tenant name."""
    query = sql.select(conversations.c.tenant, conversations.c.id).where(conversations.c.updated < cutoff_time)
    if tenant_name is not None:
        query = query.where(conversations.c.tenant == tenant_name)
    ids_by_tenant = defaultdict[str, list[str]](list)
    with store.database.open_reader() as connection:
        for row in connection.execute(query.order_by(conversations.c.tenant, conversations.c.id)):
            ids_by_tenant[row.tenant].append(row.id)
    return dict(ids_by_tenant)


def prune_conversations(
    store: Store,
    cutoff_time: float,
    tenant_name: str | None = None,
    actor: str | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> int:
    """Delete orphaned rows and the conversations idle since `cutoff_time`. Return the number of conversations."""
    ids_by_tenant = list_idle_conversations(store, cutoff_time, tenant_name)
    total_count = sum(map(len, ids_by_tenant.values()))
    checked_count = 0
    deleted_count = 0
    on_progress(0, total_count)
    for name, conversation_ids in ids_by_tenant.items():
        tenant_count = 0
        try:
            for batch_size, batch_count in _delete_in_batches(store.get_tenant(name), conversation_ids, cutoff_time):
                tenant_count += batch_count
                checked_count += batch_size
                on_progress(checked_count, total_count)
        finally:  # an interrupted prune has deleted conversations too
            if tenant_count:
                save_audit_entry(store, "prune", name, f"conversations: {tenant_count}", actor)
        deleted_count += tenant_count
    for table, is_orphan in _build_orphan_conditions(cutoff_time):
        if tenant_name is not None:
            is_orphan &= table.c.tenant == tenant_name
        _delete_matching_rows(store, table, is_orphan)
    _truncate_wal(store.database)
    return deleted_count


def _truncate_wal(database: Database) -> None:
    # On a full disk the database may be unable to grow by the pages in its log, which must not stop a deletion.
    with suppress(DiskError) if database.mode == "low_space" else nullcontext():
        database.truncate_wal()


def _delete_in_batches(
    tenant: Tenant, conversation_ids: Sequence[str], cutoff_time: float | None
) -> Iterator[tuple[int, int]]:
    """After each transaction, yield the number of ids that it checked and the number that it deleted."""
    database = tenant.database
    is_low_on_space = database.mode == "low_space"
    batches = iter_conversation_batches(database, conversation_ids, 1 if is_low_on_space else _TURNS_PER_TRANSACTION)
    gap_seconds = 0.0
    for batch in batches:
        if is_low_on_space:
            _truncate_wal(database)
        elif database.is_sqlite:
            time.sleep(gap_seconds)
        with database.open_writer() as connection:
            start_time = time.monotonic()
            remove_response_timeout(connection)
            deleted_count = delete_conversation_rows(connection, tenant, batch, cutoff_time)
        gap_seconds = min(max(_GAP_RATIO * (time.monotonic() - start_time), _MIN_GAP_SECONDS), _MAX_GAP_SECONDS)
        yield len(batch), deleted_count


def delete_conversation_rows(
    connection: Connection, tenant: Tenant, conversation_ids: Sequence[str], cutoff_time: float | None
) -> int:
    """Delete the conversations, except those that have had a turn since `cutoff_time`. Return their number."""
    query = sql.select(conversations.c.id).where(
        conversations.c.id.in_(conversation_ids), build_visibility_condition(tenant, use_index=False)
    )
    if cutoff_time is not None:
        query = query.where(conversations.c.updated < cutoff_time)
    locked_ids = connection.scalars(query.order_by(conversations.c.id).with_for_update()).all()
    if not locked_ids:
        return 0

    # This comes first because it locks the tenant's row. Otherwise two concurrent deletions would each leave a shared
    # item to the other.
    tenant.invalidate_caches(connection)
    key_query = sql.select(holdings.c.item).where(holdings.c.conversation.in_(locked_ids)).distinct()
    item_keys = connection.scalars(key_query).all()
    for table in _TABLES_WITHOUT_CASCADE:
        connection.execute(table.delete().where(table.c.conversation.in_(locked_ids)))
    connection.execute(conversations.delete().where(conversations.c.id.in_(locked_ids)))
    delete_unreferenced_items(connection, item_keys)
    return len(locked_ids)


def delete_unreferenced_items(connection: Connection, item_keys: Iterable[str]) -> None:
    for keys in iter_batches(item_keys):
        connection.execute(items.delete().where(items.c.key.in_(keys), _IS_UNREFERENCED_ITEM))


def _build_orphan_conditions(cutoff_time: float) -> list[tuple[Table, sql.ColumnElement[bool]]]:
    is_abandoned_lease = drafts.c.body.is_(None) & (drafts.c.lease < time.time() - _ABANDONED_LEASE_SECONDS)
    conditions: list[tuple[Table, sql.ColumnElement[bool]]] = [
        (items, _IS_UNREFERENCED_ITEM),
        (drafts, is_abandoned_lease),
    ]
    for table in _TABLES_WITHOUT_CASCADE:
        has_conversation = sql.exists().where(conversations.c.id == table.c.conversation)
        # A recent row may belong to a conversation that is about to be recorded.
        conditions.append((table, ~has_conversation & (table.c.created < cutoff_time)))
    return conditions


def _delete_matching_rows(store: Store, table: Table, condition: sql.ColumnElement[bool]) -> None:
    key_column = next(iter(table.primary_key))
    with store.database.open_reader() as connection:  # the scan is slow, so it runs without the write lock
        remove_response_timeout(connection)
        keys = connection.scalars(sql.select(key_column).where(condition)).all()
    for batch in iter_batches(keys):
        with store.database.open_writer() as connection:
            connection.execute(table.delete().where(key_column.in_(batch), condition))
