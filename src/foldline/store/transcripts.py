"""Queries for importing a host's transcript, and for recalling from a project's earlier conversations."""

from collections.abc import Iterator

import sqlalchemy as sql
from msgspec.structs import replace

from foldline.pipeline.records import Conversation
from foldline.store.conversations import decode_conversation, select_conversation
from foldline.store.items import select_items
from foldline.store.queries import load_turn
from foldline.store.schema import conversations, holdings, turns
from foldline.store.tenant import Tenant
from foldline.wire import ApiAdapter
from foldline.wire.parts import Part

_MAX_SEARCHED_CONVERSATIONS = 500  # the project is encrypted, so finding one means decrypting rows
_MAX_SESSIONLESS_CONVERSATIONS = 20  # an import may read all the items of each


def has_turn(tenant: Tenant, conversation_id: str, anchor: str | None = None) -> bool:
    """Return whether the conversation has a turn whose newest node is `anchor`, or any turn if that is None."""
    query = sql.select(turns.c.id).where(turns.c.conversation == conversation_id)
    if anchor:
        query = query.where(turns.c.anchor == anchor)
    with tenant.database.open_reader() as connection:
        return connection.scalar(query.limit(1)) is not None


def load_relayed_parts(tenant: Tenant, conversation_id: str, api: ApiAdapter) -> list[Part]:
    """Return the parts of all the conversation's items, or none if no gateway has relayed one of its turns."""
    relayed_query = sql.select(turns.c.id).where(turns.c.conversation == conversation_id, turns.c.status != "imported")
    key_query = sql.select(holdings.c.item).where(holdings.c.conversation == conversation_id)
    with tenant.database.open_reader() as connection:
        if connection.scalar(relayed_query.limit(1)) is None:
            return []
        items = select_items(connection, tenant, api, connection.scalars(key_query))
    return [part for item in items for part in api.parse_parts(item.decode())]


def list_sessionless_conversations(tenant: Tenant, api_name: str, min_updated: float) -> list[str]:
    """Return the ids of the latest conversations whose requests named no session, most recently updated first."""
    conditions = (conversations.c.api == api_name, conversations.c.updated >= min_updated)
    candidates = _list_latest_conversations(tenant, _MAX_SESSIONLESS_CONVERSATIONS, *conditions)
    return [conversation.id for conversation in candidates if not conversation.metadata.session]


def set_turn_time(tenant: Tenant, turn_id: int, created: float) -> None:
    with tenant.database.open_writer() as connection:
        connection.execute(turns.update().where(turns.c.id == turn_id).values(created=created))


def set_project(tenant: Tenant, conversation_id: str, project: str) -> None:
    """Set a conversation's project, which a gateway cannot know, unless it has one."""
    with tenant.database.open_writer() as connection:
        conversation = select_conversation(connection, tenant, conversation_id)
        if conversation and not conversation.metadata.project:
            about = tenant.encrypt_json(replace(conversation.metadata, project=project))
            statement = conversations.update().where(conversations.c.id == conversation_id)
            connection.execute(statement.values(about=about, analyzed=None))


def list_project_conversations(tenant: Tenant, project: str) -> list[str]:
    """Return conversation ids, most recently updated first. Omit subagents, whose prompts are not the user's."""
    return [
        conversation.id
        for conversation in _list_latest_conversations(tenant, _MAX_SEARCHED_CONVERSATIONS)
        if conversation.metadata.project == project and not conversation.metadata.agent
    ]


def _list_latest_conversations(
    tenant: Tenant, max_count: int, *conditions: sql.ColumnElement[bool]
) -> list[Conversation]:
    query = (
        sql.select(conversations)
        .where(conversations.c.tenant == tenant.name, *conditions)
        .order_by(conversations.c.updated.desc())
        .limit(max_count)
    )
    with tenant.database.open_reader() as connection:
        return [decode_conversation(tenant, row) for row in connection.execute(query)]


def iter_dated_parts(tenant: Tenant, conversation_id: str, branch_count: int) -> Iterator[tuple[Part, float]]:
    """Yield the screened and masked parts of the latest `branch_count` branches, with their first recording times."""
    query = sql.select(*turns.c["id", "base", "anchor", "created"]).where(turns.c.conversation == conversation_id)
    with tenant.database.open_reader() as connection:
        rows = connection.execute(query.order_by(turns.c.id)).all()
    base_ids = {row.base for row in rows}
    leaf_ids = [row.id for row in rows if row.id not in base_ids]
    first_time_by_anchor = {row.anchor: row.created for row in reversed(rows)}
    for leaf_id in leaf_ids[-branch_count:]:
        view, _ = load_turn(tenant, leaf_id)
        turn_start = view.history.body_start
        for index in range(turn_start, len(view.entries)):
            created = first_time_by_anchor.get(view.history.nodes[index])
            if created is None:
                continue
            for part in view.iter_parts(range(turn_start, index + 1)):
                yield part, created
            turn_start = index + 1
