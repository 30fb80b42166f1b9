"""HTTP below the SDKs: exact request bytes, and an upstream that works on bare sockets."""

import json
import socket
import threading
from contextlib import contextmanager, suppress

from tests.kit import API_KEY, API_PATHS, build_body, get_http_client

OPENAI_HEADERS = {"content-type": "application/json", "authorization": f"Bearer {API_KEY}"}
ANTHROPIC_HEADERS = {"content-type": "application/json", "x-api-key": API_KEY, "anthropic-version": "2023-06-01"}
HELLO_BYTES = json.dumps(build_body("chat", ["Hello"])).encode()
CHUNKED_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"


def post_bytes(server, api, content, **extra_headers):
    """Post `content` unchanged. An underscore in a header's name stands for a hyphen."""
    headers = ANTHROPIC_HEADERS if api == "messages" else OPENAI_HEADERS
    headers = headers | {name.replace("_", "-"): value for name, value in extra_headers.items()}
    return get_http_client().post(server.url + API_PATHS[api], content=content, headers=headers)


def get_error_message(response, api):
    """Return the message of one of Foldline's own errors, after checking that it has the format of `api`."""
    body = response.json()
    if api == "messages":
        assert body["type"] == "error"
        assert body["error"]["type"].endswith("_error")
    else:
        assert {"message", "type", "param", "code"} <= set(body["error"])
    assert "Foldline" in body["error"]["message"]
    return body["error"]["message"]


def open_connection(gateway):
    port = int(gateway.url.rpartition(":")[2])
    return socket.create_connection(("127.0.0.1", port), timeout=10)


def encode_request(path, content=b"", method="POST", **extra_headers):
    headers = {"host": "127.0.0.1", "content-length": len(content)} | ANTHROPIC_HEADERS | OPENAI_HEADERS | extra_headers
    header_lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    return f"{method} {path} HTTP/1.1\r\n{header_lines}\r\n".encode("latin-1") + content


def encode_chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def receive_request(connection):
    """Read one request, up to the closing brace of its JSON body."""
    received = b""
    while not received.endswith(b"}"):
        received += connection.recv(65536)
    return received


@contextmanager
def serve_sockets(handle_connection):
    """Yield the URL of a loopback server that passes each connection to `handle_connection`, and then closes it."""

    def accept_connections():
        with suppress(OSError):
            while True:
                connection, _ = listener.accept()
                with connection:
                    handle_connection(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept_connections, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


@contextmanager
def reserve_closed_port():
    """Yield a loopback port that refuses connections."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield bound_socket.getsockname()[1]
