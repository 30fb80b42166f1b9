"""The gateway in front of an upstream that disconnects, stalls or is down."""

import json
import time

from tests.kit import Reply, build_body, get_http_client, post_json
from tests.support.raw_http import (
    CHUNKED_STREAM_HEAD,
    HELLO_BYTES,
    encode_chunk,
    get_error_message,
    post_bytes,
    receive_request,
    reserve_closed_port,
    serve_sockets,
)


def test_dropped_request_is_not_resent(start_gateway):
    requests = []
    with serve_sockets(lambda connection: requests.append(receive_request(connection))) as url:
        response = post_bytes(start_gateway(upstream={"openai": url}), "chat", HELLO_BYTES)
    assert response.status_code == 502
    assert url in get_error_message(response, "chat")
    assert len(requests) == 1


def test_stale_pooled_connection_is_replaced(start_gateway):
    def answer_first_request(connection):
        receive_request(connection)
        connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: 2\r\n\r\n{}")
        connection.recv(1)  # close only when the connection is reused

    with serve_sockets(answer_first_request) as url:
        gateway = start_gateway(upstream={"openai": url})
        assert [post_bytes(gateway, "chat", HELLO_BYTES).status_code for _ in range(3)] == [200] * 3


def test_complete_stream_survives_abrupt_close(start_gateway, provider):
    content = json.dumps(build_body("chat", ["Hello"], stream=True)).encode()
    events = post_bytes(provider, "chat", content).content

    def omit_last_chunk(connection):
        receive_request(connection)
        connection.sendall(CHUNKED_STREAM_HEAD + encode_chunk(events))

    with serve_sockets(omit_last_chunk) as url:
        gateway = start_gateway(upstream={"openai": url})
        for _ in range(10):
            assert post_bytes(gateway, "chat", content).text.endswith("[DONE]\n\n")
    assert [report.status for report in gateway.reports] == ["completed"] * 10


def test_timeout_applies_between_events(start_gateway, provider):
    gateway = start_gateway(upstream={"timeout": 1})
    provider.enqueue_replies(
        Reply("Stalls here.", stall_seconds=60), Reply("A steady reply. " * 4, event_interval_seconds=0.1)
    )
    body = build_body("chat", ["Hello"], stream=True)
    stalled_stream = post_json(gateway.url, "chat", body).text
    slow_stream = post_json(gateway.url, "chat", body).text
    assert "upstream.timeout" in stalled_stream
    assert "error" not in slow_stream
    assert slow_stream.endswith("[DONE]\n\n")


def test_upstream_that_reads_nothing_times_out(start_gateway):
    with serve_sockets(lambda connection: time.sleep(5)) as url:
        gateway = start_gateway(upstream={"openai": url, "timeout": 0.3, "passthrough": ["/v1/files"]})
        response = get_http_client().post(f"{gateway.url}/v1/files", content=bytes(20 * 1024 * 1024))
    assert response.status_code == 502
    assert "upstream.timeout" in get_error_message(response, "chat")


def test_connection_error_names_upstream_without_credential(start_gateway, api):
    with reserve_closed_port() as port:
        url = f"http://ada:hunter2@127.0.0.1:{port}"
        gateway = start_gateway(upstream={"openai": url, "anthropic": url})
        response = post_json(gateway.url, api, build_body(api, ["Hello"]))
    assert response.status_code == 502
    assert "127.0.0.1" in get_error_message(response, api)
    assert "hunter2" not in response.text
