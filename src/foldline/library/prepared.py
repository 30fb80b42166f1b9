"""The caller's side of a prepared turn, for programs that have their own transport."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from http import HTTPStatus
from itertools import chain
from typing import Any, Self, overload

from foldline.engine import HttpResponse
from foldline.engine.model_calls import parse_reply
from foldline.errors import BadReply, FoldlineError, Forbidden
from foldline.library.caller_upstream import ProviderInput, TurnStep
from foldline.library.request_task import RequestTask
from foldline.library.serialization import build_reply_response, convert_to_json, extract_error_response
from foldline.wire import ApiAdapter, Endpoint
from foldline.wire.codec import Json, decode_json

type TurnTask = RequestTask[ProviderInput, TurnStep]


class Refolded(FoldlineError):
    """The turn has a new `request`, after an overflow error in a stream or an unknown placeholder. Send that one."""


class _CorrectionNeeded(BadReply, Refolded):
    """The reply had an unknown placeholder, and the turn's `request` now asks the model to correct it."""


class _StreamConverter:
    """Converts the elements of one stream to bytes for the engine, and the engine's output back to the same form."""

    def __init__(self, api: ApiAdapter) -> None:
        self.has_started = False
        self.has_ended = False
        self._api = api
        self._framing = api.framing
        self._splitter = api.framing.create_splitter()
        self._is_byte_stream = False

    def encode_element(self, element: object) -> bytes:
        """Encode a chunk or an event. None marks the end of the stream, and becomes an empty chunk."""
        if element is None:
            return b""
        if isinstance(element, bytes):
            self._is_byte_stream = True
            return element
        event = convert_to_json(element)
        if not isinstance(event, dict):
            raise FoldlineError(f"a stream must yield bytes or events, not `{type(element).__name__}`")
        return self._framing.encode_event(event)

    def decode_output(self, output: bytes) -> list[Any]:
        if self._is_byte_stream:
            return [output] if output else []
        payloads = map(self._framing.get_payload, self._splitter.feed_chunk(output))
        return [self._api.convert_for_sdk(decode_json(payload)) for payload in payloads if payload.startswith(b"{")]


class Prepared:
    """One turn. Unless it has a `refusal`, send its `request` and pass the reply to one of the restore methods.

    The turn is recorded as interrupted if it is closed or dropped before that.
    """

    refusal: str | None  # a shield's reply, if it blocked the turn
    shield: str  # the name of that shield
    conversation: str  # the conversation's id in the record, once the turn has ended

    def __init__(self, endpoint: Endpoint, task: TurnTask, first_step: TurnStep) -> None:
        self._api = endpoint.api
        self._has_stream_path = endpoint.streaming
        self._task = task
        self._request: Json = {}
        self._expects_reply = False
        self._apply_step(first_step)

    @property
    def request(self) -> Json:
        """The body to send: screened, masked and folded. Raises `Forbidden` if the turn is blocked."""
        self._check_not_blocked()
        return self._request

    def restore(self, reply: object) -> Json:
        """Record the provider's `reply` (a dict, bytes or an SDK's model), and return a copy with the real values."""
        self._send_reply(build_reply_response(reply))
        return self._parse_reply_step(self._task.receive_output())

    async def arestore(self, reply: object) -> Json:
        """The async form of `restore`."""
        self._send_reply(build_reply_response(reply))
        return self._parse_reply_step(await self._task.areceive_output())

    @overload
    def restore_stream(self, stream: Iterable[bytes]) -> Iterator[bytes]: ...  # type: ignore[overload-overlap]
    @overload
    def restore_stream(self, stream: Iterable[object]) -> Iterator[Json]: ...
    def restore_stream(self, stream: Iterable[object]) -> Iterator[Any]:
        """Record and restore `stream`. Raw bytes give bytes, and events (dicts or an SDK's models) give dicts."""
        converter = self._create_stream_converter()
        try:
            for element in chain(stream, [None]):
                if self._send_stream_element(converter, element):
                    yield from self._iter_step_output(converter, self._task.receive_output())
        finally:
            self._close_unless_refolded()

    @overload
    def arestore_stream(self, stream: AsyncIterable[bytes]) -> AsyncIterator[bytes]: ...  # type: ignore[overload-overlap]
    @overload
    def arestore_stream(self, stream: AsyncIterable[object]) -> AsyncIterator[Json]: ...
    async def arestore_stream(self, stream: AsyncIterable[object]) -> AsyncIterator[Any]:
        """The async form of `restore_stream`."""
        converter = self._create_stream_converter()
        try:
            elements = aiter(stream)
            while True:
                element = await anext(elements, None)
                if self._send_stream_element(converter, element):
                    for restored in self._iter_step_output(converter, await self._task.areceive_output()):
                        yield restored
                if element is None:
                    break
        finally:
            self._close_unless_refolded()

    def retry(self, error: object) -> bool:
        """Record `error`, an exception or the provider's error body. Return whether there is a new `request`."""
        if self._send_error(error):
            self._apply_step(self._task.receive_output())
        return self._expects_reply

    async def aretry(self, error: object) -> bool:
        """The async form of `retry`."""
        if self._send_error(error):
            self._apply_step(await self._task.areceive_output())
        return self._expects_reply

    def close(self) -> None:
        """Record the turn as interrupted, unless it has ended."""
        self._expects_reply = False
        self._task.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _check_not_blocked(self) -> None:
        if self.refusal is not None:
            raise Forbidden(f"the shield `{self.shield}` blocked this turn, so there is nothing to send: see `refusal`")

    def _apply_step(self, step: TurnStep) -> None:
        self.refusal = step.refusal
        self.shield = step.shield_name
        self.conversation = step.conversation_id
        self._expects_reply = step.request_body is not None
        if step.request_body is not None:
            self._request = self._api.convert_for_sdk(decode_json(step.request_body))

    def _apply_reply_step(self, step: TurnStep) -> None:
        self._apply_step(step)
        if step.is_correction:
            raise _CorrectionNeeded("the reply has an unknown or malformed placeholder; send the turn's new `request`")
        if self._expects_reply:
            raise Refolded("the reply says that the request was too long; send the turn's new `request`")

    def _parse_reply_step(self, step: TurnStep) -> Json:
        self._apply_reply_step(step)
        return self._api.convert_for_sdk(parse_reply(step.output))

    def _send_reply(self, reply: ProviderInput) -> None:
        self._check_not_blocked()
        if not self._expects_reply:
            raise FoldlineError("this turn has ended; prepare the request again")
        self._expects_reply = False
        self._task.send_input(reply)

    def _send_error(self, error: object) -> bool:
        """Return whether `error` was sent. The engine has already seen the cause of a `Refolded`."""
        if isinstance(error, Refolded) or not self._expects_reply:
            return False
        self._send_reply(extract_error_response(error) or HttpResponse.from_json({}, HTTPStatus.BAD_GATEWAY.value))
        return True

    def _create_stream_converter(self) -> _StreamConverter:
        if not (self.request.get("stream") is True or self._has_stream_path):
            raise FoldlineError(
                'to restore a stream, prepare a request that has `"stream": True`, '
                "or pass `stream=True` if the API has no such field"
            )
        return _StreamConverter(self._api)

    def _send_stream_element(self, converter: _StreamConverter, element: object) -> bool:
        """Return whether `element` was sent, in which case the engine answers with one step."""
        if converter.has_ended or element == b"":  # the engine would read an empty chunk as the end of the stream
            return False
        chunk = converter.encode_element(element)
        if converter.has_started:
            self._task.send_input(chunk)
        else:
            converter.has_started = True
            self._send_reply(chunk)
        return True

    def _iter_step_output(self, converter: _StreamConverter, step: TurnStep) -> Iterator[Any]:
        converter.has_ended = step.is_final
        yield from converter.decode_output(step.output)
        self._apply_reply_step(step)

    def _close_unless_refolded(self) -> None:
        if not self._expects_reply:
            self.close()
