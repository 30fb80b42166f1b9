"""Replacing a request's references to stored state with explicit input."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from foldline.engine.http import HttpRequest
from foldline.engine.requests import IncomingRequest
from foldline.engine.stateful_responses.input_builder import InputItem, build_input
from foldline.engine.stateful_responses.items import extract_item_key, get_referenced_id, has_generated_id
from foldline.errors import FoldlineError
from foldline.store import Store, Tenant, queries, responses
from foldline.store.api_conversations import ApiConversation, ItemRow
from foldline.view.assembly import find_assembled_prefix
from foldline.view.history import History
from foldline.view.items import Item
from foldline.wire import codec
from foldline.wire.codec import Json
from foldline.wire.parts import OUTPUT_ROLES
from foldline.wire.registry import RESPONSES

_STATE_FIELD_NAMES = ("conversation", "previous_response_id")
_INCLUDE_ENCRYPTED_REASONING = "reasoning.encrypted_content"
_UNFINISHED_STATUSES = ("interrupted", "failed")


class StateReferences(Struct, frozen=True):
    """At most one id is set. Neither is if the request only has item references or generated ids."""

    conversation_id: str = ""
    previous_response_id: str = ""


class ExpandedRequest(Struct, frozen=True):
    http: HttpRequest
    state_fields: Json  # the fields of the response that name the stored state
    new_items: list[InputItem]  # the request's own input
    retried_batch: int | None  # the batch of the unfinished turn that this request repeats


def parse_state_references(history: History) -> StateReferences | None:
    """Return what a request refers to, or None if it needs no expansion."""
    if history.get_field("background"):
        raise FoldlineError("`background` is not supported, since the provider would hold the reply; use `stream`")
    conversation_id = history.get_field("conversation")
    previous_response_id = history.get_field("previous_response_id")
    if conversation_id is None and previous_response_id is None:
        prefix = find_assembled_prefix(history)  # a view is made only of items that need no expansion
        start = max(prefix.end - 1, prefix.start) if prefix else history.body_start
        return StateReferences() if _has_item_references(history.items[start:]) else None

    if isinstance(conversation_id, dict) and conversation_id.get("id"):
        conversation_id = conversation_id["id"]
    if not (isinstance(conversation_id, str | None) and isinstance(previous_response_id, str | None)):
        raise FoldlineError("`conversation` and `previous_response_id` must be ids")
    if conversation_id and previous_response_id:
        raise FoldlineError("`conversation` and `previous_response_id` cannot be used together")
    return StateReferences(conversation_id or "", previous_response_id or "")


def _has_item_references(items: Sequence[Item]) -> bool:
    for index in [index for index, item in enumerate(items) if item.role in ("other", "reasoning")]:
        if items[index].role == "other":
            if get_referenced_id(items[index]) is not None:
                return True
        elif index + 1 < len(items) and has_generated_id(items[index + 1]):
            return True
    return False


def require_durable_store(store: Store) -> None:
    if not store.is_durable:
        raise FoldlineError(
            "stored responses and conversations need a durable record, and this one is in memory; "
            "set `store.url` in the config (such as `sqlite:///record.db`), or send the whole `input` each time"
        )


def resolve_references(tenant: Tenant, items: Sequence[Item]) -> list[InputItem]:
    """Return `items` with each item reference replaced by the stored item. Blocks on the store."""
    referenced_ids = [get_referenced_id(item) for item in items]
    embedded_keys = {item_id: extract_item_key(item_id) for item_id in referenced_ids if item_id is not None}
    items_by_id = {}
    if embedded_keys:
        resolved_items = responses.resolve_item_ids(tenant, embedded_keys)
        stored_items = queries.load_items(tenant, RESPONSES, [resolved.key for resolved in resolved_items])
        for item_id, resolved, item in zip(embedded_keys, resolved_items, stored_items, strict=True):
            items_by_id[item_id] = InputItem(item, lacks_reasoning=resolved.lacks_reasoning)
    return [
        InputItem(item, is_stored=False) if item_id is None else items_by_id[item_id]
        for item_id, item in zip(referenced_ids, items, strict=True)
    ]


def expand_request(
    request: IncomingRequest, previous_response_id: str, api_conversation: ApiConversation | None
) -> ExpandedRequest:
    """Prepend the items of the previous response or the conversation to the request's. Blocks on the store."""
    tenant = request.tenant
    http_request = request.http
    new_items = resolve_references(tenant, request.history.listed_items)
    stored_items: list[InputItem] = []
    state_fields: Json = {}
    retried_batch = None
    if previous_response_id:
        stored_items = _load_response_items(tenant, previous_response_id)
        state_fields = {"previous_response_id": previous_response_id}
    elif api_conversation:
        rows = api_conversation.list_rows()
        retried_batch = _find_retried_batch(rows, new_items)
        stored_items = _load_row_items(tenant, [row for row in rows if row.batch != retried_batch])
        state_fields = {"conversation": {"id": api_conversation.public_id}}
        http_request = replace(http_request, session=api_conversation.session)

    # A reference to an output that the stored state already has would duplicate it.
    output_keys = {stored.item.key for stored in stored_items if stored.item.role in OUTPUT_ROLES}
    new_items = [new for new in new_items if not (new.is_stored and new.item.key in output_keys)]
    body = _build_body(request, stored_items + new_items)
    return ExpandedRequest(replace(http_request, body=body), state_fields, new_items, retried_batch)


def _build_body(request: IncomingRequest, input_items: list[InputItem]) -> bytes:
    history = request.history
    fields = {name: raw for name, raw in history.encode_fields(history.items).items() if name not in _STATE_FIELD_NAMES}
    if request.endpoint.operation == "turn" and _needs_encrypted_reasoning(history, input_items):
        include = history.get_field("include") or []
        if isinstance(include, list) and _INCLUDE_ENCRYPTED_REASONING not in include:
            fields["include"] = codec.encode_json([*include, _INCLUDE_ENCRYPTED_REASONING])
    fields[RESPONSES.items_field] = codec.join_array(build_input(input_items))
    return codec.join_object(fields)


def _needs_encrypted_reasoning(history: History, input_items: list[InputItem]) -> bool:
    # Some models without encrypted reasoning reject a request for it, so it is not requested unconditionally.
    for input_item in reversed(input_items):
        if input_item.item.role == "reasoning":
            return not input_item.item.decode().get("content")
    return bool(history.get_field("reasoning"))


def _load_response_items(tenant: Tenant, response_id: str) -> list[InputItem]:
    response = responses.load_response(tenant, response_id)
    view, reply_items = queries.load_turn(tenant, response.turn_id)
    lacks_reasoning = response.envelope.lacks_reasoning
    output_items = [InputItem(item, lacks_reasoning=lacks_reasoning, output_batch=0) for item in reply_items]
    return [InputItem(item) for item in view.history.listed_items] + output_items


def _find_retried_batch(rows: list[ItemRow], new_items: list[InputItem]) -> int | None:
    """Return the last batch if its turn did not finish and had the same input as `new_items`."""
    if not rows or rows[-1].turn_status not in _UNFINISHED_STATUSES:
        return None
    last_batch = rows[-1].batch
    input_keys = [row.key for row in rows if row.batch == last_batch and not row.is_output]
    is_retry = bool(input_keys) and input_keys == [new.item.key for new in new_items]
    return last_batch if is_retry else None


def _load_row_items(tenant: Tenant, rows: list[ItemRow]) -> list[InputItem]:
    batches_missing_input = {row.batch for row in rows if not row.key and not row.is_output}
    batches_missing_output = {row.batch for row in rows if not row.key and row.is_output}

    def is_orphaned_refusal(row: ItemRow) -> bool:
        # Without its blocked prompt, a refusal would look like an ordinary reply and reach the model.
        return row.is_output and row.turn_status == "blocked" and row.batch in batches_missing_input

    sent_rows = [row for row in rows if row.key and not is_orphaned_refusal(row)]
    input_items = []
    for row, item in zip(sent_rows, load_items_for_rows(tenant, sent_rows), strict=True):
        incomplete_batches = batches_missing_output if row.is_output else batches_missing_input
        lacks_reasoning = row.lacks_reasoning or row.batch in incomplete_batches
        output_batch = row.batch if row.is_output else None
        input_items.append(InputItem(item, lacks_reasoning=lacks_reasoning, output_batch=output_batch))
    return input_items


def load_items_for_rows(tenant: Tenant, rows: Sequence[ItemRow]) -> list[Item]:
    """Return the item of each row. No row may be that of a deleted item."""
    return queries.load_items(tenant, RESPONSES, [row.key for row in rows if row.key])
