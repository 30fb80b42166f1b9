"""Holds a streamed reply until its shields have passed it, since a match may span any number of events."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress

from foldline.engine import stream_relay
from foldline.engine.http import HttpResponse
from foldline.engine.reply_screener import ReplyScreener
from foldline.errors import BadReply, FoldlineError
from foldline.wire.adapter import ApiAdapter
from foldline.wire.codec import Json, decode_json
from foldline.wire.requests import RequestFields


class HeldStream:
    """Reads all of the relay's `response`. `build_headers` returns Foldline's headers for the finished turn."""

    def __init__(
        self,
        api: ApiAdapter,
        request: RequestFields,
        response: HttpResponse,
        screener: ReplyScreener,
        build_headers: Callable[[], dict[str, str]],
    ) -> None:
        self._api = api
        self._request = request
        self._relayed = response
        self._screener = screener
        self._build_headers = build_headers
        self._response = HttpResponse(response.status, dict(response.headers), self._iter_chunks())
        self._task = asyncio.create_task(self._read_screened_body())

    async def wait_for_response(self) -> HttpResponse:
        """Return the client's response. Its headers name a blocking shield only if the reply ends within the delay."""
        await asyncio.wait([self._task], timeout=stream_relay.HEADER_DELAY_SECONDS)
        return self._response

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _iter_chunks(self) -> AsyncIterator[bytes]:
        while not self._task.done():
            yield self._api.keep_alive_frame
            await asyncio.wait([self._task], timeout=stream_relay.KEEP_ALIVE_INTERVAL_SECONDS)
        self._response.cause = self._relayed.cause
        yield self._task.result()

    async def _read_screened_body(self) -> bytes:
        body = b"".join([chunk async for chunk in self._relayed.iter_chunks()])
        if self._screener.refusal_reply:
            self._response.headers |= self._build_headers()
            return self._api.encode_reply_stream(self._screener.refusal_reply, self._request)
        if self._screener.has_unscreened_text:
            return self._api.encode_error_stream(self._find_error_body(body))
        return body

    def _find_error_body(self, body: bytes) -> Json:
        framing = self._api.framing
        if not self._relayed.cause:
            for frame in framing.create_splitter().feed_chunk(body):
                with suppress(FoldlineError):
                    event = decode_json(framing.get_payload(frame))
                    if isinstance(event, dict) and self._api.is_error_body(event):
                        return event
        return self._api.build_error_body(self._relayed.cause or BadReply("the upstream's reply failed; try again"))
