"""Writing a record in the format of `export_format`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import msgspec
import sqlalchemy as sql
from sqlalchemy import Connection, Table

from foldline.progress import ProgressCallback, ignore_progress
from foldline.store.conversation_batches import split_conversations
from foldline.store.export_format import (
    EXPORTED_TABLES,
    ExportedTenant,
    ExportHeader,
    RowsByTableName,
    list_encrypted_columns,
)
from foldline.store.queries import select_tenant_names
from foldline.store.revision import SCHEMA_REVISION
from foldline.store.schema import (
    audit,
    conversations,
    holdings,
    items,
    keys,
    retained_exposures,
    tenants,
    turns,
    verdicts,
)
from foldline.store.statements import iter_batches
from foldline.store.store import Store
from foldline.store.tenant import Tenant
from foldline.wire.codec import Json, decode_json, encode_json

_BATCH_TURNS = 1000
_ID_PATTERN = re.compile(rb'"([0-9a-f]{32})"')
_BATCH_IDS: sql.BindParameter[Sequence[str]] = sql.bindparam("ids", expanding=True)


def export_record(
    store: Store,
    tenant_name: str | None = None,
    conversation_id: str | None = None,
    pins: Sequence[Json] = (),
    on_progress: ProgressCallback = ignore_progress,
) -> Iterator[Json]:
    """Yield the lines for one conversation, one tenant or the whole record, from one snapshot of the database."""
    with store.database.open_snapshot() as connection:
        tenant_names = [tenant_name] if tenant_name else select_tenant_names(connection)
        exported_tenants = [store.get_tenant(name) for name in tenant_names]
        yield msgspec.to_builtins(_build_header(connection, exported_tenants, conversation_id))
        ids_by_tenant = {name: _select_conversation_ids(connection, name, conversation_id) for name in tenant_names}
        total_count = sum(map(len, ids_by_tenant.values()))
        exported_count = 0
        for tenant in exported_tenants:
            for rows in _iter_conversation_rows(connection, tenant, ids_by_tenant[tenant.name]):
                on_progress(exported_count, total_count)
                exported_count += 1
                yield {"tenant": tenant.name, **rows}
            if not conversation_id:
                yield from ({"tenant": tenant.name, **rows} for rows in _iter_unattached_rows(connection, tenant))
        if pins:
            yield {"pins": pins}
        yield {"end": True}


def _build_header(connection: Connection, exported_tenants: list[Tenant], conversation_id: str | None) -> ExportHeader:
    generations = {row.name: row.generation for row in connection.execute(sql.select(tenants))}
    range_query = sql.select(sql.func.min(turns.c.id), sql.func.max(turns.c.id))
    if conversation_id:
        range_query = range_query.where(turns.c.conversation == conversation_id)
    min_turn_id, max_turn_id = connection.execute(range_query).one()
    return ExportHeader(
        revision=SCHEMA_REVISION,
        turn_id_range=(min_turn_id or 1, max_turn_id or 0),
        tenants={
            tenant.name: ExportedTenant((tenant.id_key, tenant.mask_key), generations.get(tenant.name, 0))
            for tenant in exported_tenants
        },
    )


def _select_conversation_ids(connection: Connection, tenant_name: str, conversation_id: str | None) -> Sequence[str]:
    query = sql.select(conversations.c.id).where(conversations.c.tenant == tenant_name)
    if conversation_id:
        query = query.where(conversations.c.id == conversation_id)
    return connection.scalars(query.order_by(conversations.c.created)).all()


def _iter_unattached_rows(connection: Connection, tenant: Tenant) -> Iterator[RowsByTableName]:
    """Yield the rows that belong to no conversation."""
    has_conversation = sql.exists().where(conversations.c.id == verdicts.c.conversation)
    conditions = {keys: sql.true(), audit: sql.true(), retained_exposures: sql.true(), verdicts: ~has_conversation}
    for table, condition in conditions.items():
        query = _build_row_query(table).where(table.c.tenant == tenant.name, condition)
        if rows := [_decrypt_row(tenant, table, row) for row in connection.execute(query)]:
            yield {table.name: rows}


def _iter_conversation_rows(
    connection: Connection, tenant: Tenant, conversation_ids: Sequence[str]
) -> Iterator[RowsByTableName]:
    """Yield each conversation's rows. An item is among those of the first conversation that holds it."""
    exported_item_keys: set[str] = set()
    for ids in iter_batches(conversation_ids):
        for batch in split_conversations(connection, ids, _BATCH_TURNS):
            rows_by_id = _select_batch_rows(connection, tenant, batch)
            held_keys = {row["item"] for rows in rows_by_id.values() for row in rows[holdings.name]}
            item_rows = _select_item_rows(connection, tenant, held_keys - exported_item_keys)
            exported_item_keys |= held_keys
            for rows in rows_by_id.values():
                new_items = [item_rows.pop(row["item"]) for row in rows[holdings.name] if row["item"] in item_rows]
                # For a human reader, these two tables come first.
                ordered_rows = {conversations.name: [], items.name: _sort_items(new_items, rows[turns.name])} | rows
                yield {table_name: table_rows for table_name, table_rows in ordered_rows.items() if table_rows}


def _select_batch_rows(connection: Connection, tenant: Tenant, ids: Sequence[str]) -> dict[str, RowsByTableName]:
    """Return the rows of every table but `items`, by conversation id in the order of `ids`."""
    rows_by_id: dict[str, RowsByTableName] = {conversation_id: defaultdict(list) for conversation_id in ids}
    for table in EXPORTED_TABLES:
        if (query := _build_batch_query(table)) is not None:
            for row in connection.execute(query, {"ids": ids}).all():
                rows_by_id[row[-1]][table.name].append(_decrypt_row(tenant, table, row))
    return rows_by_id


def _select_item_rows(connection: Connection, tenant: Tenant, item_keys: set[str]) -> dict[str, Json]:
    query = _build_row_query(items).where(items.c.key.in_(_BATCH_IDS))
    rows = (row for batch in iter_batches(item_keys) for row in connection.execute(query, {"ids": batch}))
    return {row.key: _decrypt_row(tenant, items, row) for row in rows}


def _sort_items(item_rows: list[Json], turn_rows: list[Json]) -> list[Json]:
    """Return `item_rows` in the order in which `turn_rows` mention them."""
    if not item_rows:
        return []
    mentioned_ids = dict.fromkeys(_ID_PATTERN.findall(encode_json(turn_rows)))
    index_by_key = {key.decode(): index for index, key in enumerate(mentioned_ids)}
    return sorted(item_rows, key=lambda row: index_by_key.get(row["key"], len(index_by_key)))


@cache
def _build_batch_query(table: Table) -> sql.Select[*tuple[Any, ...]] | None:
    """Return a query for the rows of the conversations `ids`, each followed by its conversation's id.

    Return None if the rows of `table` have no conversation.
    """
    query = _build_row_query(table)
    while table is not conversations and "conversation" not in table.c:
        if not table.foreign_keys:
            return None
        [foreign_key] = table.foreign_keys
        table = foreign_key.column.table
        query = query.join(table)
    owner_id = conversations.c.id if table is conversations else table.c.conversation
    return query.add_columns(owner_id.label("owner_id")).where(owner_id.in_(_BATCH_IDS))


def _build_row_query(table: Table) -> sql.Select[*tuple[Any, ...]]:
    return sql.select(*table.c[_list_column_names(table)]).order_by(*table.primary_key)


@cache
def _list_column_names(table: Table) -> tuple[str, ...]:
    return tuple(str(column.name) for column in table.c if column.name != "tenant" and "is_derived" not in column.info)


def _decrypt_row(tenant: Tenant, table: Table, values: Sequence[Any]) -> Json:
    row = dict(zip(_list_column_names(table), values, strict=False))
    for name, _ in list_encrypted_columns(table):
        if row[name] is not None:
            row[name] = decode_json(tenant.decrypt_bytes(row[name]))
    return row
