"""The gateway's `Upstream`, on aiohttp. The config alone decides a request's URL and operator key."""

import asyncio
import socket
import time
import warnings
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from functools import lru_cache, partial
from urllib.request import getproxies, proxy_bypass

import aiohttp
from msgspec import Struct
from yarl import URL

from foldline.config import Config, ProviderName, Route
from foldline.engine import HttpRequest, HttpResponse
from foldline.engine.aws_signing import needs_aws_signature
from foldline.engine.spool import Spool
from foldline.engine.upstream_routes import (
    build_upstream_headers,
    build_upstream_url,
    extract_origin,
    filter_hop_headers,
    find_route,
    list_routes,
    select_base_url,
)
from foldline.errors import BadReply, Forbidden
from foldline.server.aws_access import sign_for_caller

type _Signer = Callable[[str, dict[str, str]], dict[str, str]]  # returns the signed headers for a URL and its headers

_CONNECT_TIMEOUT_SECONDS = 30
_STALE_CONNECTION_SECONDS = 1.0  # a request on a pooled connection that the upstream has closed fails within this time
_MAX_HEADER_BYTES = 64 * 1024
_UNPROXIED_HOSTS = ("localhost", "127.0.0.1", "::1")


class _Target(Struct, frozen=True):
    url: URL
    proxy_url: str | None


class _Attempt(Struct):
    started_at: float
    reused_connection: bool = True

    def hit_stale_connection(self) -> bool:
        """Return whether a disconnect now means that the upstream closed the connection while it was idle."""
        return self.reused_connection and time.monotonic() - self.started_at <= _STALE_CONNECTION_SECONDS


_current_attempt: ContextVar[_Attempt] = ContextVar("current_attempt")


class AiohttpUpstream:
    """Must be created inside the event loop that will use it. `get_config` is called for each request."""

    def __init__(self, get_config: Callable[[], Config]) -> None:
        self._get_config = get_config
        # aiohttp advises a file object for a large body, but that is copied, and the transport takes bytes directly.
        warnings.filterwarnings("ignore", "Sending a large body directly", ResourceWarning)
        self._routes_config: Config | None = None
        self._routes: list[Route] = []
        self.session = aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(connect=_CONNECT_TIMEOUT_SECONDS),
            connector=aiohttp.TCPConnector(limit=0, socket_factory=_create_socket),
            cookie_jar=aiohttp.DummyCookieJar(),  # a shared jar would send one client's cookies with another's request
            skip_auto_headers=("user-agent", "content-type", "accept"),
            max_field_size=_MAX_HEADER_BYTES,
        )

    async def close(self) -> None:
        await self.session.close()

    def send_request(
        self, request: HttpRequest, provider: ProviderName, model: str
    ) -> AbstractAsyncContextManager[HttpResponse]:
        route = self._get_route(provider, model)
        target = _resolve_api_target(select_base_url(route, request), provider, request.path, request.query)
        headers = build_upstream_headers(route, request.headers)
        sign = partial(sign_for_caller, request) if needs_aws_signature(provider, headers) else None
        return self._open_response(request.method, target, headers, request.body_file or request.body, sign)

    def get_origin(self, request: HttpRequest, provider: ProviderName, model: str) -> str:
        return extract_origin(select_base_url(self._get_route(provider, model), request))

    def post_to_service(
        self, url: str, headers: dict[str, str], body: bytes
    ) -> AbstractAsyncContextManager[HttpResponse]:
        return self._open_response("POST", _resolve_target(URL(url)), headers, body)

    def _get_route(self, provider: ProviderName, model: str) -> Route:
        config = self._get_config()
        if config is not self._routes_config:
            self._routes_config = config
            self._routes = list_routes(config)
        route = find_route(self._routes, provider, model)
        if route is None:
            raise Forbidden(f"`upstream.{provider}` is not set; set it to the origin that serves this path")
        return route

    @asynccontextmanager
    async def _open_response(
        self, method: str, target: _Target, headers: dict[str, str], body: bytes | Spool, sign: _Signer | None = None
    ) -> AsyncIterator[HttpResponse]:
        if sign:
            headers = await asyncio.to_thread(sign, str(target.url), headers)
        timeout_seconds = self._get_config().upstream.timeout
        if target.url.raw_user:  # aiohttp sends the URL's credential, and rejects a second one
            headers = {name: value for name, value in headers.items() if name != "authorization"}
        try:
            # aiohttp's `sock_read` timeout misses an upstream that reads nothing, and can fire on a pooled connection.
            async with asyncio.timeout(timeout_seconds):
                response = await self._send_request(method, target, headers, body)
        except (aiohttp.ClientError, OSError) as error:
            raise _convert_network_error(error, target.url) from None
        reader = response.content
        is_complete = reader.is_eof() and not reader.exception()
        chunks = None if is_complete else _ChunkIterator(reader, target.url, timeout_seconds)
        try:
            headers = filter_hop_headers(response.headers.items())
            yield HttpResponse(response.status, headers, chunks or reader.read_nowait())
        finally:
            if chunks:
                chunks.cancel_timer()
            response.release()  # closes the connection if the body has not been read to its end

    async def _send_request(
        self, method: str, target: _Target, headers: dict[str, str], body: bytes | Spool, *, may_retry: bool = True
    ) -> aiohttp.ClientResponse:
        """Retry once after a stale pooled connection. After any other failure the request may have been billed."""
        attempt = _Attempt(time.monotonic())
        _current_attempt.set(attempt)
        if isinstance(body, Spool):
            headers = headers | {"content-length": str(body.byte_count)}
        try:
            return await self.session.request(
                method,
                target.url,
                headers=headers,
                data=body.stream_chunks() if isinstance(body, Spool) else body or None,
                proxy=target.proxy_url,
                allow_redirects=False,
            )
        except aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError:
            if not may_retry or not attempt.hit_stale_connection():
                raise
        return await self._send_request(method, target, headers, body, may_retry=False)


def _create_socket(address_info: aiohttp.AddrInfoType) -> socket.socket:
    """Note that the attempt has a new connection. aiohttp's tracing would tell too, at a cost for every request."""
    _current_attempt.get().reused_connection = False
    family, socket_type, protocol, _, _ = address_info
    return socket.socket(family, socket_type, protocol)


@lru_cache(maxsize=256)
def _resolve_api_target(base_url: str, provider: ProviderName, path: str, query: str) -> _Target:
    """Percent-encode only `base_url`. The client's `path` and `query` are already encoded, and must stay unchanged."""
    url = build_upstream_url(str(URL(base_url)), provider, HttpRequest(path, query=query))
    return _resolve_target(URL(url, encoded=True))


def _resolve_target(url: URL) -> _Target:
    """Pair `url` with the proxy that the environment sets for it."""
    if url.host in _UNPROXIED_HOSTS or proxy_bypass(url.host or ""):
        return _Target(url, None)
    proxy_urls = getproxies()
    return _Target(url, proxy_urls.get(url.scheme) or proxy_urls.get("all"))


class _ChunkIterator(AsyncIterator[bytes]):
    """A response's body. A read fails after `timeout_seconds`; one timer serves all reads, since each would cost."""

    def __init__(self, reader: aiohttp.StreamReader, url: URL, timeout_seconds: float) -> None:
        self._reader = reader
        self._url = url
        self._timeout_seconds = timeout_seconds
        self._read_started_at: float | None = None
        self._error: BadReply | None = None
        self._timer = asyncio.get_running_loop().call_later(timeout_seconds, self._check_timeout)

    async def __anext__(self) -> bytes:
        if self._error:
            raise self._error
        self._read_started_at = time.monotonic()
        try:
            chunk = await self._reader.readany()
        except (aiohttp.ClientError, OSError) as error:
            self._error = _convert_network_error(error, self._url)
            if not (chunk := _drain_failed_reader(self._reader)):
                raise self._error from None
        self._read_started_at = None
        if not chunk:
            raise StopAsyncIteration
        return chunk

    def cancel_timer(self) -> None:
        self._timer.cancel()

    def _check_timeout(self) -> None:
        waited_seconds = time.monotonic() - self._read_started_at if self._read_started_at else 0
        if waited_seconds >= self._timeout_seconds:
            self._reader.set_exception(TimeoutError())
        else:
            remaining_seconds = self._timeout_seconds - waited_seconds
            self._timer = asyncio.get_running_loop().call_later(remaining_seconds, self._check_timeout)


def _drain_failed_reader(reader: aiohttp.StreamReader) -> bytes:
    """Return the bytes that arrived before the connection broke, which may complete the reply.

    Every read method of aiohttp raises the stored exception before it looks at its buffer, so clear the exception.
    """
    reader.set_exception(None)  # type: ignore[arg-type]
    return reader.read_nowait()


def _convert_network_error(error: Exception, url: URL) -> BadReply:
    """The message names only the origin, because `url` may contain a credential."""
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return BadReply(f"the upstream at {url.origin()} accepted no connection in {_CONNECT_TIMEOUT_SECONDS} s")
    if isinstance(error, TimeoutError):
        return BadReply(f"the upstream at {url.origin()} did not answer in time (`upstream.timeout`)")
    return BadReply(f"the connection to the upstream at {url.origin()} failed: {_describe_error(error)}")


def _describe_error(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return "its certificate is not trusted"
    return getattr(error, "strerror", None) or type(error).__name__
