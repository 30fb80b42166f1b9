"""Rows of `responses` and `outputs`. A stored response refers to a turn, which already holds its input and output."""

from collections.abc import Iterable, Mapping

import sqlalchemy as sql
from msgspec import Struct, field
from sqlalchemy import Connection, bindparam

from foldline.errors import NotFound
from foldline.store.items import select_existing_keys
from foldline.store.schema import outputs, posts, responses
from foldline.store.statements import execute_prepared, get_insert_if_absent, iter_batches
from foldline.store.tenant import Tenant
from foldline.store.transaction import Transaction, get_connection
from foldline.wire.codec import Json

MAX_QUOTED_ID_CHARACTERS = 100  # of a client's id in an error message

_IS_RESPONSE = responses.c.id == bindparam("response")
_UPDATE_RESPONSE = responses.update().where(_IS_RESPONSE).returning(responses.c.id)
_INSERT_OUTPUT = outputs.insert()


class ResponseEnvelope(Struct, frozen=True, omit_defaults=True):
    """Stored as JSON: add fields with defaults, and never change a JSON name."""

    fields: Json  # the response, without its output
    echoed_field_names: tuple[str, ...] = field(default=(), name="echoed")  # long fields, read from the turn's request
    lacks_reasoning: bool = field(default=False, name="loose")  # the reasoning in its output cannot be sent again
    is_finished: bool = field(default=True, name="ended")


class StoredResponse(Struct, frozen=True):
    turn_id: int
    envelope: ResponseEnvelope


class ResolvedItem(Struct, frozen=True):
    key: str
    lacks_reasoning: bool = False


def find_conversation_id(tenant: Tenant, response_id: str) -> str:
    """Return the id of the conversation that has the stored response. Raise `NotFound` if there is none."""
    query = sql.select(responses.c.conversation).where(responses.c.id == hash_response_id(tenant, response_id))
    with tenant.database.open_reader() as connection:
        conversation_id: str | None = connection.scalar(query)
    if conversation_id is None:
        raise create_not_found_error(response_id)
    return conversation_id


def insert_response(
    transaction: Transaction, tenant: Tenant, conversation_id: str, turn_id: int, envelope: ResponseEnvelope
) -> bool:
    """Return False if a response with the same id exists."""
    connection = get_connection(transaction)
    row = {
        "id": hash_response_id(tenant, envelope.fields["id"]),
        "conversation": conversation_id,
        "tenant": tenant.name,
        "turn": turn_id,
        "body": tenant.encrypt_json(envelope),
    }
    return bool(execute_prepared(connection, get_insert_if_absent(connection, responses, returning="id"), row))


def update_response(transaction: Transaction, tenant: Tenant, turn_id: int, envelope: ResponseEnvelope) -> bool:
    """Return False if the response was deleted."""
    parameters = {
        "response": hash_response_id(tenant, envelope.fields["id"]),
        "turn": turn_id,
        "body": tenant.encrypt_json(envelope),
    }
    return bool(execute_prepared(get_connection(transaction), _UPDATE_RESPONSE, parameters))


def insert_outputs(
    transaction: Transaction,
    tenant: Tenant,
    response_id: str,
    keys_by_item_id: Mapping[str, str],
    lacks_reasoning: bool,
) -> None:
    """Index a response's output items, so that item references can name them."""
    if not keys_by_item_id:
        return
    shared = {"response": hash_response_id(tenant, response_id), "tenant": tenant.name, "loose": lacks_reasoning}
    rows = [{**shared, "id": hash_item_id(tenant, item_id), "item": key} for item_id, key in keys_by_item_id.items()]
    execute_prepared(get_connection(transaction), _INSERT_OUTPUT, *rows)


def load_response(tenant: Tenant, response_id: str) -> StoredResponse:
    query = sql.select(responses.c.turn, responses.c.body).where(_IS_RESPONSE)
    with tenant.database.open_reader() as connection:
        row = connection.execute(query, {"response": hash_response_id(tenant, response_id)}).first()
    if not row:
        raise create_not_found_error(response_id)
    return StoredResponse(row.turn, tenant.decrypt_json(row.body, ResponseEnvelope))


def resolve_item_ids(tenant: Tenant, embedded_keys: Mapping[str, str]) -> list[ResolvedItem]:
    """Resolve each item id in `embedded_keys`, whose value is the item key that the id itself contains, or ""."""
    with tenant.database.open_reader() as connection:
        indexed_items = _select_indexed_items(connection, tenant, embedded_keys)
        unindexed_keys = [key for item_id, key in embedded_keys.items() if key and item_id not in indexed_items]
        existing_keys = select_existing_keys(connection, tenant, unindexed_keys)
    resolved_items = []
    for item_id, embedded_key in embedded_keys.items():
        if indexed_item := indexed_items.get(item_id):
            resolved_items.append(indexed_item)
        elif item_id not in indexed_items and embedded_key in existing_keys:
            resolved_items.append(ResolvedItem(embedded_key))
        else:
            raise NotFound(f"no stored item has the id {item_id[:MAX_QUOTED_ID_CHARACTERS]!r}; send the item itself")
    return resolved_items


def _select_indexed_items(
    connection: Connection, tenant: Tenant, item_ids: Iterable[str]
) -> dict[str, ResolvedItem | None]:
    """Look up `item_ids` in `posts` and `outputs`. The value is None for an item deleted from its conversation."""
    item_ids_by_hash = {hash_item_id(tenant, item_id): item_id for item_id in item_ids}
    indexed_items: dict[str, ResolvedItem | None] = {}
    for hashes in iter_batches(item_ids_by_hash):
        # A later row wins: an existing item over a deleted one, and the latest output, as a provider may reuse an id.
        post_query = (
            sql.select(posts.c.id, posts.c.item, posts.c.loose)
            .where(posts.c.id.in_(hashes))
            .order_by(posts.c.item.is_not(None))
        )
        output_query = (
            sql.select(outputs.c.id, outputs.c.item, outputs.c.loose)
            .join(responses)
            .where(outputs.c.id.in_(hashes))
            .order_by(responses.c.turn)
        )
        for query in (post_query, output_query):
            for row in connection.execute(query):
                indexed_items[item_ids_by_hash[row.id]] = ResolvedItem(row.item, row.loose) if row.item else None
    return indexed_items


def hash_item_id(tenant: Tenant, item_id: str) -> str:
    return tenant.derive_id("item", item_id)


def hash_response_id(tenant: Tenant, response_id: str) -> str:
    return tenant.derive_id("response", response_id)


def create_not_found_error(response_id: str) -> NotFound:
    return NotFound(f"no stored response has the id {response_id[:MAX_QUOTED_ID_CHARACTERS]!r}")
