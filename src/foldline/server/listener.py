"""Serving an aiohttp application on a socket, in the foreground or on a background thread."""

import asyncio
import signal
import socket
import sys
import threading
from collections.abc import AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, Self

from aiohttp import web

from foldline.errors import ConfigError

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    lazy from uvloop import new_event_loop

DRAIN_TIMEOUT_SECONDS = 60.0

_DRAIN_POLL_SECONDS = 0.02
_HANDLER_SHUTDOWN_SECONDS = 0.5  # after draining, aiohttp waits this long before it cancels the remaining handlers
_STALLED_CLIENT_TIMEOUT_MILLISECONDS = 120_000  # a client that reads nothing for this long is disconnected
_BACKLOG_CONNECTION_COUNT = 2048
_WORKER_THREAD_COUNT = 16  # the size of the store's connection pool
_MAX_HEADER_BYTES = 64 * 1024
_READ_BUFFER_BYTES = 1024 * 1024


class DrainState:
    """Shutdown state. An application that counts its requests here gets time to finish them before it stops."""

    def __init__(self) -> None:
        self.active_request_count = 0
        self.stop_requested = asyncio.Event()


DRAIN_STATE_KEY = web.AppKey("drain_state", DrainState)


def bind_socket(host: str, port: int) -> socket.socket:
    """Return a listening socket, or raise `ConfigError`. Port 0 selects a free port."""
    address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=address_family, backlog=_BACKLOG_CONNECTION_COUNT)
    except (OSError, OverflowError, TypeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot listen on {host}:{port}: {cause}; choose another with --port") from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux only; accepted connections inherit the option
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STALLED_CLIENT_TIMEOUT_MILLISECONDS)
    return listener


def get_socket_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run_event_loop(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run `coroutine` to completion, on uvloop where the platform supports it."""
    asyncio.run(coroutine, loop_factory=new_event_loop)


async def serve_until_signal(
    application: web.Application, listener: socket.socket, on_ready: Callable[[], None]
) -> None:
    """Serve until SIGINT or SIGTERM, then wait for active requests. A second SIGINT ends the wait."""
    loop = asyncio.get_running_loop()
    drain_state = application.get(DRAIN_STATE_KEY) or DrainState()
    abort_requested = asyncio.Event()

    # Only a second SIGINT aborts: on the first Ctrl-C, a worker gets both SIGINT and its parent's SIGTERM.
    def handle_first_interrupt() -> None:
        drain_state.stop_requested.set()
        loop.add_signal_handler(signal.SIGINT, abort_requested.set)

    with suppress(NotImplementedError):  # on Windows, Ctrl-C cancels the task instead
        loop.add_signal_handler(signal.SIGTERM, drain_state.stop_requested.set)
        loop.add_signal_handler(signal.SIGINT, handle_first_interrupt)
    async with _start_site(application, listener) as site:
        on_ready()
        await drain_state.stop_requested.wait()
        await site.stop()
        deadline = loop.time() + DRAIN_TIMEOUT_SECONDS
        while drain_state.active_request_count and loop.time() < deadline and not abort_requested.is_set():
            await asyncio.sleep(_DRAIN_POLL_SECONDS)


class BackgroundServer:
    """A context manager that serves `application` on a loopback `port` (0: a free one), from its own thread."""

    loop: asyncio.AbstractEventLoop

    def __init__(self, application: web.Application, port: int = 0) -> None:
        self.application = application
        self._listener = bind_socket("127.0.0.1", port)
        self.url = get_socket_url(self._listener)
        self._started = threading.Event()
        self._stop_requested = asyncio.Event()
        self._thread = threading.Thread(target=lambda: run_event_loop(self._serve_until_stopped()), daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        self._started.wait()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.loop.call_soon_threadsafe(self._stop_requested.set)
        self._thread.join()

    async def _serve_until_stopped(self) -> None:
        self.loop = asyncio.get_running_loop()
        try:
            async with _start_site(self.application, self._listener):
                self._started.set()
                await self._stop_requested.wait()
        finally:
            self._started.set()  # a failed start must not block `__enter__`


@asynccontextmanager
async def _start_site(application: web.Application, listener: socket.socket) -> AsyncIterator[web.SockSite]:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_WORKER_THREAD_COUNT, "foldline"))
    runner = web.AppRunner(
        application,
        handler_cancellation=True,
        access_log=None,
        shutdown_timeout=_HANDLER_SHUTDOWN_SECONDS,
        max_field_size=_MAX_HEADER_BYTES,
        read_bufsize=_READ_BUFFER_BYTES,
        auto_decompress=False,  # `request_body` decompresses, with a size limit
    )
    await runner.setup()
    try:
        site = web.SockSite(runner, listener, backlog=_BACKLOG_CONNECTION_COUNT)
        await site.start()
        yield site
    finally:
        await runner.cleanup()
