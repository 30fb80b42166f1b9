"""The endpoints for stored responses and of the Conversations API. None of them calls a provider."""

import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, unquote

import msgspec
from msgspec import Meta, Struct

from foldline.engine.executor import run_in_thread
from foldline.engine.http import HttpRequest, HttpResponse
from foldline.engine.runtime import Runtime
from foldline.engine.stateful_responses.conversations import append_batch, lock_conversation, recover_item_id
from foldline.engine.stateful_responses.expansion import load_items_for_rows, require_durable_store, resolve_references
from foldline.engine.stateful_responses.input_builder import InputItem
from foldline.engine.stateful_responses.items import assign_item_ids, format_item, get_item_type
from foldline.errors import FoldlineError, NotFound, Unavailable
from foldline.redact.named_values import get_named_values
from foldline.store import Transaction, audit, queries, responses
from foldline.store.api_conversations import ApiConversation, ConversationLease, ItemRow
from foldline.store.erasure import erase_response
from foldline.store.responses import MAX_QUOTED_ID_CHARACTERS
from foldline.store.transaction import open_transaction
from foldline.wire import codec
from foldline.wire.codec import Json
from foldline.wire.registry import RESPONSES
lazy from foldline.report.retention import retain_exposures

STATE_ROUTES = ("/v1/responses", "/v1/conversations")

_CONVERSATION_ID_BYTES = 24


class _Query(Struct, frozen=True):
    after: str = ""
    limit: Annotated[int, Meta(ge=1, le=100)] = 20
    order: Literal["asc", "desc"] = "desc"
    stream: bool = False


class _Body(Struct, frozen=True):
    items: list[dict[str, Any]] | None = None
    metadata: dict[str, str] | None = None


async def handle_state_request(runtime: Runtime, http_request: HttpRequest) -> HttpResponse:
    """Answer a request whose path is under one of `STATE_ROUTES`."""
    require_durable_store(runtime.store)
    result = await _StateRequestHandler(runtime, http_request).dispatch_request()
    if http_request.method == "DELETE":  # it succeeded, so the path consists of ids that the record had
        actor = audit.format_key_actor(http_request.key_name)
        subject = http_request.path.removeprefix("/v1/")
        await run_in_thread(audit.save_audit_entry, runtime.store, "delete", http_request.tenant, subject, actor)
        with suppress(Unavailable):  # a long read delays this until the next deletion
            await run_in_thread(runtime.store.database.truncate_wal)
    return HttpResponse.from_json(result)


class _StateRequestHandler:
    """The synchronous methods block on the store, so `dispatch_request` runs them in a worker thread."""

    def __init__(self, runtime: Runtime, http_request: HttpRequest) -> None:
        self._runtime = runtime
        self._request = http_request
        self._tenant = runtime.store.get_tenant(http_request.tenant)
        try:
            self._query = msgspec.convert(dict(parse_qsl(http_request.query)), _Query, strict=False)
        except msgspec.ValidationError as error:
            raise FoldlineError(f"the query is not valid: {error}") from None

    async def dispatch_request(self) -> Json:
        method = self._request.method
        path = self._request.path
        segments = [unquote(segment) for segment in path.removeprefix("/v1/").rstrip("/").split("/")]
        match method, segments:
            case "GET", ["responses", response_id]:
                return await run_in_thread(self._get_response, response_id)
            case "DELETE", ["responses", response_id]:
                await run_in_thread(self._delete_response, response_id)
                return {"id": response_id, "object": "response.deleted", "deleted": True}
            case "GET", ["responses", response_id, "input_items"]:
                return await run_in_thread(self._list_input_items, response_id)
            case "POST", ["responses", response_id, "cancel"]:
                await run_in_thread(responses.load_response, self._tenant, response_id)
                raise FoldlineError(
                    "only a `background` response can be cancelled; close the connection to stop a turn"
                )
            case "POST", ["conversations"]:
                return await run_in_thread(self._create_conversation)
            case _, ["conversations", public_id, *rest]:
                return await self._dispatch_conversation_request(ApiConversation(self._tenant, public_id), rest)
        raise self._create_route_error()

    async def _dispatch_conversation_request(self, conversation: ApiConversation, segments: list[str]) -> Json:
        match self._request.method, segments:
            case "GET", []:
                return await run_in_thread(conversation.load_object)
            case "POST", []:
                return await run_in_thread(self._update_conversation, conversation)
            case "DELETE", []:
                await self._run_deletion(conversation, conversation.delete_object)
                return {"id": conversation.public_id, "object": "conversation.deleted", "deleted": True}
            case "GET", ["items"]:
                return await run_in_thread(self._list_items, conversation)
            case "POST", ["items"]:
                return await self._add_items(conversation)
            case "GET", ["items", item_id]:
                return await run_in_thread(self._get_item, conversation, item_id)
            case "DELETE", ["items", item_id]:
                return await self._run_deletion(conversation, partial(conversation.delete_item, item_id=item_id))
        raise self._create_route_error()

    def _create_route_error(self) -> NotFound:
        request = self._request
        return NotFound(f"{request.method} {request.path} is not a route of the Responses or Conversations API")

    def _retain_exposures(self, conversation_id: str) -> None:
        retain_exposures(self._runtime.config, self._runtime.store, {self._tenant.name: [conversation_id]})

    # Responses

    def _delete_response(self, response_id: str) -> None:
        conversation_id = responses.find_conversation_id(self._tenant, response_id)
        self._retain_exposures(conversation_id)
        erase_response(self._tenant, conversation_id, response_id)

    def _get_response(self, response_id: str) -> Json:
        response = responses.load_response(self._tenant, response_id)
        if self._query.stream:
            raise FoldlineError("only a `background` response can be streamed again; leave out `stream`")
        view, reply_items = queries.load_turn(self._tenant, response.turn_id)
        envelope = response.envelope
        item_ids = assign_item_ids(reply_items, start_position=len(view.history.listed_items))
        is_finished = envelope.fields.get("status") not in ("cancelled", "failed")
        output = [
            item.decode() | {"id": item_id} if is_finished else format_item(item, item_id, is_finished=False)
            for item, item_id in zip(reply_items, item_ids, strict=True)
        ]
        return envelope.fields | view.history.get_fields(*envelope.echoed_field_names) | {"output": output}

    def _list_input_items(self, response_id: str) -> Json:
        query = self._query
        response = responses.load_response(self._tenant, response_id)
        view, _ = queries.load_turn(self._tenant, response.turn_id)
        items = view.history.listed_items
        items_by_id = dict(zip(assign_item_ids(items, start_position=0), items, strict=True))
        item_ids = list(items_by_id if query.order == "asc" else reversed(items_by_id))
        if query.after:
            if query.after not in items_by_id:
                raise NotFound(f"the response has no input item with the id {query.after[:MAX_QUOTED_ID_CHARACTERS]!r}")
            item_ids = item_ids[item_ids.index(query.after) + 1 :]
        page = [format_item(items_by_id[item_id], item_id) for item_id in item_ids[: query.limit]]
        return _build_list_object(page, has_more=len(item_ids) > query.limit)

    # Conversations

    async def _run_deletion[T](self, conversation: ApiConversation, delete_rows: Callable[[Transaction], T]) -> T:
        """Call `delete_rows` in a worker thread, between the conversation's turns."""
        async with lock_conversation(conversation, self._runtime.config.upstream.timeout) as lease:
            await run_in_thread(self._retain_exposures, conversation.conversation.id)
            return await run_in_thread(_commit_change, conversation, lease, delete_rows)

    def _create_conversation(self) -> Json:
        body = self._parse_body()
        input_items = self._parse_items(body.items or [])
        conversation = ApiConversation(self._tenant, f"conv_{secrets.token_hex(_CONVERSATION_ID_BYTES)}")
        api_object = {
            "id": conversation.public_id,
            "object": "conversation",
            "created_at": int(time.time()),
            "metadata": body.metadata or {},
        }
        with open_transaction(self._tenant) as transaction:
            conversation.insert_object(transaction, api_object)
            _append_items(transaction, conversation, input_items)
        return api_object

    def _update_conversation(self, conversation: ApiConversation) -> Json:
        return conversation.update_object({"metadata": self._parse_body().metadata or {}})

    def _list_items(self, conversation: ApiConversation) -> Json:
        query = self._query
        rows = conversation.list_page(query.after, is_ascending=query.order == "asc", limit=query.limit + 1)
        return _build_list_object(self._format_rows(rows[: query.limit]), has_more=len(rows) > query.limit)

    def _get_item(self, conversation: ApiConversation, item_id: str) -> Json:
        [item] = self._format_rows([conversation.find_row(item_id)])
        return item

    async def _add_items(self, conversation: ApiConversation) -> Json:
        async with lock_conversation(conversation, self._runtime.config.upstream.timeout) as lease:
            # Parsed under the lease, because a reference may name an item of the turn that held it before.
            input_items = await run_in_thread(self._parse_required_items)
            append_items = partial(_append_items, conversation=conversation, input_items=input_items)
            item_ids = await run_in_thread(_commit_change, conversation, lease, append_items)
        # `item_ids` is empty if the conversation was deleted meanwhile.
        added = [format_item(new.item, item_id) for new, item_id in zip(input_items, item_ids, strict=False)]
        return _build_list_object(added, has_more=False)

    def _format_rows(self, rows: list[ItemRow]) -> list[Json]:
        return [
            format_item(
                item, recover_item_id(self._tenant, row, item), row.turn_status in ("", "completed", "withheld")
            )
            for row, item in zip(rows, load_items_for_rows(self._tenant, rows), strict=True)
        ]

    # The request body

    def _parse_body(self) -> _Body:
        raw_body = self._request.body or b"{}"
        data = codec.decode_json(raw_body)
        codec.check_depth(raw_body, data)
        try:
            return msgspec.convert(data, _Body)
        except msgspec.ValidationError as error:
            raise FoldlineError(f"the body is not valid: {error}") from None

    def _parse_required_items(self) -> list[InputItem]:
        item_data = self._parse_body().items
        if item_data is None:
            raise FoldlineError("`items` is missing")
        return self._parse_items(item_data)

    def _parse_items(self, item_data: list[Json]) -> list[InputItem]:
        max_item_count = self._runtime.config.limits.items
        if len(item_data) > max_item_count:
            raise FoldlineError(f"the request has more than {max_item_count:,} items (`limits.items`)")
        for index, data in enumerate(item_data):
            _validate_item(index, data)
        raw_items = [codec.encode_json(data) for data in item_data]
        items = self._runtime.parse_cache.parse_items(RESPONSES, self._tenant.id_key, raw_items)
        return resolve_references(self._tenant, items)


def _append_items(transaction: Transaction, conversation: ApiConversation, input_items: list[InputItem]) -> list[str]:
    """A later turn masks the items, so the conversation keeps the values that this request names."""
    conversation.insert_masked_values(transaction, get_named_values())
    return append_batch(transaction, conversation, input_items)


def _commit_change[T](conversation: ApiConversation, lease: ConversationLease, change: Callable[[Transaction], T]) -> T:
    with open_transaction(conversation.tenant) as transaction:
        result = change(transaction)
        conversation.mark_used(transaction)
        lease.release_in_transaction(transaction)
    return result


def _validate_item(index: int, data: Json) -> None:
    item_type = get_item_type(data)
    if item_type == "item_reference" and not isinstance(data.get("id"), str):
        raise FoldlineError(f"`items[{index}]` needs a `type` or a `role`, or the `id` of a stored item")
    if item_type == "message" and (
        RESPONSES.get_role(data) == "other" or not isinstance(data.get("content"), str | list)
    ):
        raise FoldlineError(f"`items[{index}]` is a message, and needs a known `role` and a `content`")


def _build_list_object(items: list[Json], has_more: bool) -> Json:
    return {
        "object": "list",
        "data": items,
        "first_id": items[0]["id"] if items else None,
        "last_id": items[-1]["id"] if items else None,
        "has_more": has_more,
    }
