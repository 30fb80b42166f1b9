"""The engine without sockets, and the test kit's replies as its upstream's responses."""

import asyncio
import logging
import re
from contextlib import aclosing, asynccontextmanager, nullcontext
from typing import override

from foldline.config import parse_config
from foldline.engine import Engine, HttpRequest, HttpResponse, Upstream
from foldline.store import Store
from stress.validation import parse_request
from tests import kit

_LONG_STRING_MIDDLE_PATTERN = re.compile(rb'(?<=[^"]{50})[^"]{50,}(?=[^"]{50})')
_MAX_NOTE_BYTES = 20_000
_CASES_PER_STORE = 200


def render_sample_reply(api, reply, delta_characters=7):
    """Return `reply` as a `kit.RenderedReply`, which has its body and its events."""
    body = kit.build_body(api, ["Hi"], stream_options={"include_usage": True})
    return kit.render_reply(parse_request(kit.API_PATHS[api], kit.encode_json(body)), reply, delta_characters)


def build_chunked_response(chunks, is_streamed):
    async def iter_chunks():
        for chunk in chunks:
            yield chunk

    content_type = "text/event-stream" if is_streamed else "application/json"
    return HttpResponse(200, {"content-type": content_type}, iter_chunks())


def build_reply_response(api, reply, is_streamed):
    rendered = render_sample_reply(api, reply, delta_characters=40)
    if is_streamed:
        return build_chunked_response([kit.encode_sse_event(event) for event in rendered.events], is_streamed)
    return build_chunked_response([kit.encode_json(rendered.body)], is_streamed)


class _ExceptionCollector(logging.Handler):
    """Collects the exceptions of background tasks, which the engine only logs."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.exceptions = []

    def emit(self, record):
        if record.exc_info:
            _, exception, _ = record.exc_info
            self.exceptions.append(exception)


class EngineHarness(Upstream):
    """One engine for each of `configs`. The harness is also their upstream. Each case has its own tenant."""

    def __init__(self, *configs):
        self.engine = None
        self.tenant_name = None
        self.handle_upstream_request = None  # maps an `HttpRequest` to the provider's `HttpResponse`
        self.upstream_requests = []  # caused by the latest client request
        self._client_bodies = []  # of the current case
        self._configs = [parse_config(config) for config in configs]
        self._store = None
        self._engines = []
        self._case_count = 0
        self._runner = asyncio.Runner()
        self._collector = _ExceptionCollector()
        logging.getLogger("foldline").addHandler(self._collector)

    def start_case(self, rng, handle_upstream_request):
        if self._case_count % _CASES_PER_STORE == 0:
            if self._store is not None:
                self._store.close()
            self._store = Store(secret=bytes(32))
            self._engines = [Engine(config, self._store) for config in self._configs]
        self._case_count += 1
        self._client_bodies = []
        self.engine = rng.choice(self._engines)
        self.tenant_name = f"case-{rng.random()}"
        self.handle_upstream_request = handle_upstream_request

    def send_client_request(self, path, body, headers=()):
        """Return the engine's response, read to its end."""
        self.upstream_requests = []
        self._client_bodies.append(body)
        response = self._runner.run(self._call_engine(HttpRequest(path, body, dict(headers), tenant=self.tenant_name)))
        if self._collector.exceptions:
            raise self._collector.exceptions.pop()
        assert "store is not available" not in str(response.cause), response.cause
        return response

    def add_request_notes(self, error):
        """Attach the requests that led to `error`, with long strings shortened."""
        upstream_bodies = [request.body for request in self.upstream_requests]
        for label, bodies in (("client request", self._client_bodies), ("upstream request", upstream_bodies)):
            for body in bodies:
                error.add_note(f"{label}: {_LONG_STRING_MIDDLE_PATTERN.sub(b'...', body)[:_MAX_NOTE_BYTES]!r}\n")

    async def _call_engine(self, request):
        async with self.engine.handle_request(request, self) as response:
            await response.read()
        await self.engine.close()
        return response

    @override
    def get_origin(self, request, provider, model):
        return "http://127.0.0.1"

    @override
    @asynccontextmanager
    async def send_request(self, request, provider, model):
        self.upstream_requests.append(request)
        response = self.handle_upstream_request(request)
        async with nullcontext() if isinstance(response.body, bytes) else aclosing(response.body):
            yield response
