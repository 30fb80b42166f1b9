"""Queries for the model's tools: a handle's conversation, its turns, and the model's requests on a turn."""

from collections.abc import Callable

import sqlalchemy as sql
from msgspec import Struct

from foldline.errors import NotFound
from foldline.pipeline.records import Conversation
from foldline.store.conversations import decode_conversation
from foldline.store.schema import conversations, turns
from foldline.store.tenant import Tenant
from foldline.store.turns import decode_model_requests, decode_reply_keys
from foldline.view.state import ModelRequests, StateDelta
from foldline.wire import ApiAdapter
from foldline.wire.registry import ADAPTERS

_UNKNOWN_HANDLE_MESSAGE = (
    "no conversation has this handle; copy it from the latest note that gives this conversation's handle"
)


class TurnDelta(Struct, frozen=True):
    """A turn, as its difference from the turn `base_id`."""

    id: int
    base_id: int | None
    anchor: str
    status: str
    delta: StateDelta
    reply_keys: list[str]
    model_requests: ModelRequests
    model: str  # also when only the path named it


def resolve_handle(tenant: Tenant, handle: str) -> tuple[Conversation, ApiAdapter]:
    query = sql.select(conversations).where(
        conversations.c.tenant == tenant.name, conversations.c.handle == tenant.derive_id(handle)
    )
    with tenant.database.open_reader() as connection:
        row = connection.execute(query).first()
    if not row:
        raise NotFound(_UNKNOWN_HANDLE_MESSAGE)
    return decode_conversation(tenant, row), ADAPTERS[row.api]


def list_turn_deltas(tenant: Tenant, conversation_id: str, limit: int | None = None) -> list[TurnDelta]:
    """Return the turns, newest first. With `limit`, return that many of those that a later request can build on."""
    columns = turns.c["id", "base", "anchor", "status", "delta", "reply", "asked", "model"]
    query = sql.select(*columns).where(turns.c.conversation == conversation_id).order_by(turns.c.id.desc())
    if limit:
        query = query.where(turns.c.status.not_in(("imported", "retried"))).limit(limit)
    with tenant.database.open_reader() as connection:
        return [
            TurnDelta(
                id=row.id,
                base_id=row.base,
                anchor=row.anchor,
                status=row.status,
                delta=tenant.decrypt_json(row.delta, StateDelta),
                reply_keys=decode_reply_keys(tenant, row.reply),
                model_requests=decode_model_requests(tenant, row.asked),
                model=row.model,
            )
            for row in connection.execute(query)
        ]


def update_model_requests(tenant: Tenant, turn_id: int, update: Callable[[ModelRequests], ModelRequests]) -> None:
    """Apply `update` to a turn's requests. The row is locked, so parallel tool calls see each other's changes."""
    is_turn = turns.c.id == turn_id
    with tenant.database.open_writer() as connection:
        row = connection.execute(sql.select(turns.c.asked).where(is_turn).with_for_update()).first()
        if not row:
            raise NotFound(_UNKNOWN_HANDLE_MESSAGE)
        model_requests = update(decode_model_requests(tenant, row.asked))
        connection.execute(turns.update().where(is_turn).values(asked=tenant.encrypt_json(model_requests)))
