"""The library's `Upstream`, on httpx2."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, contextmanager, suppress
from typing import Any

import httpx2
from httpx2 import URL

from foldline.config import Config, ProviderName, Route
from foldline.engine import HttpRequest, HttpResponse
from foldline.engine.aws_signing import AwsIdentity, needs_aws_signature
from foldline.engine.spool import Spool
from foldline.engine.upstream_routes import (
    build_upstream_headers,
    build_upstream_url,
    extract_origin,
    filter_hop_headers,
    find_route,
    list_routes,
)
from foldline.errors import BadReply
from foldline.library.aws_identity import find_caller_identity, sign_as_caller
from foldline.library.sdk_paths import SdkPath
from foldline.wire.aws import has_aws_signature

_CONNECT_TIMEOUT_SECONDS = 30
_END_OF_BODY_TIMEOUT_SECONDS = 0.05
_FORWARDED_EXTENSIONS = ("timeout", "sni_hostname")


class NetworkError(BadReply):
    """A network failure. It carries the httpx2 exception, which is what an SDK's retry logic expects."""

    def __init__(self, url: URL, original_error: httpx2.RequestError) -> None:
        error_name = type(original_error).__name__
        super().__init__(f"the connection to the upstream at {url.netloc.decode()} failed: {error_name}")
        self.original_error = original_error


class HttpxUpstream:
    """The part of an `Upstream` that sends to URLs from the config. A subclass adds `send_request` and `get_origin`.

    `get_client` is called only when a request is sent, because creating a client loads certificates.
    """

    def __init__(self, get_client: Callable[[], httpx2.AsyncClient], config: Config, provider: ProviderName) -> None:
        self._get_client = get_client
        self._config = config
        self._provider = provider  # of the caller's own request
        self._aws_identity: AwsIdentity | None = None
        timeout = httpx2.Timeout(config.upstream.timeout, connect=_CONNECT_TIMEOUT_SECONDS)
        self._default_extensions: dict[str, Any] = {"timeout": timeout.as_dict()}

    def post_to_service(
        self, url: str, headers: dict[str, str], body: bytes
    ) -> AbstractAsyncContextManager[HttpResponse]:
        return self._open_response("POST", URL(url), headers, body)

    def _find_configured_route(self, request: HttpRequest, provider: ProviderName, model: str) -> Route | None:
        """Return the route for a summary or shield call, or None if `request` goes where the caller's turn goes."""
        if request.purpose in ("turn", "refresh"):
            return None
        routes = self._config.upstream.routes if provider == self._provider else list_routes(self._config)
        return find_route(routes, provider, model)

    def _send_to_route(self, route: Route, request: HttpRequest) -> AbstractAsyncContextManager[HttpResponse]:
        url = URL(build_upstream_url(route.url, route.api, request))
        headers = build_upstream_headers(route, request.headers)
        needs_signature = needs_aws_signature(route.api, headers)
        return self._open_response(request.method, url, headers, request.body, needs_signature=needs_signature)

    @asynccontextmanager
    async def _open_response(
        self,
        method: str,
        url: URL,
        headers: dict[str, str],
        body: bytes | Spool,
        extensions: dict[str, Any] | None = None,
        *,
        needs_signature: bool = False,
    ) -> AsyncIterator[HttpResponse]:
        if needs_signature or has_aws_signature(headers):
            signed_body = b"".join(body) if isinstance(body, Spool) else body
            headers = await asyncio.to_thread(
                sign_as_caller, self._aws_identity, method, str(url), headers, signed_body
            )
        if isinstance(body, Spool):
            headers = headers | {"content-length": str(body.byte_count)}
        request = httpx2.Request(
            method,
            url,
            headers=encode_headers({"accept-encoding": "gzip"} | headers),
            content=body.stream_chunks() if isinstance(body, Spool) else body,
            extensions=extensions or self._default_extensions,
        )
        with _convert_network_errors(url):
            response = await self._get_client().send(request, stream=True)
        has_started_reading = False
        async with aclosing(response), aclosing(response.aiter_bytes()) as chunks:

            async def iter_chunks() -> AsyncIterator[bytes]:
                nonlocal has_started_reading
                has_started_reading = True
                with _convert_network_errors(url):
                    async for chunk in chunks:
                        yield chunk

            yield HttpResponse(response.status_code, filter_hop_headers(response.headers.multi_items()), iter_chunks())
            if has_started_reading and not response.is_closed:
                await _read_end_of_body(chunks)


class SdkUpstream(HttpxUpstream):
    """The `Upstream` for one request of an SDK. It sends to that SDK's base URL, with that SDK's timeouts.

    Must be created in the SDK's call stack.
    """

    def __init__(
        self,
        client: httpx2.AsyncClient,
        config: Config,
        provider: ProviderName,
        sdk_request: httpx2.Request,
        sdk_path: SdkPath,
    ) -> None:
        super().__init__(lambda: client, config, provider)
        if has_aws_signature(sdk_request.headers):
            self._aws_identity = find_caller_identity()
        self._sdk_url = sdk_request.url
        self._sdk_path = sdk_path
        self._host_header = {"host": sdk_request.headers["host"]} if "host" in sdk_request.headers else {}
        self._sdk_extensions = {
            name: value for name, value in sdk_request.extensions.items() if name in _FORWARDED_EXTENSIONS
        }
        if "timeout" in self._sdk_extensions:  # it also applies to configured routes, unlike the TLS server name
            self._default_extensions["timeout"] = self._sdk_extensions["timeout"]

    def send_request(
        self, request: HttpRequest, provider: ProviderName, model: str
    ) -> AbstractAsyncContextManager[HttpResponse]:
        if route := self._find_configured_route(request, provider, model):
            return self._send_to_route(route, request)
        headers = build_upstream_headers(None, request.headers) | self._host_header
        url = self._build_url(request, model)
        return self._open_response(
            request.method, url, headers, request.body_file or request.body, self._sdk_extensions
        )

    def get_origin(self, request: HttpRequest, provider: ProviderName, model: str) -> str:
        route = self._find_configured_route(request, provider, model)
        return extract_origin(route.url if route else str(self._sdk_url))

    def _build_url(self, request: HttpRequest, model: str) -> URL:
        uses_summary_model = request.purpose == "summary" and model == self._config.fold.summary_model
        uses_configured_model = uses_summary_model or request.purpose == "shield"
        # Azure selects the model by the deployment in the path.
        path = self._sdk_path.build_provider_path(request.path, deployment=model if uses_configured_model else None)
        raw_path = (f"{path}?{request.query}" if request.query else path).encode()
        if raw_path == self._sdk_url.raw_path:
            return self._sdk_url
        return self._sdk_url.copy_with(raw_path=raw_path)


def encode_headers(headers: dict[str, str]) -> list[tuple[bytes, bytes]]:
    """Encode `headers` as UTF-8. httpx2 accepts only ASCII in headers that are given as text."""
    return [(name.encode(), value.encode()) for name, value in headers.items()]


async def _read_end_of_body(chunks: AsyncIterator[bytes]) -> None:
    """The engine stops reading at the last event, but httpx2 reuses a connection only after the end of the body."""
    with suppress(TimeoutError, httpx2.RequestError):
        async with asyncio.timeout(_END_OF_BODY_TIMEOUT_SECONDS):
            await anext(chunks, None)


@contextmanager
def _convert_network_errors(url: URL) -> Iterator[None]:
    try:
        yield
    except httpx2.RequestError as error:
        raise NetworkError(url, error) from None
