"""`foldline gateway`: the process that serves the routes of `foldline setup --gateway`."""

import asyncio
import os
import signal
import sys
import threading
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import override

from aiohttp import web
from aiohttp.typedefs import Handler
from filelock import FileLock, Timeout
from msgspec import field
from msgspec.structs import replace

import foldline
from foldline.atomic_files import replace_file
from foldline.config import Config
from foldline.engine import Engine
from foldline.engine.retention import run_retention_loop
from foldline.engine.tracing import export_spans_from_environment
from foldline.errors import FoldlineError
from foldline.hooks.gateway.process import get_error_path
from foldline.hosts.gateway_state import GatewayRoute, get_gateway_directory, load_state
from foldline.launcher.application import create_local_application
from foldline.server.config_reload import ConfigReloader
from foldline.server.listener import DRAIN_TIMEOUT_SECONDS, BackgroundServer
from foldline.server.logs import log_to_stderr
from foldline.server.options import ServiceOptions
from foldline.store import Store

_LOCK_TIMEOUT_SECONDS = 3  # a predecessor may still be stopping
_STATE_POLL_SECONDS = 0.5
_CODE_POLL_SECONDS = 3
_MAX_LOG_BYTES = 1 << 20


class _RouteOptions(ServiceOptions, frozen=True):
    upstream_overrides: dict[str, str | None] = field(default_factory=dict)

    @override
    def resolve_config(self, config: Config) -> Config:
        upstream = replace(config.upstream, **self.upstream_overrides)
        return super().resolve_config(replace(config, upstream=upstream))


class _RouteServer:
    """Serves `route` from a thread until `close`. The config is reloaded as under `foldline serve`."""

    def __init__(self, route: GatewayRoute) -> None:
        self.active_request_count = 0
        config_path = Path(route.config_path) if route.config_path else None
        options = _RouteOptions(port=route.port, config_path=config_path, upstream_overrides=route.upstream_overrides)
        self._reloader = ConfigReloader(options)
        with ExitStack() as stack:
            store = stack.enter_context(closing(Store.open(self._reloader.initial_config)))
            self._engine = Engine(self._reloader.initial_config, store)
            application = create_local_application(self._engine, self._reloader)
            application.middlewares.append(self._track_request)
            application.cleanup_ctx.append(self._run_retention)
            stack.enter_context(BackgroundServer(application, route.port))
            self.close = stack.pop_all().close

    @web.middleware
    async def _track_request(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        self.active_request_count += 1
        try:
            return await handler(request)
        finally:
            self.active_request_count -= 1

    async def _run_retention(self, application: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(run_retention_loop(self._engine.store, self._refresh_config))
        yield
        task.cancel()

    async def _refresh_config(self) -> Config:
        await self._reloader.reload_if_changed(self._engine)
        return self._engine.config


class _UpgradeDetector:
    """Imports are lazy, so a process whose files were replaced would mix two versions."""

    def __init__(self) -> None:
        self._loaded_version = self._latest_version = _read_code_version()
        self._checked_at = time.monotonic()

    def is_upgrade_complete(self) -> bool:
        """Return whether the files differ from the loaded ones, and have stopped changing."""
        if time.monotonic() - self._checked_at < _CODE_POLL_SECONDS:
            return False
        previous_version = self._latest_version
        self._latest_version = _read_code_version()
        self._checked_at = time.monotonic()
        return bool(previous_version) and self._loaded_version != self._latest_version == previous_version


def run_background_gateway() -> None:
    """Serve until a signal or the last `unsetup`. After an upgrade or a new setup, replace this process."""
    if not load_state().installations:
        raise FoldlineError("no host uses the background gateway; run `foldline setup --gateway`")
    directory = get_gateway_directory()
    try:
        with FileLock(directory / "gateway.lock", _LOCK_TIMEOUT_SECONDS):
            replace_file(directory / "pid", str(os.getpid()).encode())
            _redirect_stderr(directory / "gateway.log")
            with log_to_stderr("warning"), export_spans_from_environment():
                needs_restart = _serve_routes()
    except Timeout:
        print("foldline: the gateway is already running", file=sys.stderr)
        return
    if needs_restart:
        process = load_state().process
        os.execve(process.command[0], process.command, os.environ | process.environment)


def _serve_routes() -> bool:
    """Keep a server running for each route in the state. Return whether the process must restart."""
    stop_requested = threading.Event()
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda *arguments: stop_requested.set())
    upgrade_detector = _UpgradeDetector()
    state = load_state()
    initial_process = state.process
    servers: dict[int, _RouteServer] = {}
    try:
        while state.installations and state.process.service_manager == initial_process.service_manager:
            _update_servers(servers, state.list_routes())
            if state.process != initial_process or upgrade_detector.is_upgrade_complete():
                return True
            if stop_requested.wait(_STATE_POLL_SECONDS):
                break
            state = load_state()
        # The service manager has changed. A new one starts its own process; with none, this one restarts itself.
        return bool(state.installations) and not stop_requested.is_set() and not state.process.service_manager
    finally:
        deadline = time.monotonic() + DRAIN_TIMEOUT_SECONDS
        while any(server.active_request_count for server in servers.values()) and time.monotonic() < deadline:
            time.sleep(_STATE_POLL_SECONDS)
        for server in servers.values():
            server.close()


def _update_servers(servers: dict[int, _RouteServer], routes: list[GatewayRoute]) -> None:
    """A route that cannot start is tried again on the next call. Raises if no route is served."""
    for port in servers.keys() - {route.port for route in routes}:
        servers.pop(port).close()
    errors = []
    for route in routes:
        if route.port not in servers:
            try:
                servers[route.port] = _RouteServer(route)
            except FoldlineError as error:
                errors.append(error)
    if not errors:
        get_error_path().unlink(missing_ok=True)
        return
    replace_file(get_error_path(), str(errors[0]).encode())
    if not servers:
        raise errors[0]


def _read_code_version() -> dict[Path, int]:
    """Return the change time of each source file, or nothing while an installer is removing them."""
    with suppress(OSError):
        return {path: path.stat().st_ctime_ns for path in Path(foldline.__file__).parent.rglob("*.py")}
    return {}


def _redirect_stderr(log_path: Path) -> None:
    if sys.stderr.isatty():
        return
    is_full = log_path.exists() and log_path.stat().st_size > _MAX_LOG_BYTES
    with log_path.open("wb" if is_full else "ab") as log_file:
        os.dup2(log_file.fileno(), sys.stderr.fileno())
