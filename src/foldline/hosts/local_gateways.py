"""Recognizing the gateways that run on this machine, without sending a request to any other server."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from hashlib import sha256
from pathlib import Path
lazy import http.client
lazy import socket

from foldline.config import DEFAULT_PORT
from foldline.hosts.gateway_state import LOOPBACK_ADDRESS, get_loopback_port
from foldline.paths import get_home_directory

HEALTH_PATH = "/healthz"
HOME_ID_HEADER = "x-foldline-home"
RUN_DIRECTORY_VARIABLE = "FOLDLINE_RUN"  # set for the command of `foldline run`

_HOME_ID_CHARS = 16
_PROBE_TIMEOUT_SECONDS = 3


def compute_home_id() -> str:
    """Return a value that is equal in the processes that share a `FOLDLINE_HOME`."""
    return sha256(os.fsencode(get_home_directory().resolve())).hexdigest()[:_HOME_ID_CHARS]


def fetch_home_id(port: int) -> str | None:
    """Return the home id of the gateway on `port`, or None if no healthy gateway answers there."""
    try:
        with closing(http.client.HTTPConnection(LOOPBACK_ADDRESS, port, _PROBE_TIMEOUT_SECONDS)) as connection:
            connection.request("GET", HEALTH_PATH)
            return connection.getresponse().getheader(HOME_ID_HEADER)
    except OSError, http.client.HTTPException:
        return None


def is_own_gateway(port: int) -> bool:
    return fetch_home_id(port) == compute_home_id()


def is_listening(host: str, port: int) -> bool:
    try:
        socket.create_connection((host, port), _PROBE_TIMEOUT_SECONDS).close()
    except OSError:
        return False
    return True


@contextmanager
def announce_served_port(port: int) -> Iterator[None]:
    """Tell the other commands of this home that `foldline serve` listens on `port`."""
    path = _get_marker_path(port)
    with suppress(OSError):  # a replica may have a read-only home
        get_home_directory().mkdir(0o700, parents=True, exist_ok=True)
        path.touch()
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()


def find_served_origin(url: str) -> str | None:
    """Return the origin of `url` if a running `foldline serve` of this home listens there."""
    port = get_loopback_port(url)
    if port and _get_marker_path(port).exists() and is_own_gateway(port):
        return f"http://{LOOPBACK_ADDRESS}:{port}"
    return None


def is_served(url: str) -> bool:
    """Return whether `url` addresses a running `foldline serve`: one of this home, or any on the default port."""
    if get_loopback_port(url) == DEFAULT_PORT:
        return fetch_home_id(DEFAULT_PORT) is not None
    return find_served_origin(url) is not None


def is_inside_run() -> bool:
    return os.path.isdir(os.environ.get(RUN_DIRECTORY_VARIABLE, ""))


def _get_marker_path(port: int) -> Path:
    return get_home_directory() / f"serve-{port}"
