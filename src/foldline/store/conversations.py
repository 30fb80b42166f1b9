"""Rows of `conversations`."""

import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Connection, bindparam

from foldline.pipeline.records import Conversation, ConversationMetadata
from foldline.store.schema import conversations, shield_actions, usage_totals, value_uses
from foldline.store.statements import execute_prepared, get_insert_if_absent
from foldline.store.tenant import Tenant

_SELECT_CONVERSATION = sql.select(conversations).where(conversations.c.id == bindparam("conversation"))


def decode_conversation(tenant: Tenant, row: Any) -> Conversation:
    return Conversation(row.id, row.family, row.parent, tenant.decrypt_json(row.about, ConversationMetadata))


def select_conversation(connection: Connection, tenant: Tenant, conversation_id: str) -> Conversation | None:
    rows = execute_prepared(connection, _SELECT_CONVERSATION, {"conversation": conversation_id})
    return decode_conversation(tenant, rows[0]) if rows else None


def insert_conversation(connection: Connection, tenant: Tenant, conversation: Conversation, api_name: str) -> None:
    """Insert `conversation` unless it exists."""
    now = time.time()
    row = {
        "id": conversation.id,
        "tenant": tenant.name,
        "family": conversation.family_id,
        "parent": conversation.parent_id,
        "handle": tenant.derive_id(tenant.derive_handle(conversation.id)),
        "api": api_name,
        "about": tenant.encrypt_json(conversation.metadata),
        "created": now,
        "updated": now,
    }
    execute_prepared(connection, get_insert_if_absent(connection, conversations), row)


def invalidate_analyses(connection: Connection, condition: sql.ColumnElement[bool]) -> None:
    """Have the next report analyze the conversations that match `condition` again, though they have no new turn."""
    connection.execute(
        conversations.update().where(condition, conversations.c.analyzed.is_not(None)).values(analyzed=None)
    )


def delete_analyses(connection: Connection, conversation_ids: Sequence[str]) -> None:
    invalidate_analyses(connection, conversations.c.id.in_(conversation_ids))
    for table in (value_uses, usage_totals, shield_actions):
        connection.execute(table.delete().where(table.c.conversation.in_(conversation_ids)))
