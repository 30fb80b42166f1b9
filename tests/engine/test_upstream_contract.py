"""The `Upstream` contract, which the gateway's aiohttp client and the library's httpx2 client must both meet."""

import asyncio
import gzip
import json
import threading
from contextlib import aclosing, asynccontextmanager

import httpx2
import pytest

from foldline.config import parse_config
from foldline.engine import HttpRequest
from foldline.errors import BadReply
from foldline.library.sdk_paths import parse_sdk_path
from foldline.library.upstream import SdkUpstream
from foldline.server.upstream import AiohttpUpstream
from tests.kit import API_PATHS, DEFAULT_MODEL, Failure, Reply, build_body, wait_until
from tests.support.raw_http import (
    CHUNKED_STREAM_HEAD,
    HELLO_BYTES,
    OPENAI_HEADERS,
    encode_chunk,
    receive_request,
    reserve_closed_port,
    serve_sockets,
)


@asynccontextmanager
async def create_aiohttp_upstream(config, origin):
    upstream = AiohttpUpstream(lambda: config)
    try:
        yield upstream
    finally:
        await upstream.close()


@asynccontextmanager
async def create_httpx_upstream(config, origin):
    sdk_request = httpx2.Request("POST", origin + API_PATHS["chat"])
    async with aclosing(httpx2.AsyncClient(trust_env=False, verify=False)) as client:
        yield SdkUpstream(client, config, "openai", sdk_request, parse_sdk_path(sdk_request.url))


@pytest.fixture(params=[create_aiohttp_upstream, create_httpx_upstream], ids=["aiohttp", "httpx2"])
def run_with_upstream(request):
    """Return a function that awaits `use_upstream(upstream)`, with `origin` as the default upstream."""

    def run_scenario(origin, use_upstream, **upstream_settings):
        config = parse_config({"upstream": {"openai": f"{origin}/v1", "anthropic": origin} | upstream_settings})

        async def open_and_use_upstream():
            async with request.param(config, origin) as upstream:
                return await use_upstream(upstream)

        return asyncio.run(open_and_use_upstream())

    return run_scenario


def send_request(upstream, body=HELLO_BYTES, headers=OPENAI_HEADERS, purpose="summary", **fields):
    """Send a summary by default: in the library, only Foldline's own calls follow configured routes."""
    request = HttpRequest(API_PATHS["chat"], body, headers, purpose=purpose, **fields)
    return upstream.send_request(request, "openai", DEFAULT_MODEL)


async def fetch_response(upstream, **options):
    async with send_request(upstream, **options) as response:
        await response.read()
        return response


@pytest.mark.parametrize("purpose", ["turn", "summary"])
def test_request_is_sent_without_foldline_headers(run_with_upstream, provider, purpose):
    headers = OPENAI_HEADERS | {"x-title": "app", "x-foldline-session": "one"}
    response = run_with_upstream(
        provider.url, lambda upstream: fetch_response(upstream, headers=headers, query="a=b%20c", purpose=purpose)
    )
    (request,) = provider.requests
    assert request.path == API_PATHS["chat"]
    assert request.query == {"a": "b c"}
    assert request.raw_body == HELLO_BYTES
    assert request.headers["x-title"] == "app"
    assert request.headers["authorization"] == OPENAI_HEADERS["authorization"]
    assert "x-foldline-session" not in request.headers
    assert response.status == 200
    assert json.loads(response.body)["choices"]


def test_route_joins_queries_and_replaces_credential(run_with_upstream, provider, monkeypatch):
    monkeypatch.setenv("ROUTE_KEY", "operator-key")
    routes = [{"models": ["*"], "url": f"{provider.url}/v1?api-version=1", "key_env": "ROUTE_KEY"}]
    with reserve_closed_port() as port:
        origin = f"http://127.0.0.1:{port}"
        run_with_upstream(origin, lambda upstream: fetch_response(upstream, query="beta=true"), routes=routes)
    (request,) = provider.requests
    assert request.path == API_PATHS["chat"]
    assert request.query == {"api-version": "1", "beta": "true"}
    assert request.headers["authorization"] == "Bearer operator-key"


def test_post_sends_to_given_url(run_with_upstream, provider):
    async def post_body(upstream):
        async with upstream.post_to_service(
            f"{provider.url}{API_PATHS['chat']}?a=b", OPENAI_HEADERS, HELLO_BYTES
        ) as response:
            return response.status

    with reserve_closed_port() as port:
        assert run_with_upstream(f"http://127.0.0.1:{port}", post_body) == 200
    assert provider.requests[0].query == {"a": "b"}
    assert provider.requests[0].raw_body == HELLO_BYTES


@pytest.mark.parametrize("status", [307, 429])
def test_error_or_redirect_is_returned_unchanged(run_with_upstream, provider, status):
    location = provider.url + API_PATHS["chat"]
    provider.enqueue_replies(Failure(status, b"<h1>No</h1>", {"Location": location}))
    response = run_with_upstream(provider.url, fetch_response)
    assert response.status == status
    assert response.body == b"<h1>No</h1>"
    assert response.headers["location"] == location
    assert len(provider.requests) == 1


def test_response_is_decompressed_and_has_no_hop_headers(run_with_upstream):
    def send_compressed_body(connection):
        receive_request(connection)
        body = gzip.compress(b"{}")
        connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n" % len(body))
        connection.sendall(b"Request-Id: one\r\n\r\n" + body)

    with serve_sockets(send_compressed_body) as origin:
        response = run_with_upstream(origin, fetch_response)
    assert response.body == b"{}"
    assert response.headers == {"request-id": "one"}


def test_cookie_is_not_sent_with_next_request(run_with_upstream, provider):
    async def fetch_twice(upstream):
        await fetch_response(upstream)
        await fetch_response(upstream)

    provider.enqueue_replies(Reply("Hi.", headers={"set-cookie": "a=b"}))
    run_with_upstream(provider.url, fetch_twice)
    assert "cookie" not in provider.requests[1].headers


def test_refused_connection_raises_bad_reply_without_credential(run_with_upstream):
    with reserve_closed_port() as port, pytest.raises(BadReply, match=f"127.0.0.1:{port}") as raised:
        run_with_upstream(f"http://ada:hunter2@127.0.0.1:{port}", fetch_response)
    assert "hunter2" not in str(raised.value)


def test_silent_upstream_raises_bad_reply(run_with_upstream, provider):
    provider.enqueue_replies(Reply("Late.", delay_seconds=60))
    routes = [{"models": ["*"], "url": f"{provider.url}/v1"}]
    with pytest.raises(BadReply, match=r"(?i)timeout"):
        run_with_upstream(provider.url, fetch_response, routes=routes, timeout=0.2)


def test_bytes_before_broken_connection_are_delivered(run_with_upstream):
    head_received = threading.Event()
    received_chunks = []

    def send_truncated_body(connection):
        receive_request(connection)
        connection.sendall(CHUNKED_STREAM_HEAD)
        head_received.wait(10)
        connection.sendall(encode_chunk(b"first ") + encode_chunk(b"last"))

    async def read_after_disconnect(upstream):
        async with send_request(upstream) as response:
            head_received.set()
            await asyncio.sleep(0.2)  # the client notices the disconnect while the bytes are still unread
            async for chunk in response.iter_chunks():
                received_chunks.append(chunk)

    with serve_sockets(send_truncated_body) as origin, pytest.raises(BadReply, match="failed"):
        run_with_upstream(origin, read_after_disconnect)
    assert b"".join(received_chunks) == b"first last"


def test_leaving_context_cancels_request(run_with_upstream, provider):
    async def read_first_chunk(upstream):
        body = json.dumps(build_body("chat", ["Hello"], stream=True)).encode()
        async with send_request(upstream, body) as response:
            assert await anext(response.iter_chunks())
        await asyncio.to_thread(wait_until, lambda: provider.requests[0].disconnected)

    provider.enqueue_replies(Reply("word " * 50, stall_seconds=60))
    run_with_upstream(provider.url, read_first_chunk)
