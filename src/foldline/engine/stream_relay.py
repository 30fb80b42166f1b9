"""Relays a streamed reply to the client, restoring placeholders event by event."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress

from foldline.engine.attempts import AttemptLog, build_view_headers
from foldline.engine.http import MAX_REPLY_BYTES, HttpResponse
from foldline.engine.model_calls import blame_upstream, is_stream_response, parse_reply
from foldline.engine.turn_sender import TurnSender
from foldline.errors import BadReply, FoldlineError
from foldline.pipeline.records import TurnStatus
from foldline.pipeline.retry import choose_overflow_retry
from foldline.pipeline.state import TurnState
from foldline.wire.adapter import ApiAdapter
from foldline.wire.codec import Json
from foldline.wire.stream_parser import StreamParser

# A turn that waits for a summary delays its headers this long, so that an error can still have its own status.
HEADER_DELAY_SECONDS = 45.0
KEEP_ALIVE_INTERVAL_SECONDS = 10.0
# Tool calls and structured output are held at most this long for a possible correction. Hosts time out idle streams.
MAX_HOLD_SECONDS = 60.0

_POLL_INTERVAL_SECONDS = 1.0


class StreamRelay:
    def __init__(self, api: ApiAdapter, sender: TurnSender, attempts: AttemptLog) -> None:
        self._api = api
        self._sender = sender
        self._attempts = attempts
        self._pending_attempt: asyncio.Task[HttpResponse | None] | None = None
        self._chunks: AsyncGenerator[bytes] | None = None
        self._response: HttpResponse | None = None

    @property
    def is_relaying(self) -> bool:
        return self._chunks is not None

    async def start_relay(self, state: TurnState) -> HttpResponse:
        """Send the turn. Return the client's stream, or the upstream's response if that is not a stream."""
        task = asyncio.create_task(self._sender.send_turn(state), eager_start=True)
        self._pending_attempt = task
        await asyncio.wait([task], timeout=HEADER_DELAY_SECONDS)
        while not (task.done() or self._sender.compactor.has_waited):
            await asyncio.wait([task], timeout=_POLL_INTERVAL_SECONDS)
        headers = {"content-type": self._api.framing.content_type}
        if not task.done():
            headers |= build_view_headers(state)
        elif is_stream_response(self._api, task.result(), requested=True):
            headers |= task.result().headers | self._attempts.build_response_headers()
        else:
            return task.result()
        self._chunks = self._relay_attempts()
        self._response = HttpResponse(200, headers, self._chunks)
        return self._response

    async def close(self) -> None:
        if self._pending_attempt:
            self._pending_attempt.cancel()
            await asyncio.gather(self._pending_attempt, return_exceptions=True)
        if self._chunks:
            await self._chunks.aclose()

    async def _relay_attempts(self) -> AsyncGenerator[bytes]:
        try:
            while task := self._pending_attempt:
                while not task.done():
                    await asyncio.wait([task], timeout=KEEP_ALIVE_INTERVAL_SECONDS)
                    if not task.done():
                        yield self._api.keep_alive_frame
                self._pending_attempt = None
                response = task.result()
                if response and is_stream_response(self._api, response, requested=True):
                    async for chunk in self._relay_stream(response):
                        yield chunk
                else:
                    await self._attempts.abort_attempt("failed")
                    yield await self._encode_upstream_error(response)
        except FoldlineError as error:
            await self._attempts.abort_attempt("failed")
            assert self._response
            self._response.cause = error
            yield self._api.encode_error_stream(self._api.build_error_body(error))

    async def _relay_stream(self, response: HttpResponse) -> AsyncIterator[bytes]:
        """Relay one attempt. The final events are held back until the turn is recorded."""
        parser = self._start_parser()
        output = bytearray()  # the final events
        byte_count = 0
        hold_timer = _HoldTimer(parser, self._api.keep_alive_frame)
        chunks = response.iter_chunks()
        with blame_upstream():
            while not (parser.is_closed or parser.overflow):
                try:
                    chunk = await anext(chunks)
                    byte_count += len(chunk)
                    if byte_count > MAX_REPLY_BYTES:
                        raise BadReply(f"the upstream's stream is over {MAX_REPLY_BYTES >> 20} MiB")
                except StopAsyncIteration:
                    break
                except BadReply:
                    if parser.is_complete:  # only the end of the stream is missing
                        break
                    raise
                events = parser.feed_chunk(chunk)
                if parser.is_complete:
                    output += events
                    continue
                if output:  # another choice has started
                    events, output = bytes(output) + events, bytearray()
                if not events and parser.is_holding_output:
                    events = hold_timer.get_due_output()
                if events:
                    yield events
            output += parser.flush()
        if parser.overflow:
            output += await self._retry_after_overflow(parser)
        elif parser.is_complete and parser.restorer.unresolved_placeholders:
            self._start_correction(parser)
        elif parser.is_complete:
            output += parser.release_output()
            status: TurnStatus = "failed" if parser.has_failed else "completed"
            await self._attempts.finish_attempt(status, parser.build_reply(), parser.restorer.restored_values)
        else:
            raise BadReply("the upstream ended its stream before the reply was complete; try again")
        if output:
            yield bytes(output)

    def _start_parser(self) -> StreamParser:
        """All attempts share one parser, so that the client receives the stream's opening events only once."""
        restorer = self._attempts.create_restorer()
        extra_tokens = self._attempts.count_extra_input_tokens()
        if self._attempts.stream_parser:
            self._attempts.stream_parser.start_retry(restorer, extra_tokens)
        else:
            self._attempts.stream_parser = self._api.create_stream_parser(restorer, extra_tokens)
            # Without a masked value, the model has no placeholder to corrupt.
            self._attempts.stream_parser.may_hold_output = bool(self._attempts.turn.state.secrets.values)
        return self._attempts.stream_parser

    def _start_correction(self, parser: StreamParser) -> None:
        """Discard the held output, which has an unknown placeholder, and start another attempt or raise `BadReply`."""
        rejected_reply = parser.build_reply()
        parser.discard_output()
        if not self._sender.can_correct:
            parser.restorer.check_resolved()
        self._pending_attempt = asyncio.create_task(self._sender.correct_turn(rejected_reply, parser.restorer))

    async def _retry_after_overflow(self, parser: StreamParser) -> bytes:
        """Start another attempt after an overflow that preceded all content, or return the error for the client."""
        assert parser.overflow
        action = choose_overflow_retry(self._attempts.turn.state, parser.overflow.details)
        if action and self._sender.can_retry:
            self._pending_attempt = asyncio.create_task(self._sender.retry_turn(action))
            return b""
        await self._attempts.abort_attempt("failed")
        return parser.overflow.frame

    async def _encode_upstream_error(self, response: HttpResponse | None) -> bytes:
        """Encode `response` as the end of the stream. With None, no retry was possible after a streamed overflow."""
        if response:
            return self._api.encode_error_stream(_parse_error_body(self._api, await response.read()))
        parser = self._attempts.stream_parser
        assert parser
        assert parser.overflow
        return parser.overflow.frame


class _HoldTimer:
    """Keeps the client's stream alive while `parser` holds output, and ends the hold after `MAX_HOLD_SECONDS`."""

    def __init__(self, parser: StreamParser, keep_alive_frame: bytes) -> None:
        self._parser = parser
        self._keep_alive_frame = keep_alive_frame
        self._start_time = 0.0
        self._last_output_time = 0.0

    def get_due_output(self) -> bytes:
        now = time.monotonic()
        if not self._start_time:
            self._start_time = self._last_output_time = now
        if now - self._start_time >= MAX_HOLD_SECONDS and not self._parser.restorer.unresolved_placeholders:
            return self._parser.release_output()
        if now - self._last_output_time < KEEP_ALIVE_INTERVAL_SECONDS:
            return b""
        self._last_output_time = now
        return self._keep_alive_frame


def _parse_error_body(api: ApiAdapter, body: bytes) -> Json:
    with suppress(BadReply):
        reply = parse_reply(body)
        if api.is_error_body(reply):
            return reply
    return api.build_error_body(BadReply("the upstream did not answer with a stream"))
