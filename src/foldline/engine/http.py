"""The engine's requests, responses and upstream, independent of any HTTP library."""

from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, Self

from msgspec import Struct, field
from msgspec.structs import replace

from foldline.config import ProviderName
from foldline.engine.spool import CHUNK_BYTES, Spool
from foldline.errors import BadReply, FoldlineError, SummaryUnavailable
from foldline.hosts.sessions import Session
from foldline.pipeline.records import Purpose
from foldline.wire.adapter import ApiAdapter
from foldline.wire.codec import Json, check_depth, decode_json, encode_json
from foldline.wire.requests import ApiRequest

MAX_REPLY_BYTES = 256 << 20


def build_json_headers(api: ApiAdapter | None = None) -> dict[str, str]:
    """With `api`, also return the headers that its provider requires, except a credential."""
    headers = {"content-type": "application/json"}
    return {**headers, **api.provider.required_headers} if api else headers


class HttpRequest(Struct, frozen=True):
    path: str  # the gateway's path, such as /v1/messages
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)  # names are in lower case
    query: str = ""
    method: str = "POST"
    tenant: str = "default"
    session: Session | None = None  # overrides the session headers
    purpose: Purpose = "turn"  # distinguishes the client's request from Foldline's own
    key_name: str = ""  # of the Foldline key that authenticated the request
    may_use_aws_credentials: bool = False  # the gateway may sign the request with its own
    is_correction: bool = False  # repeats a turn whose reply had an unknown placeholder
    may_send_early: bool = False  # the upstream runs none of the caller's code, so it may be called in a transaction
    body_file: Spool | None = None  # replaces `body` in an upload or a batch
    base_url: str = ""  # what precedes `path` in the client's URL; set only for files and batches

    def decode_body(self) -> Json:
        body = decode_json(self.body)
        if not isinstance(body, dict):
            raise FoldlineError("the request body must be a JSON object")
        check_depth(self.body, body)
        return body

    def iter_body_chunks(self) -> Iterable[bytes]:
        """A reader that decodes each chunk then never holds a second copy of a large `body`."""
        offsets = range(0, len(self.body), CHUNK_BYTES)
        return self.body_file or (self.body[offset : offset + CHUNK_BYTES] for offset in offsets)

    def derive_request(self, api_request: ApiRequest) -> Self:
        """Return `api_request` with this request's credentials, tenant and query."""
        return replace(self, path=api_request.path, body=api_request.body, headers=self.headers | api_request.headers)


class HttpResponse(Struct):
    status: int
    headers: dict[str, str]  # names are in lower case; without hop-by-hop and content-encoding headers
    body: bytes | AsyncIterator[bytes]
    cause: FoldlineError | None = None  # set for Foldline's own errors, including one that ends a stream

    @classmethod
    def from_json(cls, value: Json, status: int = 200) -> Self:
        return cls(status, build_json_headers(), encode_json(value))

    @classmethod
    def from_error(cls, api: ApiAdapter, error: FoldlineError) -> Self:
        retry_headers = error.retry_headers if isinstance(error, SummaryUnavailable) else {}
        return cls(error.status, build_json_headers() | retry_headers, encode_json(api.build_error_body(error)), error)

    def iter_chunks(self) -> AsyncIterator[bytes]:
        return _iter_single_chunk(self.body) if isinstance(self.body, bytes) else self.body

    async def read(self) -> bytes:
        if not isinstance(self.body, bytes):
            chunks = []
            byte_count = 0
            async for chunk in self.body:
                chunks.append(chunk)
                byte_count += len(chunk)
                if byte_count > MAX_REPLY_BYTES:
                    raise BadReply(f"the upstream's reply is over {MAX_REPLY_BYTES >> 20} MiB")
            self.body = b"".join(chunks)
        return self.body


async def _iter_single_chunk(chunk: bytes) -> AsyncIterator[bytes]:
    yield chunk


class Upstream(Protocol):
    """The methods that send raise `BadReply` if the connection fails. Leaving the context cancels the request."""

    def send_request(
        self, request: HttpRequest, provider: ProviderName, model: str
    ) -> AbstractAsyncContextManager[HttpResponse]:
        """Send `request` to the route of `provider` that serves `model`."""

    def get_origin(self, request: HttpRequest, provider: ProviderName, model: str) -> str:
        """Return the origin, without credentials, to which `send_request` sends `request`."""

    def post_to_service(
        self, url: str, headers: dict[str, str], body: bytes
    ) -> AbstractAsyncContextManager[HttpResponse]:
        """Send `body` to a service that the config names."""
