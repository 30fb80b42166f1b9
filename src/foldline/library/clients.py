"""httpx2 clients whose transport is the engine."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any, Protocol

import anyio.to_thread
import httpx2
from msgspec import Struct
from msgspec.structs import replace

from foldline.engine import Engine, HttpRequest, HttpResponse
from foldline.engine.router import find_file_route, get_error_api
from foldline.engine.spool import Spool
from foldline.engine.upstream_routes import filter_hop_headers
from foldline.errors import FoldlineError
from foldline.library.connections import CONNECTION_OPTIONS, ConnectionPool, create_connection_pool
from foldline.library.request_task import RequestTask, TaskQueues
from foldline.library.sdk_paths import parse_sdk_path
from foldline.library.upstream import NetworkError, SdkUpstream, encode_headers

_READ_AHEAD_CHUNKS = 64
# The OpenAI and Anthropic SDKs' default. Pydantic AI's Google provider would adopt httpx2's default of 5 seconds.
_DEFAULT_TIMEOUT = httpx2.Timeout(600, connect=5)


class EngineOwner(Protocol):
    """What a client needs from a `Foldline`."""

    @property
    def engine(self) -> Engine: ...

    def close(self) -> None: ...

    async def aclose(self) -> None: ...


class Client[Owner: EngineOwner = Any](httpx2.Client):
    """With `closes_foldline`, closing the client also closes `foldline`."""

    def __init__(self, foldline: Owner, options: dict[str, Any], *, closes_foldline: bool) -> None:
        self.foldline = foldline
        super().__init__(**_build_client_options(foldline, options, closes_foldline=closes_foldline, is_sync=True))


class AsyncClient[Owner: EngineOwner = Any](httpx2.AsyncClient):
    """With `closes_foldline`, closing the client also closes `foldline`."""

    def __init__(self, foldline: Owner, options: dict[str, Any], *, closes_foldline: bool) -> None:
        self.foldline = foldline
        super().__init__(**_build_client_options(foldline, options, closes_foldline=closes_foldline, is_sync=False))


def _build_client_options(
    foldline: EngineOwner, options: dict[str, Any], *, closes_foldline: bool, is_sync: bool
) -> dict[str, Any]:
    """Return the options of the SDK's client. The connection options go to the pool behind the engine instead."""
    connection_options = {name: value for name, value in options.items() if name in CONNECTION_OPTIONS}
    client_options = {name: value for name, value in options.items() if name not in CONNECTION_OPTIONS}
    pool = create_connection_pool(connection_options, is_sync=is_sync)
    return {
        "timeout": _DEFAULT_TIMEOUT,
        **client_options,
        "transport": _EngineTransport(foldline, pool, closes_foldline),
    }


class _ResponseHead(Struct, frozen=True):
    status: int
    headers: dict[str, str]
    body: bytes | None  # None if the body follows in chunks


# A task outputs a head. For a stream it then outputs the chunks, and None after the last one.
type _Output = _ResponseHead | bytes | None
# Each input permits the task to read `_READ_AHEAD_CHUNKS` more chunks.
type _ResponseTask = RequestTask[None, _Output]


class _EngineTransport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, foldline: EngineOwner, pool: ConnectionPool, closes_foldline: bool) -> None:
        self._foldline = foldline
        self._pool = pool
        self._closes_foldline = closes_foldline

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        is_upload = self._is_upload(request)
        task = self._start_task(request, _spool_body(request) if is_upload else request.read())
        return self._build_response(task, task.receive_output())

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        is_upload = self._is_upload(request)
        body = await anyio.to_thread.run_sync(_spool_body, request) if is_upload else await request.aread()
        task = self._start_task(request, body)
        return self._build_response(task, await task.areceive_output())

    def close(self) -> None:
        self._pool.close()
        if self._closes_foldline:
            self._foldline.close()

    async def aclose(self) -> None:
        await self._pool.aclose()
        if self._closes_foldline:
            await self._foldline.aclose()

    def _is_upload(self, sdk_request: httpx2.Request) -> bool:
        """Return whether the body is a file upload, which may be too large for memory."""
        headers = sdk_request.headers
        if not headers.get("content-type", "").startswith("multipart/") or "content-encoding" in headers:
            return False
        head = HttpRequest(parse_sdk_path(sdk_request.url).gateway_path, b"", dict(headers), method=sdk_request.method)
        route = find_file_route(self._foldline.engine.config, head)
        return bool(route and route.has_large_body) and isinstance(sdk_request.stream, httpx2.SyncByteStream)

    def _start_task(self, sdk_request: httpx2.Request, content: bytes | Spool) -> _ResponseTask:
        engine = self._foldline.engine
        client = self._pool.get_value()
        body = content if isinstance(content, bytes) else b""
        if "content-encoding" in sdk_request.headers:
            body = _decompress_body(sdk_request.headers, body)
        sdk_path = parse_sdk_path(sdk_request.url)
        headers = filter_hop_headers(sdk_request.headers.multi_items())
        request = HttpRequest(sdk_path.gateway_path, body, headers, sdk_request.url.query.decode(), sdk_request.method)
        if find_file_route(engine.config, request):
            body_file = content if isinstance(content, Spool) else None
            request = replace(request, body_file=body_file, base_url=sdk_path.build_base_url(sdk_request.url))
        upstream = SdkUpstream(client, engine.config, get_error_api(request).provider.name, sdk_request, sdk_path)
        return RequestTask(self._pool, partial(_run_request, engine, request, upstream))

    def _build_response(self, task: _ResponseTask, head: _Output) -> httpx2.Response:
        assert isinstance(head, _ResponseHead)
        stream = _ResponseStream(task, self) if head.body is None else httpx2.ByteStream(head.body)
        return httpx2.Response(head.status, headers=encode_headers(head.headers), stream=stream)


class _ResponseStream(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, task: _ResponseTask, transport: _EngineTransport) -> None:
        self._task = task
        self._transport = transport  # the reference keeps a dropped client's engine open while the stream is read

    def __iter__(self) -> Iterator[bytes]:
        while True:
            self._task.send_input(None)
            for _ in range(_READ_AHEAD_CHUNKS):
                chunk = self._task.receive_output()
                if not isinstance(chunk, bytes):
                    return
                yield chunk

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while True:
            self._task.send_input(None)
            for _ in range(_READ_AHEAD_CHUNKS):
                chunk = await self._task.areceive_output()
                if not isinstance(chunk, bytes):
                    return
                yield chunk

    def close(self) -> None:
        self._task.close()

    async def aclose(self) -> None:
        self._task.close()


def _spool_body(sdk_request: httpx2.Request) -> Spool:
    assert isinstance(sdk_request.stream, httpx2.SyncByteStream)
    return Spool.from_chunks(sdk_request.stream)


def _decompress_body(headers: httpx2.Headers, body: bytes) -> bytes:
    return httpx2.Response(200, headers=headers, content=body).content  # httpx2 exposes its decoders only this way


async def _run_request(
    engine: Engine, request: HttpRequest, upstream: SdkUpstream, queues: TaskQueues[None, _Output]
) -> None:
    try:
        async with engine.handle_request(request, upstream) as response:
            _raise_network_error(response)
            if isinstance(response.body, bytes):
                queues.put_output(_ResponseHead(response.status, response.headers, response.body))
            else:
                await _relay_stream(response, response.body, queues)
            queues.is_finishing = True
    except NetworkError as error:
        raise error.original_error from error.original_error.__cause__
    except FoldlineError as error:
        raise httpx2.ReadError(f"Foldline: {error}") from None


async def _relay_stream(
    response: HttpResponse, chunks: AsyncIterator[bytes], queues: TaskQueues[None, _Output]
) -> None:
    await queues.request_input(_ResponseHead(response.status, response.headers, None))
    chunk_count = 0
    async for chunk in chunks:
        _raise_network_error(response)
        queues.put_output(chunk)
        chunk_count += 1
        if chunk_count % _READ_AHEAD_CHUNKS == 0:
            await queues.inputs.get()
    queues.put_output(None)


def _raise_network_error(response: HttpResponse) -> None:
    """The engine turns a network failure into an error response, but an SDK must get the httpx2 exception."""
    if isinstance(response.cause, NetworkError):
        raise response.cause
