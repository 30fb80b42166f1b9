"""Reading a tenant's conversations for a phrase search. An index would hold text in the clear, so there is none."""

from collections.abc import Callable, Iterator, Sequence

import sqlalchemy as sql
from msgspec import Struct

from foldline.pipeline.records import Conversation
from foldline.store.conversation_batches import iter_conversation_batches
from foldline.store.conversations import decode_conversation
from foldline.store.queries import build_recency_query
from foldline.store.schema import conversations, holdings, items, turns
from foldline.store.statements import iter_batches
from foldline.store.tenant import Tenant
from foldline.store.turns import decode_reply_keys
from foldline.view.state import Entry, StateDelta

_BATCH_TURNS = 200
_FIRST_PAGE_IDS = 1000
_PAGE_GROWTH_FACTOR = 8  # each page of ids sorts all of the tenant's conversations

_IDS: sql.BindParameter[Sequence[str]] = sql.bindparam("ids", expanding=True)
_SELECT_CONVERSATIONS = sql.select(*conversations.c["id", "family", "parent", "about", "api"]).where(
    conversations.c.id.in_(_IDS)
)
_SELECT_HOLDINGS = sql.select(holdings.c.conversation, holdings.c.item).where(holdings.c.conversation.in_(_IDS))
_SELECT_BODIES = sql.select(items.c.key, items.c.body).where(items.c.key.in_(_IDS))


class SearchCandidate(Struct, frozen=True):
    conversation: Conversation
    api_name: str
    offset: int  # among the tenant's conversations, most recently updated first
    item_keys: set[str]  # of its items that passed the filter


class ItemLocation(Struct, frozen=True):
    turn_number: int  # of the first turn that had the item, counted from 1
    entry: Entry | None  # None if the item first appeared in a reply


def iter_candidate_batches(
    tenant: Tenant, offset: int, may_match: Callable[[bytes], bool]
) -> Iterator[tuple[list[SearchCandidate], int | None]]:
    """Read the conversations from `offset` on, most recently updated first, in small batches.

    Yield each batch's conversations in which `may_match` accepts the id, the metadata's JSON or an item's JSON, and
    the offset of the next batch, which is None after the last. An item that conversations share is decrypted once.
    """
    is_match_by_key: dict[str, bool] = {}
    limit = _FIRST_PAGE_IDS
    while True:
        with tenant.database.open_reader() as connection:
            query = build_recency_query(tenant, conversations.c.id, limit=limit + 1, offset=offset)
            ids = connection.scalars(query).all()
        end_offset = offset + len(ids)
        for batch in iter_conversation_batches(tenant.database, ids[:limit], _BATCH_TURNS):
            candidates = _load_candidates(tenant, batch, offset, may_match, is_match_by_key)
            offset += len(batch)
            yield candidates, offset if offset < end_offset else None
        if offset == end_offset:
            return
        limit *= _PAGE_GROWTH_FACTOR


def _load_candidates(
    tenant: Tenant, ids: list[str], offset: int, may_match: Callable[[bytes], bool], is_match_by_key: dict[str, bool]
) -> list[SearchCandidate]:
    with tenant.database.open_reader() as connection:
        rows_by_id = {row[0]: row for row in connection.execute(_SELECT_CONVERSATIONS, {"ids": ids}).all()}
        holding_rows = connection.execute(_SELECT_HOLDINGS, {"ids": ids}).all()
        for keys in iter_batches({key for _, key in holding_rows if key not in is_match_by_key}):
            for key, body in connection.execute(_SELECT_BODIES, {"ids": keys}):
                is_match_by_key[key] = may_match(tenant.decrypt_bytes(body))
    keys_by_id: dict[str, set[str]] = {}
    for conversation_id, key in holding_rows:
        if is_match_by_key.get(key):
            keys_by_id.setdefault(conversation_id, set()).add(key)
    return [
        SearchCandidate(decode_conversation(tenant, row), row.api, row_offset, keys_by_id.get(conversation_id, set()))
        for row_offset, conversation_id in enumerate(ids, offset)
        if (row := rows_by_id.get(conversation_id))  # absent if it was deleted between the queries
        and (conversation_id in keys_by_id or may_match(conversation_id.encode() + tenant.decrypt_bytes(row.about)))
    ]


def iter_item_locations(tenant: Tenant, conversation_id: str, keys: set[str]) -> Iterator[tuple[str, ItemLocation]]:
    """Yield where each of `keys` first appears in a conversation, in that order, with the head's items last."""
    if not keys:
        return
    query = sql.select(turns.c.delta, turns.c.reply, turns.c.status).where(turns.c.conversation == conversation_id)
    with tenant.database.open_reader() as connection:
        rows = connection.execute(query.order_by(turns.c.id)).all()
    remaining_keys = set(keys)
    head_locations: dict[str, ItemLocation] = {}
    turn_number = 1
    for row in rows:
        delta = tenant.decrypt_json(row.delta, StateDelta)
        for entry in delta.head or ():
            if entry.key in keys:
                head_locations.setdefault(entry.key, ItemLocation(turn_number, entry))
        entries: list[tuple[str, Entry | None]] = [(entry.key, entry) for entry in delta.added]
        for key, body_entry in entries + [(key, None) for key in decode_reply_keys(tenant, row.reply)]:
            if key in remaining_keys:
                remaining_keys.remove(key)
                yield key, ItemLocation(turn_number, body_entry)
        turn_number += row.status != "retried"
    yield from ((key, location) for key, location in head_locations.items() if key in remaining_keys)
