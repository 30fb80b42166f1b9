"""The httpx2 client between the engine and the provider, and the adapter for a caller's blocking transport."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import httpx2

from foldline.library.event_loop import get_background_loop
from foldline.library.resources import LoopResource

# The options of an httpx2 client that configure connections. On the SDK's client, some would bypass the engine.
CONNECTION_OPTIONS = ("verify", "cert", "trust_env", "http1", "http2", "proxy", "mounts", "limits", "transport")

_DEFAULT_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)  # the SDKs' defaults

type ConnectionPool = LoopResource[httpx2.AsyncClient]


def create_connection_pool(options: dict[str, Any], *, is_sync: bool) -> ConnectionPool:
    """Create a pool from `CONNECTION_OPTIONS`. `is_sync` says whether they were given for a sync client."""
    return LoopResource(partial(_create_client, options, is_sync), httpx2.AsyncClient.aclose, release_at_exit=True)


def _create_client(options: dict[str, Any], is_sync: bool) -> httpx2.AsyncClient:
    mounts = options.get("mounts") or {}
    client_options = {"limits": _DEFAULT_LIMITS, **options}
    client_options["transport"] = _adapt_transport(options.get("transport"), is_sync)
    client_options["mounts"] = {pattern: _adapt_transport(transport, is_sync) for pattern, transport in mounts.items()}
    return httpx2.AsyncClient(**client_options)


def _adapt_transport(transport: object, is_sync: bool) -> object:
    """Wrap a blocking transport. One that implements both interfaces is used the way that its client would use it."""
    if isinstance(transport, httpx2.BaseTransport) and (is_sync or not hasattr(transport, "aclose")):
        return _ThreadedTransport(transport)
    return transport


class _ThreadedTransport(httpx2.AsyncBaseTransport):
    """Runs a blocking transport on worker threads."""

    def __init__(self, transport: httpx2.BaseTransport) -> None:
        self._transport = transport

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        loop = get_background_loop()
        task = loop.start_worker_task(loop.run_user_io(partial(self._transport.handle_request, request)))
        try:
            await asyncio.wait([task])  # unlike `await task`, this does not pass a cancellation on
        except asyncio.CancelledError:
            task.add_done_callback(_close_abandoned_response)
            raise
        response = task.result()
        return httpx2.Response(response.status_code, headers=response.headers, stream=_ThreadedStream(response.stream))

    async def aclose(self) -> None:
        await get_background_loop().run_user_io(self._transport.close)


class _ThreadedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._loop = get_background_loop()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        chunks = iter(self._stream)
        while (chunk := await self._loop.run_user_io(lambda: next(chunks, None))) is not None:
            yield chunk

    async def aclose(self) -> None:
        await self._loop.run_user_io(self._stream.close)


def _close_abandoned_response(task: asyncio.Task[httpx2.Response]) -> None:
    """Close a response that arrived after its request was cancelled. A thread cannot be stopped."""
    if not task.cancelled() and task.exception() is None:
        loop = get_background_loop()
        loop.start_worker_task(loop.run_user_io(task.result().close))
