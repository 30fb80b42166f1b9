"""What the gateway sends upstream on each route, and what it returns to the client."""

import json

import pytest

from foldline.store import queries
from tests.kit import (
    API_KEY,
    API_PATHS,
    DEFAULT_MODEL,
    Agent,
    Failure,
    Provider,
    Reply,
    build_body,
    generate_secret,
    get_http_client,
    post_json,
    wait_until,
)
from tests.support.raw_http import HELLO_BYTES, OPENAI_HEADERS, encode_request, get_error_message, open_connection


def encode_turn_request(api, stream):
    return encode_request(API_PATHS[api], json.dumps(build_body(api, ["Hello"], stream=stream)).encode())


def test_events_are_relayed_at_once_and_disconnect_cancels_upstream(start_gateway, provider, api):
    gateway = start_gateway()
    provider.enqueue_replies(Reply("First words. " * 20, stall_seconds=60))
    with open_connection(gateway) as connection:
        connection.sendall(encode_turn_request(api, stream=True))
        received = b""
        while b"First" not in received:
            received += connection.recv(65536)
    wait_until(lambda: provider.turns[0].disconnected)
    wait_until(lambda: gateway.reports)
    assert gateway.reports[0].status == "interrupted"


@pytest.mark.parametrize("stream", [False, True])
def test_disconnect_before_reply_cancels_upstream(start_gateway, provider, stream):
    gateway = start_gateway()
    provider.enqueue_replies(Reply("Late.", delay_seconds=60))
    with open_connection(gateway) as connection:
        connection.sendall(encode_turn_request("chat", stream))
        wait_until(lambda: provider.turns)
    wait_until(lambda: provider.turns[0].disconnected)
    wait_until(lambda: gateway.reports)
    turns = queries.list_turns(gateway.store.get_tenant(), gateway.reports[0].conversation)
    assert [turn.status for turn in turns] == ["interrupted"]


def test_unrecordable_reply_fails_turn_with_retryable_error(start_gateway, provider):
    gateway = start_gateway()
    nested_arrays = json.loads("[" * 250 + "]" * 250)
    provider.enqueue_replies(Reply(calls=[("read", {"path": nested_arrays})]))
    response = post_json(gateway.url, "messages", build_body("messages", ["Hello"], stream=True))
    assert '"api_error"' in response.text
    assert "message_stop" not in response.text
    assert [report.status for report in gateway.reports] == ["failed"]


def test_embeddings_and_moderations_are_masked(start_gateway, provider):
    secret = generate_secret()
    client = Agent("chat", start_gateway().url).client
    assert len(client.embeddings.create(model=DEFAULT_MODEL, input=[f"key {secret}", "plain"]).data) == 2
    client.moderations.create(input=f"write to ada@example.net with {secret}")
    client.moderations.create(input=[{"type": "text", "text": f"key {secret}"}])
    assert len(provider.requests) == 3
    assert provider.requests[0].body["input"][1] == "plain"
    for request in provider.requests:
        assert "ZFL_" in request.text
        assert secret not in request.text


@pytest.mark.parametrize(
    "path",
    [
        "/v1/completions",
        "/v1/videos",
        "/v1/messages/batches/x/y",
        "/v1/audio/speech",
        "/chat/completions",
        "/v1/models",
        "/v1/chat/completions/x",
        "/v1/embeddings%0A",
        "/healthz",
        "/metrics",
    ],
)
def test_unknown_route_returns_403_with_its_path(start_gateway, provider, path):
    response = post_json(start_gateway().url, path, {"prompt": generate_secret()})
    message = get_error_message(response, "messages" if "messages" in path else "chat")
    assert response.status_code == 403
    assert path in message
    assert "passthrough" in message
    assert not provider.requests


def test_passthrough_route_is_forwarded_unchanged(start_gateway, provider):
    gateway = start_gateway(upstream={"passthrough": ["/v1/files"]})
    content = b"--boundary\r\n\xff" + generate_secret().encode()
    headers = {"content-type": "multipart/form-data; boundary=boundary"}
    response = get_http_client().post(f"{gateway.url}/v1/files/upload?purpose=a%20b", content=content, headers=headers)
    (request,) = provider.requests
    assert request.path == "/v1/files/upload"
    assert request.query == {"purpose": "a b"}
    assert request.raw_body == content
    assert request.headers["content-type"] == headers["content-type"]
    assert response.status_code == request.status
    provider.clear_requests()  # the scripted provider rejects this route


@pytest.mark.parametrize("path", ["/v1/files/../chat/completions", "/v1/files/%2e%2e/completions", "/v1/filesystem"])
def test_passthrough_excludes_paths_outside_its_route(start_gateway, provider, path):
    with open_connection(start_gateway(upstream={"passthrough": ["/v1/files"]})) as connection:
        connection.sendall(encode_request(path, HELLO_BYTES))
        assert connection.recv(1000).startswith(b"HTTP/1.1 403")
    assert not provider.requests


def test_model_list_comes_from_upstream_of_clients_api(start_gateway, provider):
    with Provider() as anthropic_provider:
        gateway = start_gateway(upstream={"anthropic": anthropic_provider.url})
        for api in ("chat", "messages"):
            assert [model.id for model in Agent(api, gateway.url).client.models.list()] == [DEFAULT_MODEL]
    (openai_request,) = provider.requests
    assert openai_request.headers["authorization"] == f"Bearer {API_KEY}"
    assert "anthropic-version" in anthropic_provider.requests[0].headers


@pytest.mark.parametrize("stream", [False, True])
def test_provider_error_is_returned_unchanged(start_gateway, provider, api, stream):
    gateway = start_gateway()
    contents_by_status = {429: b'{"error":  {"message": "Slow down", "extra": 1.50}}', 529: b"<h1>Busy</h1>"}
    for status, content in contents_by_status.items():
        provider.enqueue_replies(Failure(status, content, {"retry-after": "7", "request-id": "req_1"}))
        response = post_json(gateway.url, api, build_body(api, ["Hello"], stream=stream))
        assert response.status_code == status
        assert response.content == content
        assert response.headers["retry-after"] == "7"
        assert response.headers["request-id"] == "req_1"


def test_headers_and_query_are_forwarded(start_gateway, provider):
    gateway = start_gateway()
    provider.enqueue_replies(Reply("Hi.", headers={"anthropic-ratelimit-requests-remaining": "5", "set-cookie": "a=b"}))
    headers = {"anthropic-beta": "one,two", "user-agent": "agent/1", "x-odd": "1", "x-foldline-session": "s"}
    response = post_json(gateway.url, "/v1/messages?beta=true", build_body("messages", ["Hello"]), headers)
    get_http_client().cookies.clear()
    post_json(gateway.url, "messages", build_body("messages", ["Again"]))
    first_turn, second_turn = provider.turns
    assert response.headers["anthropic-ratelimit-requests-remaining"] == "5"
    assert first_turn.query == {"beta": "true"}
    assert [first_turn.headers.get(name) for name in headers] == ["one,two", "agent/1", "1", None]
    assert first_turn.headers["x-api-key"] == API_KEY
    assert first_turn.headers["host"] == provider.url.removeprefix("http://")
    assert "cookie" not in second_turn.headers


def test_redirect_returns_502_so_client_cannot_bypass_gateway(start_gateway, provider):
    provider.enqueue_replies(Failure(307, b"", {"location": provider.url + API_PATHS["chat"]}))
    url = start_gateway().url + API_PATHS["chat"]
    content = json.dumps(build_body("chat", [f"key {generate_secret()}"]))
    response = get_http_client().post(url, content=content, headers=OPENAI_HEADERS, follow_redirects=True)
    assert response.status_code == 502
    assert "redirect" in get_error_message(response, "chat")
    assert not any(generate_secret() in request.text for request in provider.requests)
