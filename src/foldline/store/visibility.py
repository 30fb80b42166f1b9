"""Which conversations a reader of the record may open."""

import sqlalchemy as sql
from sqlalchemy import Table

from foldline.store.schema import conversations, keys, turns
from foldline.store.tenant import Tenant


def build_tenant_condition(table: Table, tenant: Tenant, *, use_index: bool = True) -> sql.ColumnElement[bool]:
    """Return the condition that selects the rows of `tenant`.

    SQLite has no statistics, so it takes an index on `tenant` to be selective. Disable `use_index` if the query has a
    narrower filter, or reads columns outside the index from most rows, for which a scan is several times as fast.
    """
    return (table.c.tenant if use_index else table.c.tenant + "") == tenant.name


def build_visibility_condition(tenant: Tenant, *, use_index: bool = True) -> sql.ColumnElement[bool]:
    """Return the condition on `conversations` that selects those of `tenant`.

    For a tenant from `restrict_to_key`, it excludes each conversation in which another key sent a turn. A turn of
    format 0001 names no key, so it counts as another key's if the tenant had another key at that time.
    """
    is_in_tenant = build_tenant_condition(conversations, tenant, use_index=use_index)
    if tenant.reader_key_name is None:
        return is_in_tenant
    turn = turns.alias("other_turn")
    had_other_key = sql.exists().where(
        keys.c.tenant == tenant.name, keys.c.name != tenant.reader_key_name, keys.c.created <= turn.c.created
    )
    is_other_key = turn.c.key_name.not_in(["", tenant.reader_key_name]) | (turn.c.key_name.is_(None) & had_other_key)
    has_other_turn = sql.exists().where(turn.c.conversation == conversations.c.id, is_other_key)
    return is_in_tenant & ~has_other_turn.correlate(conversations)
