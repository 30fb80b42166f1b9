"""Which requests the gateway accepts: origins, encodings, sizes and malformed bodies."""

import gzip
import json
import tracemalloc
import zlib
from compression import zstd

import pytest

from tests.kit import API_PATHS, DEFAULT_MODEL, build_body, generate_secret, generate_text, get_http_client, post_json
from tests.support.raw_http import HELLO_BYTES, encode_request, get_error_message, open_connection, post_bytes

COMPRESSORS = {"gzip": gzip.compress, "zstd": zstd.compress, "deflate": zlib.compress}
MEBIBYTE = 1024 * 1024


@pytest.mark.parametrize(
    "headers",
    [
        {"host": "evil.example"},
        {"host": "localhost.evil.example:8642"},
        {"host": "127.0.0.1.evil.example"},
        {"origin": "https://evil.example"},
        {"origin": "null"},
        {"origin": "http://["},
    ],
)
def test_foreign_host_or_origin_returns_403(start_gateway, provider, headers):
    gateway = start_gateway()
    assert post_json(gateway.url, "chat", build_body("chat", ["Hello"]), headers).status_code == 403
    for path in ("/v1/models", "/metrics", "/healthz"):
        assert get_http_client().get(gateway.url + path, headers=headers).status_code == 403
    assert not provider.requests


def test_loopback_hosts_are_accepted(start_gateway):
    gateway = start_gateway()
    for host in ("localhost:8642", "LOCALHOST", "[::1]:8642", "127.0.0.2"):
        assert post_bytes(gateway, "chat", HELLO_BYTES, host=host, origin=f"http://{host}").status_code == 200


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_compressed_body_is_masked(start_gateway, provider, encoding):
    content = json.dumps(build_body("responses", [f"My key is {generate_secret()}"])).encode()
    response = post_bytes(start_gateway(), "responses", COMPRESSORS[encoding](content), content_encoding=encoding)
    assert response.status_code == 200
    (turn,) = provider.requests
    assert "My key is" in turn.text
    assert generate_secret() not in turn.text
    assert "content-encoding" not in turn.headers


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_invalid_compressed_body_returns_400(start_gateway, provider, encoding):
    gateway = start_gateway()
    content = json.dumps(build_body("responses", ["Hello"])).encode()
    truncated_content = COMPRESSORS[encoding](content)[:-6]
    for invalid_content in (truncated_content, content):
        response = post_bytes(gateway, "responses", invalid_content, content_encoding=encoding)
        assert response.status_code == 400
        assert "decompress" in get_error_message(response, "responses")
    assert not provider.requests


@pytest.mark.parametrize("encoding", ["gzip", "zstd"])
def test_multi_frame_body_is_read_completely(start_gateway, encoding):
    compress = COMPRESSORS[encoding]
    content = compress(HELLO_BYTES[:40]) + compress(HELLO_BYTES[40:])
    assert post_bytes(start_gateway(), "chat", content, content_encoding=encoding).status_code == 200


@pytest.mark.parametrize("encoding", COMPRESSORS)
def test_decompression_stops_at_body_limit(start_gateway, provider, encoding):
    gateway = start_gateway(limits={"body_mb": 1})
    content = COMPRESSORS[encoding](bytes(40 * MEBIBYTE))
    tracemalloc.start()
    response = post_bytes(gateway, "messages", content, content_encoding=encoding)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert response.status_code == 400
    assert "prompt is too long" in get_error_message(response, "messages")
    assert peak_bytes < 10 * MEBIBYTE
    assert not provider.requests


def test_error_names_unsupported_encoding(start_gateway):
    response = post_bytes(start_gateway(), "chat", HELLO_BYTES, content_encoding="br")
    assert "`br`" in get_error_message(response, "chat")


@pytest.mark.parametrize("is_chunked", [False, True])
def test_oversized_body_returns_overflow_error(start_gateway, provider, api, is_chunked):
    content = json.dumps(build_body(api, ["x" * (3 * MEBIBYTE)])).encode()
    response = post_bytes(start_gateway(limits={"body_mb": 1}), api, iter([content]) if is_chunked else content)
    expected_marker = "prompt is too long" if api == "messages" else "context_length_exceeded"
    assert response.status_code == 400
    assert "limits.body_mb" in get_error_message(response, api)
    assert expected_marker in response.text
    assert not provider.requests


def test_too_many_items_are_rejected(start_gateway, provider):
    response = post_json(start_gateway(limits={"items": 20}).url, "chat", build_body("chat", ["Hello"] * 30))
    assert "limits.items" in get_error_message(response, "chat")
    assert not provider.requests


def test_large_body_is_forwarded_completely(start_gateway, provider):
    provider.window = 10**7
    content = json.dumps(build_body("chat", [generate_text(1000) * 400])).encode()
    assert len(content) > MEBIBYTE
    assert post_bytes(start_gateway(fold={"enabled": False}), "chat", content).status_code == 200
    assert provider.turns[0].body == json.loads(content)
    assert provider.turns[0].headers["content-type"] == "application/json"


def test_websocket_upgrade_returns_426(start_gateway, provider):
    headers = {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-version": 13}
    with open_connection(start_gateway()) as connection:
        connection.sendall(encode_request("/v1/responses", method="GET", **headers))
        assert connection.recv(1000).startswith(b"HTTP/1.1 426")
    assert not provider.requests


def test_non_utf8_header_is_accepted(start_gateway):
    headers = {"x-title": "caf\xe9", "x-session-id": "\xff"}
    with open_connection(start_gateway()) as connection:
        connection.sendall(encode_request(API_PATHS["chat"], HELLO_BYTES, **headers))
        assert connection.recv(1000).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("content", [b"", b"{", b"[]", b'{"messages": 1, "input": 1}', b'{"a": "\xff"}', b"null"])
def test_malformed_body_returns_400_in_api_format(start_gateway, provider, api, content):
    response = post_bytes(start_gateway(), api, content)
    assert response.status_code == 400
    assert get_error_message(response, api)
    assert not provider.requests


def test_internal_error_forwards_and_quotes_nothing(start_gateway, provider, api, monkeypatch):
    def raise_error(*arguments, **options):
        raise ValueError(generate_secret())

    monkeypatch.setattr("foldline.redact.Masker.mask_texts", raise_error)
    response = post_json(start_gateway().url, api, build_body(api, ["Hello"]))
    assert response.status_code == 503
    assert "ValueError" in get_error_message(response, api)
    assert generate_secret() not in response.text
    assert not provider.requests


@pytest.mark.parametrize(
    "fields",
    [
        '"messages": [{"role": "user", "content": "KEY"}], "messages": [{"role": "user", "content": "Hello"}]',
        '"messages": [{"role": "user", "content": "KEY", "content": "Hello"}]',
        '"messages": [{"role": "user", "content": "KEY", "\\u0063ontent": "Hello"}]',
        '"messages": [{"role": "user", "content": [{"type": "text", "text": "KEY", "text": "Hello"}]}]',
        '"messages": [{"role": "user", "content": "Hello"}], "metadata": {"note": "KEY", "note": "none"}',
        '"messages": [{"role": "user", "content": "KEY", "content": "Hello \\ud800"}]',
    ],
)
def test_duplicate_key_does_not_bypass_scanner(start_gateway, provider, fields):
    content = f'{{"model": "{DEFAULT_MODEL}", {fields.replace("KEY", generate_secret())}}}'
    assert post_bytes(start_gateway(), "chat", content.encode()).status_code == 200
    assert generate_secret().encode() not in provider.turns[0].raw_body


@pytest.mark.parametrize("depth", [250, 100_000])
@pytest.mark.parametrize("location", ["item", "field", "embedding"])
def test_deep_nesting_returns_400(start_gateway, provider, depth, location):
    nested_arrays = "[" * depth + "]" * depth
    item_value = nested_arrays if location == "item" else 1
    field_value = 1 if location == "item" else nested_arrays
    item = f'{{"role": "user", "content": "Hello", "extra": {item_value}}}'
    content = f'{{"model": "m", "messages": [{item}], "extra": {field_value}}}'
    path = "/v1/embeddings" if location == "embedding" else API_PATHS["chat"]
    response = get_http_client().post(start_gateway().url + path, content=content)
    assert response.status_code == 400
    assert "nested" in get_error_message(response, "chat")
    assert not provider.requests


def test_lone_surrogate_is_kept_and_adjacent_secret_is_masked(start_gateway, provider, api):
    body = build_body(api, [f"cut \ud83d then {generate_secret()}"])
    assert post_json(start_gateway().url, api, body).status_code == 200
    assert "cut \ud83d then ZFL_" in provider.turns[0].text
