"""Rows of `items` and `holdings`. An item is stored once, however many conversations hold it."""

from collections.abc import Iterable

import sqlalchemy as sql
from sqlalchemy import Connection

from foldline.store.schema import holdings, items
from foldline.store.statements import execute_prepared, get_insert_if_absent, iter_batches
from foldline.store.tenant import Tenant
from foldline.view.items import Item
from foldline.view.parse_cache import ParseCache
from foldline.wire import ApiAdapter

_MAX_UNCHECKED_BYTES = 1 << 20  # with more, querying for the existing ones costs less than encrypting them all

_PARSE_CACHE = ParseCache()


def select_items(connection: Connection, tenant: Tenant, api: ApiAdapter, keys: Iterable[str]) -> list[Item]:
    """Return the item for each of `keys`, in order. Raise `KeyError` if one was deleted."""
    ordered_keys = list(keys)
    bodies: dict[str, bytes] = {}
    for batch in iter_batches(set(ordered_keys)):
        for row in connection.execute(sql.select(items.c.key, items.c.body).where(items.c.key.in_(batch))):
            bodies[row.key] = tenant.decrypt_bytes(row.body)
    return _PARSE_CACHE.parse_items(api, tenant.id_key, [bodies[key] for key in ordered_keys])


def select_existing_keys(connection: Connection, tenant: Tenant, keys: Iterable[str]) -> set[str]:
    query = sql.select(items.c.key).where(items.c.tenant == tenant.name)
    return {key for batch in iter_batches(keys) for key in connection.scalars(query.where(items.c.key.in_(batch)))}


def insert_items(
    connection: Connection, tenant: Tenant, api: ApiAdapter, conversation_id: str, new_items: Iterable[Item]
) -> None:
    """Store the items that are missing, and record that the conversation holds all of `new_items`."""
    items_by_key = {item.key: item for item in new_items}
    if not items_by_key:
        return
    missing_keys = keys = sorted(items_by_key)  # a fixed order prevents deadlocks, and visits each index page once
    if sum([len(item.raw) for item in items_by_key.values()]) > _MAX_UNCHECKED_BYTES:
        missing_keys = sorted(items_by_key.keys() - select_existing_keys(connection, tenant, keys))
    if missing_keys:
        item_rows = [
            {
                "key": key,
                "tenant": tenant.name,
                "body": tenant.encrypt_bytes(api.remove_cache_markers(items_by_key[key].raw)),
            }
            for key in missing_keys
        ]
        execute_prepared(connection, get_insert_if_absent(connection, items), *item_rows)
    holding_rows = [{"conversation": conversation_id, "item": key} for key in keys]
    execute_prepared(connection, get_insert_if_absent(connection, holdings), *holding_rows)
