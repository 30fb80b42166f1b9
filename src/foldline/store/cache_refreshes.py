"""The rows of `calls` that record a refresh of the provider's cache."""

import sqlalchemy as sql
from sqlalchemy import Connection

from foldline.store.schema import calls, conversations
from foldline.store.tenant import Tenant
from foldline.store.turns import insert_model_call
from foldline.wire.usage import Usage


def is_latest_turn(tenant: Tenant, conversation_id: str, turn_id: int) -> bool:
    with tenant.database.open_reader() as connection:
        return _select_latest_turn_id(connection, conversation_id) == turn_id


def save_refresh(tenant: Tenant, conversation_id: str, model: str, usage: Usage, created: float) -> None:
    """Record a refresh, unless its conversation was deleted meanwhile."""
    with tenant.database.open_writer() as connection:
        if _select_latest_turn_id(connection, conversation_id) is not None:
            insert_model_call(connection, conversation_id, "refresh", model, usage, created)


def select_refresh_time(connection: Connection, conversation_id: str) -> float:
    """Return the time of the conversation's latest refresh, or 0."""
    is_refresh = (calls.c.conversation == conversation_id) & (calls.c.purpose == "refresh")
    return connection.scalar(sql.select(sql.func.max(calls.c.created)).where(is_refresh)) or 0.0


def _select_latest_turn_id(connection: Connection, conversation_id: str) -> int | None:
    turn_id: int | None = connection.scalar(
        sql.select(conversations.c.tip).where(conversations.c.id == conversation_id)
    )
    return turn_id
