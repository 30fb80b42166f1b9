"""Outer encodings, which the engine does not see: a request in an `Envelope`, and a stream as one JSON array."""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager

from msgspec.structs import replace

from foldline.config import ProviderName
from foldline.engine.http import HttpRequest, HttpResponse, Upstream, build_json_headers
from foldline.hosts.registry import identify_session
from foldline.hosts.sessions import Session
from foldline.wire.adapter import Endpoint
from foldline.wire.codec import decode_json, split_object
from foldline.wire.framing import StreamFraming


def open_envelope(endpoint: Endpoint, request: HttpRequest, upstream: Upstream) -> tuple[HttpRequest, Upstream]:
    if endpoint.envelope is None:
        return request, upstream
    body, wrap_body = endpoint.envelope.unwrap_body(request.body)
    session = request.session
    if endpoint.session_field and not (session or identify_session(request.headers)):
        session_id = decode_json(split_object(body).get(endpoint.session_field, b"null"))
        session = Session(session_id) if session_id and isinstance(session_id, str) else None
    return replace(request, body=body, session=session), _WrappingUpstream(upstream, endpoint, wrap_body)


def convert_to_array_stream(response: HttpResponse, framing: StreamFraming) -> HttpResponse:
    """Change `response` in place, because a stream that fails later sets its `cause`."""
    if response.headers.get("content-type", "").startswith(framing.content_type):
        response.body = _iter_array_chunks(replace(response).iter_chunks(), framing)
        response.headers = response.headers | build_json_headers()
    return response


async def _iter_array_chunks(chunks: AsyncIterator[bytes], framing: StreamFraming) -> AsyncIterator[bytes]:
    splitter = framing.create_splitter()
    is_first_element = True

    def encode_elements(frames: list[bytes]) -> bytes:
        nonlocal is_first_element
        elements = b",\n".join(filter(None, map(framing.get_payload, frames)))
        if not elements:
            return b"\n"  # keeps the connection alive
        separator = b"" if is_first_element else b",\n"
        is_first_element = False
        return separator + elements

    yield b"["
    async for chunk in chunks:
        yield encode_elements(splitter.feed_chunk(chunk))
    yield encode_elements(splitter.flush()) + b"]"


class _WrappingUpstream:
    """Wraps each request, Foldline's own too, whose path has the envelope of the client's `endpoint`."""

    def __init__(self, upstream: Upstream, endpoint: Endpoint, wrap_body: Callable[[bytes], bytes]) -> None:
        self._upstream = upstream
        self._endpoint = endpoint
        self._wrap_body = wrap_body

    def send_request(
        self, request: HttpRequest, provider: ProviderName, model: str
    ) -> AbstractAsyncContextManager[HttpResponse]:
        endpoint = self._endpoint.api.match_endpoint(request.method, request.path)
        if endpoint and endpoint.envelope == self._endpoint.envelope:
            request = replace(request, body=self._wrap_body(request.body))
        return self._upstream.send_request(request, provider, model)

    def get_origin(self, request: HttpRequest, provider: ProviderName, model: str) -> str:
        return self._upstream.get_origin(request, provider, model)

    def post_to_service(
        self, url: str, headers: dict[str, str], body: bytes
    ) -> AbstractAsyncContextManager[HttpResponse]:
        return self._upstream.post_to_service(url, headers, body)
