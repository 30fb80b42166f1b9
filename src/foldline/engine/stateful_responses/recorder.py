"""Storing one response, and editing what the client receives to match what was stored."""

import secrets
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, suppress
from functools import partial

from msgspec import Struct

from foldline.engine.executor import run_inline_or_in_thread
from foldline.engine.http import HttpResponse
from foldline.engine.requests import IncomingRequest
from foldline.engine.stateful_responses.conversations import append_batch
from foldline.engine.stateful_responses.expansion import ExpandedRequest
from foldline.engine.stateful_responses.input_builder import InputItem
from foldline.engine.stateful_responses.items import is_opaque_reasoning
from foldline.errors import FoldlineError
from foldline.pipeline.records import TurnStatus
from foldline.store import Store, Transaction, responses
from foldline.store.api_conversations import ApiConversation, ConversationLease
from foldline.store.responses import ResponseEnvelope
from foldline.store.transaction import open_transaction
from foldline.store.turn_writer import SavedTurn
from foldline.view.items import Item
from foldline.wire import codec, sse
from foldline.wire.codec import Json, get_object, get_string
from foldline.wire.registry import RESPONSES

# The request fields that a response repeats.
_ECHOED_FIELD_NAMES = (
    "instructions",
    "tools",
    "metadata",
    "text",
    "prompt",
    "user",
    "safety_identifier",
    "prompt_cache_key",
)
_MAX_DUPLICATED_FIELD_BYTES = 256  # a longer echoed field is stored only with the request
_RESPONSE_ID_BYTES = 24
_UNFINISHED_RESPONSE_FIELDS: dict[TurnStatus, Json] = {
    "interrupted": {"status": "cancelled"},
    "failed": {"status": "failed", "error": {"code": "server_error", "message": "The reply broke off."}},
}


class LockedConversation(Struct, frozen=True):
    api_conversation: ApiConversation
    lease: ConversationLease


class ResponseRecorder:
    """The `TurnRecorder` of a Responses request. `request` is the one that runs, after any expansion.

    Storing a response adds one row to the transaction that ends its turn. A stream also inserts that row at its first
    event, because the client learns the id long before the end.
    """

    def __init__(
        self,
        store: Store,
        request: IncomingRequest,
        expanded: ExpandedRequest | None = None,
        locked_conversation: LockedConversation | None = None,
    ) -> None:
        self._store = store
        self._request = request
        self._history = request.history
        self._expanded = expanded
        self._locked_conversation = locked_conversation
        self._is_turn = request.endpoint.operation == "turn"
        self._should_store = store.is_durable and self._is_turn and self._history.get_field("store") is not False
        self._turn: SavedTurn | None = None  # the latest attempt; a stream can start while a fold still delays it
        self._response_id = ""  # set once the response is stored
        self._is_id_replaced = False
        self._is_finished = False

    def start_attempt(self, turn: SavedTurn) -> None:
        self._turn = turn

    def finish_attempt(
        self, transaction: Transaction, turn: SavedTurn, status: TurnStatus, reply: Json, output: list[Item]
    ) -> None:
        if status == "retried":
            return
        self._is_finished = True
        output_data = RESPONSES.get_output_items(reply)
        has_opaque_reasoning = reply.get("store") is not True and any(map(is_opaque_reasoning, output_data))
        lacks_reasoning = has_opaque_reasoning or status in _UNFINISHED_RESPONSE_FIELDS

        has_response = self._response_id or output_data or reply.get("id") or status == "completed"
        if self._should_store and has_response:
            if not reply.get("error"):
                reply = reply | _UNFINISHED_RESPONSE_FIELDS.get(status, {})
            if self._save_response(transaction, turn, reply, lacks_reasoning):
                keys_by_item_id = {
                    item_id: item.key
                    for data, item in zip(output_data, output, strict=True)
                    if (item_id := get_string(data, "id"))
                }
                responses.insert_outputs(transaction, turn.tenant, self._response_id, keys_by_item_id, lacks_reasoning)

        self._extend_conversation(transaction, status, output, lacks_reasoning)

    def edit_response(self, response: HttpResponse, stack: AsyncExitStack) -> HttpResponse:
        """Apply `_build_overrides` to the response object in `response`, whether it is whole or streamed."""
        if response.status != 200 or not self._is_turn:
            return response
        if not isinstance(response.body, bytes):
            if self._should_store or self._turn is None or self._may_override():
                edited_chunks = self._edit_stream(response.body)
                stack.push_async_callback(edited_chunks.aclose)
                response.body = edited_chunks
        elif self._is_blocked() and self._request.endpoint.is_streaming(self._history):
            frames = sse.SseSplitter().feed_chunk(response.body)
            response.body = b"".join(self._edit_frame(frame, _parse_response_event(frame)) for frame in frames)
        elif self._may_override():
            reply = codec.decode_json(response.body)
            if overrides := self._build_overrides(reply):
                response.body = codec.encode_json(reply | overrides)
        return response

    # Storing

    def _extend_conversation(
        self, transaction: Transaction, status: TurnStatus, output: list[Item], lacks_reasoning: bool
    ) -> None:
        if not (self._locked_conversation and self._expanded):
            return
        api_conversation = self._locked_conversation.api_conversation
        # If the provider failed without output, the input may be the cause, and would fail every later turn too.
        if status != "failed" or output:
            if self._expanded.retried_batch is not None:
                api_conversation.delete_batch(transaction, self._expanded.retried_batch)
            output_items = [InputItem(item, lacks_reasoning=lacks_reasoning) for item in output]
            append_batch(transaction, api_conversation, self._expanded.new_items, output_items, status)
        self._locked_conversation.lease.release_in_transaction(transaction)

    def _save_response(self, transaction: Transaction, turn: SavedTurn, reply: Json, lacks_reasoning: bool) -> bool:
        """Insert or update the response's row. Return False if the client has deleted the response."""
        envelope = self._build_envelope(reply, lacks_reasoning)
        if self._response_id:
            return responses.update_response(transaction, turn.tenant, turn.id, envelope)
        while not (
            get_string(envelope.fields, "id")
            and responses.insert_response(transaction, turn.tenant, turn.conversation.id, turn.id, envelope)
        ):
            # The provider gave no id, or one that it has used before.
            envelope.fields["id"] = f"resp_{secrets.token_hex(_RESPONSE_ID_BYTES)}"
            self._is_id_replaced = True
        self._response_id = envelope.fields["id"]
        return True

    def _build_envelope(self, reply: Json, lacks_reasoning: bool) -> ResponseEnvelope:
        history = self._history
        fields = reply | self._build_overrides(reply)
        if history.has_field("metadata") and not fields.get("metadata"):
            fields["metadata"] = history.get_field("metadata")
        long_field_names = tuple(
            name
            for name, item in zip(history.field_names, history.items, strict=False)
            if name in _ECHOED_FIELD_NAMES and len(item.raw) > _MAX_DUPLICATED_FIELD_BYTES and fields.get(name)
        )
        fields |= dict.fromkeys([*long_field_names, "output"])
        return ResponseEnvelope(fields, long_field_names, lacks_reasoning, self._is_finished)

    def _save_started_response(self, turn: SavedTurn, reply: Json) -> None:
        with open_transaction(turn.tenant) as transaction:
            self._save_response(transaction, turn, reply, lacks_reasoning=False)

    # Editing

    def _build_overrides(self, reply: Json) -> Json:
        """Return the fields that `reply` would have if the provider had seen the client's own request."""
        overrides = self._history.get_fields(*(name for name in self._list_altered_fields() if reply.get(name)))
        if self._expanded or self._is_blocked():
            omitted_fields = self._history.get_fields(*(name for name in _ECHOED_FIELD_NAMES if not reply.get(name)))
            overrides |= {name: value for name, value in omitted_fields.items() if value}
        if self._expanded:
            overrides |= self._expanded.state_fields
        if self._response_id and reply.get("id") != self._response_id:
            overrides["id"] = self._response_id
        return overrides

    def _may_override(self) -> bool:
        return bool(self._is_id_replaced or self._expanded or self._is_blocked() or self._list_altered_fields())

    def _is_blocked(self) -> bool:
        return bool(self._turn and self._turn.state.view.blocking_shield)

    def _list_altered_fields(self) -> list[str]:
        """Return the echoed fields that the provider received in another form, such as masked."""
        if self._turn is None:
            return []
        view = self._turn.state.view
        head = zip(view.history.field_names, view.history.items, view.items, strict=False)
        return [name for name, item, sent_item in head if sent_item is not item and name in _ECHOED_FIELD_NAMES]

    def _needs_initial_save(self) -> bool:
        return self._should_store and not (self._response_id or self._is_finished)

    async def _edit_stream(self, chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes]:
        """Edit the events that carry the response object. Each of `chunks` must consist of whole events."""
        async for chunk in chunks:
            if b'"response"' not in chunk or not self._must_inspect(chunk):
                yield chunk
                continue
            splitter = sse.SseSplitter()
            edited_frames = []
            for frame in splitter.feed_chunk(chunk) + splitter.flush():
                event = _parse_response_event(frame)
                if event and self._turn and self._needs_initial_save():
                    save_response = partial(self._save_started_response, self._turn, event["response"])
                    try:
                        await run_inline_or_in_thread(self._store, save_response)
                    except FoldlineError as error:
                        yield RESPONSES.encode_error_stream(RESPONSES.build_error_body(error))
                        return
                edited_frames.append(self._edit_frame(frame, event))
            yield b"".join(edited_frames)

    def _must_inspect(self, chunk: bytes) -> bool:
        # Foldline's own `response.failed` event lacks the stored id.
        return self._needs_initial_save() or self._may_override() or b"response.failed" in chunk

    def _edit_frame(self, frame: bytes, event: Json | None) -> bytes:
        if event and (overrides := self._build_overrides(event["response"])):
            return sse.encode_event(event | {"response": event["response"] | overrides})
        return frame


def _parse_response_event(frame: bytes) -> Json | None:
    """Return the event in `frame` if it carries the response object."""
    if b'"response"' in frame:
        with suppress(FoldlineError):
            event = codec.decode_json(sse.get_event_data(frame))
            if isinstance(event, dict) and get_object(event, "response"):
                return event
    return None
